"""The sampling of the public challenges, after their owners' descriptions. Random ones are not theirs bit for bit."""

import math
from typing import Any

import numpy as np
from numpy.random import RandomState

from recon.masks.kt import GAUSSIAN_FLOOR, GAUSSIAN_WIDTH, spokes
from recon.masks.lines import MASKS, Pattern, pick, whole
from recon.masks.points import disc_share, offsets, poisson_within
from recon.masks.sampling import calgary_disc

CALGARY_SHARE = 0.85  # of the second phase axis
SKM_TEA_SHARES = (416 / 512, 80 / 160)  # of both axes; the rest is zero padding
CMRXRECON_GAUSSIAN_HEIGHT = 0.2 / 0.8
CMRXRECON_SPOKES = 180 / 0.6  # at an acceleration of 1
CMRXRECON_TURN = math.radians(137.5)  # from frame to frame


def matlab_span(length: int, size: int) -> slice:
    """It keeps the point at length // 2 in its middle, so an odd size of an even length starts later than fastMRI's."""
    start = max(length // 2 - size // 2, 0)
    return slice(start, start + min(length, size))


def calgary_columns(columns: int) -> int:
    """This many are acquired, from the first on."""
    return math.ceil(CALGARY_SHARE * columns)


@MASKS.register("calgary")
def calgary(rng: RandomState, shape: tuple[int, int], rate: float, fraction: float) -> Pattern:
    """A Poisson disc whose acceleration counts the acquired columns alone."""
    acquired = np.broadcast_to(np.arange(shape[1]) < calgary_columns(shape[1]), shape)
    mask, disc = poisson_within(acquired, rng, rate, fraction)
    return mask, mask & calgary_disc(shape) if disc.any() else disc


@MASKS.register("skm_tea")
def skm_tea(rng: RandomState, shape: tuple[int, int], rate: float, fraction: float) -> Pattern:
    """A Poisson disc in the ellipse that was acquired. Its acceleration counts the rectangle around that."""
    rows, columns = (max(round(size * share), 1) for size, share in zip(shape, SKM_TEA_SHARES, strict=True))
    u, v = offsets((rows, columns))
    ellipse = (2 * u / rows) ** 2 + (2 * v / columns) ** 2 <= 1
    inner = poisson_within(ellipse, rng, rate * ellipse.mean(), fraction * shape[0] * shape[1] / ellipse.size)
    mask, disc = np.zeros((2, *shape), bool)
    window = matlab_span(shape[0], rows), matlab_span(shape[1], columns)
    mask[window], disc[window] = inner
    return mask, disc


def cmrxrecon_centre(shape: tuple[int, int], side: int) -> np.ndarray:
    """This many lines for a shape of one row, and else a square."""
    region = np.zeros(shape, bool)
    region[matlab_span(shape[0], side), matlab_span(shape[1], side)] = True
    return region


def _centre_lines(width: int, fraction: float) -> np.ndarray:
    return cmrxrecon_centre((1, width), round(width * fraction))


# In all of CMRxRecon's masks, the acceleration leaves the centre out.


@MASKS.register("cmrxrecon_uniform")
def cmrxrecon_uniform(rng: RandomState, shape: tuple[int, int], rate: float, fraction: float) -> Pattern:
    return np.arange(shape[1])[None] % whole(rate) == 0, _centre_lines(shape[1], fraction)


@MASKS.register("cmrxrecon_kt_uniform")
def cmrxrecon_kt_uniform(
    rng: RandomState, shape: tuple[int, int], rate: float, fraction: float, frames: int = 1
) -> Pattern:
    positions = np.arange(shape[1]) - np.arange(frames)[:, None, None]
    return positions % whole(rate) == 0, _centre_lines(shape[1], fraction)


@MASKS.register("cmrxrecon_kt_gaussian")
def cmrxrecon_kt_gaussian(
    rng: RandomState, shape: tuple[int, int], rate: float, fraction: float, frames: int = 1
) -> Pattern:
    width = shape[1]
    _, columns = offsets(shape)
    density = GAUSSIAN_FLOOR + CMRXRECON_GAUSSIAN_HEIGHT * np.exp(-((columns / (width * GAUSSIAN_WIDTH)) ** 2))
    none = np.zeros((1, width), bool)
    masks = [pick(rng, np.log(density), none, round(width / rate)) for _ in range(frames)]
    return np.stack(masks), _centre_lines(width, fraction)


@MASKS.register("cmrxrecon_kt_radial")
def cmrxrecon_kt_radial(
    rng: RandomState, shape: tuple[int, int], rate: float, fraction: float, frames: int = 1
) -> Pattern:
    u, v = offsets(shape)
    masks = spokes(shape, max(int(CMRXRECON_SPOKES / rate), 1), turns=CMRXRECON_TURN * np.arange(frames))
    side = int(2 * (shape[0] * shape[1] * fraction / np.pi) ** 0.5)
    return masks & (np.hypot(u, v) <= max(shape) / 2), cmrxrecon_centre(shape, side)


@MASKS.register("cmrxrecon_kt")
def cmrxrecon_kt(rng: RandomState, shape: tuple[int, int], rate: float, fraction: float, frames: int = 1) -> Pattern:
    """One of the three. Its centre is given as that of the two with lines."""
    kind = rng.choice(["uniform", "gaussian", "radial"])
    function: Any = MASKS.get(f"cmrxrecon_kt_{kind}")
    centre = disc_share(round(shape[1] * fraction), shape) if kind == "radial" else fraction
    return function(rng, shape, rate, centre, frames)
