"""Reads and writes BART's pairs of .cfl and .hdr files."""

import math
import re
from pathlib import Path

import numpy as np

from recon.errors import ReconError
from recon.files.local import read_text, write_bytes, write_text
from recon.files.watch import Stamp, stamp
from recon.formats.axes import PEAKED, PERHAPS_COILS, central_share, coils_or_slices, unshared_detail
from recon.formats.options import ReadOptions
from recon.formats.scans import LoadedScan, check_allocation, mean_of_acquired, open_loaded, to_planes
from recon.physics import fftc
from recon.structures import Volume
from recon.structures.header import Header, unnamed_stacks

# BART's arrays have this many axes, and these among them. The first three are space.
AXES = 16
COILS = 3
MAPS = 4
TIME = 10
SLICES = 13
AVERAGES = 14


def read_array(path: Path) -> np.ndarray:
    """The array with all of BART's 16 axes, mapped from the file."""
    header = path.with_suffix(".hdr")
    data = path.with_suffix(".cfl")
    if missing := [file.name for file in (header, data) if not file.is_file()]:
        raise ReconError(f"needs {missing[0]} beside it")
    found = re.search(
        r"#\s?Dimensions\s+((?:\d{1,18}[ \t]+){0,31}\d{1,18})[ \t\r]*$", read_text(header, 1), re.I | re.M
    )
    shape = [int(size) for size in found[1].split()] if found else []
    if not shape or 0 in shape or math.prod(shape[AXES:]) > 1:
        raise ReconError(f"{header.name} has no usable `# Dimensions`")
    check_allocation(shape, data)
    size = data.stat().st_size
    expected = 8 * math.prod(shape)
    if size != expected:
        raise ReconError(
            f"{'truncated' if size < expected else 'too long'}: {size:,} bytes, but its header says {expected:,}"
        )
    return np.memmap(data, np.complex64, "r", shape=tuple((shape + [1] * AXES)[:AXES]), order="F")


def _load(path: Path, content: str, header_version: Stamp) -> LoadedScan:
    """`header_version` keeps a scan whose header was edited from being served from the cache."""
    array = read_array(path)
    spatial = [size for size in array.shape[:3] if size > 1]
    if len(spatial) < 2 or array.shape[MAPS] > 1:
        raise ReconError(f"has the sizes {array.shape[:5]}; Cartesian k-space needs two axes of space and no maps")
    if array.shape[AVERAGES] > 1:
        array = np.expand_dims(mean_of_acquired(np.moveaxis(array, AVERAGES, 0)), AVERAGES)
    others = [axis for axis in reversed(range(MAPS, AXES)) if axis not in (TIME, SLICES)]
    ordered = array.transpose(*others, SLICES, COILS, TIME, 0, 1, 2)
    kspace = ordered.reshape(-1, array.shape[COILS], array.shape[TIME], *spatial)
    if content == "images":
        kspace = fftc(kspace, tuple(range(-len(spatial), 0)))
    header = Header(stacks=unnamed_stacks(len(kspace) // array.shape[SLICES]), is_3d=len(spatial) == 3)
    if len(spatial) == 2:
        return LoadedScan(kspace, header=header)
    _refuse_coils_in_space(kspace)
    return LoadedScan(to_planes(kspace), header=header)


def _refuse_coils_in_space(kspace: np.ndarray) -> None:
    """The shortest axis of a 3-D scan by one coil may hold coils, which BART keeps on its axis 3."""
    volume = kspace[0, 0, 0]
    shortest = int(np.argmin(volume.shape))
    if kspace.shape[1] > 1 or central_share(volume, (shortest,)) > PEAKED:
        return
    if unshared_detail(np.moveaxis(volume, shortest, 0)) < PERHAPS_COILS:
        raise coils_or_slices(volume.shape, shortest, other="partition")


def files_of(path: Path) -> tuple[Path, ...]:
    return path.with_suffix(".cfl"), path.with_suffix(".hdr")


def open_volume(path: Path, options: ReadOptions) -> Volume:
    """The path may be that of the header."""
    data = path.with_suffix(".cfl")
    return open_loaded(_load, data if data.exists() else path, options.content, stamp(path.with_suffix(".hdr")))


def write_image(path: Path, image: np.ndarray) -> None:
    """Of [slice, time, rows, columns]."""
    shape = [1] * AXES
    shape[SLICES], shape[TIME], shape[0], shape[1] = image.shape
    write_bytes(path, image.swapaxes(2, 3).astype(np.complex64).tobytes())
    write_text(path.with_suffix(".hdr"), f"# Dimensions\n{' '.join(map(str, shape))}\n")
