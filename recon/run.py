"""A training run's state, which a checkpoint saves and restores exactly."""

import secrets
import time
from dataclasses import asdict, astuple, dataclass, field

from torch import nn

from recon import checkpoint, distributed
from recon.build_data import EvaluationSet
from recon.checkpoint import Checkpoint
from recon.config import Config
from recon.dataset import Dataset
from recon.job import Job
from recon.logs import git_hash, logger
from recon.meters import TrainMeter
from recon.schedule import Multigrid, Schedule
from recon.solver import Solver
from recon.structures import derive_seed
from recon.version import __version__
from recon.writers import Writers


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
