"""Files that are either whole or absent, and text read within a limit."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from recon.errors import ReconError, first_line


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yields a hidden file to write. It replaces `path` only once it is complete and on the disk."""
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield partial
        _sync(partial)
        os.replace(partial, path)
        _sync(path.parent)
    except (OSError, RuntimeError) as error:
        # torch.save and h5py raise a RuntimeError while they clean up after the OSError of a full disk.
        cause = error.__context__ if isinstance(error, RuntimeError) else error
        if not isinstance(cause, OSError):
            raise
        reason = os.strerror(cause.errno) if cause.errno else first_line(cause)
        raise ReconError(f"{path}: cannot be written ({reason}); earlier files are unharmed") from error
    finally:
        if partial.exists():
            partial.unlink()


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def remove_partial_files(folder: Path) -> None:
    """Removes what `atomic` left behind when its process was killed."""
    for path in folder.rglob(".*.partial"):
        path.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with atomic(path) as partial:
        partial.write_text(text, encoding="utf-8")


def write_json(path: Path, content: Any) -> None:
    write_text(path, json.dumps(content, indent=2) + "\n")


def read_text(path: Path, max_mib: int) -> str:
    try:
        with path.open("rb") as file:
            content = file.read(max_mib * 2**20 + 1)
        if len(content) > max_mib * 2**20:
            raise ReconError(f"{path}: larger than the limit of {max_mib} MiB")
        return content.decode("utf-8-sig")
    except OSError as error:
        raise ReconError(f"{path}: cannot be read ({error.strerror})") from None
    except UnicodeDecodeError:
        raise ReconError(f"{path}: not UTF-8 text; save it again as UTF-8") from None
