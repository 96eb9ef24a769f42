"""From the config to the model, the loss, the solver and the schedule."""

import torch
from torch import nn

from recon import batch_norm
from recon.checkpoint import freeze
from recon.config import ARGS, NAME, Config
from recon.errors import ReconError, first_line
from recon.losses.criterion import Criterion
from recon.models import MODELS
from recon.models.base import compile_networks, needs, save_memory
from recon.models.learned_maps import LearnedMaps
from recon.models.views import Ensemble
from recon.multigrid import Multigrid
from recon.optimizer import Schedule, build_optimizer
from recon.registry import canonical
from recon.solver import Objective, Solver
from recon.structures import Preprocessing


def build_model(cfg: Config) -> nn.Module:
    """The model of a config that has been through `resolve_model`, with its preprocessing attached."""
    name, args = cfg.MODEL.MODEL_NAME, cfg.to_dict()["MODEL"]["ARGS"]
    with cfg.blame(ARGS):
        try:
            model = MODELS.get(name)(**args)
        except (TypeError, ValueError) as error:
            raise ReconError(f"cannot build {name}: {first_line(error)}") from None
    with cfg.blame(NAME):
        if not isinstance(model, nn.Module):
            raise ReconError(f"{name} gives a {type(model).__name__}, not a torch.nn.Module")
    if cfg.MODEL.MAP_NET.ENABLE:
        with cfg.blame("MODEL.MAP_NET.ENABLE"):
            if needs(model) != "maps":
                raise ReconError(f"{name} takes no coil maps to refine; set it to False")
        model = LearnedMaps(model, cfg.MODEL.MAP_NET.CHANNELS, cfg.MODEL.MAP_NET.POOLS)
    if cfg.MODEL.LOW_MEMORY:
        save_memory(model)
    if cfg.MODEL.COMPILE:
        compile_networks(model)
    model.preprocessing = Preprocessing(**{key.lower(): value for key, value in cfg.INPUT.items()})  # type: ignore[assignment]
    return model


def build_trainable(cfg: Config) -> nn.Module:
    """The model with its frozen parts and its kind of batch normalisation."""
    model = build_model(cfg)
    with cfg.blame("TRAIN.FREEZE"):
        freeze(model, cfg.TRAIN.FREEZE)
    for key, is_set in (
        ("BN.NORM_TYPE", cfg.BN.NORM_TYPE != "batchnorm"),
        ("BN.USE_PRECISE_STATS", cfg.BN.USE_PRECISE_STATS),
    ):
        with cfg.blame(key):
            if is_set and not batch_norm.batch_norms(model):
                raise ReconError(f"{cfg.MODEL.MODEL_NAME} has no batch normalisation with these options")
    if cfg.BN.NORM_TYPE != "batchnorm":
        batch_norm.convert(model, cfg.BN.NORM_TYPE, cfg.BN.NUM_SPLITS)
    return model


def build_ensemble(cfg: Config, model: nn.Module) -> nn.Module:
    t = cfg.TEST
    if t.NUM_ENSEMBLE_VIEWS == t.NUM_SPATIAL_CROPS == 1 and not t.AUGMENT_TEST:
        return model
    margins = (t.OVERLAP_FRAMES, t.OVERLAP_ROWS)
    return Ensemble(model, t.NUM_ENSEMBLE_VIEWS, t.NUM_SPATIAL_CROPS, margins, cfg.DATA.ENSEMBLE_METHOD, t.AUGMENT_TEST)


def build_criterion(cfg: Config) -> Criterion:
    def terms(names: list[str], weights: list[float]) -> dict[str, float]:
        return dict(zip(map(canonical, names), weights or [1.0] * len(names), strict=True))

    loss, ssdu = cfg.LOSS, cfg.SSDU
    return Criterion(
        terms(loss.NAMES, loss.WEIGHTS) if cfg.DATA.TRAIN_SUPERVISED or not ssdu.ENABLE else {},
        terms(ssdu.LOSS_NAMES, ssdu.LOSS_WEIGHTS) if ssdu.ENABLE else {},
        loss.ITERATES,
        loss.ITERATE_WEIGHTS,
        loss.KSPACE_ITERATES,
        (loss.CROP[0], loss.CROP[-1]) if loss.CROP else None,
    )


def build_solver(cfg: Config, model: nn.Module, device: torch.device) -> Solver:
    s = cfg.SOLVER
    return Solver(
        Objective(model, build_criterion(cfg), cfg.PRECISION),
        build_optimizer(model, s.OPTIMIZING_METHOD, s.WEIGHT_DECAY, s.MOMENTUM),
        device,
        cfg.TRAIN.MICRO_BATCH_SIZE,
        s.CLIP_GRAD_L2NORM,
        s.CLIP_GRAD_VAL,
        cfg.DDP.BUCKET_MB,
        cfg.MODEL.FP16_ALLREDUCE,
    )


def build_schedule(cfg: Config, batches_per_epoch: int) -> Schedule:
    s = cfg.SOLVER
    length = s.MAX_STEPS or s.MAX_EPOCH * batches_per_epoch
    warmup = s.WARMUP_STEPS or s.WARMUP_FRACTION * length or s.WARMUP_EPOCHS * batches_per_epoch
    unit = batches_per_epoch if s.STEP_UNIT == "epochs" else 1
    return Schedule(s.BASE_LR, s.LR_POLICY, length, unit, warmup, s.GAMMA, s.STEP_SIZE, s.STEPS, s.COSINE_END_LR)


def build_multigrid(cfg: Config, can_cut_rows: bool, can_cut_frames: bool) -> Multigrid:
    m = cfg.MULTIGRID
    with cfg.blame("MULTIGRID.SHORT_CYCLE" if m.SHORT_CYCLE else "MULTIGRID.LONG_CYCLE"):
        if not can_cut_rows and (m.SHORT_CYCLE or (m.LONG_CYCLE and not can_cut_frames)):
            raise ReconError("needs strips of rows, which only line masks allow; SSDU must hold out whole lines")
    stages = zip(m.LONG_CYCLE_ROWS, m.LONG_CYCLE_FRAMES, strict=True) if m.LONG_CYCLE else [(1.0, 1.0)]
    return Multigrid(
        [(rows if can_cut_rows else 1.0, frames if can_cut_frames else 1.0) for rows, frames in stages],
        [*(m.SHORT_CYCLE_FACTORS if m.SHORT_CYCLE else ()), 1.0],
        m.CYCLES,
        m.FINAL_FRACTION,
        lr_power=1.0 if cfg.SOLVER.OPTIMIZING_METHOD == "sgd" else 0.5,
    )
