"""Which labels are of which scan. Names are compared from the end, so folders count wherever the labels give them."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path, PurePosixPath
from typing import TypeVar

from recon.errors import ReconError, summarise

DATA_SUFFIX = re.compile(r"\.(h5|hdf5|dat|mrd|ismrmrd|mat|npy|npz|cfl|nii|nii\.gz)$", re.IGNORECASE)

Parts = tuple[str, ...]
T = TypeVar("T")


def parts_of(name: str) -> Parts:
    """The folders and the name without its suffix, as written on any system."""
    return PurePosixPath(DATA_SUFFIX.sub("", name.replace("\\", "/"))).parts


@dataclass(frozen=True)
class Claim:
    """A label file, or a name in a table, with the scan that it names."""

    label: str  # for messages, and to look the labels up
    named: Parts
    above: Parts = ()  # the folders of a label file above those that it names, which only break ties

    def agreement(self, scan: Parts) -> int:
        pairs = zip(reversed((*self.above, *self.named)), reversed(scan), strict=False)
        return len(list(takewhile(lambda pair: pair[0].lower() == pair[1].lower(), pairs)))

    def fits(self, scan: Parts) -> bool:
        """An absolute path may be from before the data moved, so the scan's own folder is enough of it."""
        is_absolute = self.named[0] == "/" or self.named[0].endswith(":")
        folders = [part for part in self.named if part != ".."]
        return self.agreement(scan) >= (2 if is_absolute else min(len(folders), len(scan)))

    def is_of_another(self, scan: Path) -> bool:
        """Whether the scan that it names lies on the disk, near this one."""
        name = Path(*self.named[:-1], scan.name)
        return any(os.path.isfile(folder / name) for folder in Path(os.path.abspath(scan)).parents)


def matched(claims: Iterable[Claim], scans: Iterable[Path]) -> dict[Path, str]:
    """The label of each scan that has one. Where that could be another scan's, it refuses."""
    by_name = defaultdict(list)
    for claim in claims:
        by_name[claim.named[-1].lower()].append(claim)
    parts = {scan: parts_of(os.path.abspath(scan)) for scan in scans}

    takers: dict[Claim, list[Path]] = defaultdict(list)
    for scan, own in parts.items():
        fitting = [claim for claim in by_name[own[-1].lower()] if claim.fits(own)]
        best = _best({claim: claim.agreement(own) for claim in fitting})
        if len(best) > 1:
            raise ReconError(f"{summarise(claim.label for claim in best)} could all be the labels of {scan}; keep one")
        for claim in best:
            takers[claim].append(scan)

    found: dict[Path, str] = {}
    for claim, candidates in takers.items():
        owners = _best({scan: claim.agreement(parts[scan]) for scan in candidates})
        if len(set(map(os.path.realpath, owners))) > 1:
            raise ReconError(
                f"{claim.label} would serve several scans ({summarise(map(str, owners))}); "
                "give the labels the folders that their scans have"
            )
        found |= dict.fromkeys(owners, claim.label)

    taken = set(found.values())
    for scan in parts.keys() - found.keys():
        for claim in by_name[parts[scan][-1].lower()]:
            if claim.label not in taken and not claim.is_of_another(scan):
                raise ReconError(
                    f"{claim.label} has the name of {scan}, but another folder, so it may be of another scan; "
                    "if it is of this one, give it this one's folder or none"
                )
    return found


def _best(scores: Mapping[T, int]) -> list[T]:
    highest = max(scores.values(), default=0)
    return [each for each, score in scores.items() if score == highest]


def in_table(names: Iterable[str], scans: Iterable[Path]) -> dict[Path, str]:
    return matched([Claim(name, parts_of(name)) for name in names], scans)
