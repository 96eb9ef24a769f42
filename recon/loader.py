"""Decides which rank reads which slices, and reads them ahead in worker processes."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from functools import partial

import numpy as np
import torch

from recon import distributed
from recon.errors import summarise
from recon.hardware import devices
from recon.runtime import stopping
from recon.runtime.arena import Arena
from recon.runtime.digests import derive_seed
from recon.runtime.workers import Pool, ReadBatch
from recon.structures import Sample, Volume

Index = tuple[int, int]  # a volume's place in its data set, and a slice
Read = Callable[[Volume, int], Sample]


def global_batches(volumes: Sequence[Volume], batch_size: int, seed: int, epoch: int) -> list[list[Index]]:
    """An epoch's batches, which hold every slice once. They do not depend on the number of processes."""
    slices = [(number, index) for number, volume in enumerate(volumes) for index in range(volume.slices)]
    rng = np.random.RandomState(derive_seed(seed, epoch, "order"))  # The legacy generator is the same in every NumPy.
    order = rng.permutation(len(slices))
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


@contextmanager
def reading(
    read: Read, volumes: Sequence[Volume], batches: Sequence[Sequence[Index]], workers: int, device: torch.device
) -> Iterator[Iterator[list[Sample]]]:
    """The samples of each batch in turn, each valid until the next is asked for. The workers end with the block.

    They end early if the job is asked to stop while a batch is long in coming.
    """
    read_batch = partial(_read_batch, read, volumes, batches)

    def describe(number: int) -> str:
        return summarise(volumes[place].label(index) for place, index in batches[number])

    with closing(Pool(read_batch, len(batches), describe, pin=devices.is_accelerator(device))) as pool:
        pool.start(min(workers, len(batches)))
        yield _until_interrupted(pool.batches() if pool.workers else _read_here(read_batch, len(batches)))


def _read_batch(read: Read, volumes: Sequence[Volume], batches: Sequence[Sequence[Index]], number: int) -> list[Sample]:
    return [read(volumes[place], index) for place, index in batches[number]]


def _read_here(read_batch: ReadBatch, count: int) -> Iterator[list[Sample]]:
    arena = Arena()
    for number in range(count):
        with arena.lending(), stopping.waiting():
            samples = read_batch(number)
        yield samples


def _until_interrupted(batches: Iterator[list[Sample]]) -> Iterator[list[Sample]]:
    with suppress(stopping.Interrupted):
        yield from batches
