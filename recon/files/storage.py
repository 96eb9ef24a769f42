"""Paths such as s3://bucket/data, through the handlers that are registered with iopath.

Readers need local files, and so do atomic saves. A remote file is therefore fetched, and a remote run is mirrored.
"""

import hashlib
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from iopath.common.file_io import g_pathmgr, get_cache_dir

from recon.errors import ReconError, first_line
from recon.registry import imported

PER_VOLUME = ("reconstructions", "previews")  # the rank that writes one of these sends it


def is_remote(path: str) -> bool:
    return "://" in path


@contextmanager
def _reaching(path: str) -> Iterator[None]:
    try:
        yield
    except ReconError:
        raise
    except Exception as error:  # each handler has errors of its own
        raise ReconError(f"{path}: {first_line(error)}") from None


def register(import_paths: Sequence[str]) -> None:
    for name in import_paths:
        handler = imported(name, "path handler")
        with _reaching(name):
            g_pathmgr.register_handler(handler(), allow_override=True)


def _require_handler(path: str) -> None:
    if not any(map(path.startswith, g_pathmgr._path_handlers)):
        raise ReconError(f"{path}: no iopath handler is registered for it; name one in PATH_HANDLERS")


def is_folder(path: str) -> bool:
    if not is_remote(path):
        return os.path.isdir(os.path.expanduser(path))
    _require_handler(path)
    with _reaching(path):
        return g_pathmgr.isdir(path)


def listing(folder: str) -> list[str]:
    """The files at any depth below a remote folder, relative to it."""
    with _reaching(folder):
        entries = sorted(entry.rstrip("/") for entry in g_pathmgr.ls(folder))
    paths = {entry: f"{folder.rstrip('/')}/{entry}" for entry in entries if not entry.startswith(".")}
    return [n for e, p in paths.items() for n in ([f"{e}/{inner}" for inner in listing(p)] if is_folder(p) else [e])]


def local(path: str) -> Path:
    """A local path with that content."""
    if not is_remote(path):
        return Path(path).expanduser()
    _require_handler(path)
    with _reaching(path):
        if path.endswith(".cfl"):
            g_pathmgr.get_local_path(f"{path[:-4]}.hdr")
        return Path(g_pathmgr.get_local_path(path))


class Mirror:
    """A run's folder. For a remote run it is a local copy, and the remote files are the ones that count."""

    def __init__(self, path: str) -> None:
        self.remote = path.rstrip("/") if is_remote(path) else None
        self.folder = Path(path).expanduser()
        self.sent: dict[Path, tuple[int, int]] = {}
        if self.remote:
            _require_handler(path)
            self.folder = Path(get_cache_dir(), "recon", hashlib.sha256(self.remote.encode()).hexdigest()[:16])
            self.folder.mkdir(parents=True, exist_ok=True)

    def _versions(self) -> dict[Path, tuple[int, int]]:
        paths = (path.relative_to(self.folder) for path in self.folder.rglob("[!.]*") if path.is_file())
        stats = {path: (self.folder / path).stat() for path in paths if not set(path.parts) & set(PER_VOLUME)}
        return {path: (stat.st_size, stat.st_mtime_ns) for path, stat in stats.items()}

    def fetch(self) -> None:
        if not self.remote:
            return
        names = listing(self.remote) if is_folder(self.remote) else []
        for path in self._versions():
            (self.folder / path).unlink()
        for name in (name for name in names if not set(name.split("/")) & set(PER_VOLUME)):
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            remote = f"{self.remote}/{name}"
            with _reaching(remote), g_pathmgr.open(remote, "rb") as source, (self.folder / name).open("wb") as copy:
                shutil.copyfileobj(source, copy)
        self.sent = self._versions()

    def send(self, path: Path) -> None:
        if self.remote:
            remote = f"{self.remote}/{path.relative_to(self.folder).as_posix()}"
            with _reaching(remote):
                g_pathmgr.mkdirs(remote.rpartition("/")[0])
                with path.open("rb") as source, g_pathmgr.open(remote, "wb") as copy:
                    shutil.copyfileobj(source, copy)

    def synchronise(self) -> None:
        """Sends what has changed, checkpoints last, and only then removes what has gone."""
        now = self._versions() if self.remote else {}
        for path in sorted(now, key=lambda path: (path.suffix == ".pyth", path.name)):
            if self.sent.get(path) != now[path]:
                self.send(self.folder / path)
        for path in self.sent.keys() - now.keys():
            with _reaching(f"{self.remote}/{path}"):
                g_pathmgr.rm(f"{self.remote}/{path.as_posix()}")
        self.sent = now
