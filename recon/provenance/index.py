"""What a run has found out about its files, so that a restart need not read them again.

An entry holds for as long as its files, recon's code and the way in which they were read stay the same.
"""

import json
import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from recon.errors import ReconError
from recon.files import local
from recon.provenance import contents
from recon.provenance.ledger import FOLDER
from recon.runtime.digests import digest

FILE = Path(FOLDER, "checked_files.json")
OWN_NAME = "\0"  # No path holds it.
Entries = dict[str, dict[str, Any]]


@dataclass
class Index:
    folder: Path
    entries: Entries
    added: Entries = field(default_factory=dict)

    @staticmethod
    def of(folder: Path) -> "Index":
        """One that is missing or damaged is empty."""
        with suppress(OSError, ValueError, RecursionError):
            if isinstance(entries := json.loads((folder / FILE).read_bytes()), dict):
                return Index(folder, entries)
        return Index(folder, {})

    def recall(self, path: Path, stamp: str) -> Any:
        """What was found in a file under that stamp, or None. It also recalls the hashes of the files' content."""
        with suppress(KeyError, TypeError, ValueError):
            entry = self.entries[_key(path, stamp)]
            files = [path, *(from_beside(path, name) for name in entry["other_files"])]
            if list(map(contents.version_of, files)) == entry["versions"]:
                contents.KNOWN.update(zip(entry["versions"], entry["contents"], strict=False))
                return entry["findings"]
        return None

    def note(self, path: Path, stamp: str, versions: dict[Path, str], findings: Any, with_hashes: bool) -> None:
        """`versions` are those of all that was read, from before it was read. A file that is too new has none."""
        files = [path, *(file for file in versions if file != path)]
        if all(versions.values()):
            self.added[_key(path, stamp)] = {
                "other_files": [beside(path, file) for file in files[1:]],
                "versions": [versions[file] for file in files],
                "contents": list(map(contents.of_file, files)) if with_hashes else [],
                "findings": findings,
            }

    def save(self, added_by_each_rank: Iterable[Entries]) -> None:
        """Without room for it, the files are checked again next time."""
        added = {key: entry for entries in added_by_each_rank for key, entry in entries.items()}
        with suppress(ReconError):
            if added:
                local.write_text(self.folder / FILE, json.dumps(self.entries | added))


def _key(path: Path, stamp: str) -> str:
    """It keeps the file's name, which may tell of a patient, out of the index."""
    return digest(os.path.abspath(path), stamp)[:32]


def beside(path: Path, file: Path) -> str:
    """How a file lies relative to a scan, without the scan's name."""
    return os.path.relpath(file, path.parent).replace(path.stem, OWN_NAME)


def from_beside(path: Path, text: str) -> Path:
    return path.parent / text.replace(OWN_NAME, path.stem)
