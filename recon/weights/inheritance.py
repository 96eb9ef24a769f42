"""What a config takes from a checkpoint. It never takes code that the user has not named."""

from collections.abc import Collection, Mapping, Sequence

from recon.checkpoint import Checkpoint
from recon.config.node import (
    ARGS,
    NAME,
    Config,
    Inherited,
    flatten,
    is_set,
    keeps_acquired,
    network_options,
    resolve,
    resolve_model,
)
from recon.config.parsing import COMMAND_LINE, Setting
from recon.defaults import has_role, keys_with
from recon.errors import ReconError
from recon.options import Role
from recon.registry import is_import_path

PLUG_INS = keys_with(Role.PLUG_IN)


def adopt(cfg: Config, checkpoint: Checkpoint, also: Sequence[str] = (), trusted: Collection[str] = ()) -> Config:
    """`cfg` with the architecture and the input that a checkpoint was trained with. The command line still wins.

    Its choice of maps, and its values of the keys in `also`, count only where the user has set nothing. The import
    path of a head, a sampler or a denoiser must be `trusted`, or stand in `cfg` too.
    """
    stored = flatten(checkpoint.config)
    taken = {key: x for key, x in stored.items() if has_role(key, Role.TRAVELS)}
    for key, value in checkpoint.pipeline.items():
        if key.startswith("INPUT.") or (key in ("DATA.MAPS", *also) and not is_set(cfg, key)):
            taken[key] = value
    if is_set(cfg, "DATA.MAPS"):  # The user's choice of maps also replaces the way in which the stored ones were made.
        taken["INPUT.ESPIRIT_SETS"] = stored.get("INPUT.ESPIRIT_SETS", cfg.INPUT.ESPIRIT_SETS)
    if keeps_acquired(stored):
        taken["MODEL.KEEP_ACQUIRED"] = True
    # A checkpoint must not name code to import, under any spelling of a key.
    taken = {key: value for key, value in taken.items() if key in PLUG_INS or not has_role(key.upper(), Role.CODE)}
    if checkpoint.model_name:
        taken[NAME] = _trusted_name(cfg, checkpoint)

    typed = [Setting(key, x, COMMAND_LINE) for key, x in flatten(cfg).items() if cfg.origins.get(key) == COMMAND_LINE]
    result = resolve(cfg, [Setting(key, value, Inherited(checkpoint.origin)) for key, value in taken.items()])
    result = resolve_model(resolve(result, typed))
    own = [value for value in flatten(cfg).values() if isinstance(value, str)]
    return _with_trusted_plug_ins(result, {path: path for path in (*own, *trusted)}, checkpoint.origin)


def outside_code(cfg: Config) -> dict[str, str]:
    """The import paths that building the model would follow, by their keys."""
    values = flatten(cfg)
    keys = [NAME, *PLUG_INS, *(f"{ARGS}.{option}" for option in network_options(cfg.MODEL.MODEL_NAME))]
    return {key: str(values[key]) for key in keys if is_import_path(str(values.get(key, "")))}


def _with_trusted_plug_ins(cfg: Config, named: Mapping[str, str], origin: str) -> Config:
    """The user's own spelling takes the place of the checkpoint's, for it may hold a class from a notebook."""
    paths = {key: path for key, path in outside_code(cfg).items() if key != NAME}
    for key, path in paths.items():
        if path not in named:
            raise ReconError(
                f"{origin}: was trained with the outside code {path[:100]}. A checkpoint never imports code; "
                f"if you trust it, name it yourself in {key} (or in --trust, or load_model's trust)"
            )
    own = [Setting(key, named[path], cfg.origins[key]) for key, path in paths.items() if key in PLUG_INS]
    return resolve(cfg, own) if own else cfg


def _trusted_name(cfg: Config, checkpoint: Checkpoint) -> str:
    """The checkpoint's model. If that is an import path, the user must have named it too."""
    stored = checkpoint.model_name
    own = cfg.MODEL.MODEL_NAME
    if not is_import_path(stored):
        return stored
    if own == stored:
        return own
    if cfg.origins.get(NAME) != COMMAND_LINE:
        raise ReconError(
            f"{checkpoint.origin}: was trained with the outside model {stored[:100]}. A checkpoint never imports code; "
            f"if you trust it, name it yourself in {NAME} (or load_model's model_name)"
        )
    # Another import path may be the same model after a move, and then its options still hold.
    return own if is_import_path(own) else stored
