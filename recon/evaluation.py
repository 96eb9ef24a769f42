"""The test, and the loop that validation shares. Each rank takes whole volumes, and they meet once for each set."""

import uuid
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from statistics import median
from typing import Any

import numpy as np
import torch
from torch import nn
from yacs.config import CfgNode

from recon import checkpoint, distributed, meters
from recon.builders import staleness
from recon.builders.components import build_metrics, build_model, build_pipeline, build_task_scorer
from recon.builders.sets import EvaluationSet, robustness_sets, test_sets
from recon.builders.sources import Source, index_sources
from recon.checkpoint import Checkpoint
from recon.config.node import Config, for_job, resolve_model
from recon.datasets import people
from recon.errors import ReconError, summarise
from recon.files.local import write_text
from recon.inference.named_images import NAMES
from recon.inference.reconstructor import Reconstructor, with_sampler
from recon.job import Job, read_on_main, running, shared_map
from recon.loader import balance
from recon.metrics.quality import directions
from recon.models.base import needs_of
from recon.results import pictures, scores
from recon.results.error_bound import calibrated_factor
from recon.results.saved_volumes import BASELINES, SavedVolumes
from recon.results.scores import Scorer, VolumeScores
from recon.runtime.digests import digest
from recon.runtime.logs import logger, progress_logger
from recon.runtime.progress import progress_bar
from recon.runtime.stopping import Suspended
from recon.structures import Reconstruction, Volume
from recon.weights.loading import bundled_checkpoint, model_from, named_for, read_checkpoint

UNFINISHED = ".test_unfinished"  # This file holds a random name for the test that is under way.


def test(cfg: CfgNode) -> dict[str, dict[str, Any]]:
    """Tests on DATA.TEST, writes to OUTPUT_DIR/test, and returns each set's scores.json by the name of the set."""
    cfg = for_job(cfg)
    with running(cfg) as job:
        cfg, model, source = _trained_model(cfg, job)
        metrics = build_metrics(cfg, job.device)
        pipeline = build_pipeline(cfg)
        splits = ["TEST", "VAL"] if cfg.TEST.ERROR_COVERAGE else ["TEST"]
        sources = index_sources(cfg, splits, pipeline, needs_of(model))
        sets = test_sets(cfg, sources["TEST"], needs_of(model))
        asked = [name.lower() if name.lower() in NAMES else name for name in cfg.TEST.SAVE]
        reconstructor = Reconstructor(
            model=model.to(job.device),
            pipeline=pipeline,
            device=job.device,
            batch_size=cfg.TEST.BATCH_SIZE,
            workers=cfg.DATA_LOADER.NUM_WORKERS,
            stop=job.stop,
            seed=cfg.RNG_SEED,
            keep=(*BASELINES, *asked),
            keeps_outputs=True,
        )
        factors = _error_factors(cfg, reconstructor, sets, sources.get("VAL", []))
        shared_stamp = distributed.on_main(lambda: staleness.stamp_of_test(cfg, model))
        saved_sets = [_saved_volumes(job, each, digest(shared_stamp, factors[each.name]), asked) for each in sets]
        test_name = distributed.on_main(lambda: _begin(cfg, job, saved_sets))

        about_model = _about_model(cfg, model, source, job.device) | {"higher_is_better": directions(metrics)}
        summaries = {}
        seconds: dict[str, Any] = {}
        for subset, saved in zip(sets, saved_sets, strict=True):
            factor = factors[subset.name]
            saved.test_name = test_name
            calibrated = replace(reconstructor, pipeline=replace(pipeline, error_factor=factor))
            scorer = Scorer(
                further=metrics, is_test=True, regions=subset.regions, error_factor=factor, tasks=build_task_scorer(cfg)
            )
            meters.reset_peak_memory(job.device)
            result = eval_epoch(calibrated, subset, scorer, saved)
            details = about_model | _about_set(subset, result, job.device)
            if distributed.is_main():
                saved.save_slices(result.volumes)
                saved.save_learned_masks(with_sampler(subset.dataset, model))
                saved.save_summary(result.summary, details, result.panels, config=cfg.dump())
            summaries[subset.name] = result.summary
            seconds[subset.name] = details["seconds_per_slice"]
        distributed.on_main((job.folder / UNFINISHED).unlink)

        logger.info("Test scores:\n%s", scores.table(summaries, cfg.MODEL.MODEL_NAME, seconds))
        if errors := scores.error_table(summaries):
            logger.info("The model's estimate of its error:\n%s", errors)
        for task in needs_of(model).classes:
            if table := scores.task_table(summaries, task):
                logger.info("Scores of %s, and in brackets on the fully sampled image:\n%s", task, table)
        for name in summaries:
            logger.info("Picture: %s", job.folder / "test" / name / "comparison.png")
        return summaries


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
    return SetResult(summary=scores.summary(done, subset.skipped, scorer), volumes=done, panels=panels)


def _scored(results: Iterable[Reconstruction], scorer: Scorer) -> Iterator[tuple[Reconstruction, VolumeScores]]:
    """Validation scores a volume on the host while the device takes the next. A test, which is timed, takes turns."""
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


