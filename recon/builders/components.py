"""From the config to the pipeline, the model, the loss, the solver and the schedule."""

from dataclasses import replace
from typing import Any

import torch
from torch import nn

from recon import checkpoint
from recon.config.checks import masking
from recon.config.keywords import pipeline_of_config
from recon.config.node import ARGS, KEYS, Config, flatten, network_options
from recon.errors import ReconError, first_line
from recon.hardware import devices
from recon.inference.objective import Objective
from recon.losses.criterion import Criterion
from recon.losses.terms import domain_of
from recon.metrics.quality import Metrics, directions, further_metrics, name_of
from recon.metrics.tasks import TaskScorer
from recon.models import unshifted
from recon.models.base import MODELS, PIPELINE_ATTRIBUTE, needs_of
from recon.models.blocks import batch_norm
from recon.models.blocks.denoisers import has_three_axes
from recon.models.blocks.execution import compile_model, save_memory
from recon.models.extended import HEADS, SAMPLERS, Extended, reconstruction_of
from recon.models.keep_acquired import KeepingAcquired
from recon.models.learned_maps import LearnedMaps
from recon.optimizer import build_optimizer, keep_on_device
from recon.registry import canonical, imported, is_import_path
from recon.runtime.logs import logger
from recon.schedule import Multigrid, Schedule
from recon.solver import Solver
from recon.structures import Needs, Pipeline, Sample
from recon.structures.tasks import TASK_METRICS


def _built(constructor: Any, name: str, /, *arguments: Any, **options: Any) -> nn.Module:
    try:
        module = constructor(*arguments, **options)
    except (TypeError, ValueError) as error:
        raise ReconError(f"cannot build {name}: {first_line(error)}") from None
    if not isinstance(module, nn.Module):
        raise ReconError(f"{name} gives a {type(module).__name__}, not a torch.nn.Module")
    return module


def build_architecture(cfg: Config) -> nn.Module:
    name = cfg.MODEL.MODEL_NAME
    options = cfg.MODEL.ARGS.to_dict()
    with cfg.blame(ARGS):
        for option in network_options(name):
            if is_import_path(str(options.get(option, ""))):
                options[option] = imported(str(options[option]), "denoiser")
        model = _built(MODELS.get(name), name, **options)
    if network_options(name) and any(map(has_three_axes, model.modules())):
        model.needs = replace(needs_of(model), depth="required")  # type: ignore[assignment]
    if cfg.MODEL.MAP_NET.ENABLE:
        with cfg.blame("MODEL.MAP_NET.ENABLE"):
            if needs_of(model).input != "maps" or needs_of(model).own_objective:
                raise ReconError(f"{name} takes no coil maps to refine; set it to False")
        model = LearnedMaps(model, channels=cfg.MODEL.MAP_NET.CHANNELS, pools=cfg.MODEL.MAP_NET.POOLS)
    return model


def with_extensions(cfg: Config, model: nn.Module) -> nn.Module:
    """The model with any sampler and heads."""
    sections = {task: cfg.MODEL[task.upper()] for task in HEADS}
    classes = {task: tuple(section.CLASSES) for task, section in sections.items() if section.CLASSES}
    heads = {}
    for task, section in sections.items():
        if section.CLASSES and section.HEAD.lower() != "model":
            with cfg.blame(f"MODEL.{task.upper()}.HEAD"):
                head = HEADS[task].get(section.HEAD)
                heads[task] = _built(head, section.HEAD, len(section.CLASSES), section.CHANNELS, section.POOLS)
    sampler = None
    if name := cfg.MODEL.SAMPLER.NAME:
        with cfg.blame("MODEL.SAMPLER.NAME"):
            sampler = _built(SAMPLERS.get(name), name, tuple(cfg.MODEL.SAMPLER.SIZE))
    return Extended(model, classes, heads, sampler) if classes or sampler else model


def build_model(cfg: Config) -> nn.Module:
    """The model of a config that has been through `resolve_model`, with fresh weights. It carries its pipeline."""
    model = build_architecture(cfg)
    if cfg.INPUT.FFT == "unshifted":
        with cfg.blame("INPUT.FFT"):
            if cfg.MODEL.MODEL_NAME not in unshifted.SUITED or cfg.MODEL.KEEP_ACQUIRED:
                raise ReconError(f"unshifted is for {', '.join(unshifted.SUITED)}, without MODEL.KEEP_ACQUIRED")
        model = unshifted.RunUnshifted(model)
    if cfg.MODEL.KEEP_ACQUIRED:
        model = KeepingAcquired(model)
    if cfg.MODEL.LOW_MEMORY:
        save_memory(model)
    model = with_extensions(cfg, model)
    if cfg.MODEL.COMPILE:
        compile_model(model)
    setattr(model, PIPELINE_ATTRIBUTE, pipeline_of_config(cfg))
    return model


