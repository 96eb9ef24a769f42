"""Paths such as s3://bucket/data. Readers need local files, so a remote one is fetched.

S3 is built in. Any other scheme goes through a handler that is registered with iopath.
"""

import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Protocol

from iopath.common.file_io import PathHandler, g_pathmgr

from recon.errors import ReconError, first_line
from recon.files import s3
from recon.registry import imported

# iopath's own handler for S3 lists folders wrongly and shares one cache among all buckets, so ours takes its place.
IOPATH_S3 = "iopath.common.s3"
IOPATH_PROFILE = "saml"  # That is its default, which few people have.


class Store(Protocol):
    """What is needed of a remote file system. A failure is an exception, and never an empty answer."""

    def is_folder(self, path: str) -> bool: ...

    def files_below(self, folder: str) -> list[str]:
        """At any depth, relative to the folder. There are none below a folder that does not exist."""

    def cached(self, path: str) -> Path: ...

    def download(self, path: str, copy: Path) -> None: ...

    def upload(self, file: Path, path: str) -> None: ...

    def remove(self, path: str) -> None: ...


class HandlerStore:
    """The Store of an iopath handler."""

    def is_folder(self, path: str) -> bool:
        return g_pathmgr.isdir(path)

    def files_below(self, folder: str) -> list[str]:
        names = []
        for entry in g_pathmgr.ls(folder) if self.is_folder(folder) else ():
            name = entry.rstrip("/")
            path = f"{folder}/{name}"
            names += [f"{name}/{inner}" for inner in self.files_below(path)] if self.is_folder(path) else [name]
        return names

    def cached(self, path: str) -> Path:
        return Path(g_pathmgr.get_local_path(path))

    def download(self, path: str, copy: Path) -> None:
        with g_pathmgr.open(path, "rb") as source, copy.open("wb") as destination:
            shutil.copyfileobj(source, destination)

    def upload(self, file: Path, path: str) -> None:
        g_pathmgr.mkdirs(path.rpartition("/")[0])
        with file.open("rb") as source, g_pathmgr.open(path, "wb") as destination:
            shutil.copyfileobj(source, destination)

    def remove(self, path: str) -> None:
        g_pathmgr.rm(path)


def is_remote(path: str) -> bool:
    return "://" in path


def register(import_paths: Sequence[str]) -> None:
    for name in import_paths:
        handler = imported(name, "path handler")
        with _naming(name):
            g_pathmgr.register_handler(handler(), allow_override=True)


def _handler_of(path: str) -> PathHandler | None:
    return next((handler for prefix, handler in g_pathmgr._path_handlers.items() if path.startswith(prefix)), None)


def store_of(path: str) -> Store:
    handler = _handler_of(path)
    if handler is None and path.startswith(s3.SCHEME):
        return s3.store()
    if handler is None:
        raise ReconError(f"{path}: no iopath handler is registered for it; name one in PATH_HANDLERS")
    if type(handler).__module__ == IOPATH_S3:
        return s3.store(None if handler.profile == IOPATH_PROFILE else handler.profile)
    return HandlerStore()


@contextmanager
def _naming(path: str) -> Iterator[None]:
    try:
        yield
    except ReconError:
        raise
    except Exception as error:  # Each store has errors of its own.
        raise ReconError(f"{path}: {first_line(error)}") from None


@contextmanager
def reaching(path: str) -> Iterator[Store]:
    """The store of a path. Any of its errors in the block becomes one line that names the path."""
    with _naming(path):
        yield store_of(path)


def is_folder(path: str) -> bool:
    if not is_remote(path):
        return os.path.isdir(os.path.expanduser(path))
    with reaching(path) as store:
        return store.is_folder(path)


def listing(folder: str) -> list[str]:
    """The files at any depth below a remote folder, relative to it, but for hidden ones."""
    with reaching(folder) as store:
        names = store.files_below(folder.rstrip("/"))
    return sorted(name for name in names if all(part and not part.startswith(".") for part in name.split("/")))


def local(path: str) -> Path:
    """A local path with that content."""
    if not is_remote(path):
        return Path(path).expanduser()
    with reaching(path) as store:
        if path.endswith(".cfl"):
            store.cached(f"{path.removesuffix('.cfl')}.hdr")
        return store.cached(path)
