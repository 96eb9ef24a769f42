"""The picture of a reconstructed volume, and the movie of one that has frames."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from recon.files.local import atomic
from recon.formats.overlays import overlay, with_legend
from recon.structures import Reconstruction
from recon.structures.geometry import Geometry
from recon.structures.names import ERROR, ERROR_GAIN, G_FACTOR, SNR, contrast_names
from recon.structures.tasks import SEGMENTATION

MOSAIC_IMAGES = 64
MOSAIC_VOLUMES = 6
WHITE_QUANTILE = 0.999  # A few bright pixels must not darken the picture.
BODY = 0.1  # Maps are shown where the image has at least this share of white.
MOST_STRETCH = 8  # The pixels of a picture are made square, up to this ratio of their sides.
CAPTION_LETTERS = 16  # A caption is this many times smaller than its panel is wide,
CAPTION_SIZES = (7, 24)  # but its size stays between these.
MOVIE_SLICES = 16
FRAME_MILLISECONDS = (40, 200)  # A movie lasts about a second, but each frame stays between these.


class Cut(NamedTuple):
    """A plane of the result that is shown."""

    slice: int
    frame: int
    geometry: Geometry | None
    within: tuple[Any, ...] = ()  # its index, where it need not be that slice
    pixel: float = 0  # in millimetres, where several planes must share their scale


def write_picture(path: Path, result: Reconstruction) -> None:
    with atomic(path) as partial, partial.open("wb") as file:
        Image.fromarray(_picture(result)).save(file, "PNG")


def write_movie(path: Path, result: Reconstruction) -> None:
    """A GIF that loops, of the slices side by side or an even choice of them. It holds all 256 greys."""
    slices, frames = result.image.shape[:2]
    chosen = _evenly(slices, MOVIE_SLICES)
    white = _white(result.image[chosen[:, None], _evenly(frames, MOSAIC_IMAGES)].numpy())
    cuts = [Cut(index, 0, result.volume.header.geometry) for index in chosen]
    first, *rest = (
        Image.fromarray(_mosaic([_grey(x, white) for x in planes[chosen].numpy()], cuts, Image.Resampling.BICUBIC))
        for planes in result.image.unbind(1)
    )
    duration = int(np.clip(1000 / frames, *FRAME_MILLISECONDS))
    with atomic(path) as partial, partial.open("wb") as file:
        first.save(file, "GIF", save_all=True, append_images=rest, duration=duration, loop=0)


def _evenly(count: int, most: int) -> np.ndarray:
    return np.linspace(0, count - 1, min(count, most)).round().astype(int)


def _white(images: np.ndarray) -> float:
    return np.quantile(images, WHITE_QUANTILE) or images.max() or 1


def _grey(images: np.ndarray, white: float) -> np.ndarray:
    return (np.clip(images / white, 0, 1) * 255).round().astype(np.uint8)


def _upright(plane: np.ndarray, cut: Cut, resampling: Image.Resampling) -> np.ndarray:
    """A grey picture as radiologists view it, with square pixels, where the orientation is known."""
    geometry = cut.geometry
    if geometry is None or not (geometry.is_oriented or cut.pixel):
        return plane
    if geometry.origins is not None:
        plane, geometry = geometry.as_viewed(cut.slice % len(geometry.origins), plane)
    stretch = np.minimum(np.divide(geometry.spacing[1:], cut.pixel or min(geometry.spacing[1:])), MOST_STRETCH)
    height, width = np.multiply(plane.shape, stretch).round().astype(int).tolist()
    return np.asarray(Image.fromarray(plane).resize((width, height), resampling))


def _slices(result: Reconstruction) -> list[Cut]:
    slices, frames = result.image.shape[:2]
    geometry = result.volume.header.geometry
    return [Cut(n // frames, n % frames, geometry) for n in _evenly(slices * frames, MOSAIC_IMAGES).tolist()]


def _orthogonal_planes(result: Reconstruction) -> list[Cut]:
    """Three through the centre of each stack and frame."""
    volume = result.volume
    geometry = volume.header.geometry
    length = volume.stack_slices
    rows, columns = result.image.shape[-2:]
    cuts = []
    for number in _evenly(volume.stacks * volume.frames, MOSAIC_VOLUMES).tolist():
        stack, frame = divmod(number, volume.frames)
        middle = stack * length + volume.central_slice
        whole = slice(stack * length, (stack + 1) * length)
        indices = (middle, frame), (whole, frame, rows // 2), (whole, frame, slice(None), columns // 2)
        cuts += [
            Cut(middle, frame, geometry and geometry.across(axis), index, min(geometry.spacing) if geometry else 0)
            for axis, index in enumerate(indices)
        ]
    return cuts


def _picture(result: Reconstruction) -> np.ndarray:
    """The slices and frames on one window, or an even choice of them if there are many.

    A 3-D scan shows three orthogonal planes. The error, the other maps and the segmentation are on the right.
    """
    is_volume = result.volume.header.is_3d and result.volume.stack_slices > 1
    cuts = _orthogonal_planes(result) if is_volume else _slices(result)
    across = 3 if is_volume else 0

    def planes(name: str) -> list[np.ndarray]:
        return [result.images[name][cut.within or (cut.slice, cut.frame)].numpy() for cut in cuts]

    white = _white(np.concatenate([plane.ravel() for plane in planes("image")]))

    def mosaic(name: str, gain: float = 1) -> np.ndarray:
        return _mosaic([_grey(gain * x, white) for x in planes(name)], cuts, Image.Resampling.BICUBIC, across)

    panels = [mosaic("image")]
    if ERROR in result.images and result.images[ERROR].any():
        panels.append(_captioned(mosaic(ERROR, ERROR_GAIN), f"expected error x{ERROR_GAIN}"))
    for name, (top, caption) in _scales(result).items():
        in_body = (np.where(image > BODY * white, x, 0) for x, image in zip(planes(name), planes("image"), strict=True))
        greys = _mosaic([_grey(x, top) for x in in_body], cuts, Image.Resampling.BICUBIC, across)
        panels.append(_captioned(greys, caption))
    if SEGMENTATION not in result.images:
        return np.hstack(panels)
    classes = _mosaic(planes(SEGMENTATION), cuts, Image.Resampling.NEAREST, across)
    picture = np.hstack([np.dstack([np.hstack(panels)] * 3), overlay(panels[0], classes)])
    return with_legend(picture, result.classes[SEGMENTATION])


def _scales(result: Reconstruction) -> dict[str, tuple[float, str]]:
    """The value that is white, and the caption, for each map that has a scale of its own."""
    scales = {name: (1.0, f"{name.replace('_', ' ')}, 0 to 1") for name in contrast_names(result.images)}
    for name, title in {G_FACTOR: "g-factor", SNR: "SNR"}.items():
        if name in result.images:
            top = float(f"{_white(result.images[name].numpy()):.2g}")
            scales[name] = top, f"{title}, 0 to {top:g}"
    return scales


def _captioned(picture: np.ndarray, text: str) -> np.ndarray:
    image = Image.fromarray(picture)
    size = np.clip(image.width // CAPTION_LETTERS, *CAPTION_SIZES)
    ImageDraw.Draw(image).text((2, 0), text, fill=255, font=ImageFont.load_default(int(size)))
    return np.asarray(image)


def _mosaic(planes: list[np.ndarray], cuts: list[Cut], resampling: Image.Resampling, across: int = 0) -> np.ndarray:
    """Of uint8 images, in rows of `across`, or else in a square."""
    tiles = [_upright(plane, cut, resampling) for plane, cut in zip(planes, cuts, strict=True)]

    height, width = np.max([tile.shape for tile in tiles], 0)
    across = across or int(np.ceil(len(tiles) ** 0.5))
    mosaic = np.zeros((height * -(-len(tiles) // across), width * across), np.uint8)
    for number, tile in enumerate(tiles):
        row, column = divmod(number, across)
        mosaic[row * height :, column * width :][: len(tile), : tile.shape[1]] = tile
    return mosaic
