"""Knows which files recon wrote, and from what. No other file is ever replaced.

Each output has a note in a hidden folder beside it. A file that was edited no longer matches its note, and so is the
user's own.
"""

import fcntl
import json
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path

from recon.errors import ReconError
from recon.files import local
from recon.provenance import contents
from recon.runtime.digests import derive_seed, digest

FOLDER = ".recon"
BEING_WRITTEN = "being written"  # as the content of an output, whatever a killed process has left of it


@dataclass(frozen=True)
class Note:
    content: str  # a hash of the output
    stamp: str = ""  # of all that it was made from
    scan: str = ""  # a hash of the scan among that
    stands_for: str = ""  # a hash of the scan's path, if the output is that scan in another layout

    def write_for(self, output: Path) -> None:
        local.write_json(_note_path(output), asdict(self))


def _note_path(output: Path) -> Path:
    return output.parent / FOLDER / digest(output.name)[:32]


def note_of(output: Path) -> Note | None:
    with suppress(OSError, ValueError, TypeError):
        return Note(**json.loads(_note_path(output).read_bytes()))
    return None


def _place_of(scan: Path) -> str:
    return digest(os.path.realpath(scan))


def without_outputs(files: Sequence[Path]) -> list[Path]:
    """Leaves out recon's images, and what it has prepared from others among these files."""
    notes = {file: note_of(file) for file in files}
    if not any(notes.values()):
        return list(files)
    places = {"", *map(_place_of, files)}
    return [file for file, note in notes.items() if not (note and note.stands_for in places and is_own(file))]


def is_own(path: Path) -> bool:
    """Whether recon wrote this file or folder, and nobody has changed it since."""
    note = note_of(path)
    return note is not None and note.content in (BEING_WRITTEN, contents.of_file(path))


def remove(output: Path) -> None:
    """Of a file or a flat folder that `is_own`."""
    for path in output.iterdir() if output.is_dir() else ():
        path.unlink()
    (output.rmdir if output.is_dir() else output.unlink)()
    _note_path(output).unlink()


@dataclass(frozen=True)
class Outputs:
    """Files that are written together, into one folder."""

    paths: Sequence[Path]
    stamp: str = ""
    scan: Path | None = None  # that they are made from
    are_scans: bool = False  # as prepared files are, and images are not
    namesakes: Sequence[Path] = ()  # the other formats under the same name, which must not be of another scan

    @property
    def are_current(self) -> bool:
        notes = [(path, note_of(path)) for path in self.paths]
        return all(note and note.stamp == self.stamp and note.content == contents.of_file(path) for path, note in notes)

    @cached_property
    def _scan_content(self) -> str:
        return contents.of_file(self.scan) if self.scan else ""

    def _note(self, content: str) -> Note:
        place = _place_of(self.scan) if self.scan and self.are_scans else ""
        return Note(content=content, stamp=self.stamp, scan=self._scan_content, stands_for=place)

    def _of_other_scans(self) -> list[Path]:
        notes = {path: note_of(path) for path in self.namesakes if os.path.exists(path) and path not in self.paths}
        return [path for path, note in notes.items() if note and note.scan != self._scan_content]

    def check(self, may_replace: bool) -> None:
        """Refuses if anything is in their way. What the same work has left unfinished is not."""
        for path in [*filter(os.path.exists, self.paths), *self._of_other_scans()]:
            note = note_of(path)
            if note is None or not is_own(path):
                cause = "has been changed since recon wrote it" if note else "was not written by this recon"
                raise ReconError(f"{path}: exists and {cause}, so it is never replaced; move it or write elsewhere")
            if not may_replace and not (self.stamp and note.stamp == self.stamp):
                raise ReconError(
                    f"{path}: exists already, made from other data or with other options; "
                    "choose another --output, or pass --overwrite"
                )

    @contextmanager
    def writing(self, may_replace: bool) -> Iterator[None]:
        """The block writes them. Another process that wants to write the same waits, and then checks them anew."""
        with self.locked():
            self.check(may_replace)
            for path in self._of_other_scans():
                remove(path)
            earlier = {path: contents.of_file(path) for path in self.paths}
            notes = {path: note_of(path) for path in self.paths}
            for path in self.paths:
                local.remove_partial_files_of(path)
                self._note(BEING_WRITTEN).write_for(path)
            try:
                yield
            except BaseException:
                self._note_what_is_left(earlier, notes)
                raise
            self.adopt()

    def adopt(self) -> None:
        """Notes them as they are now."""
        for path in self.paths:
            self._note(contents.of_file(path)).write_for(path)

    def _note_what_is_left(self, earlier: dict[Path, str], notes: dict[Path, Note | None]) -> None:
        """After a failure, a file that was not reached keeps its old note."""
        for path in self.paths:
            with suppress(ReconError, OSError):  # The disk may be full.
                if not os.path.exists(path):
                    _note_path(path).unlink()
                elif (note := notes[path]) and contents.of_file(path) == earlier[path]:
                    note.write_for(path)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Each name has one byte of the folder's lock file, so processes with other outputs do not wait."""
        first = min([*self.paths, *self.namesakes])
        lock = first.parent / FOLDER / "lock"
        with local.writing(self.paths[0]):
            lock.parent.mkdir(parents=True, exist_ok=True)
            file = lock.open("a")
        with file:
            with suppress(OSError):  # Some file systems have no locks.
                fcntl.lockf(file, fcntl.LOCK_EX, 1, derive_seed(first.name) // 2)
            yield


def check_replaceable(path: Path) -> None:
    Outputs([path]).check(may_replace=True)


def holds(path: Path, content: bytes) -> bool:
    return os.path.isfile(path) and path.stat().st_size == len(content) and path.read_bytes() == content


def write(path: Path, content: bytes) -> None:
    """Writes a file that may replace an earlier one of recon's. If that has this content already, it is left alone."""
    if not holds(path, content):
        with Outputs([path]).writing(may_replace=True):
            local.write_bytes(path, content)
