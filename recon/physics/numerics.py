"""Where a GPU's arithmetic differs from a CPU's: TF32, and an eigensolver that cannot be taken on trust."""

import logging
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import cache
from typing import Any

import torch
from torch import Tensor

MAX_EIGEN_ERROR = 1e-3  # A sound decomposition in float32 stays a hundred times below it.
_tf32_is_ours: list[bool] = []  # Outside a job, torch's settings are the user's.


@contextmanager
def tf32(enabled: bool) -> Iterator[None]:
    """Within the block, convolutions and matrix products on a GPU may round their inputs to 10 bits, or may not."""
    backends: tuple[Any, ...] = torch.backends.cudnn, torch.backends.cuda.matmul
    before = [True, False]  # These are torch's defaults.
    with suppress(RuntimeError):  # torch refuses to tell once its newer switches have been set.
        before = [backend.allow_tf32 for backend in backends]
    _tf32_is_ours.append(enabled)
    for backend in backends:
        backend.allow_tf32 = enabled
    try:
        yield
    finally:
        _tf32_is_ours.pop()
        for backend, value in zip(backends, before, strict=True):
            backend.allow_tf32 = value


@contextmanager
def exact_products() -> Iterator[None]:
    """For matrix products on k-space itself, whose weak samples would drown in TF32's rounding of the strong ones."""
    if not _tf32_is_ours:
        yield
        return
    with tf32(False):
        yield


def without_autocast(x: Tensor) -> AbstractContextManager[object]:
    return nullcontext() if x.is_meta else torch.autocast(x.device.type, enabled=False)


def eigh(matrices: Tensor) -> tuple[Tensor, Tensor]:
    """`torch.linalg.eigh`. Off the CPU it checks the result, for some CUDA builds get batches of complex64 wrong."""
    if matrices.is_cpu or matrices.is_meta:
        return torch.linalg.eigh(matrices)
    return checked_eigh(matrices)


def checked_eigh(matrices: Tensor) -> tuple[Tensor, Tensor]:
    """Tries the device, then the device in double precision, and then the CPU."""
    for attempt in (matrices, matrices.to(torch.promote_types(matrices.dtype, torch.float64))):
        with suppress(torch.linalg.LinAlgError):
            values, vectors = torch.linalg.eigh(attempt)
            if _is_decomposition(attempt, values, vectors):
                return values.to(matrices.real.dtype), vectors.to(matrices.dtype)
        _warn_once(matrices.device.type, attempt.dtype)
    values, vectors = torch.linalg.eigh(matrices.cpu())
    return values.to(matrices.device), vectors.to(matrices.device)


@torch.no_grad()
@exact_products()
def _is_decomposition(matrices: Tensor, values: Tensor, vectors: Tensor) -> bool:
    """Whether the vectors are orthonormal, and belong to the values."""
    identity = torch.eye(matrices.shape[-1], device=matrices.device)
    is_orthonormal = (vectors.mH @ vectors - identity).abs() <= MAX_EIGEN_ERROR
    size = values.abs().amax(-1)[..., None, None]
    is_solution = (matrices @ vectors - vectors * values[..., None, :]).abs() <= MAX_EIGEN_ERROR * size
    return bool((is_orthonormal & is_solution).all())


@cache
def _warn_once(device: str, dtype: torch.dtype) -> None:
    logging.getLogger("recon").warning("torch's eigh is wrong for %s on %s, so a slower way is taken", dtype, device)
