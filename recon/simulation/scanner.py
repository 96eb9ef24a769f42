"""Scans as they leave a scanner: undersampled under some protocol, with the image that full sampling would give."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from numpy.random import Generator, default_rng
from scipy import ndimage

from recon.physics import fftc, ifftc
from recon.physics.encoding.non_cartesian import Trajectory
from recon.runtime.digests import derive_seed
from recon.simulation import protocols, varied
from recon.simulation.anatomy import abdomen, brain, fractal, joint
from recon.simulation.phantom import Canvas, chest, head, jumble
from recon.simulation.protocols import Acquisition, Protocol
from recon.simulation.receiver import phasor
from recon.simulation.varied import FieldOfView, log_uniform, one_of
from recon.structures import Header, Origin, Reader, Sampling, Slice, Volume

Anatomy = Callable[[Canvas, complex], np.ndarray]
ANATOMIES: dict[Anatomy, float] = {brain: 0.46, head: 0.04, chest: 0.12, abdomen: 0.13, joint: 0.15, jumble: 0.1}
NOISE_RANGES = {(0.0006, 0.004): 0.18, (0.004, 0.04): 0.68, (0.04, 0.12): 0.14}  # in each coil, for tissue of 1
FEW_COILS_NOISE = (0.006, 0.15)  # One or two coils must cover the whole body, and so are noisier.
TINY = 1e-12  # A band of rows may miss the body.
LARGEST_WITH_SHOTS = 64  # Spokes and spirals take several times as long for each pixel.


def tissue(canvas: Canvas, anatomies: dict[Anatomy, float]) -> np.ndarray:
    """One of these anatomies with its texture. It is real unless the fat has a phase."""
    rng = canvas.rng
    fat_phase = complex(np.exp(1j * rng.uniform(-np.pi, np.pi))) if rng.uniform() < 0.4 else 1
    anatomy = one_of(rng, anatomies)
    image = varied.with_vessels(canvas, anatomy(canvas, fat_phase))
    texture = log_uniform(rng, 0.015, 0.12) * fractal(canvas)
    grain = log_uniform(rng, 0.005, 0.08) * rng.standard_normal(image.shape, np.float32)
    image = image * (1 + varied.specks_of(canvas)) * (1 + texture) * (1 + grain)
    if rng.uniform() < 0.5:  # A thick slice blurs the edges that cross it at a slant.
        slant = np.clip(0.5 + 0.5 * canvas.field(10), 0, 1)
        image = image + slant * (ndimage.gaussian_filter(image, rng.uniform(0.7, 2)) - image)
    return image


def own_phase(canvas: Canvas, image: np.ndarray) -> np.ndarray:
    """The phase that the scan gives this tissue, of unit modulus."""
    rng = canvas.rng
    if rng.uniform() < 0.3:  # A spin echo has little phase of its own.
        return phasor(rng.normal(0, 1) * canvas.u + rng.normal(0, 0.5) * canvas.v + 0.3 * canvas.field(3))
    phase = varied.rough_phase(canvas, image)
    if rng.uniform() < 0.35:  # A poor shim moves the echo of a whole region by several lines.
        region = np.exp(-((canvas.distance(canvas.u, canvas.v, 0.7, 1.5) / rng.uniform(0.3, 0.9)) ** 2))
        phase = phase + rng.normal(0, 2.5) * canvas.v + rng.normal(0, 6) * region
    return phasor(phase)


def _body(canvas: Canvas) -> np.ndarray:
    image = tissue(canvas, ANATOMIES)
    return image * own_phase(canvas, image)


def _coil_images(rng: Generator, z: float, coils: int, rows: int, columns: int) -> np.ndarray:
    """Without noise."""
    view = FieldOfView.draw(rng, rows, columns, widest=1.35)
    image = varied.resampled(_body(Canvas(rng, *view.grid(varied.FINE), z)), rows, view.width)
    u, v = view.grid()
    wide = varied.coil_array(rng, u[:, None], v[None], coils) * image
    if rng.uniform() < 0.3:  # The coils and the body both change across the slice, which no one set of maps explains.
        change = np.roll(image, rng.integers(-1, 2, 2), (0, 1)) - image * (1 + 0.2 * fractal(Canvas(rng, u, v, z)))
        wide = wide + log_uniform(rng, 0.01, 0.12) * varied.coil_array(rng, u[:, None], v[None], coils) * change
    return varied.folded(wide.astype(np.complex64), view.margin)


def _covariance(images: np.ndarray) -> np.ndarray:
    samples = images.reshape(len(images), -1)
    return np.einsum("an,bn->ab", samples, samples.conj())


def _from_the_body(rng: Generator, noise: np.ndarray, images: np.ndarray) -> np.ndarray:
    """Much of the noise comes from the body itself, so coils that see the same tissue share it."""
    shared = _covariance(images)
    gains = (shared.diagonal().real + TINY) ** -0.5
    share = rng.uniform(0.3, 0.9)
    correlation = share * shared * np.outer(gains, gains) + (1 - share) * np.eye(len(images))
    return np.einsum("ab,bhw->ahw", np.linalg.cholesky(correlation).astype(np.complex64), noise)


def _compressed(images: np.ndarray, coils: int) -> np.ndarray:
    _, vectors = np.linalg.eigh(_covariance(images))
    return np.einsum("ab,ahw->bhw", vectors[:, ::-1][:, :coils].conj(), images)


def _full_kspace(rng: Generator, z: float, coils: int, rows: int, columns: int) -> np.ndarray:
    is_compressed = coils > 5 and rng.uniform() < 0.15
    images = _coil_images(rng, z, max(coils, rng.choice([20, 32, 48])) if is_compressed else coils, rows, columns)
    noise = varied.correlated_noise(rng, images.shape, one_of(rng, NOISE_RANGES) if coils > 2 else FEW_COILS_NOISE)
    images += _from_the_body(rng, noise, images) if rng.uniform() < 0.7 else noise
    if is_compressed:
        images = _compressed(images, coils)
    if rng.uniform() < 0.2:
        images = varied.with_dim_ends(rng, images)
    return (fftc(images) * varied.flaws(rng, rows, columns)).astype(np.complex64)


def _band(rng: Generator, size: int) -> np.ndarray:
    """The part of an axis that is not zero padding."""
    return np.abs(np.arange(size) - size // 2) <= size / 2 * (rng.uniform(0.5, 0.95) if rng.uniform() < 0.7 else 1)


def _acquired(rng: Generator, kspace: np.ndarray, sampling: Acquisition) -> Slice:
    images = ifftc(kspace)
    if sampling.trajectory is not None:
        batch = torch.from_numpy(images.astype(np.complex64))[None, :, None]
        encoding = Trajectory(images.shape[-2:], torch.from_numpy(sampling.trajectory)[None])
        return Slice(kspace=encoding.forward(batch)[0].numpy(), mask=sampling.mask[None], encoding=encoding)
    reference = None
    if sampling.reference is not None:  # It has another contrast and phase.
        brightness = np.linalg.norm(images, axis=0)
        contrast = (brightness / brightness.mean() + 0.3) ** -rng.uniform(0, 0.7) * np.exp(1j * rng.uniform(0, 7))
        reference = (fftc(images * contrast) * sampling.reference).astype(np.complex64)[:, None]
    return Slice(kspace=(kspace * sampling.mask)[:, None], mask=sampling.mask[None], calibration=reference)


def _read(name: str, protocol: Protocol, shape: tuple[int, ...], index: int) -> Slice:
    _, coils, _, rows, columns = shape
    rng = default_rng(derive_seed(name, index))
    kspace = _full_kspace(rng, rng.uniform(-1, 1), coils, rows, columns)
    sampling = protocol(default_rng(derive_seed(name, "sampling")), (rows, columns))
    if protocol not in protocols.PLANAR and columns >= 96 and rng.uniform() < 0.1:
        lines = _band(rng, columns)
        kspace = kspace * _band(rng, rows)[:, None] * lines
        sampling = replace(sampling, mask=sampling.mask & lines)
    return replace(_acquired(rng, kspace, sampling), target=np.linalg.norm(ifftc(kspace), axis=0)[None].astype("f4"))


def scanner_volume(name: str, shape: tuple[int, ...]) -> Volume:
    """A protocol that samples both axes gets a square image of about as many pixels as `shape` has."""
    protocol = one_of(default_rng(derive_seed(name, "protocol")), protocols.SHARES)
    is_non_cartesian = protocol is protocols.non_cartesian
    if protocol in protocols.PLANAR:
        side = round((shape[-2] * shape[-1]) ** 0.5)
        shape = (*shape[:-2], *[min(side, LARGEST_WITH_SHOTS) if is_non_cartesian else side] * 2)
    return Volume(
        shape=shape,
        origin=Origin(name=name, path=None),
        header=Header(crop=(shape[-2], shape[-1]), stores_target=True),
        reader=Reader(slice=partial(_read, name, protocol, shape)),
        sampling=Sampling(undersampled=True, shots="simulated shots" if is_non_cartesian else ""),
    )
