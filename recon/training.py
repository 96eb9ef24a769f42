"""The training loops."""

import random
import time
from contextlib import closing
from functools import partial
from statistics import fmean

import numpy as np
import torch
from yacs.config import CfgNode

from recon import checkpoint, distributed, meters, scores
from recon.config import resolve
from recon.evaluation import eval_epoch
from recon.inference import predict
from recon.job import running
from recon.loader import global_batches, reading
from recon.logs import logger, progress_bar, progress_logger
from recon.run import Run, start
from recon.stopping import Suspended
from recon.structures import derive_seed


def train(cfg: CfgNode) -> None:
    """Trains on DATA.TRAIN, or continues to. If asked to stop, it saves and raises a SystemExit with status 0."""
    cfg = resolve(cfg)
    with running(cfg) as job:
        run = start(cfg, job)
        if run is None:
            logger.info("%s has no parameters to train", cfg.MODEL.MODEL_NAME)
            return
        with closing(run.writers):
            if cfg.LOG_MODEL_INFO and distributed.is_main():
                log_model_info(run)
            for epoch in range(run.progress.epoch + 1, cfg.SOLVER.MAX_EPOCH + 1):
                is_last, is_best = epoch == cfg.SOLVER.MAX_EPOCH, False
                try:
                    train_epoch(run)
                    if run.val_sets and (is_last or epoch % cfg.TRAIN.EVAL_PERIOD == 0):
                        is_best = validate(run)
                except Suspended:
                    run.save_mid_epoch()
                    raise
                run.progress.epoch = epoch
                if is_best:  # first, so that no checkpoint records a best score whose weights were not saved
                    run.save(checkpoint.BEST)
                if is_last or epoch % cfg.TRAIN.CHECKPOINT_PERIOD == 0:
                    run.save(checkpoint.name_for(epoch))


def train_epoch(run: Run) -> None:
    """Takes the steps that remain of the current epoch."""
    cfg, job, progress = run.cfg, run.job, run.progress
    steps, rank = run.schedule.steps_per_epoch, distributed.rank()
    taken = progress.step - progress.epoch * steps
    batches = global_batches(run.train_set.volumes, cfg.TRAIN.BATCH_SIZE, cfg.RNG_SEED, progress.epoch)[taken:]
    shares = [batch[rank :: distributed.world_size()] for batch in batches]
    read = partial(run.train_set.training_sample, epoch=progress.epoch)
    title = f"epoch {progress.epoch + 1}/{cfg.SOLVER.MAX_EPOCH}"
    run.model.train()
    with (
        reading(read, run.train_set.volumes, shares, cfg.DATA_LOADER.NUM_WORKERS, job.device) as loaded,
        progress_bar(title, steps, "step", taken) as bar,
    ):
        began = time.perf_counter()
        for batch, share in zip(batches, loaded, strict=True):
            arrived = time.perf_counter()
            seed_everything(derive_seed(cfg.RNG_SEED, progress.step, rank))
            lr = run.schedule(progress.step)
            result = run.solver.step(share, len(batch), lr, vote=lambda: (bool(job.stop), run.is_save_due()))
            progress.step += 1
            run.meter.add(result.terms, len(batch), arrived - began, time.perf_counter() - arrived)

            if progress.step % cfg.LOG_PERIOD == 0 or batch is batches[-1]:
                stats = run.meter.flush(lr, cfg.SOLVER.MAX_EPOCH * steps - progress.step, job.device)
                run.writers.scalars("train", progress.step, progress.step / steps, stats)
                progress_logger.info("%s  step %d  %s", title, progress.step, meters.describe(stats))
                bar.set_postfix_str(meters.describe(stats), refresh=False)
            bar.update()
            must_stop, must_save = result.votes
            if must_stop:
                raise Suspended
            if must_save:
                run.save_mid_epoch()
            began = time.perf_counter()


def validate(run: Run) -> bool:
    """Logs the scores of every validation set, and returns whether their mean SSIM is the best so far."""
    progress = run.progress
    distributed.share_buffers(run.model)
    # Nothing is logged until all sets are done, for a suspended validation starts again.
    results = {subset.name: eval_epoch(run.cfg, run.job, run.model, subset) for subset in run.val_sets}
    for name, result in results.items():
        mean = result.summary["mean"]
        run.writers.scalars("val", progress.step, progress.epoch + 1, mean, name)
        run.writers.images(f"val/{name}", progress.step, result.views)
        logger.info("epoch %d  val %s  %s", progress.epoch + 1, name, scores.describe(mean) or "all targets are empty")
    score = fmean([result.summary["mean"].get("ssim", 0.0) for result in results.values()])
    is_best = progress.best_score is None or score > progress.best_score
    if is_best:
        progress.best_score = score
    return is_best


def seed_everything(seed: int) -> None:
    """For dropout, and whatever else a model draws."""
    torch.manual_seed(seed)
    np.random.seed(seed)
    random.seed(seed)


def log_model_info(run: Run) -> None:
    sample = run.train_set.training_sample(run.train_set.volumes[0], 0, epoch=0).to(run.job.device)
    with torch.no_grad():
        flops = meters.count_flops(lambda: predict(run.model.eval(), sample, "fp32"))
    parameters = sum(parameter.numel() for parameter in run.model.parameters())
    logger.info(
        "%s has %s parameters, and its networks take %.3g GFLOPs on a %s slice",
        run.cfg.MODEL.MODEL_NAME,
        f"{parameters:,}",
        flops / 1e9,
        "x".join(map(str, (sample.kspace.shape[1], *sample.grid))),
    )
