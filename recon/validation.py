"""Validation during training, and the choice of the best checkpoint."""

import itertools
from statistics import fmean

import torch

from recon import distributed, scores
from recon.dataset import Dataset
from recon.evaluation import eval_epoch
from recon.loader import own_share, reading, to_device
from recon.logs import logger
from recon.metrics import EXTRA_METRICS, HIGHER_IS_BETTER, Scores
from recon.run import Run
from recon.solver import Objective
from recon.stopping import Suspended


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
