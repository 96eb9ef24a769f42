"""Takes the labels of a slice wherever its image goes."""

from collections.abc import Callable, Mapping

import torch
from torch import Tensor

from recon.physics import Measurement
from recon.structures.tasks import TASKS


def moved(targets: Mapping[str, Tensor], move: Callable[[Tensor], Tensor]) -> dict[str, Tensor]:
    """A label of a whole slice has no place, and stays."""
    return {name: move(x) if x.ndim > 2 else x for name, x in targets.items()}


def as_seen(targets: Mapping[str, Tensor], y: Measurement) -> dict[str, Tensor]:
    """From the labels of a Sample, on the grid of `y`, to those of an Example."""
    frames = 1 if y.neighbours else y.frames
    kept = moved(targets, y.crop)
    seen = {name: x.long() if TASKS[name].labels_pixels else _classes_in_sight(x) for name, x in kept.items()}
    return {name: x.expand(-1, frames, *x.shape[2:]) for name, x in seen.items()}


def _classes_in_sight(findings: Tensor) -> Tensor:
    """[batch, 1 or time, class], from flags for all but the first class. A finding that was cut away does not count."""
    present = findings.flatten(-2).any(-1).mT if findings.ndim > 2 else findings[:, None]
    return torch.cat([~present.any(-1, keepdim=True), present], -1)
