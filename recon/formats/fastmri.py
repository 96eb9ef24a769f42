"""Reads and writes HDF5 files in fastMRI's layout."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path

import h5py
import numpy as np

from recon.errors import ReconError
from recon.formats import hdf5
from recon.formats.scans import check_shape, with_found_sampling
from recon.masks.lines import centre_lines
from recon.masks.sampling import find_mask, is_undersampled, simplify
from recon.structures import Slice, Volume

TARGETS = ("reconstruction_rss", "reconstruction_esc")
MAP_NAMES = ("maps", "sensitivity_map")


def open_volume(path: Path) -> Volume:
    """Reads as little as it can, for a data set has a thousand of these."""
    with hdf5.opened(path) as file:
        kspace = hdf5.dataset(file, "kspace", "complex")
        if kspace.ndim not in (3, 4):
            raise ReconError(f"kspace has the shape {kspace.shape}; expected (slices, coils, H, W) or (slices, H, W)")
        slices, (rows, columns) = len(kspace), kspace.shape[-2:]
        shape = (slices, kspace.shape[1] if kspace.ndim == 4 else 1, 1, rows, columns)
        check_shape(shape)
        header = hdf5.Header(file.get("ismrmrd_header"))
        x, y = header.count("reconSpace/matrixSize/x") or rows, header.count("reconSpace/matrixSize/y") or columns
        crop = (min(rows, columns), columns) if y > columns else (min(rows, x), y)

        target_name = next((key for key in TARGETS[:: -1 if kspace.ndim == 3 else 1] if key in file), None)
        if target_name:
            found = hdf5.dataset(file, target_name, "real").shape
            if len(found) != 3 or found[0] != slices or found[1] > rows or found[2] > columns:
                raise ReconError(f"{target_name} of shape {found} does not fit kspace of shape {kspace.shape}")
            crop = found[1:]

        acquired, mask = _acquired_columns(header, columns), _read_mask(file, rows, columns)
        stated = mask is not None and not mask[..., slice(*acquired or (None,))].all()
        lines, voxel = hdf5.number(file, "num_low_frequency"), header.voxel_size()
        volume = Volume(
            path.name,
            path,
            shape,
            crop,
            partial(_read_slice, path, target_name, stated, _has_calibration(file)),
            columns=acquired,
            undersampled=stated,
            calibration_region=centre_lines(columns, min(int(lines), columns)) if lines else None,
            stores_target=target_name is not None,
            peak=hdf5.number(file, "max"),
            voxel_size=voxel and (voxel[2], *voxel[:2]),
            acquisition=hdf5.text(file, "acquisition"),
            acceleration=hdf5.number(file, "acceleration"),
        )
        coil = hdf5.as_complex(kspace[slices // 2, 0] if kspace.ndim == 4 else kspace[slices // 2])
        if stated or (coil.any() and not is_undersampled(find_mask(coil))):
            return volume
    return replace(volume, undersampled=with_found_sampling(volume).undersampled)


def _has_calibration(file: h5py.File) -> bool:
    """Whether `prepare` stored a separate calibration scan."""
    data = file.get("calibration")
    return "recon_recipe" in file.attrs and isinstance(data, h5py.Dataset) and data.shape == file["kspace"].shape


def _read_mask(file: h5py.File, rows: int, columns: int) -> np.ndarray | None:
    if "mask" not in file:
        return None
    data = hdf5.dataset(file, "mask", "real")
    if [n for n in data.shape if n != 1] not in ([columns], [rows, columns]):
        raise ReconError(f"mask has the shape {data.shape}; expected ({columns},) or ({rows}, {columns})")
    mask = data[()].reshape(1, -1, columns)
    if not mask.any() or not np.isfinite(mask).all():
        raise ReconError("mask is empty or not finite")
    return simplify(mask)


def _acquired_columns(header: hdf5.Header, columns: int) -> tuple[int, int] | None:
    encoded = header.count("encodedSpace/matrixSize/y")
    centre, last = (header.count(f"encodingLimits/kspace_encoding_step_1/{tag}") for tag in ("center", "maximum"))
    if encoded is None or not centre or last is None:
        return None
    first = encoded // 2 - centre
    # Limits that miss the middle of k-space describe some other grid, as after a crop that kept the old header.
    fits = first <= columns // 2 <= first + last and abs(encoded - columns) <= max(2, columns // 10)
    return (max(first, 0), min(first + last + 1, columns)) if fits else None


def _read_slice(path: Path, target_name: str | None, with_mask: bool, with_calibration: bool, index: int) -> Slice:
    with hdf5.opened(path) as file:
        kspace = hdf5.read_complex(file["kspace"], index)
        kspace = kspace.reshape(-1, 1, *kspace.shape[-2:])
        return Slice(
            kspace,
            file[target_name][index].astype(np.float32, copy=False)[None] if target_name else None,
            _read_mask(file, *kspace.shape[-2:]) if with_mask else None,
            hdf5.read_complex(file["calibration"], index).reshape(kspace.shape) if with_calibration else None,
        )


def open_maps(path: Path, shape: tuple[int, ...]) -> "partial[np.ndarray]":
    """Checks the coil maps in a file against a volume's shape, and returns their reader."""
    expected = (*shape[:2], *shape[3:])
    with hdf5.opened(path) as file:
        name = next((key for key in MAP_NAMES if key in file), MAP_NAMES[0])
        found = hdf5.dataset(file, name, "complex").shape
    if found not in [expected, *((expected[0], sets, *expected[1:]) for sets in (1, 2))]:
        raise ReconError(f"{name} has the shape {found}; expected {expected}, or two sets after the first axis")
    return partial(_read_maps, path, name)


