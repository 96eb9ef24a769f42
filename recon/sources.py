"""Finds the files of a source (a file, a folder or a text list), and names them."""

import os
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

from recon.errors import ReconError, suggest
from recon.files import read_text

LIST_SUFFIXES = (".txt", ".lst", ".list", ".csv", ".tsv")
MAX_LIST_MIB = 16


def find_files(source: str, suffixes: tuple[str, ...]) -> dict[str, Path]:
    """The files of a source by name, in the order of their names. A listed file may turn out not to exist."""
    path = Path(source).expanduser()
    if path.is_dir():
        root, files = path, _search(path, suffixes, set())
    elif not path.exists():
        hint = f"; {suggest(source, ['simulated'])}" if source.lower().startswith("sim") else ""
        raise ReconError(f"{source}: no such file or folder{hint}")
    elif path.suffix.lower() in LIST_SUFFIXES:
        files = _read_list(path)
        root = Path(os.path.commonpath([file.parent for file in files] or ["."]))
    else:
        root, files = path.parent, [path]
    if not files:
        raise ReconError(f"{source}: holds no {' or '.join(suffixes)} files")
    return dict(sorted((file.relative_to(root).as_posix(), file) for file in files))


def _search(folder: Path, suffixes: tuple[str, ...], seen: set[Path]) -> list[Path]:
    """The data files of a folder. Subfolders count only where it has none of its own."""
    if folder.resolve() in seen:
        return []
    seen.add(folder.resolve())
    entries = [entry for entry in sorted(folder.iterdir()) if not entry.name.startswith((".", "__MACOSX"))]
    files = [entry for entry in entries if entry.name.lower().endswith(suffixes) and not entry.is_dir()]
    return files or [file for entry in entries if entry.is_dir() for file in _search(entry, suffixes, seen)]


def _read_list(path: Path) -> list[Path]:
    """A path on each line: absolute, or relative to the list, or else to the working folder."""
    files = []
    for line in read_text(path, MAX_LIST_MIB).splitlines():
        entry = line.split(" #")[0].strip().strip(",;").strip().strip("\"'").strip().replace("\\", "/")
        if entry and not entry.startswith("#"):
            given = os.path.expanduser(entry)
            beside = os.path.join(path.parent, given)
            files.append(
                Path(os.path.abspath(given if os.path.exists(given) and not os.path.exists(beside) else beside))
            )
    return files


def output_names(names: Iterable[str]) -> dict[str, str]:
    """Each volume's name with .h5 as its suffix. No two may collide, even on a disk that ignores case."""
    outputs: dict[str, str] = {}
    owners: dict[str, str] = {}
    for name in names:
        outputs[name] = str(PurePosixPath(name[:-3] if name.lower().endswith(".gz") else name).with_suffix(".h5"))
        if (owner := owners.setdefault(outputs[name].lower(), name)) != name:
            raise ReconError(f"{owner} and {name} would both be written to {outputs[name]}; rename one")
    return outputs


def source_names(sources: Iterable[str]) -> list[str]:
    """A short name for each source: its last component, with as many parents as it takes to tell them apart."""
    paths = [Path(os.path.abspath(os.path.expanduser(source))) for source in sources]
    parts = [(*path.parent.parts[1:], path.name if path.is_dir() else path.stem) for path in paths]
    for depth in range(1, max(map(len, parts), default=0) + 1):
        names = ["_".join(part[-depth:]) for part in parts]
        if len({name.lower() for name in names}) == len(names):
            return names
    return [f"{part[-1]}_{number}" for number, part in enumerate(parts, 1)]
