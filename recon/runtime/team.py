"""The ranks that work on the slices of one file together. Mostly that is one rank alone."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar

from recon import distributed
from recon.errors import ReconError, first_line

T = TypeVar("T")


@dataclass
class Team:
    """Each of its ranks must make the same calls, inside `together`. The first one leads, and gets the results."""

    rank: int = 0
    size: int = 1
    _all_know_of_fault: bool = False

    @classmethod
    def of_all_ranks(cls) -> "Team":
        return cls(distributed.rank(), distributed.world_size())

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def share(self, count: int) -> range:
        """This rank's run of this many slices. The leader's is never empty."""
        start, stop = (-(-count * rank // self.size) for rank in (self.rank, self.rank + 1))
        return range(start, stop)

    def collect(self, item: T) -> list[T]:
        """Every rank's item for the leader, and nothing for the others."""
        self._meet()
        return distributed.collect(item) if self.size > 1 else [item]

    def map(self, function: Callable[[int], T], count: int) -> Iterator[T]:
        """The leader gets `function(index)` for each index in turn. The others get nothing, but must iterate too."""
        for first in range(0, count, self.size):
            index = first + self.rank
            for results in self.collect([function(index)] if index < count else []):
                yield from results

    @contextmanager
    def together(self) -> Iterator[None]:
        """A fault of one rank ends the block on all, wherever they next wait for each other."""
        try:
            yield
            self._meet()
        except Exception as error:
            if self.size > 1 and not self._all_know_of_fault:
                distributed.gather(str(error) if isinstance(error, ReconError) else first_line(error))
            raise

    def _meet(self) -> None:
        faults = distributed.gather(None) if self.size > 1 else []
        if fault := next(filter(None, faults), None):
            self._all_know_of_fault = True
            raise ReconError(fault)
