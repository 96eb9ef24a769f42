"""Checkpoint files: written whole or not at all, checked when read, and never able to run code."""

import pickle
import re
import zipfile
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from recon.errors import ReconError, about, first_line, listed, summarise
from recon.files.local import atomic
from recon.models import pretrained
from recon.provenance.lineage import Calibration, Lineage
from recon.provenance.run_inputs import RunInputs
from recon.runtime.logs import logger

FORMAT_VERSION = 2
BEST = "best.pyth"
MAX_EXPANSION = 100  # of the unpacked archive over its file, and of the weights over the memory that they lie in
PEER_HINT = "for a peer's, set the checkpoint type to fastmri or direct"
_NAME = re.compile(r"checkpoint_epoch_(\d+)(?:_step_(\d+))?\.pyth")


class DamagedCheckpoint(ReconError):
    """The bytes of the file are not those that were written."""


@dataclass(frozen=True)
class Checkpoint:
    """Weights, with all that was saved beside them. A plain state dict has nothing beside them."""

    origin: str  # its path, for messages
    content: dict[str, Any]

    @property
    def weights(self) -> dict[str, Tensor]:
        return self.content["model_state"]

    @property
    def config(self) -> dict[str, Any]:
        return self.content.get("cfg", {})

    @property
    def model_name(self) -> str:
        return str(self._stored("MODEL", "MODEL_NAME") or "")

    @property
    def pipeline(self) -> dict[str, Any]:
        """What it hands on about its input, its precision and its views, by config key. It never names a path."""
        settings = dict(self.content.get("pipeline", {}))
        if maps := settings.get("DATA.MAPS") or self._stored("DATA", "MAPS"):
            settings["DATA.MAPS"] = "calibration" if str(maps).lower() == "calibration" else "file"
        return settings

    @property
    def lineage(self) -> Lineage | None:
        """None where nothing tells what the weights have learned from."""
        record = self.content.get("lineage")
        try:
            return None if record is None else Lineage.from_record(record)
        except (TypeError, AttributeError):
            raise DamagedCheckpoint(f"{self.origin}: its record of its training data is damaged") from None

    @property
    def calibration(self) -> Calibration:
        try:
            return Calibration.from_record(self.content.get("calibration", {}))
        except (TypeError, AttributeError, ValueError):
            raise DamagedCheckpoint(f"{self.origin}: its calibration of the error is damaged") from None

    @property
    def inputs(self) -> RunInputs:
        return RunInputs(**self.content.get("inputs", {}))

    def named(self, model_name: str) -> "Checkpoint":
        config = {**self.config, "MODEL": {**self.config["MODEL"], "MODEL_NAME": model_name}}
        return Checkpoint(self.origin, {**self.content, "cfg": config})

    def _stored(self, section: str, key: str) -> Any:
        values = self.config.get(section)
        return values.get(key) if isinstance(values, Mapping) else None


def folder_of(run: Path) -> Path:
    return run / "checkpoints"


def name_for(epoch: int, step: int | None = None) -> str:
    """`epoch` counts the finished epochs. A save in the middle of the next one adds the run's step."""
    within = "" if step is None else f"_step_{step:09d}"
    return f"checkpoint_epoch_{epoch:05d}{within}.pyth"


def history(folder: Path) -> list[Path]:
    """A run's checkpoints, the newest first, without the best."""
    times = {}
    for path in folder.glob("*.pyth"):
        if match := _NAME.fullmatch(path.name):
            epoch, step = match.groups()
            times[path] = int(epoch), int(step or -1)
    return sorted(times, key=lambda path: times[path], reverse=True)


def save(path: Path, content: Mapping[str, Any]) -> None:
    with atomic(path) as partial, partial.open("wb") as file:
        torch.save(_on_the_cpu({"format_version": FORMAT_VERSION, **content}), file)


def _on_the_cpu(content: Any) -> Any:
    """So that a plain `torch.load` opens the file on a machine without a GPU."""
    if isinstance(content, Tensor):
        return content.cpu()
    if isinstance(content, Mapping):
        return {name: _on_the_cpu(value) for name, value in content.items()}
    return list(map(_on_the_cpu, content)) if isinstance(content, list) else content


