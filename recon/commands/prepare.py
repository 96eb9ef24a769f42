"""The `prepare` tool: writes data sets in fastMRI's layout, a file at a time, and passes over those that are done."""

import json
import zlib
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

import h5py
import numpy as np
import torch
from torch.nn import functional as F

from recon.coils.espirit_maps import espirit
from recon.coils.virtual import CoilOptions
from recon.commands.options import (
    SOURCE,
    Parser,
    add_array_options,
    add_coil_options,
    array_options,
    at_least,
    coil_options,
    for_each,
)
from recon.errors import ReconError, first_line
from recon.files.local import atomic, remove_partial_files
from recon.files.sources import find_files, output_names
from recon.formats import fastmri, hdf5, opening
from recon.formats.arrays import ArrayOptions
from recon.formats.scans import check_shape
from recon.masks.sampling import own_sampling
from recon.physics import READOUT, centre, cut, fftc, ifftc, reference_image
from recon.simulation.volumes import acquire, slice_position
from recon.structures import Slice, Volume, derive_seed

NIFTI_SUFFIXES = (".nii", ".nii.gz")
MAX_VOXELS = 2**28


def simulate(
    source: str, output: Path, size: tuple[int, int] | None, coils: int, oversampling: int, noise: float | None
) -> None:
    """Simulates k-space from the slices, on the last axis, of NIfTI magnitude volumes."""
    write = partial(_simulate_file, size=size, coils=coils, oversampling=oversampling, noise=noise)
    _convert(find_files(source, NIFTI_SUFFIXES), output, write, write.keywords)


def rewrite(source: str, output: Path, arrays: ArrayOptions, coils: CoilOptions, map_sets: int) -> None:
    """Rewrites k-space of any format with only the readout rows that its output keeps, and any ESPIRiT maps."""
    write = partial(_rewrite_file, arrays=arrays, coils=coils, map_sets=map_sets)
    _convert(
        find_files(source, opening.suffixes(arrays)),
        output,
        write,
        {**asdict(arrays), **asdict(coils), "sets": map_sets},
    )


def _convert(
    files: dict[str, Path], output: Path, write: Callable[[Path, str, h5py.File], None], options: dict[str, object]
) -> None:
    destinations = {name: output / relative for name, relative in output_names(files).items()}
    inputs = {path.resolve() for path in files.values()}
    if any(path.resolve() in inputs for path in destinations.values()):
        raise ReconError(f"{output}: holds the input files, which would be overwritten; choose another folder")
    remove_partial_files(output)

    def convert(name: str, path: Path) -> str:
        if not path.is_file():
            raise ReconError("no such file")
        recipe = json.dumps({**options, "source_bytes": path.stat().st_size})
        if _is_done(destinations[name], recipe):
            return f"{destinations[name]}: already there"
        with atomic(destinations[name]) as partial_file, h5py.File(partial_file, "w") as file:
            write(path, name, file)
            file.attrs["recon_recipe"] = recipe
        return f"{destinations[name]}: written"

    for_each(files, convert)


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
    rows, columns = size or voxels.shape[1:]
    shape = (len(voxels), coils, 1, rows * oversampling, columns)
    check_shape(shape)
    if size:
        voxels = F.interpolate(torch.from_numpy(voxels)[None], size, mode="bilinear", antialias=True)[0].numpy()
    voxels = voxels / np.quantile(voxels[voxels > 0], 0.99)

    def read(index: int) -> Slice:
        return acquire(voxels[index], derive_seed(name), slice_position(index, len(voxels)), coils, oversampling, noise)

    volume = Volume(name, path, shape, (rows, columns), read)
    fastmri.write_volume(file, volume, ((read(index), None) for index in range(volume.slices)))


def _rewrite_file(
    path: Path, name: str, file: h5py.File, arrays: ArrayOptions, coils: CoilOptions, map_sets: int
) -> None:
    volume = opening.open_aloud(path, name, arrays)
    if volume.shape[2] > 1:
        raise ReconError("has frames, for which fastMRI's layout has no axis; use the file as it is")
    if volume.format == "fastmri":
        with hdf5.opened(path) as original:
            if any(key in original for key in fastmri.MAP_NAMES):
                volume = replace(volume, read_maps=fastmri.open_maps(path, volume.shape))
    volume = coils.apply(volume)
    # Rows can only be dropped where the readout is fully sampled.
    by_lines = not volume.undersampled or own_sampling(volume, volume.read(volume.slices // 2))[0].shape[1] == 1
    size = (volume.crop[0] if by_lines else volume.shape[-2], volume.shape[-1])
    window = centre(volume.shape, size)

    def shorten(kspace: np.ndarray) -> torch.Tensor:
        whole = torch.from_numpy(kspace)
        return whole if size == kspace.shape[-2:] else fftc(cut(ifftc(whole, (READOUT,)), window), (READOUT,))

    def convert(index: int) -> tuple[Slice, np.ndarray | None]:
        data = volume.read(index)
        mask, _ = own_sampling(volume, data)
        kspace, target = shorten(np.where(mask, data.kspace, 0) if volume.undersampled else data.kspace), data.target
        calibration = None if data.calibration is None else shorten(data.calibration)
        if not kspace.isfinite().all():
            raise ReconError(f"slice {index} holds NaN or infinity")
        if target is None and not volume.undersampled:
            target = reference_image(kspace, centre(size, volume.crop), 0).numpy()
        maps = volume.read_maps(index)[..., window[0], :] if volume.read_maps else None
        if map_sets:
            maps = espirit((kspace if calibration is None else calibration)[None], map_sets)[0].numpy()
        return Slice(kspace.numpy(), target, mask, None if calibration is None else calibration.numpy()), maps

    short = replace(volume, shape=(*volume.shape[:3], *size))
    fastmri.write_volume(file, short, map(convert, range(volume.slices)))


def main(words: Sequence[str]) -> None:
    parser = Parser(
        "recon prepare", description="Write a data set in fastMRI's layout, passing over files that are done."
    )
    verbs = parser.add_subparsers(dest="verb", required=True)
    simulating = verbs.add_parser("simulate", help="simulate multi-coil k-space from NIfTI magnitude volumes")
    rewriting = verbs.add_parser("rewrite", help="rewrite k-space of any format without its readout oversampling")
    for verb in (simulating, rewriting):
        verb.add_argument("source", help=SOURCE)
        verb.add_argument("output", type=Path, help="the folder to write to")
    count = at_least(1, int)
    simulating.add_argument("--size", type=count, nargs=2, metavar=("ROWS", "COLUMNS"), help="resize the slices first")
    simulating.add_argument("--coils", type=count, default=8, help="default: %(default)s")
    simulating.add_argument("--oversampling", type=count, default=2, help="of the readout; default: %(default)s")
    simulating.add_argument("--noise", type=at_least(0, float), help="relative to bright tissue; default: by volume")
    rewriting.add_argument("--espirit", type=int, choices=(1, 2), default=0, help="store so many sets of ESPIRiT maps")
    add_array_options(rewriting)
    add_coil_options(rewriting)
    args = parser.parse_args(words)
    if args.verb == "simulate":
        simulate(args.source, args.output, args.size, args.coils, args.oversampling, args.noise)
    else:
        rewrite(args.source, args.output, array_options(args), coil_options(args), args.espirit)
