"""Who was scanned, as a token that names nobody. An identifier itself reaches no output."""

import hashlib
import json
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from recon.errors import ReconError, about
from recon.files import storage
from recon.files.local import read_text
from recon.structures import Volume

# Anonymisers and operators write these, and they tell no two people apart.
PLACEHOLDER = re.compile(r"[x*?\- ]*|anon(ymous|ymi[sz]ed)?|unknown|none|n/?a|test|phantom|volunteer")
LISTS = ("train.txt", "val.txt", "test.txt")  # of a split
RULE_FILE = "people.json"  # It lies beside those.
TOKEN_BYTES = 8
GUESSING_COST = 2**12  # of scrypt, which makes it slow to try all likely identifiers


@lru_cache(maxsize=2**16)
def token(identifier: str) -> str:
    """It is the same for one identifier in any file, on any machine."""
    secret = identifier.casefold().encode(errors="replace")
    return hashlib.scrypt(secret, salt=b"recon person", n=GUESSING_COST, r=8, p=1, dklen=TOKEN_BYTES).hex()


def stated(identifier: str) -> str:
    """The token of what a file states. It is empty for a placeholder."""
    identifier = identifier.strip().casefold()
    return "" if PLACEHOLDER.fullmatch(identifier) else token(identifier)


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


@dataclass(frozen=True)
class Rule:
    """How to tell the person of a file, where that is not the one that it states."""

    pattern: str = ""  # that finds them in its path
    attribute: str = ""  # of HDF5

    @staticmethod
    def of_source(source: str) -> "Rule":
        """The rule by which `prepare split` made this list. Any other source has none."""
        folder, slash, name = source.rpartition("/")
        path = None
        if name in LISTS:
            with suppress(ReconError):  # A remote list need not have the file.
                path = storage.local(f"{folder}{slash}{RULE_FILE}")
        if path is None or not path.is_file():
            return Rule()
        with about(path), suppress(json.JSONDecodeError, KeyError, TypeError, RecursionError):
            content = json.loads(read_text(path, max_mib=1))
            return Rule(pattern=compiled(str(content["pattern"])).pattern, attribute=str(content["attribute"]))
        raise ReconError(f"{path}: is damaged, so the people of {name} are not known; split again")


def by_pattern(pattern: str, path: Path) -> str:
    return token(part_of_name(compiled(pattern), path))


def numbered(volumes: Sequence[Volume]) -> dict[str, int]:
    """For each volume whose person is known, a number that tells nothing else of them."""
    numbers: dict[str, int] = {}
    known = sorted((volume for volume in volumes if volume.origin.person), key=lambda volume: volume.name)
    return {volume.name: numbers.setdefault(volume.origin.person, len(numbers) + 1) for volume in known}
