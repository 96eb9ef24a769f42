"""A training run's state: built from the config, saved in checkpoints, and restored exactly."""

import itertools
import secrets
import time
from dataclasses import asdict, dataclass, field
from pathlib import Path

import torch
from torch import nn

from recon import build, checkpoint, distributed, peer_weights, writers
from recon.checkpoint import Checkpoint
from recon.config import TIED_TO_WEIGHTS, Config, adopt, flatten, get_cfg, resolve, resolve_model
from recon.config_text import Setting
from recon.dataset import Dataset
from recon.errors import ReconError
from recon.files import write_text
from recon.job import Job
from recon.logs import git_hash, logger
from recon.meters import TrainMeter
from recon.solver import Schedule, Solver
from recon.structures import derive_seed
from recon.version import __version__
from recon.writers import Writers

# With any of these changed, the saved weights, optimiser state or data position would mean something else.
FIXED_FOR_A_RUN = (*TIED_TO_WEIGHTS, "RNG_SEED", "TRAIN.BATCH_SIZE", "SOLVER.OPTIMIZING_METHOD")
START_AFRESH = "restore it, or start a new run in another OUTPUT_DIR with TRAIN.CHECKPOINT_FILE_PATH for the weights"


@dataclass
class Progress:
    """All randomness derives from the seed and these counts, so there is no generator state to save."""

    epoch: int = 0  # finished, with its validation
    step: int = 0  # finished, over the whole run
    best_score: float | None = None


@dataclass
class Run:
    cfg: Config
    job: Job
    model: nn.Module
    solver: Solver
    schedule: Schedule
    train_set: Dataset
    val_sets: list[build.EvaluationSet]
    writers: Writers
    progress: Progress = field(default_factory=Progress)
    meter: TrainMeter = field(default_factory=TrainMeter)
    saved_at: float = field(default_factory=time.monotonic)

    def save(self, name: str) -> None:
        if distributed.is_main():
            folder = checkpoint.folder_of(self.job.folder)
            checkpoint.save(folder / name, self._state())
            checkpoint.prune(folder, self.cfg.TRAIN.CHECKPOINT_KEEP)
        if name != checkpoint.BEST:
            self.saved_at = time.monotonic()

    def is_save_due(self) -> bool:
        return 0 < self.cfg.TRAIN.CHECKPOINT_MINUTES * 60 <= time.monotonic() - self.saved_at

    def save_mid_epoch(self) -> None:
        self.save(checkpoint.name_for(self.progress.epoch, self.progress.step))

    def _state(self) -> Checkpoint:
        return {
            **asdict(self.progress),
            "model_state": self.model.state_dict(),
            "optimizer_state": self.solver.optimizer.state_dict(),
            "scaler_state": self.solver.scaler.state_dict(),
            "meter_state": self.meter.state_dict(),
            "log_sizes": self.writers.sizes(),
            "train_data": _fingerprint(self.train_set),
            "val_data": _val_fingerprint(self.val_sets),
            "cfg": self.cfg.to_dict(),
            "recon_version": __version__,
            "git_hash": git_hash(),
        }

    def restore(self, state: Checkpoint) -> None:
        optimizer = self.solver.optimizer
        # The config, not the checkpoint, has the say on weight decay and momentum.
        optimizer.load_state_dict({**optimizer.state_dict(), "state": state["optimizer_state"]["state"]})
        if state["scaler_state"]:
            self.solver.scaler.load_state_dict(state["scaler_state"])
        self.meter.load_state_dict(state["meter_state"])
        self.progress = Progress(state["epoch"], state["step"], state["best_score"])
        if state["val_data"] != _val_fingerprint(self.val_sets) and self.progress.best_score is not None:
            logger.warning("validation has changed, so its next score replaces the best so far")
            self.progress.best_score = None


def _fingerprint(dataset: Dataset) -> int:
    """Tells data sets apart by their volumes' names and lengths, wherever they lie."""
    return derive_seed(*(f"{volume.name}:{volume.slices}" for volume in dataset.volumes))


def _val_fingerprint(sets: list[build.EvaluationSet]) -> int:
    masks = [(s.dataset.masking.type, s.dataset.masking.pairs) if s.dataset.masking else None for s in sets]
    return derive_seed(repr([(_fingerprint(s.dataset), s.dataset.crop) for s in sets]), repr(masks))


def _find_resume(cfg: Config, folder: Path) -> tuple[Path, Checkpoint] | None:
    checkpoints = checkpoint.folder_of(folder)
    if cfg.TRAIN.AUTO_RESUME:
        return checkpoint.first_readable([*checkpoint.history(checkpoints), checkpoints / checkpoint.BEST])
    return None


def _move_earlier_run(folder: Path) -> None:
    """Or its checkpoints would be taken for this run's."""
    if any(checkpoint.folder_of(folder).glob("*.pyth")):
        aside = next(path for n in itertools.count(1) if not (path := folder / f"earlier_run_{n}").exists())
        aside.mkdir()
        for name in ("config.yaml", writers.METRICS, writers.TENSORBOARD, "test", "checkpoints"):
            if (folder / name).exists():
                (folder / name).rename(aside / name)
        logger.warning("TRAIN.AUTO_RESUME is False: the run that was here is now in %s", aside)


