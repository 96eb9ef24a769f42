"""Processes that read batches ahead of the one that needs them.

torch's DataLoader passes each tensor through /dev/shm with a descriptor of its own, and waits for ever when either runs
out. Here a worker has a few slots of anonymous memory, which it shares with its parent for as long as it lives.
"""

import io
import mmap
import multiprocessing
import os
import pickle
import signal
import tempfile
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from multiprocessing.connection import Connection
from multiprocessing.reduction import DupFd
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._utils import ExceptionWrapper

from recon.errors import ReconError
from recon.runtime import stopping
from recon.runtime.arena import Arena
from recon.runtime.logs import logger
from recon.structures import Sample

PREFETCH = 2  # Each worker reads this many batches ahead.
SLOTS = PREFETCH + 1  # One more holds the batch that is in use.
EXIT_SECONDS = 5  # A killed worker gets so long to go.
ReadBatch = Callable[[int], list[Sample]]


class Slot:
    """A file without a name that both processes map. It counts against neither /dev/shm nor, on Linux, a disk."""

    def __init__(self, descriptor: int | None = None) -> None:
        self.descriptor = _nameless_file() if descriptor is None else descriptor
        self.memory = torch.empty(0, dtype=torch.uint8)

    def __reduce__(self) -> tuple[Any, ...]:
        return _inherited_slot, (DupFd(self.descriptor),)

    def grown(self, size: int) -> Tensor:
        """Its memory, with this many bytes if the system grants them. The content stays."""
        with suppress(OSError):
            os.ftruncate(self.descriptor, size)
            self.mapped(size)
        return self.memory

    def mapped(self, size: int) -> Tensor:
        if size > len(self.memory):
            whole_file = mmap.mmap(self.descriptor, 0)
            self.memory = torch.frombuffer(whole_file, dtype=torch.uint8)
        return self.memory


def _nameless_file() -> int:
    if hasattr(os, "memfd_create"):
        with suppress(OSError):  # A sandbox may forbid it.
            return os.memfd_create("recon")
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


def _inherited_slot(descriptor: Any) -> Slot:
    return Slot(descriptor.detach())


class _Piece(NamedTuple):
    """Stands for a tensor that lies in a slot."""

    offset: int
    dtype: torch.dtype
    shape: torch.Size

    def of(self, slot: Slot) -> Tensor:
        end = self.offset + self.shape.numel() * self.dtype.itemsize
        return slot.mapped(end)[self.offset : end].view(self.dtype).view(self.shape)


def _packed(samples: list[Sample], arena: Arena, slot: Slot) -> bytes:
    """Most k-space was read straight into the slot, and the rest is copied there. Without room, it goes by pipe."""
    tensors = [x for sample in samples for x in sample.tensors().values()]
    offsets = {id(x): arena.offset_of(x) for x in tensors}
    outside = [x for x in tensors if offsets[id(x)] is None]
    offsets |= {id(x): arena.reserve(x.nbytes) for x in outside}
    arena.grow()
    if arena.wanted > len(arena.memory):
        return pickle.dumps([sample.map(torch.clone) for sample in samples])

    pieces = {id(x): _Piece(offsets[id(x)] or 0, x.dtype, x.shape) for x in tensors}
    for x in outside:
        pieces[id(x)].of(slot).copy_(x)

    class Packer(pickle.Pickler):
        def persistent_id(self, item: object) -> _Piece | None:
            return pieces.get(id(item))

    message = io.BytesIO()
    Packer(message).dump(samples)
    return message.getvalue()


def _unpacked(message: bytes, slot: Slot) -> list[Sample]:
    class Unpacker(pickle.Unpickler):
        def persistent_load(self, piece: _Piece) -> Tensor:
            return piece.of(slot)

    try:
        content = Unpacker(io.BytesIO(message)).load()
    except OSError as error:
        raise ReconError(
            f"cannot map a loader worker's memory ({error.strerror}); lower DATA_LOADER.NUM_WORKERS"
        ) from None
    if isinstance(content, ReconError):
        raise content
    if isinstance(content, ExceptionWrapper):
        content.reraise()
    return content


def _serve(read: ReadBatch, connection: Connection, slots: list[Slot]) -> None:
    """A worker leaves signals to its parent, which still needs it while it saves. It ends when the parent does."""
    signal.pthread_sigmask(signal.SIG_BLOCK, stopping.SIGNALS)
    threading.Thread(target=_follow_parent, daemon=True).start()
    torch.set_num_threads(1)
    arenas = [Arena(slot.grown) for slot in slots]
    with suppress(EOFError, ConnectionError):
        while True:
            number, turn = connection.recv()
            try:
                with arenas[turn].lending():
                    samples = read(number)
                message = _packed(samples, arenas[turn], slots[turn])
            except ReconError as error:
                message = pickle.dumps(error)
            except Exception:
                message = pickle.dumps(ExceptionWrapper(where="in a loader worker"))
            connection.send_bytes(message)


