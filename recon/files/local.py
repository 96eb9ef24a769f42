"""Files that are either whole or absent, and text read within a limit."""

import errno
import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from recon.errors import ReconError, first_line

CANNOT_SYNC = (errno.EINVAL, errno.ENOTSUP, errno.ENOSYS)  # Some network file systems answer so, mostly for folders.


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Names the file in any error of the system, such as a full disk."""
    try:
        yield
    except (OSError, RuntimeError) as error:
        # torch.save and h5py raise a RuntimeError while they clean up after the OSError of a full disk.
        cause = error.__context__ if isinstance(error, RuntimeError) else error
        if not isinstance(cause, OSError):
            raise
        reason = os.strerror(cause.errno) if cause.errno else first_line(cause)
        raise ReconError(f"{path}: cannot be written ({reason}); earlier files are unharmed") from error


@contextmanager
def scratch(path: Path) -> Iterator[Path]:
    """Yields a hidden file beside `path`, which is gone afterwards."""
    partial = path.with_name(f".{_short_name(path)}.{os.getpid()}.partial")
    try:
        with writing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            yield partial
    finally:
        with suppress(OSError):
            partial.unlink()


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yields a hidden file to write. It replaces `path` only once it is complete and on the disk."""
    with scratch(path) as partial:
        yield partial
        _sync(partial)
        os.replace(partial, path)
        _sync(path.parent)


def _short_name(path: Path) -> str:
    """The name itself may be as long as any can."""
    return hashlib.sha256(os.fsencode(path.name)).hexdigest()[:16]


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in CANNOT_SYNC:
            raise
    finally:
        os.close(descriptor)


def remove_partial_files(folder: Path, below: bool = True) -> None:
    """Removes what `atomic` left behind when its process was killed."""
    for path in folder.glob("**/.*.partial" if below else ".*.partial"):
        path.unlink(missing_ok=True)


def remove_partial_files_of(path: Path) -> None:
    """Those of one file, or in one folder. Those of its neighbours may belong to a process that is still at work."""
    for partial in [*path.parent.glob(f".{_short_name(path)}.*.partial"), *path.glob(".*.partial")]:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with atomic(path) as partial:
        partial.write_text(text, encoding="utf-8")


def write_bytes(path: Path, content: bytes) -> None:
    with atomic(path) as partial:
        partial.write_bytes(content)


def as_json(content: Any) -> str:
    return json.dumps(content, indent=2) + "\n"


def write_json(path: Path, content: Any) -> None:
    write_text(path, as_json(content))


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
