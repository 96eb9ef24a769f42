"""Writes a reconstructed volume in the formats that people view and score."""

import gzip
import io
from collections.abc import Mapping
from pathlib import Path

import h5py
import numpy as np
from PIL import Image

from recon.files.local import atomic
from recon.formats import bart
from recon.structures import UNCERTAINTY, Reconstruction, Volume

FORMATS = ("h5", "nii.gz", "nii", "cfl", "npy", "png")
H5_DATASETS = {"image": "reconstruction", UNCERTAINTY: "uncertainty"}  # by the name of a result's image
MOSAIC_IMAGES = 64
WHITE_QUANTILE = 0.999  # A few bright pixels must not darken the picture.


def _without_lone_frame(image: np.ndarray) -> np.ndarray:
    return image[:, 0] if image.shape[1] == 1 else image


def write_h5(path: Path, result: Reconstruction, attributes: Mapping[str, object]) -> None:
    """fastMRI's submission layout. Dynamic data has its frames after the slices."""
    content = io.BytesIO()  # On a full disk, HDF5 fails again with each object that it frees, and may crash.
    with h5py.File(content, "w") as file:
        for name, dataset in H5_DATASETS.items():
            if name in result.images:
                file[dataset] = _without_lone_frame(result.images[name].numpy())
        file.attrs.update({name: value for name, value in attributes.items() if value})
    with atomic(path) as partial:
        partial.write_bytes(content.getbuffer())


def _nifti(image: np.ndarray, volume: Volume) -> bytes:
    """Columns, rows, slices, and then any series and frames. It has the voxel sizes, but no orientation."""
    import nibabel  # It is slow to import.

    stacks = image.reshape(volume.series, -1, *image.shape[1:]).transpose(4, 3, 1, 0, 2)
    voxels = stacks.reshape(*stacks.shape[:3], -1)
    affine = np.diag([*reversed(volume.voxel_size or (1, 1, 1)), 1])
    nifti = nibabel.Nifti1Image(voxels[..., 0] if voxels.shape[3] == 1 else voxels, affine)
    nifti.header.set_xyzt_units("mm" if volume.voxel_size else "unknown")
    return nifti.to_bytes()


def _mosaic(image: np.ndarray) -> np.ndarray:
    """The slices and frames on one window, or an even choice of them if there are many."""
    planes = image.reshape(-1, *image.shape[2:])
    chosen = np.linspace(0, len(planes) - 1, min(len(planes), MOSAIC_IMAGES)).round().astype(int)
    planes = planes[chosen]
    white = np.quantile(planes, WHITE_QUANTILE) or planes.max() or 1
    grey = (np.clip(planes / white, 0, 1) * 255).round().astype(np.uint8)
    across = int(np.ceil(len(grey) ** 0.5))
    grey = np.pad(grey, ((0, -len(grey) % across), (0, 0), (0, 0)))
    return np.vstack([np.hstack(row) for row in grey.reshape(-1, across, *grey.shape[1:])])


def write(path: Path, kind: str, result: Reconstruction) -> None:
    """Writes one of the FORMATS."""
    volume = result.volume
    image = result.image.numpy()
    if kind == "h5":
        acceleration = volume.acceleration or round(result.acceleration, 2)
        write_h5(path, result, {"acceleration": acceleration, "acquisition": volume.acquisition})
        return
    if kind == "cfl":
        bart.write_image(path, image)
        return
    with atomic(path) as partial, partial.open("wb") as file:
        if kind == "npy":
            np.save(file, _without_lone_frame(image))
        elif kind == "png":
            Image.fromarray(_mosaic(image)).save(file, "PNG")
        elif kind == "nii":
            file.write(_nifti(image, volume))
        else:
            file.write(gzip.compress(_nifti(image, volume), compresslevel=1))
