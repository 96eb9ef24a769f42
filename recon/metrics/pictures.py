"""The centre slice of a reconstruction, beside what went into it."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

from recon.files.local import atomic
from recon.physics import cut, nonzero
from recon.structures import Reconstruction

ERROR_GAIN = 5
HEIGHT, CAPTION, GAP = 384, 32, 4


def _grey(x: Tensor) -> np.ndarray:
    return (x.clamp(0, 1) * 255).round().to(torch.uint8).numpy()


def panels(result: Reconstruction) -> dict[str, np.ndarray]:
    """uint8 images. The anatomy and its errors share one window: the target's range, or else the output's."""
    middle = result.volume.slices // 2
    images = {"zero_filled": result.zero_filled[middle, 0], "output": result.image[middle, 0]}
    if result.target is not None:
        images = {name: cut(image, result.scored) for name, image in images.items()}
        images["target"] = result.target[middle, 0]
        images[f"error_x{ERROR_GAIN}"] = ERROR_GAIN * (images["output"] - images["target"]).abs()
    if result.uncertainty is not None:
        spread = ERROR_GAIN * result.uncertainty[middle, 0]
        images[f"uncertainty_x{ERROR_GAIN}"] = spread if result.target is None else cut(spread, result.scored)
    top = images.get("target", images["output"]).max().item() or 1.0
    views = {**{name: _grey(image / top) for name, image in images.items()}, "mask": _grey(result.mask.float())}
    if result.maps is not None:
        four = torch.cat([result.maps, torch.zeros(4 - len(result.maps), *result.maps.shape[1:])])
        views["maps"] = _grey(torch.cat([torch.cat(list(pair), 1) for pair in four.split(2)]))
    return views | {name: _grey((x - x.min()) / nonzero(x.max() - x.min())) for name, x in result.extras.items()}


def save_preview(path: Path, views: Mapping[str, np.ndarray]) -> None:
    """The zero-filled image, the output, and any target and error, side by side and unscaled."""
    with atomic(path) as partial:
        images = [view for name, view in views.items() if name not in ("mask", "maps")]
        Image.fromarray(np.hstack(images)).save(partial, "PNG")


def save_comparison(path: Path, views: Mapping[str, np.ndarray], notes: Mapping[str, str]) -> None:
    """The panels in rows of three, each under its name and its note."""
    rows, columns = views["output"].shape
    width = min(max(round(HEIGHT * columns / rows), 300), 2 * HEIGHT)
    sheet = Image.new("L", (3 * (width + GAP) - GAP, -(-len(views) // 3) * (HEIGHT + CAPTION)))
    draw, font = ImageDraw.Draw(sheet), ImageFont.load_default(16)
    for place, (name, view) in enumerate(views.items()):
        left, top = place % 3 * (width + GAP), place // 3 * (HEIGHT + CAPTION)
        zoom = min(HEIGHT / view.shape[0], width / view.shape[1])
        size = (max(round(view.shape[1] * zoom), 1), max(round(view.shape[0] * zoom), 1))
        resampling = Image.Resampling.NEAREST if name == "mask" else Image.Resampling.BICUBIC
        sheet.paste(Image.fromarray(view).resize(size, resampling), (left, top + CAPTION))
        draw.text((left + 4, top + 8), f"{name.replace('_', ' ')}   {notes.get(name, '')}", 255, font)
    with atomic(path) as partial:
        sheet.save(partial, "PNG")
