"""ESPIRiT coil maps (Uecker et al., Magnetic Resonance in Medicine 71(3), 2014)."""

import torch
from torch import Tensor

from recon.errors import ReconError
from recon.masks.sampling import find_calibration, find_mask
from recon.physics import numerics, rss
from recon.physics.algebra import nonzero
from recon.physics.cropping import Window, cut
from recon.physics.encoding.fourier import PLANE

BLOCK = (48, 24)  # The most samples that calibrate. Smooth maps gain nothing from more.
KERNEL = 5  # It shrinks with the block, so that there are enough windows to find the subspace.
THRESHOLDS = (0.005, 0.1)  # These bound the noise level, as shares of the largest singular value.
LEAST_EIGENVALUE = 0.8  # Where there is signal the eigenvalue is 1. Below this, a map is cut off.
COARSE_GRID = 40  # Maps are smooth enough to be interpolated from this many points a side.
BAND_ENTRIES = 2**22  # The matrices that are decomposed at once hold at most this many, which bounds the memory.


def espirit(calibration: Tensor, sets: int = 1, soft: bool = False, grid: int | None = None) -> Tensor:
    """ESPIRiT maps [batch, set, coil, 1, readout, phase] (Uecker et al., Magn Reson Med 71(3), 2014).

    `calibration` is [batch, coil, time, readout, phase] k-space whose centre is fully sampled. Frames are averaged.
    A second of the `sets` models a body that folds over. A map has unit norm, or is zero where its eigenvalue is low.
    `soft` fades it out instead, which forgives the loose eigenvalues of a small calibration region. `grid` solves at so
    many points a side and interpolates, which is far quicker. It waits for the device, and passes no gradient on.
    """
    if calibration.ndim != 5:
        raise ReconError(f"espirit needs [batch, coil, time, readout, phase], not {tuple(calibration.shape)}")
    batch, coils, _, rows, columns = calibration.shape
    sets = min(sets, coils)
    maps = calibration.new_zeros(batch, sets, coils, 1, rows, columns)
    if coils == 1:
        return maps.fill_(1)
    for sample, kspace in enumerate(calibration.detach().mean(2).cpu()):
        if kspace.any() and kspace.isfinite().all():  # The caller reports other data, with the name of its slice.
            maps[sample, :, :, 0] = _maps_of_slice(kspace, sets, soft, grid, maps.device)
    return maps


def soft_espirit(calibration: Tensor) -> Tensor:
    """Two soft sets of `espirit` maps, [batch, 2, coil, 1, readout, phase], as `pretrained` takes them."""
    return espirit(calibration, sets=2, soft=True, grid=COARSE_GRID)


def calibration_block(calibration: Tensor, most: tuple[int, int]) -> Window:
    """The fully sampled centre of [..., readout, phase] k-space, up to a size. It waits for the device."""
    acquired = (calibration != 0).flatten(0, -3).any(0).cpu().numpy()
    region = find_calibration(find_mask(acquired)) & acquired.any(1, keepdims=True)
    if not region.any():
        raise ReconError("there is no calibration region: it takes fully sampled lines at the centre of k-space")

    def span(axis: int) -> slice:
        (found,) = region.any(1 - axis).nonzero()
        first = int(found[0])
        stop = int(found[-1]) + 1
        length = min(stop - first, most[axis])
        centred = region.shape[axis] // 2 - length // 2
        start = min(max(centred, first), stop - length)
        return slice(start, start + length)

    return span(0), span(1)


def patches(block: Tensor, rows: int, columns: int) -> Tensor:
    """Every window of a [coil, readout, phase] block, as [window, coil, rows, columns]."""
    return block.unfold(1, rows, 1).unfold(2, columns, 1).permute(1, 2, 0, 3, 4).flatten(0, 1)


@numerics.exact_products()
def _maps_of_slice(kspace: Tensor, sets: int, soft: bool, grid: int | None, device: torch.device) -> Tensor:
    """From [coil, readout, phase] on the host to [set, coil, readout, phase] on the device.

    The small decompositions stay on the host, for a device would be waited for at each.
    """
    rows, columns = kspace.shape[1:]
    block = cut(kspace, calibration_block(kspace, BLOCK))
    operator = _operator(block, kernel=(_kernel_size(block.shape[1]), _kernel_size(block.shape[2])))
    coarse = (min(rows, grid), min(columns, grid)) if grid else (rows, columns)
    values, vectors = _eigen(operator if grid else operator.to(device), coarse, sets)
    values, vectors = (x.to(device, non_blocking=True) for x in (values, vectors))
    for dim in PLANE:
        values, vectors = _interpolate(values, vectors, dim, kspace.shape[dim])

    if soft:  # The weight rises smoothly from 0 at an eigenvalue of one half to 1.
        fade = (2 * values - 1).clamp(0, 1)
        weights = fade * fade * (3 - 2 * fade)
    else:
        weights = values >= LEAST_EIGENVALUE
    # An eigenvector's phase is free. Tied to the coils' principal component, it is smooth across the image.
    principal = torch.linalg.svd(block.flatten(1), full_matrices=False).U[:, 0].to(device, non_blocking=True)
    phase = torch.einsum("c,schw->shw", principal.conj(), vectors).angle()
    return vectors * (torch.exp(-1j * phase) * weights)[:, None]


