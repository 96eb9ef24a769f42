"""The one way in: opens a file, mends it as the options say, and examines it.

A reader's errors leave it to the caller to name the file.
"""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import h5py

from recon.errors import ReconError, about
from recon.files.sources import find_files
from recon.files.watch import Read, WatchedReader
from recon.formats import arrays, hdf5, outside, plausibility
from recon.formats.kinds import FORMATS, SUFFIXES, identify
from recon.formats.off_grid import files as off_grid
from recon.formats.options import ReadOptions
from recon.formats.plausibility import Use
from recon.formats.raw import pulseq_file
from recon.formats.survey import Survey, spread_slices, survey
from recon.options import ARRAYS, RAW
from recon.structures import Volume
from recon.structures.volume import FrameReader


def open_scan(path: Path, name: str, options: ReadOptions, use: Use) -> tuple[Volume, Survey]:
    """The volume with its warnings, and what its samples showed. It refuses a scan whose image must be wrong."""
    volume = open_volume(path, name, options)
    found = survey(volume, spread_slices(volume) if use.in_part else range(volume.slices))
    return plausibility.judged(volume, found, options, use), found


def as_scored(volume: Volume) -> Volume:
    """With the crop that its challenge scores."""
    crop = FORMATS[volume.origin.format].scored_crop if volume.origin.format in FORMATS else None
    return volume.with_header(crop=crop(*volume.plane)) if crop else volume


def open_volume(path: Path, name: str, options: ReadOptions = ReadOptions()) -> Volume:  # noqa: B008
    """Describes a file, without examining its samples."""
    volume = _described(path, options)
    read = watched_reader(volume.reader.slice, path, volume.origin.files, options, layout_of(volume))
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
        elif kind == "bart" and options.axes:
            volume = arrays.open_volume(path, options, container=kind)
        else:
            volume = FORMATS[kind].open(path, options)
        files = tuple(dict.fromkeys((*_files_of(path, kind, options), *volume.origin.files)))
        return options.applied_to(volume.with_origin(format=kind, files=files))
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


def layout_of(volume: Volume) -> str:
    """What batches and masks are planned by."""
    sampling = "undersampled" if volume.sampling.undersampled else "fully sampled"
    return f"{sampling} k-space of the shape {volume.shape} for images of {volume.crop}"


def watched_reader(read: Read | None, path: Path, files: Sequence[Path], options: ReadOptions, layout: str) -> Read:
    """It follows changes to the scan's files. Without `read`, the scan is opened when the first slice is asked for."""
    return WatchedReader(read, files, partial(_reopened, path, options, layout), subject="the file")


def _reopened(path: Path, options: ReadOptions, expected: str) -> Read:
    volume = _described(path, options)
    if layout_of(volume) != expected:
        raise ReconError(f"it held {expected}, and now holds {layout_of(volume)}")
    return volume.reader.slice
