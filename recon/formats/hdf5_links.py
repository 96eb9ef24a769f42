"""An HDF5 file can point into other files: by a link, a virtual dataset or external storage.

The library follows all three anywhere, and fills in zeros for a source that it cannot find. Here a reference is
followed only to a regular HDF5 file at or below the data file's folder. Those that nobody reads do no harm.
"""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import h5py

from recon.errors import MAX_QUOTED, ReconError

MAX_DEPTH = 8  # This many references may lead from one to the next.
SAME_FILE = "."


class Group(Mapping[str, Any]):
    """An h5py group that checks each member, and all that it refers to, before it hands it out."""

    def __init__(self, group: h5py.Group, follower: "_Follower") -> None:
        self._plain = group
        self._follower = follower
        self.attrs = group.attrs

    @classmethod
    def root_of(cls, file: h5py.File) -> "Group":
        return cls(file["/"], _Follower(Path(file.filename).parent))

    def __getitem__(self, name: str) -> Any:
        try:
            member = self._follower.find(self._plain, name, depth=0)
        except ReconError as error:
            raise ReconError(f"{name} {error}") from None
        return Group(member, self._follower) if isinstance(member, h5py.Group) else member

    def __contains__(self, name: object) -> bool:
        return name in self._plain

    def __iter__(self) -> Iterator[str]:
        return (name for name in self._plain if isinstance(name, str))  # A name that is not UTF-8 comes as bytes.

    def __len__(self) -> int:
        return len(list(iter(self)))

    def paths(self, with_links: bool = False) -> list[str]:
        """Those of its members at any depth."""
        found: list[str] = []
        visit = self._plain.visit_links if with_links else self._plain.visit
        visit(found.append)
        return [path for path in found if isinstance(path, str)]

    def readable(self, paths: Iterable[str]) -> dict[str, Any]:
        """These members, but for those that are missing or refused."""
        members = {}
        for path in paths:
            with suppress(ReconError, KeyError):
                members[path] = self[path]
        return members

    def linked_files(self) -> list[Path]:
        """The other files that its members may be read from."""
        self.readable(self.paths(with_links=True))
        return sorted(self._follower.files)


class _Follower:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.files: set[Path] = set()
        self.found: dict[tuple[str, str, str], Any] = {}  # Many references may share one target.

    def find(self, group: h5py.Group, name: str, depth: int) -> Any:
        """Goes one link at a time, for the library would follow those on the way unasked."""
        member = group["/"] if name.startswith("/") else group
        for part in name.split("/"):
            if part not in ("", "."):
                member = self._member(member, part, depth)
        if isinstance(member, h5py.Dataset):
            self._check_storage(member, depth)
        return member

    def _member(self, group: Any, name: str, depth: int) -> Any:
        link = group.get(name, getlink=True) if isinstance(group, h5py.Group) else None
        if link is None:
            raise KeyError(name)
        if isinstance(link, h5py.SoftLink):
            return self._follow(group, SAME_FILE, link.path, depth)
        if isinstance(link, h5py.ExternalLink):
            return self._follow(group, link.filename, link.path, depth)
        return group[name]

    def _follow(self, start: h5py.Group, file_name: str, name: str, depth: int) -> Any:
        if depth >= MAX_DEPTH:
            raise ReconError(f"refers to itself, or through more than {MAX_DEPTH} links or virtual datasets")
        if file_name != SAME_FILE:
            start = self._open(file_name, beside=Path(start.file.filename))
        key = start.file.filename, start.name, name
        if key not in self.found:
            try:
                self.found[key] = self.find(start, name, depth + 1)
            except KeyError:
                raise ReconError(f"refers to {name[:MAX_QUOTED]}, which {Path(key[0]).name} lacks") from None
        return self.found[key]

    def _open(self, file_name: str, beside: Path) -> h5py.File:
        """The same file that the library will find: a path that is absolute but stale counts by its last part."""
        path = beside.parent / file_name
        if os.path.isabs(file_name) and not os.path.lexists(path):
            path = beside.parent / path.name
        real = Path(os.path.realpath(path))
        subject = f"refers to {file_name[:MAX_QUOTED]}"
        if not real.is_relative_to(self.folder):
            raise ReconError(f"{subject}, outside the data file's folder; move it there, or copy the data in")
        if not os.path.exists(real):
            raise ReconError(f"{subject}, which is missing")
        if not real.is_file() or not h5py.is_hdf5(real):
            raise ReconError(f"{subject}, which is not an HDF5 file")
        self.files.add(real)
        return h5py.File(path, "r", locking=False)

    def _check_storage(self, data: h5py.Dataset, depth: int) -> None:
        if data.external:
            name = data.external[0][0][:MAX_QUOTED]
            raise ReconError(f"is stored outside HDF5, in {name}, which is never read; copy the data in")
        for part in data.virtual_sources() if data.is_virtual else ():
            subject = f"refers to {part.dset_name[:MAX_QUOTED]} in {part.file_name[:MAX_QUOTED]}"
            if "%" in part.file_name + part.dset_name:
                raise ReconError(f"{subject}, which is a pattern of names; copy the data in")
            source = self._follow(data.file, part.file_name, part.dset_name, depth)
            if not isinstance(source, h5py.Dataset) or not _holds(source, part):
                raise ReconError(f"{subject}, which is too small for it")


def _holds(source: h5py.Dataset, part: Any) -> bool:
    """Whether a source has all the elements that a part of a virtual dataset takes from it."""
    if part.src_space.get_select_type() == h5py.h5s.SEL_ALL:
        return (source.size or 0) >= part.vspace.get_select_npoints()
    _, last = part.src_space.get_select_bounds()
    return len(last) == source.ndim and all(index < size for index, size in zip(last, source.shape, strict=True))
