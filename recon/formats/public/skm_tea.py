"""Reads the raw data of SKM-TEA, a set of 3-D knee scans with two echoes (Desai et al., NeurIPS Datasets, 2021).

Its slices lie along the readout. Those of the second echo follow those of the first.
"""

import json
import os
import re
from functools import partial
from pathlib import Path

import numpy as np

from recon.errors import ReconError
from recon.files.local import read_text
from recon.files.sources import MAX_LIST_MIB
from recon.formats import hdf5
from recon.formats.options import ReadOptions
from recon.formats.scans import check_shape, with_found_sampling
from recon.structures import Header, Origin, Reader, Slice, Stack, Volume

SCANS_FOLDER = "files_recon_calib-24"


def _read(path: Path, index: int, *, has_target: bool) -> Slice:
    with hdf5.reopened(path) as file:
        echo, row = divmod(index, len(file["kspace"]))
        kspace = hdf5.as_complex(file["kspace"][row])[:, :, echo]
        target = np.abs(hdf5.as_complex(file["target"][row])[None, :, :, echo, 0]) if has_target else None
    return Slice(np.ascontiguousarray(kspace.transpose(2, 0, 1))[:, None], target=target)


def _read_maps(path: Path, index: int) -> np.ndarray:
    """The echoes share them."""
    with hdf5.reopened(path) as file:
        maps = hdf5.as_complex(file["maps"][index % len(file["maps"])])
    return np.ascontiguousarray(maps.transpose(3, 2, 0, 1))[:, :, None]


def _read_mask(path: Path, name: str, plane: tuple[int, int]) -> np.ndarray:
    """It is stored without the zero padding."""
    with hdf5.reopened(path) as file:
        mask = file["masks"][name][()].astype(bool)
    spare = np.subtract(plane, mask.shape)
    return np.pad(mask, np.stack([spare // 2, spare - spare // 2], 1))


def _stored_masks(file: hdf5.Group, plane: tuple[int, int]) -> dict[float, str]:
    """Their names by their accelerations."""
    group = file.get("masks")
    if not isinstance(group, hdf5.Group):
        return {}
    names = {float(found[1]): name for name in group if (found := re.fullmatch(r"poisson_(\d+\.?\d*)x", name))}
    for name in names.values():
        shape = hdf5.dataset(group, name, "real").shape
        if len(shape) != 2 or np.greater(shape, plane).any():
            raise ReconError(f"masks/{name} of shape {shape} does not fit its planes of {plane}")
    return names


def open_volume(path: Path, options: ReadOptions) -> Volume:
    with hdf5.opened(path) as file:
        rows, ky, kz, echoes, coils = hdf5.dataset(file, "kspace", "complex").shape
        shape = (echoes * rows, coils, 1, ky, kz)
        check_shape(shape)
        for name, count in {"maps": coils, "target": echoes}.items():
            if name in file and (found := hdf5.dataset(file, name, "complex").shape) != (rows, ky, kz, count, 1):
                raise ReconError(f"{name} has the shape {found}; SKM-TEA's would have {(rows, ky, kz, count, 1)}")
        masks = _stored_masks(file, (ky, kz))
        volume = Volume(
            shape=shape,
            origin=Origin(name=path.name, path=path),
            header=Header(
                stacks=tuple(Stack(contrast=echo, echo=echo) for echo in range(echoes)),
                stores_target="target" in file,
                is_3d=True,
            ),
            reader=Reader(
                open_maps=partial(partial, _read_maps, path) if "maps" in file else None,
                slice=partial(_read, path, has_target="target" in file),
                masks={rate: partial(_read_mask, path, name, (ky, kz)) for rate, name in masks.items()},
            ),
        )
    return with_found_sampling(volume)


def read_split(path: Path) -> list[Path]:
    """The scans of one of SKM-TEA's annotation files, which lie in a folder of their own further up."""
    try:
        names = [Path(image["file_name"]).name for image in json.loads(read_text(path, MAX_LIST_MIB))["images"]]
    except (json.JSONDecodeError, KeyError, TypeError, RecursionError):
        raise ReconError(f"{path}: is no split of SKM-TEA, with a file_name for each of its images") from None
    folders = (parent / SCANS_FOLDER for parent in Path(os.path.abspath(path)).parents)
    folder = next(filter(Path.is_dir, folders), None)
    if folder is None:
        raise ReconError(f"{path}: has no folder {SCANS_FOLDER} beside it or further up")
    return [folder / name for name in names]
