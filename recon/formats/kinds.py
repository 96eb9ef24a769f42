"""The formats that recon reads, and how the content of a file tells which it is."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import h5py

from recon.errors import ReconError
from recon.formats import arrays, bart, fastmri, foreign, hdf5, outside
from recon.formats.non_cartesian import files as non_cartesian
from recon.formats.options import ReadOptions
from recon.formats.public import breast, calgary, cmrxrecon, prostate, skm_tea
from recon.formats.raw import bruker, bruker_file, ismrmrd, ismrmrd_file, mrd_stream, twix, twix_file
from recon.structures import Volume

START_BYTES = 2048  # This much of a file tells its format.


@dataclass(frozen=True)
class Format:
    open: Callable[[Path, ReadOptions], Volume]
    suffixes: tuple[str, ...] = ()  # A folder is searched for these. A file that is named directly may have any.
    recognises: Callable[[bytes], bool] | None = None  # from the start of a file that is not HDF5, MATLAB or NumPy
    scored_crop: Callable[[int, int], tuple[int, int]] | None = None  # where its challenge scores a part of the image
    files: Callable[[Path], tuple[Path, ...]] | None = None  # where a scan has several


FORMATS = {
    "fastmri": Format(fastmri.open_volume, (".h5", ".hdf5")),
    "ismrmrd": Format(ismrmrd.open_volume, (".mrd", ".ismrmrd")),
    "twix": Format(twix.open_volume, (".dat",), twix_file.is_twix),
    "ismrmrd stream": Format(
        partial(ismrmrd.open_volume, container=ismrmrd_file.read_stream), recognises=mrd_stream.is_stream
    ),
    "bart": Format(bart.open_volume, (".cfl",), files=bart.files_of),
    "bruker": Format(bruker.open_volume, bruker_file.NAMES, files=bruker_file.files_of),
    "npy": Format(partial(arrays.open_volume, container="npy"), (".npy",)),
    "npz": Format(partial(arrays.open_volume, container="npz"), (".npz",)),
    "mat": Format(partial(arrays.open_volume, container="mat"), (".mat",)),
    "mat73": Format(partial(arrays.open_volume, container="mat73")),
    "hdf5": Format(partial(arrays.open_volume, container="hdf5")),
    "calgary": Format(calgary.open_volume),
    "cmrxrecon": Format(cmrxrecon.open_volume, scored_crop=cmrxrecon.scored_crop),
    "cmrxrecon v5": Format(cmrxrecon.open_v5, scored_crop=cmrxrecon.scored_crop),
    "fastmri prostate": Format(prostate.open_volume),
    "fastmri breast": Format(breast.open_volume),
    "skm-tea": Format(skm_tea.open_volume),
}
SUFFIXES = tuple(suffix for each in FORMATS.values() for suffix in each.suffixes)
SIGNATURES = {b"\x93NUMPY": "npy", b"PK": "npz", b"MATLAB": "mat"}


def _is_called_an_array(options: ReadOptions, axes: int) -> bool:
    """Four axes are in fastMRI's order, even where the user insists that they hold k-space."""
    return bool(
        options.variable or options.axes or options.trajectory or options.trajectory_variable
    ) or options.content not in (
        "auto",
        "kspace" if axes == 4 else "",
    )


def _with_five_axes(kspace: h5py.Dataset, file: hdf5.Group) -> str | None:
    if hdf5.is_complex(kspace.dtype):
        return "skm-tea" if "maps" in file and "target" in file else None
    return "fastmri breast" if len(kspace) == 2 and kspace.shape[-1] != 2 else None


def _identify_matlab(path: Path, options: ReadOptions) -> str:
    is_cmrxrecon = cmrxrecon.find_variable(arrays.variable_names(path, "mat"), path)
    return "cmrxrecon v5" if is_cmrxrecon and not _is_called_an_array(options, 0) else "mat"


def _identify_hdf5(path: Path, is_matlab: bool, options: ReadOptions) -> str:
    """The options for plain arrays never change how a file is read that says itself what it is."""
    with hdf5.opened(path) as file:
        kspace = file.get("kspace")
        if ismrmrd_file.find_groups(file):
            return "ismrmrd"
        variable = cmrxrecon.find_variable(file, path) or ""
        if variable.startswith("kspace_") or (variable and not _is_called_an_array(options, 0)):
            return "cmrxrecon"
        if isinstance(kspace, h5py.Dataset) and kspace.ndim == 5 and not is_matlab:
            if "calibration_data" in file:
                return "fastmri prostate"
            if (kind := _with_five_axes(kspace, file)) and not _is_called_an_array(options, 0):
                return kind
        if any(name in file for name in ("ismrmrd_header", *fastmri.TARGETS)):
            return "fastmri"
        foreign.refuse_scan_archive(path, file)
        is_non_cartesian = options.trajectory or any(name.lower() in non_cartesian.NAMES for name in file)
        may_be_a_data_set = not is_matlab and not is_non_cartesian
        if isinstance(kspace, h5py.Dataset) and may_be_a_data_set and not _is_called_an_array(options, kspace.ndim):
            if hdf5.is_complex(kspace.dtype):
                return "fastmri"
            return "hdf5" if kspace.shape and kspace.shape[-1] == 2 else "calgary"
        return "mat73" if is_matlab else "hdf5"


def identify(path: Path, options: ReadOptions) -> str:
    """The name of its format, or the import path of the user's own reader."""
    if not path.is_file():
        raise ReconError("no such file")
    if path.name.lower().endswith(outside.suffixes(options.reader)):
        return options.reader
    with path.open("rb") as file:
        start = file.read(START_BYTES)
    if path.suffix == ".cfl" or (path.suffix == ".hdr" and start.lstrip(b"\xef\xbb\xbf").startswith(b"#")):
        return "bart"  # Its data is bare numbers.
    if bruker_file.is_scan(path):
        return "bruker"
    if start.startswith((b"\x89HDF", b"MATLAB 7.3")) or h5py.is_hdf5(path):
        return _identify_hdf5(path, start.startswith(b"MATLAB"), options)
    for magic, kind in SIGNATURES.items():
        if start.startswith(magic):
            return _identify_matlab(path, options) if kind == "mat" else kind
    foreign.refuse_by_content(start)
    for kind, each in FORMATS.items():
        if each.recognises and each.recognises(start):
            return kind
    foreign.refuse_by_name(path)
    raise ReconError(
        "is of no known format: not HDF5, ISMRMRD, Siemens twix, Bruker, BART, NumPy or MATLAB" if start else "is empty"
    )
