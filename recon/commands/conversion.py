"""Writes a data set in fastMRI's layout, a file at a time, and passes over those that are done."""

import json
import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import torch

from recon import distributed
from recon.commands.batch import Files, SliceCount, on_all_ranks, share_out
from recon.errors import ReconError
from recon.files.local import atomic, remove_partial_files_of, scratch
from recon.files.sources import output_names
from recon.formats import fastmri, hdf5, persons
from recon.formats.sameness import holds_the_same
from recon.provenance import people
from recon.provenance.ledger import Outputs
from recon.provenance.stamps import stamp
from recon.runtime.logs import say
from recon.runtime.progress import counted
from recon.runtime.team import Team
from recon.structures import Slice, Volume

OTHER_FILE = "{} exists, but was not made from it {}; remove it or use another folder"


@dataclass(frozen=True)
class Content:
    """What one file is to hold."""

    volume: Volume
    make_slice: Callable[[int], tuple[Slice, np.ndarray | None]]  # with its maps
    labels: np.ndarray | None


@dataclass(frozen=True)
class Recipe:
    """How each file of a data set is made."""

    content_of: Callable[[Path, str], Content]  # from its source and its name
    options: dict[str, object]
    files_of: Callable[[Path, str], list[Path]]  # all that this reads
    count_slices: SliceCount
    definitions: Sequence[Any] = ()  # the user's own code in it


def convert(files: Files, output: Path, recipe: Recipe, rule: people.Rule) -> None:
    """It never replaces a file. One that is there must be what the recipe gives, and is otherwise refused."""
    destinations = {name: output / relative for name, relative in output_names(files).items()}
    inputs = {path.resolve() for path in files.values()}
    if any(path.resolve() in inputs for path in destinations.values()):
        raise ReconError(f"{output}: holds the input files, which would be overwritten; choose another folder")

    def outputs_of(name: str) -> Outputs:
        options = {**recipe.options, "name": name, "person": rule}
        own_stamp = stamp(options, recipe.files_of(files[name], name), definitions=recipe.definitions)
        return Outputs([destinations[name]], own_stamp, scan=files[name], are_scans=True)

    def remaining() -> Files:
        done = {name for name in files if destinations[name].exists() and outputs_of(name).are_current}
        for name in sorted(done):
            say(f"{destinations[name]}: already there")
        return {name: path for name, path in files.items() if name not in done}

    def convert_file(name: str, path: Path, team: Team) -> str:
        destination = destinations[name]
        if not path.is_file():
            raise ReconError("no such file")
        if os.path.exists(destination) and not _has_options(destination, recipe.options):
            raise ReconError(OTHER_FILE.format(destination, "with these options"))
        to_write = outputs_of(name)
        content = recipe.content_of(path, name)
        content = replace(content, volume=persons.with_person(content.volume, rule))
        slices = counted(team.map(content.make_slice, content.volume.slices), name, content.volume.slices, "slice")
        if not team.leads:
            list(slices)  # They all go to the leader.
            return ""
        return f"{destination}: {_store(to_write, partial(_write, content, slices, recipe.options))}"

    with on_all_ranks(torch.device("cpu")):
        distributed.check_shared(output)
        share_out(distributed.on_main(remaining), convert_file, recipe.count_slices)


def _store(outputs: Outputs, write: Callable[[Path], None]) -> str:
    """A file that another version made, or whose note is lost, is compared with a new one."""
    (destination,) = outputs.paths
    with outputs.locked():
        remove_partial_files_of(destination)
        is_there = os.path.exists(destination)
        with (scratch if is_there else atomic)(destination) as new:
            write(new)
            if is_there and not holds_the_same(destination, new):
                raise ReconError(OTHER_FILE.format(destination, "as it is now"))
        outputs.adopt()
    return "already there" if is_there else "written"


def _has_options(path: Path, options: dict[str, object]) -> bool:
    """This tells at once of most mistakes."""
    with suppress(OSError, KeyError, ValueError, TypeError), h5py.File(path, "r") as file:
        return json.loads(json.dumps(options)).items() <= json.loads(file.attrs[fastmri.RECIPE]).items()
    return False


def _write(
    content: Content, slices: Iterable[tuple[Slice, np.ndarray | None]], options: dict[str, object], path: Path
) -> None:
    with h5py.File(path, "w") as file:
        fastmri.write_volume(file, content.volume, slices)
        if content.labels is not None:
            file.create_dataset(hdf5.LABEL_NAMES[0], data=content.labels, compression="gzip")
        file.attrs[fastmri.RECIPE] = json.dumps(options)