def _kernel_size(samples: int) -> int:
    """About a third of the block's side, and 3 where the block has room for that."""
    least = min(3, (samples + 1) // 2)
    return min(KERNEL, max(samples // 3 + 1, least))


def _noise_level(values: Tensor, shape: torch.Size) -> Tensor:
    """The largest singular value that is noise, in a matrix of that shape.

    Those of noise span a known ratio (Marchenko and Pastur), so the smallest tells the largest. The ratio has no bound
    for a square matrix, so it is capped, and a fifth is added as a margin.
    """
    short, long = sorted(n**0.5 for n in shape)
    ratio = min((long + short) / max(long - short, 1), 4)
    low, high = THRESHOLDS
    return (1.2 * values[-1] * ratio).clamp(low * values[0], high * values[0])


def _operator(block: Tensor, kernel: tuple[int, int]) -> Tensor:
    """The projection onto the signal's subspace as a convolution: [rows, columns, coil, coil] around lag zero."""
    windows = patches(block / nonzero(block.abs().max()), *kernel)
    matrix = windows.flatten(1)
    _, values, vectors = torch.linalg.svd(matrix, full_matrices=False)
    kernels = vectors[values > _noise_level(values, matrix.shape)].unflatten(1, windows.shape[1:])
    spectra = torch.fft.fft2(kernels, s=(2 * kernel[0] - 1, 2 * kernel[1] - 1))
    lags = torch.fft.ifft2(torch.einsum("jahw,jbhw->hwab", spectra, spectra.conj()), dim=(0, 1))
    return torch.fft.fftshift(lags, (0, 1)) / (kernel[0] * kernel[1])


def _eigen(operator: Tensor, shape: tuple[int, int], sets: int) -> tuple[Tensor, Tensor]:
    """The leading eigenvalues [set, H, W] and eigenvectors [set, coil, H, W] of the operator at each pixel."""

    def fourier_basis(axis: int) -> Tensor:
        pixels = torch.arange(shape[axis]) - shape[axis] // 2
        lags = torch.arange(operator.shape[axis]) - operator.shape[axis] // 2
        angle = torch.outer(pixels, lags) * (2 * torch.pi / shape[axis])
        return torch.exp(1j * angle).to(operator)

    along_columns = torch.einsum("wl,klab->kwab", fourier_basis(1), operator)
    band_rows = max(1, BAND_ENTRIES // along_columns[0].numel())
    values, vectors = [], []
    for band in fourier_basis(0).split(band_rows):
        band_values, band_vectors = numerics.eigh(torch.einsum("hk,kwab->hwab", band, along_columns))
        values.append(band_values[..., -sets:].flip(-1))
        vectors.append(band_vectors[..., -sets:].flip(-1))
    return torch.cat(values).permute(2, 0, 1), torch.cat(vectors).permute(3, 2, 0, 1)


def _interpolate(values: Tensor, vectors: Tensor, dim: int, size: int) -> tuple[Tensor, Tensor]:
    """Eigenvalues and eigenvectors at `size` points of a periodic axis, whatever the vectors' phases."""
    coarse = vectors.shape[dim]
    if coarse == size:
        return values, vectors
    position = (torch.arange(size, device=values.device) - size // 2) * (coarse / size) + coarse // 2
    share = (position - position.floor()).reshape(-1, *[1] * (-1 - dim))
    left = position.floor().long() % coarse

    following = vectors.roll(-1, dim)
    following = following * (following.conj() * vectors).sum(1, keepdim=True).sgn()
    vectors = vectors.index_select(dim, left).mul_(1 - share).addcmul_(following.index_select(dim, left), share)
    values = torch.lerp(values.index_select(dim, left), values.roll(-1, dim).index_select(dim, left), share)
    return values, vectors.mul_(nonzero(rss(vectors)).reciprocal()[:, None])
