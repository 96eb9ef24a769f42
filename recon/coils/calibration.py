"""Calibration data for a scan that has no fully sampled block at the centre of a grid."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from recon.coils.espirit_maps import patches
from recon.masks.sampling import find_calibration
from recon.physics.algebra import nonzero, per_sample, rss
from recon.physics.cropping import centre_span
from recon.physics.encoding.fourier import PLANE

FEWEST_LINES = 6  # A shorter run may be there by chance.
NEAR = 1 / 8  # A run must come within this share of the axis of the peak, or it holds little signal.
KERNEL = 5  # A missing line is made of the two on each side, over five samples of the readout.
FITTED = (64, 32)  # So much of the centre fits the weights for that.
RIDGE = 1e-4
ENOUGH_LINES = 12  # A centre that every frame acquires needs no help from this width on.
MOST_CHANGE = 0.1  # Frames differ in their contrast if more than this share of the centre's energy changes.


def time_average(kspace: Tensor, masks: Tensor) -> Tensor:
    """Each sample of [..., time, readout, phase] k-space as its mean over the frames that acquired it."""
    masks = masks.expand(*masks.shape[:-3], kspace.shape[-3], -1, -1)
    total = torch.zeros_like(kspace[..., :1, :, :])
    for frame, mask in zip(kspace.split(1, -3), masks.split(1, -3), strict=True):  # A loop bounds the memory.
        total += torch.where(mask, frame, 0)
    return total / masks.sum(-3, keepdim=True).clamp(min=1)


def pooled_calibration(kspace: Tensor, masks: Tensor, region: Tensor) -> Tensor:
    """[batch, coil, 1, readout, phase] calibration data from all frames, which share the fully sampled `region`.

    Lines from different frames disagree where the body moves, so they only widen a narrow region.
    """
    has_enough = region.any(-2, keepdim=True).sum(-1, keepdim=True) >= ENOUGH_LINES
    return time_average(kspace, torch.where(has_enough, masks & region, masks))


def series_calibration(kspace: Tensor, masks: Tensor, region: Tensor, pooled: Tensor | None = None) -> Tensor:
    """The `pooled` calibration data, or the strongest frame's if the frames differ in contrast or phase."""
    pooled = pooled_calibration(kspace, masks, region) if pooled is None else pooled
    centre = kspace * region
    energies = rss(centre.movedim(2, 1).flatten(2), 2).square()
    has_changed = rss(centre.mean(2).flatten(1)).square() < (1 - MOST_CHANGE) * energies.mean(1)
    strongest = centre.take_along_dim(per_sample(energies.argmax(1), centre), 2)
    return torch.where(per_sample(has_changed, pooled), strongest, pooled)


def rescued_calibration(kspace: Any, masks: np.ndarray, peak_offset: tuple[int, int] | None) -> Tensor | None:
    """Centred [coil, 1, readout, phase] calibration data of a slice, or None if it has too few lines in a row.

    Coil maps are the same wherever in k-space they are fitted. So the fully sampled block nearest to the peak is moved
    to the centre. Where that lacks one line, such as the centre itself, its neighbours fill it in. Frames that
    acquire different lines fill each other's gaps (TGRAPPA; Breuer et al., Magn Reson Med 53:981, 2005).
    """
    mask = masks.any(0)
    data = torch.as_tensor(kspace).detach()
    data = time_average(data, torch.tensor(masks).to(data.device))[:, 0].nan_to_num()
    rows, columns = data.shape[1:]
    if peak_offset is None:
        row, column = divmod(int(data.abs().sum(0).argmax()), columns)
        peak_offset = row - rows // 2, column - columns // 2
    shift = (-peak_offset[0], -peak_offset[1])
    data = data.roll(shift, PLANE)
    mask = np.roll(mask, shift, PLANE)

    if len(mask) == 1:
        lines = mask[0]
        near = np.arange(columns)[centre_span(columns, KERNEL)]
        if columns >= FITTED[1] // 2 and len(holes := near[~lines[near]]) == 1 and _can_bridge(lines, int(holes[0])):
            data[:, :, holes[0]] = _bridged(data, lines, int(holes[0]))
            lines[holes] = True
        middle = _middle_of_run(lines)
        data = data.roll(columns // 2 - middle, -1)
        mask = np.roll(mask, columns // 2 - middle, -1)
    region = find_calibration(mask)
    if region.any(0).sum() < FEWEST_LINES:
        return None
    return (data * torch.from_numpy(region).to(data.device))[:, None]


def _middle_of_run(lines: np.ndarray) -> int:
    """Of the longest run of lines that comes near the centre. Where it has room, that is the centre itself."""
    centre = len(lines) // 2
    runs = np.flatnonzero(np.diff(np.pad(lines, 1).astype(int))).reshape(-1, 2).tolist()
    near = [run for run in runs if run[0] - NEAR * len(lines) <= centre < run[1] + NEAR * len(lines)]
    start, stop = max(near, key=lambda run: run[1] - run[0], default=(centre, centre))
    half = min(stop - start, FITTED[1]) // 2
    return min(max(centre, start + half), stop - half)


def _complete_windows(lines: np.ndarray) -> np.ndarray:
    """For each window of the fitted block, whether all its lines were acquired."""
    return np.convolve(lines[centre_span(len(lines), FITTED[1])], np.ones(KERNEL), "valid") == KERNEL


def _can_bridge(lines: np.ndarray, hole: int) -> bool:
    around = lines[hole - KERNEL // 2 : hole + KERNEL // 2 + 1]
    return around.sum() == KERNEL - 1 and bool(_complete_windows(lines).any())


def _bridged(data: Tensor, lines: np.ndarray, hole: int) -> Tensor:
    """The missing [coil, readout] line, as GRAPPA would make it."""
    half = KERNEL // 2
    others = [column for column in range(KERNEL) if column != half]
    scale = nonzero(data.abs().max())
    data = (data / scale).to(torch.complex128)
    block = data[:, centre_span(data.shape[1], FITTED[0]), centre_span(data.shape[2], FITTED[1])]
    complete = torch.from_numpy(_complete_windows(lines)).to(data.device)
    windows = patches(block, KERNEL, KERNEL).unflatten(0, (-1, len(complete)))[:, complete].flatten(0, 1)

    sources = windows[..., others].flatten(1)
    gram = sources.mH @ sources
    gram.diagonal().add_(RIDGE * nonzero(gram.diagonal().real.mean()))
    weights = torch.linalg.solve(gram, sources.mH @ windows[:, :, half, half])
    strip = torch.nn.functional.pad(data[:, :, hole - half : hole + half + 1], (0, 0, half, half))
    return (patches(strip, KERNEL, KERNEL)[..., others].flatten(1) @ weights).T.to(torch.complex64) * scale
