"""Gathers the readouts of a stream into groups that can be reconstructed alone.

A group is a slice or a volume of one repetition, with all its echoes, frames and averages. It is handed on as soon as
it is known to be complete. All that is in doubt waits for the end of the stream.
"""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import numpy as np

from recon.coils.calibration import FEWEST_LINES
from recon.formats.raw import ismrmrd
from recon.formats.raw.ismrmrd_file import table_of
from recon.formats.raw.lines import Kind
from recon.formats.raw.mrd_stream import Readout
from recon.formats.xml_header import XmlHeader

WITHIN_A_GROUP = ("average", "set", "contrast", "phase")
STEPS = ("kspace_encode_step_1", "kspace_encode_step_2")
ENDS_A_SLICE = 1 << 7  # the flag 8
LARGEST_COUNTER = 2**16 - 1
WIDEST_GAP = 4  # Under acceleration, the last partition may lie so far before the header's.
SENT_EARLY = "more lines came for an image that was sent already, so it is sent again; discard the first"
SENT_IN_PART = "more lines came long after their image was sent, so both of its images lack some"

Key = tuple[int, int]  # the counters of the slice and the repetition
Counters = tuple[int, ...]


@dataclass(frozen=True)
class Batch:
    """What is reconstructed at once."""

    readouts: list[Readout]
    name: str
    sent: frozenset[int] = frozenset()  # These repetitions are there only to help the others.
    warnings: tuple[str, ...] = ()

    @property
    def size(self) -> int:
        return sum(readout.size for readout in self.readouts)


@dataclass
class Group:
    readouts: list[Readout] = field(default_factory=list)
    reference: list[Readout] = field(default_factory=list)  # those among them that are for calibration alone
    lines: dict[Counters, set[Counters]] = field(default_factory=lambda: defaultdict(set))  # of each image
    ended: set[Counters] = field(default_factory=set)  # the images that had a flag on their last line
    warning: str = ""


