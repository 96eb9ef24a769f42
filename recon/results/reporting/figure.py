"""The methods side by side: each image, its inset and its error, and for cine a profile over time and an animation."""

import io
import math
import textwrap
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from recon.results.reporting.drawing import new_figure, styled
from recon.results.reporting.images import Panel, Slices
from recon.results.reporting.markup import one_line
from recon.results.reporting.view import Settled

# The layout, in inches.
PANEL = 1.55
GAP = 0.04
MARGIN = 0.24
LINE = 0.145
PROFILE = 0.8
BAR = (2.2, 0.1)
BAR_ROW = 0.55

MOST_ACROSS = 9
LEAST_ACROSS = 3  # The caption needs this much.
TALLEST = 2  # times a panel's width
LETTERS = 24  # in a line above a panel
NAME_LINES = 3
MARK = "#ffd23f"
ERROR_COLOURS = "inferno"
ANIMATION_DPI = 110
FRAME_MS = 100


@dataclass
class Sheet:
    """A figure that is laid out in inches, from its top left corner."""

    figure: Any

    def axes(self, left: float, top: float, width: float, height: float) -> Any:
        across, down = self.figure.get_size_inches()
        return self.figure.add_axes((left / across, 1 - (top + height) / down, width / across, height / down))

    def text(self, left: float, top: float, text: str, **style: Any) -> None:
        across, down = self.figure.get_size_inches()
        self.figure.text(left / across, 1 - top / down, text, **style)


def caption_of(slices: Slices, view: Settled) -> str:
    frames = len(slices.zero_filled.frames)
    place = f"{slices.set_name}: {slices.volume}, slice {slices.index} of 0 to {slices.count - 1}"
    sentences = [f"{place}, frame {view.frame}." if frames > 1 else f"{place}."]
    if slices.target is not None:
        sentences.append(f"PSNR and SSIM are of this slice alone{', over all its frames' if frames > 1 else ''}.")
    if frames > 1:
        sentences.append("The profile shows the dashed line, with time downwards.")
    scale = "zero-filled" if slices.target is None else "target"
    sentences.append(f"White is {view.white:.0%} of the {scale} volume's maximum. A method shows its first seed.")
    return " ".join([*sentences, *slices.notes])


def _heading(slices: Slices, panel: Panel) -> tuple[list[str], str]:
    scores = slices.scores_of(panel)
    name = textwrap.wrap(one_line(panel.name), LETTERS, max_lines=NAME_LINES, placeholder="…")
    return name, f"{scores['psnr']:.2f} dB / {scores['ssim']:.4f}" if scores else ""


def _grid(panels: list[Panel]) -> tuple[int, int, float]:
    """The number of columns and of blocks, and the height of an image."""
    blocks = math.ceil(len(panels) / MOST_ACROSS)
    rows, columns = panels[0].frames.shape[1:]
    return math.ceil(len(panels) / blocks), blocks, PANEL * min(rows / columns, TALLEST)


def draw_comparison(slices: Slices, view: Settled) -> Any:
    panels = slices.panels
    across, blocks, image_height = _grid(panels)
    heights = {"image": image_height, "inset": PANEL}
    if len(panels[0].frames) > 1:
        heights["x–t"] = PROFILE
    if slices.target is not None:
        heights["error"] = image_height
    headings = [_heading(slices, panel) for panel in panels]
    heading_height = LINE * (1.3 + max(len(name) for name, _ in headings))
    block_height = heading_height + sum(heights.values()) + GAP * (len(heights) + 1)
    width = MARGIN + max(across, LEAST_ACROSS) * (PANEL + GAP) + GAP
    caption = textwrap.wrap(one_line(caption_of(slices, view)), int(width / PANEL * LETTERS))

    with styled():
        sheet = Sheet(new_figure((width, blocks * block_height + LINE * (len(caption) + 1))))
        for place, (panel, (name, scores)) in enumerate(zip(panels, headings, strict=True)):
            block, column = divmod(place, across)
            left = MARGIN + column * (PANEL + GAP)
            top = block * block_height + heading_height
            sheet.text(left + PANEL / 2, top - LINE - GAP, "\n".join(name), ha="center", va="bottom", weight="bold")
            sheet.text(left + PANEL / 2, top - GAP, scores, ha="center", va="bottom")
            for row, height in heights.items():
                if column == 0:
                    sheet.text(MARGIN / 2, top + height / 2, row, ha="center", va="center", rotation=90)
                if row != "error" or any(panel is method for method in slices.methods):
                    _draw(sheet.axes(left, top, PANEL, height), row, panel, slices, view)
                elif place == 0:  # Zero-filling's error would be off the scale. The scale takes that space.
                    _draw_scale(sheet.axes(left + PANEL + (GAP - BAR[0]) / 2, top + (height - BAR_ROW) / 2, *BAR), view)
                top += height + GAP
        sheet.text(MARGIN, blocks * block_height + GAP, "\n".join(caption), va="top", color="#444444")
    return sheet.figure


