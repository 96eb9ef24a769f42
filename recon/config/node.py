"""The config: merged from files, the command line and a checkpoint, then checked and frozen."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import yaml
from yacs.config import CfgNode

from recon.config.checks import check
from recon.config.parsing import (
    Setting,
    convert,
    convert_option,
    find_config,
    is_nothing,
    options,
    parse_value,
    plain,
    read_layers,
    read_overrides,
)
from recon.defaults import DEFAULTS, OPTIONS
from recon.errors import ReconError, about, suggest
from recon.models.base import MODELS
from recon.models.blocks.denoisers import Denoiser
from recon.registry import is_import_path, path_of

NAME = "MODEL.MODEL_NAME"
ARGS = "MODEL.ARGS"


def flatten(node: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested sections as dotted keys."""
    flat = {}
    for key, value in node.items():
        if isinstance(value, Mapping):
            flat.update(flatten(value, f"{prefix}{key}."))
        else:
            flat[f"{prefix}{key}"] = value
    return flat


KEYS = flatten(DEFAULTS)
_SECTIONS = {key.rpartition(".")[0] for key in KEYS} | {ARGS}


class Inherited(str):
    """As the origin of a setting: the checkpoint that it came from."""


class Config(CfgNode):
    """A yacs node that takes values as people type them, and remembers where each came from."""

    @property
    def origins(self) -> dict[str, str]:
        """Where each key below this node was set, for messages."""
        return self.__dict__.setdefault("_origins", {})

    def __setattr__(self, name: str, value: Any) -> None:
        """Takes a path, a class or a function too, which yacs would refuse."""
        value = os.fspath(value) if isinstance(value, os.PathLike) else value
        is_code = callable(value) or (isinstance(value, str) and type(value) is not str)
        super().__setattr__(name, "" if is_code else value)
        self[name] = value
        self.__dict__.setdefault("_assigned", set()).add(name)

    def merge_from_file(self, cfg_filename: str | os.PathLike[str]) -> None:
        for layer in read_layers(find_config(os.fspath(cfg_filename))):
            self.apply(layer)

    def merge_from_list(self, cfg_list: Sequence[Any]) -> None:
        self.apply(read_overrides(cfg_list))

    def apply(self, settings: Sequence[Setting]) -> None:
        """Merges one layer. Its model is named first, for that drops the options of the one before."""
        if self.is_frozen():
            raise ReconError("this config is frozen; change a clone() of it after defrost()")
        for setting in sorted(settings, key=lambda setting: setting.key.upper() != NAME):
            with about(f"{setting.origin}: {setting.key[:100]}"):
                self._set(setting.key, setting.value, setting.origin)

    def _set(self, typed: str, value: Any, origin: str) -> None:
        key = typed.upper()
        if key in _SECTIONS:
            for inner, item in _section_items(value).items():
                self._set(f"{typed}.{inner}", item, origin)
            return
        if key.startswith(f"{ARGS}."):
            key = ARGS + typed[len(ARGS) :]  # A model's options keep their letter case.
            value = plain(value)
        elif key in KEYS:
            value = convert(OPTIONS[key], value)
        else:
            raise _unknown(typed)
        if key == NAME and value != self.MODEL.MODEL_NAME:
            self.MODEL.ARGS.clear()

        *sections, last = key.split(".")
        node = self
        for section in sections:
            if not isinstance(node.get(section), Mapping):
                node[section] = Config()
            node = node[section]
        node[last] = value
        self.origins[key] = origin

    @contextmanager
    def blame(self, *keys: str) -> Iterator[None]:
        """Names these keys, and where they were set, in any error of the block."""
        try:
            yield
        except ReconError as error:
            origins = dict.fromkeys(self.origins[key] for key in keys if key in self.origins)
            parts = ["; ".join(origins), " and ".join(keys), str(error)]
            raise ReconError(": ".join(filter(None, parts))) from None

    def to_dict(self) -> dict[str, Any]:
        """Plain values, with the import path in place of any class or function."""
        return plain(_with_import_paths(self))

    def dump(self, **kwargs: Any) -> str:
        return yaml.safe_dump(self.to_dict(), **{"sort_keys": False, "allow_unicode": True, **kwargs})


