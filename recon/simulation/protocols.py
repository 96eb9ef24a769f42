"""How scanners and papers sample k-space, drawn at random."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator

from recon.masks.lines import centre_lines
from recon.masks.masking import Masking, default_centre_fraction
from recon.masks.points import offsets
from recon.masks.trajectories import TRAJECTORIES

Size = tuple[int, int]


@dataclass(frozen=True)
class Acquisition:
    mask: np.ndarray  # bool [1 or readout, phase]
    reference: np.ndarray | None = None  # likewise, of a separate calibration scan
    trajectory: np.ndarray | None = None  # [2, 1, shot, sample], in place of the mask


def _drawn(rng: Generator, kind: str, shape: Size, rate: float, fraction: float) -> Acquisition:
    mask, _ = Masking(kind, ((rate, fraction),)).draw(int(rng.integers(2**31)), shape)
    return Acquisition(mask)


def _comb(rng: Generator, width: int, least: int = 2, most: int = 4) -> np.ndarray:
    """Every second, third or fourth line."""
    step = rng.integers(least, most + 1)
    return (np.arange(width)[None] - rng.integers(step)) % step == 0


def _calibration_lines(rng: Generator, width: int) -> np.ndarray:
    """Mostly 24, but not so many that they fill a small matrix."""
    return centre_lines(width, min(rng.choice([12, 16, 24, 24, 24, 32]), round(width * rng.uniform(0.15, 0.4))))


def _one_side(rng: Generator, size: int) -> np.ndarray:
    """From five to seven eighths of an axis."""
    kept = np.arange(size) < size * rng.uniform(0.62, 0.88)
    return kept if rng.uniform() < 0.5 else kept[::-1]


def benchmark_lines(rng: Generator, shape: Size) -> Acquisition:
    """fastMRI's masks, which go well beyond what scanners dare."""
    kind = rng.choice(["equispaced_fraction", "equispaced", "random", "gaussian_1d"], p=[0.6, 0.15, 0.21, 0.04])
    rate = rng.choice([2, 3, 4, 5, 6, 8], p=[0.04, 0.04, 0.36, 0.06, 0.1, 0.4])
    fraction = max(default_centre_fraction(rate) * rng.uniform(0.9, 1.35), 3 / shape[1])
    return _drawn(rng, kind, shape, rate, fraction)


def regular(rng: Generator, shape: Size) -> Acquisition:
    return Acquisition(_comb(rng, shape[1]) | _calibration_lines(rng, shape[1]))


def few_calibration_lines(rng: Generator, shape: Size) -> Acquisition:
    return Acquisition(_comb(rng, shape[1]) | centre_lines(shape[1], int(rng.integers(4, 11))))


def separate_reference(rng: Generator, shape: Size) -> Acquisition:
    return Acquisition(_comb(rng, shape[1]), reference=_calibration_lines(rng, shape[1]))


def partial_fourier(rng: Generator, shape: Size) -> Acquisition:
    lines = _comb(rng, shape[1], least=1, most=3) | _calibration_lines(rng, shape[1])
    return Acquisition(lines & _one_side(rng, shape[1]))


def asymmetric_echo(rng: Generator, shape: Size) -> Acquisition:
    lines = partial_fourier(rng, shape) if rng.uniform() < 0.5 else regular(rng, shape)
    mask = np.ones_like(lines.mask) if rng.uniform() < 0.25 else lines.mask
    return replace(lines, mask=mask & _one_side(rng, shape[0])[:, None])


def lattice(rng: Generator, shape: Size) -> Acquisition:
    """Regular along both axes. Under CAIPI each row is shifted against the last."""
    down, across = rng.permutation(rng.choice([(2, 2), (2, 2), (2, 2), (2, 3), (1, 3), (1, 4), (3, 3), (2, 4)]))
    u, v = offsets(shape)
    shift = rng.integers(across) * (u // down)
    block = _calibration_lines(rng, shape[0]).T & _calibration_lines(rng, shape[1])
    return Acquisition((u % down == 0) & ((v - shift) % across == 0) | block)


def scattered(rng: Generator, shape: Size) -> Acquisition:
    kind = rng.choice(["poisson", "gaussian_2d", "radial"], p=[0.7, 0.15, 0.15])
    return _drawn(rng, kind, shape, rate=rng.choice([4, 8]), fraction=0.04)


def non_cartesian(rng: Generator, shape: Size) -> Acquisition:
    masking = Masking(rng.choice(list(TRAJECTORIES)), ((rng.uniform(1.5, 8), rng.uniform(0.1, 0.25)),))
    trajectory = masking.draw_trajectory(int(rng.integers(2**31)), shape, frames=1)
    return Acquisition(np.ones((trajectory.shape[2], 1), bool), trajectory=trajectory)


Protocol = Callable[[Generator, Size], Acquisition]
SHARES: dict[Protocol, float] = {
    benchmark_lines: 0.56,
    regular: 0.12,
    few_calibration_lines: 0.03,
    separate_reference: 0.04,
    partial_fourier: 0.07,
    asymmetric_echo: 0.03,
    lattice: 0.08,
    scattered: 0.04,
    non_cartesian: 0.03,
}
PLANAR = (lattice, scattered, non_cartesian)  # These make no sense on a band of rows.