class Gathering:
    def __init__(self, header: XmlHeader, waits: bool) -> None:
        """If it `waits`, the whole scan is one batch."""
        self.noise: list[Readout] = []
        self.size = 0  # in bytes, of all that it holds
        self._header = header
        self._is_whole = self._waits = waits
        self._open: dict[Key, Group] = defaultdict(Group)
        self._last_sent: dict[int, tuple[int, Group]] = {}  # by the slice, with its repetition
        self._sent: set[tuple[Key, Counters]] = set()  # the images, whatever their average
        self._separate_reference: dict[int, list[Readout]] = {}
        self._stated = {name: self._limits(name) for name in WITHIN_A_GROUP}
        self._steps = [self._limits(name.replace("encode", "encoding")) for name in STEPS]

    def add(self, readout: Readout) -> Batch | None:
        """Returns the batch that it completes, if any."""
        self.size += readout.size
        heads = np.array([readout.head])
        is_reference = ismrmrd.are_reference(heads)
        (kind,) = ismrmrd.kinds_of(heads, is_reference)
        if kind == Kind.NOISE:
            self.noise.append(readout)
            return None
        counters = readout.head["idx"]
        key = int(counters["slice"]), int(counters["repetition"])
        image = tuple(int(counters[name]) for name in WITHIN_A_GROUP)
        if kind == Kind.IMAGE:
            self._notice_if_late(key, image)
        group = self._open[key]
        group.readouts.append(readout)
        if is_reference[0]:
            group.reference.append(readout)
        elif kind == Kind.IMAGE:
            group.lines[image].add(_steps_of(readout))
            self._waits |= image in group.ended
        if kind == Kind.IMAGE and group.lines and int(readout.head["flags"]) & ENDS_A_SLICE:
            group.ended.add(image)
        is_ready = kind == Kind.IMAGE and not self._waits and self._is_complete(group, image, readout)
        return self._handed_on(key) if is_ready and self._stands_alone(key) else None

    def rest(self) -> list[Batch]:
        """All that is left at the end, a slice at a time. An earlier repetition may help to calibrate the others."""
        keys = [key for key in sorted(self._open) if self._open[key].lines]
        if self._is_whole:
            return [Batch([x for group in self._open.values() for x in group.readouts], "the scan")] if keys else []
        return [self._rest_of(number) for number in dict.fromkeys(number for number, _ in keys)]

    def _rest_of(self, number: int) -> Batch:
        groups = {repetition: group for (own, repetition), group in sorted(self._open.items()) if own == number}
        warnings = tuple({group.warning: None for group in groups.values() if group.warning})
        readouts = [readout for group in groups.values() for readout in group.readouts]
        if number in self._separate_reference or number not in self._last_sent or self._last_sent[number][0] in groups:
            return Batch(self._with_reference(number, readouts), f"slice {number}", warnings=warnings)
        repetition, earlier = self._last_sent[number]
        return Batch(earlier.readouts + readouts, f"slice {number}", frozenset([repetition]), warnings)

    def _limits(self, name: str) -> range:
        """It is empty if the header states none."""
        low, high = (self._header.count(f"encodingLimits/{name}/{end}") for end in ("minimum", "maximum"))
        return range(0) if high is None else range(low or 0, min(high, LARGEST_COUNTER) + 1)

    def _notice_if_late(self, key: Key, image: Counters) -> None:
        """The flags or the header have misled once, so nothing is sent early from then on."""
        repetition, sent = self._last_sent.get(key[0], (None, Group()))
        is_late = (key, image[1:]) in self._sent
        self._waits |= is_late or repetition == key[1]
        if is_late and repetition == key[1]:
            del self._last_sent[key[0]]
            self._open[key] = replace(sent, readouts=sent.readouts + self._open[key].readouts, warning=SENT_EARLY)
        elif is_late:
            self._open[key].warning = self._open[key].warning or SENT_IN_PART

    def _is_complete(self, group: Group, image: Counters, last: Readout) -> bool:
        lines, partitions = self._steps
        can_be_counted = len(lines) > 1 and not last.head["trajectory_dimensions"]
        count = len(lines) * max(len(partitions), 1) if can_be_counted else None
        if image not in group.ended and len(group.lines.get(image, ())) != count:
            return False
        seen = [{each[axis] for each in group.lines} for axis in range(len(WITHIN_A_GROUP))]
        expected = [own | set(self._stated[name]) for own, name in zip(seen, WITHIN_A_GROUP, strict=True)]
        if len(group.lines) < math.prod(map(len, expected)):
            return False
        if all(len(own) == count for own in group.lines.values()):
            return True
        reach = max(steps[1] for steps in group.lines[max(group.lines)])
        has_last_partition = reach > max(partitions, default=0) - WIDEST_GAP
        return max(group.lines) in group.ended and has_last_partition

    def _stands_alone(self, key: Key) -> bool:
        """Repetitions that take turns with their lines find their coil maps only together."""
        group = self._open[key]
        if len(self._limits("repetition")) == 1:
            return True
        if group.reference or key[0] in self._separate_reference or group.readouts[-1].head["trajectory_dimensions"]:
            return True
        acquired = {line for own in group.lines.values() for line, _ in own}
        return any(acquired.issuperset(range(line, line + FEWEST_LINES)) for line in acquired)

    def _handed_on(self, key: Key) -> Batch:
        number, repetition = key
        group = self._open.pop(key)
        self._sent |= {(key, image[1:]) for image in group.lines}
        if group.reference and self._is_separate(group):
            self._separate_reference[number] = group.reference
        if number in self._last_sent:
            self.size -= sum(readout.size for readout in self._last_sent[number][1].readouts)
        self._last_sent[number] = repetition, group
        name = f"slice {number}" + (f", repetition {repetition}" if repetition else "")
        return Batch(self._with_reference(number, group.readouts), name)

    def _is_separate(self, group: Group) -> bool:
        stated = ismrmrd.IS_SEPARATE.get(self._header.text("parallelImaging/calibrationMode").lower())
        repeats = any(not own.isdisjoint(map(_steps_of, group.reference)) for own in group.lines.values())
        return repeats if stated is None else stated

    def _with_reference(self, number: int, readouts: list[Readout]) -> list[Readout]:
        """A separate reference scan serves the later repetitions too."""
        heads = table_of(readout.head for readout in readouts)
        if ismrmrd.are_reference(heads).any():
            return list(readouts)
        repetition = int(heads["idx"]["repetition"].min())
        return [*_in_repetition(repetition, self._separate_reference.get(number, ())), *readouts]


def _steps_of(readout: Readout) -> Counters:
    return tuple(int(readout.head["idx"][name]) for name in STEPS)


def _in_repetition(repetition: int, readouts: Iterable[Readout]) -> list[Readout]:
    readouts = list(readouts)
    heads = table_of(readout.head for readout in readouts).copy()
    heads["idx"]["repetition"] = repetition
    return [readout._replace(head=head) for readout, head in zip(readouts, heads, strict=True)]
