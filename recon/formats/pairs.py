"""Complex samples that a plain array stores as pairs of real numbers."""

import numpy as np

from recon.errors import ReconError
from recon.formats import hdf5
from recon.formats.axes import COMPLEX, HOW


def joined(stored: np.ndarray, axes: list[str], name: str) -> tuple[np.ndarray, list[str], tuple[str, ...]]:
    """The complex array, its axes without that of the pairs, and a line if that axis was not named."""
    if hdf5.is_complex(stored.dtype):
        if COMPLEX in axes:
            raise ReconError(f"{name} is complex already, so its axes cannot include {COMPLEX}")
        return stored, axes, ()
    if COMPLEX in axes:
        stored = stored if stored.ndim == len(axes) else stored.squeeze()
        if stored.ndim != len(axes) or stored.shape[axes.index(COMPLEX)] != 2:
            raise ReconError(f"{name} has the shape {stored.shape}, which does not fit the axes {','.join(axes)}")
        return _complex(stored, axes.index(COMPLEX)), [axis for axis in axes if axis != COMPLEX], ()

    fault = f"{name} is {stored.dtype}, but k-space must be complex"
    twos = [axis for axis, size in enumerate(stored.shape) if size == 2]
    if len(twos) > 1:
        raise ReconError(f"{fault}; call the axis of its real and imaginary parts {COMPLEX} in {HOW}")
    # A modulus and a phase are a pair too, but only one of them is ever negative.
    if not twos or not all((part < 0).any() for part in np.moveaxis(stored, twos[0], 0)):
        raise ReconError(fault)
    return _complex(stored, twos[0]), axes, (f"its axis {twos[0]} is taken for the real and the imaginary part",)


def _complex(pairs: np.ndarray, axis: int) -> np.ndarray:
    real, imaginary = np.moveaxis(pairs, axis, 0)
    result = real.astype(np.complex64)
    result.imag = imaginary
    return result
