"""Simulated scans that differ as widely as real ones do, for training a model that must work on any of them."""

from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from numpy.random import Generator, default_rng
from scipy import fft

from recon.physics import fftc
from recon.simulation.phantom import Canvas, chest, head, jumble
from recon.simulation.receiver import LoopArray, complex_noise, loop_fields, phasor
from recon.structures import Slice

FINE = 1.5  # The body is drawn on a finer grid, so that its edges ring as in a scan.
NOISE_RANGE = (0.002, 0.07)  # the standard deviation in each coil, for tissue of brightness 1
Choice = TypeVar("Choice")


def log_uniform(rng: Generator, low: float, high: float) -> float:
    return low * (high / low) ** rng.uniform()


def one_of(rng: Generator, shares: dict[Choice, float]) -> Choice:
    return list(shares)[rng.choice(len(shares), p=list(shares.values()))]


def with_vessels(canvas: Canvas, image: np.ndarray) -> np.ndarray:
    rng = canvas.rng
    cells = rng.uniform(5, 16)
    vessels = np.exp(-np.minimum((canvas.field(cells) / cells / rng.uniform(0.004, 0.012)) ** 2, 20))
    return image * (1 + rng.uniform(-0.8, 0.8) * vessels * np.clip(canvas.field(9) - rng.uniform(0, 1.5), 0, 1))


def specks_of(canvas: Canvas) -> np.ndarray:
    """The relative change of brightness in scattered small spots."""
    rng = canvas.rng
    return rng.uniform(-0.9, 1.2) * np.clip(4 * (canvas.field(44) - rng.uniform(2.2, 3.2)), 0, 1)


def _body(canvas: Canvas) -> np.ndarray:
    """A complex image: anatomy with vessels, specks, grain and phase."""
    rng = canvas.rng
    field = canvas.field
    fat_phase = complex(np.exp(1j * rng.uniform(-np.pi, np.pi))) if rng.uniform() < 0.4 else 1
    anatomies = (head, head, chest, jumble)
    image = anatomies[rng.integers(len(anatomies))](canvas, fat_phase)

    image = with_vessels(canvas, image)
    specks = specks_of(canvas)
    texture = log_uniform(rng, 0.01, 0.15) * field(rng.uniform(12, 40))
    grain = log_uniform(rng, 0.01, 0.12) * rng.standard_normal(image.shape, np.float32)
    image = image * (1 + specks) * (1 + texture) * (1 + grain)

    return image * phasor(rough_phase(canvas, image))


def rough_phase(canvas: Canvas, image: np.ndarray) -> np.ndarray:
    """A ramp moves the k-space peak. Air cavities turn the phase fast, and flow or susceptibility roughens it."""
    rng = canvas.rng
    field = canvas.field
    steepness = log_uniform(rng, 0.3, 5)
    phase = rng.normal(0, steepness) * canvas.u + rng.normal(0, steepness / 2) * canvas.v + rng.uniform(0, 1) * field(3)
    for _ in range(rng.integers(4)):
        distance = canvas.distance(canvas.u, canvas.v, 0.8, 2) / log_uniform(rng, 0.05, 0.4)
        phase = phase + rng.normal(0, 6) / (1 + distance**2) ** 1.5
    phase = phase + log_uniform(rng, 0.01, 0.4) * field(rng.uniform(8, 40))
    return phase + log_uniform(rng, 0.03, 1.5) * np.abs(image)


def coil_array(rng: Generator, u: np.ndarray, v: np.ndarray, count: int) -> np.ndarray:
    """Loops in a ring or in two facing pads, some of them above or below the slice."""
    loops = LoopArray(rng, count)
    angle = loops.ring(jitter=0.4)
    if rng.uniform() < 0.3:  # The ring draws together into two pads.
        angle = angle - rng.uniform(0.1, 0.35) * np.sin(2 * angle)
    fields = loop_fields(
        u,
        v,
        angle=angle + rng.uniform(0, 7),
        distance=rng.uniform(1, 1.6) * loops.each(0.9, 1.15),
        height=rng.uniform(0, 0.9) * loops.each(-1, 1),
        size=rng.uniform(0.3, 1.1) * loops.each(0.8, 1.3),
        falloff=rng.uniform(1.2, 2.2),
    )
    wave = rng.uniform(0.1, 1.4)  # At high field, the phase also travels.
    phase_down = phasor(loops.each(0, 7) + loops.each(-wave, wave) * u)
    gain = loops.each(0.5, 1.5)
    phase_across = phasor(loops.each(-wave, wave) * v)
    maps = fields * (phase_down * gain) * phase_across
    strength = np.linalg.norm(maps, axis=0)
    shading = (strength / np.median(strength)) ** rng.uniform(0, 0.6)
    return maps * (shading / strength)


