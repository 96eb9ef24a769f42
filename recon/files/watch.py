"""Notices that a file has changed since it was checked. A run reads its data for days."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from recon.errors import ReconError

Stamp = tuple[int, int, int] | None
Read = Callable[..., Any]


def stamp(path: Path) -> Stamp:
    """Changes whenever the file does, even under a copy that keeps its date. A missing file has None."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def stamps(paths: Sequence[Path]) -> list[Stamp]:
    return [stamp(path) for path in paths]


class WatchedReader:
    """Reads slices as long as its files stay as they were, and opens them anew once they have changed.

    `reopen` returns a fresh reader, or raises a ReconError if the files no longer hold what was expected. So a file
    that was only touched or copied again goes on working.
    """

    def __init__(self, read: Read | None, files: Sequence[Path], reopen: Callable[[], Read], subject: str) -> None:
        self.read: Any = read
        self.files = files
        self.reopen = reopen
        self.subject = subject
        self.stamps = stamps(files) if read else []

    def __call__(self, index: int, *frames: slice) -> Any:
        self._follow_changes()
        try:
            return self.read(index, *frames)
        except Exception:
            self._follow_changes()  # It may have changed under the reader's hands.
            raise

    def _follow_changes(self) -> None:
        now = stamps(self.files)
        if now == self.stamps:
            return
        try:
            self.read = self.reopen()
        except ReconError as error:
            raise ReconError(f"{self.subject} has changed since the start: {error}") from None
        self.stamps = now
