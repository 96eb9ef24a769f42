"""Whether a prepared file holds what a new one would, but for rounding and for what later versions add."""

import json
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from recon.formats import hdf5, origin

ROUNDING = 1e-6  # of a slice's largest value
ROUNDING_OF_MAPS = 1e-2  # Where there is no signal, an eigenvector is barely defined.


def holds_the_same(stored: Path, new: Path) -> bool:
    with hdf5.reopened(stored) as ours, hdf5.reopened(new) as theirs:
        return (
            set(ours) == set(theirs)
            and all(_are_close(ours[name], theirs[name]) for name in ours)
            and ours.attrs.get("acquisition") == theirs.attrs.get("acquisition")
            and _is_part_of(_origin(ours), _origin(theirs))
        )


def _are_close(ours: h5py.Dataset, theirs: h5py.Dataset) -> bool:
    if ours.shape != theirs.shape or ours.dtype.kind not in "fc":
        return np.array_equal(ours[()], theirs[()])
    tolerance = ROUNDING_OF_MAPS if ours.name == "/maps" else ROUNDING
    return all(np.abs(x - y).max() <= tolerance * np.abs(y).max() for x, y in zip(ours, theirs, strict=True))


def _origin(file: h5py.File) -> dict[str, Any]:
    """Its warnings and mends may be worded otherwise."""
    text = file.attrs.get(origin.ATTRIBUTE)
    record = origin.upgrade(json.loads(text, parse_float=lambda number: round(float(number), 4))) if text else {}
    return {name: value for name, value in record.items() if name not in ("warnings", "mended")}


def _is_part_of(ours: Any, theirs: Any) -> bool:
    if isinstance(ours, dict) and isinstance(theirs, dict):
        return all(name in theirs and _is_part_of(value, theirs[name]) for name, value in ours.items())
    if isinstance(ours, list) and isinstance(theirs, list):
        return len(ours) == len(theirs) and all(map(_is_part_of, ours, theirs))
    return ours == theirs
