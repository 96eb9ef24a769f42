"""The methods side by side on one set: on all of it, on each contrast, and in each region."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations
from pathlib import Path

from recon.errors import ReconError, about
from recon.metrics.quality import EXTRA_METRICS, directions
from recon.provenance.people import part_of_name
from recon.results.reporting import statistics
from recon.results.reporting.runs import Block, ByVolume, Method, TestedSet
from recon.results.reporting.statistics import mean

ZERO_FILLED = "zero-filled"
SAME_INPUT = 1e-4  # Runs whose zero-filled images are this close in SSIM had the same masks.


@dataclass(frozen=True)
class Choices:
    """The first method is the baseline."""

    unit: str = "auto"  # volume, person, or auto for the person where all are known
    person_pattern: re.Pattern[str] | None = None
    all_pairs: bool = False


@dataclass(frozen=True)
class Row:
    name: str
    seeds: list[ByVolume]  # They all have the same volumes.
    parameters: int | None = None
    seconds: float = math.nan
    memory_mib: float = math.nan
    acceleration: float = math.nan  # as achieved, on average

    @property
    def volumes(self) -> list[str]:
        return list(self.seeds[0])

    def has(self, metric: str) -> bool:
        return all(metric in scores for seed in self.seeds for scores in seed.values())

    def by_volume(self, metric: str) -> dict[str, float]:
        """Each as the mean over the seeds."""
        return {volume: mean([seed[volume][metric] for seed in self.seeds]) for volume in self.volumes}

    def mean(self, metric: str) -> float:
        return mean(list(self.by_volume(metric).values()))

    def deviation(self, metric: str, over: str) -> float:
        """Over the `volumes`, or over the means of the `seeds`."""
        by_seed = [mean([scores[metric] for scores in seed.values()]) for seed in self.seeds]
        return statistics.deviation(by_seed if over == "seeds" else list(self.by_volume(metric).values()))


@dataclass(frozen=True)
class Difference:
    """One method less another, in one metric."""

    method: str
    reference: str
    metric: str
    units: int
    mean: float
    half_interval: float
    p: float
    holm: float = math.nan


@dataclass(frozen=True)
class Comparison:
    set_name: str
    contrast: str
    region: str
    methods: list[Row]
    zero_filled: Row | None
    metrics: dict[str, bool | None]  # whether higher is better
    unit: str
    differences: list[Difference]
    task: str = ""  # whose scores these are, if not the image's

    @property
    def is_whole(self) -> bool:
        return not self.contrast and not self.region

    @property
    def rows(self) -> list[Row]:
        return [*self.methods, *filter(None, [self.zero_filled])]


@dataclass(frozen=True)
class SetReport:
    name: str
    tests: dict[str, list[TestedSet]]  # of each method that has this set, one for each seed
    comparisons: list[Comparison]  # The first is that of the whole set. There is none without targets.
    warnings: list[str]
    tasks: dict[str, list[Row]] = field(default_factory=dict)  # Their one "volume" is the whole set.

    @property
    def devices(self) -> list[str]:
        return list(dict.fromkeys(t.details.device for seeds in self.tests.values() for t in seeds if t.details.device))


def compare(set_name: str, methods: Sequence[Method], choices: Choices) -> SetReport:
    tests = {method.name: seeds for method in methods if (seeds := method.tests_on(set_name))}
    every = [tested for seeds in tests.values() for tested in seeds]
    volumes = list(dict.fromkeys(volume for tested in every for volume in tested.whole.model))
    if not volumes:
        return SetReport(set_name, tests, comparisons=[], warnings=[])
    with about(set_name):
        unit, unit_of = _units(every, volumes, choices)
    contrast_of = {volume: contrast for tested in every for volume, contrast in tested.details.contrasts.items()}
    known = directions(EXTRA_METRICS) | {m: up for t in every for m, up in t.details.higher_is_better.items()}

    def comparison(contrast: str = "", region: str = "") -> Comparison:
        def block_of(tested: TestedSet) -> Block:
            return tested.regions.get(region, Block({}, {})) if region else tested.whole

        chosen = [volume for volume in volumes if not contrast or contrast_of.get(volume, "unlabelled") == contrast]
        rows = [row for name, seeds in tests.items() if (row := _row(name, seeds, block_of, chosen)).volumes]
        metrics = {m: known.get(m) for row in rows for scores in row.seeds[0].values() for m in scores}
        return Comparison(
            set_name=set_name,
            contrast=contrast,
            region=region,
            methods=rows,
            zero_filled=_zero_filled([block_of(seeds[0]) for seeds in tests.values()], rows),
            metrics=metrics,
            unit=unit,
            differences=[each for metric in metrics for each in _family(rows, metric, unit_of, choices.all_pairs)],
        )

    contrasts = sorted({contrast_of.get(volume, "unlabelled") for volume in volumes})
    regions = dict.fromkeys(region for tested in every for region in tested.regions)
    comparisons = [
        comparison(),
        *(comparison(contrast=contrast) for contrast in contrasts if len(contrasts) > 1),
        *(comparison(region=region) for region in regions),
    ]
    comparisons = [each for each in comparisons if each.methods]
    return SetReport(set_name, tests, comparisons, warnings=list(_warnings(tests)), tasks=_task_rows(tests))


def _task_rows(tests: dict[str, list[TestedSet]]) -> dict[str, list[Row]]:
    rows = defaultdict(list)
    for name, seeds in tests.items():
        for task in seeds[0].tasks:
            rows[task].append(
                Row(
                    name,
                    [{"": tested.tasks[task]} for tested in seeds if task in tested.tasks],
                    acceleration=_acceleration(seeds, seeds[0].volumes),
                )
            )
    return dict(rows)


def _acceleration(seeds: list[TestedSet], volumes: list[str]) -> float:
    return mean([tested.accelerations[name] for tested in seeds for name in volumes if name in tested.accelerations])


def _row(name: str, seeds: list[TestedSet], block_of: Callable[[TestedSet], Block], volumes: list[str]) -> Row:
    scores = [block.model for block in map(block_of, seeds) if block.model] or [{}]
    shared = [volume for volume in volumes if all(volume in seed for seed in scores)]
    details = [tested.details for tested in seeds]
    return Row(
        name=name,
        seeds=[{volume: seed[volume] for volume in shared} for seed in scores],
        parameters=details[0].parameters,
        seconds=mean([each.seconds for each in details if each.seconds is not None]),
        memory_mib=mean([each.memory_mib for each in details if each.memory_mib is not None]),
        acceleration=_acceleration(seeds, shared),
    )


def _zero_filled(blocks: list[Block], rows: list[Row]) -> Row | None:
    """On the baseline's volumes. Another run may add a metric that the baseline was not asked for."""
    scores: ByVolume = {volume: {} for volume in rows[0].volumes} if rows else {}
    for block in reversed(blocks):
        for volume in scores:
            scores[volume] |= block.zero_filled.get(volume, {})
    return Row(ZERO_FILLED, [scores], acceleration=rows[0].acceleration) if any(scores.values()) else None


