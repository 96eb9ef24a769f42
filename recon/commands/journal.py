"""Notes how far a batch has come, so that the same command goes on after a stop. A finished batch leaves no notes."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from recon.files.local import write_json
from recon.files.watch import stamps
from recon.runtime.digests import digest

FOLDER = ".unfinished"
WRITING = "writing"


@dataclass(frozen=True)
class Note:
    """Of one input. Another command, or the same on a changed file, has another note."""

    path: Path
    outputs: Sequence[Path]

    @classmethod
    def of(cls, folder: Path, command: str, inputs: Sequence[Path], outputs: Sequence[Path]) -> "Note":
        return cls(folder / FOLDER / digest(command, [str(path) for path in inputs], stamps(inputs)), outputs)

    @property
    def is_writing(self) -> bool:
        """Whether the command stopped between this input's outputs. Those that exist are then its own."""
        return self._content() == WRITING

    @property
    def is_done(self) -> bool:
        return self._content() == self._stamp()

    def begin_writing(self) -> None:
        write_json(self.path, WRITING)

    def finish(self) -> None:
        write_json(self.path, self._stamp())

    def remove(self) -> None:
        with suppress(OSError):  # Other notes may still lie in the folder.
            self.path.unlink()
            self.path.parent.rmdir()

    def _stamp(self) -> str:
        return digest(stamps(self.outputs))

    def _content(self) -> object:
        with suppress(OSError, ValueError):
            return json.loads(self.path.read_text(encoding="utf-8"))
        return None
