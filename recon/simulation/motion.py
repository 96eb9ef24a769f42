"""What moves in a series: a beating heart with its flow, breathing, and tissue that passes through the slice."""

import cmath
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from scipy import ndimage

from recon.simulation.anatomy import fractal
from recon.simulation.phantom import Canvas
from recon.simulation.receiver import phasor
from recon.simulation.varied import log_uniform


def warped(canvas: Canvas, images: np.ndarray, u: np.ndarray, v: np.ndarray) -> np.ndarray:
    """[time, rows, columns] images in which each pixel shows what lay at its coordinates in u and v.

    `images` has one frame or all.
    """
    rows = (u - canvas.u[0, 0]) / (canvas.u[1, 0] - canvas.u[0, 0])
    columns = (v - canvas.v[0, 0]) / (canvas.v[0, 1] - canvas.v[0, 0])
    frames = zip(*np.broadcast_arrays(images, rows, columns), strict=True)
    return np.stack([ndimage.map_coordinates(image, places, order=1, mode="nearest") for image, *places in frames])


def wandering(rng: Generator, frames: int, steadiness: float) -> np.ndarray:
    """[time, 1, 1] random values of unit variance, which stay alike for about this many frames."""
    margin = round(4 * steadiness) + 1
    values = ndimage.gaussian_filter1d(rng.standard_normal(frames + 2 * margin), steadiness)[margin:-margin]
    return (values * max(2 * np.pi**0.5 * steadiness, 1) ** 0.5).astype(np.float32)[:, None, None]


def changing_field(canvas: Canvas, frames: int, cells: float, steadiness: float) -> np.ndarray:
    """Like `Canvas.field`, with a first axis of time."""
    waves = [canvas.field(cells) * wandering(canvas.rng, frames, steadiness) for _ in range(4)]
    return np.sum(waves, 0) / 2


def breathing(canvas: Canvas, frames: int) -> tuple[np.ndarray, np.ndarray]:
    """How far each pixel has moved along both axes. Organs may slide along a wall that stays."""
    rng = canvas.rng
    turns = rng.uniform() + np.arange(frames, dtype=np.float32)[:, None, None] / log_uniform(rng, 5, 60)
    breath = np.sin(np.pi * turns) ** 4 - 0.4 + 0.1 * wandering(rng, frames, 2)
    reach = log_uniform(rng, 0.005, 0.1) * np.clip(0.7 + log_uniform(rng, 0.2, 6) * canvas.field(3), 0, 1)
    stir = log_uniform(rng, 0.0005, 0.01)
    down, across = (
        reach * breath * (rng.normal() + 0.3 * canvas.field(4)) + stir * changing_field(canvas, frames, 7, 2.5)
        for _ in range(2)
    )
    return down, across


def _contraction(rng: Generator, beats: np.ndarray) -> np.ndarray:
    """From 0 at end-diastole to 1 at end-systole: ejection, rapid filling, a rest, and the kick of the atria."""
    systole = rng.uniform(0.3, 0.45)
    rest = rng.uniform(0.1, 0.35)
    times = 0, 0.04, 0.6 * systole, systole, systole + 0.06, systole + rng.uniform(0.18, 0.3), 0.87, 1
    dense = np.interp(np.arange(100) / 100, times, (0, 0.02, 0.75, 1, 0.95, rest, 0.8 * rest, 0))
    return np.interp(100 * beats, np.arange(100), ndimage.gaussian_filter1d(dense, 2.5, mode="wrap"), period=100)


