"""Finds spikes. The peak of k-space has a skirt, and those of a periodic object have twins. A spike has neither."""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

VISIBLE = 5e-4  # A spike with this share of a slice's energy draws stripes of about 2% of the image.
FEWEST_NEIGHBOURS = 8  # Among fewer acquired samples, noise alone can stand out.


SKIRT = 16  # samples
ELSEWHERE = 4  # The peak is elsewhere if the skirt there is this many times as strong.


class Test(NamedTuple):
    reach: tuple[int, int]  # This many rows and columns count as around a sample.
    length: int  # A spike may last for this many samples on each side in its own line.
    ratio: float  # It has this many times the energy of all samples around it, and around its twin across the centre.


TESTS = (
    Test(reach=(6, 4), length=2, ratio=25),
    Test(reach=(2, 2), length=1, ratio=50),
)  # The second is near the peak.


def find_spikes(power: np.ndarray) -> np.ndarray:
    """The [count, 2] places in a [readout, phase] plane of energies that stand out alone."""
    places = np.argwhere(power > VISIBLE * power.sum())
    return places[np.any([_stand_out(power, places, test) for test in TESTS], 0)]


def _stand_out(power: np.ndarray, places: np.ndarray, test: Test) -> np.ndarray:
    rows, columns = test.reach
    windows = sliding_window_view(
        np.pad(power, [(rows, rows), (columns, columns)], "wrap"), (2 * rows + 1, 2 * columns + 1)
    )
    around = windows[tuple(places.T)]
    around[:, rows - test.length : rows + test.length + 1, columns] = 0
    own = power[tuple(places.T)]
    neighbours = around.max((1, 2), initial=0)
    is_alone = (own > test.ratio * neighbours) & ((around > 0).sum((1, 2)) >= FEWEST_NEIGHBOURS)

    mirrors = (np.array(power.shape) // 2 * 2 - places) % power.shape
    twins = windows[tuple(mirrors.T)].max((1, 2), initial=0)
    # In a corner or the middle of an edge a sample is its own twin, as the peak is.
    # But the peak's skirt is then elsewhere.
    for index in np.flatnonzero(is_alone & (twins == own)):
        if _skirt_elsewhere(power, places[index]) > ELSEWHERE * neighbours[index]:
            twins[index] = 0
    return is_alone & (own > test.ratio * twins)


def _skirt_elsewhere(power: np.ndarray, place: np.ndarray) -> float:
    """Its level, off the row and the column of that place. A few other spikes do not raise it."""
    others = np.delete(np.delete(power, place[0], 0), place[1], 1)
    return float(np.sort(others, None)[-SKIRT:].min(initial=np.inf))
