"""Finds the sampling and the calibration region of data that is already undersampled.

Masks are bool [1, phase] for whole lines, and [readout, phase] otherwise.
"""

import numpy as np

from recon.masks.lines import centre_lines
from recon.structures import Slice, Volume

# Exact zeros also occur by chance, in quantised data. This share of them is not yet undersampling.
STRAY_ZEROS = 0.05


def simplify(mask: np.ndarray) -> np.ndarray:
    """A line mask in its one-row form, which has the fast operator."""
    mask = mask.astype(bool)
    return mask[..., :1, :] if (mask == mask[..., :1, :]).all() else mask


def find_mask(kspace: np.ndarray) -> np.ndarray:
    """The samples of [..., readout, phase] k-space that hold data in any coil."""
    points = (kspace != 0).reshape(-1, *kspace.shape[-2:]).any(0)
    lines = points.any(0, keepdims=True)
    rows = np.flatnonzero(points.any(1))
    if len(rows) == 0:
        return ~lines  # an empty slice tells nothing of its sampling
    on_lines = points[rows[0] : rows[-1] + 1, lines[0]]  # the ends of the readout may be zero padding
    return lines if on_lines.mean() > 1 - STRAY_ZEROS else points


def find_masks(kspace: np.ndarray) -> np.ndarray:
    """The mask of each frame of [coil, time, readout, phase] k-space."""
    return np.stack(np.broadcast_arrays(*map(find_mask, kspace.swapaxes(0, 1))))


def is_undersampled(mask: np.ndarray) -> bool:
    """Whether the mask has holes. Zero padding and the corners outside an elliptical shutter are none."""
    rows, columns = np.flatnonzero(mask.any(1)), np.flatnonzero(mask.any(0))
    box = mask[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
    u, v = ((2 * np.arange(n) + 1) / n - 1 for n in box.shape)
    return bool(box[u[:, None] ** 2 + v**2 <= 1].mean() < 1 - STRAY_ZEROS)


def find_calibration(mask: np.ndarray) -> np.ndarray:
    """The largest centred block that the mask covers in full, grown by a column and a row in turn."""

    def span(axis: int, count: int) -> slice:
        start = (mask.shape[axis] - count + 1) // 2
        return slice(start, start + count)

    def covered(rows: int, columns: int) -> bool:
        return rows <= mask.shape[0] and columns <= mask.shape[1] and bool(mask[span(0, rows), span(1, columns)].all())

    rows, columns, grown = 1, 0, True
    while grown:
        wider = covered(rows, columns + 1)
        columns += wider
        taller = covered(rows + 1, columns)
        rows += taller
        grown = wider or taller
    calibration = np.zeros_like(mask)
    calibration[span(0, rows), span(1, columns)] = columns > 1  # a lone line is there by chance
    return calibration


def find_fastmri_calibration(mask: np.ndarray) -> np.ndarray:
    """The region that fastMRI's VarNet infers, and that its published images depend on.

    It is twice the shorter run of lines beside the centre, where a run that reaches the edge counts as none.
    """
    width = mask.shape[1]
    if mask.shape[0] > 1 or width < 2:
        return find_calibration(mask)
    left, right = mask[0, : width // 2][::-1].argmin(), mask[0, width // 2 :].argmin()
    return centre_lines(width, max(2 * int(min(left, right)), 1)) & mask


def own_sampling(volume: Volume, data: Slice, rule: str = "widest") -> tuple[np.ndarray, np.ndarray]:
    """The mask of each frame as it was acquired, and the calibration region that all frames share."""
    mask = find_masks(data.kspace) if data.mask is None else data.mask
    always, stated = mask.min(0), volume.calibration_region
    if rule == "fastmri":
        return mask, find_fastmri_calibration(always)
    if stated is not None and len(stated) == len(always) and always[stated].all():
        return mask, stated
    return mask, find_calibration(always)
