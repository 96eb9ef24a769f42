"""The `prepare` tool: writes data sets in fastMRI's layout, a file at a time, and passes over those that are done."""

import json
import zlib
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path

import h5py
import numpy as np
import torch
from torch.nn import functional as F
from tqdm import tqdm

from recon import format_fastmri
from recon.errors import ReconError, first_line
from recon.files import atomic, remove_partial_files
from recon.physics import READOUT, centre, fftc, ifftc
from recon.sampling import find_mask
from recon.simulate import acquire, slice_position
from recon.sources import find_files, output_names
from recon.structures import Slice, derive_seed

NIFTI_SUFFIXES = (".nii", ".nii.gz")
MAX_VOXELS = 2**28


def simulate(
    source: str, output: Path, size: tuple[int, int] | None, coils: int, oversampling: int, noise: float | None
) -> None:
    """Simulates k-space from the slices, on the last axis, of NIfTI magnitude volumes."""
    write = partial(_simulate_file, size=size, coils=coils, oversampling=oversampling, noise=noise)
    _convert(find_files(source, NIFTI_SUFFIXES), output, write, write.keywords)


def rewrite(source: str, output: Path) -> None:
    """Rewrites k-space files with only those readout rows that their output keeps."""
    _convert(find_files(source, format_fastmri.SUFFIXES), output, _rewrite_file, {"oversampling": 1})


def _convert(
    files: dict[str, Path], output: Path, write: Callable[[Path, str, h5py.File], None], options: dict[str, object]
) -> None:
    destinations = {name: output / relative for name, relative in output_names(files).items()}
    inputs = {path.resolve() for path in files.values()}
    if any(path.resolve() in inputs for path in destinations.values()):
        raise ReconError(f"{output}: holds the input files, which would be overwritten; choose another folder")
    remove_partial_files(output)
    written, faults = 0, []
    for name, path in tqdm(files.items(), unit="file"):
        try:
            recipe = json.dumps({**options, "source_bytes": path.stat().st_size})
            if not _is_done(destinations[name], recipe):
                with atomic(destinations[name]) as partial_file, h5py.File(partial_file, "w") as file:
                    write(path, name, file)
                    file.attrs["recon_recipe"] = recipe
                written += 1
        except (ReconError, FileNotFoundError) as error:
            faults.append(f"{path}: {error}")
    print(f"{output}: {written} written, {len(files) - written - len(faults)} already there")
    if faults:
        raise ReconError("\n".join(faults))


def _is_done(path: Path, recipe: str) -> bool:
    if not path.exists():
        return False
    try:
        with h5py.File(path, "r") as file:
            if file.attrs.get("recon_recipe") == recipe:
                return True
    except OSError:
        pass
    raise ReconError(f"{path} exists, but was not made from it with these options; remove it or use another folder")


def _read_nifti(path: Path) -> np.ndarray:
    """[slice, rows, columns], with the file's second axis as the rows: upright for the usual axial volume."""
    import nibabel  # only this tool needs it, and it is slow to import

    try:
        image = nibabel.squeeze_image(nibabel.load(path))  # type: ignore[no-untyped-call]
        if len(image.shape) not in (2, 3) or np.prod(image.shape, dtype=float) > MAX_VOXELS:
            raise ReconError(f"has the shape {image.shape}; expected one volume of at most {MAX_VOXELS:,} voxels")
        voxels = np.atleast_3d(np.abs(np.asarray(image.dataobj)).astype(np.float32)).T
    except (OSError, EOFError, zlib.error, nibabel.filebasedimages.ImageFileError) as error:
        raise ReconError(f"cannot be read as NIfTI ({first_line(error)})") from None
    if not np.isfinite(voxels).all() or not voxels.any():
        raise ReconError("is empty, or holds NaN or infinity")
    return voxels


def _simulate_file(
    path: Path,
    name: str,
    file: h5py.File,
    size: tuple[int, int] | None,
    coils: int,
    oversampling: int,
    noise: float | None,
) -> None:
    voxels = _read_nifti(path)
    if size:
        voxels = F.interpolate(torch.from_numpy(voxels)[None], size, mode="bilinear", antialias=True)[0].numpy()
    rows, columns = voxels.shape[1:]
    if coils * oversampling * rows * columns > format_fastmri.MAX_SLICE_SAMPLES:
        raise ReconError(f"would be past the limit of {format_fastmri.MAX_SLICE_SAMPLES:,} samples a slice")
    voxels = voxels / np.quantile(voxels[voxels > 0], 0.99)
    slices = (
        acquire(image, derive_seed(name), slice_position(index, len(voxels)), coils, oversampling, noise)
        for index, image in enumerate(voxels)
    )
    _write_slices(file, slices, len(voxels))
    file["ismrmrd_header"] = format_fastmri.header((rows * oversampling, columns), (rows, columns))


def _rewrite_file(path: Path, name: str, file: h5py.File) -> None:
    volume = format_fastmri.open_volume(path, name)
    rows = centre(volume.shape, volume.crop)[0]

    def shorten(data: Slice) -> Slice:
        if volume.undersampled and (find_mask(data.kspace) if data.mask is None else data.mask).shape[0] > 1:
            raise ReconError("is undersampled along the readout, so its rows cannot be dropped")
        hybrid = ifftc(torch.from_numpy(data.kspace), (READOUT,))
        return replace(data, kspace=fftc(hybrid[..., rows, :], (READOUT,)).numpy())

    _write_slices(file, (shorten(volume.read(index)) for index in range(volume.slices)), volume.slices)
    file["ismrmrd_header"] = format_fastmri.header((volume.crop[0], volume.shape[-1]), volume.crop, volume.columns)
    with h5py.File(path, "r", locking=False) as original:  # by name, so that no patient's details come along
        for key in {"acquisition", "acceleration", "num_low_frequency"} & set(original.attrs):
            file.attrs[key] = original.attrs[key]
        for key in set(format_fastmri.MAP_NAMES) & set(original):
            read_maps = format_fastmri.open_maps(path, volume.shape)
            for index in range(volume.slices):
                _store(file, key, index, volume.slices, read_maps(index)[0, :, 0, rows])


def _store(file: h5py.File, name: str, index: int, count: int, array: np.ndarray) -> None:
    file.require_dataset(name, (count, *array.shape), array.dtype)[index] = array


def _write_slices(file: h5py.File, slices: Iterable[Slice], count: int) -> None:
    for index, data in enumerate(slices):
        single_coil = len(data.kspace) == 1
        _store(file, "kspace", index, count, data.kspace[0, 0] if single_coil else data.kspace[:, 0])
        if data.target is not None:
            _store(file, "reconstruction_esc" if single_coil else "reconstruction_rss", index, count, data.target[0])
            file.attrs["max"] = max(file.attrs.get("max", 0.0), float(data.target.max()))
        if data.mask is not None and index == 0:
            file["mask"] = data.mask[0].astype(np.float32)
