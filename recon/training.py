"""The training loops, with validation and the choice of the best checkpoint."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from itertools import takewhile
from math import ceil, isnan
from statistics import fmean

import torch
from tqdm import tqdm
from yacs.config import CfgNode

from recon import checkpoint, distributed, meters
from recon.builders.components import build_task_scorer
from recon.config.node import for_job
from recon.datasets.dataset import Dataset
from recon.evaluation import eval_epoch
from recon.inference.objective import Objective
from recon.inference.pipeline import predict, seed_everything
from recon.inference.reconstructor import Reconstructor
from recon.job import running
from recon.loader import Read, global_batches, group_by_shape, own_share, reading, to_device
from recon.metrics.quality import Scores, directions, name_of
from recon.models.blocks import batch_norm
from recon.optimizer import update_average
from recon.results import caveats, scores
from recon.runtime.digests import derive_seed
from recon.runtime.logs import logger, progress_logger
from recon.runtime.progress import progress_bar
from recon.runtime.stopping import Suspended
from recon.schedule import Step
from recon.solver import Requests
from recon.structures import Sample
from recon.structures.tasks import TASK_METRICS, TASKS
from recon.train_state import TrainState, start_or_resume


def train(cfg: CfgNode) -> None:
    """Trains on DATA.TRAIN in OUTPUT_DIR, or continues the run that is there.

    If it is asked to stop, it saves and raises a SystemExit with status 0.
    """
    cfg = for_job(cfg)
    with running(cfg) as job:
        state = start_or_resume(cfg, job)
        if state is None:
            return
        trace = job.folder / f"trace_rank_{distributed.rank()}.json"
        with state.writers, state.meter.tracing(trace, cfg.PROFILE_STEPS):
            if cfg.LOG_MODEL_INFO and distributed.is_main():
                log_model_info(state)
            if state.progress.step == 0 and state.progress.best_score is None:
                validate_start(state)
            # A run that was stopped after its last step still has that epoch to finish.
            while state.has_steps_left or state.progress.position:
                try:
                    train_epoch(state)
                    finish_epoch(state)
                except Suspended:
                    state.save_mid_epoch()
                    raise


def validate_start(state: TrainState) -> None:
    """Starting weights are the best checkpoint until training has beaten them."""
    if state.is_fine_tuning and state.val_sets:
        if update_best_score(state, validate(state, epoch=0)):
            state.save(checkpoint.BEST)
    elif state.cfg.VAL.BEFORE_TRAINING:
        validate(state, epoch=0)


def train_epoch(state: TrainState) -> None:
    """Takes the steps that remain of the current epoch."""
    epoch = plan_epoch(state)
    batch_norm.set_training(state.model)
    with load_batches(state, epoch) as batches, epoch.progress_bar() as bar:
        for step in epoch.steps:
            with state.meter.timing("data_time"):
                batch = next(batches, None)
            with state.meter.timing("step_time"):
                requests = optimizer_step(state, batch, step)
                is_logged = state.progress.step % state.cfg.LOG_PERIOD == 0 or step is epoch.steps[-1]
                if is_logged:
                    state.solver.settle()
            state.meter.end_step()
            if is_logged:
                log_step(state, epoch, step, bar)
            bar.update(step.batches)
            if requests.stop:
                raise Suspended
            if requests.save:
                state.save_mid_epoch()


def optimizer_step(state: TrainState, batch: list[Sample] | None, step: Step) -> Requests:
    """Forward, loss, backward and update, on this rank's share of the batch.

    The batch is None if a request to stop broke off the wait for it. Then no rank takes the step.
    """
    progress = state.progress
    share = [step.cut(sample) for sample in batch or ()]
    logger.debug("step %d: %s", progress.step + 1, [sample.labels[0] for sample in share])
    seed_everything(derive_seed(state.cfg.RNG_SEED, progress.step, distributed.rank()))
    requests = state.solver.step(
        share=share,
        batch_size=len(step.slices),
        lr=step.lr,
        record=partial(state.meter.add_losses, samples=len(step.slices)),
        requests=lambda: Requests(stop=bool(state.job.stop), save=state.is_save_due(), abandon=batch is None),
        growth=step.batches,
    )
    if requests.abandon:
        raise Suspended
    progress.advance(step.batches)
    if state.average is not None:
        update_average(state.average, state.model, decay=state.cfg.SOLVER.EMA_DECAY, step=progress.step)
    return requests


def finish_epoch(state: TrainState) -> None:
    """Validates and saves, where either is due."""
    cfg = state.cfg
    progress = state.progress
    epoch = progress.epoch + 1
    is_last = not state.has_steps_left
    must_validate = bool(state.val_sets) and (is_last or epoch % cfg.TRAIN.EVAL_PERIOD == 0)
    must_save = is_last or epoch % cfg.TRAIN.CHECKPOINT_PERIOD == 0
    state.solver.check_weights()
    if cfg.BN.USE_PRECISE_STATS and (must_validate or must_save):
        update_precise_statistics(state)
    is_best = must_validate and update_best_score(state, validate(state, epoch))

    progress.epoch = epoch
    progress.position = 0
    if is_best:  # This comes first, so that no checkpoint records a best score whose weights were not saved.
        state.save(checkpoint.BEST)
    if must_save:
        state.save(checkpoint.name_for(epoch))


@dataclass(frozen=True)
class EpochPlan:
    title: str
    steps: list[Step]  # those that remain
    batches: int  # in a whole epoch
    done: int  # of those, before these steps
    share_of_run: float  # that is done once these steps are

    def progress_bar(self) -> tqdm:
        remaining = sum(step.batches for step in self.steps)
        return progress_bar(self.title, total=self.done + remaining, unit="batch", initial=self.done)


def plan_epoch(state: TrainState) -> EpochPlan:
    cfg = state.cfg
    progress = state.progress
    batches = global_batches(state.train_set.volumes, cfg.TRAIN.BATCH_SIZE, seed=cfg.RNG_SEED, epoch=progress.epoch)
    remaining = batches[progress.position :]
    steps = list(state.schedule.steps(remaining, time=progress.time, number=progress.step))
    end = progress.time + sum(step.batches for step in steps)
    number = progress.epoch + 1
    later_epochs = ceil(max(state.schedule.length - end, 0) / len(batches))
    return EpochPlan(
        title=f"epoch {number}/{number + later_epochs}",
        steps=steps,
        batches=len(batches),
        done=progress.position,
        share_of_run=end / state.schedule.length,
    )


def load_batches(state: TrainState, epoch: EpochPlan) -> AbstractContextManager[Iterator[list[Sample]]]:
    read = partial(state.train_set.training_sample, epoch=state.progress.epoch, progress=epoch.share_of_run)
    return _reading(state, read, state.train_set, [own_share(step.slices) for step in epoch.steps])


def _reading(state: TrainState, read: Read, dataset: Dataset, batches: list) -> AbstractContextManager[Iterator]:
    return reading(read, dataset.volumes, batches, workers=state.cfg.DATA_LOADER.NUM_WORKERS, device=state.job.device)


def log_step(state: TrainState, epoch: EpochPlan, step: Step, bar: tqdm) -> None:
    progress = state.progress
    steps_left = (state.schedule.length - progress.time) // step.batches
    stats = state.meter.flush(lr=step.lr, steps_left=steps_left, device=state.job.device)
    epochs_done = progress.epoch + progress.position / epoch.batches
    state.writers.scalars("train", step=progress.step, epoch=epochs_done, values=stats)
    progress_logger.info("%s  step %d  %s", epoch.title, progress.step, meters.describe(stats))
    bar.set_postfix_str(meters.describe(stats), refresh=False)


def log_model_info(state: TrainState) -> None:
    model = state.model.eval()
    sample = state.train_set.training_sample(state.train_set.volumes[0], 0, epoch=0).to(state.job.device)
    flops = meters.count_flops(lambda: predict(model, sample, state.pipeline))
    logger.info(
        "%s has %s parameters, and its networks take %.3g GFLOPs on a %s slice\n%s",
        state.cfg.MODEL.MODEL_NAME,
        f"{sum(parameter.numel() for parameter in model.parameters()):,}",
        flops / 1e9,
        "x".join(map(str, (sample.kspace.shape[1], *sample.grid))),
        meters.parameter_table(model),
    )


def update_precise_statistics(state: TrainState) -> None:
    cfg = state.cfg
    job = state.job
    epoch = state.progress.epoch
    batches = global_batches(state.train_set.volumes, cfg.TRAIN.BATCH_SIZE, seed=cfg.RNG_SEED, epoch=epoch)
    shares = [own_share(batch) for batch in batches[: cfg.BN.NUM_BATCHES_PRECISE]]
    read = partial(state.train_set.training_sample, epoch=epoch)
    seed_everything(derive_seed(cfg.RNG_SEED, epoch, distributed.rank(), "statistics"))
    with batch_norm.measuring_statistics(state.model_to_test), _reading(state, read, state.train_set, shares) as loaded:
        for share in takewhile(lambda _: not job.stop, loaded):
            for group in group_by_shape(share, cfg.TRAIN.MICRO_BATCH_SIZE):
                predict(state.model_to_test, to_device(group, job.device), state.pipeline)
        if any(distributed.gather(bool(job.stop))):
            raise Suspended


def validate(state: TrainState, epoch: int) -> list[Scores]:
    """Logs the mean scores of every validation set, and returns them. It also calibrates any estimate of the error."""
    cfg = state.cfg
    job = state.job
    best_metric = _best_metric(state)
    distributed.share_buffers(state.model_to_test)
    reconstructor = Reconstructor(
        model=state.model_to_test,
        pipeline=state.pipeline,
        device=job.device,
        batch_size=cfg.TEST.BATCH_SIZE,
        workers=cfg.DATA_LOADER.NUM_WORKERS,
        stop=job.stop,
        seed=cfg.RNG_SEED,
        keep=("zero_filled", "target"),
        show=cfg.VAL.IMAGES,
        keeps_outputs=True,
    )
    scorer = scores.Scorer(further=state.metrics, tasks=build_task_scorer(cfg), device=job.device)
    means = {}
    accelerations = {}
    panels = {}
    all_volumes: list[scores.VolumeScores] = []
    for subset in state.val_sets:
        result = eval_epoch(reconstructor, subset, scorer)
        means[subset.name] = scores.means_of(result.summary)
        all_volumes += result.volumes.values()
        panels[subset.name] = result.panels
        accelerations[subset.name] = result.summary["acceleration"]["mean"]
        if cfg.VAL.LOSS or cfg.SSDU.ENABLE or best_metric == "loss":
            means[subset.name]["loss"] = _validation_loss(state, subset.dataset)
    state.error_gains[state.progress.step] = scores.error_gain(all_volumes)

    # Nothing is logged until all sets are done, for a suspended validation starts again.
    for subset in state.val_sets:
        name = subset.name
        notes = {"acceleration": accelerations[name], **({"caveats": subset.caveats} if subset.caveats else {})}
        state.writers.scalars("val", state.progress.step, epoch, values=means[name], set_name=name, notes=notes)
        state.writers.images(f"val/{name}", step=state.progress.step, images=panels[name])
        described = scores.describe(means[name]) or "all targets are empty"
        line = (
            f"epoch {epoch}  val {name}  {described}  at {accelerations[name]:.2f}x  {caveats.as_text(subset.caveats)}"
        )
        logger.info("%s", line.rstrip())
    return list(means.values())


@torch.no_grad()
def _validation_loss(state: TrainState, dataset: Dataset) -> float:
    """The mean over all slices."""
    job = state.job
    dataset = dataset.in_groups(state.pipeline)
    objective = Objective(state.model_to_test.eval(), state.solver.objective.criterion, state.pipeline)
    slices = [(place, index) for place, volume in enumerate(dataset.volumes) for index in range(volume.slices)]
    own = []
    share = own_share(slices)
    with _reading(state, dataset.loss_sample, dataset, [[index] for index in share]) as loaded:
        for (place, index), batch in zip(share, takewhile(lambda _: not job.stop, loaded), strict=False):
            seed_everything(derive_seed(state.cfg.RNG_SEED, dataset.volumes[place].name, index))
            own.append(objective(to_device(batch, job.device)).total.item())
    losses = [loss for share in distributed.gather(own) for loss in share]
    if len(losses) < len(slices):
        raise Suspended
    return fmean(losses)


def _best_metric(state: TrainState) -> str:
    if state.cfg.VAL.BEST_METRIC != "auto":
        return name_of(state.cfg.VAL.BEST_METRIC)
    volumes = [volume for subset in state.val_sets for volume in subset.dataset.volumes]
    for name, task in TASKS.items():
        if any(name in volume.reader.labels for volume in volumes):
            return task.metrics[0]
    return "ssim" if all(subset.has_targets for subset in state.val_sets) else "loss"


def update_best_score(state: TrainState, means: list[Scores]) -> bool:
    """Whether the mean over the sets is the best so far. If so, it becomes the score to beat."""
    metric = _best_metric(state)
    direction = state.cfg.VAL.BEST_DIRECTION
    rises = metric in TASK_METRICS or directions(state.metrics).get(metric)
    higher_is_better = rises if direction == "auto" else direction == "max"
    score = fmean(mean.get(metric, 0.0) for mean in means)
    if isnan(score) or (metric in TASK_METRICS and not any(metric in mean for mean in means)):
        logger.warning("the validation's %s is NaN, so this epoch cannot be the best", metric)
        return False
    best = state.progress.best_score
    is_best = best is None or (score > best if higher_is_better else score < best)
    if is_best:
        state.progress.best_score = score
    return is_best
