"""What all readers share: the limits on size, and the step from an array in memory to a Volume."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from recon.errors import ReconError
from recon.files.watch import stamp
from recon.formats import mapped
from recon.formats.raw.stacks import Stacks
from recon.masks.sampling import is_undersampled, own_masks, simplify
from recon.physics import ifftc
from recon.physics.algebra import reference_image
from recon.physics.cropping import centre
from recon.physics.encoding.volumetric import along
from recon.structures import Header, Origin, Reader, Sampling, Slice, Volume
from recon.structures.volume import ALL_FRAMES, FrameReader

MAX_SLICE_SAMPLES = 2**27  # 128 coils of 1024×1024, or 1 GiB
MAX_SLAB_SAMPLES = 2**30  # 32 coils of 320×320×320, or 8 GiB
MAX_HEADER_NUMBER = 1e12
MAX_SLICES = 2**14
MAX_VOLUME_PIXELS = 2**30
MAX_SCAN_SAMPLES = 2**31  # for formats that are read whole: 16 GiB
MAX_EXPANSION = 1000  # of such an array over its file, once it is larger than SMALL_BYTES
SMALL_BYTES = 2**26
PROBED_SLICES = 8  # This many are tried, from the middle outwards, for one that is not empty.

Source = Path | int  # a file, or the number of bytes that a stream has brought


def check_shape(shape: Sequence[int], is_slab: bool = False) -> None:
    """Of a volume: slices, coils, frames, readout, phase. Under a 3-D trajectory, each slice is a whole slab."""
    kind, most = ("volume", MAX_SLAB_SAMPLES) if is_slab else ("slice", MAX_SLICE_SAMPLES)
    if math.prod(shape[1:]) > most:
        raise ReconError(f"a {kind} of shape {tuple(shape[1:])} is past the limit of {most:,} samples")
    if shape[0] > MAX_SLICES or shape[0] * math.prod(shape[2:]) > MAX_VOLUME_PIXELS:
        limits = f"{MAX_SLICES:,} slices or {MAX_VOLUME_PIXELS:,} pixels"
        raise ReconError(f"a volume of shape {tuple(shape)} is past the limit of {limits}")


def check_allocation(shape: Sequence[int], source: Source) -> None:
    """Before an array of the shape that a file declares is made."""
    given = source if isinstance(source, int) else source.stat().st_size
    samples = math.prod(map(int, shape))
    size = samples * np.dtype(np.complex64).itemsize
    if samples > MAX_SCAN_SAMPLES or size > max(MAX_EXPANSION * given, SMALL_BYTES):
        raise ReconError(
            f"declares an array of shape {tuple(map(int, shape))}, which is past the limit of "
            f"{MAX_SCAN_SAMPLES:,} samples or {MAX_EXPANSION} times the size of the file"
        )


def mean_of_acquired(averages: np.ndarray) -> np.ndarray:
    """Over the first axis. Averages may acquire different samples, and hold zeros for the others."""
    return averages.sum(0) / np.count_nonzero(averages, axis=0).clip(min=1).astype(np.float32)


def with_found_sampling(volume: Volume) -> Volume:
    """Finds from the slices nearest the middle whether a volume is undersampled, and else how it is padded."""
    from_the_middle = sorted(range(volume.slices), key=lambda index: abs(index - volume.central_slice))
    masks = next(filter(None, (_masks_unless_empty(volume, index) for index in from_the_middle[:PROBED_SLICES])), None)
    if masks is None:
        return volume
    if any(map(is_undersampled, masks)):
        return volume.with_sampling(undersampled=True)
    columns = np.flatnonzero(np.any([mask.any(0) for mask in masks], 0))
    return volume.with_sampling(columns=volume.sampling.columns or (int(columns[0]), int(columns[-1]) + 1))


def _masks_unless_empty(volume: Volume, index: int) -> list[np.ndarray]:
    masks: list[np.ndarray] = []
    holds_data = False
    for _, window in volume.in_windows():
        data = window.read(index)
        masks.extend(own_masks(data))
        holds_data |= bool(data.kspace.any())
    return masks if holds_data else []


def target_of(volume: Volume, index: int) -> np.ndarray:
    """The stored target [time, rows, columns] of a slice, or else its RSS image."""
    data = volume.read(index)
    if data.target is not None:
        return data.target
    return reference_image(torch.from_numpy(data.kspace), centre(volume.plane, volume.crop), dim=0).numpy()


@dataclass(frozen=True)
class LoadedScan:
    """A whole scan: in memory, mapped from its file, or as lines that are read on demand."""

    kspace: np.ndarray | Stacks  # [slice, coil, time, readout, phase]
    mask: np.ndarray | None = None  # bool [slice, time, 1 or readout, phase]
    rows: np.ndarray | None = None  # bool [slice, readout]: the part of each line that an asymmetric echo has
    read_calibration: Callable[[int], np.ndarray] | None = None  # of a separate scan: [coil, 1, readout, phase]
    # For shots, k-space and the mask end in [shot, sample], and the mask may have one slice for all.
    trajectory: np.ndarray | None = None  # [1 or slice, component, 1 or time, shot, sample], in cycles across `plane`
    plane: tuple[int, ...] | None = None  # It has three sides under a 3-D trajectory.
    gain: float = 1  # It keeps the scale of the image on a plane that is larger than the scan's matrix.
    header: Header = Header()
    sampling: Sampling = Sampling()
    origin: Origin = Origin()  # Its files are those besides the scan's own.

    def with_header(self, **changes: Any) -> "LoadedScan":
        return replace(self, header=replace(self.header, **changes))


def to_planes(kspace: np.ndarray) -> np.ndarray:
    """3-D [series, coil, time, readout, phase, partition] k-space as a slice for each position along the readout."""
    planes = np.empty((len(kspace), kspace.shape[3], *kspace.shape[1:3], *kspace.shape[4:]), np.complex64)
    mapped.copy(kspace, out=np.moveaxis(planes, 1, 3))
    for column in range(planes.shape[4]):  # One at a time bounds the temporaries.
        planes[..., column, :] = ifftc(planes[..., column, :], dim=(1,))
    return planes.reshape(-1, *planes.shape[2:])


Loader = Callable[..., LoadedScan]
_last_used: dict[object, LoadedScan] = {}


def _cached(load: Loader, path: Path, options: tuple[object, ...]) -> LoadedScan:
    key = load, path, stamp(path), options
    scan = _last_used.get(key)
    if scan is None:
        _last_used.clear()  # Two scans are never in memory at once.
        with np.errstate(all="ignore"):  # NaN and infinity are reported later, with their slice.
            scan = _last_used[key] = load(path, *options)
    return scan


def slice_of(scan: LoadedScan, index: int, frames: slice = ALL_FRAMES) -> Slice:
    """A slice of shots always has all frames."""
    kspace = _kspace_of(scan.kspace, index, frames)
    if scan.trajectory is not None and scan.mask is not None and scan.plane:
        mask, trajectory = (np.array(x[index % len(x)]) for x in (scan.mask, scan.trajectory))
        return Slice(kspace * scan.gain, mask=mask, encoding=along(torch.from_numpy(trajectory)[None], scan.plane))
    is_in_echo = True if scan.rows is None else scan.rows[index, :, None]
    return Slice(
        kspace,
        mask=None if scan.mask is None else simplify(scan.mask[index, frames] & is_in_echo),
        calibration=None if scan.read_calibration is None else scan.read_calibration(index),
    )


def _kspace_of(stored: np.ndarray | torch.Tensor | Stacks, index: int, frames: slice) -> np.ndarray | torch.Tensor:
    if isinstance(stored, Stacks):
        return stored.read_slice(index, frames)
    part = stored[index, :, frames]
    if isinstance(part, torch.Tensor):
        return part.to(torch.complex64)
    return mapped.copy(part, out=np.empty(part.shape, np.complex64))


def _read(load: Loader, path: Path, options: tuple[object, ...], index: int, frames: slice) -> Slice:
    with np.errstate(all="ignore"):
        return slice_of(_cached(load, path, options), index, frames)


def volume_of_scan(scan: LoadedScan, name: str, path: Path | None, read: Callable[[int], Slice]) -> Volume:
    image = scan.plane or scan.kspace.shape[3:]
    shape = (*scan.kspace.shape[: -len(image)], *image)
    check_shape(shape, is_slab=bool(scan.header.slab_planes))
    origin = replace(scan.origin, name=name, path=path, files=(path, *scan.origin.files) if path else ())
    volume = Volume(shape, Reader(read), origin, scan.header, scan.sampling)
    return volume if scan.sampling.undersampled else with_found_sampling(volume)


def open_loaded(load: Loader, path: Path, *options: object) -> Volume:
    """The volume of `load(path, *options)`. Each process keeps only the scan that it used last."""
    return volume_of_scan(
        _cached(load, path, options), path.name, path, read=FrameReader(partial(_read, load, path, options))
    )