def folded(wide: np.ndarray, margin: int) -> np.ndarray:
    """Coil images without `margin` columns on each side, which fold over onto the other side."""
    columns = wide.shape[-1] - 2 * margin
    images = wide[..., margin : margin + columns].copy()
    images[..., columns - margin :] += wide[..., :margin]
    images[..., :margin] += wide[..., margin + columns :]
    return images


def correlated_noise(rng: Generator, shape: tuple[int, ...], levels: tuple[float, float] = NOISE_RANGE) -> np.ndarray:
    coils = shape[0]
    coupling = np.eye(coils) + rng.uniform(0, 0.4) * rng.standard_normal((coils, coils, 2)).view(complex)[..., 0] / 2
    coupling *= rng.uniform(0.75, 1.25, (coils, 1)) / np.linalg.norm(coupling, axis=1, keepdims=True)
    coupling *= log_uniform(rng, *levels) / 2**0.5
    return np.einsum("ab,bhw->ahw", coupling.astype(np.complex64), complex_noise(rng, shape))


def resampled(image: np.ndarray, rows: int, columns: int) -> np.ndarray:
    """The image as the centre of its k-space shows it."""
    spectrum = fft.fft2(image, norm="forward")
    down, across = np.ix_(*(np.rint(fft.fftfreq(n) * n).astype(int) for n in (rows, columns)))
    return fft.ifft2(spectrum[..., down, across], norm="forward")


def flaws(rng: Generator, rows: int, columns: int) -> np.ndarray:
    """A weight for k-space: a filter against ringing, lines that disagree, and an asymmetric echo."""
    ku = np.linspace(-1, 1, rows)[:, None]
    kv = np.linspace(-1, 1, columns)[None]
    weight = np.ones((rows, columns), np.complex64)
    if rng.uniform() < 0.3:
        weight *= np.exp(-rng.uniform(0, 1.2) * (rng.uniform() * ku**2 + kv**2) ** rng.uniform(1, 2))
    if rng.uniform() < 0.25:
        weight *= 1 + log_uniform(rng, 0.003, 0.04) * rng.standard_normal((columns, 2)).view(complex).T
    if rng.uniform() < 0.08:
        weight *= ku * rng.choice([-1, 1]) < rng.uniform(0.4, 0.8)
    return weight


@dataclass(frozen=True)
class FieldOfView:
    """Where an image lies on the body, which may be wider and then folds over."""

    rows: int
    width: int  # the columns, with a margin on each side
    margin: int
    pixel: float
    top: float
    height: float

    @staticmethod
    def draw(rng: Generator, rows: int, columns: int, widest: float = 1.15) -> "FieldOfView":
        """Fewer rows than columns show a band of the body."""
        half_width = rng.uniform(0.5, 0.75) if rng.uniform() < 0.2 else rng.uniform(0.75, widest)
        pixel = 2 * half_width / columns
        margin = max(0, round((1.05 - half_width) / pixel))
        height = rows * pixel * rng.uniform(0.8, 1.25)
        top = rng.uniform(-1, 1) * max(0.85 - height / 2, 0.05) - height / 2
        return FieldOfView(rows=rows, width=columns + 2 * margin, margin=margin, pixel=pixel, top=top, height=height)

    def grid(self, fine: float = 1) -> tuple[np.ndarray, np.ndarray]:
        """The coordinates of the rows and of the columns."""
        sizes = self.rows, self.width
        u, v = (np.linspace(0, 1, round(n * fine), endpoint=False, dtype=np.float32) for n in sizes)
        return self.top + self.height * u, (v - 0.5) * self.width * self.pixel


def with_dim_ends(rng: Generator, images: np.ndarray) -> np.ndarray:
    """The receiver's filter dims both ends of the readout."""
    position = np.linspace(-1, 1, images.shape[-2], dtype=np.float32)[:, None]
    return images * (1 - rng.uniform(0.3, 0.9) * position**6)


def varied_slice(seed: int, z: float, coils: int, rows: int, columns: int) -> Slice:
    """Fully sampled k-space."""
    rng = default_rng(seed)
    view = FieldOfView.draw(rng, rows, columns)
    image = resampled(_body(Canvas(rng, *view.grid(FINE), z)), rows, view.width)
    u, v = view.grid()
    wide = (coil_array(rng, u[:, None], v[None], coils) * image).astype(np.complex64)
    images = folded(wide, view.margin)
    images += correlated_noise(rng, images.shape)
    if rng.uniform() < 0.2:
        images = with_dim_ends(rng, images)
    kspace = fftc(images) * flaws(rng, rows, columns)
    return Slice(kspace[:, None])
