"""Fits a trained model to one scan, by self-supervision (zero-shot SSDU; Yaman et al., ICLR 2022)."""

import copy
from dataclasses import replace
from statistics import fmean

import numpy as np
import torch
from tqdm import trange

from recon.datasets.ssdu import HoldOut
from recon.errors import ReconError
from recon.inference import Reconstructor
from recon.losses.criterion import Criterion
from recon.optimizer import build_optimizer
from recon.solver import Objective, Solver
from recon.structures import Sample, Volume, derive_seed

LEARNING_RATE = 2e-4
CHECKED = HoldOut((0.1,), narrowness=0)  # the points that decide when to stop; no step learns from them
TAUGHT = HoldOut((0.1, 0.2), narrowness=0)
CHECKED_SLICES, CHECK_PERIOD, PATIENCE = 4, 5, 4


def adapt(reconstructor: Reconstructor, volume: Volume, steps: int) -> tuple[Reconstructor, int]:
    """A copy of the model at the step that best predicted the held-out samples, and that step, which may be 0."""
    model, dataset, device = (
        copy.deepcopy(reconstructor.model).eval(),
        reconstructor.acquired(volume),
        reconstructor.device,
    )
    if not list(model.parameters()):
        raise ReconError("--adapt needs a model with weights")
    objective = Objective(model, Criterion({}, {"ssdu": 1.0}), reconstructor.precision)
    solver = Solver(objective, build_optimizer(model, "adam", 0.0, 0.0), device, clip_norm=1.0)

    def checked(index: int) -> Sample:
        return CHECKED.split(dataset.evaluation_sample(dataset.volumes[0], index), index)

    @torch.no_grad()
    def error() -> float:
        count = min(CHECKED_SLICES, volume.slices)
        indices = (volume.slices * (2 * part + 1) // (2 * count) for part in range(count))
        return fmean(objective(checked(index).to(device))[0].item() for index in indices)

    best = error(), 0, copy.deepcopy(model.state_dict())
    order = np.random.RandomState(0).permutation(volume.slices).tolist()
    for step in trange(1, steps + 1, desc="adapting", unit="step", leave=False, disable=None):
        sample = checked(order[step % len(order)])
        assert sample.held_out is not None
        sample = TAUGHT.split(replace(sample, mask=sample.mask & ~sample.held_out), derive_seed("adapt", step))
        solver.step([sample], 1, LEARNING_RATE, vote=tuple)
        if step % CHECK_PERIOD == 0 or step == steps:
            if (now := error()) < best[0]:
                best = now, step, copy.deepcopy(model.state_dict())
            elif step - best[1] >= PATIENCE * CHECK_PERIOD:
                break
    model.load_state_dict(best[2])
    return replace(reconstructor, model=model), best[1]
