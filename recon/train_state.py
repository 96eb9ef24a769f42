"""A training run's state, and how a run starts or resumes. Every check comes before the first write."""

import math
import secrets
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from fvcore.common.timer import Timer
from torch import nn

from recon import checkpoint, distributed
from recon.builders import components, overlap, staleness
from recon.builders.sets import EvaluationSet
from recon.builders.training_data import training_data
from recon.checkpoint import Checkpoint
from recon.config import resuming
from recon.config import saved as saved_config
from recon.config.node import Config, flatten
from recon.datasets.dataset import Dataset
from recon.defaults import PIPELINE_OPTIONS, has_role
from recon.errors import ReconError
from recon.files import storage
from recon.job import Job, read_on_main, unless_stopped
from recon.masks.masking import is_mask_file
from recon.meters import TrainMeter
from recon.metrics.quality import Metrics
from recon.models.base import needs_of
from recon.options import Role
from recon.provenance.lineage import Calibration, Lineage
from recon.provenance.run_inputs import History
from recon.runtime import writers
from recon.runtime.logs import git_hash, logger
from recon.runtime.wandb_run import require_wandb
from recon.runtime.writers import Writers
from recon.schedule import Schedule
from recon.solver import Solver
from recon.structures import Pipeline
from recon.version import __version__
from recon.weights.loading import bundled_checkpoint, read_checkpoint
from recon.weights.start import Start, start_of

FILES_OF_A_RUN = (writers.METRICS, writers.TENSORBOARD, "test", "checkpoints")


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
        self.step += 1
        self.time += batches
        self.position += batches


@dataclass
class TrainState:
    """All that the loops work on. A checkpoint saves and restores it exactly."""

    cfg: Config
    job: Job
    model: nn.Module
    average: nn.Module | None  # the moving average of its weights
    pipeline: Pipeline
    solver: Solver
    schedule: Schedule
    train_set: Dataset
    val_sets: list[EvaluationSet]
    metrics: Metrics  # that validation scores, beyond the usual three
    writers: Writers
    history: History
    is_fine_tuning: bool
    progress: Progress = field(default_factory=Progress)
    meter: TrainMeter = field(default_factory=TrainMeter)
    error_gains: dict[int, float] = field(default_factory=dict)  # as validation found them, by the step
    since_save: Timer = field(default_factory=Timer)

    @property
    def model_to_test(self) -> nn.Module:
        """What is validated, and saved for use."""
        return self.model if self.average is None else self.average

    @property
    def has_steps_left(self) -> bool:
        return self.progress.time < self.schedule.length

    def save(self, name: str) -> None:
        self.solver.check_weights()
        if distributed.is_main():
            folder = checkpoint.folder_of(self.job.folder)
            checkpoint.save(folder / name, self._content(is_best=name == checkpoint.BEST))
            checkpoint.prune(folder, self.cfg.TRAIN.CHECKPOINT_KEEP)
            try:
                self.job.mirror.synchronise()
            except ReconError as error:
                logger.warning("%s; the checkpoint is safe in %s, and the next save tries again", error, folder)
        if name != checkpoint.BEST:
            self.since_save.reset()

    def save_mid_epoch(self) -> None:
        self.save(checkpoint.name_for(self.progress.epoch, self.progress.step))

    def is_save_due(self) -> bool:
        return 0 < self.cfg.TRAIN.CHECKPOINT_MINUTES * 60 <= self.since_save.seconds()

    def _content(self, is_best: bool) -> dict[str, Any]:
        content = {
            **asdict(self.progress),
            **self.history.record(is_best),
            "model_state": self.model_to_test.state_dict(),
            "optimizer_state": self.solver.optimizer.state_dict(),
            "scaler_state": self.solver.scaler.state_dict(),
            "meter_state": self.meter.state_dict(),
            "log_sizes": self.writers.sizes(),
            "cfg": self.cfg.to_dict(),
            "pipeline": _pipeline_to_hand_on(self.cfg, self.pipeline, self.train_set),
            "device": self.job.device.type,
            "recon_version": __version__,
            "git_hash": git_hash(),
        }
        if gain := self.error_gains.get(self.progress.step):
            content["calibration"] = Calibration(gain, self.history.validated_on).record()
        if self.average is not None:
            content["unaveraged_state"] = self.model.state_dict()
        return content

    def restore(self, saved: Checkpoint) -> None:
        """Restores all but the progress and the model's own weights, which are needed sooner."""
        content = saved.content
        if self.average is not None:
            self.average.load_state_dict(saved.weights)
        optimizer = self.solver.optimizer
        # The config, not the checkpoint, has the say on weight decay and momentum.
        optimizer.load_state_dict({**optimizer.state_dict(), "state": content["optimizer_state"]["state"]})
        if content["scaler_state"]:
            self.solver.scaler.load_state_dict(content["scaler_state"])
        self.meter.load_state_dict(content["meter_state"])
        if not self.history.inputs.validates_as(saved.inputs) and self.progress.best_score is not None:
            if self.val_sets:
                logger.warning("validation has changed, so its next score replaces the best so far")
            else:
                logger.warning("validation is off, so %s stays as it is, and tests take the last one", checkpoint.BEST)
            self.progress.best_score = None


