"""Who was scanned, and whether two sets share a scan or a person. An identifier is kept as a hash, in memory alone."""

import hashlib
import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path

from recon.errors import ReconError
from recon.runtime.digests import digest
from recon.structures import Volume

Map = Callable[[Callable[[Volume], str], Sequence[Volume]], list[str]]


def compiled(pattern: str) -> re.Pattern[str]:
    try:
        return re.compile(pattern)
    except re.error as error:
        raise ReconError(f"{pattern} is no regular expression ({error})") from None


def part_of_name(pattern: re.Pattern[str], path: Path) -> str:
    """What a pattern finds, or its groups if it has any: in the file's name, or else with ever more folders."""
    parts = Path(os.path.abspath(path)).parts[1:]
    for depth in range(1, len(parts) + 1):
        if (found := pattern.search("/".join(parts[-depth:]))) and found[0]:
            return "_".join(filter(None, found.groups())) or found[0]
    raise ReconError(f"the pattern {pattern.pattern} finds nothing in its name")


def by_pattern(pattern: re.Pattern[str], path: Path) -> str:
    return digest(part_of_name(pattern, path).casefold())


def numbered(volumes: Sequence[Volume]) -> dict[str, int]:
    """For each volume whose person is known, a number that tells nothing else of them."""
    numbers: dict[str, int] = {}
    known = sorted((volume for volume in volumes if volume.person), key=lambda volume: volume.name)
    return {volume.name: numbers.setdefault(volume.person, len(numbers) + 1) for volume in known}


def of_the_same_people(volumes: Sequence[Volume], others: Sequence[Volume]) -> list[Volume]:
    known = {volume.person for volume in others if volume.person}
    return [volume for volume in volumes if volume.person in known]


def same_scans(volumes: Sequence[Volume], others: Sequence[Volume], map_over: Map) -> list[Volume]:
    """Those of `volumes` that are among `others`, as the same file or as a copy. Only likely copies are read."""
    paths = {os.path.realpath(volume.path) for volume in others if volume.path}
    same = [volume for volume in volumes if volume.path and os.path.realpath(volume.path) in paths]
    rest = [volume for volume in volumes if volume.path and os.path.realpath(volume.path) not in paths]
    others = [volume for volume in others if volume.path]

    shared = set(map(_looks, rest)) & set(map(_looks, others))
    suspects = [volume for volume in rest if _looks(volume) in shared]
    contents = set(map_over(_content, [volume for volume in others if _looks(volume) in shared]))
    found = zip(suspects, map_over(_content, suspects), strict=True)
    return same + [volume for volume, content in found if content in contents]


def _looks(volume: Volume) -> tuple[object, ...]:
    """What a copy has in common with its original. A stated maximum survives even a new name."""
    return volume.shape, volume.peak or Path(volume.name).name


def _content(volume: Volume) -> str:
    return hashlib.sha256(volume.read(volume.slices // 2).kspace.tobytes()).hexdigest()
