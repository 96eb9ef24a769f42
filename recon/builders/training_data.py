"""All the data of a training run, checked before its first step."""

from dataclasses import dataclass

from recon.builders import overlap, sets, sources
from recon.builders.sets import EvaluationSet
from recon.checkpoint import Checkpoint
from recon.config.keywords import pipeline_of_config
from recon.config.node import Config
from recon.datasets.dataset import Dataset
from recon.errors import ReconError
from recon.inference.pipeline import with_espirit_for
from recon.provenance.lineage import Lineage, Tokens
from recon.structures import Needs, Pipeline
from recon.structures.tasks import TASK_METRICS


@dataclass(frozen=True)
class TrainingData:
    train_set: Dataset
    val_sets: list[EvaluationSet]
    pipeline: Pipeline
    lineage: Lineage  # with this run's training data
    validated_on: Tokens


def training_data(cfg: Config, needs: Needs, lineage: Lineage, run: Checkpoint | None) -> TrainingData:
    """`lineage` is that of the weights so far. The test's files are checked as well, so that a bad one shows now."""
    pipeline = pipeline_of_config(cfg).for_training()
    held_out = ["VAL", "TEST"] if cfg.TEST.ENABLE else ["VAL"]
    indexed = sources.index_sources(cfg, ["TRAIN", "TRAIN_SUPERVISED", *held_out], pipeline, needs)
    trained_on = indexed["TRAIN"] + indexed["TRAIN_SUPERVISED"]
    lineage = lineage.including(trained_on=overlap.tokens_of(trained_on))
    for split in held_out:
        overlap.refuse(cfg, split, indexed[split], lineage, run)
    val_sets = overlap.marked(cfg, "VAL", sets.evaluation_sets(cfg, "VAL", indexed["VAL"], needs), lineage)
    if cfg.TEST.ENABLE and indexed["TEST"]:
        sets.test_sets(cfg, indexed["TEST"], needs)
        overlap.check_calibration(cfg, indexed["VAL"], indexed["TEST"])
    with cfg.blame("VAL.BEST_METRIC"):
        compares_images = cfg.VAL.BEST_METRIC not in ("auto", "loss", *TASK_METRICS)
        if compares_images and not all(subset.has_targets for subset in val_sets):
            raise ReconError("needs targets, which some validation files lack; use loss")
    sources.check_labels(cfg, indexed, needs)
    return TrainingData(
        train_set=sets.training_set(cfg, indexed, needs, pipeline),
        val_sets=val_sets,
        pipeline=with_espirit_for(pipeline, sources.volumes_of(trained_on + indexed["VAL"])),
        lineage=lineage,
        validated_on=overlap.tokens_of(indexed["VAL"]),
    )
