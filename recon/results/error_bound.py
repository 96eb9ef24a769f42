"""Calibrates a model's `error` on data with targets, so that a multiple of it covers a chosen share of the pixels."""

import math
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from recon import distributed
from recon.datasets.dataset import Dataset
from recon.errors import ReconError
from recon.inference.reconstructor import Reconstructor
from recon.loader import balance
from recon.metrics.expected import factor_for, ratio_quantiles
from recon.results.scores import Scorer, VolumeScores, error_gain, scored_part, target_of
from recon.runtime.logs import logger
from recon.runtime.stopping import Suspended
from recon.structures import Pipeline
from recon.structures.names import ERROR


class Compared(NamedTuple):
    """A volume's error beside its true one."""

    ratios: np.ndarray
    scores: VolumeScores


def calibrated_pipeline(reconstructor: Reconstructor, datasets: Sequence[Dataset], coverage: float) -> Pipeline:
    """With the factor of the bound, and with a gain if the checkpoint has none. It is the same on all ranks."""
    given = reconstructor.pipeline
    needs_gain = not given.error_gain and not given.estimate_error
    pipeline = replace(given.without_probes(), error_gain=1.0 if needs_gain else given.error_gain)
    reconstructor = replace(reconstructor, pipeline=pipeline, keep=("target", ERROR))
    volumes = [volume for dataset in datasets for volume in _compared(reconstructor, dataset) if volume]
    if not volumes:
        raise ReconError("needs validation files with targets that are sampled as the test's are; see DATA.VAL")
    factor = factor_for(coverage, [volume.ratios for volume in volumes])
    if not math.isfinite(factor):
        raise ReconError("cannot be reached, for the model expects no error at too many pixels that have one")
    if needs_gain:
        given = replace(given, error_gain=error_gain(volume.scores for volume in volumes) or 1.0)
        factor /= given.error_gain
    logger.info("On %d validation volumes, %.3g times the error covers %g of the body", len(volumes), factor, coverage)
    return replace(given, error_factor=factor)


def _compared(reconstructor: Reconstructor, dataset: Dataset) -> list[Compared | None]:
    """For each volume. One that is empty or has no error to expect gives None."""
    shares = balance([volume.slices for volume in dataset.volumes], distributed.world_size())
    own: list[Compared | None] = []
    with closing(reconstructor.volumes(dataset, shares[distributed.rank()])) as results:
        for result in results:
            target = target_of(result)
            error = scored_part(result, ERROR)
            if target is None or not error.any():
                own.append(None)
            else:
                own.append(Compared(ratio_quantiles(scored_part(result, "image"), error, target), Scorer()(result)))
    found = [volume for share in distributed.gather(own) for volume in share]
    if len(found) < len(dataset.volumes):
        raise Suspended
    return found
