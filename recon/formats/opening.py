"""Tells a file's format by its content, and opens it. A reader's errors leave it to the caller to name the file."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

import h5py

from recon.errors import ReconError, about
from recon.files.sources import find_files
from recon.files.watch import Read, WatchedReader
from recon.formats import arrays, bart, fastmri, foreign, hdf5, outside
from recon.formats.corrections import corrected
from recon.formats.off_grid import files as off_grid
from recon.formats.options import ReadOptions
from recon.formats.public import breast, calgary, cmrxrecon, prostate, skm_tea
from recon.formats.raw import ismrmrd, ismrmrd_file, pulseq_file, twix, twix_file
from recon.options import ARRAYS, RAW
from recon.structures import Volume
from recon.structures.volume import FrameReader

# A folder is searched for these. A file that is named directly may have any suffix.
SUFFIXES = (".h5", ".hdf5", ".mrd", ".ismrmrd", ".dat", ".cfl", ".npy", ".npz", ".mat")
SIGNATURES = {b"\x93NUMPY": "npy", b"PK": "npz", b"MATLAB": "mat"}
START_BYTES = 2048  # So much of a file tells its format.
READERS: dict[str, Callable[[Path, ReadOptions], Volume]] = {
    "fastmri": lambda path, options: fastmri.open_volume(path),
    "calgary": lambda path, options: calgary.open_volume(path),
    "cmrxrecon": lambda path, options: cmrxrecon.open_volume(path),
    "cmrxrecon v5": lambda path, options: cmrxrecon.open_v5(path),
    "fastmri prostate": lambda path, options: prostate.open_volume(path),
    "fastmri breast": breast.open_volume,
    "skm-tea": lambda path, options: skm_tea.open_volume(path),
    "ismrmrd": ismrmrd.open_volume,
    "ismrmrd stream": partial(ismrmrd.open_volume, container=ismrmrd_file.read_stream),
    "twix": twix.open_volume,
    "bart": bart.open_volume,
}


def _is_called_an_array(options: ReadOptions, axes: int) -> bool:
    """Four axes are in fastMRI's order, even where the user insists that they hold k-space."""
    return bool(options.variable or options.axes or options.trajectory) or options.content not in (
        "auto",
        "kspace" if axes == 4 else "",
    )


def _with_five_axes(kspace: h5py.Dataset, file: hdf5.Group) -> str | None:
    if hdf5.is_complex(kspace.dtype):
        return "skm-tea" if "maps" in file and "target" in file else None
    return "fastmri breast" if len(kspace) == 2 else None


def _identify_matlab(path: Path, options: ReadOptions) -> str:
    arrays.check_matlab_file(path)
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
        is_off_grid = options.trajectory or any(name.lower() in off_grid.NAMES for name in file)
        may_be_a_data_set = not is_matlab and not is_off_grid
        if isinstance(kspace, h5py.Dataset) and may_be_a_data_set and not _is_called_an_array(options, kspace.ndim):
            return "fastmri" if hdf5.is_complex(kspace.dtype) else "calgary"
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
    if start.startswith((b"\x89HDF", b"MATLAB 7.3")) or h5py.is_hdf5(path):
        return _identify_hdf5(path, start.startswith(b"MATLAB"), options)
    for magic, kind in SIGNATURES.items():
        if start.startswith(magic):
            return _identify_matlab(path, options) if kind == "mat" else kind
    foreign.refuse_by_content(start)
    if twix_file.is_twix(start):
        return "twix"
    if ismrmrd_file.is_stream(start):
        return "ismrmrd stream"
    foreign.refuse_by_name(path)
    raise ReconError(
        "is of no known format: not HDF5, ISMRMRD, Siemens twix, BART, NumPy or MATLAB" if start else "is empty"
    )


def open_volume(path: Path, name: str, options: ReadOptions = ReadOptions()) -> Volume:  # noqa: B008
    """Checks a file and describes it."""
    volume = _described(path, options)
    reopen = partial(_reopened, path, options, expected=_layout(volume))
    read = WatchedReader(volume.reader.slice, volume.origin.files, reopen, subject="the file")
    return volume.with_origin(name=name).with_reader(
        slice=FrameReader(read) if isinstance(volume.reader.slice, FrameReader) else read
    )


def _described(path: Path, options: ReadOptions) -> Volume:
    try:
        kind = identify(path, options)
        if kind == options.reader:
            volume = outside.open_volume(path, options.reader)
        elif kind in ARRAYS and (options.trajectory or off_grid.has_trajectory(path, kind)):
            volume = off_grid.open_volume(path, kind, _trajectory_file(options) or (path, kind), options)
        elif kind in READERS and not (kind == "bart" and options.axes):
            volume = READERS[kind](path, options)
        else:
            volume = arrays.open_volume(path, kind, options)
        files = tuple(dict.fromkeys((*_files_of(path, kind, options), *volume.origin.files)))
        return corrected(volume.with_origin(format=kind, files=files), options)
    except OSError as error:
        raise ReconError(f"cannot be read ({error.strerror})") from None


def _trajectory_file(options: ReadOptions) -> tuple[Path, str] | None:
    """The one that the user names, with its format."""
    if not options.trajectory:
        return None
    path, *others = find_files(options.trajectory, SUFFIXES).values()
    with about(path):
        kind = identify(path, ReadOptions(variable="trajectory"))
        if others or kind not in ARRAYS:
            raise ReconError("--trajectory must be one array, in a .npy, .npz, .mat, .h5 or .cfl file")
    return path, kind


def files_read_for(path: Path, options: ReadOptions) -> list[Path]:
    """All that opening a scan may read, without opening it. A bad file stands alone, and is reported in its turn."""
    with suppress(ReconError, OSError):
        kind = identify(path, options)
        files = list(_files_of(path, kind, options))
        if kind in RAW:
            files += pulseq_file.candidates(path, options.seq)
        if kind in ARRAYS and (trajectory := _trajectory_file(options)):
            files += _files_of(*trajectory, options)
        return files
    return [path]


def _files_of(path: Path, kind: str, options: ReadOptions) -> tuple[Path, ...]:
    if kind == "bart":
        return path.with_suffix(".cfl"), path.with_suffix(".hdr")
    return hdf5.files_of(path) if kind != options.reader and h5py.is_hdf5(path) else (path,)


def _layout(volume: Volume) -> str:
    """What batches and masks are planned by."""
    sampling = "undersampled" if volume.sampling.undersampled else "fully sampled"
    return f"{sampling} k-space of the shape {volume.shape} for images of {volume.crop}"


def _reopened(path: Path, options: ReadOptions, expected: str) -> Read:
    volume = _described(path, options)
    if _layout(volume) != expected:
        raise ReconError(f"it held {expected}, and now holds {_layout(volume)}")
    return volume.reader.slice
