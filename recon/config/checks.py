"""The checks of a config that no key shows alone, and its masks, which several keys make up together."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from recon.datasets.labels.volumes import MAX_CLASSES
from recon.errors import ReconError
from recon.files import storage
from recon.losses.terms import domain_of
from recon.masks.masking import Masking, default_centre_fraction, mask_function
from recon.metrics.quality import check_metric_names
from recon.registry import canonical
from recon.structures.tasks import TASK_METRICS, TASKS

if TYPE_CHECKING:
    from recon.config.node import Config


def check(cfg: "Config", values: Mapping[str, Any]) -> None:
    """`values` are its own, by their dotted keys."""
    with cfg.blame("PATH_HANDLERS"):
        storage.register(cfg.PATH_HANDLERS)
    for split in ("TRAIN", "VAL", "TEST"):
        masking(cfg, split)
    with cfg.blame("TEST.ROBUSTNESS.MASK_TYPES"):
        for kind in cfg.TEST.ROBUSTNESS.MASK_TYPES:
            mask_function(kind)
    with cfg.blame("TEST.METRICS"):
        check_metric_names(cfg.TEST.METRICS)
    with cfg.blame("VAL.BEST_METRIC"):
        check_metric_names([cfg.VAL.BEST_METRIC], also=("auto", "loss", *TASK_METRICS))
    for key in ("LOSS.NAMES", "SSDU.LOSS_NAMES"):
        with cfg.blame(key):
            _check_losses(values[key])
    for key in (f"MODEL.{task.upper()}.CLASSES" for task in TASKS):
        with cfg.blame(key):
            _check_classes(values[key])
    for key, lengths in _allowed_lengths(cfg).items():
        with cfg.blame(key):
            if len(values[key]) not in lengths:
                raise ReconError(f"needs {lengths[-1]} values, not {len(values[key])}")
    for key in _needed_keys(cfg):
        with cfg.blame(key):
            if not values[key]:
                raise ReconError("is empty, but this run needs it")
    warmups = [key for key in values if key.startswith("SOLVER.WARMUP_") and values[key]]
    with cfg.blame(*warmups):
        if len(warmups) > 1:
            raise ReconError("only one may be set; set the other to 0")
    with cfg.blame("TEST.ERROR_FACTOR", "TEST.ERROR_COVERAGE"):
        if cfg.TEST.ERROR_FACTOR and cfg.TEST.ERROR_COVERAGE:
            raise ReconError("only one may be set; set the other to 0")
    with cfg.blame("SOLVER.MOMENTUM"):
        if cfg.SOLVER.OPTIMIZING_METHOD == "muon" and cfg.SOLVER.MOMENTUM >= 1:
            raise ReconError("must be below 1 for muon, which would otherwise never take in a gradient")


def _check_losses(names: list[str]) -> None:
    for name in names:
        domain_of(name)
    if not names or len(set(map(canonical, names))) < len(names):
        raise ReconError("needs at least one loss, and each only once")


def _check_classes(names: list[str]) -> None:
    if len(names) == 1 or len(names) > MAX_CLASSES or len(set(map(str.casefold, names))) < len(names):
        raise ReconError(f"needs from 2 to {MAX_CLASSES} different names, of which the first stands for no finding")


def _allowed_lengths(cfg: "Config") -> dict[str, tuple[int, ...]]:
    return {
        "LOSS.WEIGHTS": (0, len(cfg.LOSS.NAMES)),
        "SSDU.LOSS_WEIGHTS": (0, len(cfg.SSDU.LOSS_NAMES)),
        "MULTIGRID.LONG_CYCLE_FRAMES": (len(cfg.MULTIGRID.LONG_CYCLE_ROWS),),
    }


def _needed_keys(cfg: "Config") -> list[str]:
    keys = ["SIMULATED.SIZES", "SIMULATED.COILS", "SSDU.RATIOS", "MULTIGRID.LONG_CYCLE_ROWS"]
    if cfg.TRAIN.ENABLE:
        keys.append("DATA.TRAIN")
        if cfg.TRAIN.CHECKPOINT_SKIP or cfg.TRAIN.CHECKPOINT_CLEAR_NAME_PATTERN or cfg.TRAIN.CHECKPOINT_INFLATE:
            keys.append("TRAIN.CHECKPOINT_FILE_PATH")
    if cfg.TEST.ENABLE and not cfg.TRAIN.ENABLE:
        keys.append("DATA.TEST")
    if cfg.TEST.ENABLE and cfg.TEST.ERROR_COVERAGE:
        keys.append("DATA.VAL")
    if cfg.MODEL.SAMPLER.NAME or cfg.MODEL.SAMPLER.SIZE:
        keys += ["MODEL.SAMPLER.NAME", "MODEL.SAMPLER.SIZE"]
    if cfg.SOLVER.LR_POLICY == "multistep":
        keys.append("SOLVER.STEPS")
    return keys


def masking(cfg: "Config", split: str = "TRAIN") -> Masking:
    """The masks of a split. What VAL.MASK or TEST.MASK leaves empty comes from MASK."""
    section, own = ("MASK", cfg.MASK) if split == "TRAIN" else (f"{split}.MASK", cfg[split].MASK)
    kind = own.TYPE or cfg.MASK.TYPE
    with cfg.blame(f"{section}.TYPE"):
        mask_function(kind)
    with cfg.blame(f"{section}.ACCELERATIONS", f"{section}.CENTER_FRACTIONS"):
        pairs = _mask_pairs(cfg.MASK.ACCELERATIONS, cfg.MASK.CENTER_FRACTIONS, known={})
        if split != "TRAIN" and (own.ACCELERATIONS or own.CENTER_FRACTIONS):
            pairs = _mask_pairs(own.ACCELERATIONS or cfg.MASK.ACCELERATIONS, own.CENTER_FRACTIONS, known=dict(pairs))
        result = Masking(kind, pairs, per_frame=cfg.MASK.PER_FRAME, learns_points=len(cfg.MODEL.SAMPLER.SIZE) == 2)
        result.check()
    return result


def _mask_pairs(
    rates: list[float], fractions: list[float], known: dict[float, float]
) -> tuple[tuple[float, float], ...]:
    fractions = fractions or [known.get(rate, default_centre_fraction(rate)) for rate in rates]
    if not rates or len(fractions) not in (1, len(rates)):
        raise ReconError(f"{len(rates)} accelerations do not pair up with {len(fractions)} centre fractions")
    if len(fractions) == 1:
        fractions = fractions * len(rates)
    return tuple(zip(rates, fractions, strict=True))
