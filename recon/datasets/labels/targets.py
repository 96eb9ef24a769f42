"""Gives volumes the labels of a task, from their own files, from label volumes, from a table or from the simulator."""

import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from recon.datasets.labels import findings, matching, tables, volumes
from recon.errors import ReconError, about, suggest
from recon.files import storage
from recon.physics.cropping import centre, cut
from recon.provenance import contents
from recon.simulation.phantom import Tissue
from recon.structures import Volume
from recon.structures.tasks import SEGMENTATION, UNKNOWN

Reader = Callable[[int], np.ndarray]
Labels = tuple[Reader, str] | None  # with a hash of them; None for a volume without any
Map = Callable[[Callable[[Any], Labels], Sequence[Any]], list[Labels]]


def with_labels(
    scans: Sequence[Volume], task: str, classes: Sequence[str], source: str, unlisted_is_first: bool, shared_map: Map
) -> list[Volume]:
    """`unlisted_is_first` gives a scan that a table does not name the first class, and not no labels."""
    if tables.is_table(source):
        if task == SEGMENTATION:
            raise ReconError("a table gives classes, but no segmentation; name a folder of label volumes")
        found = _from_table(scans, classes, source, unlisted_is_first)
    else:
        paths = {} if source.lower() == volumes.OWN else volumes.find(source, [scan.place for scan in scans])
        found = shared_map(partial(_from_pixels, task, classes, source, paths), scans)
    return [
        scan.with_reader(labels={**scan.reader.labels, task: labels[0]}).with_origin(
            labels_stamp=scan.origin.labels_stamp + labels[1]
        )
        if labels
        else scan
        for scan, labels in zip(scans, found, strict=True)
    ]


def _from_table(scans: Sequence[Volume], classes: Sequence[str], source: str, unlisted_is_first: bool) -> list[Labels]:
    path = storage.local(source)
    table = findings.read(path, classes)
    has_places = any(finding.box for of_scan in table.values() for finding in of_scan)
    with about(path):
        names = matching.in_table(table, [scan.place for scan in scans])

    def labels_of(scan: Volume) -> Labels:
        if scan.place not in names and not unlisted_is_first:
            return None
        own = table[names[scan.place]] if scan.place in names else []
        with about(f"{path}, for {scan.name}"):
            return findings.Findings.of(scan, own, len(classes) - 1, has_places), findings.stamp_of(own)

    return list(map(labels_of, scans))


def _from_pixels(task: str, classes: Sequence[str], source: str, paths: dict[Path, Path], scan: Volume) -> Labels:
    is_own = source.lower() == volumes.OWN
    path = scan.path if is_own and volumes.has_own(scan.path) else paths.get(scan.place)
    read: Reader
    if path:
        read = Packed.of(path, scan, len(classes))
    elif is_own and scan.reader.tissues:
        read = partial(_renumbered, scan.reader.tissues, _numbers_of_tissues(classes))
    else:
        return None
    reader = read if task == SEGMENTATION else partial(_as_flags, read, len(classes))
    return reader, contents.of_file(path) if path else "own"


@dataclass(frozen=True)
class Packed:
    """A label volume, checked once and kept compressed. A slice of a .nii.gz could not be read without the others."""

    slices: list[bytes]
    shape: tuple[int, ...]  # of a slice
    plane: tuple[int, int]

    @staticmethod
    def of(path: Path, scan: Volume, classes: int) -> "Packed":
        labels = volumes.read(path, scan)
        if labels.max() >= classes:
            raise ReconError(
                f"{path}: has the label {int(labels.max())}, but the classes are named only from 0 to {classes - 1}"
            )
        return Packed([zlib.compress(each.astype(np.uint8).tobytes()) for each in labels], labels.shape[1:], scan.plane)

    def __call__(self, index: int) -> np.ndarray:
        labels = np.full((self.shape[0], *self.plane), UNKNOWN, np.int16)
        known = np.frombuffer(zlib.decompress(self.slices[index]), np.uint8).reshape(self.shape)
        cut(labels, centre(self.plane, self.shape))[:] = known
        return labels


def _numbers_of_tissues(classes: Sequence[str]) -> np.ndarray:
    """The simulator's tissues go by their names. Those that are not among the classes count as the first."""
    tissues = [tissue.name.lower() for tissue in Tissue]
    numbers = np.zeros(len(tissues), np.int16)
    for number, name in enumerate(classes[1:], 1):
        if name.lower() not in tissues:
            raise ReconError(f"the simulator has no tissue {name!r}; {suggest(name, tissues)}")
        numbers[tissues.index(name.lower())] = number
    return numbers


def _renumbered(read: Reader, numbers: np.ndarray, index: int) -> np.ndarray:
    return numbers[read(index)]


def _as_flags(read: Reader, classes: int, index: int) -> np.ndarray:
    return read(index) == np.arange(1, classes)[:, None, None, None]
