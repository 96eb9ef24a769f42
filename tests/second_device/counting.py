"""What a piece of work would cost on a GPU: its kernels, its waits for the device, and the bytes that it moves."""

import ctypes
import traceback
from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

import second_device

# These launch nothing.
FREE = ("empty", "as_strided", "view", "_reshape_alias", "unfold", "resize_", "_efficientzerotensor", "record_stream")
# These must know their result on the host. CUDA's solvers read their status there.
WAITING = (
    *(
        "_local_scalar_dense",
        "equal",
        "synchronize_event",
        "nonzero",
        "masked_select",
        "_unique",
        "unique_",
        "bincount",
    ),
    *("repeat_interleave", "_linalg_eigh", "_linalg_svd"),
)


class Operand(NamedTuple):
    place: str  # host, device or result
    dtype: str
    layout: str
    bytes: str


@dataclass
class Costs:
    kernels: Counter = field(default_factory=Counter)  # by name
    waits: Counter = field(default_factory=Counter)  # by the line that causes them
    bytes: int = 0  # read and written
    conversions: int = 0  # convolutions whose input and weight differ in their layout

    def add(self, line):
        name, *words = line.decode().split()
        operands = [Operand(*word.split(",")) for word in words if "," in word]
        if _waits(name, operands, blocks="non_blocking" not in words):
            self.waits[f"{name} at {_caller()}"] += 1
        if operands and (name == "unfold_backward" or not name.startswith(FREE)):
            self.kernels[name] += 1
            self.bytes += sum(int(each.bytes) for each in operands)
        if name == "convolution":
            self.conversions += {operands[0].layout, operands[1].layout} == {"channels_first", "channels_last"}


def _waits(name, operands, blocks):
    if name == "copy_":  # Towards the device it waits too.
        return blocks and any(each.place == "host" for each in operands)
    if name in ("index", "_index_put_impl_"):
        return any(each.dtype == "Bool" or each.place == "host" for each in operands[1 : len(operands) - 1])
    return name.startswith(WAITING)


def _caller():
    frames = (frame for frame in reversed(traceback.extract_stack()) if "/torch/" not in frame.filename)
    frame = next(frame for frame in frames if frame.filename != __file__)
    return f"{frame.filename.rpartition('/')[2]}:{frame.lineno}"


@contextmanager
def counting():
    costs = Costs()
    listener = ctypes.CFUNCTYPE(None, ctypes.c_char_p)(costs.add)
    second_device.install().set_listener(listener)
    try:
        yield costs
    finally:
        second_device.install().set_listener(None)
