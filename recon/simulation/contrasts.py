"""What changes a tissue's signal in a series. Each function returns factors [time, rows, columns] for an image."""

import numpy as np

from recon.simulation.anatomy import fractal
from recon.simulation.phantom import Canvas
from recon.simulation.receiver import phasor
from recon.simulation.varied import log_uniform

TISSUES = 7  # A property is drawn for this many levels of brightness.


def _by_tissue(canvas: Canvas, image: np.ndarray) -> np.ndarray:
    """A property from about 0 to 1, which has the edges of the image and a few of its own."""
    rng = canvas.rng
    levels = np.interp(np.abs(image), np.linspace(0, 1.4, TISSUES), rng.uniform(0, 1, TISSUES))
    patches = np.clip(6 * (canvas.field(rng.uniform(8, 30)) - rng.uniform(1, 2.2)), 0, 1)
    return (levels + rng.uniform(-0.6, 0.6) * patches + rng.uniform(0, 0.08) * fractal(canvas)).astype(np.float32)


def _times(frames: int) -> np.ndarray:
    return np.arange(frames, dtype=np.float32)[:, None, None]


def _bolus(since_arrival: np.ndarray, rise: float, lingering: float | np.ndarray) -> np.ndarray:
    """A gamma variate that peaks at 1 after `rise` frames, and what stays after it."""
    t = np.maximum(since_arrival, 0) / rise
    return (t * np.exp(1 - t)) ** 3 * (1 - lingering) + lingering * (1 - np.exp(-np.minimum(t**3, 20)))


def inflow(canvas: Canvas, image: np.ndarray, frames: int, pools: list[np.ndarray]) -> np.ndarray:
    """A contrast agent passes through these pools of blood in turn, through vessels, and then slowly into tissue."""
    rng = canvas.rng
    rise = log_uniform(rng, 1.5, 6)
    since = _times(frames) - rng.uniform(-rise, 0.5 * frames)
    vessels = np.clip(5 * (canvas.field(rng.uniform(15, 45)) - rng.uniform(1.5, 2.3)), 0, 1)
    gain = log_uniform(rng, 0.5, 5)
    factor = np.ones((frames, *image.shape), np.float32)
    for pool in [*pools, vessels]:
        factor += gain * pool * _bolus(since + 0.3 * rise * canvas.field(8) * rng.uniform(), rise, 0.2)
        since = since - rng.uniform(0.3, 1.2) * rise
    uptake = np.clip(_by_tissue(canvas, image) + 0.3 * canvas.field(4) - 0.3, 0, 1)
    lingering = np.clip(0.4 + _by_tissue(canvas, image), 0, 1)
    factor += gain * rng.uniform(0.05, 0.6) * uptake * _bolus(since + rise, 2 * rise, lingering)
    for pool in pools:  # Blood is dark before the agent comes.
        factor *= 1 - pool * (1 - 1 / (1 + gain / 2))
    return factor


def decay(canvas: Canvas, image: np.ndarray, frames: int) -> np.ndarray:
    """Echoes. Most are gradient echoes, whose phase turns off resonance and in fat."""
    rng = canvas.rng
    times = (_times(frames) + rng.uniform(0.3, 1.5)) / (frames + 1)
    if rng.uniform() < 0.2:
        times = times ** rng.uniform(1, 1.6)
    rates = log_uniform(rng, 0.3, 2.5) * np.exp(rng.uniform(1, 2.5) * (_by_tissue(canvas, image) - 0.5))
    if rng.uniform() < 0.3:
        return np.exp(-rates * times)

    turns = rng.normal(0, 1.5) + log_uniform(rng, 0.2, 3) * canvas.field(rng.uniform(2, 5))
    turns = turns + log_uniform(rng, 0.02, 0.4) * (2 * _by_tissue(canvas, image) + canvas.field(30) / 2)
    for _ in range(rng.integers(3)):  # Beside air the field changes fast, and the signal is soon gone.
        near_air = (1 + (canvas.distance(canvas.u, canvas.v, 0.7, 2) / log_uniform(rng, 0.08, 0.35)) ** 2) ** -1.5
        turns = turns + rng.normal(0, 7) * near_air
        rates = rates + rng.uniform(0, 3) * near_air
    factor = np.exp(-rates * times) * phasor(turns * times)
    if rng.uniform() < 0.3:
        fat = np.clip(4 * (_by_tissue(canvas, image) - 0.6), 0, 1)
        factor = factor * (1 + fat * (phasor(np.float32(rng.uniform(0.5, 3)) * (_times(frames) + 1)) - 1))
    return factor


def recovery(canvas: Canvas, image: np.ndarray, frames: int) -> np.ndarray:
    """After an inversion or a saturation."""
    rng = canvas.rng
    times = ((_times(frames) + rng.uniform(0.1, 1)) / frames) ** rng.uniform(1, 2)
    rates = log_uniform(rng, 1.5, 6) * np.exp(rng.uniform(0.7, 2) * (_by_tissue(canvas, image) - 0.5))
    return 1 - rng.choice([1, 1.9, 1.9]) * np.exp(-rates * times)


def flashes(canvas: Canvas, frames: int) -> np.ndarray:
    """Lesions that show in one frame each, which no neighbour must smooth away."""
    rng = canvas.rng
    factor = np.ones((frames, len(canvas.u), canvas.v.shape[1]), np.float32)
    for _ in range(rng.integers(1, frames // 2 + 2)):
        distance = np.hypot(canvas.u - rng.choice(canvas.u[:, 0]), canvas.v - rng.uniform(-0.6, 0.6))
        inside = np.clip(rng.uniform(2, 7) - distance / canvas.pixel, 0, 1)
        factor[rng.integers(frames)] *= 1 + rng.choice([-0.8, 1.2]) * rng.uniform(0.3, 1) * inside
    return factor
