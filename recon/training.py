"""The training loops."""

import itertools
import random
import time
from collections.abc import Callable
from contextlib import closing
from functools import partial
from statistics import fmean

import numpy as np
import torch
from yacs.config import CfgNode

from recon import batch_norm, checkpoint, distributed, meters
from recon.config import for_job
from recon.datasets.dataset import Dataset
from recon.evaluation import eval_epoch
from recon.inference import predict
from recon.job import running
from recon.loader import global_batches, group_by_shape, own_share, reading, to_device
from recon.logs import logger, progress_bar, progress_logger
from recon.metrics import scores
from recon.metrics.quality import EXTRA_METRICS, HIGHER_IS_BETTER, Scores
from recon.solver import Objective, update_average
from recon.stopping import Suspended
from recon.structures import derive_seed
from recon.train_state import Run, start


def train(cfg: CfgNode) -> None:
    """Trains on DATA.TRAIN, or continues to. If asked to stop, it saves and raises a SystemExit with status 0."""
    cfg = for_job(cfg)
    with running(cfg) as job:
        run = start(cfg, job)
        if run is None:
            logger.info("%s has no parameters to train", cfg.MODEL.MODEL_NAME)
            return
        progress, trace = run.progress, job.folder / f"trace_rank_{distributed.rank()}.json"
        with closing(run.writers), meters.tracing(trace, cfg.PROFILE_STEPS) as after_step:
            if cfg.LOG_MODEL_INFO and distributed.is_main():
                log_model_info(run)
            if cfg.VAL.BEFORE_TRAINING and progress.step == 0:
                validate(run, epoch=0)
            while progress.time < run.schedule.length or progress.position:
                epoch = progress.epoch + 1
                try:
                    train_epoch(run, after_step)
                    is_last = progress.time >= run.schedule.length
                    must_validate = run.val_sets and (is_last or epoch % cfg.TRAIN.EVAL_PERIOD == 0)
                    must_save = is_last or epoch % cfg.TRAIN.CHECKPOINT_PERIOD == 0
                    if cfg.BN.USE_PRECISE_STATS and (must_validate or must_save):
                        update_precise_statistics(run)
                    is_best = must_validate and is_best_so_far(run, validate(run, epoch))
                except Suspended:
                    run.save_mid_epoch()
                    raise
                progress.epoch, progress.position = epoch, 0
                if is_best:  # first, so that no checkpoint records a best score whose weights were not saved
                    run.save(checkpoint.BEST)
                if must_save:
                    run.save(checkpoint.name_for(epoch))


