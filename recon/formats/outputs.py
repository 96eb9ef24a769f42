"""Writes a reconstructed volume in the formats that people view and score."""

import gzip
from collections.abc import Mapping
from pathlib import Path

import h5py
import numpy as np
from PIL import Image

from recon.files.local import atomic
from recon.formats import bart
from recon.structures import Volume

FORMATS = ("h5", "nii.gz", "nii", "cfl", "npy", "png")
MOSAIC_IMAGES = 64


def write_h5(path: Path, image: np.ndarray, attributes: Mapping[str, object], spread: np.ndarray | None = None) -> None:
    """fastMRI's submission layout. Dynamic data has its frames after the slices."""
    with atomic(path) as partial, h5py.File(partial, "w", locking=False) as file:
        for name, x in {"reconstruction": image, "uncertainty": spread}.items():
            if x is not None:
                file[name] = x[:, 0] if x.shape[1] == 1 else x
        file.attrs.update({name: value for name, value in attributes.items() if value})


def _nifti(image: np.ndarray, volume: Volume) -> bytes:
    """Columns, rows, slices, and then any series and frames. It has the voxel sizes, but no orientation."""
    import nibabel  # slow to import

    stacks = image.reshape(volume.series, -1, *image.shape[1:]).transpose(4, 3, 1, 0, 2)
    voxels = stacks.reshape(*stacks.shape[:3], -1)
    affine = np.diag([*reversed(volume.voxel_size or (1, 1, 1)), 1])
    nifti = nibabel.Nifti1Image(voxels[..., 0] if voxels.shape[3] == 1 else voxels, affine)
    nifti.header.set_xyzt_units("mm" if volume.voxel_size else "unknown")
    return nifti.to_bytes()


def _mosaic(image: np.ndarray) -> np.ndarray:
    """The slices and frames on one window, or an even choice of them if there are many."""
    planes = image.reshape(-1, *image.shape[2:])
    planes = planes[np.linspace(0, len(planes) - 1, min(len(planes), MOSAIC_IMAGES)).round().astype(int)]
    grey = (np.clip(planes / (np.quantile(planes, 0.999) or planes.max() or 1), 0, 1) * 255).round().astype(np.uint8)
    across = int(np.ceil(len(grey) ** 0.5))
    grey = np.pad(grey, ((0, -len(grey) % across), (0, 0), (0, 0)))
    return np.vstack([np.hstack(row) for row in grey.reshape(-1, across, *grey.shape[1:])])


def write(path: Path, kind: str, image: np.ndarray, volume: Volume, acceleration: float) -> None:
    """`image` is [slice, time, rows, columns]."""
    if kind == "h5":
        write_h5(path, image, {"acceleration": acceleration, "acquisition": volume.acquisition})
    elif kind == "cfl":
        bart.write_image(path, image)
    else:
        with atomic(path) as partial, partial.open("wb") as file:
            if kind == "npy":
                np.save(file, image[:, 0] if image.shape[1] == 1 else image)
            elif kind == "png":
                Image.fromarray(_mosaic(image)).save(file, "PNG")
            else:
                file.write(gzip.compress(_nifti(image, volume), 1) if kind == "nii.gz" else _nifti(image, volume))
