"""What a training run begins with: its weights, and the settings that follow from those or from its data."""

import secrets
from dataclasses import dataclass

import torch
from torch import nn

from recon import checkpoint, distributed
from recon.builders import components, sources
from recon.checkpoint import Checkpoint
from recon.config import resuming
from recon.config.node import KEYS, Config, flatten, is_set, keeps_acquired, resolve
from recon.config.parsing import Setting
from recon.job import read_on_main
from recon.models.extended import reconstruction_of
from recon.models.pretrained import weights_for
from recon.runtime.logs import logger
from recon.weights.inheritance import adopt
from recon.weights.loading import bundled_checkpoint, check_fit, fitted_to, model_to_train, named_for, read_checkpoint

FINE_TUNING_RATE = 1e-4  # At the default rate for fresh weights, the first few steps undo part of what was learned.


@dataclass(frozen=True)
class Start:
    cfg: Config  # with its seed, its architecture and its learning rate settled
    model: nn.Module
    source: Checkpoint | None  # the starting weights of a new run, unless those are bundled
    is_fine_tuning: bool


def start_of(cfg: Config, saved: Checkpoint | None) -> Start:
    """Of a run that goes on from `saved`, or else of a new one."""
    path = cfg.TRAIN.CHECKPOINT_FILE_PATH
    kind = cfg.TRAIN.CHECKPOINT_TYPE
    is_fine_tuning = bool(path or bundled_checkpoint(cfg.MODEL.MODEL_NAME))
    source = saved
    if path and not saved:
        with cfg.blame("TRAIN.CHECKPOINT_FILE_PATH"):
            source = read_on_main(lambda: read_checkpoint(weights_for(path, cfg.MODEL.MODEL_NAME), kind))
    if source:
        cfg = named_for(cfg, source)
    if source and path and kind != "recon":  # A peer's checkpoint also sets the architecture.
        cfg = adopt(cfg, source)
        if not (cfg.TRAIN.CHECKPOINT_SKIP or cfg.TRAIN.CHECKPOINT_CLEAR_NAME_PATTERN or cfg.TRAIN.CHECKPOINT_INFLATE):
            check_fit(cfg, source)
    cfg = _with_self_supervision(cfg, is_fine_tuning)
    cfg = _with_seed(cfg, saved)

    torch.manual_seed(cfg.RNG_SEED)
    cfg, model = model_to_train(cfg)
    components.prepare_for_training(cfg, model)
    if is_fine_tuning and not is_set(cfg, "SOLVER.BASE_LR"):
        cfg = _with_fine_tuning_rate(cfg, model, saved)
    if source and list(model.parameters()):
        _load(cfg, model, source, is_resuming=saved is not None)
    return Start(cfg, model, source=None if saved else source, is_fine_tuning=is_fine_tuning)


def _load(cfg: Config, model: nn.Module, source: Checkpoint, is_resuming: bool) -> None:
    if is_resuming:
        resuming.check_config(cfg, source)
        checkpoint.load_weights(model, source, source.content.get("unaveraged_state"))
        return
    checkpoint.load_starting_weights(
        model,
        fitted_to(model, source),
        skip=cfg.TRAIN.CHECKPOINT_SKIP,
        clear=cfg.TRAIN.CHECKPOINT_CLEAR_NAME_PATTERN,
        inflate=cfg.TRAIN.CHECKPOINT_INFLATE,
    )
    logger.info("Starting from the weights of %s", cfg.TRAIN.CHECKPOINT_FILE_PATH)


def _with_self_supervision(cfg: Config, is_fine_tuning: bool) -> Config:
    """Scans without targets leave no other way to fine-tune."""
    if is_fine_tuning and not is_set(cfg, "SSDU.ENABLE") and read_on_main(lambda: sources.lacks_all_targets(cfg)):
        logger.info("The training scans are undersampled and have no targets, so training is self-supervised (SSDU)")
        cfg = resolve(cfg, [Setting("SSDU.ENABLE", True, "undersampled training data")])
    if keeps_acquired(flatten(cfg)):
        cfg = resolve(cfg, [Setting("MODEL.KEEP_ACQUIRED", True, "self-supervision")])
    return cfg


def _with_seed(cfg: Config, saved: Checkpoint | None) -> Config:
    if cfg.RNG_SEED == -1:
        seed = saved.config["RNG_SEED"] if saved else distributed.on_main(lambda: secrets.randbelow(2**31))
        cfg = resolve(cfg, [Setting("RNG_SEED", seed, "the drawn seed")])
    logger.info("Seed %d", cfg.RNG_SEED)
    return cfg


def _with_fine_tuning_rate(cfg: Config, model: nn.Module, saved: Checkpoint | None) -> Config:
    """A head on a frozen model has nothing to lose, and keeps the rate for fresh weights."""
    if not any(parameter.requires_grad for parameter in reconstruction_of(model).parameters()):
        return cfg
    began_at_default = saved and saved.config["SOLVER"]["BASE_LR"] == KEYS["SOLVER.BASE_LR"]
    if began_at_default:
        return cfg
    logger.info("Fine-tuning at a learning rate of %g; SOLVER.BASE_LR sets another", FINE_TUNING_RATE)
    return resolve(cfg, [Setting("SOLVER.BASE_LR", FINE_TUNING_RATE, "the default for starting weights")])
