"""Tables that give the classes of scans or of their slices, with or without boxes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from recon.datasets.labels import boxes, tables
from recon.errors import ReconError, about, suggest, summarise
from recon.physics.cropping import centre, cut
from recon.runtime.digests import digest
from recon.runtime.logs import logger
from recon.structures import Volume

WHOLE_STUDY = ("yes", "y", "true", "1")  # in fastMRI+'s column study_level


@dataclass(frozen=True)
class Finding:
    line: int  # of the table
    flag: int  # the number of its class less one, for the first class stands for no finding
    slice: int | None  # None for all
    box: boxes.Box | None


def read(path: Path, classes: Sequence[str]) -> dict[str, list[Finding]]:
    """By the table's key of each scan. A row of another class only tells that somebody has looked at the scan."""
    numbers = {name.casefold(): number for number, name in enumerate(classes)}
    findings: dict[str, list[Finding]] = {}
    labels = {}
    with about(path):
        for line, row in tables.rows(path, ("file", "label"), optional=("slice", "study_level", *boxes.PLACE)):
            of_scan = findings.setdefault(row["file"], [])
            labels[row["label"].casefold()] = row["label"]
            if number := numbers.get(row["label"].casefold()):
                is_whole = tables.is_blank(row["slice"]) or row["study_level"].lower() in WHOLE_STUDY
                index = None if is_whole else tables.whole_number(line, row, "slice", least=0)
                of_scan.append(Finding(line, number - 1, index, box=None if is_whole else boxes.box_of(line, row)))
        for name in classes[1:]:
            if name.casefold() not in labels:
                raise ReconError(f"has no row of the class {name!r}; {suggest(name, labels.values())}")
    if others := [label for key, label in labels.items() if key not in numbers and not tables.is_blank(key)]:
        logger.warning("%s: %s are not among the classes, and count as %s", path, summarise(others), classes[0])
    return findings


def stamp_of(findings: Sequence[Finding]) -> str:
    """It stays the same when the table's rows are sorted, or others are added."""
    places = (each.box and replace(each.box, line=0) for each in findings)
    return digest(sorted(repr((each.flag, each.slice, box)) for each, box in zip(findings, places, strict=True)))


@dataclass(frozen=True)
class Findings:
    """Reads a slice's flags for all classes but the first. Where the table has boxes, they are flags for each pixel."""

    findings: Sequence[Finding]
    flags: int
    has_places: bool
    slices: int
    crop: tuple[int, int]
    plane: tuple[int, int]

    @staticmethod
    def of(volume: Volume, findings: Sequence[Finding], flags: int, has_places: bool) -> "Findings":
        for finding in findings:
            if finding.box:
                finding.box.window(volume.slices, *volume.crop)
            elif (finding.slice or 0) >= volume.slices:
                raise ReconError(f"line {finding.line} is of slice {finding.slice}, but there are {volume.slices}")
        return Findings(findings, flags, has_places, volume.slices, volume.crop, volume.plane)

    def __call__(self, index: int) -> np.ndarray:
        flags = np.zeros((self.flags, 1, *self.plane) if self.has_places else self.flags, bool)
        for finding in self.findings:
            if finding.slice not in (None, index):
                continue
            if finding.box:
                image = cut(flags[finding.flag], centre(self.plane, self.crop))
                cut(image, finding.box.window(self.slices, *self.crop))[:] = True
            else:
                flags[finding.flag] = True
        return flags
