"""Tells a file's format by its content, and opens it. A reader's errors leave it to the caller to name the file."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import h5py

from recon.errors import ReconError
from recon.files.watch import Reader, WatchedReader
from recon.formats import arrays, bart, calgary, cmrxrecon, fastmri, hdf5, ismrmrd, outside, twix
from recon.formats.arrays import ReadOptions
from recon.structures import Volume

# A folder is searched for these. A file that is named directly may have any suffix.
SUFFIXES = (".h5", ".hdf5", ".mrd", ".ismrmrd", ".dat", ".cfl", ".npy", ".npz", ".mat")
SIGNATURES = {b"\x93NUMPY": "npy", b"PK": "npz", b"MATLAB": "mat"}
READERS: dict[str, Callable[[Path], Volume]] = {
    "fastmri": fastmri.open_volume,
    "ismrmrd": ismrmrd.open_volume,
    "twix": twix.open_volume,
    "bart": bart.open_volume,
    "calgary": calgary.open_volume,
    "cmrxrecon": cmrxrecon.open_volume,
}


def suffixes(options: ReadOptions) -> tuple[str, ...]:
    return SUFFIXES + outside.suffixes(options.reader)


def _identify_hdf5(path: Path, is_matlab: bool, options: ReadOptions) -> str:
    """The options for plain arrays never change how a file is read that says itself what it is."""
    with hdf5.opened(path) as file:
        kspace = file.get("kspace")
        if ismrmrd.find_group(file) is not None:
            return "ismrmrd"
        if cmrxrecon.find_variable(file):
            return "cmrxrecon"
        if any(name in file for name in ("ismrmrd_header", *fastmri.TARGETS)):
            return "fastmri"
        if isinstance(kspace, h5py.Dataset) and not is_matlab and options == ReadOptions():
            return "fastmri" if hdf5.is_complex(kspace.dtype) else "calgary"
        return "mat73" if is_matlab else "hdf5"


def identify(path: Path, options: ReadOptions) -> str:
    with path.open("rb") as file:
        start = file.read(128)
    if path.suffix == ".cfl" or (path.suffix == ".hdr" and start.lstrip(b"\xef\xbb\xbf").startswith(b"#")):
        return "bart"  # Its data is bare numbers.
    if start.startswith((b"\x89HDF", b"MATLAB 7.3")) or h5py.is_hdf5(path):
        return _identify_hdf5(path, start.startswith(b"MATLAB"), options)
    for magic, kind in SIGNATURES.items():
        if start.startswith(magic):
            return kind
    if twix.is_twix(start):
        return "twix"
    raise ReconError(
        "is of no known format: not HDF5, ISMRMRD, Siemens twix, BART, NumPy or MATLAB" if start else "is empty"
    )


def open_volume(path: Path, name: str, options: ReadOptions = ReadOptions()) -> Volume:  # noqa: B008
    """Checks a file and describes it."""
    volume = _described(path, options)
    reopen = partial(_reopened, path, options, expected=_layout(volume))
    return replace(volume, name=name, read=WatchedReader(volume.read, volume.files, reopen, subject="the file"))


def _described(path: Path, options: ReadOptions) -> Volume:
    try:
        if not path.is_file():
            raise ReconError("no such file")
        if path.name.lower().endswith(outside.suffixes(options.reader)):
            return replace(outside.open_volume(path, options.reader), format=options.reader, files=(path,))
        kind = identify(path, options)
        volume = READERS[kind](path) if kind in READERS else arrays.open_volume(path, kind, options)
        return replace(volume, format=kind, files=_files_of(path, kind))
    except OSError as error:
        raise ReconError(f"cannot be read ({error.strerror})") from None


def _files_of(path: Path, kind: str) -> tuple[Path, ...]:
    if kind == "bart":
        return path.with_suffix(".cfl"), path.with_suffix(".hdr")
    return hdf5.files_of(path) if h5py.is_hdf5(path) else (path,)


def _layout(volume: Volume) -> str:
    """What batches and masks are planned by."""
    sampling = "undersampled" if volume.undersampled else "fully sampled"
    return f"{sampling} k-space of the shape {volume.shape} for images of {volume.crop}"


def _reopened(path: Path, options: ReadOptions, expected: str) -> Reader:
    volume = _described(path, options)
    if _layout(volume) != expected:
        raise ReconError(f"it held {expected}, and now holds {_layout(volume)}")
    return volume.read
