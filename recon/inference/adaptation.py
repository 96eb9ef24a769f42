"""Fits a trained model to one scan, by self-supervision (zero-shot SSDU; Yaman et al., ICLR 2022)."""

import copy
from dataclasses import replace
from statistics import fmean

import numpy as np
import torch
from torch import Tensor, nn

from recon.datasets.dataset import Dataset
from recon.datasets.ssdu import HoldOut
from recon.errors import ReconError
from recon.formats.checks.survey import middles
from recon.inference.pipeline import non_finite, predict
from recon.losses.criterion import Criterion
from recon.runtime.digests import derive_seed
from recon.runtime.progress import counted
from recon.runtime.stopping import StopRequest
from recon.structures import Pipeline, Sample, Volume

LEARNING_RATE = 2e-4
CLIP_NORM = 1.0
VALIDATION_POINTS = HoldOut(ratios=(0.1,), narrowness=0)  # These decide when to stop. No step learns from them.
TRAINING_POINTS = HoldOut(ratios=(0.1, 0.2), narrowness=0)  # Each step draws them anew, from the rest.
VALIDATION_SLICES = 4
VALIDATION_PERIOD = 5
PATIENCE = 20  # This many steps without a gain end it.
CRITERION = Criterion(weights={}, held_out_weights={"ssdu": 1.0})


@torch.inference_mode(False)
@torch.enable_grad()
def adapt(
    model: nn.Module,
    dataset: Dataset,
    volume: Volume,
    pipeline: Pipeline,
    device: torch.device,
    stop: StopRequest | None = None,
) -> tuple[nn.Module, int]:
    """A copy of the model at the step that best predicted held-out samples, and that step, which may be 0.

    It sees what the data set's mask leaves of the volume, and no target.
    """
    model = copy.deepcopy(model).eval()
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    if not parameters:
        raise ReconError("adaptation needs a model with weights")
    optimizer = torch.optim.Adam(parameters, LEARNING_RATE)
    in_float32 = replace(pipeline, precision="fp32", shortcuts=())  # In fp16, gradients would need a scaler.

    def validation_sample(index: int) -> Sample:
        return VALIDATION_POINTS.split(dataset.evaluation_sample(volume, index), index, dataset.needs)

    def training_sample(index: int, step: int) -> Sample:
        sample = validation_sample(index)
        assert sample.held_out is not None
        rest = replace(sample, mask=sample.mask & ~sample.held_out)
        return TRAINING_POINTS.split(rest, derive_seed("adapt", step), dataset.needs)

    def loss_of(sample: Sample) -> Tensor:
        example, estimate = predict(model, sample.to(device), in_float32)
        if not example.finite:
            raise non_finite(sample.labels[0], data_is_finite=False, what="the loss")
        return CRITERION(estimate, example).sum()

    @torch.no_grad()
    def validate() -> float:
        indices = middles(volume, min(VALIDATION_SLICES, volume.slices))
        return fmean(loss_of(validation_sample(index)).item() for index in indices)

    best_loss = validate()
    best_step = 0
    best_weights = copy.deepcopy(model.state_dict())
    order = np.random.RandomState(0).permutation(volume.slices).tolist()
    for step in counted(range(1, pipeline.adapt_steps + 1), "adapting", pipeline.adapt_steps, "step"):
        optimizer.zero_grad()
        loss = loss_of(training_sample(order[step % len(order)], step))
        if loss.requires_grad:
            loss.backward()
        nn.utils.clip_grad_norm_(parameters, CLIP_NORM)
        optimizer.step()

        if step % VALIDATION_PERIOD == 0 or step == pipeline.adapt_steps:
            validation_loss = validate()
            if validation_loss < best_loss:  # Weights that have diverged give NaN, which is never less.
                best_loss = validation_loss
                best_step = step
                best_weights = copy.deepcopy(model.state_dict())
        if stop or step - best_step >= PATIENCE:
            break
    model.load_state_dict(best_weights)
    return model, best_step
