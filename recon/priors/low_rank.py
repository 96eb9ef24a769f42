"""Few signal curves explain a series: those that each block of pixels finds for itself, or those that are given."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from recon.errors import ReconError
from recon.physics import numerics
from recon.priors.shrinking import TINY
from recon.priors.solver import Prox

SHIFTS = (3, 5)  # The blocks move by this many rows and columns in each call.
DECAY_TIMES = (0.1, 30)  # The curves of a decay have time constants between these multiples of the last echo time.
DECAY_CURVES = 64


class LocallyLowRank:
    """The proximal operator of the nuclear norms of blocks of pixels by frames (Trzasko and Manduca, ISMRM 2011).

    The strength is that for a single pixel. The blocks have a side of `block`, and move with each call, which hides
    their borders.
    """

    def __init__(self, block: int = 8) -> None:
        self.block = block
        self.calls = 0

    def __call__(self, x: Tensor, strength: Tensor) -> Tensor:
        side = self.block
        rows, columns = x.shape[-2:]
        top, left = ((shift * self.calls + self.calls // side * axis) % side for axis, shift in enumerate(SHIFTS))
        self.calls += 1
        whole = F.pad(x, (left, -(left + columns) % side, top, -(top + rows) % side))
        blocks = whole.unflatten(4, (-1, side)).unflatten(3, (-1, side)).movedim((3, 5, 2), (1, 2, 3))
        threshold = strength * (side + x.shape[2] ** 0.5)  # Noise of deviation 1 has singular values up to that.
        shrunk = _shrink_singular_values(blocks.flatten(4), threshold)
        whole = shrunk.reshape(blocks.shape).movedim((1, 2, 3), (3, 5, 2)).reshape(whole.shape)
        return whole[..., top : top + rows, left : left + columns]


@numerics.exact_products()
def _shrink_singular_values(matrices: Tensor, threshold: Tensor) -> Tensor:
    """Of wide matrices, by way of their small Gram matrices."""
    powers, vectors = numerics.eigh((matrices @ matrices.mH).nan_to_num(0, 0, 0))
    factors = (1 - threshold * powers[..., None, :].clamp(min=TINY).rsqrt()).relu()
    return (vectors * factors) @ vectors.mH @ matrices


def decay_curves(echo_times: Any) -> Tensor:
    """(curves, echoes): exponential decays over these times, from fast to slow."""
    times = torch.as_tensor(echo_times, dtype=torch.float32).cpu()
    fastest, slowest = map(math.log10, DECAY_TIMES)
    constants = times.max() * torch.logspace(fastest, slowest, DECAY_CURVES)
    return torch.exp(-times / constants[:, None])


def principal_curves(curves: Any, rank: int) -> Tensor:
    """The orthonormal basis (frames, at most `rank`) that best explains these (curves, frames) signals."""
    curves = torch.as_tensor(curves).to(torch.complex64)
    if curves.ndim != 2 or not curves.isfinite().all() or not curves.any():
        raise ReconError(
            f"signal curves must be finite numbers of the shape (curves, frames), not {tuple(curves.shape)}"
        )
    return torch.linalg.svd(F.normalize(curves, dim=1).T, full_matrices=False).U[:, :rank]


def in_subspace(basis: Tensor, prox: Prox, phase: Tensor | None = None) -> Prox:
    """A prior on the coefficients of an orthonormal (frames, rank) `basis` (Tamir et al., Magn Reson Med 77:180, 2017).

    The series has the curves of that basis, times a `phase` of unit modulus that is shaped like the image.
    """

    def within(x: Tensor, strength: Tensor) -> Tensor:
        x = x if phase is None else x * phase.conj()
        coefficients = torch.einsum("tk,bsthw->bskhw", basis.to(x).conj(), x)
        x = torch.einsum("tk,bskhw->bsthw", basis.to(x), prox(coefficients, strength))
        return x if phase is None else x * phase

    return within
