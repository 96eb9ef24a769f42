"""What a prepared file keeps of its source, beyond fastMRI's layout: its geometry, stacks, warnings and tokens."""

import json
import re
from contextlib import suppress
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from recon.errors import ReconError
from recon.formats.scans import MAX_SLICES
from recon.structures import Stack, Volume
from recon.structures.geometry import Geometry

ATTRIBUTE = "recon_origin"
FORMAT_VERSION = 2
MAX_WARNING = 1000  # characters
MENDED_SINCE = re.compile("--(shift-|centre-kspace|remove-spikes)")  # Format 1 warned of what reading now mends.


def record(volume: Volume) -> str:
    content = {
        "format_version": FORMAT_VERSION,
        "geometry": asdict(volume.header.geometry) if volume.header.geometry else None,
        "stacks": list(map(asdict, volume.header.stacks)),
        "is_3d": volume.header.is_3d,
        "warnings": volume.origin.warnings,
        "mended": volume.origin.mended,
        "person": volume.origin.person,
        "tokens": volume.origin.tokens,
    }
    return json.dumps(content, default=np.ndarray.tolist)


def upgrade(content: dict[str, Any]) -> dict[str, Any]:
    """A record of any format as one of today's, but without what its own format did not know."""
    version = content.pop("format_version", 1)
    if version > FORMAT_VERSION:
        raise ValueError
    if version == 1:
        count = min(int(content.pop("series")), MAX_SLICES)
        content["stacks"] = [{"contrast": contrast} for contrast in content.pop("contrasts") or range(count)]
        content["warnings"] = [text for text in content["warnings"] if not MENDED_SINCE.search(text)]
    return content


def restored(volume: Volume, text: Any) -> Volume:
    """A user may have copied the attributes to a file with fewer slices. The record then tells little of it."""
    if text is None:
        return volume
    with suppress(ValueError, TypeError, KeyError, AttributeError, OverflowError, RecursionError):
        content = upgrade(json.loads(text))
        person = volume.origin.person or str(content.get("person", ""))
        volume = volume.with_origin(person=person, tokens=tuple(map(str, content.get("tokens", ()))))
        stacks = tuple(map(_stack, content["stacks"]))
        geometry = content["geometry"] and _geometry(content["geometry"])
        count = (
            len(geometry.origins) if geometry and geometry.origins is not None else volume.slices // max(len(stacks), 1)
        )
        if count * len(stacks) != volume.slices:
            return volume.with_warning("has other slices than it was prepared with, so their place is not known")
        volume = volume.with_header(geometry=geometry, stacks=stacks, is_3d=bool(content["is_3d"]))
        return volume.with_warning(*_lines(content["warnings"])).with_mended(*_lines(content.get("mended", [])))
    raise ReconError("its record of its source is damaged, or from a newer recon; prepare it again")


def _lines(texts: list[Any]) -> list[str]:
    return [" ".join(str(text).split())[:MAX_WARNING] for text in texts]


def _stack(content: dict[str, Any]) -> Stack:
    counters = {name: int(content.pop(name, 0)) for name in ("contrast", "echo")}
    times: dict[str, Any] = {name: float(value) for name, value in content.items() if value is not None}
    return Stack(**counters, **times)


def _geometry(content: dict[str, Any]) -> Geometry:
    sizes = np.array([*content["spacing"], content["thickness"]], float).reshape(4)
    geometry = Geometry(spacing=tuple(sizes[:3].tolist()), thickness=float(sizes[3]))
    if not (np.isfinite(sizes) & (sizes > 0)).all():
        raise ValueError
    if content["origins"] is None:
        return geometry
    origins = np.array(content["origins"], float).reshape(-1, 3)
    directions = np.array(content["directions"], float).reshape(len(origins), 3, 3)
    if not np.isfinite(origins).all() or not np.isfinite(directions).all():
        raise ValueError
    return replace(geometry, origins=origins, directions=directions)
