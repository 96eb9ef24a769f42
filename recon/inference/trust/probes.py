"""The maps that take further reconstructions of a batch, as its pipeline asks for them."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from recon.hardware import devices
from recon.inference.pipeline import estimate_of, predict
from recon.inference.trust.contrast import contrast_kept
from recon.inference.trust.replicas import noise_maps
from recon.models.wrapper import Wrapper
from recon.physics import Measurement
from recon.structures import Estimate, Example, Pipeline, Sample
from recon.structures.names import contrast_name


class Repeatable(Wrapper):
    """Each call draws the random numbers that torch was about to draw when this was made, and uses none of them up."""

    def __init__(self, wrapped: nn.Module, device: torch.device) -> None:
        super().__init__(wrapped)
        self.device = device
        self.states = devices.generator_states(device)

    def forward(self, y: Measurement) -> Estimate:
        later = devices.generator_states(self.device)
        devices.set_generator_states(self.device, self.states)
        estimate = self.wrapped(y)
        devices.set_generator_states(self.device, later)
        return estimate


def probed(
    model: nn.Module, sample: Sample, example: Example, estimate: Estimate, pipeline: Pipeline
) -> dict[str, Tensor]:
    """[batch, time, rows, columns] by name, cropped and at the scale of the data."""
    y = example.y

    def with_samples(other: Measurement) -> Estimate:
        return estimate_of(model, replace(example, y=other), pipeline)

    def image_of(other: Sample) -> Tensor:
        its_example, its_estimate = predict(model, other, pipeline)
        return its_example.y.unscale(its_example.y.crop(its_estimate.magnitude()))

    maps = {contrast_name(size): y.crop(contrast_kept(with_samples, y, estimate, size)) for size in pipeline.diameters}
    if pipeline.noise:
        maps |= noise_maps(image_of, sample, y.unscale(y.crop(estimate.magnitude())), pipeline.replicas)
    return maps
