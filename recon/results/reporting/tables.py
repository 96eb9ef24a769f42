"""A comparison in words and rounded numbers, for any markup; and all of them unrounded, for a spreadsheet."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from recon.results.reporting.comparison import Comparison, Difference, Row, SetReport
from recon.results.reporting.statistics import LEVEL, least_p
from recon.results.scores import decimals, title_of

ARROWS = {True: " ↑", False: " ↓", None: ""}
MISSING = "–"
ACHIEVED = "Acceleration"  # as the masks achieved it, which a set's name does not tell
PLURALS = {"volume": "volumes", "person": "people"}


@dataclass(frozen=True)
class Cell:
    text: str
    is_best: bool = False


@dataclass(frozen=True)
class Table:
    """All of its strings are plain text."""

    title: str
    caption: str
    head: list[str]
    rows: list[list[Cell]]


def title_for(comparison: Comparison) -> str:
    part = f", {comparison.contrast}" if comparison.contrast else ""
    region = f", within {comparison.region}" if comparison.region else ""
    return comparison.set_name + part + region


def tables_of(report: SetReport, comparison: Comparison, spread: str) -> list[Table]:
    """The scores, any tests, and the scores of any heads. `spread` is volumes or seeds."""
    tests = [_tests(report, comparison)] if comparison.differences else []
    tasks = [_task_scores(report, each) for each in _of_tasks(report) if comparison.is_whole]
    return [_scores(report, comparison, spread), *tests, *tasks]


def _of_tasks(report: SetReport) -> Iterator[Comparison]:
    for task, rows in report.tasks.items():
        yield Comparison(
            set_name=report.name,
            contrast="",
            region="",
            methods=rows,
            zero_filled=None,
            metrics={metric: True for row in rows for metric in row.seeds[0][""]},
            unit="",
            differences=[],
            task=task,
        )


def _task_scores(report: SetReport, comparison: Comparison) -> Table:
    return Table(
        title=f"{comparison.set_name}: {comparison.task}",
        caption=_caption(
            report, ["Counted over the whole set. Mean ± standard deviation over the seeds. The best is bold."]
        ),
        head=["Method", "Seeds", *(_heading(metric, True) for metric in comparison.metrics), ACHIEVED],
        rows=[
            [
                Cell(row.name),
                Cell(str(len(row.seeds))),
                *(_score_cell(comparison, row, m, "seeds") for m in comparison.metrics),
                _achieved(row),
            ]
            for row in comparison.rows
        ],
    )


def _achieved(row: Row) -> Cell:
    return Cell(MISSING if math.isnan(row.acceleration) else f"{row.acceleration:.2f}x")


def _caption(report: SetReport, sentences: list[str]) -> str:
    return " ".join([*sentences, *(f"Warning: {warning}" for warning in report.warnings)])


def _heading(metric: str, higher_is_better: bool | None = None) -> str:
    return title_of(metric) + (" (dB)" if metric == "psnr" else "") + ARROWS[higher_is_better]


def _digits(comparison: Comparison, metric: str) -> int:
    return decimals(metric, [row.mean(metric) for row in comparison.rows if row.has(metric)])


def _with_spread(value: float, spread: float, form: str) -> str:
    if math.isnan(value):
        return MISSING
    return f"{value:{form}}" + ("" if math.isnan(spread) else f" ± {spread:{form.lstrip('+')}}")


def best_rows(comparison: Comparison, metric: str) -> list[Row]:
    """Those that are best as the table rounds them. There are none in a metric that has no direction."""
    higher_is_better = comparison.metrics[metric]
    digits = _digits(comparison, metric)
    scored = [(round(row.mean(metric), digits), row) for row in comparison.rows if row.has(metric)]
    values = [value for value, _ in scored if not math.isnan(value)]
    if higher_is_better is None or len(values) < 2:
        return []
    best = max(values) if higher_is_better else min(values)
    return [row for value, row in scored if value == best]


def _against_baseline(comparison: Comparison, row: Row, metric: str) -> Difference | None:
    wanted = row.name, comparison.methods[0].name, metric
    found = (each for each in comparison.differences if (each.method, each.reference, each.metric) == wanted)
    return None if row is comparison.zero_filled else next(found, None)


def _score_cell(comparison: Comparison, row: Row, metric: str, spread: str) -> Cell:
    if not row.has(metric):
        return Cell(MISSING)
    text = _with_spread(row.mean(metric), row.deviation(metric, spread), f".{_digits(comparison, metric)}f")
    difference = _against_baseline(comparison, row, metric)
    star = " *" if difference and difference.holm < LEVEL else ""
    return Cell(text + star, is_best=any(row is best for best in best_rows(comparison, metric)))


def _count(number: int | None) -> str:
    if number is None:
        return MISSING
    for size, letter in ((10**6, "M"), (10**3, "k")):
        if number >= size:
            return f"{number / size:.1f} {letter}"
    return str(number)


def _scores(report: SetReport, comparison: Comparison, spread: str) -> Table:
    has_costs = comparison.is_whole and bool(report.devices)
    rows = []
    for row in comparison.rows:
        seeds = MISSING if row is comparison.zero_filled else str(len(row.seeds))
        costs = [_count(row.parameters), _with_spread(row.seconds, math.nan, "#.3g")] if has_costs else []
        scores = [_score_cell(comparison, row, metric, spread) for metric in comparison.metrics]
        rows.append(
            [Cell(row.name), Cell(seeds), Cell(str(len(row.volumes))), *scores, *map(Cell, costs), _achieved(row)]
        )

    sentences = [
        "Mean ± standard deviation over the volumes, each of which is averaged over the seeds."
        if spread == "volumes"
        else "Mean ± standard deviation over the seeds, each of which is averaged over the volumes.",
        "The best is bold.",
    ]
    if any(cell.text.endswith(" *") for row in rows for cell in row[1:]):
        test = f"paired Wilcoxon test over {PLURALS[comparison.unit]}, with Holm's correction"
        sentences.append(f"* differs from {comparison.methods[0].name} at p < {LEVEL} ({test}).")
    if has_costs:
        lead = "Times are on" if len(report.devices) == 1 else "The times cannot be compared, for they are on"
        sentences.append(f"{lead}: {'; '.join(report.devices)}.")
    headings = [_heading(metric, direction) for metric, direction in comparison.metrics.items()]
    return Table(
        title=title_for(comparison),
        caption=_caption(report, sentences),
        head=["Method", "Seeds", "Volumes", *headings, *(["Parameters", "s / slice"] if has_costs else []), ACHIEVED],
        rows=rows,
    )


def _p_cell(difference: Difference | None) -> Cell:
    if difference is None or math.isnan(difference.holm):
        return Cell(MISSING)
    return Cell(f"p = {difference.holm:.2g}", is_best=difference.holm < LEVEL)


def _tests(report: SetReport, comparison: Comparison) -> Table:
    by_pair: dict[tuple[str, str], dict[str, Difference]] = {}
    for each in comparison.differences:
        by_pair.setdefault((each.method, each.reference), {})[each.metric] = each

    def difference_cell(each: Difference | None) -> Cell:
        form = f"+.{_digits(comparison, each.metric)}f" if each else ""
        return Cell(_with_spread(each.mean, each.half_interval, form) if each else MISSING)

    rows = []
    for (method, reference), by_metric in by_pair.items():
        found = [by_metric.get(metric) for metric in comparison.metrics]
        units = max(each.units for each in by_metric.values())
        rows.append([Cell(f"{method} − {reference}"), Cell(str(units)), *map(difference_cell, found)])
        rows.append([Cell(""), Cell(""), *map(_p_cell, found)])

    unit = comparison.unit
    sentences = [
        "Mean paired difference ± half its 95% confidence interval (Student's t), and below it the p of a two-sided",
        f"Wilcoxon signed-rank test, with Holm's correction within each metric. The unit is the {unit}:",
        "the mean over its seeds." if unit == "volume" else "the mean over their volumes and the seeds.",
    ]
    rates = ", ".join(dict.fromkeys(_achieved(row).text for row in comparison.methods))
    sentences.append(f"The achieved acceleration is {rates}.")
    most_units = max(each.units for each in comparison.differences)
    if least_p(most_units, tests=len(by_pair)) >= LEVEL:
        sentences.append(f"With so few {PLURALS[unit]}, no p can fall below {LEVEL}.")
    return Table(
        title=f"{title_for(comparison)}: paired tests",
        caption=_caption(report, sentences),
        head=["Difference", PLURALS[unit].capitalize(), *map(_heading, comparison.metrics)],
        rows=rows,
    )


def records(reports: Sequence[SetReport]) -> list[list[object]]:
    """A header, and a line for each method and metric, and for each method that it was tested against."""
    lines = [
        line
        for report in reports
        for each in (*report.comparisons, *_of_tasks(report))
        for line in _records(report, each)
    ]
    head = list(lines[0]) if lines else ["set"]
    return [list(head), *([_or_blank(value) for value in line.values()] for line in lines)]


def _records(report: SetReport, comparison: Comparison) -> Iterator[dict[str, object]]:
    for row in comparison.rows:
        for metric in filter(row.has, comparison.metrics):
            tests = [each for each in comparison.differences if (each.method, each.metric) == (row.name, metric)]
            is_method = row is not comparison.zero_filled
            for test in tests if tests and is_method else [None]:
                yield {
                    "set": comparison.set_name,
                    "contrast": comparison.contrast,
                    "region": comparison.region,
                    "task": comparison.task,
                    "method": row.name,
                    "metric": metric,
                    "seeds": len(row.seeds) if is_method else None,
                    "volumes": None if comparison.task else len(row.volumes),
                    "mean": row.mean(metric),
                    "sd_volumes": row.deviation(metric, "volumes"),
                    "sd_seeds": row.deviation(metric, "seeds"),
                    "best": any(row is best for best in best_rows(comparison, metric)),
                    "reference": test and test.reference,
                    "unit": test and comparison.unit,
                    "units": test and test.units,
                    "difference": test and test.mean,
                    "half_interval": test and test.half_interval,
                    "p": test and test.p,
                    "p_holm": test and test.holm,
                    "parameters": row.parameters,
                    "seconds_per_slice": row.seconds,
                    "peak_memory_mib": row.memory_mib,
                    "warnings": " ".join(report.warnings),
                    "acceleration": row.acceleration,
                }


def _or_blank(value: object) -> object:
    return None if isinstance(value, float) and math.isnan(value) else value
