"""Memory that the loader lends to readers again and again. Fresh memory and a copy would cost more than the read."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np
import torch
from torch import Tensor

from recon.errors import ReconError

ALIGNMENT = 64
_lender: ContextVar["Arena | None"] = ContextVar("lender", default=None)


class Arena:
    """Hands out pieces of one buffer. What does not fit is allocated as usual, and fits the next time."""

    def __init__(self) -> None:
        self.memory = torch.empty(0, dtype=torch.uint8)
        self.wanted = 0

    @contextmanager
    def lending(self, shared: bool) -> Iterator[None]:
        """Takes back all earlier pieces, and serves `empty` within the block."""
        if self.wanted > len(self.memory):
            self.memory = torch.empty(self.wanted, dtype=torch.uint8)
            try:
                self.memory = self.memory.share_memory_() if shared else self.memory
            except RuntimeError:
                raise ReconError("shared memory (/dev/shm) is full; lower DATA_LOADER.NUM_WORKERS") from None
        self.wanted = 0
        token = _lender.set(self)
        try:
            yield
        finally:
            _lender.reset(token)

    def take(self, size: int) -> Tensor | None:
        start = self.wanted
        self.wanted += -(-size // ALIGNMENT) * ALIGNMENT
        return self.memory[start : start + size] if self.wanted <= len(self.memory) else None

    def hold(self, x: Tensor) -> Tensor:
        """`x` as a view of the buffer, which reaches another process without a copy if the buffer is shared."""
        offset = x.data_ptr() - self.memory.data_ptr()
        if 0 <= offset < len(self.memory) and x.is_contiguous():
            return self.memory[offset : offset + x.nbytes].view(x.dtype).view(x.shape)
        piece = self.take(x.nbytes)
        return x.clone() if piece is None else piece.view(x.dtype).view(x.shape).copy_(x)


def empty(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """Like np.empty, for an array that is needed only until its batch is done with."""
    arena = _lender.get()
    piece = arena.take(math.prod(shape) * dtype.itemsize) if arena else None
    return np.empty(shape, dtype) if piece is None else piece.numpy().view(dtype).reshape(shape)
