"""A checked volume as plain JSON values, and back. Its file is then not opened until a slice is read."""

import base64
import io
from dataclasses import fields, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from recon.formats import opening
from recon.formats.options import ReadOptions
from recon.provenance.index import beside, from_beside
from recon.structures import Header, Origin, Reader, Sampling, Stack, Volume
from recon.structures.geometry import Geometry
from recon.structures.header import Mends, Preparation
from recon.structures.volume import FrameReader

RECORDS: dict[str, Any] = {
    kind.__name__: kind for kind in (Header, Origin, Sampling, Stack, Geometry, Preparation, Mends)
}


def description_of(volume: Volume) -> dict[str, Any]:
    """It leaves out the name and the path."""
    path = volume.place
    files = tuple("" if file == path else beside(path, file) for file in volume.origin.files)
    origin = replace(volume.origin, name="", path=None, files=())
    return {
        "records": _plain((volume.shape, origin, volume.header, volume.sampling, files)),
        "layout": opening.layout_of(volume),
        "reads_frames": isinstance(volume.reader.slice, FrameReader),
        "stores_maps": volume.reader.open_maps is not None,
        "stored_masks": list(volume.reader.masks),
    }


def volume_from(description: dict[str, Any], path: Path, name: str, options: ReadOptions) -> Volume:
    shape, origin, header, sampling, files = _restored(description["records"])
    origin = replace(
        origin, name=name, path=path, files=tuple(from_beside(path, file) if file else path for file in files)
    )
    read = opening.watched_reader(None, origin, options, description["layout"])
    reader = Reader(
        slice=FrameReader(read) if description["reads_frames"] else read,
        open_maps=partial(_open_maps, path, options) if description["stores_maps"] else None,
        masks={rate: partial(_read_mask, path, options, rate) for rate in description["stored_masks"]},
    )
    return Volume(shape, reader, origin, header, sampling)


def _open_maps(path: Path, options: ReadOptions) -> Any:
    open_maps = opening.open_volume(path, path.name, options).reader.open_maps
    return open_maps and open_maps()


def _read_mask(path: Path, options: ReadOptions, rate: float) -> np.ndarray:
    return opening.open_volume(path, path.name, options).reader.masks[rate]()


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        np.save(content := io.BytesIO(), value, allow_pickle=False)
        return {"array": base64.b64encode(content.getvalue()).decode()}
    if type(value).__name__ in RECORDS:
        return {type(value).__name__: [_plain(getattr(value, each.name)) for each in fields(value)]}
    if isinstance(value, tuple | list):
        return list(map(_plain, value))
    return value.item() if isinstance(value, np.generic) else value


def _restored(value: Any) -> Any:
    if isinstance(value, dict):
        ((kind, content),) = value.items()
        return np.load(io.BytesIO(base64.b64decode(content))) if kind == "array" else RECORDS[kind](*_restored(content))
    return tuple(map(_restored, value)) if isinstance(value, list) else value