def prepare_for_training(cfg: Config, model: nn.Module) -> nn.Module:
    """Gives the model its frozen parts and its kind of batch normalisation."""
    with cfg.blame("TRAIN.FREEZE"):
        _freeze(model, cfg.TRAIN.FREEZE)
    values = flatten(cfg)
    for key in ("BN.NORM_TYPE", "BN.USE_PRECISE_STATS"):
        with cfg.blame(key):
            if values[key] != KEYS[key] and not batch_norm.batch_norms(model):
                raise ReconError(f"{cfg.MODEL.MODEL_NAME} has no batch normalisation with these options")
    if cfg.BN.NORM_TYPE != "batchnorm":
        batch_norm.convert(model, cfg.BN.NORM_TYPE, cfg.BN.NUM_SPLITS)
    return model


def check_trainable(cfg: Config, model: nn.Module) -> None:
    """Refuses settings that training would pass over in silence."""
    with cfg.blame("MASK.TYPE", "MODEL.SAMPLER.NAME"):
        if masking(cfg).is_learned != bool(cfg.MODEL.SAMPLER.NAME):
            raise ReconError("in training, the mask type learned and a sampler each need the other")
        if masking(cfg).is_learned and (cfg.SSDU.ENABLE or cfg.MASK.PER_FRAME):
            raise ReconError("a learned mask needs targets and serves all frames; turn SSDU and MASK.PER_FRAME off")
    reconstruction = reconstruction_of(model)
    if not needs_of(reconstruction).own_objective:
        return
    name = cfg.MODEL.MODEL_NAME
    if reconstruction is not model:
        if any(parameter.requires_grad for parameter in reconstruction.parameters()):
            raise ReconError(f"{name} has its own objective, so a head or a sampler needs it in TRAIN.FREEZE: wrapped")
        return
    if not callable(getattr(model, "objective", None)):
        raise ReconError(f"{name} declares an objective of its own, but has no method objective(example)")
    for key, value in flatten(cfg).items():
        with cfg.blame(key):
            if key.startswith(("LOSS.", "SSDU.ENABLE")) and value != KEYS[key]:
                raise ReconError(f"has no effect, for {name} has an objective of its own")


def _freeze(model: nn.Module, patterns: list[str]) -> None:
    parameters = {name: x for name, x in model.state_dict(keep_vars=True).items() if isinstance(x, nn.Parameter)}
    frozen = checkpoint.matching(parameters, patterns)
    if frozen and len(frozen) == len(parameters):
        raise ReconError("leaves nothing to train")
    for name in frozen:
        parameters[name].requires_grad_(False)


def size_of(sides: list[int]) -> tuple[int, int] | None:
    """Rows and columns from a key that holds both, one for both, or none."""
    return (sides[0], sides[-1]) if sides else None


def build_criterion(cfg: Config, needs: Needs) -> Criterion:
    def weighted(names: list[str], weights: list[float]) -> dict[str, float]:
        return dict(zip(map(canonical, names), weights or [1.0] * len(names), strict=True))

    if needs.own_objective:
        return Criterion(weights={}, is_the_models_own=True)
    has_supervised_data = cfg.DATA.TRAIN_SUPERVISED or not cfg.SSDU.ENABLE
    chosen = weighted(cfg.LOSS.NAMES, cfg.LOSS.WEIGHTS)
    models_own = {name: weight for name, weight in needs.losses.items() if name not in chosen}
    on_outputs = {name: weight for name, weight in (chosen | models_own).items() if domain_of(name) == "outputs"}
    return Criterion(
        weights=chosen | models_own if has_supervised_data else {},
        held_out_weights=on_outputs | weighted(cfg.SSDU.LOSS_NAMES, cfg.SSDU.LOSS_WEIGHTS) if cfg.SSDU.ENABLE else {},
        iterates=cfg.LOSS.ITERATES,
        iterate_weights=cfg.LOSS.ITERATE_WEIGHTS,
        kspace_iterates=cfg.LOSS.KSPACE_ITERATES,
        crop=size_of(cfg.LOSS.CROP),
    )


def build_metrics(cfg: Config, device: torch.device) -> Metrics:
    with cfg.blame("TEST.METRICS"):
        return further_metrics(cfg.TEST.METRICS, device)


