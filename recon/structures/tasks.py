"""The tasks that a model may have beside reconstruction. Its outputs and their labels both go by the task's name."""

from collections.abc import Mapping
from dataclasses import dataclass

SEGMENTATION = "segmentation"
CLASSIFICATION = "classification"
UNKNOWN = -1  # the class of a pixel that nobody has labelled
Classes = Mapping[str, tuple[str, ...]]  # Their names, for each task. The first is the background, or no finding.


@dataclass(frozen=True)
class Task:
    labels_pixels: bool  # Each pixel then has one class. Otherwise, a slice has any number of them.
    losses: Mapping[str, float]  # LOSS.NAMES can give these other weights.
    metrics: tuple[str, ...]  # Higher is better in all. The first chooses the best checkpoint by default.


TASKS = {
    SEGMENTATION: Task(labels_pixels=True, losses={"cross_entropy": 1.0, "dice": 1.0}, metrics=("dice", "iou")),
    CLASSIFICATION: Task(
        labels_pixels=False,
        losses={"class_entropy": 1.0},
        metrics=("auc", "top_1", "top_k", "volume_auc", "volume_top_1", "volume_top_k"),
    ),
}
TASK_METRICS = {metric: name for name, task in TASKS.items() for metric in task.metrics}