def _pipeline_to_hand_on(cfg: Config, pipeline: Pipeline, train_set: Dataset) -> dict[str, Any]:
    """By config key, what new scans need to look like the training data, which `prepare` may have worked on."""
    values = flatten(cfg.to_dict())
    keys = [option.key for option in PIPELINE_OPTIONS.values()]
    settings = {key: values[key] for key in keys if not has_role(key, Role.OF_ONE_TEST)}
    has_maps_made_again = pipeline.espirit != cfg.INPUT.ESPIRIT_SETS
    has_stored_maps = has_maps_made_again or any(volume.reader.maps for volume in train_set.volumes)
    settings["DATA.MAPS"] = "file" if has_stored_maps else "calibration"

    # Only what was done to every volume describes the model's input.
    preparations = {volume.header.preparation for volume in train_set.volumes}
    if all(each.whiten for each in preparations):
        settings["INPUT.WHITEN"] = True
    compressions = {(each.compress, each.compression) for each in preparations if each.compress}
    if len(compressions) == 1 and not cfg.INPUT.COMPRESS:
        coils, method = compressions.pop()
        if all(volume.coils <= coils for volume in train_set.volumes):
            settings |= {"INPUT.COMPRESS": coils, "INPUT.COMPRESSION": method}
    sets = {each.espirit for each in preparations}
    if has_stored_maps and len(sets) == 1 and not cfg.INPUT.ESPIRIT_SETS:
        settings["INPUT.ESPIRIT_SETS"] = sets.pop()
    return settings


def start_or_resume(cfg: Config, job: Job) -> TrainState | None:
    """A new or resumed run, or None if there is nothing to train."""
    saved = read_on_main(lambda: checkpoint.last(checkpoint.folder_of(job.folder))) if cfg.TRAIN.AUTO_RESUME else None
    start = start_of(cfg, saved)
    cfg, model = start.cfg, start.model
    if not any(parameter.requires_grad for parameter in model.parameters()):
        logger.info("%s has no parameters to train", cfg.MODEL.MODEL_NAME)
        return None
    components.check_trainable(cfg, model)
    data = training_data(cfg, needs_of(model), lineage=_lineage_so_far(start, saved), run=saved)
    train_set = data.train_set
    inputs = staleness.inputs_of_training(cfg, train_set, data.val_sets)
    history = History(inputs, data.lineage, data.validated_on)
    batches_per_epoch = math.ceil(train_set.slices / cfg.TRAIN.BATCH_SIZE)
    first_sample = unless_stopped(lambda: train_set.training_sample(train_set.volumes[0], 0, epoch=0))
    schedule = components.build_schedule(cfg, batches_per_epoch, first_sample)
    progress = Progress()
    if saved:
        resuming.check_data(saved, inputs, [volume.name for volume in train_set.volumes])
        progress = Progress(**{name: saved.content[name] for name in asdict(progress)})
        if progress.time >= schedule.length and not progress.position:
            resuming.check_finished(cfg, saved, inputs)
            return None
        resuming.report_changes(cfg, saved, inputs)
        history = resuming.continued(history, cfg, saved)
    metrics = components.build_validation_metrics(cfg, job.device)
    _check_later_needs(cfg, job)

    if saved:
        _reopen_cut_epoch(progress, saved, batches_per_epoch)
    distributed.on_main(lambda: _begin_record(cfg, job, saved))
    logger.info("Training on %d slices of %d volumes", train_set.slices, len(train_set.volumes))
    if not data.val_sets:
        logger.info("DATA.VAL names no data, so there is no validation and no best checkpoint")
    model.to(job.device)
    state = TrainState(
        cfg=cfg,
        job=job,
        model=model,
        average=_copy_of(cfg, model).to(job.device) if cfg.SOLVER.EMA_DECAY else None,
        pipeline=data.pipeline,
        solver=components.build_solver(cfg, model, data.pipeline, job.device),
        schedule=schedule,
        train_set=train_set,
        val_sets=data.val_sets,
        metrics=metrics,
        writers=Writers(job.folder, cfg.TENSORBOARD.ENABLE, sizes=saved.content["log_sizes"] if saved else {}),
        history=history,
        is_fine_tuning=start.is_fine_tuning,
        progress=progress,
    )
    if saved:
        state.restore(saved)
    if cfg.WANDB.ENABLE:
        progress.run_id = state.writers.start_wandb(
            progress.run_id, cfg.WANDB.PROJECT, cfg.WANDB.MODE, _without_paths(cfg)
        )
    return state


