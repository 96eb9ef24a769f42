"""Writes a data set in fastMRI's layout, a file at a time, and passes over those that are done."""

import json
import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import h5py
import numpy as np
import torch

from recon import distributed
from recon.commands.batch import Files, SliceCount, on_all_ranks, share_out
from recon.datasets.labels import volumes as label_volumes
from recon.errors import ReconError
from recon.files.local import atomic, remove_partial_files
from recon.files.sources import output_names
from recon.formats import fastmri
from recon.runtime.logs import say
from recon.runtime.progress import counted
from recon.runtime.team import Team
from recon.structures import Slice, Volume


@dataclass(frozen=True)
class Content:
    """What one file is to hold."""

    volume: Volume
    make_slice: Callable[[int], tuple[Slice, np.ndarray | None]]  # with its maps
    labels: np.ndarray | None


def convert(
    files: Files,
    output: Path,
    content_of: Callable[[Path, str], Content],
    recipe: dict[str, object],
    count_slices: SliceCount,
) -> None:
    """Each output keeps the `recipe`, by which a later call knows that it is done."""
    destinations = {name: output / relative for name, relative in output_names(files).items()}
    inputs = {path.resolve() for path in files.values()}
    if any(path.resolve() in inputs for path in destinations.values()):
        raise ReconError(f"{output}: holds the input files, which would be overwritten; choose another folder")

    def stamp(path: Path) -> str:
        return json.dumps({**recipe, "source_bytes": path.stat().st_size})

    def remaining() -> Files:
        remove_partial_files(output)
        done = {name for name, path in files.items() if path.is_file() and _stamp_of(destinations[name]) == stamp(path)}
        for name in sorted(done):
            say(f"{destinations[name]}: already there")
        return {name: path for name, path in files.items() if name not in done}

    def convert_file(name: str, path: Path, team: Team) -> str:
        destination = destinations[name]
        if not path.is_file():
            raise ReconError("no such file")
        if os.path.exists(destination):
            raise ReconError(
                f"{destination} exists, but was not made from it with these options; remove it or use another folder"
            )
        _write(destination, content_of(path, name), stamp(path), team)
        return f"{destination}: written" if team.leads else ""

    with on_all_ranks(torch.device("cpu")):
        share_out(distributed.on_main(remaining), convert_file, count_slices)


def _stamp_of(path: Path) -> str | None:
    with suppress(OSError), h5py.File(path, "r") as file:
        return file.attrs.get(fastmri.RECIPE)
    return None


def _write(path: Path, content: Content, stamp: str, team: Team) -> None:
    volume = content.volume
    slices = counted(team.map(content.make_slice, volume.slices), volume.name, volume.slices, "slice")
    if not team.leads:
        list(slices)  # They all go to the leader.
        return
    with atomic(path) as partial_file, h5py.File(partial_file, "w") as file:
        fastmri.write_volume(file, volume, slices)
        if content.labels is not None:
            file.create_dataset(label_volumes.DATASETS[0], data=content.labels, compression="gzip")
        file.attrs[fastmri.RECIPE] = stamp
