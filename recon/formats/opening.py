"""The one way in: opens a file, mends it as the options say, and examines it.

A reader's errors leave it to the caller to name the file.
"""

from contextlib import suppress
from functools import partial
from pathlib import Path

import h5py

from recon.errors import ReconError, about
from recon.files.sources import find_files
from recon.files.watch import Read, WatchedReader
from recon.formats import arrays, hdf5, outside
from recon.formats.checks.examination import examined
from recon.formats.checks.mending import mended
from recon.formats.checks.survey import Survey
from recon.formats.checks.use import Use
from recon.formats.kinds import FORMATS, SUFFIXES, identify
from recon.formats.non_cartesian import files as non_cartesian
from recon.formats.options import ReadOptions
from recon.formats.raw import pulseq_file
from recon.formats.scans import LoadedScan, slice_of, volume_of_scan
from recon.options import ARRAYS, WITH_SEQUENCES
from recon.structures import Volume
from recon.structures.header import Mends, Origin
from recon.structures.volume import FrameReader


def open_scan(path: Path, name: str, options: ReadOptions, use: Use) -> tuple[Volume, Survey]:
    """The volume mended and with its warnings, and what its samples showed. It refuses a scan that is in doubt."""
    return examined(open_volume(path, name, options), options, use, under=partial(open_volume, path, name, options))


def open_in_memory(scan: LoadedScan, name: str, kind: str, options: ReadOptions, use: Use) -> Volume:
    """`open_scan`, for a scan of that format which has no file."""
    volume = volume_of_scan(scan, name, None, FrameReader(partial(slice_of, scan)))
    volume = options.applied_to(volume.with_origin(format=kind))
    return examined(volume, options, use, under=partial(mended, volume))[0]


def as_scored(volume: Volume) -> Volume:
    """With the crop that its challenge scores."""
    crop = FORMATS[volume.origin.format].scored_crop if volume.origin.format in FORMATS else None
    return volume.with_header(crop=crop(*volume.plane)) if crop else volume


def open_volume(path: Path, name: str, options: ReadOptions = ReadOptions(), mends: Mends = Mends()) -> Volume:  # noqa: B008
    """Describes a file, without examining its samples."""
    volume = _described(path, options, mends)
    read = watched_reader(volume.reader.slice, volume.origin, options, layout_of(volume))
    return volume.with_origin(name=name).with_reader(
        slice=FrameReader(read) if isinstance(volume.reader.slice, FrameReader) else read
    )


def _described(path: Path, options: ReadOptions, mends: Mends) -> Volume:
    try:
        kind = identify(path, options)
        if kind == options.reader:
            volume = outside.open_volume(path, options.reader)
        elif kind in ARRAYS and non_cartesian.has_trajectory(path, kind, options):
            volume = non_cartesian.open_volume(path, kind, _trajectory_file(options) or (path, kind), options)
        elif kind == "bart" and options.axes:
            volume = arrays.open_volume(path, options, container=kind)
        else:
            volume = FORMATS[kind].open(path, options)
        files = tuple(dict.fromkeys((*_files_of(path, kind, options), *volume.origin.files)))
        volume = options.applied_to(volume.with_origin(format=kind, files=files))
        return volume if mends == Mends() else mended(volume, mends)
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
        if kind in WITH_SEQUENCES:
            files += pulseq_file.candidates(path, options.seq)
        if kind in ARRAYS and (trajectory := _trajectory_file(options)):
            files += _files_of(*trajectory, options)
        return files
    return [path]


def _files_of(path: Path, kind: str, options: ReadOptions) -> tuple[Path, ...]:
    if kind in FORMATS and (files_of := FORMATS[kind].files):
        return files_of(path)
    return hdf5.files_of(path) if kind != options.reader and h5py.is_hdf5(path) else (path,)


def layout_of(volume: Volume) -> str:
    """What batches and masks are planned by."""
    sampling = "undersampled" if volume.sampling.undersampled else "fully sampled"
    return f"{sampling} k-space of the shape {volume.shape} for images of {volume.crop}"


def watched_reader(read: Read | None, origin: Origin, options: ReadOptions, layout: str) -> Read:
    """It follows changes to the scan's files. Without `read`, the scan is opened when the first slice is asked for."""
    return WatchedReader(read, origin.files, partial(_reopened, origin, options, layout), subject="the file")


def _reopened(origin: Origin, options: ReadOptions, expected: str) -> Read:
    assert origin.path is not None
    volume = _described(origin.path, options, origin.mends)
    if layout_of(volume) != expected:
        raise ReconError(f"it held {expected}, and now holds {layout_of(volume)}")
    return volume.reader.slice
