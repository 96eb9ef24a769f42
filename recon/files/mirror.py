"""A run's folder. Saves must be atomic and logs must grow, so a remote run works in a local copy."""

import hashlib
import itertools
import shutil
from collections.abc import Iterable
from pathlib import Path

from iopath.common.file_io import get_cache_dir

from recon.errors import ReconError
from recon.files import storage
from recon.files.local import write_text
from recon.files.watch import Stamp, stamp

OWN_NOTES = ".recon"  # This folder knows files by their place on this node, so it stays here.
PER_VOLUME = {"reconstructions", "previews"}  # The rank that writes a file in one of these folders sends it.
PROBE = "listing_probe"
OUTCOME = "outcome.json"  # Every attempt at the run sends its own.
BEHIND = ".remote_is_behind"  # It holds the last outcome that is known to have arrived.


class Mirror:
    """Where the run is remote, the remote files are the ones that count. Where it is local, there is nothing to do."""

    def __init__(self, path: str) -> None:
        self.remote = path.rstrip("/") if storage.is_remote(path) else None
        self.folder = Path(path).expanduser()
        self.sent: dict[Path, Stamp] = {}
        self.remote_outcome = b""
        if self.remote:
            self.folder = Path(get_cache_dir(), "recon", hashlib.sha256(self.remote.encode()).hexdigest()[:16])
            self.folder.mkdir(parents=True, exist_ok=True)

    def fetch(self, keep: str) -> None:
        """Makes the local copy equal to the remote run, but for its volumes and for the file `keep`.

        A copy that an outage has left ahead is sent instead, unless the run has gone on elsewhere since.
        """
        if not self.remote:
            return
        names = storage.listing(self.remote)
        if not names:
            self._check_listing(self.remote)
        self.remote_outcome = self._download(OUTCOME, to=f".{OUTCOME}").read_bytes() if OUTCOME in names else b""
        if (self.folder / BEHIND).exists() and (self.folder / BEHIND).read_bytes() == self.remote_outcome:
            self.sent = {Path(name): None for name in names if not _is_per_volume(name)}
            self.synchronise()
            return
        for path in self.folder.iterdir():
            if path.name in (keep, OWN_NOTES):
                continue
            if path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink()
        for name in names:
            if not _is_per_volume(name):
                self._download(name)
        self.sent = self._versions()

    def _check_listing(self, remote: str) -> None:
        """A run that starts afresh overwrites what is there. So an empty listing must show that it can be trusted."""
        write_text(self.folder / PROBE, "")
        self.send(self.folder / PROBE)
        is_listed = PROBE in storage.listing(remote)
        self._remove(PROBE)
        if not is_listed:
            raise ReconError(f"{remote}: its listing lacks a file that was just written, so a run there can't be found")

    def send(self, path: Path) -> None:
        if self.remote:
            remote = f"{self.remote}/{path.relative_to(self.folder).as_posix()}"
            with storage.reaching(remote) as store:
                store.upload(path, remote)

    def synchronise(self) -> None:
        """Sends what has changed, checkpoints last, and only then removes what has gone."""
        if not self.remote:
            return
        now = self._versions()
        (self.folder / BEHIND).write_bytes(self.remote_outcome)
        for path in sorted(now, key=lambda path: (path.suffix == ".pyth", path.name)):
            if self.sent.get(path) != now[path]:
                self.send(self.folder / path)
                self.sent[path] = now[path]
            if path == Path(OUTCOME):
                self.remote_outcome = (self.folder / path).read_bytes()
                (self.folder / BEHIND).write_bytes(self.remote_outcome)
        for path in self.sent.keys() - now.keys():
            self._remove(path.as_posix())
            del self.sent[path]
        (self.folder / BEHIND).unlink()

    def set_aside(self, names: Iterable[str], title: str) -> str:
        """Moves files and folders of the run into the first free `title_N`, and returns the user's path of that."""
        candidates = (f"{title}_{number}" for number in itertools.count(1))
        aside = next(name for name in candidates if not (self.folder / name).exists())
        for name in names:
            if (self.folder / name).exists():
                (self.folder / aside / name).parent.mkdir(parents=True, exist_ok=True)
                (self.folder / name).rename(self.folder / aside / name)
                self._move_volumes(name, f"{aside}/{name}")
        self.synchronise()
        return f"{self.remote or self.folder}/{aside}"

    def _move_volumes(self, folder: str, destination: str) -> None:
        """Those are not mirrored, so they pass through here one at a time."""
        for name in storage.listing(f"{self.remote}/{folder}") if self.remote else ():
            if _is_per_volume(name):
                copy = self._download(f"{folder}/{name}", to=f"{destination}/{name}")
                self.send(copy)
                copy.unlink()
                self._remove(f"{folder}/{name}")

    def _download(self, name: str, to: str = "") -> Path:
        copy = self.folder / (to or name)
        copy.parent.mkdir(parents=True, exist_ok=True)
        with storage.reaching(f"{self.remote}/{name}") as store:
            store.download(f"{self.remote}/{name}", copy)
        return copy

    def _remove(self, name: str) -> None:
        with storage.reaching(f"{self.remote}/{name}") as store:
            store.remove(f"{self.remote}/{name}")

    def _versions(self) -> dict[Path, Stamp]:
        paths = [path.relative_to(self.folder) for path in self.folder.rglob("[!.]*") if path.is_file()]
        shared = (path for path in paths if OWN_NOTES not in path.parts and not _is_per_volume(path.as_posix()))
        return {path: stamp(self.folder / path) for path in shared}


def _is_per_volume(name: str) -> bool:
    return not PER_VOLUME.isdisjoint(name.split("/"))
