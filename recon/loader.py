"""Decides which rank reads which slices, and reads them ahead in worker processes."""

import multiprocessing
import os
import signal
import threading
import warnings
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch.utils import data

from recon import distributed
from recon.errors import ReconError
from recon.formats.arena import Arena
from recon.stopping import SIGNALS
from recon.structures import Sample, Volume, derive_seed

PREFETCH = 2  # batches that each worker reads ahead
Index = tuple[int, int]  # a volume's place in its data set, and a slice
Read = Callable[[Volume, int], Sample]


def global_batches(volumes: Sequence[Volume], batch_size: int, seed: int, epoch: int) -> list[list[Index]]:
    """An epoch's batches, which hold every slice once. They do not depend on the number of processes."""
    slices = [(number, index) for number, volume in enumerate(volumes) for index in range(volume.slices)]
    order = np.random.RandomState(derive_seed(seed, epoch, "order")).permutation(len(slices))  # stable across NumPys
    return [[slices[i] for i in order[start : start + batch_size]] for start in range(0, len(slices), batch_size)]


def own_share(batch: Sequence[Index]) -> Sequence[Index]:
    return batch[distributed.rank() :: distributed.world_size()]


def balance(sizes: Sequence[int], ranks: int) -> list[list[int]]:
    """For each rank, the places of its volumes: the largest first, each to the rank with the fewest slices so far."""
    shares: list[list[int]] = [[] for _ in range(ranks)]
    loads = [0] * ranks
    for place in sorted(range(len(sizes)), key=lambda place: -sizes[place]):
        lightest = loads.index(min(loads))
        shares[lightest].append(place)
        loads[lightest] += sizes[place]
    return [sorted(share) for share in shares]


def group_by_shape(samples: Sequence[Sample], most: int = 0) -> list[list[Sample]]:
    groups: dict[object, list[Sample]] = {}
    for sample in samples:
        groups.setdefault(sample.layout(), []).append(sample)
    size = most or max(len(samples), 1)
    return [group[start : start + size] for group in groups.values() for start in range(0, len(group), size)]


def to_device(group: Sequence[Sample], device: torch.device) -> Sample:
    return Sample.join([sample.to(device) for sample in group])


class _Reader(data.Dataset[Any]):
    def __init__(self, read: Read, volumes: Sequence[Volume]) -> None:
        self.read = read
        self.volumes = volumes
        self.arenas = deque(Arena() for _ in range(PREFETCH + 1))

    def __getitem__(self, batch: Sequence[Index]) -> list[Sample] | ReconError:
        in_worker = data.get_worker_info() is not None
        self.arenas.rotate(in_worker)  # to the one whose batch the main process is done with
        try:
            with self.arenas[0].lending(shared=in_worker):
                samples = [self.read(self.volumes[number], index) for number, index in batch]
        except ReconError as error:
            return error  # raised in a worker, it would arrive wrapped in a traceback
        return [sample.map(self.arenas[0].hold) for sample in samples] if in_worker else samples


def _start_worker(number: int) -> None:
    """A worker leaves signals to its parent, which still needs it while it saves. It ends when the parent does."""
    signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)
    parent = multiprocessing.parent_process()
    assert parent is not None

    def follow_parent() -> None:
        parent.join()
        os._exit(0)

    threading.Thread(target=follow_parent, daemon=True).start()


def _unchanged(item: Any) -> Any:
    return item


def _checked(result: list[Sample] | ReconError) -> list[Sample]:
    if isinstance(result, ReconError):
        raise result
    return result


@contextmanager
def reading(
    read: Read,
    volumes: Sequence[Volume],
    batches: Sequence[Sequence[Index]],
    workers: int,
    device: torch.device,
) -> Iterator[Iterator[list[Sample]]]:
    """The samples of each batch in turn, each valid until the next is asked for. The workers end with the block."""
    blocked = signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)  # inherited, so a worker is safe from its birth
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "This DataLoader will create")
            loader = data.DataLoader(
                _Reader(read, volumes),
                batch_size=None,
                sampler=batches,
                num_workers=min(workers, len(batches)),
                prefetch_factor=PREFETCH if workers and batches else None,
                collate_fn=_unchanged,
                pin_memory=device.type == "cuda",
                worker_init_fn=_start_worker,
                generator=torch.Generator(),  # leaves the global random state alone
            )
            results: Any = iter(loader)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, blocked)
    try:
        yield map(_checked, results)
    finally:
        if loader.num_workers:
            # A traceback may keep the iterator alive until the exit, which would then wait for workers that
            # block its SIGTERM.
            results._shutdown_workers()
            for worker in results._workers:
                worker.kill()
