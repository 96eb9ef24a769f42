"""Checkpoint files: written whole or not at all, checked when read, and never able to run code."""

import pickle
import re
import zipfile
from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from recon.errors import ReconError, first_line, summarise
from recon.files.local import atomic
from recon.logs import logger

FORMAT_VERSION = 1
BEST = "best.pyth"
Checkpoint = dict[str, Any]
_NAME = re.compile(r"checkpoint_epoch_(\d+)(?:_step_(\d+))?\.pyth")


class DamagedCheckpoint(ReconError):
    """The bytes of the file are not those that were written."""


def folder_of(run: Path) -> Path:
    return run / "checkpoints"


def name_for(epoch: int, step: int | None = None) -> str:
    """`epoch` counts the finished epochs. A save in the middle of the next one adds the run's step."""
    return f"checkpoint_epoch_{epoch:05d}{'' if step is None else f'_step_{step:09d}'}.pyth"


def history(folder: Path) -> list[Path]:
    """A run's checkpoints, the newest first, without the best."""
    matches = [(match, path) for path in folder.glob("*.pyth") if (match := _NAME.fullmatch(path.name))]
    return [path for _, path in sorted(matches, key=lambda m: (int(m[0][1]), int(m[0][2] or -1)), reverse=True)]


def save(path: Path, content: Checkpoint) -> None:
    with atomic(path) as partial, partial.open("wb") as file:
        torch.save({"format_version": FORMAT_VERSION, **content}, file)


def prune(folder: Path, keep: int) -> None:
    """Keeps the two newest, so that there is one to fall back on, and `keep` of the epochs (0: all)."""
    paths = history(folder)
    epochs = [path for path in paths if "_step_" not in path.name]
    for path in set(paths[2:]) - set(epochs[: keep or None]):
        path.unlink(missing_ok=True)


def read(path: Path) -> Any:
    """Whatever a file of torch.save holds, as long as that is tensors and plain values."""
    if not path.is_file():
        raise ReconError(f"{path}: no such checkpoint file")
    try:
        with path.open("rb") as file:
            is_archive = file.read(2) == b"PK"
        if is_archive:
            with zipfile.ZipFile(path) as archive:  # torch.load does not look at the checksums
                if sum(entry.file_size for entry in archive.infolist()) > 100 * path.stat().st_size:
                    raise ReconError("it unpacks to over 100 times its size")
                if archive.testzip():
                    raise ReconError("a checksum is wrong")
        return torch.load(path, map_location="cpu", weights_only=True)
    except (PermissionError, MemoryError) as error:
        raise ReconError(f"{path}: cannot be read ({first_line(error)})") from None
    except Exception as error:  # the readers fail in a dozen ways on bytes that are not theirs
        if isinstance(error, pickle.UnpicklingError) and (found := re.search(r"GLOBAL (\S+)", str(error))):
            raise ReconError(f"{path}: holds a {found[1]}, which could run code; only tensors are loaded") from None
        reason = "unknown content" if isinstance(error, pickle.UnpicklingError) else first_line(error)
        raise DamagedCheckpoint(f"{path}: damaged, or not a checkpoint ({reason})") from None


def load(path: Path) -> Checkpoint:
    content = read(path)
    if not isinstance(content, dict) or not isinstance(content.get("format_version"), int):
        raise ReconError(f"{path}: not a recon checkpoint; for a peer's, set the checkpoint type to fastmri or direct")
    if content["format_version"] > FORMAT_VERSION:
        raise ReconError(f"{path}: has format {content['format_version']}, from a newer recon; upgrade to read it")
    if not all(isinstance(content.get(key), dict) for key in ("model_state", "cfg")):
        raise DamagedCheckpoint(f"{path}: lacks its weights or its config")
    return content


