"""Masks that sample points of a plane, as 3-D scans do. Their calibration region is a disc."""

from functools import lru_cache

import numpy as np
from numpy.random import RandomState

from recon.masks.lines import MASKS, Pattern, gaussian_log_density, pick

GOLDEN = (1 + 5**0.5) / 2
BISECTIONS = 8
SPIRAL_TWISTS = (1.1, 1.3)  # A spoke bends by its square's side to a power in this range.


def offsets(shape: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
    return np.arange(shape[0])[:, None] - shape[0] // 2, np.arange(shape[1])[None] - shape[1] // 2


def centre_disc(shape: tuple[int, int], fraction: float) -> np.ndarray:
    u, v = offsets(shape)
    radius = int((shape[0] * shape[1] * fraction / np.pi) ** 0.5)
    return u**2 + v**2 < radius**2


def disc_share(across: int, shape: tuple[int, int]) -> float:
    """The fraction for a disc that is this many points across."""
    return np.pi * (across / 2 + 0.01) ** 2 / (shape[0] * shape[1])  # The margin keeps its radius from rounding down.


def _first(order: np.ndarray, disc: np.ndarray, rate: float) -> np.ndarray:
    """The disc, and the first of these flat indices that bring it to the acceleration."""
    _, first_visits = np.unique(order, return_index=True)
    order = order[np.sort(first_visits)]
    outside = order[~disc.flat[order]]
    budget = max(round(disc.size / rate) - disc.sum(), 0)
    mask = disc.copy()
    mask.flat[outside[:budget]] = True
    return mask


@MASKS.register("gaussian_2d")
def gaussian_2d(rng: RandomState, shape: tuple[int, int], rate: float, fraction: float) -> Pattern:
    u, v = offsets(shape)
    disc = centre_disc(shape, fraction)
    log_density = gaussian_log_density(u, shape[0]) + gaussian_log_density(v, shape[1])
    return pick(rng, log_density, disc, round(disc.size / rate)), disc


def _throw_darts(rng: RandomState, shape: tuple[int, int], slope: float) -> np.ndarray:
    """Flat indices of points, tried in a random order and kept unless an earlier one excludes them."""
    u, v = offsets(shape)
    radius = 1 + slope * np.hypot(u / (shape[0] / 2), v / (shape[1] / 2))
    pad = int(radius.max()) + 1
    du, dv = offsets((2 * pad + 1, 2 * pad + 1))
    distances = (du**2 + dv**2).ravel()
    stride = shape[1] + 2 * pad
    nearest = np.argsort(distances, kind="stable")
    steps = (du * stride + dv).ravel()[nearest].tolist()
    # On a grid only a few radii differ in effect. A jitter blends them, or the density would fall in steps.
    reach = np.searchsorted(distances[nearest], radius**2 - rng.uniform(size=shape) * radius).ravel()
    order = rng.permutation(radius.size)
    places = (order // shape[1] + pad) * stride + order % shape[1] + pad
    excluded = bytearray((shape[0] + 2 * pad) * stride)
    kept = []
    for index, place, count in zip(order.tolist(), places.tolist(), reach[order].tolist(), strict=True):
        if not excluded[place]:
            kept.append(index)
            for step in steps[:count]:
                excluded[place + step] = 1
    return np.array(kept)


@lru_cache(maxsize=256)
def _slope(shape: tuple[int, int], rate: float, fraction: float) -> float:
    """How fast the radius may grow, so that a few more points fit than are wanted."""
    outside = ~centre_disc(shape, fraction).ravel()
    low = 0.0
    high = 3 * rate**0.5
    wanted = outside.size / rate - (~outside).sum()
    margin = 3 * abs(wanted) ** 0.5  # The count varies from draw to draw by about its root.
    for _ in range(BISECTIONS):
        middle = (low + high) / 2
        found = outside[_throw_darts(RandomState(0), shape, middle)].sum()
        if found > wanted + margin:
            low = middle
        else:
            high = middle
    return low


@MASKS.register("poisson")
def poisson(rng: RandomState, shape: tuple[int, int], rate: float, fraction: float) -> Pattern:
    """A Poisson disc whose radius grows linearly with the distance from the centre."""
    disc = centre_disc(shape, fraction)
    return _first(_throw_darts(rng, shape, _slope(shape, rate, fraction)), disc, rate), disc


def poisson_within(acquired: np.ndarray, rng: RandomState, rate: float, fraction: float) -> Pattern:
    """The same within a part of the plane, whose points alone count for the acceleration."""
    shape = acquired.shape[0], acquired.shape[1]
    disc = centre_disc(shape, fraction) & acquired
    points = _throw_darts(rng, shape, _slope(shape, rate, fraction))
    return _first(points[acquired.flat[points]], disc, rate / acquired.mean()), disc


def _circus(shape: tuple[int, int], rate: float, fraction: float, start: int, twist: float | None) -> Pattern:
    """Spokes a golden angle apart, each with a point on every concentric square (Liu and Saloner, 2014).

    Spokes are added until the acceleration is met.
    """
    half = (max(shape) + 1) // 2
    side = 2 * np.arange(1, half + 1)
    perimeter = 4 * (side - 1)
    most_spokes = int(16 * half * min(1, 2 / rate)) + 1  # Spokes share points, so this is well above the need.
    place = (perimeter * ((np.arange(most_spokes)[:, None] + start) / GOLDEN % 1)).astype(int)
    if twist is not None:
        place = (place + np.ceil(side**twist).astype(int) - 1) % perimeter
    edge, along = np.divmod(place, side - 1)  # Places run clockwise from the top left corner.
    rows = np.choose(edge, [0, along, side - 1, side - 1 - along]) - side // 2 + shape[0] // 2
    columns = np.choose(edge, [along, side - 1, side - 1 - along, 0]) - side // 2 + shape[1] // 2
    inside = (rows >= 0) & (rows < shape[0]) & (columns >= 0) & (columns < shape[1])
    disc = centre_disc(shape, fraction)
    return _first((rows * shape[1] + columns)[inside], disc, rate), disc


@MASKS.register("radial")
def radial(rng: RandomState, shape: tuple[int, int], rate: float, fraction: float) -> Pattern:
    return _circus(shape, rate, fraction, start=rng.randint(10**6), twist=None)


@MASKS.register("spiral")
def spiral(rng: RandomState, shape: tuple[int, int], rate: float, fraction: float) -> Pattern:
    return _circus(shape, rate, fraction, start=0, twist=rng.uniform(*SPIRAL_TWISTS))


@MASKS.register("mixed")
def mixed(rng: RandomState, shape: tuple[int, int], rate: float, fraction: float) -> Pattern:
    """One of the masks that scanners use, for a model that must take them all."""
    regular = "equispaced" if rate == int(rate) else "equispaced_fraction"
    tenths = [*[regular] * 4, *["equispaced_fraction"] * 2, "random", "gaussian_1d", *["poisson"] * 2]
    return MASKS.get(rng.choice(tenths))(rng, shape, rate, fraction)
