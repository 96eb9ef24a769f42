"""`recon prepare split`: lists of files for training, validation and test, which share no person."""

import argparse
import os
import re
from collections import defaultdict
from pathlib import Path

import h5py

from recon.datasets import people
from recon.errors import ReconError, about, printable
from recon.files.local import write_bytes
from recon.files.sources import find_files
from recon.formats import hdf5, nifti, opening
from recon.formats.options import ReadOptions
from recon.runtime.digests import digest

LISTS = ("train.txt", "val.txt", "test.txt")
UNLISTABLE = re.compile(r"[\\\x00-\x1f\x85\u2028\u2029\ud800-\udfff]")  # A list is UTF-8, and takes \ for /.


def split(args: argparse.Namespace) -> None:
    files = opening.without_masks(find_files(args.source, (*opening.suffixes(ReadOptions()), *nifti.SUFFIXES)))
    by_person = defaultdict(list)
    for name, path in files.items():
        with about(path):
            by_person[_person(name, path, args)].append(_line(path, args.output))

    # The order depends on the seed and the people alone: not on the file system, nor on a library's generator.
    order = sorted(by_person, key=lambda person: digest(args.seed, person))
    lists = {}
    for name, count in zip(LISTS, apportion(len(order), args.shares), strict=True):
        chosen, order = order[:count], order[count:]
        lists[args.output / name] = count, sorted(line for person in chosen for line in by_person[person])

    for path, (_, lines) in lists.items():
        if path.exists() and path.read_bytes() != "".join(lines).encode():
            raise ReconError(f"{path}: holds another split, which runs may rest on; remove it or use another folder")
    for path, (count, lines) in lists.items():
        if lines:
            write_bytes(path, "".join(lines).encode())
            print(printable(f"{path}: {len(lines)} file(s) of {count} {'person' if count == 1 else 'people'}"))


def apportion(total: int, shares: list[float]) -> list[int]:
    """Whole numbers near these proportions, with at least one for each share that is not zero."""
    counts = [int(share > 0) for share in shares]
    if not any(counts):
        raise ReconError("--shares are all zero")
    if total < sum(counts):
        raise ReconError(
            f"the files are of {total} {'person' if total == 1 else 'people'}, too few for {sum(counts)} lists"
        )
    wanted = [total * share / sum(shares) for share in shares]
    for _ in range(total - sum(counts)):
        counts[max(range(len(counts)), key=lambda place: wanted[place] - counts[place])] += 1
    return counts


def _person(name: str, path: Path, args: argparse.Namespace) -> str:
    if not path.is_file():
        raise ReconError("no such file")
    if args.by_file:
        return name
    if args.pattern:
        return people.by_pattern(people.compiled(args.pattern), path)
    person = ""
    if h5py.is_hdf5(path):
        with hdf5.opened(path) as file:
            person = hdf5.person(file, args.attribute)
    if not person:
        raise ReconError(f"has no attribute {args.attribute} that tells a person; give --pattern, or else --by-file")
    return person


def _line(path: Path, folder: Path) -> str:
    """Relative to the list, so that the two can move together. The system follows links before it goes up from one."""
    relative = os.path.relpath(path.parent.resolve() / path.name, folder.resolve())
    if UNLISTABLE.search(relative):
        raise ReconError("has a backslash, a control character or no UTF-8 in its path, so no list can name it")
    return f"{relative}\n" if relative.startswith("../") else f"./{relative}\n"
