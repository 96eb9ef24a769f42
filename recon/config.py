"""The config: merged from files and the command line, checked, and frozen."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import yaml
from yacs.config import CfgNode

from recon.config_parsing import (
    COMMAND_LINE,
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
from recon.defaults import DEFAULTS
from recon.errors import ReconError, suggest
from recon.files import storage
from recon.losses.terms import LOSSES
from recon.masks.banks import banks_near
from recon.masks.masking import Masking, is_mask_file, mask_function
from recon.models import MODELS
from recon.registry import canonical, is_import_path

NAME, ARGS = "MODEL.MODEL_NAME", "MODEL.ARGS"
# The keys that a model's weights are only right for. Any key that starts with one of these is meant.
TIED_TO_WEIGHTS = (NAME, ARGS, "MODEL.MAP_NET.", "INPUT.")


def flatten(node: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested sections as dotted keys."""
    flat = {}
    for key, value in node.items():
        flat.update(flatten(value, f"{prefix}{key}.") if isinstance(value, Mapping) else {f"{prefix}{key}": value})
    return flat


_KEYS = flatten(DEFAULTS)
_SECTIONS = {key.rpartition(".")[0] for key in _KEYS} | {ARGS}


def _unknown(key: str) -> ReconError:
    last = key.rpartition(".")[2].upper()
    elsewhere = [known for known in _KEYS if known.rpartition(".")[2] == last]
    hint = suggest(key, elsewhere or [*_KEYS, ARGS])
    return ReconError(f"unknown key; {hint if len(hint) < 120 else 'see them all with --print-config'}")


class Config(CfgNode):
    """A yacs node that takes values as people type them, and remembers where each came from."""

    @property
    def origins(self) -> dict[str, str]:
        return self.__dict__.setdefault("_origins", {})

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, os.fspath(value) if isinstance(value, os.PathLike) else value)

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
            try:
                self._set(setting.key, setting.value, setting.origin)
            except ReconError as error:
                raise ReconError(f"{setting.origin}: {setting.key[:100]}: {error}") from None

    def _set(self, typed: str, value: Any, origin: str) -> None:
        key = typed.upper()
        if key in _SECTIONS:
            value = parse_value(value) if isinstance(value, str) and value.startswith("{") else value
            if not isinstance(value, Mapping) and not is_nothing(value):
                raise ReconError("is a section; set one of its keys, and put a space after each colon")
            for inner, item in flatten(value if isinstance(value, Mapping) else {}).items():
                self._set(f"{typed}.{inner}", item, origin)
            return
        if key.startswith(f"{ARGS}."):
            key, value = f"{ARGS}.{typed[len(ARGS) + 1 :]}", plain(value)
        elif key in _KEYS:
            value = convert(key, value, _KEYS[key])
        else:
            raise _unknown(typed)
        if key == NAME and (value := canonical(value)) != self.MODEL.MODEL_NAME:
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
        return plain(self)

    def dump(self, **kwargs: Any) -> str:
        return yaml.safe_dump(self.to_dict(), **{"sort_keys": False, "allow_unicode": True, **kwargs})


def get_cfg() -> Config:
    """A fresh config with every default. Change it with merge_from_file, merge_from_list or plain assignment."""
    return Config(plain(DEFAULTS))


def resolve(cfg: CfgNode, changes: Sequence[Setting] = ()) -> Config:
    """A checked and frozen copy. The model's options wait for `resolve_model`, as a checkpoint may name another."""
    origins = getattr(cfg, "origins", {})
    result = get_cfg()
    result.apply([Setting(key, value, origins.get(key, "cfg")) for key, value in flatten(cfg).items()])
    result.origins.clear()
    result.origins.update(origins)
    result.apply(changes)
    _check(result)
    result.freeze()
    return result


def for_job(cfg: CfgNode) -> Config:
    """`resolve`, with DRY_RUN spelt out in the other keys."""
    cfg = resolve(cfg)
    changes = {
        "DRY_RUN": False,
        "OUTPUT_DIR": f"{cfg.OUTPUT_DIR.rstrip('/')}/dry_run",
        "TRAIN.AUTO_RESUME": False,
        "WANDB.ENABLE": False,
        **dict.fromkeys(("SOLVER.MAX_STEPS", "BN.NUM_BATCHES_PRECISE", "VAL.MAX_VOLUMES", "TEST.MAX_VOLUMES"), 1),
    }
    return resolve(cfg, [Setting(key, value, "DRY_RUN") for key, value in changes.items()]) if cfg.DRY_RUN else cfg


