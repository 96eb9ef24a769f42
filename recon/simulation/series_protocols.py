"""How the frames of a series sample k-space, drawn at random. Masks are bool [time, 1 or readout, phase]."""

from collections.abc import Callable

import numpy as np
from numpy.random import Generator

from recon.masks.lines import centre_lines
from recon.masks.masking import Masking, default_centre_fraction
from recon.simulation import protocols
from recon.simulation.protocols import Acquisition, Size
from recon.simulation.varied import log_uniform


def kt_lattice(rng: Generator, shape: Size, frames: int) -> Acquisition:
    """Every N-th line, moving on from frame to frame by one line or by several."""
    step = int(rng.integers(3, 15))
    shift = 1 if rng.uniform() < 0.6 else rng.choice([n for n in range(1, step) if np.gcd(n, step) == 1])
    lines = np.arange(shape[1]) - shift * np.arange(frames)[:, None, None] - rng.integers(step)
    return Acquisition((lines % step == 0) | centre_lines(shape[1], int(rng.choice([4, 4, 6, 8, 8, 12]))))


def interleaved(rng: Generator, shape: Size, frames: int) -> Acquisition:
    """A lattice without a centre, which only the frames together fill (TSENSE)."""
    step = min(int(rng.integers(2, 7)), frames)
    return Acquisition((np.arange(shape[1]) - np.arange(frames)[:, None, None]) % step == 0)


def variable_density(rng: Generator, shape: Size, frames: int) -> Acquisition:
    width = shape[1]
    centre = centre_lines(width, int(rng.choice([3, 4, 4, 4, 6, 8])))
    count = max(round(width / log_uniform(rng, 4, 16)), centre.sum() + 2)
    distance = np.abs(np.arange(width) - width // 2) / width
    density = np.exp(-((distance / rng.uniform(0.12, 0.4)) ** rng.choice([1, 2]))) + log_uniform(rng, 0.01, 0.3)
    ranks = np.where(centre, np.inf, np.log(density) + rng.gumbel(size=(frames, 1, width)))
    return Acquisition(ranks >= np.sort(ranks)[..., [-count]])


def the_same_lines(rng: Generator, shape: Size, frames: int) -> Acquisition:
    protocol = (protocols.benchmark_lines, protocols.regular, protocols.partial_fourier)[
        rng.choice(3, p=[0.6, 0.3, 0.1])
    ]
    return Acquisition(protocol(rng, shape).mask[None].repeat(frames, 0))


def benchmark_frames(rng: Generator, shape: Size, frames: int) -> Acquisition:
    """The masks of MASK.TYPE, which differ from frame to frame."""
    kind = rng.choice(["kt_uniform", "kt_gaussian", "random", "equispaced_fraction"])
    rate = rng.choice([3, 4, 6, 8, 10])
    masking = Masking(kind, ((rate, max(default_centre_fraction(rate), 4 / shape[1])),), per_frame=True)
    return Acquisition(masking.draw_frames(int(rng.integers(2**31)), shape, frames)[0])


def kt_points(rng: Generator, shape: Size, frames: int) -> Acquisition:
    masking = Masking(rng.choice(["kt_radial", "gaussian_2d"]), ((rng.uniform(4, 12), 0.03),), per_frame=True)
    return Acquisition(masking.draw_frames(int(rng.integers(2**31)), shape, frames)[0])


def turning_shots(rng: Generator, shape: Size, frames: int) -> Acquisition:
    kind = rng.choice(["golden_angle", "uniform_spokes", "spiral_arms"], p=[0.7, 0.15, 0.15])
    masking = Masking(kind, ((rng.uniform(3, 10), rng.uniform(0.1, 0.25)),))
    trajectory = masking.draw_trajectory(int(rng.integers(2**31)), shape, frames)
    return Acquisition(np.ones((1, trajectory.shape[2], 1), bool), trajectory=trajectory)


Protocol = Callable[[Generator, Size, int], Acquisition]
SHARES: dict[Protocol, float] = {
    kt_lattice: 0.23,
    interleaved: 0.04,
    variable_density: 0.32,
    the_same_lines: 0.13,
    benchmark_frames: 0.12,
    kt_points: 0.03,
    turning_shots: 0.13,
}
PLANAR = (kt_points, turning_shots)  # These make no sense on a band of rows.
