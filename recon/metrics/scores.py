"""The scores of a set of volumes: as scores.json, and as a table."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from recon.cropping import cut
from recon.metrics.quality import Scores, mean_scores, score_volume
from recon.structures import Reconstruction


@dataclass(frozen=True)
class VolumeScores:
    """Both scores are empty where there is no target, or one that is all zero."""

    model: Scores
    zero_filled: Scores
    acceleration: float


def score(result: Reconstruction, with_zero_filled: bool, extra: Sequence[str] = ()) -> VolumeScores:
    target = result.images.get("target")

    def score_of(name: str) -> Scores:
        if target is None or target.max() <= 0:
            return {}
        return score_volume(cut(result.images[name], result.scored), target, extra)

    zero_filled = score_of("zero_filled") if with_zero_filled else {}
    return VolumeScores(model=score_of("image"), zero_filled=zero_filled, acceleration=result.acceleration)


def summary(volumes: dict[str, VolumeScores], skipped: list[str]) -> dict[str, Any]:
    """The content of scores.json."""

    def block(scores: dict[str, Scores]) -> dict[str, Any]:
        scored = {name: values for name, values in scores.items() if values}
        return {"mean": mean_scores(scored.values()), "volumes": scored}

    volumes = dict(sorted(volumes.items()))
    rates = {name: scores.acceleration for name, scores in volumes.items()}
    return {
        **block({name: scores.model for name, scores in volumes.items()}),
        "zero_filled": block({name: scores.zero_filled for name, scores in volumes.items()}),
        "acceleration": {"mean": fmean(rates.values()), "volumes": rates},
        "unscored": [name for name, scores in volumes.items() if not scores.model],
        "skipped": skipped,
    }


def describe(scores: Scores) -> str:
    usual = [f"{scores['psnr']:.2f} dB, SSIM {scores['ssim']:.4f}"] if "psnr" in scores else []
    others = [f"{name} {value:.4f}" for name, value in scores.items() if name not in ("ssim", "psnr", "nmse")]
    return ", ".join(usual + others)


def table(summaries: dict[str, dict[str, Any]], model_name: str) -> str:
    rows = [["set", "volumes", "achieved", "method", "SSIM", "PSNR", "NMSE"]]
    for name, content in summaries.items():
        rates = content["acceleration"]
        mean = content["mean"]
        count = f"{len(content['volumes'])} of " if mean and content["unscored"] else ""
        head = [name, f"{count}{len(rates['volumes'])}", f"{rates['mean']:.2f}x"]
        if not mean:
            rows.append([*head, model_name, "no target", "", ""])
            continue
        for method, scores in {"zero_filled": content["zero_filled"]["mean"], model_name: mean}.items():
            rows.append([*head, method, f"{scores['ssim']:.4f}", f"{scores['psnr']:.2f}", f"{scores['nmse']:.4f}"])
            head = [""] * 3
    return aligned(rows)


def aligned(rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
