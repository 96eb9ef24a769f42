"""NIfTI volumes: magnitudes to simulate from, labels, and the images and maps that recon writes."""

import gzip
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from recon.errors import ReconError, first_line
from recon.files.local import write_bytes

SUFFIXES = (".nii", ".nii.gz")
MAX_VOXELS = 2**28
SAME_PLACE_MM = 0.1
LONGEST_SIDE = 2**15 - 1
SCANNER = 1  # NIfTI's code for an affine into the scanner's own frame


def read(path: Path, affine: np.ndarray | None = None, most: int = MAX_VOXELS) -> np.ndarray:
    """[slice, rows, columns], with the file's second axis as the rows: upright for the usual axial volume.

    With the `affine` of a scan, from (slice, row, column, 1), a file that has its own is turned to lie like it.
    A file of more than `most` voxels is refused before it is read.
    """
    import nibabel  # It is slow to import.

    with _reading():
        image = nibabel.squeeze_image(nibabel.load(path))  # type: ignore[no-untyped-call]
        if len(image.shape) not in (2, 3) or np.prod(image.shape, dtype=float) > most:
            raise ReconError(f"has the shape {image.shape}; expected one volume of at most {most:,} voxels")
        voxels = np.atleast_3d(np.asarray(image.dataobj))
    if affine is not None and (image.header["sform_code"] or image.header["qform_code"]):
        voxels = _turned(voxels, image.affine, wanted=affine[:, [2, 1, 0, 3]])
    return voxels.T


def read_volumes(path: Path) -> tuple[np.ndarray, np.ndarray | None, tuple[float, ...]]:
    """[volume, slice, rows, columns] images as `write` takes them, with their affine if any, and their voxel size."""
    import nibabel

    with _reading():
        image: Any = nibabel.load(path)
        if len(image.shape) not in (2, 3, 4) or np.prod(image.shape, dtype=float) > MAX_VOXELS:
            raise ReconError(
                f"has the shape {image.shape}; expected up to four axes, and at most {MAX_VOXELS:,} voxels"
            )
        voxels = np.asarray(image.dataobj).reshape(*image.shape, *[1] * (4 - len(image.shape)))
    is_oriented = image.header["sform_code"] or image.header["qform_code"]
    voxel_size = tuple(map(float, image.header["pixdim"][3:0:-1]))
    return voxels.T, image.affine[:, [2, 1, 0, 3]] if is_oriented else None, voxel_size


@contextmanager
def _reading() -> Iterator[None]:
    import nibabel

    try:
        yield
    except (OSError, EOFError, zlib.error, nibabel.filebasedimages.ImageFileError) as error:
        raise ReconError(f"cannot be read as NIfTI ({first_line(error)})") from None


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


def write(path: Path, images: np.ndarray, affine: np.ndarray | None, voxel_size: tuple[float, ...] | None) -> None:
    """[volume, slice, rows, columns] images, which the file has in reverse. Without an affine, both its codes are 0."""
    import nibabel

    voxels = images.T
    if max(voxels.shape) > LONGEST_SIDE:
        raise ReconError(f"its image of {voxels.shape} voxels is past NIfTI's limit of {LONGEST_SIDE:,} a side")
    nifti = nibabel.Nifti1Image(voxels[..., 0] if len(images) == 1 else voxels, affine=None)
    nifti.header["pixdim"][1:4] = (voxel_size or (1, 1, 1))[::-1]
    nifti.header.set_xyzt_units("mm" if voxel_size else "unknown")
    if affine is not None:
        affine = affine[:, [2, 1, 0, 3]]
        nifti.set_sform(affine, SCANNER)
        directions = affine[:3, :3] / np.linalg.norm(affine[:3, :3], axis=0)
        if np.allclose(directions.T @ directions, np.eye(3), atol=1e-3):  # A qform cannot shift slices sideways.
            nifti.set_qform(affine, SCANNER)
    content = nifti.to_bytes()
    write_bytes(path, gzip.compress(content, compresslevel=1, mtime=0) if path.suffix.lower() == ".gz" else content)