def first_readable(paths: list[Path]) -> tuple[Path, Checkpoint] | None:
    """The first of these that is not damaged. If all are, that is an error, never a fresh start."""
    damaged: dict[Path, ReconError] = {}
    for path in filter(Path.exists, paths):
        try:
            content = load(path)
        except DamagedCheckpoint as error:
            damaged[path] = error
            continue
        for bad, fault in damaged.items():
            logger.warning("%s; falling back to %s", fault, path.name)
            bad.rename(bad.with_suffix(".damaged"))
        return path, content
    if damaged:
        raise ReconError(f"{next(iter(damaged.values()))}, and there is no earlier checkpoint to fall back on")
    return None


def load_weights(model: nn.Module, state: Mapping[str, Tensor], origin: object) -> None:
    """Loads all of the weights, or says in one line how they differ from the model's."""
    own = model.state_dict()
    shapes = {name: tuple(getattr(value, "shape", ())) for name, value in state.items()}
    differences = {
        "missing": [name for name in own if name not in state],
        "unexpected": [str(name) for name in state if name not in own],
        "of another shape": [
            f"{name} is {shapes[name]} for {tuple(value.shape)}"
            for name, value in own.items()
            if name in state and isinstance(value, Tensor) and shapes[name] != tuple(value.shape)
        ],
    }
    if account := [f"{len(names)} {kind} ({summarise(names, 1)})" for kind, names in differences.items() if names]:
        raise ReconError(f"{origin}: these weights are of another architecture: {'; '.join(account)}")
    if broken := [name for name, value in state.items() if isinstance(value, Tensor) and not value.isfinite().all()]:
        raise ReconError(f"{origin}: holds NaN or infinity, in {summarise(broken, 1)}")
    model.load_state_dict(state)


def matching(names: Iterable[str], patterns: Sequence[str]) -> list[str]:
    """The names that a shell pattern matches, or that lie under a module that it matches. Each must match some."""
    names, found = list(names), set()
    for pattern in patterns:
        matches = {name for name in names if fnmatchcase(name, pattern) or fnmatchcase(name, f"{pattern}.*")}
        if not matches:
            raise ReconError(f"{pattern} matches no weight; there are {summarise(names)}")
        found |= matches
    return [name for name in names if name in found]


def inflate(kernel: Tensor, like: Tensor) -> Tensor:
    """A 2-D kernel as the middle frame of a 3-D one, so that each frame is at first treated as before."""
    if kernel.ndim != 4 or like.ndim != 5:
        return kernel
    frames = like.shape[2]
    return F.pad(kernel[:, :, None], (0, 0, 0, 0, frames // 2, (frames - 1) // 2))


def load_starting_weights(
    model: nn.Module,
    state: Mapping[str, Tensor],
    origin: object,
    skip: Sequence[str] = (),
    clear: Sequence[str] = (),
    inflated: bool = False,
) -> None:
    """Weights that match `skip`, on either side, are left as they are. All others must fit."""
    own = model.state_dict()
    for text in clear:
        state = {name.replace(text, "", 1): value for name, value in state.items()}
    if inflated:
        if not any(name in own and own[name].ndim > value.ndim for name, value in state.items()):
            raise ReconError(f"{origin}: there is nothing to inflate; the model needs a temporal denoiser")
        state = {name: inflate(value, own.get(name, value)) for name, value in state.items()}
    skipped = set(matching({**state, **own}, skip))
    taken = {name: value for name, value in state.items() if name not in skipped}
    load_weights(model, taken | {name: own[name] for name in skipped & own.keys()}, origin)
    if skipped:
        logger.info("\n  ".join([f"Skipped {len(skipped)} of the starting weights:", *sorted(skipped)]))


def freeze(model: nn.Module, patterns: Sequence[str]) -> None:
    parameters = dict(model.named_parameters())
    frozen = matching(parameters, patterns)
    if frozen and len(frozen) == len(parameters):
        raise ReconError("leaves nothing to train")
    for name in frozen:
        parameters[name].requires_grad_(False)
