"""The scores of segmentation and classification. Each volume gives a tally, and a set is scored on all of them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import compress
from statistics import fmean
from typing import Any

import numpy as np
import torch
from torch import Tensor

from recon.metrics.quality import Scores
from recon.structures import Reconstruction
from recon.structures.tasks import CLASSIFICATION, SEGMENTATION, UNKNOWN

FULLY_SAMPLED = "fully_sampled"
Tally = dict[str, Any]  # plain values: `classes`, `model`, and perhaps `fully_sampled`


def tallies(result: Reconstruction) -> dict[str, Tally]:
    """For each task that has labels."""
    found = {}
    for task, labels in result.targets.items():
        count = _confusion if task == SEGMENTATION else _slices
        outputs = {"model": result.outputs, FULLY_SAMPLED: result.fully_sampled_outputs}
        counts = {kind: count(each[task], labels) for kind, each in outputs.items() if task in each}
        found[task] = {"classes": list(result.classes[task]), **counts}
    return found


def _confusion(logits: Tensor, labels: Tensor) -> list[list[int]]:
    """The number of pixels for each [label, prediction]."""
    classes = logits.shape[2]
    pairs = (labels * classes + logits.argmax(2))[labels != UNKNOWN]
    return torch.bincount(pairs, minlength=classes**2).view(classes, classes).tolist()


def _slices(logits: Tensor, labels: Tensor) -> dict[str, list[Any]]:
    """Both are [slice, class]. The frames of a slice count as one."""
    return {
        "probabilities": logits.double().sigmoid().mean(1).tolist(),
        "labels": _pooled(labels.numpy().swapaxes(0, 1), "max").tolist(),
    }


def _pooled(values: np.ndarray, pooling: str) -> np.ndarray:
    """Over the first axis of [..., class]. A whole has the first class only if all its parts have."""
    if pooling == "mean":
        return values.mean(0)
    return np.concatenate([values[..., :1].min(0), values[..., 1:].max(0)], -1)


def overlap_scores(confusion: np.ndarray) -> dict[str, np.ndarray]:
    """For each class. One that is neither labelled nor predicted anywhere has NaN."""
    shared = confusion.diagonal()
    sizes = confusion.sum(0) + confusion.sum(1)
    with np.errstate(invalid="ignore"):
        return {"dice": 2 * shared / sizes, "iou": shared / (sizes - shared)}


def auc(probabilities: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """For each class against the rest, from [case, class]. One that all cases have, or none, has NaN."""
    from scipy.stats import rankdata  # It is slow to import.

    positives = labels.sum(0)
    pairs_in_order = (rankdata(probabilities, axis=0) * labels).sum(0) - positives * (positives + 1) / 2
    with np.errstate(invalid="ignore"):
        return pairs_in_order / (positives * (len(labels) - positives))


def top_k(probabilities: np.ndarray, labels: np.ndarray, k: int) -> float:
    """The share of the cases with a true class among their k likeliest. Ties go as in scikit-learn."""
    likeliest = probabilities.argsort(1, kind="stable")[:, -k:]
    return float(np.take_along_axis(labels, likeliest, 1).any(1).mean())


@dataclass(frozen=True)
class TaskScorer:
    """The fields are the config's LABELS keys, which describe them."""

    top_k: int = 2
    pooling: str = "max"

    def __call__(self, volumes: Sequence[Mapping[str, Tally]]) -> dict[str, Any]:
        """The block `tasks` of scores.json."""
        blocks = {}
        for task, score in ((SEGMENTATION, self._segmentation), (CLASSIFICATION, self._classification)):
            if own := [each[task] for each in volumes if task in each]:
                classes = own[0]["classes"]
                blocks[task] = {"volumes": len(own), **score([each["model"] for each in own], classes)}
                if all(FULLY_SAMPLED in each for each in own):
                    blocks[task][FULLY_SAMPLED] = score([each[FULLY_SAMPLED] for each in own], classes)
        return blocks

    def _segmentation(self, confusions: list[Any], classes: Sequence[str]) -> dict[str, Any]:
        return _block(overlap_scores(np.sum(confusions, 0)), {}, classes)

    def _classification(self, volumes: list[Any], classes: Sequence[str]) -> dict[str, Any]:
        probabilities = [np.array(each["probabilities"]) for each in volumes]
        labels = [np.array(each["labels"]) for each in volumes]
        of_slices = np.concatenate(probabilities), np.concatenate(labels)
        of_volumes = (
            np.stack([_pooled(each, self.pooling) for each in probabilities]),
            np.stack([_pooled(each, "max") for each in labels]),
        )
        accuracies = {
            "top_1": top_k(*of_slices, 1),
            "top_k": top_k(*of_slices, self.top_k),
            "volume_top_1": top_k(*of_volumes, 1),
            "volume_top_k": top_k(*of_volumes, self.top_k),
        }
        return {
            "k": self.top_k,
            **_block({"auc": auc(*of_slices), "volume_auc": auc(*of_volumes)}, accuracies, classes),
        }


def _block(by_class: Mapping[str, np.ndarray], others: Scores, classes: Sequence[str]) -> dict[str, Any]:
    """The means leave out the first class, which is easy and says little. What is not defined is left out too."""
    of_classes = {
        name: {metric: float(values[number]) for metric, values in by_class.items() if not math.isnan(values[number])}
        for number, name in enumerate(classes)
    }
    findings = {
        metric: [of_classes[name][metric] for name in classes[1:] if metric in of_classes[name]] for metric in by_class
    }
    means = {metric: fmean(values) for metric, values in findings.items() if values}
    return {"mean": means | others, "classes": of_classes}


def prediction_rows(volumes: Mapping[str, Mapping[str, Tally]]) -> list[list[object]]:
    """A header, and the labels and the probabilities of each slice. Without any, it is empty."""
    own = {name: each[CLASSIFICATION] for name, each in sorted(volumes.items()) if CLASSIFICATION in each}
    if not own:
        return []
    classes = next(iter(own.values()))["classes"]
    rows: list[list[object]] = [["volume", "slice", "labels", *classes]]
    for name, tally in own.items():
        slices = zip(tally["model"]["labels"], tally["model"]["probabilities"], strict=True)
        for index, (flags, probabilities) in enumerate(slices):
            rows.append([name, index, "; ".join(compress(classes, flags)), *probabilities])
    return rows
