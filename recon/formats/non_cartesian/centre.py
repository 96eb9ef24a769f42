"""What the crowded centre of k-space tells of a scan: its gradient delays, and how far its object reaches.

Samples of an object within a box correlate by the sinc of their distance, whatever the object and the coils. So each
guess at the trajectory and the box makes the samples more or less likely, as a Gaussian process. The likeliest wins.
"""

from dataclasses import dataclass, replace
from functools import reduce
from itertools import product

import numpy as np

MOST_SHOTS = 40
MOST_POINTS = 360  # The work grows by the cube of this.
MOST_RADIUS = 8  # in cycles per field of view, as all distances here
LEAST_STEP = 0.3  # Nearer samples of a shot tell nothing new.
BOXES = (1, 1.25, 1.5, 2)  # in fields of view
NOISE_LEVELS = np.geomspace(1e-6, 1, 25)  # relative to the signal
STRAIGHT = 0.999  # the least cosine between the ends of a spoke and its course
MOST_DELAY = 2
ENTRIES = {2: [[0, 2], [2, 1]], 3: [[0, 3, 4], [3, 1, 5], [4, 5, 2]]}  # of a symmetric matrix, with its diagonal first
WORTHWHILE = 0.1  # A finding must lower the cost by this, which is as much as a tenth less misfit.


@dataclass(frozen=True)
class Centre:
    points: np.ndarray  # [point, component], of which there are two or three
    directions: np.ndarray  # [point, component]: of the readout, if the shots are spokes, and else zero
    samples: np.ndarray  # real [point, 2 × coil]

    @staticmethod
    def of(kspace: np.ndarray, trajectory: np.ndarray, acquired: np.ndarray) -> "Centre":
        """From [coil, shot, sample] data, its [shot, sample, component] trajectory, and its [shot, sample] mask."""
        shots = np.flatnonzero(acquired.any(1))
        shots = shots[np.linspace(0, len(shots) - 1, min(len(shots), MOST_SHOTS)).round().astype(int)]
        path = trajectory[shots].astype(float)
        steps = np.linalg.norm(np.diff(path, axis=1, prepend=np.inf), axis=2).clip(max=LEAST_STEP)
        is_new = np.diff(np.floor(steps.cumsum(1) / LEAST_STEP + 1e-6), prepend=0) > 0
        radius = np.where(acquired[shots] & is_new, np.linalg.norm(path, axis=2), np.inf)
        limit = min(np.sort(radius, None)[:MOST_POINTS][-1], MOST_RADIUS)
        shot, sample = np.nonzero(radius <= limit)

        samples = kspace[:, shots[shot], sample].T.astype(complex)
        samples = samples / (np.abs(samples).max(initial=0) or 1)
        directions = spoke_directions(trajectory, acquired)[shots[shot]]
        return Centre(path[shot, sample], directions, np.hstack([samples.real, samples.imag]))

    def delayed(self, delays: np.ndarray) -> "Centre":
        return replace(self, points=self.points + self.directions @ delays)

    def _correlation(self, box: np.ndarray) -> np.ndarray:
        return reduce(np.multiply, (_sinc_of_distances(side * k) for side, k in zip(box, self.points.T, strict=True)))

    def fit(self, box: np.ndarray) -> tuple[float, float]:
        """The least cost, which is minus the log-likelihood for each point, and the noise level that gives it."""
        values, vectors = np.linalg.eigh(self._correlation(box))
        variances = values.clip(0) + NOISE_LEVELS[:, None]
        misfits = (((vectors.T @ self.samples) ** 2).sum(1) / variances).sum(1)
        costs = np.log(misfits) + np.log(variances).mean(1)
        return float(costs.min()), float(NOISE_LEVELS[costs.argmin()])

    def cost(self, box: np.ndarray, noise: float) -> float:
        """As in `fit`, but faster, at a known noise level."""
        from scipy.linalg import solve_triangular  # It is slow to import.

        lower = np.linalg.cholesky(self._correlation(box) + noise * np.eye(len(self.points)))
        misfit = (solve_triangular(lower, self.samples, lower=True, check_finite=False) ** 2).sum()
        return float(np.log(misfit) + 2 * np.log(lower.diagonal()).mean())


def _sinc_of_distances(k: np.ndarray) -> np.ndarray:
    """The sine of a difference is made of products, which spares a sine for each pair."""
    products = np.outer(np.sin(np.pi * k), np.cos(np.pi * k))
    distances = np.pi * (k[:, None] - k)
    return np.divide(products - products.T, distances, out=np.ones_like(distances), where=np.abs(distances) > 1e-6)


def spoke_directions(trajectory: np.ndarray, acquired: np.ndarray) -> np.ndarray:
    """From [..., shot, sample, component]: the unit vector of each readout, or zeros unless all are spokes."""
    steps = np.diff(trajectory, axis=-2) * (acquired[..., 1:] & acquired[..., :-1])[..., None]
    way = steps.sum(-2)
    length = np.linalg.norm(way, axis=-1, keepdims=True)
    is_straight = length[..., 0] >= STRAIGHT * np.linalg.norm(steps, axis=-1).sum(-1)
    nearest = np.where(acquired, np.linalg.norm(trajectory, axis=-1), np.inf).min(-1)
    are_spokes = (is_straight & (nearest < 2 * MOST_DELAY) | ~acquired.any(-1)).all()
    return way / np.maximum(length, 1e-9) if are_spokes else np.zeros_like(way)


def find_box(centre: Centre) -> np.ndarray:
    """The sides of the smallest box that holds the object."""
    axes = centre.points.shape[1]
    costs = {side: centre.fit(np.full(axes, side))[0] for side in BOXES}
    good_enough = min(costs.values()) + WORTHWHILE
    largest = min(side for side, cost in costs.items() if cost <= good_enough)
    boxes = [np.array(box) for box in product((1, largest), repeat=axes)]
    return next(box for box in boxes if box.min() == largest or centre.fit(box)[0] <= good_enough)


def find_delays(centre: Centre, box: np.ndarray) -> np.ndarray:
    """The symmetric matrix S by which a spoke of the direction n lies S n off (Peters et al., MRM 50:1, 2003)."""
    from scipy.optimize import minimize  # It is slow to import.

    axes = len(box)
    none = np.zeros((axes, axes))

    def matrix(entries: np.ndarray) -> np.ndarray:
        return entries[np.array(ENTRIES[axes])]

    if not centre.directions.any():
        return none
    undelayed, noise = centre.fit(box)
    if noise <= NOISE_LEVELS[0]:  # The shots agree exactly.
        return none
    trials = np.arange(-MOST_DELAY, MOST_DELAY + 0.1, 0.25)
    common = min(trials, key=lambda delay: centre.delayed(delay * np.eye(axes)).cost(box, noise))
    entries = np.pad(np.full(axes, common), (0, axes * (axes - 1) // 2))
    for step in (0.15, 0.03):  # The noise level falls as the delays get better.
        _, noise = centre.delayed(matrix(entries)).fit(box)
        entries = minimize(
            lambda entries, noise=noise: centre.delayed(matrix(entries)).cost(box, noise),
            entries,
            method="Nelder-Mead",
            options={
                "initial_simplex": entries + step * np.eye(len(entries) + 1, len(entries)),
                "xatol": step / 8,
                "fatol": np.inf,
            },
        ).x
    is_worthwhile = centre.delayed(matrix(entries)).fit(box)[0] < undelayed - WORTHWHILE
    return matrix(entries) if is_worthwhile else none
