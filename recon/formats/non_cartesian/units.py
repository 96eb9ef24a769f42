"""From the units in which a trajectory is given to cycles per field of view."""

import numpy as np

from recon.errors import ReconError

HOW = "say which with --trajectory-units or DATA.TRAJECTORY_UNITS"
EDGE = (0.7, 1.15)  # A trajectory ends within these shares of the edge of its matrix.
WIDEST_STEP = 1.15  # in cycles. Samples that are further apart along a shot would not hold the field of view.
WIDEST_STEP_PER_METRE = 20  # That is a field of view of 5 cm.


def reach_of(trajectory: np.ndarray) -> float:
    """How far [..., component] points go along any axis."""
    if not np.isfinite(trajectory).all() or not trajectory.any():
        raise ReconError("its trajectory is all zero, or holds NaN or infinity")
    return float(np.abs(trajectory).max())


def factors(pixels: np.ndarray, metres: np.ndarray | None) -> dict[str, np.ndarray]:
    """For each unit, what takes the components to cycles across a field of view of this many pixels and metres."""
    known = {"cycles": np.ones(len(pixels)), "normalised": pixels, "radians": pixels / (2 * np.pi)}
    return known if metres is None else known | {"per_metre": metres}


def in_cycles(trajectory: np.ndarray, known: dict[str, np.ndarray], units: str) -> np.ndarray:
    if units not in known:
        raise ReconError("has no field of view to convert its trajectory from 1/m; give --voxel-size")
    return trajectory * known[units]


def told_by_matrix(trajectory: np.ndarray, known: dict[str, np.ndarray], pixels: np.ndarray) -> str:
    """The one unit in which the trajectory ends at the edge of the matrix that a header states."""
    reach = reach_of(trajectory)
    shares = {units: float((2 * np.abs(trajectory) * factor / pixels).max()) for units, factor in known.items()}
    fitting = [units for units, share in shares.items() if EDGE[0] < share < EDGE[1]]
    if not fitting or not all(np.allclose(known[units], known[fitting[0]], 1e-3) for units in fitting):
        found = " or ".join(fitting) or "no known unit"
        raise ReconError(f"its trajectory reaches {reach:.4g}, which fits its matrix in {found}; {HOW}")
    return fitting[0]


def by_spacing(trajectory: np.ndarray) -> tuple[np.ndarray, tuple[str, ...]]:
    """[..., sample, component] points in cycles, where their spacing shows them to be in 1/m, and what it did."""
    steps = np.abs(np.diff(trajectory, axis=-2)).max(-1, initial=0)
    step = float(np.quantile(steps, 0.9)) if steps.size else 0
    if step <= WIDEST_STEP:
        return trajectory, ()
    if step > WIDEST_STEP_PER_METRE:
        raise ReconError(
            f"its trajectory's samples are {step:.3g} apart, so it is not in cycles per field of view; {HOW}"
        )
    return trajectory / step, (
        f"its trajectory's samples are {step:.3g} apart, so it is taken to be in 1/m, for a field of view of "
        f"{1000 / step:.0f} mm (--trajectory-units cycles or DATA.TRAJECTORY_UNITS turns that off)",
    )


def may_be_weights(third: np.ndarray) -> bool:
    """Whether a third component [shot, sample] is never negative, and goes about as high in every shot."""
    tops = third.max(1)
    return bool(third.min() >= 0 and np.ptp(tops) <= tops.max() / 2)


def check_cycles(trajectory: np.ndarray, matrix: tuple[int, ...]) -> None:
    """A trajectory without a header is in cycles, unless its numbers speak against that."""
    reach = reach_of(trajectory)
    if reach < 1.05 * np.pi:
        raise ReconError(f"its trajectory reaches only {reach:.4g}, so it is not in cycles per field of view; {HOW}")
    if matrix and (2 * np.abs(trajectory) / matrix).max() > EDGE[1]:
        raise ReconError(f"its trajectory reaches {reach:.4g}, past the edge of a matrix of {matrix} in cycles; {HOW}")
