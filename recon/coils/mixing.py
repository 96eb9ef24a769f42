"""Linear maps between coils: noise whitening and compression."""

import torch
from torch import Tensor
from torch.nn import functional as F

from recon.errors import ReconError, suggest
from recon.physics import fftc, ifftc, numerics
from recon.physics.algebra import coil_covariance, principal_components
from recon.physics.encoding.fourier import READOUT

RIDGE = 1e-6  # This share of the mean variance keeps a dead coil from being amplified without bound.
POOLED_ROWS = 2  # Geometric compression pools this many rows on each side, against the noise of a single one.


def whitening_matrix(covariance: Tensor) -> Tensor:
    """The [coil, coil] matrix for `mix` that makes noise of this [coil, coil] covariance independent.

    The real and the imaginary part of each new coil's noise then have unit variance.
    """
    covariance = covariance.to(torch.complex128)
    identity = torch.eye(len(covariance), dtype=covariance.dtype, device=covariance.device)
    lower = torch.linalg.cholesky(covariance + RIDGE * covariance.diagonal().real.mean() * identity)
    return torch.linalg.solve_triangular(lower, 2**0.5 * identity, upper=False).to(torch.complex64)


def compression_matrix(kspace: Tensor, coils: int, method: str = "svd") -> Tensor:
    """The matrix for `mix` that keeps the strongest `coils` combinations in [batch, coil, time, readout, phase] data.

    `svd` gives [batch, coils, coil] (Buehrer et al., Magn Reson Med 57:1131, 2007). `geometric` gives one for each row
    of the image, [batch, readout, coils, coil], and needs a fully sampled readout (Zhang et al., Magn Reson Med 69(2),
    2013).
    """
    if method == "svd":
        return principal_components(coil_covariance(kspace), coils).to(torch.complex64)
    if method == "geometric":
        return _geometric_matrices(kspace, coils).to(torch.complex64)
    raise ReconError(f"unknown compression {method!r}; {suggest(method, ['svd', 'geometric'])}")


def _geometric_matrices(kspace: Tensor, coils: int) -> Tensor:
    hybrid = ifftc(kspace, (READOUT,)).movedim(READOUT, 0)
    rows = len(hybrid)
    covariance = coil_covariance(hybrid.flatten(0, 1)).unflatten(0, (rows, -1))
    pooled = F.pad(covariance, (0, 0) * 3 + (POOLED_ROWS,) * 2).unfold(0, 2 * POOLED_ROWS + 1, 1).sum(-1)
    matrices = principal_components(pooled, coils)

    # Each row's basis is free up to a rotation. Aligned outwards from the centre, the new coils vary smoothly.
    middle = rows // 2
    inwards = torch.cat([matrices[1 : middle + 1], matrices[middle : middle + 1], matrices[middle:-1]])
    u, _, vh = torch.linalg.svd(inwards @ matrices.mH)
    turns = u @ vh
    turns[middle] = torch.eye(turns.shape[-1], device=kspace.device)
    before = _running_products(turns[: middle + 1].flip(0)).flip(0)
    rotations = torch.cat([before[:-1], _running_products(turns[middle:])])
    return (rotations @ matrices).transpose(0, 1)


def _running_products(matrices: Tensor) -> Tensor:
    """A, A B, A B C and so on along the first axis, in a logarithmic number of steps."""
    reach = 1
    while reach < len(matrices):
        matrices = torch.cat([matrices[:reach], matrices[:-reach] @ matrices[reach:]])
        reach *= 2
    return matrices


def mix(kspace: Tensor, matrix: Tensor) -> Tensor:
    """[batch, coil, time, readout, phase] k-space with its coils replaced by the virtual ones of a matrix."""
    if matrix.ndim < 4:
        return _mix_images(kspace, matrix)
    return fftc(_mix_images(ifftc(kspace, (READOUT,)), matrix), (READOUT,))


def mix_maps(maps: Tensor, matrix: Tensor) -> Tensor:
    """The [batch, set, coil, time, readout, phase] maps that go with `mix`. They are not normalised."""
    return torch.stack([_mix_images(one_set, matrix) for one_set in maps.unbind(1)], 1)


@numerics.exact_products()
def _mix_images(x: Tensor, matrix: Tensor) -> Tensor:
    if matrix.ndim < 4:
        return (matrix @ x.flatten(2)).unflatten(2, x.shape[2:])
    return torch.einsum("bhnc,bcthw->bnthw", matrix, x)
