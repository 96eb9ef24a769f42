"""Removes the phase that a Pulseq sequence's pulses leave in its lines, where its receiver does not follow them.

Scanners differ in the sign of that phase, and an author may use it to move the image. So the data decides.
"""

from collections import Counter, defaultdict
from dataclasses import replace
from itertools import pairwise

import numpy as np

from recon.formats.raw.lines import Kind, Line
from recon.physics import ifftc

BETTER = 1.1  # A correction must make neighbouring lines agree this many times as well.
SAME = 1e-2  # radians
MOST_PAIRS = 512
TOLD = "the phase of its pulses, which its receiver did not follow, is removed"


def corrected(lines: list[Line], phases: list[float]) -> tuple[list[Line], tuple[str, ...]]:
    """With the phase of each line. It says what it did."""
    first_of_slice: dict[int, float] = {}
    turns = np.array(
        [phase - first_of_slice.setdefault(x.slice, phase) for x, phase in zip(lines, phases, strict=True)]
    )
    pairs = _neighbours(lines)
    if np.abs(np.sin(turns / 2)).max() < SAME or not pairs:
        return lines, ()
    products = np.array([_product(lines[a], lines[b]) for a, b in pairs])
    differences = np.array([turns[a] - turns[b] for a, b in pairs])
    agreement = {sign: np.linalg.norm(np.exp(-1j * sign * differences) @ products) for sign in (0, 1, -1)}
    sign = max((1, -1), key=lambda sign: agreement[sign])
    # Alternating signs move the image by half its size, which changes no agreement, and which nobody wants.
    alternates = np.abs(np.sin(turns)).max() < SAME
    if agreement[sign] <= agreement[0] * (1 / BETTER if alternates else BETTER):
        return lines, ()
    factors = np.exp(-1j * sign * turns).astype(np.complex64)
    return [replace(line, data=line.data * factor) for line, factor in zip(lines, factors, strict=True)], (TOLD,)


def _neighbours(lines: list[Line]) -> list[tuple[int, int]]:
    """Lines of one image and partition that are the commonest step apart. Shots are all neighbours, at the centre."""
    images = defaultdict(list)
    for index, line in enumerate(lines):
        if line.kind == Kind.IMAGE:
            images[line.image, line.offset[1], line.is_reference].append(index)
    central_first = sorted(images, key=lambda key: abs(key[1]))
    pairs = [pair for key in central_first for pair in pairwise(sorted(images[key], key=lambda i: lines[i].offset))]

    def kind(pair: tuple[int, int]) -> tuple[object, ...]:
        a, b = (lines[index] for index in pair)
        return b.offset[0] - a.offset[0], a.data.shape, b.data.shape

    pairs = [pair for pair in pairs if kind(pair)[1] == kind(pair)[2]]
    commonest = Counter(map(kind, pairs)).most_common(1)
    return [pair for pair in pairs if kind(pair) == commonest[0][0]][:MOST_PAIRS]


def _product(a: Line, b: Line) -> np.ndarray:
    """How two lines agree at each place along the readout. Weak lines count as much as strong ones."""
    if a.trajectory is None:
        first, second = (ifftc(line.data.astype(complex), (-1,)) for line in (a, b))
    else:
        first, second = (line.data[:, [np.abs(line.positions).argmin()]].astype(complex) for line in (a, b))
    return (first * second.conj()).sum(0) / (np.linalg.norm(first) * np.linalg.norm(second) or 1)
