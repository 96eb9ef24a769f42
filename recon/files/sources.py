"""Finds the files of a source (a file, a folder, a pattern or a list), and names them."""

import csv
import glob
import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path

from recon.errors import ReconError, suggest
from recon.files import storage
from recon.files.local import read_text

LIST_SUFFIXES = (".txt", ".lst", ".list", ".csv", ".tsv")
MAX_LIST_MIB = 16
MAX_PATH = 4096
MARKS_OF_A_RUN = ("outcome.json", "stdout.log")  # A folder with both holds results, and no data.

Sift = Callable[[list[Path]], list[Path]]
Lists = Mapping[str, Callable[[Path], list[Path]]]  # the readers of further kinds of list, by their suffix


def find_files(
    source: str, suffixes: tuple[str, ...], sift: Sift = list, lists: Lists | None = None
) -> dict[str, Path]:
    """The files of a source by name, in the order of their names. A listed file may turn out not to exist.

    Of those that a folder or a pattern gives, `sift` keeps the ones that count.
    """
    readers: Lists = {**dict.fromkeys(LIST_SUFFIXES, partial(_read_list, suffixes=suffixes)), **(lists or {})}
    if storage.is_remote(source):
        return _remote_files(source, suffixes, sift)
    path = Path(source).expanduser()
    if not path.exists() and os.path.isfile(f"{path}.cfl"):  # BART's users leave the suffix out.
        path = Path(f"{path}.cfl")
    if path.is_dir():
        root = path
        files = sift(_search(path, suffixes, set()))
    elif not path.exists() and glob.has_magic(source):
        root = next(parent for parent in path.parents if not glob.has_magic(str(parent)))
        files = sift(_matches(path, suffixes))
    elif not path.exists():
        hint = f"; {suggest(source, ['simulated'])}" if source.lower().startswith("sim") else ""
        raise ReconError(f"{source}: no such file or folder{hint}")
    elif path.suffix.lower() in readers:
        files = readers[path.suffix.lower()](path)
        root = Path(os.path.commonpath([file.parent for file in files if os.path.exists(file)] or [Path(os.sep)]))
    else:
        root = path.parent
        files = [path]
    if not files:
        raise ReconError(f"{source}: holds no data files ({', '.join(suffixes)})")
    return dict(sorted((Path(os.path.relpath(file, root)).as_posix(), file) for file in files))


def _remote_files(source: str, suffixes: tuple[str, ...], sift: Sift) -> dict[str, Path]:
    """They are all fetched. A remote list names files relative to itself."""
    root, _, name = source.rstrip("/").rpartition("/")
    if source.lower().endswith(LIST_SUFFIXES):
        names = _entries(storage.local(source), source, suffixes)
    elif source.lower().endswith(suffixes) or not storage.is_folder(source):
        names = [name]
    else:
        root = source.rstrip("/")
        fetched = {storage.local(f"{root}/{n}"): n for n in storage.listing(source) if n.lower().endswith(suffixes)}
        names = [fetched[path] for path in sift(list(fetched))]
    if not names:
        raise ReconError(f"{source}: holds no data files ({', '.join(suffixes)})")
    paths = sorted(name if storage.is_remote(name) else f"{root}/{name}" for name in names)
    shared = os.path.commonprefix(paths).rpartition("/")[0]
    return {path[len(shared) :].lstrip("/"): storage.local(path) for path in paths}


def _search(folder: Path, suffixes: tuple[str, ...], seen: set[Path]) -> list[Path]:
    """The data files at any depth below a folder."""
    if folder.resolve() in seen:
        return []
    seen.add(folder.resolve())
    entries = [entry for entry in sorted(folder.iterdir()) if not entry.name.startswith((".", "__MACOSX"))]
    files = [entry for entry in entries if entry.name.lower().endswith(suffixes) and not entry.is_dir()]
    subfolders = [entry for entry in entries if entry.is_dir() and not _is_a_run(entry)]
    return files + [file for subfolder in subfolders for file in _search(subfolder, suffixes, seen)]


def outside_of(others: Iterable[str | Path | None], files: list[Path]) -> list[Path]:
    """Leaves out the files and folders that the user has named for another purpose, unless one holds all the files."""
    for other in (Path(other).expanduser().resolve() for other in others if other):
        if other.exists():
            files = [file for file in files if not file.resolve().is_relative_to(other)] or files
    return files


def _is_a_run(folder: Path) -> bool:
    return all(os.path.exists(folder / name) for name in MARKS_OF_A_RUN)


