"""Makes multi-coil k-space from magnitude images, and the built-in `simulated` volumes from procedural ones."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from numpy.random import default_rng

from recon.physics import fftc
from recon.runtime.digests import derive_seed
from recon.simulation.coil_rings import ring_maps
from recon.simulation.phantom import Canvas, chest, head
from recon.simulation.receiver import LoopArray, complex_noise, loop_fields, phasor
from recon.simulation.scanner import scanner_volume
from recon.simulation.series import series_volume
from recon.simulation.varied import varied_slice
from recon.structures import Header, Origin, Reader, Slice, Volume

NOISE_RANGE = (0.002, 0.03)  # the standard deviation in each coil, for tissue of brightness 1


def coil_maps(canvas: Canvas, coils: int) -> np.ndarray:
    """[coil, rows, columns] sensitivities of loops around the image. Their RSS keeps some of the shading."""
    rng = canvas.rng
    loops = LoopArray(rng, coils)
    fields = loop_fields(
        canvas.u,
        canvas.v,
        angle=loops.ring(jitter=0.3) + rng.uniform(0, 2 * np.pi),
        distance=rng.uniform(1, 1.4) * loops.each(0.9, 1.1),
        size=rng.uniform(0.4, 1) * loops.each(0.8, 1.3),
        falloff=rng.uniform(1.3, 2),
    )
    phase_down = phasor(loops.each(0, 2 * np.pi) + loops.each(-0.7, 0.7) * canvas.u)
    phase_across = phasor(loops.each(-0.7, 0.7) * canvas.v)
    gain = loops.each(0.6, 1.4)
    maps = fields * phase_down * phase_across * gain
    shading = np.linalg.norm(maps, axis=0) ** rng.uniform(0.6, 1)
    maps /= np.maximum(shading, 1e-6)
    return maps / np.median(np.linalg.norm(maps, axis=0))


def image_phase(canvas: Canvas) -> np.ndarray:
    """Radians: a ramp that moves the k-space peak, a smooth background, and the fast turns beside an air cavity."""
    rng = canvas.rng
    u = canvas.u
    v = canvas.v
    ramp = rng.normal(0, 1.5) * u + rng.normal(0, 1.5) * v
    cavity = (u - rng.uniform(-0.7, 0.7)) ** 2 + (v - rng.uniform(-0.7, 0.7)) ** 2
    local = rng.normal(0, 5) * np.exp(-cavity / rng.uniform(0.15, 0.45) ** 2)
    return ramp + local + rng.uniform(0, 1) * canvas.field(3)


def acquire(
    magnitude: np.ndarray,
    seed: int,
    z: float,
    coils: int,
    oversampling: int = 1,
    noise: float | None = None,
    is_3d: bool = False,
) -> Slice:
    """Fully sampled k-space of slice `z` (−1 to 1), and its RSS target. `magnitude` may start with a time axis.

    Slices with one seed share their coils, phase and noise level. `oversampling` lengthens the readout. The coils of a
    scan that `is_3d` change from slice to slice.
    """
    rng = default_rng(seed)
    canvas = Canvas.whole(rng, magnitude.shape, z)
    rows = magnitude.shape[-2]
    maps = ring_maps(canvas, coils) if is_3d else coil_maps(canvas, coils)
    images = maps[:, None] * (magnitude * phasor(image_phase(canvas)))
    extra_rows = rows * (oversampling - 1)
    top = extra_rows // 2
    images = np.pad(images, ((0, 0), (0, 0), (top, extra_rows - top), (0, 0))).astype(np.complex64)
    level = float(np.exp(rng.uniform(*np.log(NOISE_RANGE)))) if noise is None else noise
    images += level / 2**0.5 * complex_noise(default_rng(derive_seed(seed, f"{z:.6f}")), images.shape)
    return Slice(kspace=fftc(images), target=np.linalg.norm(images[:, :, top : top + rows], axis=0))


def slice_position(index: int, slices: int) -> float:
    return (2 * index + 1) / slices - 1


def _painted(kind: str, name: str, shape: tuple[int, ...], index: int) -> tuple[np.ndarray, np.ndarray]:
    """The magnitudes and the tissues of a slice, each [time, rows, columns]."""
    slices, _, frames, *_ = shape
    z = slice_position(index, slices)
    canvases = [Canvas.whole(default_rng(derive_seed(name, "anatomy")), shape, z) for _ in range(frames)]
    if kind == "cine":
        images = [chest(canvas, beat=frame / frames) for frame, canvas in enumerate(canvases)]
    else:
        images = [head(canvas, is_patient=kind == "lesions") for canvas in canvases]
    return np.abs(images), np.stack([canvas.tissues for canvas in canvases])


def _read(kind: str, name: str, shape: tuple[int, ...], index: int) -> Slice:
    slices, coils, _, rows, columns = shape
    z = slice_position(index, slices)
    if kind == "varied":
        return varied_slice(derive_seed(name, index), z, coils, rows, columns)
    magnitudes, _ = _painted(kind, name, shape, index)
    return acquire(magnitudes, derive_seed(name), z, coils, is_3d=kind == "volume")


def _tissues(kind: str, name: str, shape: tuple[int, ...], index: int) -> np.ndarray:
    return _painted(kind, name, shape, index)[1]


def _volume(kind: str, name: str, shape: tuple[int, ...]) -> Volume:
    return Volume(
        shape=shape,
        origin=Origin(name=name, path=None),
        header=Header(crop=(shape[-2], shape[-1]), is_3d=kind == "volume"),
        reader=Reader(
            slice=partial(_read, kind, name, shape),
            tissues=None if kind == "varied" else partial(_tissues, kind, name, shape),
        ),
    )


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
        name = f"{split}_{index:04d}.h5"
        size = sizes[index % len(sizes)]
        plane = (min(size, max_rows or size), size)
        coil_count = coils[index // len(sizes) % len(coils)]
        shape = (slices, coil_count, frames if kind in ("cine", "series") else 1, *plane)
        if kind == "series":
            volumes.append(series_volume(name, shape, is_band=plane[0] < size))
        else:
            volumes.append(scanner_volume(name, shape) if kind == "scanner" else _volume(kind, name, shape))
    return volumes
