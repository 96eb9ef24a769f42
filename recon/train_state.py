"""Starts a training run, or resumes one. Every check comes before the first write."""

import itertools
import secrets
import time
from dataclasses import asdict, astuple, dataclass, field
from pathlib import Path

import torch
from torch import nn

from recon import build, build_data, checkpoint, distributed, peer_weights, writers
from recon.build_data import EvaluationSet
from recon.checkpoint import Checkpoint
from recon.config import TIED_TO_WEIGHTS, Config, adopt, flatten, get_cfg, resolve, resolve_model
from recon.config_parsing import Setting
from recon.datasets.dataset import Dataset
from recon.errors import ReconError
from recon.files import storage
from recon.files.local import write_text
from recon.job import Job
from recon.logs import git_hash, logger
from recon.meters import TrainMeter
from recon.multigrid import Multigrid
from recon.optimizer import Schedule
from recon.solver import Solver
from recon.structures import derive_seed
from recon.version import __version__
from recon.writers import Writers

# With any of these changed, the saved weights, optimiser state or data position would mean something else.
FIXED_FOR_A_RUN = (*TIED_TO_WEIGHTS, "RNG_SEED", "TRAIN.BATCH_SIZE", "TRAIN.FREEZE", "SOLVER.OPTIMIZING_METHOD")
START_AFRESH = "restore it, or start a new run in another OUTPUT_DIR with TRAIN.CHECKPOINT_FILE_PATH for the weights"
HOLD_PATHS = ("OUTPUT_DIR", "DATA.TRAIN", "DATA.TRAIN_SUPERVISED", "DATA.VAL", "DATA.TEST", "DATA.MAPS")


@dataclass
class Progress:
    """All randomness derives from the seed and these counts, so there is no generator state to save."""

    epoch: int = 0  # finished, with its validation
    step: int = 0  # finished, over the whole run
    time: int = 0  # the plain batches in those steps; it differs from `step` under multigrid alone
    position: int = 0  # those of them in the current epoch
    best_score: float | None = None
    run_id: str = field(default_factory=lambda: secrets.token_hex(8))

    def advance(self, batches: int) -> None:
        self.step, self.time, self.position = self.step + 1, self.time + batches, self.position + batches


@dataclass
class Run:
    cfg: Config
    job: Job
    model: nn.Module
    result: nn.Module  # what is validated and saved for use: the moving average, or else the model itself
    solver: Solver
    schedule: Schedule
    multigrid: Multigrid
    train_set: Dataset
    val_sets: list[EvaluationSet]
    writers: Writers
    progress: Progress = field(default_factory=Progress)
    meter: TrainMeter = field(default_factory=TrainMeter)
    saved_at: float = field(default_factory=time.monotonic)

    def save(self, name: str) -> None:
        if distributed.is_main():
            folder = checkpoint.folder_of(self.job.folder)
            checkpoint.save(folder / name, self._state())
            checkpoint.prune(folder, self.cfg.TRAIN.CHECKPOINT_KEEP)
            self.job.mirror.synchronise()
        if name != checkpoint.BEST:
            self.saved_at = time.monotonic()

    def is_save_due(self) -> bool:
        return 0 < self.cfg.TRAIN.CHECKPOINT_MINUTES * 60 <= time.monotonic() - self.saved_at

    def save_mid_epoch(self) -> None:
        self.save(checkpoint.name_for(self.progress.epoch, self.progress.step))

    def _state(self) -> Checkpoint:
        return {
            **asdict(self.progress),
            "model_state": self.result.state_dict(),
            **({} if self.result is self.model else {"unaveraged_state": self.model.state_dict()}),
            "optimizer_state": self.solver.optimizer.state_dict(),
            "scaler_state": self.solver.scaler.state_dict(),
            "meter_state": self.meter.state_dict(),
            "log_sizes": self.writers.sizes(),
            "train_data": fingerprint(self.train_set),
            "val_data": self._val_fingerprint(),
            "cfg": self.cfg.to_dict(),
            "recon_version": __version__,
            "git_hash": git_hash(),
        }

    def _val_fingerprint(self) -> int:
        sets = [
            (fingerprint(s.dataset), s.dataset.crop, s.dataset.masking and astuple(s.dataset.masking))
            for s in self.val_sets
        ]
        return derive_seed(repr(sets), self.cfg.VAL.BEST_METRIC, self.cfg.VAL.BEST_DIRECTION)

    def restore(self, state: Checkpoint) -> None:
        """All but the model's own weights, which are loaded before DDP wraps it."""
        if self.result is not self.model:
            self.result.load_state_dict(state["model_state"])
        optimizer = self.solver.optimizer
        # The config, not the checkpoint, has the say on weight decay and momentum.
        optimizer.load_state_dict({**optimizer.state_dict(), "state": state["optimizer_state"]["state"]})
        if state["scaler_state"]:
            self.solver.scaler.load_state_dict(state["scaler_state"])
        self.meter.load_state_dict(state["meter_state"])
        self.progress = Progress(**{name: state[name] for name in asdict(self.progress)})
        if state["val_data"] != self._val_fingerprint() and self.progress.best_score is not None:
            logger.warning("validation has changed, so its next score replaces the best so far")
            self.progress.best_score = None


def fingerprint(dataset: Dataset) -> int:
    """Tells data sets apart by their volumes' names and lengths, wherever they lie."""
    return derive_seed(*(f"{volume.name}:{volume.slices}" for volume in dataset.volumes))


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


