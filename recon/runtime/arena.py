"""Memory that the loader lends to readers again and again. Fresh memory and a copy would cost more than the read."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np
import torch
from torch import Tensor

ALIGNMENT = 64
_lender: ContextVar["Arena | None"] = ContextVar("lender", default=None)


def _private_memory(size: int) -> Tensor:
    return torch.empty(size, dtype=torch.uint8)


class Arena:
    """Hands out pieces of one buffer. What does not fit is allocated as usual, and fits the next time."""

    def __init__(self, allocate: Callable[[int], Tensor] = _private_memory) -> None:
        self.allocate = allocate
        self.memory = _private_memory(0)
        self.wanted = 0

    @contextmanager
    def lending(self) -> Iterator[None]:
        """Takes back all earlier pieces, and serves `empty` within the block."""
        self.grow()
        self.wanted = 0
        token = _lender.set(self)
        try:
            yield
        finally:
            _lender.reset(token)

    def grow(self) -> None:
        """Makes room for all that was reserved."""
        if self.wanted > len(self.memory):
            self.memory = self.allocate(self.wanted)

    def reserve(self, size: int) -> int:
        """The offset of the next piece, which may lie beyond the buffer."""
        offset = self.wanted
        self.wanted += math.ceil(size / ALIGNMENT) * ALIGNMENT
        return offset

    def offset_of(self, x: Tensor) -> int | None:
        """Where a tensor lies in the buffer, if it lies there in one piece."""
        offset = x.data_ptr() - self.memory.data_ptr()
        return offset if 0 <= offset < len(self.memory) and x.is_contiguous() else None


def empty(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """Like np.empty, for an array that is needed only until its batch is done with."""
    if arena := _lender.get():
        size = math.prod(shape) * dtype.itemsize
        piece = arena.memory[arena.reserve(size) :][:size]
        if len(piece) == size:
            return piece.numpy().view(dtype).reshape(shape)
    return np.empty(shape, dtype)
