"""Makes multi-coil k-space from magnitude images, and the built-in `simulated` volumes from procedural ones."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from numpy.random import default_rng

from recon.simulation.phantom import Canvas, chest, head
from recon.simulation.varied import phasor, varied_slice
from recon.structures import Slice, Volume, derive_seed

NOISE_RANGE = (0.002, 0.03)  # the standard deviation in each coil, for tissue of brightness 1


def coil_maps(canvas: Canvas, coils: int) -> np.ndarray:
    """[coil, rows, columns] sensitivities of loops around the image. Their RSS keeps some of the shading."""
    rng, u, v = canvas.rng, canvas.u, canvas.v

    def draw(low: float, high: float) -> np.ndarray:
        return rng.uniform(low, high, (coils, 1, 1)).astype(np.float32)

    angle = (np.arange(coils, dtype=np.float32)[:, None, None] + draw(-0.3, 0.3)) * (2 * np.pi / coils)
    angle += rng.uniform(0, 2 * np.pi)
    distance = rng.uniform(1, 1.4) * draw(0.9, 1.1)
    du, dv = u - distance * np.cos(angle), v - distance * np.sin(angle)
    size = rng.uniform(0.4, 1) * draw(0.8, 1.3)
    # A loop's field falls with the cube of the distance, and its direction, the phase, turns around the loop.
    field = (du + 1j * dv + size * phasor(angle + np.pi) / 2) * (size**2 + du**2 + dv**2) ** -rng.uniform(1.3, 2)
    maps = field * phasor(draw(0, 2 * np.pi) + draw(-0.7, 0.7) * u) * phasor(draw(-0.7, 0.7) * v) * draw(0.6, 1.4)
    shading = np.linalg.norm(maps, axis=0) ** rng.uniform(0.6, 1)
    maps /= np.maximum(shading, 1e-6)
    return maps / np.median(np.linalg.norm(maps, axis=0))


def image_phase(canvas: Canvas) -> np.ndarray:
    """Radians: a ramp that moves the k-space peak, a smooth background, and the fast turns beside an air cavity."""
    rng, u, v = canvas.rng, canvas.u, canvas.v
    ramp = rng.normal(0, 1.5) * u + rng.normal(0, 1.5) * v
    cavity = (u - rng.uniform(-0.7, 0.7)) ** 2 + (v - rng.uniform(-0.7, 0.7)) ** 2
    local = rng.normal(0, 5) * np.exp(-cavity / rng.uniform(0.15, 0.45) ** 2)
    return ramp + local + rng.uniform(0, 1) * canvas.field(3)


def acquire(
    magnitude: np.ndarray, seed: int, z: float, coils: int, oversampling: int = 1, noise: float | None = None
) -> Slice:
    """Fully sampled k-space of slice `z` (−1 to 1), and its RSS target. `magnitude` may start with a time axis.

    Slices with one seed share their coils, phase and noise level. `oversampling` lengthens the readout.
    """
    rng = default_rng(seed)
    canvas, rows = Canvas.whole(rng, magnitude.shape, z), magnitude.shape[-2]
    images = coil_maps(canvas, coils)[:, None] * (magnitude * phasor(image_phase(canvas)))
    top = rows * (oversampling - 1) // 2
    images = np.pad(images, ((0, 0), (0, 0), (top, rows * (oversampling - 1) - top), (0, 0))).astype(np.complex64)
    level = float(np.exp(rng.uniform(*np.log(NOISE_RANGE)))) if noise is None else noise
    draws = default_rng(derive_seed(seed, f"{z:.6f}")).standard_normal((*images.shape, 2), np.float32)
    images += level / 2**0.5 * draws.view(np.complex64)[..., 0]
    kspace = np.fft.fftshift(np.fft.fft2(np.fft.ifftshift(images, (2, 3)), norm="ortho"), (2, 3))
    return Slice(kspace, np.linalg.norm(images[:, :, top : top + rows], axis=0))


def slice_position(index: int, slices: int) -> float:
    return (2 * index + 1) / slices - 1


def _read(kind: str, name: str, shape: tuple[int, ...], index: int) -> Slice:
    slices, coils, frames, rows, columns = shape
    z = slice_position(index, slices)
    if kind == "varied":
        return varied_slice(derive_seed(name, index), z, coils, rows, columns)
    canvases = [Canvas.whole(default_rng(derive_seed(name, "anatomy")), shape, z) for _ in range(frames)]
    images = [head(c) if kind == "head" else chest(c, beat=frame / frames) for frame, c in enumerate(canvases)]
    return acquire(np.abs(images), derive_seed(name), z, coils)


def simulated_volumes(
    split: str,
    count: int,
    slices: int,
    sizes: Sequence[int],
    coils: Sequence[int],
    kind: str = "head",
    frames: int = 1,
    max_rows: int = 0,
) -> list[Volume]:
    """Volumes that depend on their names alone, so that the splits share none. They take the sizes in turn."""
    volumes = []
    for index in range(count):
        name, size = f"{split}_{index:04d}.h5", sizes[index % len(sizes)]
        plane = (min(size, max_rows or size), size)
        shape = (slices, coils[index // len(sizes) % len(coils)], frames if kind == "cine" else 1, *plane)
        volumes.append(Volume(name, None, shape, plane, partial(_read, kind, name, shape)))
    return volumes
