"""Finds the scans of a source, among the maps, labels and results that may lie with them."""

import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from recon.defaults import READ_OPTIONS
from recon.errors import ReconError, summarise
from recon.files.sources import find_all, outside_of
from recon.formats import fastmri, foreign, hdf5, outside
from recon.formats.kinds import SUFFIXES, identify
from recon.formats.options import ReadOptions
from recon.formats.public import cmrxrecon, skm_tea
from recon.formats.raw import bruker_file
from recon.provenance import ledger

# An HDF5 file that holds nothing but these is no scan.
BESIDE_SCANS = {*fastmri.MAP_NAMES, *hdf5.LABEL_NAMES, "reconstruction", "error", "error_bound", "uncertainty"}


def scans_in(
    sources: Sequence[str], options: ReadOptions, others: Iterable[str | Path] = (), suffixes: tuple[str, ...] = ()
) -> dict[str, Path]:
    """The files by name. `others` are files and folders that the user has named for another purpose."""
    for source in sources:
        foreign.refuse_philips_list(Path(source).expanduser())
    suffixes = (*SUFFIXES, *outside.suffixes(options.reader), *suffixes)
    files = find_all(
        sources,
        suffixes,
        sift=partial(_scans_among, [*others, options.trajectory]),
        lists={".json": skm_tea.read_split},
    )
    return {name: path for name, path in files.items() if not cmrxrecon.is_mask_file(path)} or files


def find_scans(sources: Sequence[str], options: ReadOptions, others: Iterable[str | Path] = ()) -> dict[str, Path]:
    """`scans_in`, for a tool. It refuses an option that none of the files takes."""
    files = scans_in(sources, options, others)
    kinds = _formats_of(files.values(), options) if options.unused_by(set()) else set()
    for name in options.unused_by(kinds) if kinds else ():
        raise ReconError(
            f"{summarise(map(str, files.values()))}: {options.as_flag(name)} does not apply to the "
            f"format {' or '.join(sorted(kinds))}; it is for {', '.join(READ_OPTIONS[name].formats)}"
        )
    return files


def _formats_of(paths: Iterable[Path], options: ReadOptions) -> set[str]:
    kinds = set()
    for path in paths:
        with suppress(ReconError, OSError):  # A bad file is reported when its turn comes.
            kinds.add(identify(path, options))
    return kinds


def _scans_among(others: list[str | Path], files: list[Path]) -> list[Path]:
    """Where a step would leave nothing, it keeps all, so that opening them tells what they are."""
    files = outside_of(others, files)
    files = [file for file in files if not bruker_file.is_stray(file)] or files
    files = ledger.without_outputs(files) or files
    if len({file.parent for file in files}) > 1:
        no_scans = {os.path.realpath(each) for file in files for each in _no_scans_around(file)}
        files = [file for file in files if os.path.realpath(file) not in no_scans] or files
    return files


def _no_scans_around(path: Path) -> list[Path]:
    """The file itself if it holds no scan, and those in other folders that hold a part of its scan."""
    if path.suffix.lower() in (".h5", ".hdf5"):
        with suppress(ReconError), hdf5.opened(path) as file:
            names = {name.lower() for name in file}
            if names and names <= BESIDE_SCANS:
                return [path]
            return [part for part in file.linked_files() if part.resolve().parent != path.resolve().parent]
    return []
