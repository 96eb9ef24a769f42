"""What the samples of a volume show: where its energy lies, in k-space and in the image, and what is missing."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import torch

from recon.errors import summarise
from recon.formats.axes import LEAST_SIDE
from recon.formats.checks.spikes import find_spikes
from recon.masks.sampling import find_calibration, find_masks, own_masks
from recon.physics import ifftc
from recon.physics.cropping import centre_crop
from recon.runtime.progress import counted
from recon.structures import Slice, Volume

BUDGET = 2**22  # A survey of some slices reads about this many samples.
MOST_SLICES = 8
PEAK_TOLERANCE = 4  # With the peak more samples off centre than this, coil maps and masks suffer.
PEAK_SHARE = 0.02  # On a long axis, the peak may be off by this share of it.
CORNER = 0.4  # A peak that is off by this share of the axis is at its edge.
RESEMBLANCE = 0.5  # An image and its target correlate by more, whatever filters made the target.
MOST_LISTED = 10


@dataclass
class Survey:
    energy: np.ndarray  # [readout, phase], summed over the slices and without their spikes
    coil_energy: np.ndarray
    largest: float = 0.0  # the modulus of the largest sample
    strongest: Slice | None = None  # or its first frames
    most_energy: float = 0.0  # that of the strongest
    broken_slices: list[int] = field(default_factory=list)  # with NaN or infinity
    empty_slices: list[int] = field(default_factory=list)
    uncalibrated_slices: list[int] = field(default_factory=list)
    spikes: list[tuple[int, int, int]] = field(default_factory=list)  # slice, row and column

    @property
    def peak_offset(self) -> tuple[int, int]:
        """From the centre of k-space, in rows and columns."""
        if not self.energy.any():
            return 0, 0
        row, column = np.unravel_index(self.energy.argmax(), self.energy.shape)
        return int(row) - self.energy.shape[0] // 2, int(column) - self.energy.shape[1] // 2

    @cached_property
    def first_frame(self) -> torch.Tensor:
        """The [coil, readout, phase] samples of the strongest slice, on its device."""
        assert self.strongest is not None
        return _acquired(self.strongest, slice(1))[:, 0]


def some(numbers: list[int]) -> str:
    return summarise(map(str, numbers), MOST_LISTED)


def tolerance(size: int) -> int:
    """How far off centre the peak may be on an axis of that size."""
    return int(max(PEAK_TOLERANCE, PEAK_SHARE * size))


def breadth(energy: np.ndarray, axis: int) -> float:
    """The share of the acquired lines along an axis that come within a tenth of the peak."""
    ridge = energy.max(1 - axis)
    acquired = ridge[ridge > 0]
    return float((acquired > acquired.max() / 10).mean()) if len(acquired) >= LEAST_SIDE else 0


def has_peak(energy: np.ndarray) -> bool:
    return min(breadth(energy, 0), breadth(energy, 1)) < 0.5


def _acquired(data: Slice, frames: slice = slice(None)) -> torch.Tensor:
    """On the device that it is on. Whatever lies outside its mask is zero."""
    kspace = torch.as_tensor(data.kspace).detach()[:, frames]
    return kspace if data.mask is None else kspace.where(torch.tensor(data.mask[frames] != 0).to(kspace.device), 0)


def mean_frame(data: Slice) -> torch.Tensor:
    """[coil, readout, phase]: a separate calibration scan, or each sample's mean over the frames that have it."""
    kspace = _acquired(data) if data.calibration is None else torch.as_tensor(data.calibration)
    if kspace.shape[1] > 1:
        kspace = kspace.sum(1, keepdim=True) / (kspace != 0).sum(1, keepdim=True).clamp(min=1)
    return kspace[:, 0]


def resembles(data: Slice) -> bool:
    """Whether the image of its first frame resembles its stored target."""
    assert data.target is not None
    kspace = np.nan_to_num(data.kspace[:, 0])
    image = centre_crop(np.linalg.norm(ifftc(kspace / (np.abs(kspace).max() or 1)), axis=0), data.target.shape[-2:])
    target = data.target[0]
    return bool(image.std() > 0 and target.std() > 0 and np.corrcoef(image.ravel(), target.ravel())[0, 1] > RESEMBLANCE)


