"""A Pulseq scan whose sequence is missing: its lines go by their labels, or else in the order of their acquisition."""

from dataclasses import replace

import numpy as np

from recon.errors import ReconError
from recon.formats.raw.lines import Kind, Matrix, RawScan
from recon.formats.raw.readouts import even_positions
from recon.physics import ifftc

ADVICE = "put its .seq beside it, or name that with --seq or DATA.SEQ"
STRONG = 0.2  # A line with this share of the strongest one's energy is near the centre of k-space.
WEAK = 0.02  # One with less is far from it.
MOST_ECHOES = 16


def without_sequence(raw: RawScan, missing: str) -> RawScan:
    """`missing` says why there is no sequence."""
    lines = raw.of_kind(Kind.IMAGE)
    if not lines:
        return raw
    # Without labels, the scanner leaves the line counter at rest, or counts the lines as they come.
    advances = set(np.diff([line.offset[0] for line in lines]).tolist())
    is_labelled = advances not in ({0}, {1})
    if len({line.data.shape for line in lines}) == 1:
        fault = _fault(np.array([line.data for line in lines]), is_labelled)
        if fault:
            raise ReconError(f"is a Pulseq scan without its sequence ({missing}), and {fault}; {ADVICE}")
    order = "in the order of their labels" if is_labelled else "of one slice in linear order"
    raw.mended += (f"is a Pulseq scan without its sequence ({missing}), and its data fits lines {order}; {ADVICE}",)
    if any(line.is_reference for line in lines):
        return raw

    # The sequence is not bound by the protocol, and may leave the centres of its counters unset.
    steps = np.array([line.offset for line in lines])
    if not is_labelled:
        steps[:, 0] = np.arange(len(lines))
    steps -= steps.min(0)
    grid = (max(line.data.shape[1] for line in lines), *(steps.max(0) + 1).tolist())
    offsets = (steps - np.array(grid[1:]) // 2).tolist()
    raw.lines = [line for line in raw.lines if line.kind != Kind.IMAGE] + [
        replace(line, offset=(y, z), positions=even_positions(line.data.shape[1], 0))
        for line, (y, z) in zip(lines, offsets, strict=True)
    ]
    if raw.matrix.grid != grid:
        raw.matrix = Matrix(grid=grid, image=grid, voxel_size=None)
    return raw


def _fault(data: np.ndarray, is_labelled: bool) -> str:
    """What shows that the [line, coil, sample] data is not one pass through Cartesian k-space, if anything does."""
    data = data / (np.abs(data).max() or 1)
    energy = (np.abs(data) ** 2).sum((1, 2))
    if np.sort(energy)[-max(len(energy) // 4, 1) :].sum() < energy.sum() / 2:
        return "its lines are all equally strong, so it is non-Cartesian, not phase-encoded, or only noise"
    if is_labelled or not energy.any():
        return ""

    strong = np.flatnonzero(energy > STRONG * energy.max())
    between = energy[strong[0] : strong[-1] + 1]
    if (between < WEAK * energy.max()).sum() > max(3, len(energy) // 16):
        return "it crosses the centre of k-space several times, so it has segments, slices or repetitions"
    if not len(energy) / 8 <= energy.argmax() <= len(energy) * 7 / 8:
        return "its strongest lines come first or last, so their order is not linear"
    if _alternates(data):
        return "its lines run forwards and backwards in turn, so it is EPI or has bipolar echoes"
    if len(data) >= 1.75 * data.shape[2] or _is_periodic(data):
        return "its lines come in groups, so it has several echoes, slices or averages"
    if _turns_back(data):
        return "each of its lines crosses k-space several times, so it is EPI"
    return ""


def _alternates(data: np.ndarray) -> bool:
    """Whether what each coil sees along the readout is mirrored in every other line."""
    profiles = np.abs(ifftc(data, (-1,)))
    even, odd = (profiles[start::2].sum(0) for start in (0, 1))
    even, odd = (each / (np.linalg.norm(each) or 1) for each in (even, odd))
    mirrored = min(np.linalg.norm(even - np.roll(odd[:, ::-1], shift, 1)) for shift in (0, 1))
    return bool(mirrored < np.linalg.norm(even - odd) / 2)


def _is_periodic(data: np.ndarray) -> bool:
    """Whether the likeness of each line to the next repeats with a period, as it does within and between groups."""
    lines = data.reshape(len(data), -1)
    lines = lines / np.maximum(np.linalg.norm(lines, axis=1, keepdims=True), 1e-30)
    likeness = np.abs((lines[1:] * lines[:-1].conj()).sum(1))
    for period in range(2, min(MOST_ECHOES, len(data) // 16) + 1):
        by_place = likeness[: len(likeness) // period * period].reshape(-1, period)
        changes = by_place - by_place.mean(1, keepdims=True)
        is_consistent = np.abs(np.sign(changes).mean(0)).max() > 0.8
        if len(data) % period == 0 and is_consistent and np.ptp(by_place.mean(0)) > 0.05:
            return True
    return False


def _turns_back(data: np.ndarray) -> bool:
    """Whether the echo lies elsewhere in each line, as when a scanner has cut one long readout into pieces."""
    power = (np.abs(data) ** 2).sum(1)
    strongest = power[power.max(1) >= WEAK * power.max()]
    return bool(np.ptp(strongest.argmax(1)) > data.shape[2] / 4)
