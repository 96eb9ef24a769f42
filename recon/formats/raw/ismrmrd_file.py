"""The two containers of ISMRMRD data: groups in an HDF5 file, and a stream of messages."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from recon.errors import ReconError, suggest, summarise
from recon.formats import hdf5
from recon.formats.options import ReadOptions, chosen_measurement
from recon.formats.raw import mrd_stream
from recon.formats.raw.mrd_stream import Readout
from recon.formats.scans import check_allocation
from recon.formats.xml_header import XmlHeader
from recon.runtime.progress import counted

RECORD_SAMPLES = 100  # In memory, even an empty acquisition is about as large as this many samples.
RECORDS_AT_ONCE = 64  # One read for each would take many times as long.
HOLDS_IMAGES = "holds images that are already reconstructed, and no raw data"
NO_TRAJECTORY = np.zeros(0, np.float32)
UNCLOSED = "its stream ends without a closing message, so lines may be missing"


@dataclass
class Acquisitions:
    heads: np.ndarray
    trajectories: Any  # for each, float32 [sample × dimension]
    sizes: Sequence[int]  # how many floats the samples of each are
    read_samples: Callable[[Sequence[int]], Iterable[np.ndarray]]  # of those with these indices: [coil × sample × 2]


@dataclass
class Content:
    header: XmlHeader
    acquisitions: Acquisitions
    earlier: list[Acquisitions] = field(default_factory=list)  # the adjustments, which may hold the noise scan
    warnings: tuple[str, ...] = ()


def _holds_raw_data(group: object) -> bool:
    if not isinstance(group, hdf5.Group):
        return False
    data = group.readable(["data"]).get("data")
    return "xml" in group or (isinstance(data, h5py.Dataset) and "head" in (data.dtype.names or ()))


def _natural(name: str) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name)


def find_groups(file: hdf5.Group) -> dict[str, hdf5.Group]:
    """The measurements by name, in their order. One is usually `dataset`, and several are `dataset_1` and so on."""
    members = {**file.readable(file), "dataset": file.get("dataset")}
    return {name: members[name] for name in sorted(members, key=_natural) if _holds_raw_data(members[name])}


def _acquisitions(group: hdf5.Group, path: Path) -> Acquisitions:
    if "data" not in group and any(isinstance(member, hdf5.Group) for member in group.readable(group).values()):
        raise ReconError(HOLDS_IMAGES)
    table = hdf5.dataset(group, "data", "any")
    if table.ndim != 1 or not {"head", "traj", "data"} <= set(table.dtype.names or ()):
        raise ReconError("its data is not a table of acquisitions")
    check_allocation((len(table), RECORD_SAMPLES), path)
    heads = np.empty(len(table), table.dtype["head"])
    trajectories = []
    sizes = []
    starts = range(0, len(table), RECORDS_AT_ONCE)
    for start in counted(starts, f"indexing {path.name}", len(starts), "block"):
        records = table[start : start + RECORDS_AT_ONCE]  # HDF5 would read the other fields too, and leak them.
        heads[start : start + RECORDS_AT_ONCE] = records["head"]
        trajectories += [values if values.size else NO_TRAJECTORY for values in records["traj"]]
        sizes += [values.size for values in records["data"]]
    return Acquisitions(heads, trajectories, sizes, partial(_samples_in_table, Path(table.file.filename), table.name))


def _samples_in_table(path: Path, name: str, indices: Sequence[int]) -> Iterable[np.ndarray]:
    rising, places = np.unique(indices, return_inverse=True)
    with hdf5.reopened(path) as file:
        return file[name][rising.tolist()]["data"][places]


def read_hdf5(path: Path, options: ReadOptions) -> Content:
    with hdf5.opened(path) as file:
        groups = find_groups(file)
        names = list(groups)
        is_numbered = all(re.fullmatch(r"dataset_\d+", name) for name in names)
        warnings: tuple[str, ...] = ()
        if options.variable:
            name = options.variable.strip("/")
            if name not in groups:
                raise ReconError(f"has no ISMRMRD group {name!r} for --variable; {suggest(name, names)}")
        elif options.measurement or is_numbered:
            name = names[chosen_measurement(len(names), options.measurement)]
        else:
            scans = [name for name in names if "data" in groups[name]] or names
            name = "dataset" if "dataset" in scans else scans[0]
            if len(scans) > 1 and name != "dataset":
                warnings = (f"holds several scans ({summarise(scans)}); this is the first; choose with --measurement",)

        before = names[: names.index(name)] if is_numbered else []
        return Content(
            header=XmlHeader.in_dataset(hdf5.dataset(groups[name], "xml", "any")),
            acquisitions=_acquisitions(groups[name], path),
            earlier=[_acquisitions(groups[each], path) for each in before if "data" in groups[each]],
            warnings=warnings,
        )


def read_stream(path: Path, options: ReadOptions) -> Content:
    chosen_measurement(1, options.measurement)
    header = XmlHeader(b"")
    heads, trajectories, offsets, sizes = [], [], [], []
    kinds = set()
    with path.open("rb") as file:
        for kind, content in mrd_stream.messages(file.read):
            kinds.add(kind)
            if kind == mrd_stream.HEADER:
                header = content
            elif kind == mrd_stream.ACQUISITION:
                heads.append(content.head)
                trajectories.append(content.trajectory)
                offsets.append(file.tell() - content.samples.nbytes)
                sizes.append(len(content.samples))
    if mrd_stream.IMAGE in kinds and not heads:
        raise ReconError(HOLDS_IMAGES)
    acquisitions = Acquisitions(table_of(heads), trajectories, sizes, partial(_samples_in_stream, path, offsets, sizes))
    return Content(header, acquisitions, warnings=() if mrd_stream.CLOSE in kinds else (UNCLOSED,))


def table_of(heads: Iterable[np.void]) -> np.ndarray:
    import ismrmrd  # It is slow to import.

    return np.frombuffer(b"".join(head.tobytes() for head in heads), ismrmrd.hdf5.acquisition_header_dtype)


def in_memory(readouts: Sequence[Readout]) -> Acquisitions:
    return Acquisitions(
        heads=table_of(readout.head for readout in readouts),
        trajectories=[readout.trajectory for readout in readouts],
        sizes=[len(readout.samples) for readout in readouts],
        read_samples=lambda indices: [readouts[index].samples.copy() for index in indices],
    )


def _samples_in_stream(path: Path, offsets: list[int], sizes: list[int], indices: Sequence[int]) -> list[np.ndarray]:
    return [np.fromfile(path, "<f4", sizes[index], offset=offsets[index]) for index in indices]
