"""Reads NIfTI volumes: magnitudes to simulate from, and labels."""

import zlib
from pathlib import Path
from typing import Any

import numpy as np

from recon.errors import ReconError, first_line

SUFFIXES = (".nii", ".nii.gz")
MAX_VOXELS = 2**28
SAME_PLACE_MM = 0.1


def read(path: Path, affine: np.ndarray | None = None, most: int = MAX_VOXELS) -> np.ndarray:
    """[slice, rows, columns], with the file's second axis as the rows: upright for the usual axial volume.

    With the `affine` of a scan, from (slice, row, column, 1), a file that has its own is turned to lie like it.
    A file of more than `most` voxels is refused before it is read.
    """
    import nibabel  # It is slow to import.

    try:
        image = nibabel.squeeze_image(nibabel.load(path))  # type: ignore[no-untyped-call]
        if len(image.shape) not in (2, 3) or np.prod(image.shape, dtype=float) > most:
            raise ReconError(f"has the shape {image.shape}; expected one volume of at most {most:,} voxels")
        voxels = np.atleast_3d(np.asarray(image.dataobj))
    except (OSError, EOFError, zlib.error, nibabel.filebasedimages.ImageFileError) as error:
        raise ReconError(f"cannot be read as NIfTI ({first_line(error)})") from None
    if affine is not None and (image.header["sform_code"] or image.header["qform_code"]):
        voxels = _turned(voxels, image.affine, wanted=affine[:, [2, 1, 0, 3]])
    return voxels.T


def grid_of(path: Path) -> tuple[tuple[int, ...], np.ndarray | None]:
    """The shape that `read` gives for a sound file, and the affine that turns another file to lie like it."""
    import nibabel

    image = nibabel.squeeze_image(nibabel.load(path))  # type: ignore[no-untyped-call]
    is_oriented = image.header["sform_code"] or image.header["qform_code"]
    return (*image.shape, 1)[2::-1], image.affine[:, [2, 1, 0, 3]] if is_oriented else None


def _turned(voxels: np.ndarray, affine: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    import nibabel

    orientations: Any = nibabel.orientations
    turn = orientations.ornt_transform(orientations.io_orientation(affine), orientations.io_orientation(wanted))
    if not np.allclose(affine @ orientations.inv_ornt_aff(turn, voxels.shape), wanted, atol=SAME_PLACE_MM):
        raise ReconError("its voxels lie elsewhere than those of the scan's image; resample it onto that grid")
    return orientations.apply_orientation(voxels, turn)
