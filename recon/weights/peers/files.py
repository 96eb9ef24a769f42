"""Opens a peer's checkpoint without running any of its code, from a file, a folder or a zip archive."""

import re
import tempfile
import zipfile
import zlib
from collections import OrderedDict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Any

import torch

from recon import checkpoint
from recon.errors import ReconError, first_line, summarise
from recon.files import storage
from recon.files.local import read_text

CONFIG = "config.yaml"
MAX_CONFIG_MIB = 1


@dataclass(frozen=True)
class Weights:
    content: Any
    origin: str
    config: str = ""  # the text of the config beside them
    config_origin: str = ""


class _Ignored:
    """Stands in for any object that a peer stored beside its weights, so that the object's code never runs."""

    def __init__(self, *args: object, **kwargs: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        pass


def _stand_in(name: str) -> type:
    """torch fills only plain containers with items. It also needs a class of its own for each name."""
    container = (
        OrderedDict if re.search("dict$", name, re.I) else list if re.search("(list|deque)$", name, re.I) else None
    )
    return type("StandIn", (_Ignored,), {"__new__": lambda *_: container()} if container else {})


def read(path: Path) -> Any:
    """What a peer's file holds, without the objects of its own."""
    foreign: list[str] = []
    with suppress(Exception):  # Whatever is wrong with the file, `checkpoint.read` says it better.
        foreign = torch.serialization.get_unsafe_globals_in_checkpoint(path) if zipfile.is_zipfile(path) else []
    stand_ins: list[Any] = [(_stand_in(name), name) for name in foreign]
    with torch.serialization.safe_globals(stand_ins):
        return checkpoint.read(path)


def open_weights(given: str, with_config: bool) -> Weights:
    """`given` may lead into an archive, as in rim.zip/model_89000.pt."""
    if inside := re.fullmatch(r"(.*\.zip)(?:/(.*))?", given, re.I):
        archive = storage.local(inside[1])
        if archive.is_file() and _is_archive(archive):
            return _from_archive(archive, inside[1], wanted=inside[2] or "")
    if not storage.is_remote(given) and (folder := storage.local(given)).is_dir():
        given = f"{given}/{_only(given, [path.name for path in sorted(folder.glob('*.pt'))])}"
    path = storage.local(given)
    weights = Weights(read(path), str(path))
    config = _config_beside(given) if with_config else None
    return replace(weights, config=read_text(config, MAX_CONFIG_MIB), config_origin=str(config)) if config else weights


def _config_beside(given: str) -> Path | None:
    with suppress(ReconError):  # A remote folder may have none.
        path = storage.local(given[: given.rfind("/") + 1] + CONFIG)
        return path if path.is_file() else None
    return None


def _only(place: str, names: Sequence[str]) -> str:
    if len(names) == 1:
        return names[0]
    if not names:
        raise ReconError(f"{place}: holds no such checkpoint (.pt)")
    raise ReconError(f"{place}: holds several checkpoints ({summarise(names, 6)}); name one, as {place}/{names[0]}")


def _is_archive(path: Path) -> bool:
    """A checkpoint is a zip file too."""
    with suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        return not any(name.endswith("/data.pkl") for name in archive.namelist())
    return False


def _from_archive(path: Path, place: str, wanted: str) -> Weights:
    try:
        with zipfile.ZipFile(path) as archive, tempfile.TemporaryDirectory() as folder:
            if sum(entry.file_size for entry in archive.infolist()) > checkpoint.MAX_EXPANSION * path.stat().st_size:
                raise ReconError(f"{place}: it unpacks to over {checkpoint.MAX_EXPANSION} times its size")
            names = [name for name in archive.namelist() if not name.startswith("__MACOSX")]
            name = _only(place, [each for each in names if each.endswith(".pt") and _is_meant(each, wanted)])
            try:
                weights = Weights(read(Path(archive.extract(name, folder))), origin=f"{place}/{name}")
            except ReconError as error:
                raise ReconError(str(error).replace(folder, place)) from None
            beside = (str(parent / CONFIG) for parent in PurePosixPath(name).parents)
            config = next((each for each in beside if each in names), None)
            if config is None:
                return weights
            text = read_text(Path(archive.extract(config, folder)), MAX_CONFIG_MIB)
            return replace(weights, config=text, config_origin=f"{place}/{config}")
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError) as error:
        raise ReconError(f"{place}: damaged ({first_line(error)})") from None


def _is_meant(name: str, wanted: str) -> bool:
    return not wanted or f"/{name}".endswith(f"/{wanted}")
