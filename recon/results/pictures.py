"""The centre slice of a reconstruction, beside what went into it."""

import math
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

from recon.files.local import atomic
from recon.formats.overlays import overlay, with_legend
from recon.metrics.expected import BODY
from recon.physics.algebra import nonzero
from recon.physics.cropping import cut
from recon.structures import Reconstruction
from recon.structures.names import ERROR, ERROR_GAIN, UNCERTAINTY, contrast_names
from recon.structures.tasks import SEGMENTATION

# The layout of the comparison, in pixels.
QUICK_PNG = 1  # zlib's level; the default takes four times as long, for a file that is a little smaller
PANELS_ACROSS = 3
HEIGHT = 384
LEAST_WIDTH = 300  # The caption needs this much.
CAPTION = 32
FONT_SIZE = 16
GAP = 4


def _grey(x: Tensor) -> np.ndarray:
    return (x.clamp(0, 1) * 255).round().to(torch.uint8).numpy()


def _anatomy(result: Reconstruction) -> dict[str, Tensor]:
    """The images that share a scale, on the part that is scored."""
    centre = {name: image[result.volume.central_slice, 0] for name, image in result.images.items() if image.ndim == 4}
    target = centre.pop("target", None)
    if target is not None:
        centre = {name: cut(image, result.scored) for name, image in centre.items()}
    images = {"zero_filled": centre["zero_filled"], "output": centre["image"]}
    if target is not None:
        images["target"] = target
        images[f"error_x{ERROR_GAIN}"] = ERROR_GAIN * (centre["image"] - target).abs()
    if ERROR in centre:
        images[f"expected_error_x{ERROR_GAIN}"] = ERROR_GAIN * centre[ERROR]
    if UNCERTAINTY in centre:
        images[f"uncertainty_x{ERROR_GAIN}"] = ERROR_GAIN * centre[UNCERTAINTY]
    return images


def _two_by_two(maps: Tensor) -> Tensor:
    four = torch.cat([maps, maps.new_zeros(4 - len(maps), *maps.shape[1:])])
    return torch.vstack([torch.hstack(list(pair)) for pair in four.split(2)])


def panels(result: Reconstruction) -> dict[str, np.ndarray]:
    """uint8 images. The anatomy and its errors share one window: the target's range, or else the output's."""
    anatomy = _anatomy(result)
    top = anatomy.get("target", anatomy["output"]).max().item() or 1.0
    images = {name: image / top for name, image in anatomy.items()}
    for name in contrast_names(result.images):
        kept = result.images[name][result.volume.central_slice, 0]
        kept = cut(kept, result.scored) if "target" in anatomy else kept
        images[name] = kept * (images["output"] > BODY)
    for name, x in result.pictures.items():
        if name == "maps" and x.ndim == 3:
            images[name] = _two_by_two(x)
        elif name == "mask":
            images[name] = x
        elif name == "phase":
            images[name] = x / (2 * math.pi) + 0.5
        else:
            images[name] = (x - x.min()) / nonzero(x.max() - x.min())
    greys = {name: _grey(image) for name, image in images.items()}
    return greys | _overlays(result, result.volume.central_slice)


def _overlays(result: Reconstruction, index: int) -> dict[str, np.ndarray]:
    """Any segmentation of a slice, and any labels, on the output."""
    image = result.image[index, 0]
    grey = _grey(image / (image.max().item() or 1.0))
    classes = {SEGMENTATION: result.images.get(SEGMENTATION), "labels": result.targets.get(SEGMENTATION)}
    return {name: overlay(grey, x[index, 0].numpy()) for name, x in classes.items() if x is not None}


def save_overlays(path: Path, result: Reconstruction) -> None:
    """The segmentation beside any labels, in the slice in which they mark the most."""
    marked = sum((x[SEGMENTATION][:, 0] > 0).sum((1, 2)) for x in (result.images, result.targets) if SEGMENTATION in x)
    picture = np.hstack(list(_overlays(result, int(torch.as_tensor(marked).argmax())).values()))
    zoom = max(HEIGHT // len(picture), 1)
    picture = picture.repeat(zoom, 0).repeat(zoom, 1)
    with atomic(path) as partial:
        Image.fromarray(with_legend(picture, result.classes[SEGMENTATION])).save(partial, "PNG")


def save_preview(path: Path, panels: Mapping[str, np.ndarray]) -> None:
    """The zero-filled image, the output, and any target and error, side by side and unscaled."""
    images = [image for name, image in panels.items() if name not in ("mask", "maps") and image.ndim == 2]
    with atomic(path) as partial:
        Image.fromarray(np.hstack(images)).save(partial, "PNG")


def save_comparison(path: Path, panels: Mapping[str, np.ndarray], notes: Mapping[str, str]) -> None:
    """The panels in rows, each under its name and its note."""
    rows, columns = panels["output"].shape
    width = min(max(round(HEIGHT * columns / rows), LEAST_WIDTH), 2 * HEIGHT)
    lines = math.ceil(len(panels) / PANELS_ACROSS)
    mode = "RGB" if SEGMENTATION in panels else "L"
    sheet = Image.new(mode, (PANELS_ACROSS * (width + GAP) - GAP, lines * (HEIGHT + CAPTION)))
    draw = ImageDraw.Draw(sheet)
    font = ImageFont.load_default(FONT_SIZE)
    for place, (name, panel) in enumerate(panels.items()):
        line, column = divmod(place, PANELS_ACROSS)
        left = column * (width + GAP)
        top = line * (HEIGHT + CAPTION)
        zoom = min(HEIGHT / panel.shape[0], width / panel.shape[1])
        size = (max(round(panel.shape[1] * zoom), 1), max(round(panel.shape[0] * zoom), 1))
        resampling = Image.Resampling.NEAREST if name == "mask" or panel.ndim == 3 else Image.Resampling.BICUBIC
        sheet.paste(Image.fromarray(panel).resize(size, resampling), (left, top + CAPTION))
        caption = f"{name.replace('_', ' ')}   {notes.get(name, '')}"
        draw.text((left + GAP, top + (CAPTION - FONT_SIZE) // 2), caption, fill="white", font=font)
    with atomic(path) as partial:
        sheet.save(partial, "PNG", compress_level=QUICK_PNG)