def _check_test_weights(cfg: Config, job: Job) -> None:
    """Finds a mistyped path now, not days later. The run's own checkpoints are still to come."""
    given = cfg.TEST.CHECKPOINT_FILE_PATH
    with cfg.blame("TEST.CHECKPOINT_FILE_PATH"):
        if given and not (job.mirror.remote and given.startswith(job.mirror.remote)):
            path = storage.local(given)
            if path.resolve().parent != checkpoint.folder_of(job.folder).resolve() and not path.is_file():
                raise ReconError(f"{path}: no such checkpoint file")


def _model(cfg: Config, resume: tuple[Path, Checkpoint] | None) -> tuple[Config, nn.Module]:
    """The model with the weights to begin from, and the config with its seed and architecture settled."""
    t, weights = cfg.TRAIN, resume and resume[1]
    if t.CHECKPOINT_FILE_PATH and not resume:
        with cfg.blame("TRAIN.CHECKPOINT_FILE_PATH"):
            weights = distributed.on_main(
                lambda: peer_weights.load(storage.local(t.CHECKPOINT_FILE_PATH), t.CHECKPOINT_TYPE)
            )
    from_peer = t.CHECKPOINT_FILE_PATH and t.CHECKPOINT_TYPE != "recon"
    cfg = adopt(cfg, weights["cfg"], t.CHECKPOINT_FILE_PATH) if weights and from_peer else resolve_model(cfg)
    if cfg.RNG_SEED == -1:
        seed = resume[1]["cfg"]["RNG_SEED"] if resume else distributed.on_main(lambda: secrets.randbelow(2**31))
        cfg = resolve(cfg, [Setting("RNG_SEED", seed, "the drawn seed")])
    logger.info("Seed %d", cfg.RNG_SEED)

    torch.manual_seed(cfg.RNG_SEED)
    model = build.build_trainable(cfg)
    if not list(model.parameters()):
        return cfg, model
    if resume:
        _check_resume(cfg, *resume)
        checkpoint.load_weights(model, resume[1].get("unaveraged_state") or resume[1]["model_state"], resume[0])
        logger.info("Resuming from %s", resume[0])
    elif weights:
        changes = t.CHECKPOINT_SKIP, t.CHECKPOINT_CLEAR_NAME_PATTERN, t.CHECKPOINT_INFLATE
        checkpoint.load_starting_weights(model, weights["model_state"], t.CHECKPOINT_FILE_PATH, *changes)
        logger.info("Starting from the weights of %s", t.CHECKPOINT_FILE_PATH)
    return cfg, model


def _multigrid(cfg: Config, train_set: Dataset) -> Multigrid:
    sample = train_set.training_sample(train_set.volumes[0], 0, epoch=0)
    can_cut_rows = all(mask is None or mask.shape[-2] == 1 for mask in (sample.mask, sample.held_out))
    if cfg.DATA.TRAIN_STRIP_ROWS and not can_cut_rows:
        logger.warning("DATA.TRAIN_STRIP_ROWS: samples with a 2-D mask or with held-out points stay whole")
    return build.build_multigrid(cfg, can_cut_rows, sample.kspace.shape[2] > 1 and not sample.neighbours)


def start(cfg: Config, job: Job) -> Run | None:
    """A new or resumed run, or None for a model with nothing to train."""
    resume = distributed.on_main(lambda: _find_resume(cfg, job.folder))
    cfg, model = _model(cfg, resume)
    if not any(parameter.requires_grad for parameter in model.parameters()):
        return None
    sources = build_data.index_sources(cfg, "TRAIN", "TRAIN_SUPERVISED", "VAL", *(["TEST"] if cfg.TEST.ENABLE else []))
    if cfg.TEST.ENABLE:
        _check_test_weights(cfg, job)
    if cfg.WANDB.ENABLE:
        writers.require_wandb()
    train_set = build_data.training_set(cfg, sources, model)
    val_sets = build_data.evaluation_sets(cfg, "VAL", sources["VAL"], model)
    with cfg.blame("VAL.BEST_METRIC"):
        if cfg.VAL.BEST_METRIC not in ("auto", "loss") and not all(subset.has_targets for subset in val_sets):
            raise ReconError("needs targets, which some validation files lack; use loss")
    if resume and resume[1]["train_data"] != fingerprint(train_set):
        raise ReconError(f"{resume[0]}: cannot resume, for DATA.TRAIN now holds other volumes; {START_AFRESH}")
    multigrid = _multigrid(cfg, train_set)

    if distributed.is_main():
        if not resume:
            _move_earlier_run(job.folder)
        write_text(job.folder / "config.yaml", cfg.dump())
    result = model.to(job.device)
    if cfg.SOLVER.EMA_DECAY:
        result = build.build_trainable(cfg).to(job.device)
        result.load_state_dict(model.state_dict())
    slices = sum(volume.slices for volume in train_set.volumes)
    solver, schedule = (
        build.build_solver(cfg, model, job.device),
        build.build_schedule(cfg, -(-slices // cfg.TRAIN.BATCH_SIZE)),
    )
    logger.info("Training on %d slices of %d volumes", slices, len(train_set.volumes))
    logs = writers.Writers(job.folder, cfg.TENSORBOARD.ENABLE, resume[1]["log_sizes"] if resume else {})
    run = Run(cfg, job, model, result, solver, schedule, multigrid, train_set, val_sets, logs)
    if resume:
        run.restore(resume[1])
    if cfg.WANDB.ENABLE:
        settings = {key: x for key, x in flatten(cfg).items() if key not in HOLD_PATHS and not key.endswith("_PATH")}
        logs.start_wandb(run.progress.run_id, cfg.WANDB.PROJECT, cfg.WANDB.MODE, settings)
    return run