def prune(folder: Path, keep: int) -> None:
    """Keeps the two newest, so that there is one to fall back on, and `keep` of the epochs (0: all)."""
    paths = history(folder)
    epochs = [path for path in paths if "_step_" not in path.name]
    for path in set(paths[2:]) - set(epochs[: keep or None]):
        path.unlink(missing_ok=True)


def _check_archive(path: Path) -> None:
    """torch.load looks neither at the sizes nor at the checksums. A file from before torch 1.6 is no archive."""
    with path.open("rb") as file:
        if file.read(2) != b"PK":
            return
    with zipfile.ZipFile(path) as archive:
        if sum(entry.file_size for entry in archive.infolist()) > MAX_EXPANSION * path.stat().st_size:
            raise ReconError(f"it unpacks to over {MAX_EXPANSION} times its size")
        if archive.testzip():
            raise ReconError("a checksum is wrong")


def read(path: Path) -> Any:
    """Whatever a file of torch.save holds, as long as that is tensors and plain values."""
    if not path.is_file():
        raise ReconError(f"{path}: no such checkpoint file")
    try:
        _check_archive(path)
        return torch.load(path, map_location="cpu", weights_only=True)
    except (PermissionError, MemoryError) as error:
        raise ReconError(f"{path}: cannot be read ({first_line(error)})") from None
    except pickle.UnpicklingError as error:
        if found := re.search(r"GLOBAL (\S+)", str(error)):
            raise ReconError(f"{path}: holds a {found[1]}, which could run code; only tensors are loaded") from None
        raise DamagedCheckpoint(f"{path}: damaged, or not a checkpoint (unknown content)") from None
    except Exception as error:  # The readers fail in a dozen ways on bytes that are not theirs.
        raise DamagedCheckpoint(f"{path}: damaged, or not a checkpoint ({first_line(error)})") from None


def checked(content: Any, origin: str) -> Checkpoint:
    """What `save` wrote, in this release or an earlier one."""
    if not isinstance(content, Mapping) or not isinstance(content.get("format_version"), int):
        raise ReconError(f"{origin}: not a recon checkpoint; {PEER_HINT}")
    if content["format_version"] > FORMAT_VERSION:
        raise ReconError(f"{origin}: has format {content['format_version']}, from a newer recon; upgrade to read it")
    parts = content.get("model_state"), content.get("cfg"), content.get("pipeline", {})
    if not all(isinstance(part, dict) for part in parts):
        raise DamagedCheckpoint(f"{origin}: lacks its weights or its config")
    return upgrade(Checkpoint(origin, dict(content)))


def upgrade(stored: Checkpoint) -> Checkpoint:
    """A checkpoint of any format, as one of today's."""
    content = dict(stored.content)
    if content["format_version"] == 1:
        content["inputs"] = {"train_names": content.pop("train_data", 0), "val_names": content.pop("val_data", 0)}
        content |= {"changes": [], "began_unchecked": True}
        if any(getattr(weight, "ndim", 0) == 5 for weight in stored.weights.values()):  # Its 3-D kernels saw no slab.
            content["pipeline"] = {**content.get("pipeline", {}), "INPUT.SLAB_PLANES": 1}
    current = Checkpoint(stored.origin, {**content, "format_version": FORMAT_VERSION})
    # `pretrained` has named three architectures, and only the weights tell which.
    modules = {module for weight in stored.weights for module in str(weight).split(".")}
    if stored.model_name == pretrained.NEWEST and "proposer" in modules and "series" not in modules:
        return current.named(pretrained.FOR_SLICES if "bottom" in modules else pretrained.FIRST)
    return current


def load(path: Path) -> Checkpoint:
    return checked(read(path), str(path))


def first_readable(paths: list[Path]) -> Checkpoint | None:
    """The first of these that is not damaged. If all are, that is an error, never a fresh start."""
    damaged: dict[Path, ReconError] = {}
    for path in filter(Path.exists, paths):
        try:
            found = load(path)
        except DamagedCheckpoint as error:
            damaged[path] = error
            continue
        for bad, fault in damaged.items():
            logger.warning("%s; falling back to %s", fault, path.name)
            bad.rename(bad.with_suffix(".damaged"))
        return found
    if damaged:
        raise ReconError(f"{next(iter(damaged.values()))}, and there is no earlier checkpoint to fall back on")
    return None


