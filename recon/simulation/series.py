"""Series as they leave a scanner: undersampled, with the image that they would give without noise."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from numpy.random import Generator, default_rng

from recon.masks.lines import centre_lines
from recon.physics import fftc, ifftc
from recon.physics.encoding.non_cartesian import Trajectory
from recon.runtime.digests import derive_seed
from recon.simulation import contrasts, motion, scanner, series_protocols, varied
from recon.simulation.anatomy import abdomen
from recon.simulation.motion import Heart
from recon.simulation.phantom import Canvas, chest, jumble
from recon.simulation.protocols import Acquisition
from recon.simulation.receiver import complex_noise
from recon.simulation.series_protocols import Protocol
from recon.simulation.varied import FieldOfView, log_uniform, one_of
from recon.structures import Header, Origin, Reader, Sampling, Slice, Volume

TRUNKS: dict[scanner.Anatomy, float] = {chest: 0.5, abdomen: 0.4, jumble: 0.1}
NOISE_RANGES = {(0.001, 0.006): 0.2, (0.006, 0.04): 0.62, (0.04, 0.12): 0.18}  # in each coil, for tissue of 1
FEWEST_FRAMES = 2
MOST_ECHOES = 12
LEAST_ROWS = 12
LEAST_SIDE = 32  # of an image whose both axes are undersampled


def _beating_heart(canvas: Canvas, frames: int) -> np.ndarray:
    rng = canvas.rng
    canvas.image = scanner.tissue(canvas, TRUNKS)
    heart = Heart.paint(canvas)
    vessels = np.clip(5 * (canvas.field(14) - 2), 0, 1)
    images = canvas.image * motion.flow(canvas, np.maximum(heart.blood(canvas), vessels), frames)
    images *= motion.passing_through(canvas, np.clip(1 + heart.outline / 0.08, rng.uniform(0, 0.15), 1), frames)
    down, across = heart.beat(canvas, frames)
    if rng.uniform() < 0.2:
        down, across = np.add((down, across), motion.breathing(canvas, frames))
    return motion.warped(canvas, images, canvas.u + down, canvas.v + across)


def _breathing(canvas: Canvas, images: np.ndarray, frames: int) -> np.ndarray:
    down, across = motion.breathing(canvas, frames)
    images = images * motion.passing_through(canvas, np.clip(canvas.field(4), 0, 1), frames)
    return motion.warped(canvas, images, canvas.u + down, canvas.v + across)


def _moving_body(canvas: Canvas, frames: int) -> np.ndarray:
    return _breathing(canvas, scanner.tissue(canvas, scanner.ANATOMIES), frames)


def _contrast_agent(canvas: Canvas, frames: int) -> np.ndarray:
    has_heart = canvas.rng.uniform() < 0.5
    canvas.image = scanner.tissue(canvas, TRUNKS if has_heart else scanner.ANATOMIES)
    pools = []
    if has_heart:
        heart = Heart.paint(canvas)
        pools = [np.clip(depth / canvas.pixel + 0.5, 0, 1) for depth in (heart.right, heart.left)]
    images = canvas.image * contrasts.inflow(canvas, canvas.image, frames, pools)
    return _breathing(canvas, images, frames) if canvas.rng.uniform() < 0.35 else images


def _echoes(canvas: Canvas, frames: int) -> np.ndarray:
    image = scanner.tissue(canvas, scanner.ANATOMIES)
    return 1.5 * image * contrasts.decay(canvas, image, frames)


def _inversions(canvas: Canvas, frames: int) -> np.ndarray:
    image = scanner.tissue(canvas, scanner.ANATOMIES)
    return image * contrasts.recovery(canvas, image, frames)


KINDS = {_beating_heart: 0.52, _moving_body: 0.08, _contrast_agent: 0.12, _echoes: 0.23, _inversions: 0.05}
RELAXING = (_echoes, _inversions)


def _coil_images(rng: Generator, name: str, shape: tuple[int, ...]) -> np.ndarray:
    """[coil, time, rows, columns], without noise."""
    _, coils, frames, rows, columns = shape
    view = FieldOfView.draw(rng, rows, columns)
    canvas = Canvas(rng, *view.grid(varied.FINE), rng.uniform(-1, 1))
    images = _kind_of(name)(canvas, frames)
    if rng.uniform() < 0.35:
        images = images * contrasts.flashes(canvas, frames)
    images = varied.resampled(images * scanner.own_phase(canvas, np.abs(images).mean(0)), rows, view.width)
    if rng.uniform() < 0.4:  # Tissue is never quite the same twice.
        images = images + log_uniform(rng, 0.002, 0.02) * np.abs(images) ** 0.5 * complex_noise(rng, images.shape)

    u, v = view.grid()
    wide = varied.coil_array(rng, u[:, None], v[None], coils)[:, None] * images
    if rng.uniform() < 0.25:  # The coils and the body both change across the slice, which no one set of maps explains.
        change = log_uniform(rng, 0.01, 0.12) * (np.roll(images, 1, rng.integers(1, 3)) - images)
        wide = wide + varied.coil_array(rng, u[:, None], v[None], coils)[:, None] * change
    return varied.folded(wide.astype(np.complex64), view.margin)


def _with_lost_centre(rng: Generator, masks: np.ndarray) -> np.ndarray:
    """A short heartbeat leaves the last frames without some lines."""
    width = masks.shape[-1]
    masks = masks.copy()
    masks[-rng.integers(1, 3) :] &= np.abs(np.arange(width) - width // 2) > rng.uniform(1, width / 8)
    return masks


def _sampling(name: str, protocol: Protocol, shape: tuple[int, ...]) -> Acquisition:
    """Echoes mostly share a wider centre, for they cannot calibrate together."""
    frames, rows, columns = shape[2:]
    rng = default_rng(derive_seed(name, "sampling"))
    sampling = protocol(rng, (rows, columns), frames)
    chance = rng.uniform()
    if _kind_of(name) in RELAXING:
        is_widened = protocol not in series_protocols.PLANAR and chance < 0.8
        return Acquisition(sampling.mask | centre_lines(columns, 8)) if is_widened else sampling
    loses_centre = protocol is series_protocols.kt_lattice and frames > 5 and chance < 0.2
    return Acquisition(_with_lost_centre(rng, sampling.mask)) if loses_centre else sampling


def _acquired(kspace: np.ndarray, sampling: Acquisition, target: np.ndarray) -> Slice:
    if sampling.trajectory is None:
        return Slice(kspace=kspace * sampling.mask, target=target, mask=sampling.mask)
    encoding = Trajectory(kspace.shape[-2:], torch.from_numpy(sampling.trajectory)[None])
    samples = encoding.forward(torch.from_numpy(ifftc(kspace))[None])[0].numpy()
    return Slice(kspace=samples, target=target, mask=sampling.mask, encoding=encoding)


def _read(name: str, protocol: Protocol, shape: tuple[int, ...], index: int) -> Slice:
    _, coils, frames, rows, columns = shape
    rng = default_rng(derive_seed(name, index))
    kspace = fftc(_coil_images(rng, name, shape))
    if rng.uniform() < 0.4:  # a filter against ringing, or a thick slice
        radii = np.add.outer(np.linspace(-1, 1, rows) ** 2, np.linspace(-1, 1, columns) ** 2)
        kspace *= np.exp(-rng.uniform(0, 1.2) * radii).astype(np.float32)
    target = np.linalg.norm(ifftc(kspace), axis=0)

    sampling = _sampling(name, protocol, shape)
    data = _acquired(kspace, sampling, target)
    noise = varied.correlated_noise(rng, (coils, frames, data.kspace[0, 0].size), one_of(rng, NOISE_RANGES))
    data.kspace[:] += noise.reshape(data.kspace.shape) * sampling.mask
    return data


def _kind_of(name: str) -> Callable[[Canvas, int], np.ndarray]:
    return one_of(default_rng(derive_seed(name, "kind")), KINDS)


def series_volume(name: str, shape: tuple[int, ...], is_band: bool) -> Volume:
    """It has up to the frames of `shape`. Where it has fewer, a band of the body has as many more rows."""
    slices, coils, most, rows, columns = shape
    rng = default_rng(derive_seed(name, "protocol"))
    is_relaxing = _kind_of(name) in RELAXING
    protocol = one_of(rng, series_protocols.SHARES)
    if is_relaxing and protocol is series_protocols.interleaved:
        protocol = series_protocols.variable_density
    most = max(most, FEWEST_FRAMES)
    if is_relaxing:
        frames = int(rng.integers(FEWEST_FRAMES, min(most, MOST_ECHOES) + 1))
    else:
        frames = max(round(most * rng.uniform(0.25, 1)), FEWEST_FRAMES)
    if is_band:
        rows = min(max(rows * most // max(frames, most // 4), LEAST_ROWS), columns)
    if is_band and protocol in series_protocols.PLANAR:  # They take several times as long for each pixel.
        frames = min(frames, max(most // 2, FEWEST_FRAMES))
        rows = columns = max(round((rows * columns / 2) ** 0.5), LEAST_SIDE)
    shape = slices, coils, frames, rows, columns
    return Volume(
        shape=shape,
        origin=Origin(name=name, path=None),
        header=Header(crop=(rows, columns), stores_target=True),
        reader=Reader(slice=partial(_read, name, protocol, shape)),
        sampling=Sampling(
            undersampled=True, shots="simulated shots" if protocol is series_protocols.turning_shots else ""
        ),
    )
