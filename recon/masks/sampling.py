"""Finds the sampling and the calibration region of data that is already undersampled.

Masks are bool [1, phase] for whole lines, and [readout, phase] otherwise.
"""

from typing import Any

import numpy as np
from torch import Tensor

from recon.masks.lines import centre_lines
from recon.structures import Slice, Volume

# Exact zeros also occur by chance, in quantised data. This share of them is not yet undersampling.
STRAY_ZEROS = 0.05
CALGARY_RADIUS = 18
NEARLY_FULL = 0.7  # A stated region of points calibrates if this share of it was acquired.


def simplify(mask: np.ndarray) -> np.ndarray:
    """A line mask in its one-row form, which has the fast operator."""
    mask = mask.astype(bool)
    return mask[..., :1, :] if (mask == mask[..., :1, :]).all() else mask


def _holds_data(kspace: Any) -> np.ndarray:
    """Where any entry of the first axis is not zero. Of a tensor, only this leaves its device."""
    points = (kspace != 0).any(0)
    return points.numpy(force=True) if isinstance(points, Tensor) else points


def find_mask(kspace: Any) -> np.ndarray:
    """The samples of [..., H, W] k-space that hold data in any coil: bool (1, W) for whole lines, and else (H, W)."""
    points = _holds_data(kspace.reshape(-1, *kspace.shape[-2:]))
    lines = points.max(0, keepdims=True)
    rows = np.flatnonzero(points.any(1))
    if len(rows) == 0:  # An empty slice tells nothing of its sampling.
        return np.ones_like(lines)
    on_lines = points[rows[0] : rows[-1] + 1, lines[0]]  # The ends of the readout may be zero padding.
    return lines if on_lines.mean() > 1 - STRAY_ZEROS else points


def find_masks(kspace: Any) -> np.ndarray:
    """The mask of each frame of [coil, time, readout, phase] k-space."""
    return np.stack(np.broadcast_arrays(*map(find_mask, _holds_data(kspace))))


def is_undersampled(mask: np.ndarray) -> bool:
    """Whether the mask has holes. Zero padding and the corners outside an elliptical shutter are none."""
    rows = np.flatnonzero(mask.any(1))
    columns = np.flatnonzero(mask.any(0))
    box = mask[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
    u, v = ((2 * np.arange(size) + 1) / size - 1 for size in box.shape)
    inside_ellipse = u[:, None] ** 2 + v**2 <= 1
    lacks_centre_line = columns[0] < mask.shape[1] // 2 < columns[-1] and mask.shape[1] // 2 not in columns
    return bool(box[inside_ellipse].mean() < 1 - STRAY_ZEROS or lacks_centre_line)


def find_calibration(mask: np.ndarray) -> np.ndarray:
    """The largest centred block that a bool (1 or H, W) mask covers in full, as a mask of that shape."""

    def block(rows: int, columns: int) -> tuple[slice, slice]:
        top = (mask.shape[0] - rows + 1) // 2
        left = (mask.shape[1] - columns + 1) // 2
        return slice(top, top + rows), slice(left, left + columns)

    def is_covered(rows: int, columns: int) -> bool:
        return rows <= mask.shape[0] and columns <= mask.shape[1] and bool(mask[block(rows, columns)].all())

    rows, columns = 1, 0
    while True:  # It grows by a column and a row in turn.
        before = rows, columns
        if is_covered(rows, columns + 1):
            columns += 1
        if is_covered(rows + 1, columns):
            rows += 1
        if (rows, columns) == before:
            break
    region = np.zeros(mask.shape, bool)
    if columns > 1:  # A lone line is there by chance.
        region[block(rows, columns)] = True
    return region


def find_fastmri_calibration(mask: np.ndarray) -> np.ndarray:
    """The region that fastMRI's VarNet infers, and that its published images depend on.

    It is twice the shorter run of lines beside the centre, where a run that reaches the edge counts as none.
    """
    width = mask.shape[1]
    if mask.shape[0] > 1 or width < 2:
        return find_calibration(mask)
    left = mask[0, : width // 2][::-1].argmin()
    right = mask[0, width // 2 :].argmin()
    return centre_lines(width, max(2 * int(min(left, right)), 1)) & mask


def calgary_disc(shape: tuple[int, int]) -> np.ndarray:
    """DIRECT calibrates on the acquired points within it. The challenge's masks fill it only to 16 or 17."""
    rows, columns = (np.arange(size) - size // 2 for size in shape)
    return rows[:, None] ** 2 + columns**2 <= CALGARY_RADIUS**2


def can_calibrate(region: np.ndarray, mask: np.ndarray) -> bool:
    """Whether a mask covers the region that a file states."""
    return region.shape == mask.shape and mask[region].mean() >= (1 if len(region) == 1 else NEARLY_FULL)


def under_rule(rule: str, region: np.ndarray, mask: np.ndarray, grid: tuple[int, int]) -> np.ndarray:
    """The calibration region under a rule of INPUT.CALIBRATION that holds for any mask, drawn or not."""
    return calgary_disc(grid) if rule == "calgary" and mask.shape[1] > 1 else region


def own_masks(data: Slice) -> np.ndarray:
    """Those of its frames, as it states them or else as its zeros show."""
    return find_masks(data.kspace) if data.mask is None else data.mask


def own_sampling(volume: Volume, data: Slice, rule: str = "widest") -> tuple[np.ndarray, np.ndarray]:
    """The mask of each frame as it was acquired, and the calibration region that all frames share."""
    mask = own_masks(data)
    always = mask.min(0)
    if data.encoding.has_shots:
        return mask, np.zeros_like(always)
    stated = volume.sampling.calibration_region
    if rule == "fastmri":
        return mask, find_fastmri_calibration(always)
    if stated is not None and can_calibrate(stated, always):
        return mask, stated & always
    return mask, find_calibration(always)
