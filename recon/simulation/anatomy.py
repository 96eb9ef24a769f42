"""Anatomy in more detail than `phantom` draws it: a brain, an abdomen and a joint, in any contrast."""

import numpy as np
from numpy.random import Generator
from scipy import ndimage, special

from recon.simulation.phantom import Canvas

TILE = 32  # `_pattern` repeats after this many features.
SMOOTHING = 4  # It is tabulated at this many points for each.


def _pattern(rng: Generator, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """A smooth random function of unit variance, at any coordinates. Its features are about one unit across."""
    table = ndimage.gaussian_filter(
        rng.standard_normal((TILE * SMOOTHING,) * 2, np.float32), SMOOTHING / 2, mode="wrap"
    )
    places = SMOOTHING * np.stack(np.broadcast_arrays(a, b))
    return ndimage.map_coordinates(table / table.std(), places, order=1, mode="grid-wrap")


def fractal(canvas: Canvas) -> np.ndarray:
    """Texture on all scales, of unit variance, whose spectrum falls as that of tissue does."""
    cells = np.array([4, 9, 20, 44, 90])
    weights = cells ** -canvas.rng.uniform(0, 0.7)
    weights /= np.linalg.norm(weights)
    return np.sum([float(weight) * canvas.field(count) for weight, count in zip(weights, cells, strict=True)], 0)


def _upright(canvas: Canvas) -> tuple[np.ndarray, np.ndarray]:
    """People mostly lie straight in a scanner, along either axis of the image."""
    rng = canvas.rng
    tilt = rng.normal(0, 0.1) if rng.uniform() < 0.8 else rng.uniform(0, np.pi)
    return canvas.pose(tilt + np.pi / 2 * rng.integers(4))


def _oval(u: np.ndarray, v: np.ndarray, centre: tuple[float, float], radii: tuple[float, float]) -> np.ndarray:
    """The depth below the outline of an ellipse, roughly."""
    return (1 - np.hypot((u - centre[0]) / radii[0], (v - centre[1]) / radii[1])) * min(radii)


def _lines(canvas: Canvas, field: np.ndarray) -> np.ndarray:
    """The distance from the zero contours of a field, roughly."""
    down, across = np.gradient(field, canvas.u[:, 0], canvas.v[0])
    slope = np.hypot(down, across)
    return np.abs(field) / (0.7 * slope + 0.3 * slope.mean())


def _fibres(canvas: Canvas, u: np.ndarray, v: np.ndarray) -> np.ndarray:
    """Streaks along u."""
    rng = canvas.rng
    return _pattern(rng, u * rng.uniform(2, 10), (v + 0.02 * canvas.field(6)) * rng.uniform(20, 60))


def _skull(canvas: Canvas, depth: np.ndarray, fat: complex, muscle: float, sides: np.ndarray) -> np.ndarray:
    """Paints skin, fat, muscle and two tables of bone around their marrow. Returns the depth below them."""
    rng = canvas.rng
    field = canvas.field
    bone = rng.uniform(0.01, 0.12)
    layers = (
        (rng.uniform(0.3, 0.7), rng.uniform(0.004, 0.02)),
        (fat * (1 + 0.18 * field(36)), rng.uniform(0.012, 0.05) * (1 + 0.25 * field(7))),
        (muscle * (1 + 0.25 * field(40)), rng.uniform(0, 0.012) + rng.uniform(0, 0.06) * sides),
        (bone, rng.uniform(0.008, 0.025)),
        (bone + fat * rng.uniform(0, 0.6) * np.abs(1 + 0.4 * field(24)), rng.uniform(0, 0.03) * (1 + 0.6 * field(9))),
        (bone, rng.uniform(0.006, 0.025)),
    )
    for value, thickness in layers:
        canvas.paint(depth, value)
        depth = depth - np.maximum(thickness, 0)
    return depth


def _sulci(canvas: Canvas, u: np.ndarray, v: np.ndarray, depth: np.ndarray) -> np.ndarray:
    """The distance from the nearest sulcus. They run inwards from the surface and from the midline, and branch."""
    rng = canvas.rng
    field = canvas.field
    reach = rng.uniform(0.1, 0.24) * (1 + 0.3 * field(12)) + rng.uniform(0, 0.3) * canvas.z**2
    wander = rng.uniform(0.01, 0.03)
    a, b = u + wander * field(20), v + wander * field(20)
    turns = np.arctan2(b, a) / (2 * np.pi) * TILE
    inwards = _lines(canvas, _pattern(rng, turns * rng.integers(1, 3), np.hypot(a, b) * rng.uniform(3, 9)))
    from_surface = np.hypot(inwards, np.maximum(depth - reach, 0) / 2)

    bridge = np.maximum(rng.uniform(-0.2, 0.45) - np.abs(u), 0)  # The two halves are joined in the middle.
    midline = np.hypot(v + 0.004 * field(16), bridge)
    sideways = _lines(canvas, _pattern(rng, a * rng.uniform(8, 14), b * 5))
    from_midline = np.hypot(sideways, np.maximum(midline - 0.5 * reach, 0) / 2 + bridge)
    return np.minimum(np.minimum(from_surface, from_midline), midline)


def _ventricles(canvas: Canvas, u: np.ndarray, side: np.ndarray) -> np.ndarray:
    """The depth within two horns that bend away from the midline."""
    rng = canvas.rng
    along = (u - rng.uniform(-0.08, 0.08)) / rng.uniform(0.2, 0.42)
    width = rng.uniform(0.015, 0.07)
    path = width + rng.uniform(-0.004, 0.012) + rng.uniform(0.04, 0.2) * along**2 + 0.02 * rng.normal() * along**3
    waist = rng.uniform(0, 1.4) * np.exp(-np.minimum(((along - rng.uniform(-0.3, 0.3)) / 0.4) ** 2, 20))
    return width * (1 - along**6 - waist) - np.abs(side - path)


def brain(canvas: Canvas, fat_phase: complex = 1) -> np.ndarray:
    rng = canvas.rng
    field = canvas.field
    paint = canvas.paint
    u, v = _upright(canvas)
    stretch = rng.uniform(1.05, 1.3) * (1 + rng.uniform(-0.12, 0.12) * u)
    radius = np.hypot(u, v * stretch)
    depth = rng.uniform(0.72, 1) * (1 - 0.15 * canvas.z**2) - radius

    grey = rng.uniform(0.35, 0.9)
    white = grey * rng.uniform(0.6, 1.55)
    fluid = grey * (rng.uniform(0.05, 0.6) if white > grey or rng.uniform() < 0.3 else rng.uniform(0.8, 2.4))
    sides = (v * stretch / (radius + 1e-3)) ** 4
    depth = _skull(canvas, depth, rng.uniform(0.25, 1.6) * fat_phase, rng.uniform(0.1, 0.5), sides)
    paint(depth, fluid * rng.uniform(0.4, 1))
    depth = depth - rng.uniform(0, 0.02) + 0.004 * field(24)
    sulci = _sulci(canvas, u, v, depth) - rng.uniform(-0.004, 0.007) * (1 + 0.7 * field(18))
    paint(np.minimum(depth, sulci), grey * (1 + 0.05 * field(20)))
    paint((np.minimum(depth, sulci) - rng.uniform(0.015, 0.035)) * rng.uniform(0.3, 1), white * (1 + 0.03 * field(12)))

    side = np.abs(v) + 0.008 * field(10)
    ragged = 0.007 * field(18)
    for _ in range(rng.integers(5)):  # pairs of nuclei
        centre = rng.uniform(-0.3, 0.3), rng.uniform(0.08, 0.3)
        nucleus = _oval(u, side, centre, (rng.uniform(0.05, 0.17), rng.uniform(0.03, 0.09))) + ragged
        paint(nucleus * rng.uniform(0.2, 1), (grey + white) / 2 * rng.uniform(0.7, 1.2))
    if rng.uniform() < 0.75:
        inside = _ventricles(canvas, u, side) + ragged / 2
        paint(inside, fluid)
        paint(np.minimum(inside, 0.012 * (field(26) - rng.uniform(0.8, 2.5))), grey * rng.uniform(0.5, 1.2))
    for _ in range(rng.integers(7)):  # lesions
        lesion = 0.01 * 12 ** rng.uniform(0, 1) - canvas.distance(u, v, 0.55, 2) + ragged / 2
        paint(np.minimum(depth, lesion) * rng.uniform(0.4, 1), white * rng.uniform(0.3, 1.8))
    return canvas.image


def _flesh(canvas: Canvas, depth: np.ndarray, fat: complex, muscle: np.ndarray, septa: np.ndarray) -> np.ndarray:
    """Paints skin, fat, and muscles that fat keeps apart. Returns the depth below the fat."""
    rng = canvas.rng
    field = canvas.field
    canvas.paint(depth, rng.uniform(0.2, 0.7))
    strands = np.clip(1 - _lines(canvas, field(rng.uniform(14, 34))) / 0.007, 0, 1) * np.clip(field(12), 0, 1)
    canvas.paint(depth - rng.uniform(0, 0.015), fat * (1 + 0.06 * field(40)) + (0.35 - fat) * strands)
    depth = depth - rng.uniform(0.02, 0.14) * np.abs(1 + 0.35 * field(4))
    canvas.paint(np.minimum(depth, _lines(canvas, septa) - rng.uniform(0, 0.012) * (1 + field(9))), muscle)
    return depth


def _fat(rng: Generator, fat_phase: complex) -> complex:
    is_suppressed = rng.uniform() < 0.4
    return (rng.uniform(0.05, 0.3) if is_suppressed else rng.uniform(0.6, 1.4)) * fat_phase


def abdomen(canvas: Canvas, fat_phase: complex = 1) -> np.ndarray:
    """Body wall, loops of bowel, solid organs with their vessels, and the spine."""
    rng = canvas.rng
    field = canvas.field
    paint = canvas.paint
    u, v = _upright(canvas)
    power = rng.uniform(2.1, 3)
    depth = rng.uniform(0.85, 1) - (np.abs(u) ** power + np.abs(v * rng.uniform(1.1, 1.55)) ** power) ** (1 / power)
    fat = _fat(rng, fat_phase)
    muscle = rng.uniform(0.15, 0.45) * (1 + rng.uniform(0.03, 0.2) * field(44))
    depth = _flesh(canvas, depth, fat, muscle, septa=field(9))
    depth = depth - rng.uniform(0.04, 0.12) * (1 + 0.3 * field(7))
    paint(depth, fat * rng.uniform(0.6, 1) * (1 + 0.15 * field(36)))

    loops = np.minimum(depth - 0.01, (field(rng.uniform(10, 20)) - rng.uniform(0, 1)) / 20)
    paint(loops, rng.uniform(0.2, 0.7))
    paint(loops - rng.uniform(0.008, 0.02), rng.uniform(0.2, 1.2) * special.expit(3 * field(10) + field(40)))
    blood = rng.uniform(0.02, 1.4)
    for size in sorted(rng.uniform(0.08, 0.55, rng.integers(2, 6)), reverse=True):
        organ = np.minimum(depth - 0.005, float(size) * (1 + 0.12 * field(6)) - canvas.distance(u, v, 0.55, 2))
        paint(organ + rng.uniform(0, 0.02), fat * 0.8)
        paint(organ, rng.uniform(0.15, 0.9) * (1 + rng.uniform(0, 0.12) * field(30)))
        paint(np.minimum(organ - 0.03, (field(rng.uniform(16, 36)) - rng.uniform(1.3, 2.2)) / 40), blood)

    back = rng.uniform(0.15, 0.35)
    vertebra = _oval(u, v, (0, back), (0.11, 0.09)) + 0.005 * field(20)
    paint(vertebra + 0.012, 0.05)
    paint(vertebra, rng.uniform(0.15, 0.6) * (1 + 0.12 * field(48)))
    paint(_oval(u, v, (0, back + 0.15), (0.045, 0.04)), rng.uniform(0.1, 1.3))
    paint(_oval(u, v, (0.06, back - 0.16), (0.05, 0.05)), blood)
    return canvas.image


def joint(canvas: Canvas, fat_phase: complex = 1) -> np.ndarray:
    """A limb, cut along or across it, with bones that meet in cartilage and fluid."""
    rng = canvas.rng
    field = canvas.field
    paint = canvas.paint
    u, v = _upright(canvas)
    is_along = rng.uniform() < 0.7
    width = rng.uniform(0.45, 0.9)
    depth = width * (1 + 0.07 * field(3)) - (np.abs(v) if is_along else np.hypot(u, v))
    fat = _fat(rng, fat_phase)
    grain = _fibres(canvas, u, v) if is_along else field(48)
    septa = _pattern(rng, u * (1.5 if is_along else 5), v * 5)
    depth = _flesh(canvas, depth, fat, rng.uniform(0.2, 0.55) * (1 + rng.uniform(0.04, 0.25) * grain), septa)
    tendons = (_pattern(rng, u * (2 if is_along else 12), v * 12) - rng.uniform(1.4, 2.2)) / 25
    paint(np.minimum(depth, tendons), rng.uniform(0.01, 0.12))

    along = u - rng.uniform(-0.25, 0.25) + rng.uniform(0.01, 0.05) * field(6)
    flare = np.exp(-np.minimum((along / rng.uniform(0.25, 0.5)) ** 2, 20))
    shaft = width * (rng.uniform(0.15, 0.3) + rng.uniform(0.2, 0.45) * flare) - np.abs(v + 0.04 * field(4))
    gap = np.abs(along) - rng.uniform(0.02, 0.05)
    bone = -np.logaddexp(-20 * shaft, -20 * gap) / 20  # This is the smaller of the two, with round corners.
    if not is_along:
        bone = width * rng.uniform(0.2, 0.6) * (1 + 0.15 * field(5)) - canvas.distance(u, v, 0.15, 1.5)
        flare = np.clip(field(4), 0, 1)
    paint(np.minimum(depth, bone + 0.12 * flare * (1 + 0.5 * field(9))), fat * (1 + 0.15 * field(40)))
    paint(np.minimum(depth, bone + 0.04 * flare * (1 + 0.7 * field(14))), rng.uniform(0.2, 1.5))
    paint(np.minimum(depth, bone + 0.025 * flare**4), rng.uniform(0.3, 0.8))
    paint(np.minimum(depth, bone), rng.uniform(0.01, 0.08))
    marrow = fat * rng.uniform(0.6, 1) * (1 + rng.uniform(0.04, 0.2) * field(rng.uniform(50, 100)) + 0.08 * field(9))
    paint(np.minimum(depth, bone - 0.006 - rng.uniform(0, 0.03) * (1 - flare)), marrow)
    # Towards the ends of a limb, the coils and the field give out.
    return canvas.image * special.expit((rng.uniform(0.7, 1.5) - np.abs(u)) / rng.uniform(0.03, 0.15))
