"""Linear maps between coils: noise pre-whitening and compression. K-space is [batch, coil, time, readout, phase]."""

import torch
from torch import Tensor

from recon.physics import READOUT, fftc, ifftc

RIDGE = 1e-6  # of the mean variance; it keeps a dead coil from being amplified without bound
POOLED_ROWS = 2  # on each side, for geometric compression


def whitening_matrix(covariance: Tensor) -> Tensor:
    """Makes the coils' noise independent, with unit variance in its real and its imaginary part."""
    covariance = covariance.to(torch.complex128)
    identity = torch.eye(len(covariance), dtype=covariance.dtype, device=covariance.device)
    lower = torch.linalg.cholesky(covariance + RIDGE * covariance.diagonal().real.mean() * identity)
    return torch.linalg.solve_triangular(lower, 2**0.5 * identity, upper=False).to(torch.complex64)


def _principal(covariance: Tensor, coils: int) -> Tensor:
    return torch.linalg.eigh(covariance).eigenvectors.flip(-1)[..., :coils].mH


def svd_matrix(calibration: Tensor, coils: int) -> Tensor:
    """[batch, coils, coil], onto the strongest combinations (Buehrer et al., Magn Reson Med 57:1131, 2007)."""
    samples = calibration.flatten(2).to(torch.complex128)
    return _principal(samples @ samples.mH, coils).to(torch.complex64)


def geometric_matrices(calibration: Tensor, coils: int) -> Tensor:
    """[batch, readout, coils, coil], one for each row of the image (Zhang et al., Magn Reson Med 69(2), 2013)."""
    samples = ifftc(calibration, (READOUT,)).movedim(READOUT, 1).flatten(3).to(torch.complex128)
    covariance, rows = samples @ samples.mH, samples.shape[1]
    pooled = [covariance[:, max(row - POOLED_ROWS, 0) : row + POOLED_ROWS + 1].sum(1) for row in range(rows)]
    matrices = list(_principal(torch.stack(pooled), coils))
    # Each row's basis is free up to a rotation. Aligned outwards from the centre, the new coils vary smoothly.
    for row in [*range(rows // 2 + 1, rows), *reversed(range(rows // 2))]:
        u, _, vh = torch.linalg.svd(matrices[row] @ matrices[row - 1 if row > rows // 2 else row + 1].mH)
        matrices[row] = (u @ vh).mH @ matrices[row]
    return torch.stack(matrices, 1).to(torch.complex64)


def mix(kspace: Tensor, matrix: Tensor) -> Tensor:
    """Applies any of the matrices above. Those for each row need a fully sampled readout."""
    if matrix.ndim < 4:
        return (matrix @ kspace.flatten(2)).unflatten(2, kspace.shape[2:])
    return fftc(torch.einsum("bhnc,bcthw->bnthw", matrix, ifftc(kspace, (READOUT,))), (READOUT,))
