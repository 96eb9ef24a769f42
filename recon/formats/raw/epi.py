"""Removes the ghost of an EPI scan, whose lines run forwards and backwards in turn.

Gradient delays and eddy currents put a phase between the two directions, which is linear along the readout. Navigators
measure it (Bruder et al., Magn Reson Med 23:311, 1992). The image shows it too, as the phase that leaves the least in
the background (Clare, Proc ISMRM 2003, p. 1041). Where there are both, the image refines what the navigators found.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from recon.formats.raw.lines import Kind, Line, ReadLines
from recon.physics import fftc, ifftc

POOLED_IMAGES = 4  # This many repetitions and echoes of a slice refine its phase together.
FEWEST_TURNS = 6  # of the direction across k-space, in an echo train
TABLE_STEPS = 64  # of the phase, in the search
MOST_DELAY = 8  # in samples. One sample turns the phase once across the image.
SPARSITY = 0.2  # The search sums the pixels' energies to this power, which favours an empty background.
CANCELLED = 0.1  # A pixel that keeps less of the energy of the two directions is background.
VISIBLE = 0.005  # It counts where they have more than this share of their largest energy.
LEAST_BACKGROUND = 0.03  # So much of their energy must fall on background for the image to show its ghost.
ROUNDS = 2  # of finding the background and fitting to it
UNCORRECTED = "is EPI without navigators, and is undersampled or fills its field of view, so its ghost may remain"
Phases = dict[tuple[object, ...], np.ndarray]  # along the readout, for each image that has a ghost


def find_phases(lines: Sequence[Line], read: ReadLines) -> tuple[Phases, tuple[str, ...]]:
    """Takes image lines with their navigators, and what reads them onto the grid. It also returns any warning."""
    phases: Phases = {}
    warnings: tuple[str, ...] = ()
    for own in _grouped(lines, lambda line: line.slice).values():
        images = _grouped((line for line in own if line.kind == Kind.IMAGE), _image_of)
        trains = {key: group for key, group in images.items() if _is_train(group)}
        if not trains:
            continue

        navigators = _grouped((line for line in own if line.kind == Kind.NAVIGATOR), _image_of)
        measured = {key: _navigator_phase(read(group)) for key, group in navigators.items() if _alternates(group)}
        if measured:  # An image without navigators of its own takes the slice's first.
            first = next(iter(measured.values()))
            phases |= {key: measured.get(key, first) for key in trains}

        # A reference scan speaks for the images only where nothing else does.
        complete = [group for group in trains.values() if _has_no_gaps(group)]
        own_scan = [group for group in complete if not group[0].is_reference]
        chosen = (own_scan if own_scan or measured else complete)[:POOLED_IMAGES]
        pooled = [without_ghosts(read(group), phases) for group in chosen]
        refinement = _image_phase(pooled, is_near=bool(measured)) if pooled else None
        if refinement is not None:
            phases |= {key: phases.get(key, 0) + refinement for key in trains}
        elif not measured:
            warnings = (UNCORRECTED,)
    return phases, warnings


def without_ghosts(lines: Sequence[Line], phases: Phases) -> list[Line]:
    """Of image lines that are on the grid. Their order may change."""
    images = _grouped(lines, _image_of)
    return [line for key, group in images.items() for line in (_turned(group, phases[key]) if key in phases else group)]


def _grouped(lines: Iterable[Line], key: Callable[[Line], Any]) -> dict[Any, list[Line]]:
    groups = defaultdict(list)
    for line in lines:
        groups[key(line)].append(line)
    return groups


def _image_of(line: Line) -> tuple[object, ...]:
    return line.is_reference, line.image


def _alternates(lines: Sequence[Line]) -> bool:
    return len({line.is_reversed for line in lines}) > 1


def _is_train(lines: Sequence[Line]) -> bool:
    """Whether the direction changes often enough across k-space to give a ghost. A few wide bands give none."""
    directions = {line.offset[0]: line.is_reversed for line in lines}
    in_order = [directions[column] for column in sorted(directions)]
    return int(np.count_nonzero(np.diff(in_order))) > FEWEST_TURNS


def _has_no_gaps(lines: Sequence[Line]) -> bool:
    columns = {line.offset[0] for line in lines}
    return len(columns) > max(columns) - min(columns)


def _linear(constant: float, delay: float, rows: int) -> np.ndarray:
    return constant + 2 * np.pi * delay * (np.arange(rows) - rows // 2) / rows


def _turned(lines: Sequence[Line], phase: np.ndarray) -> list[Line]:
    """The reversed lines gain this phase on the others. Each direction goes half of the way."""
    half = np.exp(0.5j * phase).astype(np.complex64)
    factors = np.stack([half if line.is_reversed else half.conj() for line in lines])[:, None]
    turned = fftc(ifftc(np.stack([line.data for line in lines]), (-1,)) * factors, (-1,))
    return [replace(line, data=data) for line, data in zip(lines, turned, strict=True)]


def _navigator_phase(navigators: Sequence[Line]) -> np.ndarray:
    """The linear phase that best takes the reversed navigators to the others."""
    forwards, backwards = (
        ifftc(np.mean([line.data for line in navigators if line.is_reversed == way], 0, complex), (-1,))
        for way in (False, True)
    )
    return _best_linear((forwards * backwards.conj()).sum(0))


def _best_linear(profile: np.ndarray) -> np.ndarray:
    """The linear phase nearest to that of a complex profile, with each point weighted by its modulus."""
    rows = len(profile)
    padded = 256 * rows  # The peak of the spectrum is the delay, which needs no unwrapping.
    delays = np.fft.fftfreq(padded, 1 / rows)
    delay = delays[(np.abs(np.fft.fft(profile, padded)) * (np.abs(delays) < MOST_DELAY)).argmax()]
    constant = np.angle((profile * np.exp(-1j * _linear(0, delay, rows))).sum())
    return _linear(constant, delay, rows)


def _interference(trains: Sequence[Sequence[Line]]) -> tuple[np.ndarray, np.ndarray]:
    """A and B [row, column], such that the image has the energy A + Re(B exp(iφ)) under the phase φ."""
    columns = [line.offset[0] for train in trains for line in train]
    first = min(columns)
    coils, rows = trains[0][0].data.shape
    shape = (rows, max(columns) - first + 1)
    steady = np.zeros(shape)
    varying = np.zeros(shape, complex)
    for train in trains:
        # The partition nearest to the centre stands for all of a 3-D scan.
        partition = min((line.offset[1] for line in train), key=abs)
        kspace = np.zeros((2, coils, *shape), complex)
        counts = np.zeros(shape[1])
        for line in train:
            if line.offset[1] == partition:
                kspace[int(line.is_reversed), :, :, line.offset[0] - first] += line.data
                counts[line.offset[0] - first] += 1
        forwards, backwards = ifftc(kspace / np.maximum(counts, 1))
        steady += (np.abs(forwards) ** 2 + np.abs(backwards) ** 2).sum(0)
        varying += 2 * (forwards.conj() * backwards).sum(0)
    scale = steady.max() or 1
    return steady / scale, varying / scale


def _image_phase(trains: Sequence[Sequence[Line]], is_near: bool) -> np.ndarray | None:
    """The linear phase that leaves the least in the background, or None if the image has too little of that.

    With `is_near`, the phase is known to be about zero.
    """
    steady, varying = _interference(trains)
    rows = len(steady)

    def energy(phase: np.ndarray) -> np.ndarray:
        return np.maximum(steady + (varying * np.exp(1j * phase)[:, None]).real, 0)

    phase = np.zeros(rows) if is_near else _searched(lambda phase: (energy(phase) ** SPARSITY).sum(1), rows)
    for _ in range(ROUNDS):
        # Where the two directions nearly cancel, there is a ghost and no object.
        is_ghost = (energy(phase) < CANCELLED * steady) & (steady > VISIBLE)
        if steady[is_ghost].sum() < LEAST_BACKGROUND * steady.sum():
            return None
        phase = _best_linear(-(varying * is_ghost).sum(1).conj())
    return phase


def _searched(row_costs: Callable[[np.ndarray], np.ndarray], rows: int) -> np.ndarray:
    """The linear phase on a coarse grid under which the image is sparsest.

    Half a turn more costs the same, and swaps the object with its ghost. No scanner is that far off, so the constant is
    the one within a quarter turn.
    """
    angles = 2 * np.pi * np.arange(TABLE_STEPS) / TABLE_STEPS
    table = np.stack([row_costs(np.full(rows, angle)) for angle in angles], 1)
    constants = np.arange(-TABLE_STEPS // 4, TABLE_STEPS // 4) * angles[1]
    delays = np.linspace(-MOST_DELAY, MOST_DELAY, 40 * MOST_DELAY + 1)
    phases = constants[:, None, None] + delays[:, None] * _linear(0, 1, rows)
    entries = (phases / angles[1]).round().astype(int) % TABLE_STEPS
    costs = table[np.arange(rows), entries].sum(-1)
    best = np.unravel_index(costs.argmin(), costs.shape)
    return _linear(constants.item(best[0]), delays.item(best[1]), rows)
