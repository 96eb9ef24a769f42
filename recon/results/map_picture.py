"""The picture of a parameter map: its central slice beside the error of the fit, each with a colour bar."""

import io

import numpy as np

RANGE = (0.01, 0.99)  # The colours span these quantiles.
UNFITTED = "0.35"  # a grey that none of the colour maps holds
SHOWN_AS = {"s": ("ms", 1e3), "mm^2/s": ("µm²/ms", 1e3), "Hz": ("Hz", 1)}


def _as_viewed(plane: np.ndarray, affine: np.ndarray | None, spacing: tuple[float, ...]) -> tuple[np.ndarray, float]:
    """As radiologists view it, where its orientation is known, and the ratio of its pixels' height to their width."""
    aspect = spacing[1] / spacing[2]
    if affine is None:
        return plane, aspect
    directions = affine[:3, 1:3].T
    axes = np.abs(directions).argmax(1)
    plane = np.flip(plane, tuple(np.flatnonzero(directions[[0, 1], axes] > 0)))
    return (plane.T, 1 / aspect) if axes[0] < axes[1] else (plane, aspect)


def picture(
    name: str, unit: str, values: np.ndarray, error: np.ndarray, affine: np.ndarray | None, spacing: tuple[float, ...]
) -> bytes:
    """A PNG of [slice, rows, columns] maps, in which NaN is grey."""
    from matplotlib import colormaps  # It is slow to import.
    from matplotlib.figure import Figure

    shown_unit, factor = SHOWN_AS[unit]
    figure = Figure(figsize=(10, 4.6), layout="constrained")
    panels = (name, values, "RdBu_r" if unit == "Hz" else "viridis"), ("standard error", error, "magma")
    for axes, (title, volume, colours) in zip(figure.subplots(1, 2), panels, strict=True):
        plane, aspect = _as_viewed(factor * volume[len(volume) // 2], affine, spacing)
        low, high = np.nanquantile(plane, RANGE) if np.isfinite(plane).any() else (0, 1)
        low, high = (-max(-low, high), max(-low, high)) if colours == "RdBu_r" else (0, high)
        palette = colormaps[colours].with_extremes(bad=UNFITTED)
        image = axes.imshow(plane, palette, vmin=low, vmax=high, aspect=aspect, interpolation="nearest")
        axes.set_title(title)
        axes.set_axis_off()
        figure.colorbar(image, ax=axes, label=shown_unit, shrink=0.85)
    figure.supxlabel("Grey pixels could not be fitted. For research, not for clinical use.", fontsize="small")
    content = io.BytesIO()
    figure.savefig(content, format="png", dpi=110)
    return content.getvalue()