def _check_resume(cfg: Config, path: Path, state: Checkpoint) -> None:
    before, now = flatten(get_cfg()) | flatten(state["cfg"]), flatten(cfg)
    changes = {
        key: f"{key} {before.get(key)} -> {now.get(key)}" for key in before | now if before.get(key) != now.get(key)
    }
    if refused := [change for key, change in changes.items() if key.startswith(FIXED_FOR_A_RUN)]:
        raise ReconError(f"{path}: cannot resume with a changed {'; '.join(refused)}; {START_AFRESH}")
    if changes:
        logger.info("\n  ".join(["The config has changed since the checkpoint:", *changes.values()]))
    if "PRECISION" in changes:
        logger.warning("the precision has changed, so the run will not equal an unbroken one")
    if state["git_hash"] != git_hash():
        logger.warning("the code has changed from git %s to %s", state["git_hash"], git_hash())


def _starting_weights(cfg: Config) -> Checkpoint:
    with cfg.blame("TRAIN.CHECKPOINT_FILE_PATH"):
        path = Path(cfg.TRAIN.CHECKPOINT_FILE_PATH).expanduser()
        return distributed.on_main(lambda: peer_weights.load(path, cfg.TRAIN.CHECKPOINT_TYPE))


def _check_test_weights(cfg: Config, job: Job) -> None:
    """Finds a mistyped path now, not days later. The run's own checkpoints are still to come."""
    path = Path(cfg.TEST.CHECKPOINT_FILE_PATH).expanduser()
    is_own = path.resolve().parent == checkpoint.folder_of(job.folder).resolve()
    with cfg.blame("TEST.CHECKPOINT_FILE_PATH"):
        if cfg.TEST.CHECKPOINT_FILE_PATH and not is_own and not path.is_file():
            raise ReconError(f"{path}: no such checkpoint file")


def start(cfg: Config, job: Job) -> Run | None:
    """A new or resumed run, or None for a model with nothing to train. Every check comes before the first write."""
    resume = distributed.on_main(lambda: _find_resume(cfg, job.folder))
    weights = resume and (str(resume[0]), resume[1])
    if cfg.TRAIN.CHECKPOINT_FILE_PATH and not resume:
        weights = cfg.TRAIN.CHECKPOINT_FILE_PATH, _starting_weights(cfg)
    from_peer = cfg.TRAIN.CHECKPOINT_FILE_PATH and cfg.TRAIN.CHECKPOINT_TYPE != "recon"
    cfg = adopt(cfg, weights[1]["cfg"], weights[0]) if weights and from_peer else resolve_model(cfg)
    if cfg.RNG_SEED == -1:
        seed = resume[1]["cfg"]["RNG_SEED"] if resume else distributed.on_main(lambda: secrets.randbelow(2**31))
        cfg = resolve(cfg, [Setting("RNG_SEED", seed, "the drawn seed")])
    logger.info("Seed %d", cfg.RNG_SEED)

    torch.manual_seed(cfg.RNG_SEED)
    model = build.build_model(cfg)
    if not any(parameter.requires_grad for parameter in model.parameters()):
        return None
    if resume:
        _check_resume(cfg, *resume)
    if weights:
        checkpoint.load_weights(model, weights[1]["model_state"], weights[0])
        logger.info("%s %s", "Resuming from" if resume else "Starting from the weights of", weights[0])

    sources = build.index_sources(cfg, "TRAIN", "VAL", *(["TEST"] if cfg.TEST.ENABLE else []))
    if cfg.TEST.ENABLE:
        _check_test_weights(cfg, job)
    train_set = build.training_set(cfg, sources["TRAIN"], model)
    val_sets = build.evaluation_sets(cfg, "VAL", sources["VAL"], model)
    if resume and resume[1]["train_data"] != _fingerprint(train_set):
        raise ReconError(f"{resume[0]}: cannot resume, for DATA.TRAIN now holds other volumes; {START_AFRESH}")

    if distributed.is_main():
        if not resume:
            _move_earlier_run(job.folder)
        write_text(job.folder / "config.yaml", cfg.dump())
    solver = build.build_solver(cfg, model.to(job.device), job.device)
    slices = sum(volume.slices for volume in train_set.volumes)
    schedule = build.build_schedule(cfg, -(-slices // cfg.TRAIN.BATCH_SIZE))
    logger.info("Training on %d slices of %d volumes", slices, len(train_set.volumes))
    logs = Writers(job.folder, cfg.TENSORBOARD.ENABLE, resume[1]["log_sizes"] if resume else {})
    run = Run(cfg, job, model, solver, schedule, train_set, val_sets, logs)
    if resume:
        run.restore(resume[1])
    return run