def _units(tests: list[TestedSet], volumes: list[str], choices: Choices) -> tuple[str, dict[str, str]]:
    """The kind of unit that the tests count, and the unit of each volume."""
    if choices.unit != "volume":
        if choices.person_pattern:
            return "person", {volume: _person_in(volume, choices.person_pattern) for volume in volumes}
        # Each test numbers the people on its own, so one must know them all.
        for people in (tested.details.people for tested in tests):
            if all(volume in people for volume in volumes):
                return "person", people
    if choices.unit == "person":
        raise ReconError("the person of some volumes is not known; give --person-pattern")
    return "volume", {volume: volume for volume in volumes}


def _person_in(volume: str, pattern: re.Pattern[str]) -> str:
    with about(volume):
        return part_of_name(pattern, Path("/", volume)).casefold()


def _family(rows: list[Row], metric: str, unit_of: dict[str, str], all_pairs: bool) -> list[Difference]:
    """The tests of one metric, which are corrected together."""
    pairs = [
        (b, a) for a, b in combinations(rows, 2) if (all_pairs or a is rows[0]) and a.has(metric) and b.has(metric)
    ]
    differences = [_difference(ours, theirs, metric, unit_of) for ours, theirs in pairs]
    adjusted = statistics.holm([each.p for each in differences])
    return [replace(each, holm=p) for each, p in zip(differences, adjusted, strict=True) if each.units]


def _difference(row: Row, reference: Row, metric: str, unit_of: dict[str, str]) -> Difference:
    theirs = reference.by_volume(metric)
    by_unit = defaultdict(list)
    for volume, value in row.by_volume(metric).items():
        if volume in theirs:
            by_unit[unit_of[volume]].append(value - theirs[volume])
    differences = [mean(values) for values in by_unit.values()]
    return Difference(
        method=row.name,
        reference=reference.name,
        metric=metric,
        units=len(differences),
        mean=mean(differences),
        half_interval=statistics.half_interval(differences),
        p=statistics.wilcoxon(differences),
    )


def _warnings(tests: dict[str, list[TestedSet]]) -> Iterator[str]:
    """What makes the comparison unfair."""
    baseline, (first, *_) = next(iter(tests.items()))
    for name, seeds in tests.items():
        subject = f"The seeds of {name}" if name == baseline else f"{name} and {baseline}"
        if any(tested.whole.model.keys() != first.whole.model.keys() for tested in seeds):
            yield f"{subject} were not tested on the same volumes."
        elif not all(_has_the_same_input(tested.whole, first.whole) for tested in seeds):
            yield f"{subject} had other masks, crops or data than each other."
        yield from dict.fromkeys(f"{name}: {caveat}" for tested in seeds for caveat in tested.caveats)


def _has_the_same_input(ours: Block, theirs: Block) -> bool:
    def ssim(block: Block, volume: str) -> float:
        return block.zero_filled[volume].get("ssim", 0.0)

    shared = ours.zero_filled.keys() & theirs.zero_filled.keys()
    return all(abs(ssim(ours, volume) - ssim(theirs, volume)) <= SAME_INPUT for volume in shared)
