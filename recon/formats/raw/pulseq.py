"""Labels the lines of a Pulseq scan by its sequence, for the scanner's header knows nothing of what it did."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median_low

import numpy as np

from recon.errors import ReconError
from recon.formats.raw import pulseq_file, pulseq_guess, pulseq_phase, pulseq_times
from recon.formats.raw.lines import Kind, Line, Pose, RawScan, multi_slice_error
from recon.formats.raw.pulseq_file import Played
from recon.formats.raw.pulseq_grid import Grid, NotCartesianError, Segment, grid_of
from recon.formats.raw.pulseq_shots import shots_of
from recon.structures import Stack

SAME_TIME = 2e-5  # Echo times that are nearer, in seconds, belong to one echo.
MOST_ECHOES = 16
SAME_SLICE = 1e-4  # in metres


def by_sequence(raw: RawScan, scan: Path, given: str, signature: str) -> RawScan:
    """`given` is the user's --seq, and `signature` the hash in the scan's header. Either may be empty."""
    path = pulseq_file.find(scan, given, signature)
    raw = raw.in_memory()
    if path is None:
        namesakes = [each for each in pulseq_file.candidates(scan, "") if pulseq_file.is_named_like(each, scan)]
        missing = f"{namesakes[0].name} has another hash" if namesakes else "no .seq beside it has its hash"
        return pulseq_guess.without_sequence(raw, missing)

    played = pulseq_file.play(path, most_samples=sum(line.data.shape[1] for line in raw.lines))
    if played.multiband > 1:
        raise multi_slice_error(played.multiband)
    recording = _Recording.of(raw, played.lengths, path)
    raw.lines.clear()
    starts = np.cumsum([0, *played.lengths])
    is_noise = (_label(played, "NOISE") != 0) | (played.times[starts[:-1]] < played.excitations.min(initial=np.inf))
    noise = [recording.samples[:, starts[adc] : starts[adc + 1]] for adc in np.flatnonzero(is_noise)]
    adcs = np.flatnonzero(~is_noise).tolist()
    try:
        grid = grid_of(played, adcs)
        visits = _numbered(_visits(played, grid, recording))
    except NotCartesianError:
        grid = shots_of(played, adcs)
        visits = _numbered_shots(_visits(played, grid, recording))

    poses = _poses(visits, played, grid)
    slices = {key: index for index, key in enumerate(sorted(poses))}
    passes = [(run, visit) for run in range(recording.runs) for visit in visits if visit.slice in poses]
    lines, mended = pulseq_phase.corrected(
        [_line(visit, recording, run, slices[visit.slice], poses[visit.slice]) for run, visit in passes],
        [played.phases[visit.segment.adc] for _, visit in passes],
    )
    return replace(
        raw,
        lines=lines,
        echoes=1,
        mended=mended,
        matrix=grid.matrix,
        earlier_noise=noise or raw.earlier_noise,
        other_files=(path,),
        times_of=_times(played, [visit for visit in visits if visit.slice == min(poses)]),
    )


def _times(played: Played, visits: list["_Visit"]) -> Callable[[tuple[int, ...]], Stack]:
    spans: dict[tuple[int, ...], list[slice]] = defaultdict(list)
    for visit in visits:
        spans[visit.counters] += [] if visit.is_navigator else [visit.segment.samples]
    times = {counters: pulseq_times.times_of(played, np.r_[tuple(own)]) for counters, own in spans.items() if own}
    return lambda series: times.get(series[1:], Stack())


def _label(played: Played, name: str) -> np.ndarray:
    return np.broadcast_to(played.labels.get(name, 0), played.lengths.shape).astype(int)


@dataclass(frozen=True)
class _Recording:
    """All samples in one row. A scanner may split a long ADC into several lines, and run the sequence several times."""

    samples: np.ndarray  # [coil, sample]
    starts: np.ndarray  # of the scanner's lines
    poses: list[Pose]
    runs: int

    @staticmethod
    def of(raw: RawScan, adc_lengths: np.ndarray, sequence: Path) -> "_Recording":
        """The scanner may have added a noise scan of its own."""
        played_samples = int(adc_lengths.sum())
        without_noise = [line for line in raw.lines if line.kind != Kind.NOISE]
        for lines in (raw.lines, without_noise):
            starts = np.cumsum([0, *(line.data.shape[1] for line in lines)])
            runs, rest = divmod(int(starts[-1]), played_samples)
            keeps_adcs_apart = np.isin(adc_lengths.cumsum(), starts).all()
            if runs and not rest and keeps_adcs_apart and len({len(line.data) for line in lines}) == 1:
                if lines is without_noise:
                    raw.earlier_noise = [line.data for line in raw.of_kind(Kind.NOISE)]
                samples = np.concatenate([line.as_acquired for line in lines], 1)
                return _Recording(samples, starts, [line.pose for line in lines], runs)
        raise ReconError(
            f"holds {starts[-1]:,} samples in {len(lines):,} lines, "
            f"but its sequence {sequence} has {played_samples:,} in {len(adc_lengths):,}"
        )

    def pose_at(self, sample: int) -> Pose:
        return self.poses[int(np.searchsorted(self.starts, sample, "right")) - 1]


@dataclass
class _Visit:
    """A pass along one line of k-space, with all that tells it from other passes along the same line."""

    segment: Segment
    pose: Pose
    shot: int  # its excitation
    echo_time: int  # in units of SAME_TIME
    slice: tuple[float, ...]  # its offset, and whatever else tells the slices apart
    labels: dict[str, int]
    is_navigator: bool
    is_reference: bool
    echo: int = 0
    repetition: int = 0

    @property
    def counters(self) -> tuple[int, ...]:
        """Those of its stack within one run of the sequence."""
        return self.labels["REP"], self.repetition, self.labels["SET"], self.labels["ECO"] + self.echo

    @property
    def stack(self) -> tuple[object, ...]:
        """Within one of these, a line that comes again is another echo or repetition."""
        return self.slice, self.is_reference, *self.labels.values()


def _visits(played: Played, grid: Grid, recording: _Recording) -> list[_Visit]:
    labels = {name: _label(played, name).tolist() for name in ("REP", "SET", "ECO", "PHS", "AVG")}
    is_navigator = _label(played, "NAV") != 0
    is_reference = (_label(played, "REF") != 0) & (_label(played, "IMA") == 0)
    slice_labels = _label(played, "SLC")
    visits = []
    for segment in grid.segments:
        times = played.times[segment.samples]
        order = np.argsort(segment.positions)
        echo = np.interp(0, segment.positions[order], times[order])
        shot = int(np.searchsorted(played.excitations, times[0])) - 1
        pose = recording.pose_at(segment.samples.start)
        offset = round(played.slice_offsets[shot] / SAME_SLICE)
        visits.append(
            _Visit(
                segment=segment,
                pose=pose,
                shot=shot,
                echo_time=round((echo - played.excitations[shot]) / SAME_TIME),
                slice=(offset, *pose.position.round(2).tolist(), int(slice_labels[segment.adc])),
                labels={name: values[segment.adc] for name, values in labels.items()},
                is_navigator=bool(is_navigator[segment.adc]),
                is_reference=bool(is_reference[segment.adc]),
            )
        )
    return visits


def _numbered(visits: list[_Visit]) -> list[_Visit]:
    """Tells echoes and repetitions by how often each line comes, where the labels do not.

    A line that comes at more echo times than most is a navigator at the others. One that comes more often at the same
    echo time was a dummy, or part of a reference scan, at first.
    """
    stacks: dict[object, dict[object, list[int]]] = defaultdict(lambda: defaultdict(list))
    for index, visit in enumerate(visits):
        if not visit.is_navigator:
            stacks[visit.stack][visit.segment.offset].append(index)

    surplus = set()
    for by_line in stacks.values():
        lines = [_by_echo_time(visits, indices) for indices in by_line.values()]
        echo_count = median_low(map(len, lines))
        repetition_count = median_low(len(echo) for line in lines for echo in line)
        for line in lines:
            ranked = sorted(line, key=lambda echo: max(_steps_around(visits, index) for index in echo))
            for index in (index for echo in ranked[:-echo_count] for index in echo):
                visits[index].is_navigator = True
            for number, echo in enumerate(echo for echo in line if echo in ranked[-echo_count:]):
                in_trains = sorted(echo, key=lambda index: _steps_around(visits, index) > 0)
                surplus |= set(in_trains[:-repetition_count])
                for repetition, index in enumerate(sorted(in_trains[-repetition_count:])):
                    visits[index].echo = number
                    visits[index].repetition = repetition

    # A navigator belongs to the image of its shot.
    by_shot = {visit.shot: visit for visit in reversed(visits) if not visit.is_navigator}
    for visit in visits:
        if visit.is_navigator and (owner := by_shot.get(visit.shot)):
            visit.labels = owner.labels
            visit.repetition = owner.repetition
    return [visit for index, visit in enumerate(visits) if index not in surplus]


def _numbered_shots(visits: list[_Visit]) -> list[_Visit]:
    """A few echo times with as many shots each are echoes. Paths that all come again are repetitions."""
    visits = [visit for visit in visits if not visit.is_navigator]
    echoes = _by_echo_time(visits, list(range(len(visits))))
    if len(echoes) <= MOST_ECHOES and len(set(map(len, echoes))) == 1:
        for number, indices in enumerate(echoes):
            for index in indices:
                visits[index].echo = number

    by_path = defaultdict(list)
    for visit in visits:
        by_path[visit.stack, visit.echo, visit.segment.offset].append(visit)
    if len(set(map(len, by_path.values()))) == 1:
        for same in by_path.values():
            for repetition, visit in enumerate(same):
                visit.repetition = repetition
    return visits


def _by_echo_time(visits: list[_Visit], indices: list[int]) -> list[list[int]]:
    echoes: list[list[int]] = []
    for index in sorted(indices, key=lambda index: visits[index].echo_time):
        if echoes and visits[index].echo_time - visits[echoes[-1][-1]].echo_time <= 1:
            echoes[-1].append(index)
        else:
            echoes.append([index])
    return [sorted(echo) for echo in echoes]


def _steps_around(visits: list[_Visit], index: int) -> int:
    """How many of its two neighbours in its shot lie on other lines. Within an echo train both do."""
    own = visits[index]
    around = visits[max(index - 1, 0) : index + 2]
    return sum(each.shot == own.shot and each.segment.offset != own.segment.offset for each in around)


def _poses(visits: list[_Visit], played: Played, grid: Grid) -> dict[tuple[float, ...], Pose]:
    """The pose of each slice. Its x, y and z gradients are the protocol's readout, phase and normal."""
    poses = {visit.slice: visit.pose for visit in visits if not visit.is_navigator}
    if len({key[1:4] for key in poses}) < len(poses):
        # The scanner knew one position, so the sequence moved the slices. In which direction is not known.
        along_normal = {key: np.array([0, 0, 1000 * SAME_SLICE * key[0]]) for key in poses}
        return {key: Pose(position, axes=None) for key, position in along_normal.items()}

    # Authors number their lines so that the scanner's own image is right. Against the gradient, either may be wrong.
    line_labels = _label(played, "LIN")
    numbered = {visit.segment.offset[0]: line_labels[visit.segment.adc] for visit in visits}
    is_in_doubt = numbered[max(numbered)] < numbered[min(numbered)]
    for key, pose in poses.items():
        axes = None if pose.axes is None or is_in_doubt else pose.axes[list(grid.axes)]
        poses[key] = Pose(pose.position, axes)
    return poses


def _line(visit: _Visit, recording: _Recording, run: int, slice_index: int, pose: Pose) -> Line:
    segment = visit.segment
    start = run * recording.samples.shape[1] // recording.runs
    data = recording.samples[:, start + segment.samples.start : start + segment.samples.stop]
    is_reversed = bool(segment.positions[-1] < segment.positions[0])
    rising = slice(None, None, -1 if is_reversed else 1)
    return Line(
        data=data[:, rising],
        positions=segment.positions[rising],
        offset=segment.offset,
        series=(run, *visit.counters),
        slice=slice_index,
        frame=visit.labels["PHS"],
        pose=pose,
        kind=Kind.NAVIGATOR if visit.is_navigator else Kind.IMAGE,
        is_reference=visit.is_reference,
        is_reversed=is_reversed,
        trajectory=segment.trajectory,
    )
