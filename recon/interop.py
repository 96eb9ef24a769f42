"""Arrays in the order of BART's and SigPy's axes, and back. All three centre k-space alike.

`axes` names those of recon's array, in their order and between commas. The names are `slice`, `time`, `echo`, `set` (of
maps), `coil`, `readout`, `phase` and `partition`; for a non-Cartesian scan `shot` and `sample`; and for its trajectory
also `component`. So "slice,coil,readout,phase" is k-space or maps, and "slice,readout,phase" an image. A tensor
becomes a NumPy array.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import Tensor

from recon.errors import ReconError, suggest

__all__ = ["from_bart", "from_sigpy", "to_bart", "to_sigpy"]

KSPACE = "slice,coil,readout,phase"
BART_AXES = 16
IN_BART = {
    "readout": 0,
    "phase": 1,
    "partition": 2,
    "component": 0,
    "sample": 1,
    "shot": 2,
    "coil": 3,
    "set": 4,
    "echo": 5,
    "time": 10,
    "slice": 13,
}
IN_SIGPY = ("slice", "echo", "time", "set", "coil", "readout", "phase", "partition", "shot", "sample", "component")
LEADING = IN_SIGPY[:4]  # SigPy's applications take one image at a time.


def to_bart(array: Any, axes: str = KSPACE) -> np.ndarray:
    """complex64 with BART's axes, up to the last that is not 1. A 2-D trajectory gets a third component of zero."""
    array, names = _named(array, axes)
    if "component" in names:
        missing = 3 - array.shape[names.index("component")]
        array = np.pad(array, [(0, missing if name == "component" else 0) for name in names])
    padded = array.reshape(*array.shape, *[1] * (BART_AXES - array.ndim))
    placed = np.moveaxis(padded, range(len(names)), [IN_BART[name] for name in names])
    used = max([2, *(axis + 1 for axis, size in enumerate(placed.shape) if size > 1)])
    return placed.reshape(placed.shape[:used]).astype(np.complex64)


def from_bart(array: Any, axes: str = KSPACE) -> np.ndarray:
    """The inverse of `to_bart`. A trajectory is real, and loses a third component that is zero throughout."""
    array, names = _as_array(array), _names(axes)
    places = [IN_BART[name] for name in names]
    if unnamed := [axis for axis, size in enumerate(array.shape) if size > 1 and axis not in places]:
        raise ReconError(f"BART's axis {unnamed[0]} has the size {array.shape[unnamed[0]]}, but is not among {axes}")
    padded = array.reshape(*array.shape[:BART_AXES], *[1] * (BART_AXES - array.ndim))
    if "component" in names:
        padded = padded.real[: 3 if padded[2:].any() else 2]
    return np.moveaxis(padded, places, range(len(names))).reshape([padded.shape[place] for place in places])


def to_sigpy(array: Any, axes: str = KSPACE) -> np.ndarray:
    """With the coils before space, as `sigpy.mri` has them.

    Slices, echoes, frames and sets of maps come first, in that order, and each is dropped if there is only one.
    """
    array, names = _named(array, axes)
    order = sorted(names, key=IN_SIGPY.index)
    ordered = array.transpose([names.index(name) for name in order])
    return ordered.squeeze(tuple(n for n, name in enumerate(order) if name in LEADING and ordered.shape[n] == 1))


def from_sigpy(array: Any, axes: str = KSPACE) -> np.ndarray:
    """The inverse of `to_sigpy`, for an array that has all of the leading axes among `axes`, or none."""
    array, names = _as_array(array), _names(axes)
    order = sorted(names, key=IN_SIGPY.index)
    leading = sum(name in LEADING for name in names)
    array = array[(None,) * leading] if array.ndim == len(names) - leading else array
    _check_count(array, names)
    return array.transpose([order.index(name) for name in names])


def _as_array(array: Any) -> np.ndarray:
    return array.numpy(force=True) if isinstance(array, Tensor) else np.asarray(array)


def _names(axes: str) -> list[str]:
    names = axes.lower().replace(",", " ").split()
    if unknown := [name for name in names if name not in IN_BART]:
        raise ReconError(f"unknown axis {unknown[0]!r}; {suggest(unknown[0], IN_BART)}")
    if len({IN_BART[name] for name in names}) < len(names):
        raise ReconError(f"the axes {axes} name one twice, or mix those of a grid with those of shots")
    return names


def _named(array: Any, axes: str) -> tuple[np.ndarray, list[str]]:
    array, names = _as_array(array), _names(axes)
    _check_count(array, names)
    return array, names


def _check_count(array: np.ndarray, names: Sequence[str]) -> None:
    if array.ndim != len(names):
        raise ReconError(f"an array of the shape {array.shape} does not have the {len(names)} axes {','.join(names)}")
