"""Terms that compare a model's outputs with labels. Each takes both by name, and returns [batch].

A sample without labels has a loss of zero, which still depends on the logits, so that all ranks take the same steps.
"""

from collections.abc import Mapping

import torch
from torch import Tensor
from torch.nn import functional as F

from recon.errors import ReconError
from recon.losses.terms import register
from recon.structures.tasks import CLASSIFICATION, SEGMENTATION, UNKNOWN

Named = Mapping[str, Tensor]
PIXELS = (1, 3, 4)  # the axes of time, rows and columns


def _logits(outputs: Named, task: str) -> Tensor:
    if task not in outputs:
        raise ReconError(f"needs the output {task}; name its classes in MODEL.{task.upper()}.CLASSES")
    return outputs[task].float()


def _pixels(outputs: Named, targets: Named) -> tuple[Tensor, Tensor]:
    """The logits, and the labels in the same shape as bool. An unknown pixel has no class."""
    logits = _logits(outputs, SEGMENTATION)
    labels = targets.get(SEGMENTATION, torch.full_like(logits[:, :, 0], UNKNOWN))
    classes = torch.arange(logits.shape[2], device=logits.device)
    return logits, labels[:, :, None] == classes[:, None, None]


@register("outputs")
def cross_entropy(outputs: Named, targets: Named) -> Tensor:
    """The cross-entropy of `segmentation`, as the mean [batch] over the labelled pixels."""
    logits, labels = _pixels(outputs, targets)
    return -(logits.log_softmax(2) * labels).flatten(1).sum(1) / labels.flatten(1).sum(1).clamp(min=1)


@register("outputs")
def dice(outputs: Named, targets: Named) -> Tensor:
    """1 − the soft Dice score of `segmentation`, as the mean [batch] over the classes that a slice has, but the first.

    If absent classes counted, a rare finding would be best never predicted. `cross_entropy` holds those down.
    """
    logits, labels = _pixels(outputs, targets)
    predicted = logits.softmax(2) * labels.any(2, keepdim=True)
    sizes = labels.sum(PIXELS)
    scores = 2 * (predicted * labels).sum(PIXELS) / (predicted.sum(PIXELS) + sizes).clamp(min=1)
    is_present = sizes[:, 1:] > 0
    return ((1 - scores[:, 1:]) * is_present).sum(1) / is_present.sum(1).clamp(min=1)


@register("outputs")
def class_entropy(outputs: Named, targets: Named) -> Tensor:
    """The binary cross-entropy of `classification`, as the mean [batch] over the classes. A slice may have several."""
    logits = _logits(outputs, CLASSIFICATION)
    if CLASSIFICATION not in targets:
        return 0 * logits.mean((1, 2))
    return F.binary_cross_entropy_with_logits(logits, targets[CLASSIFICATION].float(), reduction="none").mean((1, 2))
