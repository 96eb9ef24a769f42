"""What a prepared file keeps of its source, beyond fastMRI's layout: its geometry, stacks, warnings and tokens."""

import json
from contextlib import suppress
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from recon.errors import ReconError
from recon.structures import Volume
from recon.structures.geometry import Geometry

ATTRIBUTE = "recon_origin"
MAX_WARNING = 1000  # characters


def record(volume: Volume) -> str:
    content = {
        "geometry": asdict(volume.geometry) if volume.geometry else None,
        "series": volume.series,
        "contrasts": volume.contrasts,
        "is_3d": volume.is_3d,
        "warnings": volume.warnings,
        "person": volume.person,
        "tokens": volume.tokens,
    }
    return json.dumps(content, default=np.ndarray.tolist)


def restored(volume: Volume, text: Any) -> Volume:
    """A user may have copied the attributes to a file with fewer slices. The record then tells nothing of it."""
    if text is None:
        return volume
    with suppress(ValueError, TypeError, KeyError, OverflowError, RecursionError, ZeroDivisionError):
        content = json.loads(text)
        series = int(content["series"])
        tokens = tuple(map(str, content.get("tokens", ())))
        volume = replace(volume, person=volume.person or str(content.get("person", "")), tokens=tokens)
        contrasts = tuple(map(int, content["contrasts"]))
        geometry = content["geometry"] and _geometry(content["geometry"])
        count = len(geometry.origins) if geometry and geometry.origins is not None else volume.slices // series
        if count * series != volume.slices or series < 1 or len(contrasts) not in (0, series):
            return volume.with_warning("has other slices than it was prepared with, so their place is not known")
        warnings = (" ".join(str(warning).split())[:MAX_WARNING] for warning in content["warnings"])
        volume = replace(volume, geometry=geometry, series=series, contrasts=contrasts, is_3d=bool(content["is_3d"]))
        return volume.with_warning(*warnings)
    raise ReconError("its record of its source is damaged; prepare it again")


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
