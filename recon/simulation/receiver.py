"""What the simulators share: the field of receive loops, and their noise."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator


def phasor(angle: np.ndarray) -> np.ndarray:
    return np.cos(angle) + 1j * np.sin(angle)


def complex_noise(rng: Generator, shape: tuple[int, ...]) -> np.ndarray:
    """complex64, with unit variance in its real and in its imaginary part."""
    return rng.standard_normal((*shape, 2), np.float32).view(np.complex64)[..., 0]


@dataclass(frozen=True)
class LoopArray:
    """Draws the properties of `count` loops, each as [coil, 1, 1]. The body lies within a distance of 1."""

    rng: Generator
    count: int

    def each(self, low: float, high: float) -> np.ndarray:
        return self.rng.uniform(low, high, (self.count, 1, 1)).astype(np.float32)

    def ring(self, jitter: float) -> np.ndarray:
        """Angles that are evenly spread, to within this share of the gap between two."""
        places = np.arange(self.count, dtype=np.float32)[:, None, None]
        return (places + self.each(-jitter, jitter)) * (2 * np.pi / self.count)


def loop_fields(
    u: np.ndarray,
    v: np.ndarray,
    *,
    angle: np.ndarray,
    distance: np.ndarray,
    size: np.ndarray,
    falloff: float,
    height: np.ndarray | float = 0.0,
) -> np.ndarray:
    """The complex fields [coil, rows, columns] of loops at these places, at the row and column coordinates u and v.

    A field's direction, which is the phase, turns around its loop. With a `falloff` of 2 its strength falls with the
    cube of the distance. `height` is how far a loop lies above the slice.
    """
    du = u - distance * np.cos(angle)
    dv = v - distance * np.sin(angle)
    direction = du + 1j * dv - size * phasor(angle) / 2
    return direction * (size**2 + du**2 + dv**2 + height**2) ** -falloff
