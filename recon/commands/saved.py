"""Reconstructions that were saved, as `score` and `submit` read them: each with the scan that it was made from."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from recon.errors import ReconError, summarise
from recon.files.sources import find_files, output_names
from recon.formats import hdf5, search
from recon.formats.options import ReadOptions
from recon.formats.outputs import ACHIEVED
from recon.formats.scans import check_allocation
from recon.physics.cropping import align, cut
from recon.results.saved_volumes import CAVEATS
from recon.runtime.logs import logger
from recon.structures import Volume

MAX_CAVEATS = 1000  # characters


@dataclass(frozen=True)
class Images:
    pixels: Tensor  # [slice, time, rows, columns]
    acquisition: str = ""
    acceleration: float | None = None  # the nominal one
    achieved: float | None = None
    caveats: str = ""


def pair(reconstructions: str, targets: str, options: ReadOptions) -> tuple[dict[str, Path], dict[str, Path]]:
    """The targets and their reconstructions. One that is missing on either side is an error: it bends the mean."""
    saved = find_files(reconstructions, (".h5",))
    files = search.find_scans([targets], options)
    if Path(reconstructions).is_file() and Path(targets).is_file() and len(saved) == len(files) == 1:
        return files, dict(zip(files, saved.values(), strict=True))
    names = output_names(files)
    advice = "to take a part, list its files"
    if missing := [name for name in files if names[name] not in saved]:
        raise ReconError(f"{reconstructions}: has no reconstruction of {summarise(missing)}; {advice}")
    if Path(targets).is_dir() and (extra := sorted(set(saved) - set(names.values()))):
        raise ReconError(f"{targets}: has no target for {summarise(extra)}; {advice}")
    return files, {name: saved[names[name]] for name in files}


def read_images(path: Path, name: str) -> Images:
    with hdf5.opened(path) as file:
        data = hdf5.dataset(file, name, "real")
        check_allocation(data.shape, path)
        if data.ndim not in (3, 4):
            raise ReconError(f"{name} has the shape {data.shape}; expected (slices, rows, columns)")
        return Images(
            pixels=torch.from_numpy(data[()].astype(np.float32)).reshape(len(data), -1, *data.shape[-2:]),
            acquisition=hdf5.text(file, "acquisition"),
            acceleration=hdf5.number(file, "acceleration"),
            achieved=hdf5.number(file, ACHIEVED),
            caveats=hdf5.text(file, CAVEATS, MAX_CAVEATS),
        )


def _covers(outer: Sequence[int], inner: Sequence[int]) -> bool:
    return outer[-2] >= inner[-2] and outer[-1] >= inner[-1]


def cropped(image: Tensor, leading: Sequence[int], size: Sequence[int], plane: Sequence[int] | None) -> Tensor:
    """The part of a reconstruction that the crop of that `size` of a scan's `plane` shows.

    `leading` are the slices and frames that it must have.
    """
    if tuple(image.shape[:2]) != tuple(leading) or not _covers(image.shape, size):
        raise ReconError(f"its reconstruction {tuple(image.shape)} does not cover its target {(*leading, *size)}")
    if not image.isfinite().all():
        raise ReconError("its reconstruction holds NaN or infinity")
    if tuple(image.shape[2:]) == tuple(size):
        return image
    window, _ = align(plane if plane and _covers(plane, image.shape) else image.shape, image.shape, size)
    return cut(image, window)


def at_the_scale_of(volume: Volume, image: Tensor) -> Tensor:
    """DIRECT's engine and recon 0.1 save Calgary-Campinas' images √(ny nz) times brighter than the challenge does."""
    if volume.origin.format != "calgary":
        return image
    middle = volume.central_slice
    gain = (volume.plane[0] * volume.plane[1]) ** 0.5
    if image[middle].norm() <= gain**0.5 * np.linalg.norm(volume.read(middle).kspace):
        return image
    logger.warning(
        "%s: its reconstruction has the scale of an orthonormal FFT, and is divided by %.1f", volume.path, gain
    )
    return image / gain