def train_epoch(run: Run, after_step: Callable[[], None]) -> None:
    """Takes the steps that remain of the current epoch."""
    cfg, job, progress, schedule, volumes = run.cfg, run.job, run.progress, run.schedule, run.train_set.volumes
    batches = global_batches(volumes, cfg.TRAIN.BATCH_SIZE, cfg.RNG_SEED, progress.epoch)
    steps = list(run.multigrid.steps(schedule, batches[progress.position :], progress.time, progress.step))
    end = progress.time + sum(step.batches for step in steps)
    read = partial(run.train_set.training_sample, epoch=progress.epoch, progress=end / schedule.length)
    title = f"epoch {progress.epoch + 1}/{progress.epoch + 1 - (end - schedule.length) // len(batches)}"
    batch_norm.set_training(run.model)
    with (
        reading(read, volumes, [own_share(s.slices) for s in steps], cfg.DATA_LOADER.NUM_WORKERS, job.device) as loaded,
        progress_bar(title, progress.position + end - progress.time, "batch", progress.position) as bar,
    ):
        began = time.perf_counter()
        for step, share in zip(steps, loaded, strict=True):
            arrived = time.perf_counter()
            logger.debug("step %d: %s", progress.step + 1, [sample.labels[0] for sample in share])
            seed_everything(derive_seed(cfg.RNG_SEED, progress.step, distributed.rank()))
            result = run.solver.step(
                list(map(step.cut, share)),
                len(step.slices),
                step.lr,
                lambda: (bool(job.stop), run.is_save_due()),
                step.batches,
            )
            progress.advance(step.batches)
            if run.result is not run.model:
                update_average(run.result, run.model, cfg.SOLVER.EMA_DECAY, progress.step)
            run.meter.add(result.terms, len(step.slices), arrived - began, time.perf_counter() - arrived)

            if progress.step % cfg.LOG_PERIOD == 0 or step is steps[-1]:
                stats = run.meter.flush(step.lr, (schedule.length - progress.time) // step.batches, job.device)
                run.writers.scalars("train", progress.step, progress.epoch + progress.position / len(batches), stats)
                progress_logger.info("%s  step %d  %s", title, progress.step, meters.describe(stats))
                bar.set_postfix_str(meters.describe(stats), refresh=False)
            bar.update(step.batches)
            after_step()
            must_stop, must_save = result.votes
            if must_stop:
                raise Suspended
            if must_save:
                run.save_mid_epoch()
            began = time.perf_counter()


def update_precise_statistics(run: Run) -> None:
    cfg, job, volumes, epoch = run.cfg, run.job, run.train_set.volumes, run.progress.epoch
    batches = global_batches(volumes, cfg.TRAIN.BATCH_SIZE, cfg.RNG_SEED, epoch)[: cfg.BN.NUM_BATCHES_PRECISE]
    read = partial(run.train_set.training_sample, epoch=epoch)
    seed_everything(derive_seed(cfg.RNG_SEED, epoch, distributed.rank(), "statistics"))
    with (
        batch_norm.measuring_statistics(run.result),
        reading(read, volumes, list(map(own_share, batches)), cfg.DATA_LOADER.NUM_WORKERS, job.device) as loaded,
    ):
        for share in itertools.takewhile(lambda _: not job.stop, loaded):
            for group in group_by_shape(share, cfg.TRAIN.MICRO_BATCH_SIZE):
                predict(run.result, to_device(group, job.device), cfg.PRECISION)
        if any(distributed.gather(bool(job.stop))):
            raise Suspended


def seed_everything(seed: int) -> None:
    """For dropout, and whatever else a model draws."""
    torch.manual_seed(seed)
    np.random.seed(seed)
    random.seed(seed)


def log_model_info(run: Run) -> None:
    sample = run.train_set.training_sample(run.train_set.volumes[0], 0, epoch=0).to(run.job.device)
    # Not under no_grad, where the counter fails on a view of a weight. Saving nothing keeps the memory as low.
    with torch.autograd.graph.saved_tensors_hooks(lambda tensor: None, lambda nothing: nothing):
        flops = meters.count_flops(lambda: predict(run.model.eval(), sample, "fp32"))
    parameters = sum(parameter.numel() for parameter in run.model.parameters())
    logger.info(
        "%s has %s parameters, and its networks take %.3g GFLOPs on a %s slice",
        run.cfg.MODEL.MODEL_NAME,
        f"{parameters:,}",
        flops / 1e9,
        "x".join(map(str, (sample.kspace.shape[1], *sample.grid))),
    )


def _best_metric(run: Run) -> str:
    if run.cfg.VAL.BEST_METRIC != "auto":
        return run.cfg.VAL.BEST_METRIC
    return "ssim" if all(subset.has_targets for subset in run.val_sets) else "loss"


@torch.no_grad()
def _loss(run: Run, dataset: Dataset) -> float:
    """The mean over all slices."""
    objective, job = Objective(run.result.eval(), run.solver.objective.criterion, run.cfg.PRECISION), run.job
    slices = [(place, index) for place, volume in enumerate(dataset.volumes) for index in range(volume.slices)]
    batches = [[index] for index in own_share(slices)]
    with reading(dataset.loss_sample, dataset.volumes, batches, run.cfg.DATA_LOADER.NUM_WORKERS, job.device) as loaded:
        own = [
            objective(to_device(s, job.device))[0].item() for s in itertools.takewhile(lambda _: not job.stop, loaded)
        ]
    losses = [loss for share in distributed.gather(own) for loss in share]
    if len(losses) < len(slices):
        raise Suspended
    return fmean(losses)


def validate(run: Run, epoch: int) -> list[Scores]:
    """Logs the mean scores of every validation set, and returns them."""
    cfg, metric, results = run.cfg, _best_metric(run), {}
    extra = list(dict.fromkeys(name for name in (*cfg.TEST.METRICS, metric) if name in EXTRA_METRICS))
    distributed.share_buffers(run.result)
    for subset in run.val_sets:
        result = eval_epoch(cfg, run.job, run.result, subset, extra)
        has_loss = cfg.VAL.LOSS or cfg.SSDU.ENABLE or metric == "loss"
        results[subset.name] = (
            result.summary["mean"] | ({"loss": _loss(run, subset.dataset)} if has_loss else {}),
            result.views,
        )
    # Nothing is logged until all sets are done, for a suspended validation starts again.
    for name, (mean, views) in results.items():
        run.writers.scalars("val", run.progress.step, epoch, mean, name)
        run.writers.images(f"val/{name}", run.progress.step, views)
        logger.info("epoch %d  val %s  %s", epoch, name, scores.describe(mean) or "all targets are empty")
    return [mean for mean, _ in results.values()]


def is_best_so_far(run: Run, means: list[Scores]) -> bool:
    """By the mean over the sets. If so, it becomes the score to beat."""
    metric, best = _best_metric(run), run.progress.best_score
    is_max = {"auto": metric in HIGHER_IS_BETTER, "max": True, "min": False}[run.cfg.VAL.BEST_DIRECTION]
    score = fmean([mean.get(metric, 0.0) for mean in means])
    is_best = best is None or (score > best if is_max else score < best)
    if is_best:
        run.progress.best_score = score
    return is_best
