"""What a test works with: its weights and its sets, checked against each other."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import nn

from recon import checkpoint
from recon.builders import overlap, staleness
from recon.builders.components import build_metrics
from recon.builders.sets import EvaluationSet, robustness_sets, test_sets
from recon.builders.sources import Source, volumes_of
from recon.checkpoint import Checkpoint
from recon.config.keywords import pipeline_of_config
from recon.config.node import Config
from recon.hardware import devices
from recon.inference.named_images import NAMES
from recon.inference.pipeline import with_espirit_for
from recon.job import Job
from recon.metrics.quality import Metrics, directions
from recon.models.base import needs_of
from recon.provenance import contents
from recon.provenance.lineage import Lineage
from recon.runtime.logs import logger
from recon.structures import Pipeline
from recon.structures.names import contrast_name


@dataclass(frozen=True)
class TestSubject:
    cfg: Config  # with what the checkpoint sets
    model: nn.Module
    source: Checkpoint | None
    lineage: Lineage
    indexed: dict[str, list[Source]]  # by split


@dataclass(frozen=True)
class TestPlan:
    cfg: Config
    model: nn.Module
    run: Checkpoint | None  # its checkpoint, if that is of the run in OUTPUT_DIR
    pipeline: Pipeline
    metrics: Metrics
    sets: list[EvaluationSet]
    calibration_sets: list[EvaluationSet]  # that the bound on the error is fitted to
    about_model: dict[str, Any]  # the part of details.json that all sets share

    @property
    def asked_images(self) -> list[str]:
        return _asked_images(self.cfg)


def _asked_images(cfg: Config) -> list[str]:
    return [name.lower() if name.lower() in NAMES else name for name in cfg.TEST.SAVE]


def plan_test(subject: TestSubject, job: Job) -> TestPlan:
    cfg, model, source, lineage = subject.cfg, subject.model, subject.source, subject.lineage
    metrics = build_metrics(cfg, job.device)
    needs = needs_of(model)
    tested, validation = subject.indexed["TEST"], subject.indexed.get("VAL", [])
    is_of_this_run = source and Path(source.origin).parent.resolve() == checkpoint.folder_of(job.folder).resolve()
    run = source if is_of_this_run else None
    for split, sources in subject.indexed.items():
        overlap.refuse(cfg, split, sources, lineage, run)
    overlap.check_calibration(cfg, validation, tested)
    if source:
        logger.info("Testing %s: %s %s", source.origin, cfg.MODEL.MODEL_NAME, cfg.MODEL.ARGS.to_dict())

    val_sets = robustness_sets(cfg, validation, needs) if validation else []
    pipeline = with_espirit_for(pipeline_of_config(cfg), volumes_of(tested + validation))
    pipeline = replace(pipeline, error_gain=_error_gain(cfg, source, tested))
    lesions = {contrast_name(size): True for size in pipeline.giving(_asked_images(cfg)).diameters}
    return TestPlan(
        cfg=cfg,
        model=model,
        run=run,
        pipeline=pipeline,
        metrics=metrics,
        sets=overlap.marked(cfg, "TEST", test_sets(cfg, tested, needs), lineage, calibration=validation),
        calibration_sets=[each for each in val_sets if each.has_targets and not each.is_degraded],
        about_model=_about_model(cfg, model, source, job.device) | {"higher_is_better": directions(metrics) | lesions},
    )


def _error_gain(cfg: Config, source: Checkpoint | None, tested: list[Source]) -> float:
    """An error that was calibrated on the test's own scans would hold too well."""
    if source is None:
        return 0.0
    calibration = source.calibration
    if overlap.has_chosen(cfg, tested, Lineage(chosen_on=calibration.found_on)):
        logger.info("The model's error was calibrated on the test data, so it counts as uncalibrated here")
        return 0.0
    return calibration.gain


def _about_model(cfg: Config, model: nn.Module, source: Checkpoint | None, device: torch.device) -> dict[str, Any]:
    return {
        "model": str(cfg.MODEL.MODEL_NAME),
        "parameters": sum(parameter.numel() for parameter in model.parameters()),
        "weights": contents.of_weights(model.state_dict()),
        "setting": staleness.stamp_of_setting(cfg, source),
        "inputs": staleness.stamp_of_inputs(source),
        "seeds": {"training": source.config.get("RNG_SEED") if source else None, "test": cfg.RNG_SEED},
        "device": devices.name_of(device),
    }
