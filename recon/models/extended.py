"""A model with what a config can add to any: a sampler in front of it, and heads behind it."""

from collections.abc import Callable, Mapping
from dataclasses import replace

from torch import Tensor, nn

from recon.errors import ReconError
from recon.models.wrapper import Wrapper
from recon.physics import Measurement, rss
from recon.physics.algebra import nonzero
from recon.physics.encoding.fourier import PLANE
from recon.registry import Registry
from recon.structures import Estimate
from recon.structures.tasks import TASKS, Classes

SAMPLERS: Registry[Callable[..., nn.Module]] = Registry("sampler")
HEADS: dict[str, Registry[Callable[..., nn.Module]]] = {task: Registry(f"{task} head") for task in TASKS}


class Extended(Wrapper):
    """A task may have no head here, if the model gives its logits itself. The sampler runs before `forward`."""

    def __init__(
        self, wrapped: nn.Module, classes: Classes, heads: Mapping[str, nn.Module], sampler: nn.Module | None = None
    ) -> None:
        super().__init__(wrapped)
        del self.wrapped  # Stored optimisers know the weights by their order, in which the sampler's come first.
        self.sampler = sampler
        self.wrapped = wrapped
        self.heads = nn.ModuleDict(heads)
        needs = self.needs
        losses = {name: weight for task in classes for name, weight in TASKS[task].losses.items()}
        self.needs = replace(
            needs, classes=classes, losses={**losses, **needs.losses}, own_objective=False, shortcuts=False
        )

    def forward(self, y: Measurement) -> Estimate:
        estimate = self.wrapped(y)
        if not self.heads:
            return estimate
        return replace(estimate, outputs={**estimate.outputs, **self.read(y.crop(estimate.magnitude()))})

    def read(self, image: Tensor) -> dict[str, Tensor]:
        """What the heads make of [batch, time, rows, columns] magnitudes, at any scale."""
        planes = _at_unit_brightness(image.flatten(0, 1)[:, None])
        return {task: head(planes).float().unflatten(0, image.shape[:2]) for task, head in self.heads.items()}

    def around(self, model: nn.Module) -> "Extended":
        """The same heads behind another model."""
        return Extended(model, self.needs.classes, dict(self.heads.items()), self.sampler)


def _at_unit_brightness(planes: Tensor) -> Tensor:
    """The brightness is that of `image_scale`, which ignores the empty part of the field of view."""
    unit = planes / nonzero(planes.detach().abs().amax(PLANE, keepdim=True))
    brightness = rss(unit.square().flatten(1)) / nonzero(rss(unit.flatten(1)))
    return unit / nonzero(brightness)[:, None, None, None]


def sampler_of(model: nn.Module) -> nn.Module | None:
    return model.sampler if isinstance(model, Extended) else None


def reconstruction_of(model: nn.Module) -> nn.Module:
    return model.wrapped if isinstance(model, Extended) else model


def check_outputs(estimate: Estimate, y: Measurement, classes: Classes) -> None:
    for task, names in classes.items():
        batch, frames, *plane = y.crop(estimate.iterates[-1][:, 0]).shape
        expected = (batch, frames, len(names), *(plane if TASKS[task].labels_pixels else ()))
        found = tuple(estimate.outputs[task].shape) if task in estimate.outputs else "missing"
        if found != expected:
            raise ReconError(f"Estimate.outputs[{task!r}] is {found}, but must be logits of the shape {expected}")
