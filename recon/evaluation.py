"""Validation and test. Each rank reconstructs whole volumes on its own, and the ranks meet once for each set."""

import hashlib
import os
import uuid
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn
from yacs.config import CfgNode

from recon import checkpoint, distributed, peer_weights
from recon.build import build_ensemble, build_model
from recon.build_data import EvaluationSet, evaluation_sets, index_sources
from recon.config import Config, adopt, for_job, resolve_model
from recon.errors import ReconError, summarise
from recon.files import storage
from recon.files.local import write_json, write_text
from recon.inference import Reconstructor
from recon.job import Job, running
from recon.loader import balance
from recon.logs import logger, progress_bar, progress_logger
from recon.metrics import scores
from recon.metrics.pictures import panels, save_comparison
from recon.metrics.saved_volumes import SavedVolumes
from recon.metrics.scores import VolumeScores
from recon.models.pretrained import PRETRAINED
from recon.stopping import Suspended

UNFINISHED = ".test_unfinished"


@dataclass(frozen=True)
class SetResult:
    summary: dict[str, Any]  # the content of scores.json
    views: dict[str, np.ndarray]  # of the first volume


def eval_epoch(
    cfg: Config,
    job: Job,
    model: nn.Module,
    subset: EvaluationSet,
    metrics: Sequence[str],
    saved: SavedVolumes | None = None,
) -> SetResult:
    """Scores every volume of a set once, and returns the same on all ranks. A test also saves each volume."""
    volumes = subset.dataset.volumes
    done: dict[str, VolumeScores] = {}
    if saved:  # the first volume is always made anew, for the picture
        earlier = distributed.shared_map(saved.finished, [(volume,) for volume in volumes[1:]])
        done = {volume.name: values for volume, values in zip(volumes[1:], earlier, strict=True) if values}
        if done:
            logger.info("%s: keeping %d volumes of the test that was stopped", subset.name, len(done))
    todo = [place for place, volume in enumerate(volumes) if volume.name not in done]
    shares = balance([volumes[place].slices for place in todo], distributed.world_size())
    places = [todo[index] for index in shares[distributed.rank()]]

    own: dict[str, VolumeScores] = {}
    views: dict[str, np.ndarray] = {}
    workers, images = cfg.DATA_LOADER.NUM_WORKERS, () if saved else cfg.VAL.IMAGES
    reconstructor = Reconstructor(model, job.device, cfg.PRECISION, cfg.TEST.BATCH_SIZE, workers, job.stop, images)
    with (
        closing(reconstructor.volumes(subset.dataset, places)) as results,
        progress_bar(subset.name, len(places), "volume") as bar,
    ):
        for result in results:
            own[result.volume.name] = scores.score(result, with_zero_filled=saved is not None, extra=metrics)
            views = panels(result) if result.volume is volumes[0] else views
            if saved:
                if not saved.finished(result.volume):
                    saved.save(result, own[result.volume.name])
                progress_logger.info("%s: volume %d of %d on rank 0", subset.name, len(own), len(places))
            bar.update()

    for their_scores, their_views in distributed.gather((own, views)):
        done |= their_scores
        views |= their_views
    if len(done) < len(volumes):
        raise Suspended
    return SetResult(scores.summary(done, subset.skipped), views)


def _find_weights(cfg: Config, job: Job) -> tuple[Path, checkpoint.Checkpoint] | None:
    """The given checkpoint, else the run's best, else its last, else the starting weights."""
    if not cfg.TEST.CHECKPOINT_FILE_PATH:
        folder = checkpoint.folder_of(job.folder)
        if found := checkpoint.first_readable([folder / checkpoint.BEST, *checkpoint.history(folder)]):
            return found
    for section in ("TEST", "TRAIN"):
        if given := cfg[section].CHECKPOINT_FILE_PATH:
            with cfg.blame(f"{section}.CHECKPOINT_FILE_PATH"):
                path = storage.local(given)
                return path, peer_weights.load(path, cfg[section].CHECKPOINT_TYPE)
    return None


def _has_no_weights(cfg: Config) -> bool:
    """Whether the config names a model without parameters. Its options may be meant for a checkpoint's model."""
    try:
        return not list(build_model(resolve_model(cfg)).parameters())
    except ReconError:
        return False