def build_validation_metrics(cfg: Config, device: torch.device) -> Metrics:
    """Those of the test, and the one that picks the best checkpoint."""
    best = cfg.VAL.BEST_METRIC
    if best in ("auto", "loss", *TASK_METRICS):
        return build_metrics(cfg, device)
    with cfg.blame("TEST.METRICS", "VAL.BEST_METRIC"):
        metrics = further_metrics([*cfg.TEST.METRICS, best], device)
    with cfg.blame("VAL.BEST_METRIC"):
        if cfg.VAL.BEST_DIRECTION == "auto" and directions(metrics)[name_of(best)] is None:
            raise ReconError(f"{best} has no attribute higher_is_better; set VAL.BEST_DIRECTION to max or min")
    return metrics


def build_task_scorer(cfg: Config) -> TaskScorer:
    return TaskScorer(top_k=cfg.LABELS.TOP_K, pooling=cfg.LABELS.POOLING)


def build_solver(cfg: Config, model: nn.Module, pipeline: Pipeline, device: torch.device) -> Solver:
    optimizer = build_optimizer(
        model, cfg.SOLVER.OPTIMIZING_METHOD, weight_decay=cfg.SOLVER.WEIGHT_DECAY, momentum=cfg.SOLVER.MOMENTUM
    )
    if cfg.MODEL.COMPILE and devices.is_accelerator(device):
        keep_on_device(optimizer, device)
    return Solver(
        objective=Objective(model, build_criterion(cfg, needs_of(model)), pipeline),
        optimizer=optimizer,
        device=device,
        micro_batch_size=cfg.TRAIN.MICRO_BATCH_SIZE,
        clip_norm=cfg.SOLVER.CLIP_GRAD_L2NORM,
        clip_value=cfg.SOLVER.CLIP_GRAD_VAL,
        bucket_mb=cfg.DDP.BUCKET_MB,
        fp16_exchange=cfg.MODEL.FP16_ALLREDUCE,
    )


def build_schedule(cfg: Config, batches_per_epoch: int, sample: Sample) -> Schedule:
    solver = cfg.SOLVER
    length = solver.MAX_STEPS or solver.MAX_EPOCH * batches_per_epoch
    return Schedule(
        base_lr=solver.BASE_LR,
        policy=solver.LR_POLICY,
        length=length,
        unit=batches_per_epoch if solver.STEP_UNIT == "epochs" else 1,
        warmup=solver.WARMUP_STEPS or solver.WARMUP_FRACTION * length or solver.WARMUP_EPOCHS * batches_per_epoch,
        gamma=solver.GAMMA,
        step_size=solver.STEP_SIZE,
        milestones=solver.STEPS,
        end_lr=solver.COSINE_END_LR,
        multigrid=_multigrid(cfg, sample),
    )


def _multigrid(cfg: Config, sample: Sample) -> Multigrid:
    can_cut_rows = all(mask is None or mask.shape[-2] == 1 for mask in (sample.mask, sample.held_out))
    can_cut_frames = sample.kspace.shape[2] > 1 and not sample.neighbours and not sample.is_slab
    if cfg.DATA.TRAIN_STRIP_ROWS and not can_cut_rows:
        logger.warning("DATA.TRAIN_STRIP_ROWS: samples with a 2-D mask or with held-out points stay whole")
    grid = cfg.MULTIGRID
    needs_rows = grid.SHORT_CYCLE or (grid.LONG_CYCLE and not can_cut_frames)
    with cfg.blame("MULTIGRID.SHORT_CYCLE" if grid.SHORT_CYCLE else "MULTIGRID.LONG_CYCLE"):
        if needs_rows and not can_cut_rows:
            raise ReconError("needs strips of rows, which only line masks allow; SSDU must hold out whole lines")
    stages = zip(grid.LONG_CYCLE_ROWS, grid.LONG_CYCLE_FRAMES, strict=True) if grid.LONG_CYCLE else [(1.0, 1.0)]
    return Multigrid(
        long_cycle=[(rows if can_cut_rows else 1.0, frames if can_cut_frames else 1.0) for rows, frames in stages],
        short_cycle=[*grid.SHORT_CYCLE_FACTORS, 1.0] if grid.SHORT_CYCLE else [1.0],
        cycles=grid.CYCLES,
        final=grid.FINAL_FRACTION,
        lr_power=1.0 if cfg.SOLVER.OPTIMIZING_METHOD == "sgd" else 0.5,
    )
