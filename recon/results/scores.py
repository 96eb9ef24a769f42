"""The scores of a set of volumes: as scores.json, and as a table."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import Any

import torch
from tabulate import tabulate
from torch import Tensor

from recon.datasets.labels.regions import Regions
from recon.hardware.devices import CPU
from recon.metrics.expected import calibration_scores, expected_psnr, mean_contrasts
from recon.metrics.quality import (
    EXTRA_METRICS,
    USUAL_METRICS,
    Metrics,
    Scores,
    by_domain,
    mean_scores,
    score_regions,
    score_slices,
    score_volume,
)
from recon.metrics.tasks import FULLY_SAMPLED, Tally, TaskScorer, tallies
from recon.physics.cropping import cut
from recon.results.caveats import as_text
from recon.structures import Reconstruction
from recon.structures.names import ERROR
from recon.structures.tasks import TASKS

MOST_DECIMALS = 8
EXACT_PSNR = 100  # Above this, as under full sampling, an image differs from its target by rounding alone.


@dataclass(frozen=True)
class VolumeScores:
    """The scores are empty where there is no target, or one that is all zero."""

    model: Scores
    acceleration: float
    seconds: float
    zero_filled: Scores = field(default_factory=dict)
    slices: list[Scores] = field(default_factory=list)
    regions: dict[str, list[Scores]] = field(default_factory=dict)  # of the model, and of zero-filling
    error: Scores = field(default_factory=dict)  # what the model expects of itself, and how well that holds
    tasks: dict[str, Tally] = field(default_factory=dict)


def target_of(result: Reconstruction) -> Tensor | None:
    """One that is all zero counts as none."""
    target = result.images.get("target")
    return None if target is None or target.max() <= 0 else target


def scored_part(result: Reconstruction, name: str) -> Tensor:
    return cut(result.images[name], result.scored)


@dataclass(frozen=True)
class Scorer:
    """Validation scores the image alone. A test also scores slices, regions, errors, lesions and the baseline."""

    further: Metrics = field(default_factory=dict)
    is_test: bool = False
    regions: Regions = Regions()
    error_factor: float = 0.0
    tasks: TaskScorer = TaskScorer()
    device: torch.device = CPU  # where the images are compared

    def __call__(self, result: Reconstruction) -> VolumeScores:
        target = target_of(result)
        target = None if target is None else target.to(self.device)
        image = scored_part(result, "image").to(self.device)
        further, on_outputs = by_domain(self.further)
        of_model = {} if target is None else score_volume(image, target, further)
        if of_model and (result.targets or not result.classes):
            of_model |= {
                name: metric.of_outputs(result.outputs, result.targets, len(image))
                for name, metric in on_outputs.items()
            }
        scores = VolumeScores(
            model=of_model,
            tasks=tallies(result),
            acceleration=result.acceleration,
            seconds=result.seconds,
            error=self._of_error(result),
        )
        if target is None or not self.is_test:
            return scores
        zero_filled = scored_part(result, "zero_filled").to(self.device)
        regions = ((name, region.to(self.device)) for name, region in self.regions.of(result))
        by_region = score_regions([image, zero_filled], target, regions)
        return replace(
            scores,
            model=of_model | mean_contrasts(result),
            zero_filled=score_volume(zero_filled, target, further),
            slices=score_slices(image, target, further),
            regions=by_region,
        )

    def _of_error(self, result: Reconstruction) -> Scores:
        """A fully sampled scan expects no error, and so has nothing to score."""
        if ERROR not in result.images or not (error := scored_part(result, ERROR)).any():
            return {}
        image = scored_part(result, "image")
        target = target_of(result) if self.is_test else None
        scores = {} if target is None else calibration_scores(image, error, target, self.error_factor)
        return {"expected_psnr": expected_psnr(image, error), **scores}


def error_gain(volumes: Iterable[VolumeScores]) -> float:
    """The gain on the error under which the expected PSNR is the true one, on average. It is 0 if they tell none."""
    inexact = (each for each in volumes if each.error and each.model and each.model["psnr"] < EXACT_PSNR)
    excesses = [each.error["expected_psnr"] - each.model["psnr"] for each in inexact]
    excesses = list(filter(math.isfinite, excesses))
    return 10 ** (fmean(excesses) / 20) if excesses else 0.0


def _block(scores: dict[str, Scores]) -> dict[str, Any]:
    scored = {name: values for name, values in scores.items() if values}
    return {"mean": mean_scores(scored.values()), "volumes": scored}


def summary(
    volumes: dict[str, VolumeScores], skipped: list[str], scorer: Scorer, caveats: Mapping[str, str]
) -> dict[str, Any]:
    """The content of scores.json."""
    volumes = dict(sorted(volumes.items()))
    rates = {name: scores.acceleration for name, scores in volumes.items()}
    errors = _block({name: scores.error for name, scores in volumes.items()})
    errors |= {"factor": scorer.error_factor} if scorer.error_factor else {}
    tasks = scorer.tasks([scores.tasks for scores in volumes.values()])
    regions = dict.fromkeys(region for scores in volumes.values() for region in scores.regions)
    return {
        **({"caveats": dict(caveats)} if caveats else {}),
        **_block({name: scores.model for name, scores in volumes.items()}),
        "zero_filled": _block({name: scores.zero_filled for name, scores in volumes.items()}),
        "acceleration": {"mean": fmean(rates.values()), "volumes": rates},
        "unscored": [name for name, scores in volumes.items() if not scores.model],
        "skipped": skipped,
        **({"error": errors} if errors["volumes"] else {}),
        **({"regions": {region: _of_region(region, volumes) for region in regions}} if regions else {}),
        **({"tasks": tasks} if tasks else {}),
    }


def means_of(content: dict[str, Any]) -> Scores:
    """All that a summary says of its set as a whole."""
    of_tasks = {metric: x for block in content.get("tasks", {}).values() for metric, x in block["mean"].items()}
    return {**content["mean"], **of_tasks}


def _of_region(region: str, volumes: dict[str, VolumeScores]) -> dict[str, Any]:
    pairs = {name: scores.regions[region] for name, scores in volumes.items() if region in scores.regions}
    return {
        **_block({name: model for name, (model, _) in pairs.items()}),
        "zero_filled": _block({name: zero_filled for name, (_, zero_filled) in pairs.items()}),
    }


def title_of(metric: str) -> str:
    """As a column is headed. A user's own name keeps its letter case."""
    return metric.upper() if metric in (*USUAL_METRICS, *EXTRA_METRICS) else metric