def _trained_model(cfg: Config, job: Job) -> tuple[Config, nn.Module]:
    needs_none = not cfg.TEST.CHECKPOINT_FILE_PATH and _has_no_weights(cfg)
    found = None if needs_none else distributed.on_main(lambda: _find_weights(cfg, job))
    is_pretrained = cfg.MODEL.MODEL_NAME == PRETRAINED and not cfg.TEST.CHECKPOINT_FILE_PATH
    if is_pretrained and found and found[1]["cfg"]["MODEL"]["MODEL_NAME"] != PRETRAINED:
        found = None  # the folder holds the run of another model, not a fine-tuning of this one
    cfg = adopt(cfg, found[1]["cfg"], str(found[0])) if found else resolve_model(cfg)
    model = build_model(cfg)
    if found:
        checkpoint.load_weights(model, found[1]["model_state"], found[0])
        logger.info("Testing %s: %s %s", found[0], cfg.MODEL.MODEL_NAME, cfg.to_dict()["MODEL"]["ARGS"])
    elif not needs_none and not is_pretrained:
        raise ReconError(
            f"no weights to test: {checkpoint.folder_of(job.folder)} holds no checkpoint; "
            "train first, or set TEST.CHECKPOINT_FILE_PATH"
        )
    return cfg, build_ensemble(cfg, model.to(job.device))


def _begin(cfg: Config, job: Job, model: nn.Module, sets: list[EvaluationSet]) -> str:
    """Saves the config, withdraws outdated scores, and returns what a saved volume must have been made by."""
    has_trained = checkpoint.folder_of(job.folder).exists()
    write_text(job.folder / ("config_test.yaml" if has_trained else "config.yaml"), cfg.dump())
    for subset in sets:
        (job.folder / "test" / subset.name / "scores.json").unlink(missing_ok=True)
    # Only an unfinished test is continued: after a finished one, the model's code may have been edited.
    if not (job.folder / UNFINISHED).exists():
        write_text(job.folder / UNFINISHED, uuid.uuid4().hex)
    recipe = hashlib.sha256((job.folder / UNFINISHED).read_bytes())
    views = {key: x for key, x in cfg.TEST.items() if key.startswith(("NUM_", "OVERLAP_", "AUGMENT_", "METRICS"))}
    recipe.update(
        repr(
            (
                cfg.MODEL,
                cfg.INPUT,
                cfg.PRECISION,
                cfg.DATA.MAPS,
                cfg.DATA.ARRAY,
                cfg.DATA.READER,
                cfg.DATA.ENSEMBLE_METHOD,
                views,
            )
        ).encode()
    )
    for value in model.state_dict().values():
        if isinstance(value, torch.Tensor):
            recipe.update(value.cpu().contiguous().flatten().view(torch.uint8).numpy().data)
    return recipe.hexdigest()


def _write_results(result: SetResult, saved: SavedVolumes) -> None:
    folder, first, content = saved.folder, next(iter(saved.paths)), result.summary
    notes = {
        "zero_filled": scores.describe(content["zero_filled"]["volumes"].get(first, {})),
        "output": scores.describe(content["volumes"].get(first, {})),
        "mask": f"{content['acceleration']['volumes'][first]:.2f}x",
    }
    save_comparison(folder / "comparison.png", result.views, notes)
    write_json(folder / "scores.json", content)
    if others := sorted(set((folder / "reconstructions").rglob("*.h5")) - set(saved.paths.values())):
        logger.warning("%s also holds %s from an earlier test", folder, summarise(path.name for path in others))


def test(cfg: CfgNode) -> dict[str, dict[str, Any]]:
    """Tests on DATA.TEST, and returns the content of each set's scores.json by the set's name."""
    cfg = for_job(cfg)
    with running(cfg) as job:
        cfg, model = _trained_model(cfg, job)
        sets = evaluation_sets(cfg, "TEST", index_sources(cfg, "TEST")["TEST"], model)
        recipe = distributed.on_main(lambda: _begin(cfg, job, model, sets))
        summaries = {}
        for subset in sets:
            saved = SavedVolumes(job.folder / "test" / subset.name, subset.dataset, recipe, job.mirror.send)
            result = eval_epoch(cfg, job, model, subset, cfg.TEST.METRICS, saved)
            if distributed.is_main():
                _write_results(result, saved)
            summaries[subset.name] = result.summary
        distributed.on_main((job.folder / UNFINISHED).unlink)
        logger.info("Test scores:\n%s", scores.table(summaries, cfg.MODEL.MODEL_NAME))
        for name in summaries:
            logger.info("Picture: %s", os.path.join(job.folder, "test", name, "comparison.png"))
        return summaries


test.__test__ = False  # type: ignore[attr-defined]  # or pytest would collect it wherever it is imported
