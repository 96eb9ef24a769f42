"""Masks that change from frame to frame of a dynamic scan. All frames share the calibration region."""

import numpy as np
from numpy.random import RandomState

from recon.masks.lines import MASKS, Pattern, centre_lines, pick
from recon.masks.points import centre_disc, offsets

# The density of `kt_gaussian` is a bell on a floor, so that the outer lines are visited too.
GAUSSIAN_FLOOR = 0.1
GAUSSIAN_HEIGHT = 0.28 / 0.72
GAUSSIAN_WIDTH = 1 / 5  # as a share of the phase axis
GOLDEN_SHARE = 0.618034  # Turning by this share of the gap never brings a frame's spokes back onto an earlier one's.


def _outer_rate(calibration: np.ndarray, rate: float) -> float:
    """The acceleration outside the calibration region that makes `rate` overall."""
    return max((1 - calibration.mean()) / max(1 / rate - calibration.mean(), 1e-6), 1)


@MASKS.register("kt_uniform")
def kt_uniform(rng: RandomState, shape: tuple[int, int], rate: float, fraction: float, frames: int = 1) -> Pattern:
    """A lattice of lines that moves on by one line in each frame."""
    calibration = centre_lines(shape[1], round(shape[1] * fraction))
    step = _outer_rate(calibration, rate)
    positions = np.arange(shape[1]) - np.arange(frames)[:, None, None] + rng.uniform(0, step)
    return positions % step < 1, calibration


@MASKS.register("kt_gaussian")
def kt_gaussian(rng: RandomState, shape: tuple[int, int], rate: float, fraction: float, frames: int = 1) -> Pattern:
    width = shape[1]
    calibration = centre_lines(width, round(width * fraction))
    _, columns = offsets(shape)
    log_density = np.log(GAUSSIAN_FLOOR + GAUSSIAN_HEIGHT * np.exp(-((columns / (width * GAUSSIAN_WIDTH)) ** 2)))
    return np.stack([pick(rng, log_density, calibration, round(width / rate)) for _ in range(frames)]), calibration


@MASKS.register("kt_radial")
def kt_radial(rng: RandomState, shape: tuple[int, int], rate: float, fraction: float, frames: int = 1) -> Pattern:
    """Evenly spread spokes that turn from frame to frame. Their number gives the acceleration only nominally."""
    disc = centre_disc(shape, fraction)
    count = max(int(sum(shape) / (2 * _outer_rate(disc, rate))), 1)
    return spokes(shape, count, rng.uniform(0, 2 * np.pi) + np.pi / count * GOLDEN_SHARE * np.arange(frames)), disc


def spokes(shape: tuple[int, int], count: int, turns: np.ndarray) -> np.ndarray:
    """For each of these angles, the points on this many evenly spread spokes, the first of which has it."""
    u, v = offsets(shape)
    gap = np.pi / count
    off_spoke = (np.arctan2(u, v) - turns[:, None, None] + gap / 2) % gap - gap / 2
    return np.hypot(u, v) * np.abs(np.sin(off_spoke)) < 0.5