def _with_import_paths(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _with_import_paths(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_with_import_paths(item) for item in value]
    return path_of(value) if callable(value) else value


def _section_items(value: Any) -> dict[str, Any]:
    if isinstance(value, str) and value.startswith("{"):
        value = parse_value(value)
    if is_nothing(value):
        return {}
    if not isinstance(value, Mapping):
        raise ReconError("is a section; set one of its keys, and put a space after each colon")
    return flatten(value)


def _unknown(key: str) -> ReconError:
    last = key.rpartition(".")[2].upper()
    in_other_sections = [known for known in KEYS if known.rpartition(".")[2] == last]
    hint = suggest(key, in_other_sections or [*KEYS, ARGS])
    return ReconError(f"unknown key; {hint if len(hint) < 120 else 'see them all with --print-config'}")


def _assigned_keys(node: Mapping[str, Any], prefix: str = "") -> list[str]:
    keys = [prefix + name for name in getattr(node, "_assigned", ())]
    for name, value in node.items():
        if isinstance(value, Mapping):
            keys += _assigned_keys(value, f"{prefix}{name}.")
    return keys


def get_cfg() -> Config:
    """A fresh config with every default, for `train` and `test`.

    Change it with `merge_from_file(path)`, `merge_from_list(["KEY", value])` or plain assignment. A model, a mask, a
    loss, a metric or a reader may be given as the class or function itself.
    """
    return Config(plain(DEFAULTS))


def resolve(cfg: CfgNode, changes: Sequence[Setting] = ()) -> Config:
    """A checked and frozen copy. The model's options wait for `resolve_model`, as a checkpoint may name another."""
    origins = dict.fromkeys(_assigned_keys(cfg), "cfg") | getattr(cfg, "origins", {})
    result = get_cfg()
    result.apply([Setting(key, value, origins.get(key, "cfg")) for key, value in flatten(cfg).items()])
    result.origins.clear()
    result.origins.update(origins)
    result.apply(changes)
    check(result, flatten(result))
    result.freeze()
    return result


def is_set(cfg: Config, key: str) -> bool:
    """Whether anything but the defaults gave this key its value."""
    return key in cfg.origins or flatten(cfg)[key] != KEYS[key]


def keeps_acquired(values: Mapping[str, Any]) -> bool:
    """Whether a model that is trained under these keys needs MODEL.KEEP_ACQUIRED."""
    is_self_supervised = values.get("SSDU.ENABLE") and not values.get("DATA.TRAIN_SUPERVISED")
    return bool(is_self_supervised or values.get("MODEL.KEEP_ACQUIRED"))


def are_simulated(sources: Sequence[str]) -> bool:
    return all(source.lower() == "simulated" for source in sources)


def for_job(cfg: CfgNode) -> Config:
    """`resolve`, with DRY_RUN spelt out in the other keys, and with no phantoms by default beside real data."""
    cfg = resolve(cfg)
    if not are_simulated(cfg.DATA.TRAIN + cfg.DATA.TRAIN_SUPERVISED):
        unset = [key for key in ("DATA.VAL", "DATA.TEST") if not is_set(cfg, key)]
        cfg = resolve(cfg, [Setting(key, [], "the default for training data that is not simulated") for key in unset])
    if not cfg.DRY_RUN:
        return cfg
    changes = {
        "DRY_RUN": False,
        "OUTPUT_DIR": f"{cfg.OUTPUT_DIR.rstrip('/')}/dry_run",
        "TRAIN.AUTO_RESUME": False,
        "WANDB.ENABLE": False,
        "SOLVER.MAX_STEPS": 1,
        "BN.NUM_BATCHES_PRECISE": 1,
        "VAL.MAX_VOLUMES": 1,
        "TEST.MAX_VOLUMES": 1,
    }
    return resolve(cfg, [Setting(key, value, "DRY_RUN") for key, value in changes.items()])


def config_from(files: Sequence[str], overrides: Sequence[str]) -> Config:
    """The checked config of a command line."""
    cfg = get_cfg()
    for path in files:
        cfg.merge_from_file(path)
    cfg.merge_from_list(overrides)
    return resolve(cfg)


def default_options(model_name: str) -> dict[str, Any]:
    """Those of a model's defaults that a config can hold."""
    constructor = MODELS.get(model_name)
    if not callable(constructor):
        raise ReconError(f"{model_name} is not a class or a function")
    parameters, _ = options(constructor)
    return {name: p.default for name, p in parameters.items() if isinstance(p.default, bool | int | float | str)}


def network_options(model_name: str) -> list[str]:
    """Those of a model's options that name a denoiser, and so may be the import path of one."""
    parameters, _ = options(MODELS.get(model_name))
    return [name for name, parameter in parameters.items() if parameter.annotation == Denoiser]


def resolve_model(cfg: Config) -> Config:
    """`cfg` with the model's options checked, and the rest filled in from its constructor."""
    with cfg.blame(NAME):
        args = default_options(cfg.MODEL.MODEL_NAME)
    parameters, takes_any = options(MODELS.get(cfg.MODEL.MODEL_NAME))
    by_lower = {name.lower(): name for name in parameters}
    result = cfg.clone()
    for typed, value in plain(cfg.MODEL.ARGS).items():
        name = typed if typed in parameters else by_lower.get(typed.lower(), typed)
        with cfg.blame(f"{ARGS}.{typed}"):
            if name not in parameters and not takes_any:
                raise ReconError(f"{cfg.MODEL.MODEL_NAME} has no such option; {suggest(typed, parameters)}")
            is_own_network = name in network_options(cfg.MODEL.MODEL_NAME) and is_import_path(str(value))
            args[name] = convert_option(value, parameters[name]) if name in parameters and not is_own_network else value
        if origin := cfg.origins.get(f"{ARGS}.{typed}"):
            result.origins[f"{ARGS}.{name}"] = origin
    result.MODEL["ARGS"] = Config(plain(args))
    result.freeze()
    return result
