"""GRAPPA (Griswold et al., Magnetic Resonance in Medicine 47:1202, 2002)."""

import math
from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from recon.coils.espirit_maps import calibration_block, patches
from recon.errors import ReconError
from recon.models.base import MODELS, require_positive
from recon.physics import Measurement, ifftc, numerics
from recon.physics.algebra import nonzero
from recon.physics.cropping import cut
from recon.physics.measurement import calibration_of
from recon.structures import Estimate, Needs

BLOCK = (96, 48)  # The most samples that calibrate.
MAX_PATTERNS = 1000  # Each takes a fit of its own. Regular sampling has a few dozen.
REACH = 2  # samples on each side along the readout, and along both axes of a 2-D mask
LEVEL_RATIO = 4  # in energy, between one level of strength and the next
Pattern = tuple[np.ndarray, np.ndarray]  # [n, 2] offsets of the sources, and [m, 2] positions that they fill


def _line_patterns(mask: np.ndarray, rows: int, block: tuple[int, ...]) -> Iterator[Pattern]:
    """A missing line is made of its nearest two on each side, or of as many as the calibration region spans."""
    acquired = np.flatnonzero(mask)
    gap = np.diff(acquired).max(initial=1)
    groups = defaultdict(list)
    for column in np.flatnonzero(~mask):
        place = np.searchsorted(acquired, column)
        chosen: list[int] = []
        for offset in sorted(acquired[max(place - 2, 0) : place + 2] - column, key=abs):
            span = np.ptp([0, offset, *chosen]) + 1
            room = block[1] if len(chosen) < 2 else block[1] // 2  # A wide kernel needs room to be fitted.
            is_padding = not chosen and abs(offset) >= gap  # The nearest line is further off than in any gap.
            if span <= room and not is_padding:
                chosen.append(offset)
        groups[tuple(sorted(chosen))].append(column)
    reach = min(REACH, (block[0] - 1) // 4)
    for offsets, columns in groups.items():
        if offsets:
            sources = [(row, offset) for offset in offsets for row in range(-reach, reach + 1)]
            yield np.array(sources), np.stack(np.meshgrid(np.arange(rows), columns), -1).reshape(-1, 2)


def count_patterns(mask: np.ndarray) -> int:
    """In how many ways the acquired samples lie around a missing one."""
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(mask, REACH), (2 * REACH + 1,) * 2)[~mask]
    return len(np.unique(windows.reshape(len(windows), -1) @ 2 ** np.arange(windows[0].size)))


def _point_patterns(mask: np.ndarray, block: tuple[int, ...]) -> Iterator[Pattern]:
    reach = min(REACH, (min(block) - 1) // 2)
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(mask, reach), (2 * reach + 1,) * 2)[~mask]
    kinds, kind_of = np.unique(windows, axis=0, return_inverse=True)
    if len(kinds) > MAX_PATTERNS:
        raise ReconError(f"grappa needs regular sampling, but this mask has {len(kinds):,} patterns; try l1_wavelet")
    missing = np.argwhere(~mask)
    for number, kind in enumerate(kinds):
        if kind.any():
            yield np.argwhere(kind) - reach, missing[kind_of.ravel() == number]


@MODELS.register("grappa")
class Grappa(nn.Module):
    """Each missing sample is a weighted sum of its acquired neighbours in all coils, fitted on the calibration data.

    Noise in the calibration data shrinks the weights, which suits the faint edge of k-space, but leaves fold-over of
    the strong centre. So each level of strength has weights of its own. They are fitted with equal regard for all
    windows that are at least `focus` times as strong in energy, and with less for fainter ones. A `focus` of 0 fits one
    set of weights on all windows alike. `weight` regularises the faintest level, relative to the energy of a source.
    """

    needs = Needs(input="calibration", cartesian=True, fits_kernels=True)

    def __init__(self, weight: float = 0.02, focus: float = 20.0) -> None:
        super().__init__()
        require_positive(weight=weight)
        if focus < 0:
            raise ValueError(f"focus must not be negative, but is {focus}")
        self.weight = weight
        self.focus = focus

    @numerics.exact_products()
    def forward(self, y: Measurement) -> Estimate:
        kspace = y.kspace.clone()
        masks = y.mask[:, 0].expand(len(kspace), kspace.shape[2], -1, -1).cpu().numpy()
        for sample, calibration in enumerate(calibration_of(y).mean(2)):
            if not masks[sample].all() and calibration.any() and calibration.isfinite().all():
                block = cut(calibration, calibration_block(calibration, BLOCK))
                for frame, mask in enumerate(masks[sample]):
                    self._fill(kspace[sample, :, frame], mask, block)
        return Estimate((ifftc(kspace),), kspace=kspace)

    def _fill(self, kspace: Tensor, mask: np.ndarray, block: Tensor) -> None:
        """Fills the [coil, readout, phase] k-space of one frame, in place."""
        margin = max(block.shape[2], REACH)
        scale = nonzero(block.abs().max())
        padded = F.pad(kspace / scale, (margin,) * 4)
        block = (block / scale).to(torch.complex128)
        if len(mask) == 1:
            patterns = _line_patterns(mask[0], kspace.shape[1], block.shape[1:])
        else:
            patterns = _point_patterns(mask, block.shape[1:])
        for offsets, positions in patterns:
            around = positions[:, None] + offsets + margin
            neighbours = padded[:, around[..., 0], around[..., 1]].transpose(0, 1).flatten(1)
            kspace[:, positions[:, 0], positions[:, 1]] = self._predicted(neighbours, block, offsets).T * scale

    def _predicted(self, neighbours: Tensor, block: Tensor, offsets: np.ndarray) -> Tensor:
        """The samples [place, coil] that go with the [place, coil × offset] neighbours at these offsets."""
        low = np.minimum(offsets.min(0), 0)
        high = np.maximum(offsets.max(0), 0)
        windows = patches(block, *(high - low + 1).tolist())
        sources = windows[:, :, offsets[:, 0] - low[0], offsets[:, 1] - low[1]].flatten(1)
        targets = windows[:, :, -low[0], -low[1]]
        window_energy = windows.flatten(1).abs().square().mean(1)

        energy = neighbours.abs().double().square().mean(1)
        faint = energy[energy > 0].median().nan_to_num(1)
        levels = ((energy / faint).clamp(min=1).log() / math.log(LEVEL_RATIO)).round().nan_to_num(0, 0, 0)
        if not self.focus:
            levels = torch.zeros_like(levels)
        predicted = neighbours.new_zeros(len(neighbours), len(block))
        for level in levels.unique().tolist():
            strength = LEVEL_RATIO**level
            weighted = sources.mH / nonzero(window_energy + self.focus * strength * faint)
            gram = weighted @ sources
            gram.diagonal().add_(self.weight / strength**0.25 * nonzero(gram.diagonal().real.mean()))
            weights = torch.linalg.solve(gram, weighted @ targets).to(neighbours.dtype)
            predicted[levels == level] = neighbours[levels == level] @ weights
        return predicted
