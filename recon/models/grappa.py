"""GRAPPA (Griswold et al., Magnetic Resonance in Medicine 47:1202, 2002)."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from recon import numerics
from recon.coils.espirit_maps import calibration_block, patches
from recon.errors import ReconError
from recon.models.base import MODELS, require_positive
from recon.physics import Measurement, calibration_of, cut, ifftc, nonzero
from recon.structures import Estimate, Needs

BLOCK = (96, 48)  # The most samples that calibrate.
MAX_PATTERNS = 1000  # Each takes a fit of its own. Regular sampling has a few dozen.
REACH = 2  # samples on each side along the readout, and along both axes of a 2-D mask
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

    `weight` regularises the fit, relative to the mean energy of a source.
    """

    needs = Needs(input="calibration")

    def __init__(self, weight: float = 0.02) -> None:
        super().__init__()
        require_positive(weight=weight)
        self.weight = weight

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
        padded = F.pad(kspace, (margin,) * 4)
        block = (block / nonzero(block.abs().max())).to(torch.complex128)
        if len(mask) == 1:
            patterns = _line_patterns(mask[0], kspace.shape[1], block.shape[1:])
        else:
            patterns = _point_patterns(mask, block.shape[1:])
        for offsets, positions in patterns:
            weights = self._fit(block, offsets).to(kspace.dtype)
            around = positions[:, None] + offsets + margin
            neighbours = padded[:, around[..., 0], around[..., 1]].transpose(0, 1).flatten(1)
            kspace[:, positions[:, 0], positions[:, 1]] = (neighbours @ weights).T

    def _fit(self, block: Tensor, offsets: np.ndarray) -> Tensor:
        """The weights [coil × offset, coil] that best give a sample of the block from those at these offsets."""
        low = np.minimum(offsets.min(0), 0)
        high = np.maximum(offsets.max(0), 0)
        windows = patches(block, *(high - low + 1).tolist())
        # Left as they are, the few windows on the peak of k-space would decide the fit for all the rest.
        windows = windows / nonzero(windows.flatten(1).norm(dim=1))[:, None, None, None]
        sources = windows[:, :, offsets[:, 0] - low[0], offsets[:, 1] - low[1]].flatten(1)
        targets = windows[:, :, -low[0], -low[1]]
        gram = sources.mH @ sources
        gram.diagonal().add_(self.weight * nonzero(gram.diagonal().real.mean()))
        return torch.linalg.solve(gram, sources.mH @ targets)
