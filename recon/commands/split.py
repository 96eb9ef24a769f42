"""`recon prepare split`: lists of files for training, validation and test, which share no person."""

import argparse
import os
import re
from collections import defaultdict
from dataclasses import asdict
from pathlib import Path

from recon.errors import ReconError, about, printable
from recon.files.local import write_bytes, write_json
from recon.formats import nifti, opening, persons, search
from recon.formats.options import ReadOptions
from recon.options import PERSON_ATTRIBUTE
from recon.provenance import people
from recon.runtime.digests import digest

UNLISTABLE = re.compile(r"[\\\x00-\x1f\x85\u2028\u2029\ud800-\udfff]")  # A list is UTF-8, and takes \ for /.


def split(args: argparse.Namespace) -> None:
    files = search.scans_in([args.source], ReadOptions(), suffixes=nifti.SUFFIXES)
    rule = people.Rule(pattern=args.pattern) if args.pattern else people.Rule(attribute=args.attribute)
    by_person = defaultdict(list)
    for name, path in files.items():
        with about(path):
            if not path.is_file():
                raise ReconError("no such file")
            by_person[name if args.by_file else _person(path, rule)].append(_line(path, args.output))

    # The order depends on the seed and the people alone: not on the file system, nor on a library's generator.
    order = sorted(by_person, key=lambda person: digest(args.seed, person))
    lists = {}
    for name, count in zip(people.LISTS, apportion(len(order), args.shares), strict=True):
        chosen, order = order[:count], order[count:]
        lists[args.output / name] = count, sorted(line for person in chosen for line in by_person[person])

    for path, (_, lines) in lists.items():
        if path.exists() and path.read_bytes() != "".join(lines).encode():
            raise ReconError(f"{path}: holds another split, which runs may rest on; remove it or use another folder")
    _save_rule(people.Rule() if args.by_file or rule.attribute == PERSON_ATTRIBUTE else rule, args.output)
    for path, (count, lines) in lists.items():
        if lines:
            write_bytes(path, "".join(lines).encode())
            print(printable(f"{path}: {len(lines)} file(s) of {count} {'person' if count == 1 else 'people'}"))


def _save_rule(rule: people.Rule, folder: Path) -> None:
    """So that whatever reads the lists tells the people as the split did."""
    saved = people.Rule.of_source(str(folder / people.LISTS[0]))
    if rule != saved:
        write_json(folder / people.RULE_FILE, asdict(rule))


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


def _person(path: Path, rule: people.Rule) -> str:
    """A hash that orders the people."""
    if identifier := persons.identifier_of(path, rule):
        return digest(identifier)
    is_scan = not path.name.lower().endswith(nifti.SUFFIXES)
    if is_scan and rule.attribute == PERSON_ATTRIBUTE and (token := opening.open_volume(path, path.name).origin.person):
        return token
    raise ReconError(f"has no attribute {rule.attribute} that tells a person; give --pattern, or else --by-file")


def _line(path: Path, folder: Path) -> str:
    """Relative to the list, so that the two can move together. The system follows links before it goes up from one."""
    relative = os.path.relpath(path.parent.resolve() / path.name, folder.resolve())
    if UNLISTABLE.search(relative):
        raise ReconError("has a backslash, a control character or no UTF-8 in its path, so no list can name it")
    return f"{relative}\n" if relative.startswith("../") else f"./{relative}\n"
