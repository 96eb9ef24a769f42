"""Summaries and paired tests of scores. What so few or such values do not define is NaN."""

import math
from collections.abc import Sequence

import numpy as np

LEVEL = 0.05


def mean(values: Sequence[float]) -> float:
    """An infinite PSNR, as of a fully sampled scan, stays infinite."""
    return sum(values) / len(values) if values else math.nan


def _has_spread(values: Sequence[float]) -> bool:
    return len(values) > 1 and bool(np.isfinite(values).all())


def deviation(values: Sequence[float]) -> float:
    """The sample standard deviation."""
    return float(np.std(values, ddof=1)) if _has_spread(values) else math.nan


def half_interval(values: Sequence[float]) -> float:
    """Half the width of the 95% confidence interval of the mean, by Student's t."""
    from scipy import stats  # It is slow to import.

    return float(stats.t.ppf(1 - LEVEL / 2, len(values) - 1) * stats.sem(values)) if _has_spread(values) else math.nan


def wilcoxon(differences: Sequence[float]) -> float:
    """The two-sided p of the signed-rank test."""
    from scipy import stats

    if not _has_spread(differences):
        return math.nan
    return float(stats.wilcoxon(differences).pvalue) if any(differences) else 1.0


def holm(p_values: Sequence[float]) -> list[float]:
    """The adjusted p of each test of a family (Holm, Scand J Stat 6(2), 1979). A NaN is no member."""
    members = sorted((p, place) for place, p in enumerate(p_values) if not math.isnan(p))
    adjusted = [math.nan] * len(p_values)
    highest = 0.0
    for rank, (p, place) in enumerate(members):
        highest = max(highest, (len(members) - rank) * p)
        adjusted[place] = min(highest, 1.0)
    return adjusted


def least_p(units: int, tests: int) -> float:
    """The adjusted p if every unit favours one side in every test."""
    return tests * 2.0 ** (1 - units)