def _check(cfg: Config) -> None:
    with cfg.blame("PATH_HANDLERS"):
        storage.register(cfg.PATH_HANDLERS)
    for section in ("", "VAL.", "TEST."):
        masking(cfg, section)
    values = flatten(cfg)
    for key in ("LOSS.NAMES", "SSDU.LOSS_NAMES"):
        with cfg.blame(key):
            for name in values[key]:
                LOSSES.get(name)
            if not values[key] or len(set(map(canonical, values[key]))) < len(values[key]):
                raise ReconError("needs at least one loss, and each only once")
    lengths = {
        "LOSS.WEIGHTS": (0, len(cfg.LOSS.NAMES)),
        "SSDU.LOSS_WEIGHTS": (0, len(cfg.SSDU.LOSS_NAMES)),
        "LOSS.CROP": (0, 1, 2),
        "DATA.TRAIN_CROP_SIZE": (0, 1, 2),
        "SIMULATED.VOLUMES": (3,),
        "MULTIGRID.LONG_CYCLE_FRAMES": (len(cfg.MULTIGRID.LONG_CYCLE_ROWS),),
    }
    for key, allowed in lengths.items():
        with cfg.blame(key):
            if len(values[key]) not in allowed:
                raise ReconError(f"needs {allowed[-1]} values, not {len(values[key])}")
    changes_weights = (
        cfg.TRAIN.CHECKPOINT_SKIP or cfg.TRAIN.CHECKPOINT_CLEAR_NAME_PATTERN or cfg.TRAIN.CHECKPOINT_INFLATE
    )
    needed = {
        **dict.fromkeys(("SIMULATED.SIZES", "SIMULATED.COILS", "SSDU.RATIOS", "MULTIGRID.LONG_CYCLE_ROWS"), True),
        "DATA.TRAIN": cfg.TRAIN.ENABLE,
        "DATA.TEST": cfg.TEST.ENABLE,
        "SOLVER.STEPS": cfg.SOLVER.LR_POLICY == "multistep",
        "TRAIN.CHECKPOINT_FILE_PATH": cfg.TRAIN.ENABLE and changes_weights,
    }
    for key, is_needed in needed.items():
        with cfg.blame(key):
            if is_needed and not values[key]:
                raise ReconError("is empty, but this run needs it")
    warmups = [key for key in values if key.startswith("SOLVER.WARMUP_") and values[key]]
    with cfg.blame(*warmups):
        if len(warmups) > 1:
            raise ReconError("only one may be set; set the other to 0")


def masking(cfg: Config, section: str = "") -> Masking:
    """The masks of training, or with `VAL.` or `TEST.` those of evaluation."""
    node = cfg[section[:-1]].MASK if section else cfg.MASK
    inherited = dict(masking(cfg).pairs) if section else {}
    kind, rates = node.TYPE or cfg.MASK.TYPE, node.ACCELERATIONS or cfg.MASK.ACCELERATIONS
    with cfg.blame(f"{section}MASK.TYPE"):
        mask_function(kind)
    with cfg.blame(f"{section}MASK.ACCELERATIONS", f"{section}MASK.CENTER_FRACTIONS"):
        fractions = node.CENTER_FRACTIONS or [inherited.get(rate, 0.32 / rate) for rate in rates]
        if not rates or len(fractions) not in (1, len(rates)):
            raise ReconError(f"{len(rates)} accelerations do not pair up with {len(fractions)} centre fractions")
        pairs = tuple(zip(rates, fractions * len(rates), strict=False))
        if section and not node.ACCELERATIONS and not node.CENTER_FRACTIONS:
            pairs = masking(cfg).pairs
        for rate, fraction in pairs:
            if rate > 1 and rate * fraction >= 1:
                raise ReconError(
                    f"{rate:g}x acquires {1 / rate:.3g} of the lines, too few for a centre of {fraction:g}"
                )
            if rate > 1 and is_mask_file(kind):
                banks_near(kind, rate)
            else:
                Masking(kind, ((rate, fraction),)).draw(0, (16, 96))
    return Masking(kind, pairs, cfg.MASK.PER_FRAME)


def resolve_model(cfg: Config) -> Config:
    """`cfg` with the model's options checked, and the rest filled in from its constructor."""
    with cfg.blame(NAME):
        constructor = MODELS.get(cfg.MODEL.MODEL_NAME)
        if not callable(constructor):
            raise ReconError(f"{cfg.MODEL.MODEL_NAME} is not a class or a function")
    parameters, takes_any = options(constructor)
    names = {name.lower(): name for name in parameters}
    args = {name: p.default for name, p in parameters.items() if isinstance(p.default, bool | int | float | str)}
    origins = {}
    for typed, value in plain(cfg.MODEL.ARGS).items():
        with cfg.blame(f"{ARGS}.{typed}"):
            name = typed if typed in parameters else names.get(typed.lower(), typed)
            if name not in parameters and not takes_any:
                raise ReconError(f"{cfg.MODEL.MODEL_NAME} has no such option; {suggest(typed, parameters)}")
            args[name] = convert_option(value, parameters[name]) if name in parameters else value
        if f"{ARGS}.{typed}" in cfg.origins:
            origins[f"{ARGS}.{name}"] = cfg.origins[f"{ARGS}.{typed}"]
    result = cfg.clone()
    result.MODEL["ARGS"] = Config(plain(args))
    result.origins.update(origins)
    result.freeze()
    return result


def adopt(cfg: Config, stored: Mapping[str, Any], origin: str) -> Config:
    """`cfg` with the architecture and preprocessing of a checkpoint's config. The command line still wins."""
    given = {key: value for key, value in flatten(cfg).items() if cfg.origins.get(key) == COMMAND_LINE}
    taken = {k: v for k, v in flatten(stored).items() if k.startswith((*TIED_TO_WEIGHTS, "DATA.TRAIN_CROP_SIZE"))}
    name = str(taken.get(NAME, ""))
    if is_import_path(name) and name != cfg.MODEL.MODEL_NAME and NAME not in given:
        raise ReconError(
            f"{origin}: was trained with the outside model {name[:100]}. A checkpoint never imports code; "
            f"if you trust it, name it yourself in {NAME} (or load_model's model_name)"
        )
    if NAME in given and is_import_path(name) and is_import_path(given[NAME]):
        taken[NAME] = given[NAME]  # the same model may have moved; its options still hold
    cfg = resolve(cfg, [Setting(key, value, origin) for key, value in taken.items()])
    return resolve_model(resolve(cfg, [Setting(key, value, COMMAND_LINE) for key, value in given.items()]))
