"""From a name or a path to a model with its weights. Training, tests, `recon reconstruct` and Python all come here."""

import itertools
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_parameter_registration_hook
from torch.overrides import TorchFunctionMode

from recon import checkpoint, models
from recon.builders.components import build_architecture, build_model, with_extensions
from recon.checkpoint import Checkpoint
from recon.config.node import ARGS, NAME, Config, Inherited, flatten, get_cfg, is_set, resolve, resolve_model
from recon.config.parsing import COMMAND_LINE
from recon.defaults import PIPELINE_OPTIONS
from recon.errors import ReconError
from recon.files import storage
from recon.models import pretrained
from recon.models.base import MODELS, PIPELINE_ATTRIBUTE, pipeline_of
from recon.models.extended import Extended, reconstruction_of
from recon.registry import canonical, is_import_path, path_of
from recon.runtime.logs import logger
from recon.structures.tasks import TASKS
from recon.weights import peers
from recon.weights.inheritance import adopt, outside_code

CHECKPOINT_SUFFIXES = (".pyth", ".pt", ".pth", ".ckpt", ".zip")
MAX_OPTION = 10_000  # No number by which a checkpoint describes a built-in model may be larger.
SPARE_WEIGHTS = 5000  # With this many more weights than a checkpoint has, a model is not built to its end.
EXTENDING_KEYS = ("MODEL.SAMPLER.NAME", *(f"MODEL.{task.upper()}.CLASSES" for task in TASKS))
Constructor = Callable[..., nn.Module]
ModelSource = str | os.PathLike[str] | Constructor | Mapping[str, Any]


def bundled_checkpoint(name: str) -> Checkpoint | None:
    """The checkpoint that ships under a model's name, as `pretrained` does."""
    name = canonical(name)
    if name in pretrained.PARTS:
        return _assembled(name)
    path = Path(models.__file__).with_name(f"{name}.pyth") if name in MODELS else None
    return replace(checkpoint.load(path), origin=name) if path and path.is_file() else None


def _assembled(name: str) -> Checkpoint:
    """The weights of several that ship, with the settings of the first."""
    folder = Path(models.__file__).parent
    parts = {prefix: checkpoint.load(folder / f"{part}.pyth") for prefix, part in pretrained.PARTS[name].items()}
    weights = {prefix + key: x for prefix, part in parts.items() for key, x in part.weights.items()}
    first = next(iter(parts.values())).named(name)
    return Checkpoint(name, {**first.content, "model_state": weights})


def read_checkpoint(name_or_path: str, kind: str = "recon") -> Checkpoint:
    """A checkpoint of the type recon, fastmri or direct, from a local or remote file, or else a bundled one.

    The folder of a run stands for its best checkpoint, or else its last.
    """
    if kind != "recon":
        return peers.load(name_or_path, kind)
    path = storage.local(name_or_path)
    if not path.is_file() and (bundled := bundled_checkpoint(name_or_path)):
        return bundled
    return _of_run(path) if path.is_dir() else _as_checkpoint(checkpoint.read(path), kind, str(path))


def _of_run(folder: Path) -> Checkpoint:
    found = checkpoint.best_or_last(checkpoint.folder_of(folder))
    if found is None:
        raise ReconError(f"{folder}: holds no checkpoint; give one, or the OUTPUT_DIR of a run that has trained")
    return found


def _as_checkpoint(content: Any, kind: str, origin: str) -> Checkpoint:
    if kind != "recon":
        return peers.convert(content, kind, origin)
    is_state_dict = isinstance(content, Mapping) and all(isinstance(value, Tensor) for value in content.values())
    return Checkpoint(origin, {"model_state": dict(content)}) if is_state_dict else checkpoint.checked(content, origin)


