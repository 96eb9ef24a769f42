"""What the samples of a volume show: where its energy lies, in k-space and in the image, and what is missing."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from recon.masks.sampling import find_calibration, find_masks, own_masks
from recon.runtime.progress import counted
from recon.structures import Slice, Volume

BUDGET = 2**22  # A survey of some slices reads about so many samples.
MOST_SLICES = 8
VISIBLE = 5e-4  # A spike with this share of a slice's energy draws stripes of about 2% of the image.
SPIKE_RATIO = 25  # A spike has so many times the energy of all samples around it, and around its mirror image.
REACH = (6, 4)  # So many rows and columns count as around a sample.
SPIKE_ROWS = 2  # A spike may last for so many samples on each side in its own line.
FEWEST_NEIGHBOURS = 8  # Among fewer acquired samples, noise alone can stand out.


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
        others = (x for x in (data.target, data.calibration) if x is not None)
        if not np.isfinite(by_coil).all() or not all(np.isfinite(x).all() for x in others):
            result.broken_slices.append(index)
            return
        is_empty &= not by_coil.any()
        result.largest = max(result.largest, by_coil.max() ** 0.5)
        result.coil_energy += by_coil.sum((1, 2, 3))
        if not window.sampling.shots:  # The reader of a non-Cartesian scan has examined the centre of its shots.
            energy += _add_frames(result, by_coil.sum(0), index)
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


def _coil_power(data: Slice) -> np.ndarray:
    """In double precision, which holds the square of any float32."""
    power = np.square(np.abs(data.kspace), dtype=float)
    if data.mask is not None:
        np.copyto(power, 0, where=~data.mask.astype(bool))
    return power


def masks_in_fact(data: Slice) -> np.ndarray:
    """The samples that hold data. A file's mask may promise more than one of its slices has."""
    found = find_masks(data.kspace)
    return found if data.mask is None else found & data.mask


def power_of(data: Slice) -> np.ndarray:
    """[time, readout, phase]: the energy of each acquired sample, over all coils."""
    return _coil_power(data).sum(0)


def find_spikes(power: np.ndarray) -> np.ndarray:
    """The [count, 2] places in a [readout, phase] plane of energies that stand out alone.

    The peak of k-space has a skirt. The peaks of a periodic object have twins across the centre. A spike has neither.
    """
    places = np.argwhere(power > VISIBLE * power.sum())
    padded = np.pad(power, [(reach, reach) for reach in REACH], "wrap")
    windows = sliding_window_view(padded, [2 * reach + 1 for reach in REACH])
    around = windows[places[:, 0], places[:, 1]]
    around[:, REACH[0] - SPIKE_ROWS : REACH[0] + SPIKE_ROWS + 1, REACH[1]] = 0
    mirrors = (np.array(power.shape) // 2 * 2 - places) % power.shape
    rivals = np.maximum(around, windows[mirrors[:, 0], mirrors[:, 1]]).max((1, 2), initial=0)
    stands_out = power[places[:, 0], places[:, 1]] > SPIKE_RATIO * rivals
    return places[stands_out & ((around > 0).sum((1, 2)) >= FEWEST_NEIGHBOURS)]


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