def spread_slices(volume: Volume) -> list[int]:
    """A few slices from all over a volume, where reading it whole would take too long."""
    count = min(max(BUDGET // int(np.prod(volume.shape[1:])), 1), MOST_SLICES, volume.slices)
    return middles(volume, count)


def middles(volume: Volume, count: int) -> list[int]:
    """The slices in the middle of that many equal parts of a stack. The stacks take turns."""
    length = volume.stack_slices
    slices = (part % volume.stacks * length + (2 * part + 1) * length // (2 * count) for part in range(count))
    return sorted(set(slices))


def survey(volume: Volume, indices: Sequence[int]) -> Survey:
    result = Survey(energy=np.zeros(volume.plane), coil_energy=np.zeros(volume.coils))
    windows = [window for _, window in volume.in_windows()]
    for index in counted(indices, f"checking {volume.name}", len(indices), "slice"):
        _add_slice(result, windows, index)
    return result


def _add_slice(result: Survey, windows: list[Volume], index: int) -> None:
    first = None
    is_empty = True
    energy = 0.0
    always = np.ones((1, 1), bool)
    for window in windows:
        data = window.read(index)
        first = first or data
        by_coil = _coil_power(data)
        power = by_coil.sum(0).numpy(force=True)
        others = (x for x in (data.target, data.calibration) if x is not None)
        if not np.isfinite(power).all() or not all(np.isfinite(x).all() for x in others):
            result.broken_slices.append(index)
            return
        is_empty &= not power.any()
        result.largest = max(result.largest, by_coil.max().item() ** 0.5)
        result.coil_energy += by_coil.sum((1, 2, 3)).numpy(force=True)
        if not window.sampling.shots:  # The reader of a non-Cartesian scan has examined the centre of its shots.
            energy += _add_frames(result, power, index)
            always = always & masks_in_fact(data).min(0)

    if is_empty:
        result.empty_slices.append(index)
    elif energy:
        if energy > result.most_energy:
            result.most_energy = energy
            result.strongest = first
        if data.calibration is None and not find_calibration(always).any():
            result.uncalibrated_slices.append(index)


def _add_frames(result: Survey, power: np.ndarray, index: int) -> float:
    """Returns their energy, without their spikes."""
    for frame in power:
        spikes = find_spikes(frame)
        frame[spikes[:, 0], spikes[:, 1]] = 0
        result.spikes += [(index, row, column) for row, column in spikes.tolist()]
    result.energy += power.sum(0)
    return power.sum()


def _coil_power(data: Slice) -> torch.Tensor:
    """In double precision, which holds the square of any float32."""
    kspace = _acquired(data)
    return kspace.real.double().square_().add_(kspace.imag.double().square_())


def masks_in_fact(data: Slice) -> np.ndarray:
    """The samples that hold data. A file's mask may promise more than one of its slices has."""
    found = find_masks(data.kspace)
    return found if data.mask is None else found & data.mask


def power_of(data: Slice) -> np.ndarray:
    """[time, readout, phase]: the energy of each acquired sample, over all coils."""
    return _coil_power(data).sum(0).numpy(force=True)


def condensed(volume: Volume, index: int) -> Slice:
    """A slice, or if that is large two frames that calibrate as all of its own do.

    Both hold each sample's mean over time: the first wherever any frame has it, and the second where all do.
    """
    windows = volume.in_windows()
    if len(windows) == 1:
        return volume.read(index)
    total = np.zeros((volume.coils, 1, *volume.plane), np.complex64)
    counts = np.zeros((1, 1, 1), np.float32)
    for _, window in windows:
        data = window.read(index)
        masks = own_masks(data)
        masks = np.broadcast_to(masks, (window.frames, *masks.shape[1:]))
        total += data.kspace.sum(1, keepdims=True, where=masks)
        counts = counts + masks.sum(0, np.float32)
    masks = np.concatenate([counts > 0, counts == volume.frames])
    return Slice(np.where(masks, total / counts.clip(min=1), 0), mask=masks, calibration=data.calibration)
