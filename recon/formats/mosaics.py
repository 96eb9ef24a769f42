"""The picture of a reconstructed volume, and the movie of one that has frames."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from recon.files.local import atomic
from recon.formats.overlays import overlay, with_legend
from recon.structures import Reconstruction
from recon.structures.geometry import Geometry
from recon.structures.names import ERROR, ERROR_GAIN
from recon.structures.tasks import SEGMENTATION

MOSAIC_IMAGES = 64
WHITE_QUANTILE = 0.999  # A few bright pixels must not darken the picture.
MOST_STRETCH = 8  # The pixels of a picture are made square, up to this ratio of their sides.
CAPTION_LETTERS = 16  # A caption is this many times smaller than its panel is wide,
CAPTION_SIZES = (7, 24)  # but its size stays between these.
MOVIE_SLICES = 16
FRAME_MILLISECONDS = (40, 200)  # A movie lasts about a second, but each frame stays between these.


def write_picture(path: Path, result: Reconstruction) -> None:
    with atomic(path) as partial, partial.open("wb") as file:
        Image.fromarray(_picture(result)).save(file, "PNG")


def write_movie(path: Path, result: Reconstruction) -> None:
    """A GIF that loops, of the slices side by side or an even choice of them. It holds all 256 greys."""
    slices, frames = result.image.shape[:2]
    chosen = _evenly(slices, MOVIE_SLICES)
    white = _white(result.image[chosen[:, None], _evenly(frames, MOSAIC_IMAGES)].numpy())
    geometry = result.volume.header.geometry
    first, *rest = (
        Image.fromarray(_mosaic(_grey(planes[chosen].numpy(), white), chosen, geometry, Image.Resampling.BICUBIC))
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


def _upright(plane: np.ndarray, index: int, geometry: Geometry | None, resampling: Image.Resampling) -> np.ndarray:
    """A grey picture as radiologists view it, with square pixels, where the orientation is known."""
    if geometry is None or geometry.origins is None:
        return plane
    plane, own = geometry.as_viewed(index % len(geometry.origins), plane)
    stretch = np.minimum(np.divide(own.spacing[1:], min(own.spacing[1:])), MOST_STRETCH)
    height, width = np.multiply(plane.shape, stretch).round().astype(int).tolist()
    return np.asarray(Image.fromarray(plane).resize((width, height), resampling))


def _picture(result: Reconstruction) -> np.ndarray:
    """The slices and frames on one window, or an even choice of them if there are many.

    Their error and their segmentation are on the right.
    """
    slices, frames = result.image.shape[:2]
    chosen = _evenly(slices * frames, MOSAIC_IMAGES)
    geometry = result.volume.header.geometry

    def planes(name: str) -> np.ndarray:
        return result.images[name].flatten(0, 1)[chosen].numpy()

    white = _white(planes("image"))

    def mosaic(images: np.ndarray) -> np.ndarray:
        return _mosaic(_grey(images, white), chosen // frames, geometry, Image.Resampling.BICUBIC)

    panels = [mosaic(planes("image"))]
    if ERROR in result.images and result.images[ERROR].any():
        panels.append(_captioned(mosaic(ERROR_GAIN * planes(ERROR)), f"expected error x{ERROR_GAIN}"))
    if SEGMENTATION not in result.images:
        return np.hstack(panels)
    classes = _mosaic(planes(SEGMENTATION), chosen // frames, geometry, Image.Resampling.NEAREST)
    picture = np.hstack([np.dstack([np.hstack(panels)] * 3), overlay(panels[0], classes)])
    return with_legend(picture, result.classes[SEGMENTATION])


def _captioned(picture: np.ndarray, text: str) -> np.ndarray:
    image = Image.fromarray(picture)
    size = np.clip(image.width // CAPTION_LETTERS, *CAPTION_SIZES)
    ImageDraw.Draw(image).text((2, 0), text, fill=255, font=ImageFont.load_default(int(size)))
    return np.asarray(image)


def _mosaic(
    planes: np.ndarray, slices: np.ndarray, geometry: Geometry | None, resampling: Image.Resampling
) -> np.ndarray:
    """Of uint8 images, each of which shows one of the `slices`."""
    tiles = [_upright(plane, index, geometry, resampling) for plane, index in zip(planes, slices, strict=True)]

    height, width = np.max([tile.shape for tile in tiles], 0)
    across = int(np.ceil(len(tiles) ** 0.5))
    mosaic = np.zeros((height * -(-len(tiles) // across), width * across), np.uint8)
    for number, tile in enumerate(tiles):
        row, column = divmod(number, across)
        mosaic[row * height :, column * width :][: len(tile), : tile.shape[1]] = tile
    return mosaic
