"""ESPIRiT coil maps (Uecker et al., Magnetic Resonance in Medicine 71(3), 2014)."""

import torch
from torch import Tensor

from recon.errors import ReconError
from recon.masks.sampling import find_calibration, find_mask
from recon.physics import PLANE, Window, cut, nonzero, rss

BLOCK = (48, 24)  # the most samples that calibrate
KERNEL = 5  # it shrinks with the block, so that there are enough windows to find the subspace
THRESHOLDS = (0.005, 0.1)  # bounds on the noise level, as shares of the largest singular value
CROP = 0.8
BAND_ENTRIES = 2**22  # of the matrices that are decomposed at once


def calibration_block(calibration: Tensor, most: tuple[int, int]) -> Window:
    """The fully sampled centre of [..., readout, phase] k-space, up to a size. It waits for the device."""
    live = (calibration != 0).flatten(0, -3).any(0).cpu().numpy()
    region = torch.from_numpy(find_calibration(find_mask(live)) & live.any(1, keepdims=True))
    if not region.any():
        raise ReconError("there is no calibration region: it takes fully sampled lines at the centre of k-space")
    spans = []
    for axis, size in enumerate(region.shape):
        found = region.any(1 - axis).nonzero()[:, 0].tolist()
        length = min(found[-1] + 1 - found[0], most[axis])
        start = min(max(size // 2 - length // 2, found[0]), found[-1] + 1 - length)
        spans.append(slice(start, start + length))
    return spans[0], spans[1]


def patches(block: Tensor, rows: int, columns: int) -> Tensor:
    """Every window of a [coil, readout, phase] block, as [window, coil, rows, columns]."""
    return block.unfold(1, rows, 1).unfold(2, columns, 1).permute(1, 2, 0, 3, 4).flatten(0, 1)


def _operator(block: Tensor, kernel: tuple[int, int]) -> Tensor:
    """The projection onto the signal's subspace as a convolution: [rows, columns, coil, coil] around lag zero."""
    windows = patches(block / nonzero(block.abs().max()), *kernel)
    _, values, vectors = torch.linalg.svd(windows.flatten(1), full_matrices=False)
    # The singular values of noise span a known ratio (Marchenko and Pastur), so the smallest tells the largest.
    short, long = sorted(n**0.5 for n in windows.flatten(1).shape)
    noise = 1.2 * values[-1] * min((long + short) / max(long - short, 1), 4)
    kept = vectors[values > noise.clamp(*(share * values[0] for share in THRESHOLDS))].unflatten(1, windows.shape[1:])
    spectra = torch.fft.fft2(kept, s=(2 * kernel[0] - 1, 2 * kernel[1] - 1))
    lags = torch.fft.ifft2(torch.einsum("jahw,jbhw->hwab", spectra, spectra.conj()), dim=(0, 1))
    return torch.fft.fftshift(lags, (0, 1)) / (kernel[0] * kernel[1])


def _eigen(operator: Tensor, shape: tuple[int, int], sets: int) -> tuple[Tensor, Tensor]:
    """The leading eigenvalues [set, H, W] and eigenvectors [set, coil, H, W] of the operator at each pixel."""

    def basis(axis: int) -> Tensor:
        n, lags = shape[axis], operator.shape[axis]
        angle = torch.outer(torch.arange(n) - n // 2, torch.arange(lags) - lags // 2) * (2 * torch.pi / n)
        return torch.exp(1j * angle).to(operator)

    along_columns = torch.einsum("wl,klab->kwab", basis(1), operator)
    values, vectors = [], []
    for rows in basis(0).split(max(1, BAND_ENTRIES // along_columns[0].numel())):
        band_values, band_vectors = torch.linalg.eigh(torch.einsum("hk,kwab->hwab", rows, along_columns))
        values.append(band_values[..., -sets:].flip(-1))
        vectors.append(band_vectors[..., -sets:].flip(-1))
    return torch.cat(values).permute(2, 0, 1), torch.cat(vectors).permute(3, 2, 0, 1)


def _refine(values: Tensor, vectors: Tensor, dim: int, size: int) -> tuple[Tensor, Tensor]:
    """Interpolates eigenvalues and eigenvectors to `size` points of a periodic axis, whatever the vectors' phases."""
    coarse = vectors.shape[dim]
    if coarse == size:
        return values, vectors
    position = (torch.arange(size, device=values.device) - size // 2) * (coarse / size) + coarse // 2
    share = (position - position.floor()).reshape(-1, *[1] * (-1 - dim))
    neighbours = [(position.floor().long() + step) % coarse for step in (0, 1)]
    before, after = (vectors.index_select(dim, index) for index in neighbours)
    turn = (after.conj() * before).sum(1, keepdim=True).sgn()
    vectors = before * (1 - share) + after * (turn * share)
    values = torch.lerp(values.index_select(dim, neighbours[0]), values.index_select(dim, neighbours[1]), share)
    return values, vectors * nonzero(rss(vectors)).reciprocal()[:, None]


def espirit(calibration: Tensor, sets: int = 1, soft: bool = False, grid: int | None = None) -> Tensor:
    """Maps [batch, set, coil, 1, readout, phase] from k-space whose centre is fully sampled. Frames are averaged.

    A map has unit norm, or is zero where its eigenvalue is low. `soft` fades it out instead, which forgives the
    loose eigenvalues of a small calibration region. `grid` solves at so many points a side and interpolates, which
    is far quicker.
    """
    coils, shape = calibration.shape[1], (calibration.shape[-2], calibration.shape[-1])
    maps = calibration.new_zeros(len(calibration), min(sets, coils), coils, 1, *shape)
    for out, kspace in zip(maps, calibration.detach().mean(2), strict=True):
        if coils == 1:
            out.fill_(1)
        elif kspace.any() and kspace.isfinite().all():  # otherwise the caller reports it, with the slice's name
            block = cut(kspace, calibration_block(kspace, BLOCK))
            rows, columns = (min(KERNEL, max(n // 3 + 1, min(3, (n + 1) // 2))) for n in block.shape[1:])
            coarse = (min(shape[0], grid), min(shape[1], grid)) if grid else shape
            values, vectors = _eigen(_operator(block, (rows, columns)), coarse, len(out))
            for dim in PLANE:
                values, vectors = _refine(values, vectors, dim, shape[dim])
            fade = (2 * values - 1).clamp(0, 1)
            weights = fade * fade * (3 - 2 * fade) if soft else values >= CROP
            # An eigenvector's phase is free. Tied to the coils' principal component, it is smooth across the image.
            principal = torch.linalg.svd(block.flatten(1), full_matrices=False).U[:, 0]
            phase = torch.einsum("c,schw->shw", principal.conj(), vectors).angle()
            out[:, :, 0] = vectors * (torch.exp(-1j * phase) * weights)[:, None]
    return maps
