"""Spokes and spirals, as sampling patterns for data that is fully sampled on a grid.

Each 2-D function returns [frame, shot, sample] points as complex numbers in the unit disc. Readouts are oversampled
twice. Each frame goes on where the last has stopped, so that neighbouring frames fill each other's gaps.
"""

from collections.abc import Callable

import numpy as np
from numpy.random import RandomState

GOLDEN_SHARE = (5**0.5 - 1) / 2
GOLDEN_MEANS = (0.46557123187676797, 0.6823278038280193)
FEWEST_SHOTS = 3
Trajectory = Callable[[RandomState, tuple[int, int], float, float, int], np.ndarray]


def _spoke_count(shape: tuple[int, int], acceleration: float) -> int:
    """As many as the lines of a Cartesian scan of that acceleration."""
    return max(round(shape[1] / acceleration), FEWEST_SHOTS)


def _spokes(half_turns: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    side = max(shape)
    return np.exp(1j * np.pi * half_turns)[..., None] * np.arange(-side, side) / side


def golden_angle(
    rng: RandomState, shape: tuple[int, int], acceleration: float, centre: float, frames: int
) -> np.ndarray:
    """Winkelmann et al., IEEE Trans Med Imaging 26(1), 2007."""
    numbers = np.arange(frames * _spoke_count(shape, acceleration)).reshape(frames, -1)
    return _spokes(rng.uniform() + GOLDEN_SHARE * numbers, shape)


def uniform_spokes(
    rng: RandomState, shape: tuple[int, int], acceleration: float, centre: float, frames: int
) -> np.ndarray:
    count = _spoke_count(shape, acceleration)
    starts = rng.uniform() + GOLDEN_SHARE * np.arange(frames)
    return _spokes((starts[:, None] % 1 + np.arange(count)) / count, shape)


def spiral_arms(
    rng: RandomState, shape: tuple[int, int], acceleration: float, centre: float, frames: int
) -> np.ndarray:
    """The arms lie one cell apart within the `centre`. Outside, the gap grows linearly, to meet the acceleration."""
    edge = max(shape) / 2
    radius = np.linspace(0, edge, 16 * max(shape))
    beyond = np.maximum(radius - centre * edge, 0) / edge
    slopes = np.geomspace(1e-2, 1e4, 400)[:, None]
    covered = (radius / (1 + slopes * beyond)).sum(1) / radius.sum()
    gap = 1 + slopes[np.abs(covered - 1 / acceleration).argmin()] * beyond

    count = max(_spoke_count(shape, acceleration) // 2, FEWEST_SHOTS)
    arm = radius * np.exp(2j * np.pi * np.cumsum(radius[1] / (count * gap)))
    travelled = np.cumsum(np.abs(np.diff(arm, prepend=0)))
    arm = np.interp(np.arange(0, travelled[-1], 0.5), travelled, arm) / edge
    starts = rng.uniform() + GOLDEN_SHARE * np.arange(frames)
    return np.exp(2j * np.pi * (starts[:, None] % 1 + np.arange(count)) / count)[..., None] * arm


TRAJECTORIES: dict[str, Trajectory] = {each.__name__: each for each in (golden_angle, uniform_spokes, spiral_arms)}
SPOKES_3D = "spokes_3d"


def spokes_3d(rng: RandomState, shape: tuple[int, ...], acceleration: float) -> np.ndarray:
    """[3, shot, sample] points in the unit ball, under the two golden means (Chan et al., Magn Reson Med 61:354, 2009).

    The spokes are as many as the lines of a Cartesian scan of that acceleration, along the longest side.
    """
    side = max(shape)
    numbers = np.arange(max(round(np.prod(shape) / side / acceleration), FEWEST_SHOTS))
    height, turn = (rng.uniform(size=(2, 1)) + np.outer(GOLDEN_MEANS, numbers)) % 1
    around = np.sqrt(1 - height**2) * np.exp(2j * np.pi * turn)
    return np.stack([height, around.real, around.imag])[..., None] * np.arange(-side, side) / side
