"""Procedural anatomy: a warped head with scalp, skull, folded cortex, ventricles and lesions, in any contrast."""

import numpy as np
from numpy.random import Generator


def smooth_field(rng: Generator, shape: tuple[int, int], z: float, cells: float) -> np.ndarray:
    """Slice `z` (−1 to 1) of a smooth random field of unit variance, with about `cells` features across."""
    knots = int(cells) + 3

    def weights(positions: np.ndarray, count: int) -> np.ndarray:
        w = np.exp(-((((positions[:, None] + 1) / 2 * (count - 3) + 1) - np.arange(count)) ** 2))
        return (w / np.linalg.norm(w, axis=1, keepdims=True)).astype(np.float32)

    depth = 4 + knots // 4
    values = rng.standard_normal((depth, knots, knots), np.float32)
    rows, columns = (weights(np.linspace(-1, 1, n), knots) for n in shape)
    # einsum stays on one thread, so the bits are the same in a loader worker and in the main process.
    plane = np.einsum("d,dij->ij", weights(np.array([z]), depth)[0], values)
    return np.einsum("hj,jw->hw", np.einsum("hi,ij->hj", rows, plane), np.ascontiguousarray(columns.T))


def coordinates(shape: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
    """A column of row coordinates and a row of column coordinates, each from −1 to 1."""
    rows, columns = (np.linspace(-1, 1, n, dtype=np.float32) for n in shape)
    return rows[:, None], columns[None]


def _turn(u: np.ndarray, v: np.ndarray, angle: float) -> tuple[np.ndarray, np.ndarray]:
    cos, sin = float(np.cos(angle)), float(np.sin(angle))
    return cos * u + sin * v, cos * v - sin * u


def head(rng: Generator, shape: tuple[int, int], z: float) -> np.ndarray:
    """The float32 magnitude of slice `z` (−1 to 1). Generators in equal states give slices of one head."""
    pixel = 2 / max(shape)

    def field(cells: float) -> np.ndarray:
        return smooth_field(rng, shape, z, cells)

    def paint(image: np.ndarray, depth: np.ndarray, value: float | np.ndarray) -> np.ndarray:
        """Sets the pixels at a positive depth, with partial volumes at the edge."""
        return image + np.clip(depth / pixel + 0.5, 0, 1) * (value - image)

    u, v = coordinates(shape)
    u, v = u + rng.uniform(-0.08, 0.08) + 0.02 * field(3), v + rng.uniform(-0.08, 0.08) + 0.02 * field(3)
    u, v = _turn(u, v, rng.uniform(0, np.pi))
    radius = rng.uniform(0.62, 0.98) * (1 - 0.25 * z * z)
    depth = radius - np.hypot(u, v * rng.uniform(1, 1.35))

    fat, fluid = rng.uniform(0.3, 1.3), rng.uniform(0.05, 1.2)
    grey = rng.uniform(0.35, 0.9)
    white = grey * rng.uniform(0.6, 1.5)
    image = paint(np.zeros(shape, np.float32), depth, fat * (1 + 0.2 * field(14)))
    depth = depth - rng.uniform(0.025, 0.07) + 0.006 * field(10)
    image = paint(image, depth, rng.uniform(0.02, 0.15) + 0.08 * np.abs(field(20)))
    depth = depth - rng.uniform(0.02, 0.06)
    image = paint(image, depth, 0.7 * fluid)
    depth = depth - rng.uniform(0, 0.02) + 0.004 * field(24)
    # Sulci follow the zero contours of a field, and close up towards the middle of the head.
    cells = rng.uniform(9, 22)
    sulci = np.abs(field(cells)) / cells + np.maximum(depth - 0.12, 0) * 0.12
    image = paint(image, np.minimum(depth, sulci - rng.uniform(-0.006, 0.008)), grey)
    image = paint(image, np.minimum(depth, sulci) - rng.uniform(0.02, 0.04), white)

    ragged = 0.01 * field(12)
    for index in range(rng.integers(4, 14)):  # two ventricles, then nuclei, vessels and lesions
        spread, size = (0.15, rng.uniform(0.1, 0.3)) if index < 2 else (0.55, 0.015 * 10 ** rng.uniform(0, 1))
        a, b = _turn(u - rng.uniform(-spread, spread), v - rng.uniform(-spread, spread), rng.uniform(0, np.pi))
        inside = size * (1 - (z - rng.uniform(-0.5, 0.5)) ** 2) - np.hypot(a, b * rng.uniform(1, 4)) + ragged
        image = paint(image, np.minimum(depth, inside), fluid if index < 2 else white * rng.uniform(0.3, 1.6))
    texture = 1 + rng.uniform(0.01, 0.07) * field(min(48, max(shape) // 2)) + 0.08 * field(4)
    return np.abs(image * texture)
