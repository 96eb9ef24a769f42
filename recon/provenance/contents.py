"""Hashes of the content of files and of weights. They do not change when a file is copied, moved or touched."""

import hashlib
import os
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from iopath.common.file_io import get_cache_dir

from recon.errors import ReconError
from recon.files import watch
from recon.runtime.digests import digest

BLOCK_BYTES = 2**20
CACHED_BYTES = 2**20  # A smaller file is hashed about as quickly as its hash is looked up.
SETTLED_SECONDS = 2  # Some file systems tell the time so coarsely that a younger file could change unseen.
KNOWN: dict[str, str] = {}  # hashes by the version of their file, as a run's index has them


def of_file(path: Path) -> str:
    """Of a file, or of a folder with its names and all that is in it. It is empty if there is neither."""
    if os.path.isdir(path):
        entries = sorted(entry for entry in path.rglob("[!.]*") if entry.is_file() and not _is_hidden(entry, path))
        return digest([(entry.relative_to(path).as_posix(), of_file(entry)) for entry in entries])
    if not os.path.isfile(path):
        return ""
    try:
        if version := version_of(path):
            return KNOWN.get(version) or (
                _cached(path, version) if path.stat().st_size >= CACHED_BYTES else _hashed(path)
            )
        return _hashed(path)
    except OSError as error:
        raise ReconError(f"{path}: cannot be read ({error.strerror})") from None


def version_of(path: Path) -> str:
    """It changes whenever the file does. It is empty for a file that is missing, or too new to be sure of that."""
    with suppress(OSError):
        status = path.stat()
        if time.time() - status.st_ctime > SETTLED_SECONDS:
            return digest(os.path.abspath(path), status.st_ino, watch.stamp(path))[:32]
    return ""


def _is_hidden(path: Path, folder: Path) -> bool:
    return any(part.startswith(".") for part in path.relative_to(folder).parts)


def _hashed(path: Path) -> str:
    result = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(BLOCK_BYTES):
            result.update(block)
    return result.hexdigest()


def _cached(path: Path, version: str) -> str:
    """A data set may have terabytes, so each version of a large file is read for this only once."""
    entry = Path(get_cache_dir(), "recon", "contents", version)
    with suppress(OSError):
        known, newline, _ = entry.read_text().partition("\n")
        if newline:  # Without it, another process is still writing the entry.
            return known
    found = _hashed(path)
    with suppress(OSError):  # Without room for the cache, the file is read again next time.
        entry.parent.mkdir(parents=True, exist_ok=True)
        entry.write_text(f"{found}\n")
    return found


def of_weights(weights: Mapping[str, Any]) -> str:
    result = hashlib.sha256()
    for value in weights.values():
        if isinstance(value, torch.Tensor):
            result.update(value.cpu().contiguous().flatten().view(torch.uint8).numpy().data)
    return result.hexdigest()
