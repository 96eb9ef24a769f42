"""The two containers of ISMRMRD data: groups in an HDF5 file, and a stream of messages."""

import ctypes
import math
import re
import struct
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import h5py
import numpy as np

from recon.errors import ReconError, suggest, summarise
from recon.formats import hdf5, xml_header
from recon.formats.options import ReadOptions, chosen_measurement
from recon.formats.scans import check_allocation
from recon.formats.xml_header import XmlHeader
from recon.runtime.progress import counted

RECORD_SAMPLES = 100  # In memory, even an empty acquisition is about as large as so many samples.
RECORDS_AT_ONCE = 64  # One read for each would take many times as long.
HOLDS_IMAGES = "holds images that are already reconstructed, and no raw data"
NO_TRAJECTORY = np.zeros(0, np.float32)

# The messages of a stream.
CONFIG_FILE, CONFIG_TEXT, HEADER, CLOSE, TEXT = range(1, 6)
ACQUISITION = 1008
IMAGE = 1022
WAVEFORM = 1026
CONFIG_FILE_BYTES = 1024
PIXEL_BYTES = {1: 2, 2: 2, 3: 4, 4: 4, 5: 4, 6: 8, 7: 8, 8: 16}  # by an image's data type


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


def is_stream(start: bytes) -> bool:
    """`start` reaches past the name of a config file. A stream opens with its header, or with a config before it."""
    kind = int.from_bytes(start[:2], "little")
    if kind == CONFIG_FILE:
        return is_stream(start[2 + CONFIG_FILE_BYTES :])
    return kind in (CONFIG_TEXT, HEADER, TEXT) and start[6:].lstrip()[:1] in (b"<", b"{")


class _Stream:
    """The library's own reader is left aside: it trusts the sizes, and refuses headers that scanners do write."""

    def __init__(self, file: BinaryIO, size: int) -> None:
        self.file = file
        self.size = size

    def read(self, length: int) -> bytes:
        if length > self.size - self.file.tell():
            raise ReconError("truncated or damaged; copy it again")
        return self.file.read(length)

    def number(self, layout: str) -> int:
        return struct.unpack(layout, self.read(struct.calcsize(layout)))[0]

    def head(self, structure: Any) -> Any:
        return structure.from_buffer_copy(self.read(ctypes.sizeof(structure)))

    def floats(self, count: int) -> np.ndarray:
        return np.frombuffer(self.read(4 * count), "<f4")

    def skip(self, kind: int) -> None:
        import ismrmrd  # It is slow to import.

        if kind == CONFIG_FILE:
            self.read(CONFIG_FILE_BYTES)
        elif kind in (CONFIG_TEXT, TEXT):
            self.read(self.number("<I"))
        elif kind == WAVEFORM:
            head = self.head(ismrmrd.WaveformHeader)
            self.read(4 * head.channels * head.number_of_samples)
        elif kind == IMAGE:
            head = self.head(ismrmrd.ImageHeader)
            self.read(self.number("<Q"))
            self.read(math.prod(head.matrix_size) * head.channels * PIXEL_BYTES.get(head.data_type, 0))
        else:
            raise ReconError(f"damaged, or of a later version: its stream has a message of the unknown kind {kind}")


def read_stream(path: Path, options: ReadOptions) -> Content:
    import ismrmrd  # It is slow to import.

    chosen_measurement(1, options.measurement)
    header = XmlHeader(b"")
    heads, trajectories, offsets, sizes = [], [], [], []
    has_images = False
    with path.open("rb") as file:
        stream = _Stream(file, path.stat().st_size)
        while file.tell() < stream.size and (kind := stream.number("<H")) != CLOSE:
            if kind == HEADER:
                length = stream.number("<I")
                xml_header.check_length(length)
                header = XmlHeader(stream.read(length))
            elif kind == ACQUISITION:
                head = stream.head(ismrmrd.AcquisitionHeader)
                heads.append(bytes(head))
                trajectories.append(stream.floats(head.number_of_samples * head.trajectory_dimensions))
                offsets.append(file.tell())
                sizes.append(len(stream.floats(2 * head.number_of_samples * head.active_channels)))
            else:
                has_images |= kind == IMAGE
                stream.skip(kind)
    if has_images and not heads:
        raise ReconError(HOLDS_IMAGES)
    table = np.frombuffer(b"".join(heads), ismrmrd.hdf5.acquisition_header_dtype)
    warnings = () if kind == CLOSE else ("its stream ends without a closing message, so lines may be missing",)
    read_samples = partial(_samples_in_stream, path, offsets, sizes)
    return Content(header, Acquisitions(table, trajectories, sizes, read_samples), warnings=warnings)


def _samples_in_stream(path: Path, offsets: list[int], sizes: list[int], indices: Sequence[int]) -> list[np.ndarray]:
    return [np.fromfile(path, "<f4", sizes[index], offset=offsets[index]) for index in indices]
