"""Tells apart the lines that have the same counters: averages, echoes, other images, and readouts that are no lines."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace

import numpy as np

from recon.errors import ReconError
from recon.formats.raw.lines import Line, RawScan, ReadLines, in_batches
from recon.options import AUTO

LEAST_AGREEMENT = 0.6  # The mean of true averages keeps at least this share of their energy, at the echo.
STANDS_OUT = 5  # A line whose strongest sample is less than this many times its median holds only noise.
FEWEST_LINES = 16  # Among fewer, the outermost may be as strong as the central one.
ALIKE = 0.7  # Without phase encoding, those two share at least this much of their mean energy.
OPTION = "--repeats or DATA.REPEATS"


def told_apart(raw: RawScan, own: list[Line], choice: str) -> tuple[RawScan, list[Line]]:
    """The scan and the lines of its image, of which only averages still share their counters."""
    if choice == AUTO:
        raw, own = _without_unencoded(raw, own)
    counts = set(Counter(map(_place, own)).values())
    if counts == {1} or choice == "average":
        return raw, own
    if choice == AUTO and _hides_its_echoes(raw, own):
        line = f"its echo counter stays 0, so its {raw.echoes} echoes are told by their order (see {OPTION})"
        echoes = _passes(own, _place_in_average)
        return _renumbered(raw, own, [(*x.series[:-1], echo) for x, echo in zip(own, echoes, strict=True)], line)
    if choice in ("first", "last"):
        kept = {_place(line): line for line in (own if choice == "last" else reversed(own))}
        return _without(raw, own, set(own) - set(kept.values()))
    if choice == AUTO and _averages_agree(own, raw.read):
        return raw, own
    if len(counts) > 1:
        raise ReconError(
            "only some of its lines are repeated, and those cannot be kept apart or do not agree; "
            f"give first, last or average for {OPTION}"
        )
    return _apart(raw, own, is_asked=choice != AUTO)


def _place(line: Line) -> Hashable:
    return line.offset, line.image


def _place_in_average(line: Line) -> Hashable:
    return line.offset, line.image, line.average


def _passes(lines: Sequence[Line], key: Callable[[Line], Hashable]) -> list[int]:
    """For each line, how many with its key came before it."""
    seen: Counter[Hashable] = Counter()
    passes = []
    for place in map(key, lines):
        passes.append(seen[place])
        seen[place] += 1
    return passes


def _without(raw: RawScan, own: list[Line], surplus: set[Line]) -> tuple[RawScan, list[Line]]:
    lines = [line for line in raw.lines if line not in surplus]
    return replace(raw, lines=lines), [line for line in own if line not in surplus]


def _renumbered(raw: RawScan, own: list[Line], series: list[tuple[int, ...]], *told: str) -> tuple[RawScan, list[Line]]:
    new = {line: replace(line, series=each) for line, each in zip(own, series, strict=True)}
    return replace(raw, lines=[new.get(line, line) for line in raw.lines], mended=raw.mended + told), list(new.values())


def _apart(raw: RawScan, own: list[Line], is_asked: bool) -> tuple[RawScan, list[Line]]:
    series = [(number, *line.series) for line, number in zip(own, _passes(own, _place), strict=True)]
    told = f"lines with the same counters disagree, so each pass is a stack of its own (see {OPTION})"
    renumbered, own = _renumbered(raw, own, series, *[] if is_asked else [told])
    return replace(renumbered, times_of=lambda series: raw.times_of(series[1:])), own


def _hides_its_echoes(raw: RawScan, own: list[Line]) -> bool:
    has_one_counter = len({line.series[-1] for line in own}) == 1
    return raw.echoes > 1 and has_one_counter and set(Counter(map(_place_in_average, own)).values()) == {raw.echoes}


def _without_unencoded(raw: RawScan, own: list[Line]) -> tuple[RawScan, list[Line]]:
    """Some sequences follow each line by a navigator that has no flag, as another pass or another echo."""
    groups = defaultdict(list)
    for line, number in zip(own, _passes(own, _place_in_average), strict=True):
        groups[line.series[-1], number].append(line)
    unencoded = [group for group in groups.values() if len(groups) > 1 and _is_unencoded(group, raw.read)]
    if not 0 < len(unencoded) < len(groups):
        return raw, own
    surplus = {line for group in unencoded for line in group}
    told = f"{len(surplus)} readouts without phase encoding are left out (see {OPTION})"
    return _without(replace(raw, mended=(*raw.mended, told)), own, surplus)


def _is_unencoded(group: list[Line], read: ReadLines) -> bool:
    lines = sorted((line for line in group if line.image == group[0].image), key=lambda line: np.hypot(*line.offset))
    if len(lines) < FEWEST_LINES or lines[0].data.shape != lines[-1].data.shape:
        return False
    central, outermost = (line.data.astype(complex).ravel() for line in read([lines[0], lines[-1]]))
    energy = (np.vdot(central, central) + np.vdot(outermost, outermost)).real / 2
    return bool(abs(np.vdot(central, outermost)) > ALIKE * energy)


def _averages_agree(lines: Sequence[Line], read: ReadLines) -> bool:
    """Judged at the strongest sample that was repeated, where noise counts least."""
    counts = Counter(map(_place, lines))
    repeated = [line for line in lines if counts[_place(line)] > 1]
    strongest = max((x for batch in in_batches(repeated) for x in read(batch)), key=lambda x: np.abs(x.data).max())
    moduli = np.abs(strongest.data).max(0)
    if moduli.max() < STANDS_OUT * np.median(moduli):
        return True
    twins = read([x for x in repeated if _place(x) == _place(strongest) and x.data.shape == strongest.data.shape])
    values = np.array([line.data[:, moduli.argmax()] for line in twins], complex)
    return not np.sum(np.abs(values.mean(0)) ** 2) < LEAST_AGREEMENT * np.sum(np.abs(values) ** 2) / len(values)