def decimals(metric: str, values: Iterable[float]) -> int:
    """Two for decibels and for large values. Otherwise four, or as many as show two digits of the smallest."""
    sizes = [abs(value) for value in values if value and math.isfinite(value)]
    if metric == "psnr" or min(sizes, default=0) >= 10:
        return 2
    return min(max(4, 1 - math.floor(math.log10(min(sizes, default=1)))), MOST_DECIMALS)


def describe(scores: Scores) -> str:
    usual = [f"{scores['psnr']:.2f} dB, SSIM {scores['ssim']:.4f}"] if "psnr" in scores else []
    others = [f"{name} {value:.4f}" for name, value in scores.items() if name not in USUAL_METRICS]
    return ", ".join(usual + others)


def table(summaries: dict[str, dict[str, Any]], model_name: str, seconds: dict[str, float]) -> str:
    """Each set and each of its regions, beside zero-filling. `seconds` are for one slice."""
    lines: list[tuple[list[str], Scores, str]] = []
    for name, content in summaries.items():
        rates = content["acceleration"]
        count = f"{len(content['volumes'])} of " if content["mean"] and content["unscored"] else ""
        parts = [([name, f"{count}{len(rates['volumes'])}", _achieved(content)], content)]
        for region, block in content.get("regions", {}).items():
            parts.append(([f"  {region}", str(len(block["volumes"])), ""], block))
        for head, block in parts:
            if block["mean"]:
                lines.append(([*head, "zero_filled"], block["zero_filled"]["mean"], ""))
                head = [""] * 3
            lines.append(([*head, model_name], block["mean"], f"{seconds[name]:.3g}" if block is content else ""))

    metrics = dict.fromkeys([*USUAL_METRICS, *(metric for _, scores, _ in lines for metric in scores)])
    digits = {metric: decimals(metric, (scores.get(metric, 0) for _, scores, _ in lines)) for metric in metrics}
    rows = [["set", "volumes", "achieved", "method", *map(title_of, metrics), "s/slice"]]
    for head, scores, time in lines:
        cells = [f"{scores[metric]:.{digits[metric]}f}" if metric in scores else "" for metric in metrics]
        rows.append([*head, *(cells if scores else ["no target", *cells[1:]]), time])
    return _with_caveats(aligned(rows), summaries)


def _with_caveats(table: str, summaries: dict[str, dict[str, Any]]) -> str:
    notes = [f"{name}: {as_text(content['caveats'])}" for name, content in summaries.items() if "caveats" in content]
    return "\n".join([table, *notes])


def _achieved(content: dict[str, Any]) -> str:
    return f"{content['acceleration']['mean']:.2f}x"


def error_table(summaries: dict[str, dict[str, Any]]) -> str:
    """How well `error` is calibrated. It is empty for a model that gives none."""
    columns = {
        "expected PSNR": "{expected_psnr:.2f}",
        "true": "{psnr:.2f}",
        "rank correlation": "{rank_correlation:.2f}",
        "within 1x": "{within_1:.0%}",
        "within 2x": "{within_2:.0%}",
        "bound": "{within_bound:.1%} within {factor:.3g}x",
    }

    def cell(form: str, values: dict[str, Any]) -> str:
        try:
            return form.format(**values)
        except KeyError:  # The set has no target, or no bound.
            return ""

    rows = [["set", "achieved", *columns]]
    for name, content in summaries.items():
        if error := content.get("error"):
            values = content["mean"] | error | error["mean"]
            rows.append([name, _achieved(content), *(cell(form, values) for form in columns.values())])
    return _with_caveats(aligned(rows), summaries) if rows[1:] else ""


def task_table(summaries: dict[str, dict[str, Any]], task: str) -> str:
    """Each set and each class, with the score on the fully sampled image in brackets. It is empty without labels."""
    blocks = {name: content["tasks"][task] for name, content in summaries.items() if task in content.get("tasks", {})}
    metrics = TASKS[task].metrics

    def cells(own: Scores, full: Scores) -> list[str]:
        return [f"{own[m]:.4f}" + (f" ({full[m]:.4f})" if m in full else "") if m in own else "" for m in metrics]

    rows = []
    for name, block in blocks.items():
        full = block.get(FULLY_SAMPLED, {"mean": {}, "classes": {}})
        rows.append([name, str(block["volumes"]), _achieved(summaries[name]), *cells(block["mean"], full["mean"])])
        for label, own in block["classes"].items():
            rows.append([f"  {label}", "", "", *cells(own, full["classes"].get(label, {}))])
    if not rows:
        return ""
    k = next(iter(blocks.values())).get("k")
    head = ["set", "volumes", "achieved", *(metric.replace("_k", f"_{k}") for metric in metrics)]
    return _with_caveats(aligned([head, *rows]), summaries)


def aligned(rows: list[list[str]]) -> str:
    return tabulate(rows, tablefmt="plain", disable_numparse=True, preserve_whitespace=True)