@dataclass(frozen=True)
class Heart:
    """Two ventricles at rest, as the depths within their outlines."""

    centre: tuple[float, float]
    cavity: float  # the radius of the left ventricle's blood
    outline: np.ndarray
    left: np.ndarray
    right: np.ndarray

    @staticmethod
    def paint(canvas: Canvas) -> "Heart":
        """It lies near the middle row of the canvas, and may be cut along or across its axis."""
        rng = canvas.rng
        field = canvas.field
        cavity = rng.uniform(0.07, 0.24)
        centre = float(canvas.u.mean()) + cavity * rng.normal(0, 0.5), rng.uniform(-0.3, 0.3)
        place = (canvas.u - centre[0] + 1j * (canvas.v - centre[1])) * cmath.exp(1j * rng.uniform(0, 7))
        stretch = rng.uniform(1, 1.15) if rng.uniform() < 0.7 else rng.uniform(1.2, 1.9)
        radius = np.hypot(place.real * stretch**0.5, place.imag / stretch**0.5) + 0.005 * field(10)
        wall = cavity * rng.uniform(0.2, 0.55) * (1 + 0.12 * field(9))
        beside = np.hypot(place.real - cavity * rng.uniform(0.6, 1.3), place.imag / rng.uniform(1, 1.4))
        right = cavity * rng.uniform(0.9, 1.4) - beside + 0.015 * field(9)
        outline = np.maximum(cavity + wall - radius, right + 0.012)

        blood = rng.uniform(0.5, 1.6) if rng.uniform() < 0.9 else rng.uniform(0.02, 0.15)
        muscle = rng.uniform(0.1, 0.45) * (1 + rng.uniform(0.02, 0.12) * fractal(canvas))
        fat = np.maximum(rng.uniform(-0.01, 0.03) + 0.025 * field(12), 0)
        canvas.paint(outline + fat + rng.uniform(0, 0.012), rng.uniform(0.02, 0.3))
        canvas.paint(outline + fat, rng.uniform(0.3, 1.5) * (1 + 0.15 * field(40)))
        canvas.paint(outline + 0.006 * rng.uniform(), muscle * rng.uniform(0.2, 1))
        canvas.paint(outline, muscle)

        def cavity_of(depth: np.ndarray) -> np.ndarray:
            """Trabeculae roughen its wall, and papillary muscles cross it."""
            ragged = depth - rng.uniform(0.002, 0.02) * np.maximum(field(rng.uniform(40, 90)), 0)
            islands = (rng.uniform(0.8, 2.2) - field(rng.uniform(22, 55))) / 50 + np.maximum(depth - cavity / 2, 0) / 3
            inside = np.minimum(ragged, islands)
            texture = 1 + rng.uniform(0.02, 0.12) * fractal(canvas)
            canvas.paint(inside * rng.uniform(0.3, 1), blood * rng.uniform(0.8, 1.1) * texture)
            return inside

        right = cavity_of(np.minimum(right, radius - cavity - wall))
        return Heart(centre=centre, cavity=cavity, outline=outline, left=cavity_of(cavity - radius), right=right)

    def blood(self, canvas: Canvas) -> np.ndarray:
        """From 0 to 1."""
        return np.clip(np.maximum(self.left, self.right) / 0.02, 0, 1)

    def beat(self, canvas: Canvas, frames: int) -> tuple[np.ndarray, np.ndarray]:
        """How far each pixel has moved along both axes. The frames may show part of a beat, or several."""
        rng = canvas.rng
        is_whole = frames >= 10 and rng.uniform() < 0.5
        period = frames if is_whole else rng.uniform(10, 30)
        beats = rng.uniform() + np.arange(frames) / period
        squeeze, swing, wobble = (
            _contraction(rng, beats + rng.normal(0, lag)).astype(np.float32)[:, None, None] for lag in (0, 0.04, 0.2)
        )
        place = canvas.u - self.centre[0] + 1j * (canvas.v - self.centre[1])
        radius = np.abs(place) + 1e-6
        beyond = np.maximum(-self.outline, 0) / rng.uniform(0.03, 0.15)
        near = np.exp(-np.minimum(beyond**2, 20))

        # The wall keeps its area while the blood leaves, and so it thickens.
        ejected = np.clip(rng.uniform(0.2, 0.75) * squeeze * (1 + 0.15 * canvas.field(8)), 0, 0.85)
        growth = np.minimum(radius / (1 - ejected) ** 0.5, np.sqrt(radius**2 + ejected * self.cavity**2)) - radius
        free_wall = rng.uniform(0, 0.25) * squeeze * np.maximum(radius - 1.3 * self.cavity, 0).clip(max=self.cavity)
        twist = 1j * rng.normal(0, 0.08) * swing * np.minimum(radius, 2 * self.cavity)
        drift = self.cavity * (complex(*rng.normal(0, 0.12, 2)) * swing + complex(*rng.normal(0, 0.04, 2)) * wobble)
        ripple = rng.uniform(0.001, 0.008) * (canvas.field(20) * wobble + 1j * canvas.field(20) * swing)
        moved = near * ((growth + free_wall + twist) * place / radius + drift + ripple)
        return moved.real, moved.imag


def flow(canvas: Canvas, blood: np.ndarray, frames: int) -> np.ndarray:
    """A factor for each pixel and frame: blood changes its brightness and its phase as it swirls."""
    rng = canvas.rng
    steadiness = log_uniform(rng, 0.5, 3)
    swirls = changing_field(canvas, frames, rng.uniform(12, 50), steadiness) + wandering(rng, frames, 2)
    turns = changing_field(canvas, frames, rng.uniform(8, 24), steadiness)
    return (1 + blood * log_uniform(rng, 0.015, 0.15) * swirls) * phasor(blood * log_uniform(rng, 0.01, 0.5) * turns)


def passing_through(canvas: Canvas, where: np.ndarray, frames: int) -> np.ndarray:
    """A factor for each pixel and frame: small structures come and go as the tissue moves through the slice."""
    rng = canvas.rng
    steadiness = log_uniform(rng, 1, 4)
    spots = np.clip(2 * (changing_field(canvas, frames, rng.uniform(20, 60), steadiness) - rng.uniform(1, 2.5)), 0, 1)
    texture = changing_field(canvas, frames, rng.uniform(30, 90), steadiness)
    return 1 + where * (rng.uniform(-0.7, 0.7) * spots + log_uniform(rng, 0.01, 0.12) * texture)