def model_from(
    cfg: Config, source: Checkpoint | None = None, also: Sequence[str] = (), trusted: Sequence[str] = ()
) -> tuple[Config, nn.Module]:
    """The model of a checkpoint with its weights, and the config that now describes it. The rest goes to `adopt`.

    Without a checkpoint it is the config's own model, with the weights that are bundled under its name, or fresh ones.
    """
    source = source or bundled_checkpoint(cfg.MODEL.MODEL_NAME)
    if source is None:
        cfg = resolve_model(cfg)
        return cfg, build_model(cfg)
    if not source.model_name and not is_set(cfg, NAME):
        raise ReconError(
            f"{source.origin}: is a plain state dict, so name its model in {NAME}, --model-name or model_name; "
            f"or, {checkpoint.PEER_HINT}"
        )
    cfg = adopt(named_for(cfg, source), source, also, trusted)
    check_fit(cfg, source)
    model = build_model(cfg)
    checkpoint.load_weights(model, source)
    setattr(model, PIPELINE_ATTRIBUTE, replace(pipeline_of(model), error_gain=source.calibration.gain))
    return cfg, model


def model_to_train(cfg: Config) -> tuple[Config, nn.Module]:
    """The config's own model. Bundled weights are those of a reconstruction, and leave any head or sampler fresh."""
    bundled = bundled_checkpoint(cfg.MODEL.MODEL_NAME)
    cfg = adopt(cfg, bundled) if bundled else resolve_model(cfg)
    model = build_model(cfg)
    if bundled:
        checkpoint.load_weights(reconstruction_of(model), bundled)
    return cfg, model


def fitted_to(model: nn.Module, source: Checkpoint) -> Checkpoint:
    """Starting weights for a model that has heads or a sampler that they lack, or lacks some that they have."""
    if source.weights.keys() == model.state_dict().keys():
        return source
    is_extended = any(flatten(source.config).get(key) for key in EXTENDING_KEYS)
    stored = _by_part(source.weights, is_extended)
    own = _by_part(model.state_dict(), isinstance(model, Extended))
    for part in sorted(own.keys() ^ stored.keys()):
        logger.info("%s %s", part, "starts afresh" if part in own else "of the starting weights is left out")
    weights = {f"{part}.{name}": x for part in own for name, x in stored.get(part, own[part]).items()}
    if not isinstance(model, Extended):
        weights = stored["wrapped"]
    return replace(source, content={**source.content, "model_state": weights})


def _by_part(weights: Mapping[str, Tensor], is_extended: bool) -> dict[str, dict[str, Tensor]]:
    """The parts are `wrapped`, `sampler`, and each head, as in `heads.segmentation`."""
    parts: dict[str, dict[str, Tensor]] = {"wrapped": {} if is_extended else dict(weights)}
    for name, x in weights.items() if is_extended else ():
        *part, rest = name.split(".", 2 if name.startswith("heads.") else 1)
        parts.setdefault(".".join(part), {})[rest] = x
    return parts


def named_for(cfg: Config, source: Checkpoint) -> Config:
    """A stored config that says `pretrained` goes on with the architecture that its checkpoint was made with."""
    result = cfg.clone()
    if cfg.MODEL.MODEL_NAME == pretrained.NEWEST and source.model_name in (pretrained.FIRST, pretrained.FOR_SLICES):
        result.MODEL["MODEL_NAME"] = source.model_name
    return result