def _show(axes: Any, image: np.ndarray, view: Settled, **options: Any) -> Any:
    axes.set_axis_off()
    defaults = {"cmap": "gray", "vmin": 0, "vmax": view.white, "interpolation": "none", "origin": view.origin}
    return axes.imshow(image, **defaults | options)


def _draw(axes: Any, row: str, panel: Panel, slices: Slices, view: Settled) -> None:
    from matplotlib.patches import Rectangle  # It is slow to import.

    image = panel.frames[view.frame]
    if row == "inset":
        _show(axes, image[view.rows, view.columns], view)
    elif row == "x–t":
        _show(axes, panel.frames[:, :, view.profile_column], view, aspect="auto", origin="upper")
    elif row == "error":
        assert slices.target is not None
        _show(axes, np.abs(image - slices.target.frames[view.frame]), view, cmap=ERROR_COLOURS, vmax=view.error_range)
    else:
        _show(axes, image, view)
        side = view.rows.stop - view.rows.start
        corner = view.columns.start - 0.5, view.rows.start - 0.5
        axes.add_patch(Rectangle(corner, side, side, fill=False, edgecolor=MARK, linewidth=0.6))
        if len(panel.frames) > 1 and panel is slices.panels[0]:
            axes.axvline(view.profile_column, color=MARK, linestyle="--", linewidth=0.6)


def _draw_scale(axes: Any, view: Settled) -> None:
    from matplotlib.cm import ScalarMappable
    from matplotlib.colors import Normalize

    colours = ScalarMappable(Normalize(0, 100 * view.error_range), ERROR_COLOURS)
    label = "absolute error,\n% of the target volume's maximum"
    axes.figure.colorbar(colours, cax=axes, orientation="horizontal", label=label)


def animation(slices: Slices, view: Settled) -> bytes:
    """A GIF of all frames."""
    from matplotlib.backends.backend_agg import FigureCanvasAgg

    panels = slices.panels
    across, blocks, image_height = _grid(panels)
    names = [_heading(slices, panel)[0] for panel in panels]
    heading_height = LINE * (0.5 + max(map(len, names)))
    block_height = heading_height + image_height + GAP
    with styled():
        sheet = Sheet(new_figure((across * (PANEL + GAP) + GAP, blocks * block_height), dpi=ANIMATION_DPI))
        shown = []
        for place, (panel, name) in enumerate(zip(panels, names, strict=True)):
            block, column = divmod(place, across)
            left = GAP + column * (PANEL + GAP)
            top = block * block_height + heading_height
            sheet.text(left + PANEL / 2, top - GAP, "\n".join(name), ha="center", va="bottom", weight="bold")
            axes = sheet.axes(left, top, PANEL, image_height)
            shown.append(_show(axes, panel.frames[0], view, interpolation="antialiased"))

        canvas = FigureCanvasAgg(sheet.figure)
        pictures = []
        for frame in range(len(panels[0].frames)):
            for image, panel in zip(shown, panels, strict=True):
                image.set_data(panel.frames[frame])
            canvas.draw()
            pictures.append(Image.fromarray(np.array(canvas.buffer_rgba())).convert("L"))
    file = io.BytesIO()
    pictures[0].save(file, "GIF", save_all=True, append_images=pictures[1:], duration=FRAME_MS, loop=0)
    return file.getvalue()
