"""Calibrates a model's `error` on data with targets, so that a multiple of it covers a chosen share of the pixels."""

import math
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace

import numpy as np

from recon import distributed
from recon.datasets.dataset import Dataset
from recon.errors import ReconError
from recon.inference.reconstructor import Reconstructor
from recon.loader import balance
from recon.metrics.expected import factor_for, ratio_quantiles
from recon.results.scores import scored_part, target_of
from recon.runtime.logs import logger
from recon.runtime.stopping import Suspended
from recon.structures.names import ERROR


def calibrated_factor(reconstructor: Reconstructor, datasets: Sequence[Dataset], coverage: float) -> float:
    """It is the same on all ranks, and for any number of them."""
    reconstructor = replace(reconstructor, keep=("target", ERROR))
    volumes = [ratios for dataset in datasets for ratios in _ratios(reconstructor, dataset) if ratios is not None]
    if not volumes:
        raise ReconError("needs validation files with targets that are sampled as the test's are; see DATA.VAL")
    factor = factor_for(coverage, volumes)
    if not math.isfinite(factor):
        raise ReconError("cannot be reached, for the model expects no error at too many pixels that have one")
    logger.info("On %d validation volumes, %.3g times the error covers %g of the body", len(volumes), factor, coverage)
    return factor


def _ratios(reconstructor: Reconstructor, dataset: Dataset) -> list[np.ndarray | None]:
    """For each volume. One that is empty or has no error to expect gives None."""
    shares = balance([volume.slices for volume in dataset.volumes], distributed.world_size())
    own: list[np.ndarray | None] = []
    with closing(reconstructor.volumes(dataset, shares[distributed.rank()])) as results:
        for result in results:
            target = target_of(result)
            error = scored_part(result, ERROR)
            image = scored_part(result, "image")
            own.append(None if target is None or not error.any() else ratio_quantiles(image, error, target))
    found = [ratios for share in distributed.gather(own) for ratios in share]
    if len(found) < len(dataset.volumes):
        raise Suspended
    return found