def check_fit(cfg: Config, source: Checkpoint) -> None:
    """Compares the shapes before any weight is made, for a tiny file can describe a model of any size.

    A model of the user's own is left out. Its constructor might not bear running twice, or without data.
    """
    _check_size(cfg, source)
    if outside_code(cfg):
        return
    most = SPARE_WEIGHTS + len(source.weights)
    made = itertools.count(1)

    def count_weight(*_: object) -> None:
        if next(made) > most:
            raise OverflowError

    try:
        with register_module_parameter_registration_hook(count_weight), torch.device("meta"), _NoInitialisation():
            outline = with_extensions(cfg, build_architecture(cfg))
    except (OverflowError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and "overflow" not in str(error):  # Torch says so of an impossible size.
            raise
        raise ReconError(f"{source.origin}: these weights are of another architecture, a far smaller one") from None
    checkpoint.check_shapes(outline, source, source.weights)


class _NoInitialisation(TorchFunctionMode):
    """Skips what changes values in place. Without data it means nothing, but torch would take a second to set up."""

    RESHAPING = ("t_", "transpose_", "squeeze_", "unsqueeze_", "resize_")

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(function, "__name__", "")
        if name.endswith("_") and not name.endswith("__") and name not in self.RESHAPING:
            return args[0] if args else kwargs["tensor"]
        return function(*args, **(kwargs or {}))


def _check_size(cfg: Config, source: Checkpoint) -> None:
    for key, value in flatten(cfg).items():
        is_inherited = key.startswith("MODEL.") and isinstance(cfg.origins.get(key), Inherited)
        if is_inherited and isinstance(value, int) and value > MAX_OPTION and not is_import_path(cfg.MODEL.MODEL_NAME):
            raise ReconError(f"{source.origin}: its {key} of {value} is past the limit of {MAX_OPTION:,}")
    tensors = [x for x in source.weights.values() if isinstance(x, Tensor)]
    if any(x.layout != torch.strided or x.is_meta for x in tensors):
        raise ReconError(f"{source.origin}: holds weights that are sparse, or have no data")
    storages = {x.untyped_storage().data_ptr(): x.untyped_storage().nbytes() for x in tensors}
    if sum(x.nbytes for x in tensors) > checkpoint.MAX_EXPANSION * sum(storages.values()):
        raise ReconError(f"{source.origin}: its weights unpack to over {checkpoint.MAX_EXPANSION} times their size")


def find_model(
    given: ModelSource,
    checkpoint_type: str,
    model_name: str | Constructor | None,
    model_args: Mapping[str, Any],
    trust: Sequence[str | Constructor] = (),
) -> tuple[nn.Module, Checkpoint | None]:
    """A model for use without a config, and the checkpoint that its weights are from, if any."""
    if isinstance(given, nn.Module):
        raise ReconError(f"this {type(given).__name__} is a model already, and needs no loading")
    settings = ["TEST.CHECKPOINT_TYPE", checkpoint_type]
    for option, value in model_args.items():
        settings += [f"{ARGS}.{option}", value]
    if name := given if _names_a_model(given) else model_name:
        settings += [NAME, name]  # type: ignore[list-item]
    try:
        cfg = get_cfg()
        cfg.merge_from_list(settings)
        cfg = resolve(cfg)
        source = _checkpoint_of(given, cfg)
        cfg, model = model_from(
            cfg,
            source,
            also=[option.key for option in PIPELINE_OPTIONS.values()],
            trusted=[path_of(each) if callable(each) else each for each in trust],
        )
    except ReconError as error:
        raise ReconError(str(error).removeprefix(f"{COMMAND_LINE}: ")) from None

    maps = cfg.DATA.MAPS if is_set(cfg, "DATA.MAPS") else ""
    trained_on = str(source.content.get("device", "")) if source else ""
    setattr(model, PIPELINE_ATTRIBUTE, replace(pipeline_of(model), maps=maps, trained_on=trained_on))
    return model.eval(), source


def _names_a_model(given: ModelSource) -> bool:
    if not isinstance(given, str):
        return callable(given)
    looks_like_file = os.path.exists(given) or os.sep in given or given.lower().endswith(CHECKPOINT_SUFFIXES)
    return canonical(given) in MODELS or not looks_like_file


def _checkpoint_of(given: ModelSource, cfg: Config) -> Checkpoint | None:
    if _names_a_model(given):
        return bundled_checkpoint(cfg.MODEL.MODEL_NAME)
    if isinstance(given, Mapping):
        return _as_checkpoint(given, cfg.TEST.CHECKPOINT_TYPE, "the state dict")
    if not isinstance(given, str | os.PathLike):
        raise ReconError(f"a model is loaded from a name, a path, a class or a state dict, not {type(given).__name__}")
    return read_checkpoint(os.fspath(given), cfg.TEST.CHECKPOINT_TYPE)