def _matches(pattern: Path, suffixes: tuple[str, ...]) -> list[Path]:
    """The data files that a shell pattern matches, and those of the folders that it matches."""
    found = sorted(map(Path, glob.glob(str(pattern))))
    in_folders = [file for folder in found if folder.is_dir() for file in _search(folder, suffixes, set())]
    return [path for path in found if path.name.lower().endswith(suffixes) and not path.is_dir()] + in_folders


def _entries(path: Path, name: str, suffixes: tuple[str, ...]) -> list[str]:
    entries = []
    for line in read_text(path, MAX_LIST_MIB).splitlines():
        if name.lower().endswith((".csv", ".tsv")):  # Only the first column names a file.
            line = _first_cell(line)
        entries.append(_without_comment(line, path.parent, suffixes))
    return [entry for entry in entries if entry and not entry.startswith("#")]


def _first_cell(line: str) -> str:
    """Spreadsheets part their cells by commas, semicolons or tabs."""
    rows = (next(csv.reader([line[:MAX_PATH]], delimiter=sign)) for sign in ",;\t")
    return min((row[0] for row in rows if row), key=len, default="")


def _without_comment(line: str, folder: Path, suffixes: tuple[str, ...]) -> str:
    """A path may hold ` #` too. So a comment starts at the first one that follows a whole file name."""
    ends = [found.start() for found in re.finditer(" #", line[:MAX_PATH])]
    readings = [_as_path(line[:end]) for end in [*ends, len(line)]]
    if not ends:
        return readings[0]
    existing = [text for text in readings if os.path.isfile(folder / text) or os.path.isfile(text)]
    plausible = [text for text in readings if text.lower().endswith(suffixes)]
    return (existing or plausible or readings)[0]


def _as_path(text: str) -> str:
    unquoted = text.strip().strip(",;").strip().strip("\"'").strip()
    return unquoted.replace("\\", "/")


def _read_list(path: Path, suffixes: tuple[str, ...]) -> list[Path]:
    """A path on each line: remote, absolute, relative to the list, or else relative to the working folder."""
    files = []
    for entry in _entries(path, path.name, suffixes):
        given = storage.local(entry)
        beside = path.parent / given
        is_in_working_folder = os.path.exists(given) and not os.path.exists(beside)
        files.append(Path(os.path.abspath(given if is_in_working_folder else beside)))
    return files


def find_all(sources: Sequence[str], suffixes: tuple[str, ...], sift: Sift, lists: Lists) -> dict[str, Path]:
    """The files of several sources, named by their paths below the folder that they all share."""
    found = [find_files(source, suffixes, sift, lists) for source in sources]
    if len(found) == 1:
        return found[0]
    paths = {Path(os.path.abspath(path)): path for files in found for path in files.values()}
    root = os.path.commonpath([path.parent for path in paths])
    return {absolute.relative_to(root).as_posix(): path for absolute, path in paths.items()}


def output_stems(names: Iterable[str]) -> dict[str, str]:
    """Each volume's name without its suffix, or with it where two would collide on a disk that ignores case."""
    stems = {name: re.sub(r"(?<=[^/])\.[^./]+(\.gz)?$", "", name, flags=re.IGNORECASE) for name in names}
    uses = Counter(stem.lower() for stem in stems.values())
    stems = {name: stem if uses[stem.lower()] == 1 else name for name, stem in stems.items()}
    owners: dict[str, str] = {}
    for name, stem in stems.items():
        if (owner := owners.setdefault(stem.lower(), name)) != name:
            raise ReconError(f"{owner} and {name} would both be written to {stem}; rename one")
    return stems


def output_names(names: Iterable[str]) -> dict[str, str]:
    return {name: f"{stem}.h5" for name, stem in output_stems(names).items()}


def _without_stars(name: str) -> str:
    """A pattern's name goes into that of a folder."""
    return re.sub(r"_?[*?]+", "", name) or "all"


def source_names(sources: Iterable[str]) -> list[str]:
    """A short name for each source: its last component, with as many parents as it takes to tell them apart."""
    paths = [Path(os.path.abspath(os.path.expanduser(source))) for source in sources]
    parts = [
        tuple(map(_without_stars, (*path.parent.parts[1:], path.name if path.is_dir() else path.stem)))
        for path in paths
    ]
    for depth in range(1, max(map(len, parts), default=0) + 1):
        names = ["_".join(part[-depth:]) for part in parts]
        if len({name.lower() for name in names}) == len(names):
            return names
    return [f"{part[-1]}_{number}" for number, part in enumerate(parts, 1)]
