"""The loop over files that the tools share, on one process or on all that torchrun started."""

import argparse
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path

import torch

from recon import distributed
from recon.config import keywords
from recon.errors import OUT_OF_MEMORY, ReconError, about, first_line, is_out_of_memory, listed
from recon.formats import opening
from recon.formats.options import ReadOptions
from recon.loader import balance
from recon.runtime import logs
from recon.runtime.progress import progress
from recon.runtime.team import Team

Files = dict[str, Path]
SliceCount = Callable[[Path], int]
UNEVEN = 1.1  # The busiest rank may have this many times the mean of the bytes, before files are cut into slices.
LONGEST_WAIT_MINUTES = 7 * 24 * 60  # The ranks meet only at the end.


def read_options(args: argparse.Namespace) -> ReadOptions:
    return keywords.read_options({name: getattr(args, name) for name in keywords.READ_KEYWORDS})


def for_each(files: Files, work: Callable[[str, Path], str]) -> None:
    """Works through the files and prints what `work` says of each. The faults are raised together at the end."""
    _raise(list(_faults_of(files, work, is_alone=len(files) == 1).values()))


@contextmanager
def on_all_ranks(device: torch.device) -> Iterator[None]:
    with distributed.process_group(device, "gloo", LONGEST_WAIT_MINUTES):
        yield


def share_out(files: Files, work: Callable[[str, Path, Team], str], count_slices: SliceCount) -> None:
    """Like `for_each`, inside `on_all_ranks`. Each rank takes whole files, and all share the slices of large ones."""
    joint, shares = distributed.on_main(partial(_plan, files, count_slices, distributed.world_size()))

    def alone(name: str, path: Path) -> str:
        return work(name, path, Team())

    def jointly(name: str, path: Path) -> str:
        team = Team.of_all_ranks()
        with team.together():
            return work(name, path, team)

    with nullcontext() if distributed.is_main() else logs.silenced():
        faults = _faults_of({name: files[name] for name in joint}, jointly, is_alone=len(files) == 1)
    faults |= _faults_of({name: files[name] for name in shares[distributed.rank()]}, alone, is_alone=len(files) == 1)
    for theirs in distributed.gather(faults):
        faults = theirs | faults
    _raise([faults[name] for name in files if name in faults])


def slices_of(path: Path, options: ReadOptions) -> int:
    return opening.open_volume(path, path.name, options).slices


def _plan(files: Files, count_slices: SliceCount, ranks: int) -> tuple[list[str], list[list[str]]]:
    """The files for all ranks together, and each rank's own. The largest are shared until the rest come out even."""
    sizes = {name: os.path.getsize(path) if os.path.isfile(path) else 0 for name, path in files.items()}
    allowed_excess = (UNEVEN - 1) * sum(sizes.values()) / ranks
    joint: list[str] = []
    while True:
        names = list(sizes)
        shares = [[names[place] for place in share] for share in balance(list(sizes.values()), ranks)]
        loads = [sum(sizes[name] for name in share) for share in shares]
        if max(loads) - sum(loads) / ranks <= allowed_excess:
            return joint, shares
        largest = max(sizes, key=sizes.__getitem__)
        if not _has_several_slices(files[largest], count_slices):
            return joint, shares
        joint.append(largest)
        del sizes[largest]


def _has_several_slices(path: Path, count_slices: SliceCount) -> bool:
    with suppress(Exception):  # A fault shows again in the file's turn.
        return count_slices(path) > 1
    return False


def _faults_of(files: Files, work: Callable[[str, Path], str], is_alone: bool) -> dict[str, str]:
    """Only a file that was given alone gets the traceback of a fault in the code."""
    faults = {}
    with logs.telling_progress(), progress("the batch", len(files), "file") as advance:
        for name, path in files.items():
            try:
                with about(path):
                    logs.say(work(name, path))
            except ReconError as error:
                faults[name] = str(error)
            except BrokenPipeError:  # Nobody reads the output any more.
                raise
            except Exception as error:
                if is_alone:
                    raise
                faults[name] = f"{path}: {_unexpected(error)}"
            advance(1)
    return faults


def _raise(faults: list[str]) -> None:
    if faults:
        raise ReconError(faults[0] if len(faults) == 1 else listed(f"{len(faults)} bad files:", faults))


def _unexpected(error: Exception) -> str:
    if is_out_of_memory(error):
        return OUT_OF_MEMORY
    return f"{type(error).__name__}: {first_line(error)}; give this file alone to see the traceback"
