"""The test, and the loop that validation shares. Each rank takes whole volumes, and they meet once for each set."""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cache, partial
from statistics import median
from typing import Any

import numpy as np
import torch
from yacs.config import CfgNode

from recon import distributed
from recon.builders.components import build_task_scorer
from recon.builders.result_folder import begin_test, end_test, saved_sets_of
from recon.builders.sets import EvaluationSet
from recon.builders.testing import TestPlan, plan_test
from recon.config.node import for_job
from recon.hardware import devices
from recon.inference.reconstructor import Reconstructor, with_sampler
from recon.job import running, shared_map
from recon.loader import balance
from recon.masks.masking import Masking
from recon.models.base import needs_of
from recon.provenance import people
from recon.results import pictures, scores
from recon.results.error_bound import calibrated_pipeline
from recon.results.saved_volumes import BASELINES, SavedVolumes
from recon.results.scores import Scorer, VolumeScores
from recon.runtime.logs import logger, progress_logger
from recon.runtime.progress import progress_bar
from recon.runtime.stopping import Suspended
from recon.structures import Pipeline, Reconstruction, Volume
from recon.weights.choice import subject_of_test


def test(cfg: CfgNode) -> dict[str, dict[str, Any]]:
    """Tests on DATA.TEST, writes to OUTPUT_DIR/test, and returns each set's scores.json by the name of the set.

    A set that is there already, with nothing changed, is not computed again.
    """
    cfg = for_job(cfg)
    with running(cfg) as job:
        if not cfg.DATA.TEST:
            logger.info("DATA.TEST names no data, so there is no test")
            return {}
        plan = plan_test(subject_of_test(cfg, job), job)
        cfg = plan.cfg
        saved_sets = saved_sets_of(plan, job)
        test_name = distributed.on_main(lambda: begin_test(plan, job, saved_sets))
        reconstructor = Reconstructor(
            model=plan.model.to(job.device),
            pipeline=plan.pipeline,
            device=job.device,
            batch_size=cfg.TEST.BATCH_SIZE,
            workers=cfg.DATA_LOADER.NUM_WORKERS,
            stop=job.stop,
            seed=cfg.RNG_SEED,
            keep=(*BASELINES, *plan.asked_images),
            keeps_outputs=True,
        )
        pipeline_for = cache(partial(_pipeline_for, plan, reconstructor))
        results = {}
        for subset, saved in zip(plan.sets, saved_sets, strict=True):
            if stored := distributed.on_main(saved.stored):
                logger.info("%s: already tested, and nothing has changed", subset.name)
            saved.test_name = test_name
            results[subset.name] = stored or test_set(
                plan, replace(reconstructor, pipeline=pipeline_for(subset.dataset.masking)), subset, saved
            )
        distributed.on_main(lambda: end_test(job, saved_sets))

        summaries = {name: summary for name, (summary, _) in results.items()}
        _log_tables(
            plan, summaries, seconds={name: details["seconds_per_slice"] for name, (_, details) in results.items()}
        )
        for name in summaries:
            logger.info("Picture: %s", job.folder / "test" / name / "comparison.png")
        return summaries