def last(folder: Path) -> Checkpoint | None:
    return first_readable([*history(folder), folder / BEST])


def best_or_last(folder: Path) -> Checkpoint | None:
    """A run that went on without validation has left its best checkpoint behind."""
    best = first_readable([folder / BEST, *history(folder)])
    with suppress(ReconError):  # The best one will do, even if all others are damaged.
        newest = first_readable(history(folder))
        if best and newest and newest.content["best_score"] is None and newest.content["step"] > best.content["step"]:
            return newest
    return best


def _differences(own: Mapping[str, Any], weights: Mapping[str, Any]) -> list[str]:
    reshaped = []
    for name, value in own.items():
        shape = tuple(getattr(weights.get(name, value), "shape", ()))
        if isinstance(value, Tensor) and shape != tuple(value.shape):
            reshaped.append(f"{name} is {shape} for {tuple(value.shape)}")
    kinds = {
        "missing": [name for name in own if name not in weights],
        "unexpected": [str(name) for name in weights if name not in own],
        "of another shape": reshaped,
    }
    return [f"{len(names)} {kind} ({summarise(names, 1)})" for kind, names in kinds.items() if names]


def check_shapes(model: nn.Module, source: Checkpoint, weights: Mapping[str, Tensor]) -> None:
    if differences := _differences(model.state_dict(), weights):
        hint = "" if source.config else f"; {PEER_HINT}"
        raise ReconError(f"{source.origin}: these weights are of another architecture: {'; '.join(differences)}{hint}")


def load_weights(model: nn.Module, source: Checkpoint, weights: Mapping[str, Tensor] | None = None) -> None:
    """Loads all of a checkpoint's weights, or these in their place, or says in one line how they differ."""
    weights = source.weights if weights is None else weights
    check_shapes(model, source, weights)
    if broken := [name for name, value in weights.items() if isinstance(value, Tensor) and not value.isfinite().all()]:
        raise ReconError(f"{source.origin}: holds NaN or infinity, in {summarise(broken, 1)}")
    model.load_state_dict(weights)


def load_starting_weights(
    model: nn.Module, source: Checkpoint, skip: Sequence[str] = (), clear: Sequence[str] = (), inflate: bool = False
) -> None:
    """Weights that match `skip`, on either side, are left as they are. All others must fit.

    The texts in `clear` are first removed from their names. `inflate` gives 2-D kernels an axis of time.
    """
    own = model.state_dict()
    weights = source.weights
    for text in clear:
        weights = {name.replace(text, "", 1): value for name, value in weights.items()}
    if inflate:
        with about(source.origin):
            weights = _inflated(weights, own)
    skipped = set(matching(weights | own, skip))
    taken = {name: value for name, value in weights.items() if name not in skipped}
    kept = {name: value for name, value in own.items() if name in skipped}
    load_weights(model, source, taken | kept)
    if skipped:
        logger.info(listed(f"Skipped {len(skipped)} of the starting weights:", sorted(skipped)))


def _inflated(weights: dict[str, Tensor], own: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Each 2-D kernel as the middle frame of a 3-D one, so that each frame is at first treated as before."""
    inflated = {}
    for name, kernel in weights.items():
        if name in own and kernel.ndim == 4 and own[name].ndim == 5:
            frames = own[name].shape[2]
            inflated[name] = F.pad(kernel[:, :, None], (0, 0, 0, 0, frames // 2, (frames - 1) // 2))
    if not inflated:
        raise ReconError("there is nothing to inflate; the model needs a temporal denoiser")
    return weights | inflated


def matching(names: Iterable[str], patterns: Sequence[str]) -> list[str]:
    """The names that a shell pattern matches, or that lie under a module that it matches. Each must match some."""
    names = list(names)
    found: set[str] = set()
    for pattern in patterns:
        matches = {name for name in names if fnmatchcase(name, pattern) or fnmatchcase(name, f"{pattern}.*")}
        if not matches:
            raise ReconError(f"{pattern} matches no weight; there are {summarise(names)}")
        found |= matches
    return [name for name in names if name in found]