def _about_model(cfg: Config, model: nn.Module, source: Checkpoint | None, device: torch.device) -> dict[str, Any]:
    """The part of details.json that all sets share."""
    is_gpu = device.type == "cuda"
    return {
        "model": str(cfg.MODEL.MODEL_NAME),
        "parameters": sum(parameter.numel() for parameter in model.parameters()),
        "weights": staleness.of_weights(model.state_dict()),
        "setting": staleness.stamp_of_setting(cfg, source),
        "seeds": {"training": source.config.get("RNG_SEED") if source else None, "test": cfg.RNG_SEED},
        "device": torch.cuda.get_device_name(device) if is_gpu else f"CPU, {torch.get_num_threads()} thread(s)",
    }


def _about_set(subset: EvaluationSet, result: SetResult, device: torch.device) -> dict[str, Any]:
    """The rest of details.json. All ranks must call it. A median is not swayed by the warm-up in the first volume."""
    volumes = subset.dataset.volumes
    return {
        "condition": subset.condition,
        "seconds_per_slice": median(result.volumes[volume.name].seconds / volume.slices for volume in volumes),
        "peak_memory_mib": max(distributed.gather(meters.peak_memory_mib(device))),
        "contrasts": {volume.name: volume.acquisition for volume in volumes if volume.acquisition},
        "people": people.numbered(volumes),
    }


def _error_factors(
    cfg: Config, reconstructor: Reconstructor, sets: list[EvaluationSet], validation: list[Source]
) -> dict[str, float]:
    """For each set, the factor of `error_bound`. A calibrated one is from clean validation under the same mask."""
    if not cfg.TEST.ERROR_COVERAGE:
        return {subset.name: cfg.TEST.ERROR_FACTOR for subset in sets}
    val_sets = robustness_sets(cfg, validation, needs_of(reconstructor.model))
    val_sets = [each for each in val_sets if each.has_targets and not each.is_degraded]
    factors = {}
    with cfg.blame("TEST.ERROR_COVERAGE"):
        for masking in dict.fromkeys(subset.dataset.masking for subset in sets):
            alike = [each.dataset for each in val_sets if each.dataset.masking == masking]
            factors[masking] = calibrated_factor(reconstructor, alike, cfg.TEST.ERROR_COVERAGE)
    return {subset.name: factors[subset.dataset.masking] for subset in sets}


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


def _trained_model(cfg: Config, job: Job) -> tuple[Config, nn.Module, Checkpoint | None]:
    if not cfg.TEST.CHECKPOINT_FILE_PATH and _has_no_parameters(cfg):
        return *model_from(cfg), None
    source = read_on_main(lambda: _checkpoint_to_test(cfg, job))
    cfg, model = model_from(cfg, source)
    logger.info("Testing %s: %s %s", source.origin, cfg.MODEL.MODEL_NAME, cfg.MODEL.ARGS.to_dict())
    return cfg, model, source


def _has_no_parameters(cfg: Config) -> bool:
    try:
        return not list(build_model(resolve_model(cfg)).parameters())
    except ReconError:  # The options may be meant for a checkpoint's model, and not for the one that the config names.
        return False


def _checkpoint_to_test(cfg: Config, job: Job) -> Checkpoint:
    """The given one, else the run's best, else its last, else the starting weights, else the model's bundled one."""

    def given_in(section: str) -> Checkpoint | None:
        path = cfg[section].CHECKPOINT_FILE_PATH
        with cfg.blame(f"{section}.CHECKPOINT_FILE_PATH"):
            return read_checkpoint(path, cfg[section].CHECKPOINT_TYPE) if path else None

    if given := given_in("TEST"):
        return given
    folder = checkpoint.folder_of(job.folder)
    found = checkpoint.best_or_last(folder) or given_in("TRAIN")
    bundled = bundled_checkpoint(cfg.MODEL.MODEL_NAME)
    # A name with weights of its own gives way to a fine-tuning of them, but not to the run of another model.
    if bundled and (found is None or found.model_name not in ("", named_for(cfg, found).MODEL.MODEL_NAME)):
        return bundled
    if found is None:
        raise ReconError(
            f"no weights to test: {folder} holds no checkpoint; train first, or set TEST.CHECKPOINT_FILE_PATH"
        )
    return found


def _saved_volumes(job: Job, subset: EvaluationSet, shared_stamp: str, asked: list[str]) -> SavedVolumes:
    volumes = subset.dataset.volumes
    own_stamps = shared_map(partial(staleness.stamp_of_volume, subset), volumes)
    by_name = {volume.name: digest(shared_stamp, own) for volume, own in zip(volumes, own_stamps, strict=True)}
    return SavedVolumes(job.folder / "test" / subset.name, subset.dataset, by_name, send=job.mirror.send, asked=asked)


def _begin(cfg: Config, job: Job, sets: list[SavedVolumes]) -> str:
    """Makes way for the results, and saves the config. Returns the name that a kept volume must bear."""
    if others := [f"test/{saved.folder.name}" for saved in sets if saved.holds_another_test()]:
        aside = job.mirror.set_aside(others, "earlier_test")
        logger.warning(
            "%s held a test with other weights, settings, data or code; those results are now in %s",
            summarise(others),
            aside,
        )
    for saved in sets:
        saved.withdraw_scores()
    has_trained = checkpoint.folder_of(job.folder).exists()
    write_text(job.folder / ("config_test.yaml" if has_trained else "config.yaml"), cfg.dump())

    # Only an unfinished test is continued, for a model may rest on code or files that no stamp covers.
    marker = job.folder / UNFINISHED
    if not marker.exists():
        write_text(marker, uuid.uuid4().hex)
    return marker.read_text(encoding="utf-8")