def _read_maps(path: Path, name: str, index: int) -> np.ndarray:
    with hdf5.opened(path) as file:
        maps = hdf5.read_complex(file[name], index)
    return maps.reshape(-1, maps.shape[-3], 1, *maps.shape[-2:])


def _header(volume: Volume) -> bytes:
    """The fields that this reader and fastMRI's need, and no others."""
    first, stop = volume.columns or (0, volume.shape[-1])

    def space(tag: str, size: tuple[int, ...]) -> str:
        fields = f"<matrixSize><x>{size[0]}</x><y>{size[1]}</y><z>1</z></matrixSize>"
        if volume.voxel_size:
            z, x, y = volume.voxel_size
            fields += f"<fieldOfView_mm><x>{x * size[0]}</x><y>{y * size[1]}</y><z>{z}</z></fieldOfView_mm>"
        return f"<{tag}>{fields}</{tag}>"

    return (
        '<ismrmrdHeader xmlns="http://www.ismrm.org/ISMRMRD"><encoding>'
        f"{space('encodedSpace', volume.shape[-2:])}{space('reconSpace', volume.crop)}"
        f"<encodingLimits><kspace_encoding_step_1><minimum>0</minimum><maximum>{stop - first - 1}</maximum>"
        f"<center>{volume.shape[-1] // 2 - first}</center></kspace_encoding_step_1></encodingLimits>"
        "<trajectory>cartesian</trajectory></encoding></ismrmrdHeader>"
    ).encode()


def write_volume(file: h5py.File, volume: Volume, slices: Iterable[tuple[Slice, np.ndarray | None]]) -> None:
    """Writes the slices, each with its maps, as they come. What was not acquired must be zero."""
    single_coil = volume.shape[1] == 1
    masks: list[np.ndarray] = []
    for index, (data, maps) in enumerate(slices):
        arrays = {
            "kspace": data.kspace[0, 0] if single_coil else data.kspace[:, 0],
            "calibration": None if data.calibration is None else data.calibration[:, 0],
            TARGETS[single_coil]: None if data.target is None else data.target[0],
            "maps": None if maps is None else maps[0, :, 0] if len(maps) == 1 else maps[:, :, 0],
        }
        for name, array in arrays.items():
            if array is not None:
                file.require_dataset(name, (volume.slices, *array.shape), array.dtype)[index] = array
        if data.mask is not None and not any(np.array_equal(data.mask, mask) for mask in masks[:2]):
            masks.append(data.mask)
        if data.target is not None:
            file.attrs["max"] = max(file.attrs.get("max", 0.0), float(data.target.max()))
    if volume.undersampled and len(masks) == 1:  # where the slices differ, their zeros tell each one's sampling
        file["mask"] = masks[0].squeeze().astype(np.float32)
    file["ismrmrd_header"] = _header(volume)
    region = volume.calibration_region
    lines = int(region.sum()) if region is not None and len(region) == 1 else None
    facts = {"acquisition": volume.acquisition, "acceleration": volume.acceleration, "num_low_frequency": lines}
    file.attrs.update({name: value for name, value in facts.items() if value})
