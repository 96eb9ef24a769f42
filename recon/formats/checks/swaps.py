"""Tells the edges of a periodic image from its middle. An FFT without a shift swaps the two.

The signs are that an edge is darker, that the coils see its two sides differently, and that the image jumps there.
Their weights come from a logistic regression on simulated and real slices, of which half fill or fold over the image.
"""

from collections.abc import Callable

import numpy as np

from recon.coils.calibration import FEWEST_LINES, rescued_calibration
from recon.masks.sampling import find_calibration, find_mask, is_undersampled
from recon.physics import ifftc
from recon.physics.cropping import centre_crop

LEAST_SIDE = 32  # A smaller image is interpolated to this.
FEWEST_CENTRAL_LINES = 3  # With this many, the aliased image still shows where the object lies.
FLOOR = 0.02  # No line counts as darker than this share of the brightest.
NOISE = 2e-3  # No two lines count as more alike than 1 less this.
DARK_LINE, DARK_BAND, FAR_COILS, NEAR_COILS, NEAR_LINES, JUMP = 2.4, 1.6, 2.3, 2.7, 1.1, 0.7


def odds_of_swaps(kspace: np.ndarray) -> list[float]:
    """From [coil, rows, columns] k-space, the log-odds that the halves of its rows, and of its columns, are swapped."""
    if not kspace.any():
        return [0, 0]
    scale = np.abs(kspace).max()
    calibration, is_aliased = _calibration(kspace)
    smooth = _coil_images(calibration / scale, kspace.shape[1:])
    sharp = ifftc(kspace.astype(complex) / scale)
    odds = []
    for axis in (1, 2):
        smooth_lines, sharp_lines = (np.moveaxis(x, axis, 0) for x in (smooth, sharp))
        odds.append(_middle_over_edge(_edge_signs, smooth_lines) + _middle_over_edge(_jump, sharp_lines))
    return [0 if aliased else each for each, aliased in zip(odds, is_aliased, strict=True)]


def odds_of_swapped_planes(image_of: Callable[[int], np.ndarray], count: int) -> float:
    """The same for the planes of a 3-D scan, of which it reads a few."""
    reach = max(count // 24, 1)
    edge, middle = (
        np.array([(np.linalg.norm(image_of((cut + step) % count), axis=0) ** 0.5).sum() for step in (-reach, 0, reach)])
        for cut in (0, count // 2)
    )
    floor = FLOOR * max(edge.max(), middle.max())
    return (DARK_LINE + DARK_BAND) * float(np.log((edge.min() + floor) / (middle.min() + floor))) if floor else 0


def _calibration(kspace: np.ndarray) -> tuple[np.ndarray, tuple[bool, bool]]:
    """The block of k-space that shows the object best, and for each axis whether that is aliased past all use."""
    mask = find_mask(kspace)
    region = find_calibration(mask) if is_undersampled(mask) else np.ones_like(mask)
    is_aliased = False
    if region.any(0).sum() < FEWEST_LINES:
        rescued = rescued_calibration(kspace[:, None], mask[None], peak_offset=None)
        if rescued is None:
            is_aliased = region.any(0).sum() < FEWEST_CENTRAL_LINES
            region = np.ones_like(mask)
        else:
            kspace = rescued[:, 0].numpy()
            region = find_calibration(find_mask(kspace))
    rows = kspace.shape[1] if len(region) == 1 else int(region.any(1).sum())
    block = centre_crop(kspace, (rows, int(region.any(0).sum()))).astype(complex)
    return block, (is_aliased and len(mask) > 1, is_aliased)


def _coil_images(block: np.ndarray, plane: tuple[int, ...]) -> np.ndarray:
    """Of the centre of k-space. An axis that was cut is tapered."""
    along_rows, along_columns = (
        np.hamming(kept + 2)[1:-1] ** 0.5 if kept < size else np.ones(size)
        for kept, size in zip(block.shape[1:], plane, strict=True)
    )
    padded = np.zeros((len(block), *np.maximum(block.shape[1:], LEAST_SIDE)), complex)
    centre_crop(padded, block.shape[1:])[:] = block * along_rows[:, None] * along_columns
    return ifftc(padded)


def _middle_over_edge(signs: Callable[[np.ndarray], float], lines: np.ndarray) -> float:
    return signs(np.fft.ifftshift(lines, 0)) - signs(lines)


def _edge_signs(lines: np.ndarray) -> float:
    """How much it looks as if the field of view ended between the last and the first of [line, coil, point] images."""
    size = len(lines)
    norms = np.linalg.norm(lines, axis=1)
    brightness = (norms**0.5).sum(1)
    brightness /= brightness.max() or 1

    def around(reach: int) -> np.ndarray:
        return brightness[np.arange(-reach, reach)] + FLOOR

    def unlikeness(first: int, last: int, as_a_whole: bool) -> float:
        after = np.arange(first - 1, last)
        products = (lines[after] * lines[-1 - after].conj()).sum(1)
        shared = np.abs(products.sum(1) if as_a_whole else products).sum()
        return np.log(1 - shared / ((norms[after] * norms[-1 - after]).sum() or 1) + NOISE)

    near, far = size // 16, size // 5
    return float(
        FAR_COILS * unlikeness(near, far, as_a_whole=False)
        + NEAR_COILS * unlikeness(1, near, as_a_whole=False)
        + NEAR_LINES * unlikeness(1, near, as_a_whole=True)
        - DARK_LINE * np.log(around(size // 24).min())
        - DARK_BAND * np.log(around(size // 6).mean())
    )


def _jump(lines: np.ndarray) -> float:
    """How much more the image changes at that same place than around it."""
    places = np.arange(-6, 7) % len(lines)
    after, before = (lines[each].reshape(len(places), -1) for each in (places, places - 1))
    energy = (np.abs(after) ** 2 + np.abs(before) ** 2).sum(1)
    changes = 1 - 2 * np.abs((after * before.conj()).sum(1)) / np.where(energy > 0, energy, 1) + NOISE / 2
    return JUMP * float(np.log(changes[5:8].max() / np.median(changes)))