def test_set(
    plan: TestPlan, reconstructor: Reconstructor, subset: EvaluationSet, saved: SavedVolumes
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Returns the content of its scores.json and details.json."""
    scorer = Scorer(
        further=plan.metrics,
        is_test=True,
        device=reconstructor.device,
        regions=subset.regions,
        error_factor=reconstructor.pipeline.error_factor,
        tasks=build_task_scorer(plan.cfg),
    )
    devices.reset_peak_memory(reconstructor.device)
    result = eval_epoch(reconstructor, subset, scorer, saved)
    details = plan.about_model | _about_set(subset, result, reconstructor.device)
    if distributed.is_main():
        saved.save_slices(result.volumes)
        saved.save_learned_masks(with_sampler(subset.dataset, plan.model))
        saved.save_summary(result.summary, details, result.panels)
    return result.summary, details


def _log_tables(plan: TestPlan, summaries: dict[str, dict[str, Any]], seconds: dict[str, float]) -> None:
    logger.info("Test scores:\n%s", scores.table(summaries, plan.cfg.MODEL.MODEL_NAME, seconds))
    if errors := scores.error_table(summaries):
        logger.info("The model's estimate of its error:\n%s", errors)
    for task in needs_of(plan.model).classes:
        if table := scores.task_table(summaries, task):
            logger.info("Scores of %s, and in brackets on the fully sampled image:\n%s", task, table)


test.__test__ = False  # type: ignore[attr-defined]  # Without this, pytest collects it wherever it is imported.


@dataclass(frozen=True)
class SetResult:
    summary: dict[str, Any]  # the content of scores.json
    volumes: dict[str, VolumeScores]
    panels: dict[str, np.ndarray]  # pictures of the first volume


def eval_epoch(
    reconstructor: Reconstructor, subset: EvaluationSet, scorer: Scorer, saved: SavedVolumes | None = None
) -> SetResult:
    """Scores every volume of a set once, and returns the same on all ranks. A test also saves each volume."""
    volumes = subset.dataset.volumes
    done = _kept_scores(subset, saved) if saved else {}
    places = _own_places(volumes, done)
    own: dict[str, VolumeScores] = {}
    panels: dict[str, np.ndarray] = {}
    with (
        closing(reconstructor.volumes(subset.dataset, places)) as results,
        progress_bar(subset.name, total=len(places), unit="volume") as bar,
    ):
        for result, its_scores in _scored(results, scorer):
            volume = result.volume
            own[volume.name] = its_scores
            if volume.name == volumes[0].name:
                panels = pictures.panels(result)
            if saved:
                saved.save(result, own[volume.name])
                progress_logger.info("%s: volume %d of %d on rank 0", subset.name, len(own), len(places))
            bar.update()

    for their_scores, their_panels in distributed.gather((own, panels)):
        done |= their_scores
        panels |= their_panels
    if len(done) < len(volumes):
        raise Suspended
    return SetResult(summary=scores.summary(done, subset.skipped, scorer, subset.caveats), volumes=done, panels=panels)


def _scored(results: Iterable[Reconstruction], scorer: Scorer) -> Iterator[tuple[Reconstruction, VolumeScores]]:
    """Validation scores a volume in a thread while the next is read and run. A test, which is timed, takes turns."""
    if scorer.is_test:
        yield from ((result, scorer(result)) for result in results)
        return
    with ThreadPoolExecutor(1) as thread:
        started = ((result, thread.submit(scorer, result)) for result in results)
        current = next(started, None)
        while current:
            following = next(started, None)
            yield current[0], current[1].result()
            current = following


def _about_set(subset: EvaluationSet, result: SetResult, device: torch.device) -> dict[str, Any]:
    """The rest of details.json. All ranks must call it. A median is not swayed by the warm-up in the first volume."""
    volumes = subset.dataset.volumes
    return {
        "condition": subset.condition,
        "seconds_per_slice": median(result.volumes[volume.name].seconds / volume.slices for volume in volumes),
        "peak_memory_mib": max(distributed.gather(devices.peak_memory_mib(device))),
        "contrasts": {volume.name: volume.header.acquisition for volume in volumes if volume.header.acquisition},
        "people": people.numbered(volumes),
    }


def _pipeline_for(plan: TestPlan, reconstructor: Reconstructor, masking: Masking | None) -> Pipeline:
    """Any bound on the error is calibrated on the validation data, under the same masks."""
    cfg = plan.cfg
    if not cfg.TEST.ERROR_COVERAGE:
        return plan.pipeline
    alike = [each.dataset for each in plan.calibration_sets if each.dataset.masking == masking]
    with cfg.blame("TEST.ERROR_COVERAGE"):
        return calibrated_pipeline(reconstructor, alike, cfg.TEST.ERROR_COVERAGE)


def _kept_scores(subset: EvaluationSet, saved: SavedVolumes) -> dict[str, VolumeScores]:
    """Those of the volumes that a stopped test had finished. The first volume is always made anew, for the picture."""
    volumes = subset.dataset.volumes[1:]
    found = shared_map(saved.finished, volumes)
    kept = {volume.name: values for volume, values in zip(volumes, found, strict=True) if values}
    if kept:
        logger.info("%s: keeping %d volumes of the test that was stopped", subset.name, len(kept))
    return kept


def _own_places(volumes: Sequence[Volume], done: dict[str, VolumeScores]) -> list[int]:
    """This rank's share of the volumes that remain."""
    remaining = [place for place, volume in enumerate(volumes) if volume.name not in done]
    shares = balance([volumes[place].slices for place in remaining], distributed.world_size())
    return [remaining[index] for index in shares[distributed.rank()]]