def _lineage_so_far(start: Start, saved: Checkpoint | None) -> Lineage:
    if saved is None:
        return overlap.lineage_of(start.source)
    record = saved.content.get("lineage_of_run") or saved.content.get("lineage")
    return Lineage.from_record(record or {})


def _reopen_cut_epoch(progress: Progress, saved: Checkpoint, batches_per_epoch: int) -> None:
    """SOLVER.MAX_STEPS ends a run within an epoch, and counts that as finished. A longer run first does the rest."""
    position = progress.time - (progress.epoch - 1) * batches_per_epoch
    was_cut = 0 < saved.config["SOLVER"]["MAX_STEPS"] <= progress.time and 0 < position < batches_per_epoch
    if progress.position or not was_cut:
        return
    progress.epoch -= 1
    progress.position = position
    path = Path(saved.origin)
    if distributed.is_main() and path.name != checkpoint.BEST:  # Under its old name it would pass for the newest.
        path.replace(path.with_name(checkpoint.name_for(progress.epoch, progress.step)))


def _begin_record(cfg: Config, job: Job, saved: Checkpoint | None) -> None:
    """Saves the config. The checkpoints of a run that is not resumed must not be taken for this run's."""
    if saved is None and any(checkpoint.folder_of(job.folder).glob("*.pyth")):
        configs = [name for name in saved_config.OF_THE_RUN if saved_config.is_own(job.folder / name)]
        aside = job.mirror.set_aside([*configs, *FILES_OF_A_RUN], "earlier_run")
        logger.warning("TRAIN.AUTO_RESUME is False: the run that was here is now in %s", aside)
    saved_config.write(job.folder, saved_config.OF_THE_RUN, cfg.dump(), stored=saved.config if saved else None)


def _check_later_needs(cfg: Config, job: Job) -> None:
    """Finds a missing extra or a mistyped path now, and not days later."""
    if cfg.WANDB.ENABLE:
        require_wandb()
    given = cfg.TEST.CHECKPOINT_FILE_PATH
    if not cfg.TEST.ENABLE or not given or (job.mirror.remote and given.startswith(job.mirror.remote)):
        return
    with cfg.blame("TEST.CHECKPOINT_FILE_PATH"):
        if cfg.TEST.CHECKPOINT_TYPE != "recon":  # It may lie in an archive, and may be refused for its settings.
            read_on_main(lambda: read_checkpoint(given, cfg.TEST.CHECKPOINT_TYPE))
            return
        path = unless_stopped(lambda: storage.local(given))
        is_still_to_come = path.resolve().parent == checkpoint.folder_of(job.folder).resolve()
        if not (is_still_to_come or path.is_file() or bundled_checkpoint(given)):
            raise ReconError(f"{path}: no such checkpoint file")


def _copy_of(cfg: Config, model: nn.Module) -> nn.Module:
    """It is built anew, for a deep copy of a compiled module would still call the original."""
    copy = components.prepare_for_training(cfg, components.build_model(cfg))
    copy.load_state_dict(model.state_dict())
    return copy


def _without_paths(cfg: Config) -> dict[str, Any]:
    """The settings that may leave the machine. The name of a file or a folder can tell of a patient."""
    values = flatten(cfg.to_dict())
    masks = {key: np.ravel(value).tolist() for key, value in values.items() if has_role(key, Role.MASK)}
    mask_files = [key for key, kinds in masks.items() if any(map(is_mask_file, kinds))]
    return {key: value for key, value in values.items() if not has_role(key, Role.PATH) and key not in mask_files}
