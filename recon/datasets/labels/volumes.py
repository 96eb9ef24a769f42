"""Label volumes: a whole number for each pixel of a scan's image, where 0 is no label."""

import math
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

import h5py
import numpy as np

from recon.datasets.labels.matching import Claim, matched, parts_of
from recon.errors import ReconError, about
from recon.files.sources import find_files
from recon.formats import hdf5, nifti
from recon.formats.outputs import affine_of
from recon.structures import Volume

SUFFIXES = (*nifti.SUFFIXES, ".h5", ".hdf5")
ENDINGS = ("", "_labels", "_label", "_segmentation", "_seg", "_mask")  # A file's name is the scan's, with one of these.
MOST_SURPLUS = 8
MAX_CLASSES = 256
OWN = "file"  # As a source of labels, this stands for those in each data file.


def find(source: str, scans: Iterable[Path]) -> dict[Path, Path]:
    """The label file of each of these scans that has one."""
    files = find_files(source, SUFFIXES)
    claims = [claim for name, path in files.items() for claim in _claims_of(name, path)]
    return {scan: Path(label) for scan, label in matched(claims, scans).items()}


def _claims_of(name: str, path: Path) -> Iterator[Claim]:
    """One for each scan that its name could mean."""
    *folders, stem = parts_of(name)
    above = parts_of(os.path.abspath(path))[: -len(folders) - 1]
    for ending in ENDINGS:
        if stem.lower().endswith(ending) and stem.lower() != ending:
            scan = stem[: len(stem) - len(ending)]
            yield Claim(str(path), (*folders, scan), above)
            if folders and folders[-1] == scan:  # A folder for each scan, where the scans themselves have none.
                yield Claim(str(path), (*folders[:-1], scan), above)


def read(path: Path, volume: Volume) -> np.ndarray:
    """[slice, 1 or time, rows, columns], of the size of the volume's crop or of its whole image."""
    with about(path):
        labels = _read(path, affine_of(volume), pixels=volume.slices * volume.frames * math.prod(volume.plane))
        leading = [(volume.slices,), (volume.slices, volume.frames)]
        if labels.shape[:-2] not in leading or labels.shape[-2:] not in (volume.crop, volume.plane):
            expected = (volume.slices, *volume.crop)
            raise ReconError(f"its labels are {labels.shape}, but the image of {volume.name} is {expected}")
        _check_values(labels)
    return labels.reshape(volume.slices, -1, *labels.shape[-2:])


def read_beside(path: Path, image: Path) -> np.ndarray:
    """[slice, rows, columns], as `nifti.read` gives that image."""
    shape, affine = nifti.grid_of(image)
    with about(path):
        labels = _read(path, affine, pixels=math.prod(shape))
        if labels.shape != shape:
            raise ReconError(f"its labels are {labels.shape}, but the image is {shape}")
        _check_values(labels)
    return labels.astype(np.min_scalar_type(int(labels.max())))


def _check_values(labels: np.ndarray) -> None:
    classes = np.unique(labels)
    is_whole = (
        not np.iscomplexobj(classes) and np.isfinite(classes).all() and (classes == np.abs(classes.round())).all()
    )
    if not is_whole or len(classes) > MAX_CLASSES:
        raise ReconError(f"holds no labels, which are at most {MAX_CLASSES} whole numbers from 0 on")


def has_own(path: Path | None) -> bool:
    if path is None or not h5py.is_hdf5(path):
        return False
    with hdf5.opened(path) as file:
        return any(name.lower() in hdf5.LABEL_NAMES for name in file)


def _read(path: Path, affine: np.ndarray | None, pixels: int) -> np.ndarray:
    """Labels that are far more than the `pixels` of their image are refused before they take any memory."""
    most = min(MOST_SURPLUS * pixels, nifti.MAX_VOXELS)
    if path.name.lower().endswith(nifti.SUFFIXES):
        return nifti.read(path, affine, most)
    with hdf5.opened(path) as file:
        name = next((name for name in file if name.lower() in hdf5.LABEL_NAMES), hdf5.LABEL_NAMES[0])
        data = hdf5.dataset(file, name, "real")
        if data.size > most:
            raise ReconError(f"its labels are {data.shape}, but the image has only {pixels:,} pixels")
        return data[()].astype(np.uint8) if data.dtype == bool else data[()]