def _follow_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(0)


class _WorkerDied(Exception):
    pass


class _Worker:
    def __init__(self, read: ReadBatch) -> None:
        self.slots: list[Slot] = []
        try:
            self.slots.extend(Slot() for _ in range(SLOTS))
            self.connection, other_end = multiprocessing.Pipe()
            with other_end, stopping.signals_blocked():  # The block is inherited, so it is safe from its birth.
                self.process = multiprocessing.Process(target=_serve, args=(read, other_end, self.slots), daemon=True)
                self.process.start()
        except OSError:
            self._close_slots()
            raise

    def ask(self, number: int, turn: int) -> None:
        with suppress(ConnectionError):  # A death shows when the answer is due.
            self.connection.send((number, turn))

    def answer(self, turn: int) -> list[Sample]:
        try:
            message = self.connection.recv_bytes()
        except (EOFError, OSError):
            raise _WorkerDied from None
        return _unpacked(message, self.slots[turn])

    def end(self) -> str:
        """Returns what ended it."""
        self.process.kill()
        self.process.join(EXIT_SECONDS)
        code = self.process.exitcode or 0
        return signal.Signals(-code).name if code < 0 else f"status {code}"

    def close(self) -> None:
        self.connection.close()
        self._close_slots()

    def _close_slots(self) -> None:
        while self.slots:
            os.close(self.slots.pop().descriptor)


class Pool:
    """Hands out the batches 0 to `count` − 1 in order. A batch depends on its number alone, so any may be read anew."""

    def __init__(self, read: ReadBatch, count: int, describe: Callable[[int], str], pin: bool) -> None:
        self.read = read
        self.count = count
        self.describe = describe
        self.pin = pin
        self.workers: list[_Worker] = []
        self.receiver = ThreadPoolExecutor(1)  # It pins the next batch while this one is in use.

    def start(self, wanted: int) -> None:
        """Starts as many of the wanted workers as the system allows."""
        try:
            self.workers.extend(_Worker(self.read) for _ in range(wanted))
        except OSError as error:
            for worker in self.workers[len(self.workers) // 2 :]:  # The run itself needs some of what ran out.
                worker.end()
                worker.close()
                self.workers.remove(worker)
            logger.warning("using %d of %d loader workers (%s)", len(self.workers), wanted, error.strerror)

    def batches(self) -> Iterator[list[Sample]]:
        ahead = PREFETCH * len(self.workers)
        self._ask(range(ahead))
        coming = self.receiver.submit(self._receive, 0)
        for number in range(self.count):
            try:
                with stopping.waiting():
                    samples = coming.result()
            except _WorkerDied:
                samples = self._read_anew(number, pending=range(number, number + ahead, len(self.workers)))
            self._ask([number + ahead])
            if number + 1 < self.count:
                coming = self.receiver.submit(self._receive, number + 1)
            yield samples

    def close(self) -> None:
        for worker in self.workers:
            worker.end()
        self.receiver.shutdown()
        for worker in self.workers:
            worker.close()

    def _place(self, number: int) -> tuple[int, int]:
        """The worker of a batch, and its slot."""
        lap, place = divmod(number, len(self.workers))
        return place, lap % SLOTS

    def _ask(self, numbers: range | list[int]) -> None:
        for number in numbers:
            place, turn = self._place(number)
            if number < self.count:
                self.workers[place].ask(number, turn)

    def _receive(self, number: int) -> list[Sample]:
        place, turn = self._place(number)
        samples = self.workers[place].answer(turn)
        return [sample.pin_memory() for sample in samples] if self.pin else samples

    def _read_anew(self, number: int, pending: range) -> list[Sample]:
        """Replaces the dead worker. If the same batch ends the new one too, that was no accident."""
        place, _ = self._place(number)
        logger.warning("a loader worker ended (%s), so a new one takes its place", self.workers[place].end())
        self.workers[place].close()
        self.workers[place] = _Worker(self.read)
        self._ask(pending)
        try:
            with stopping.waiting():
                return self.receiver.submit(self._receive, number).result()
        except _WorkerDied:
            raise ReconError(
                f"{self.describe(number)}: two loader workers ended ({self.workers[place].end()}) while reading this; "
                "check the data, or if memory ran out, lower DATA_LOADER.NUM_WORKERS"
            ) from None
