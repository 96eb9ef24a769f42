"""How a slice is shown: its window, its inset and the scale of its errors. What the user leaves open is found."""

from dataclasses import dataclass

import numpy as np

from recon.datasets.labels.regions import foreground
from recon.errors import ReconError
from recon.results.reporting.images import Slices

WHITE_QUANTILE = 0.995
WHITE_OVER_TISSUE = 2  # Typical tissue is at least mid-grey, however bright the fat or the fluid.
INSET_QUANTILE = 0.9  # But so much of the inset stays below white, as a bright heart must between dark lungs.
ERROR_QUANTILE = 0.999
ERROR_STEPS = (1, 1.5, 2, 3, 4, 5, 6, 8, 10)
LEAST_ERROR = 1e-3  # The baselines are stored to about this.
INSET_SHARE = 0.25  # of the image's shorter side


@dataclass(frozen=True)
class View:
    """Intensities are shares of the maximum of the target volume."""

    frame: int | None = None
    inset: tuple[int, int, int] | None = None  # the row and the column of its centre, and its side
    white: float | None = None
    error_range: float | None = None
    flip: bool = False


@dataclass(frozen=True)
class Settled:
    frame: int
    rows: slice  # of the inset
    columns: slice
    profile_column: int
    white: float
    error_range: float
    origin: str  # matplotlib's name for where row 0 lies


def settle(view: View, slices: Slices) -> Settled:
    """Only the range of the errors depends on the methods, so that the rest favours none of them."""
    frames = (slices.target or slices.zero_filled).frames
    frame = view.frame or 0
    if frame >= len(frames):
        raise ReconError(f"{slices.volume} has the frames 0 to {len(frames) - 1}, and so no frame {frame}")
    height, width = frames.shape[1:]
    row, column, side = view.inset or _inset(frames)
    if row >= height or column >= width or not 0 < side <= min(height, width):
        raise ReconError(f"the inset must lie within the {height} rows and {width} columns of {slices.volume}")
    top = min(max(row - side // 2, 0), height - side)
    left = min(max(column - side // 2, 0), width - side)
    rows = slice(top, top + side)
    columns = slice(left, left + side)
    return Settled(
        frame=frame,
        rows=rows,
        columns=columns,
        profile_column=column,
        white=view.white or _white(frames[frame], inset=frames[frame, rows, columns]),
        error_range=view.error_range or _error_range(slices, frame),
        origin="lower" if view.flip else "upper",
    )


def _white(image: np.ndarray, inset: np.ndarray) -> float:
    body = foreground(image)
    tissue = image[body] if body.any() else image
    white = min(np.quantile(tissue, WHITE_QUANTILE), WHITE_OVER_TISSUE * np.median(tissue))
    return float(max(white, np.quantile(inset, INSET_QUANTILE)) or tissue.max() or 1)


def _inset(frames: np.ndarray) -> tuple[int, int, int]:
    """Where most moves, or in a still image where the middle has the most detail, away from skin and skull."""
    from scipy import ndimage  # It is slow to import.

    height, width = frames.shape[1:]
    side = max(round(INSET_SHARE * min(height, width)), 1)
    is_moving = len(frames) > 1
    interest = frames.std(0) if is_moving else ndimage.gaussian_gradient_magnitude(frames[0], 1)
    margin = (0, 0) if is_moving else (height * 3 // 8, width * 3 // 8)
    inner = ndimage.uniform_filter(interest, side)[margin[0] : height - margin[0], margin[1] : width - margin[1]]
    row, column = np.unravel_index(inner.argmax(), inner.shape)
    return int(row) + margin[0], int(column) + margin[1], side


def _error_range(slices: Slices, frame: int) -> float:
    """The least round number that all but a thousandth of each method's pixels stay below."""
    if slices.target is None:
        return 1.0
    errors = [np.abs(panel.frames[frame] - slices.target.frames[frame]) for panel in slices.methods]
    largest = max([LEAST_ERROR, *(float(np.quantile(error, ERROR_QUANTILE)) for error in errors)])
    decade = 10 ** np.floor(np.log10(largest))
    return float(next(step * decade for step in ERROR_STEPS if step * decade >= largest))
