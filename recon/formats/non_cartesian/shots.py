"""From the shots of a radial or spiral scan to a scan that can be reconstructed."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from recon.errors import ReconError
from recon.formats.non_cartesian.centre import Centre, find_box, find_delays, spoke_directions
from recon.formats.options import ReadOptions
from recon.formats.scans import LoadedScan, check_shape
from recon.physics import ifftc
from recon.structures import Header, Origin, Sampling
from recon.structures.header import unnamed_stacks

SAME_PLACE = 0.05  # in cycles per field of view
GRID_MULTIPLE = 8  # A grid grows by multiples of this, which keeps its centre and suits the FFT.
MARGIN = 0.15  # in fields of view. The faint rim of an object lies outside the box that its bulk fits.
PEAK_RADIUS = 6  # The strongest samples lie within this many cycles of the centre, even on a small matrix.
FEWEST_POINTS = 30  # Fewer samples at the centre tell nothing.
MOST_NOISE = 0.5  # relative to the signal. A beating heart has 0.3, and a wrong trajectory 1.
FLAT = 0.02  # A trajectory that spreads less across some direction, as a share of the most, lies in a plane.
MAX_SIDE = 2048
MOST_PIXELS_FOR_A_SAMPLE = 100  # of a slice with all its frames, in a matrix that is not small
SMALL_MATRIX = 256**2
INSIST = "if they do belong together, give --content kspace (DATA.ARRAY.CONTENT)"
MISPLACED_PEAK = f"its strongest samples are not at the centre of its trajectory, which may be another scan's; {INSIST}"
DISAGREEMENT = (
    "its shots disagree where they cross the centre of k-space, so its trajectory belongs to another scan "
    f"or has another order, unless its contrast changes from shot to shot; {INSIST}"
)


@dataclass(frozen=True)
class Shots:
    kspace: Any  # [slice, coil, time, shot, sample], as an array or a tensor
    trajectory: np.ndarray  # [1 or slice, 1 or time, shot, sample, component], in cycles across the matrix
    acquired: np.ndarray  # bool [1 or slice, 1 or time, shot, sample]
    matrix: tuple[int, ...]  # two sides or three, one for each component
    mended: tuple[str, ...] = ()


def partition_numbers(kz: np.ndarray) -> np.ndarray | None:
    """From the [shot, sample] third component of a trajectory, in any unit, to each shot's offset from the centre.

    It is None unless the shots lie in evenly spaced planes.
    """
    levels = np.unique(kz[:, 0].round(5))
    step = np.median(gaps) if len(gaps := np.diff(levels)[np.diff(levels) > np.ptp(levels) / 2000]) else 1
    numbers = (kz - levels[0]) / step
    if np.abs(numbers - numbers[:, :1].round()).max() > SAME_PLACE:
        return None
    return (numbers[:, 0].round() + np.floor(levels[0] / step + 0.6)).astype(int)


def is_even_stack(shots: Shots, offsets: np.ndarray) -> bool:
    """Whether its partitions, which `offsets` give for each shot, have no gaps and share their shots."""
    counts = np.bincount(offsets - offsets.min())
    if np.ptp(counts):
        return False
    trajectory = shots.trajectory[:, :, np.argsort(offsets, kind="stable").reshape(len(counts), -1)]
    return bool(np.abs(trajectory - trajectory[:, :, :1]).max() <= SAME_PLACE)


def as_volume(shots: Shots, heights: np.ndarray, size: int) -> Shots:
    """Any other stack, with the height of each shot in cycles across `size` pixels as its third component."""
    third = np.broadcast_to(heights[:, None, None], (*shots.acquired.shape, 1))
    return replace(shots, trajectory=np.concatenate([shots.trajectory, third], -1), matrix=(*shots.matrix, size))


def unstacked(shots: Shots, offsets: np.ndarray, size: int = 0) -> Shots:
    """An even stack as slices. `offsets` are the partitions of the shots, and `size` how many the header states."""
    low, high = int(offsets.min()), int(offsets.max())
    order = np.argsort(offsets, kind="stable").reshape(high - low + 1, -1)  # [partition, shot]
    trajectory = shots.trajectory[:, :, order]
    size = max(size, len(order), 2 * max(-low, high))
    stacks, coils, frames, _, samples = shots.kspace.shape
    check_shape((stacks * size, coils, frames, order.shape[1], samples))
    kspace = np.zeros((stacks, size, coils, frames, order.shape[1], samples), np.complex64)
    for partition, own in enumerate(order, low):
        kspace[:, (partition + size // 2) % size] = np.asarray(shots.kspace[:, :, :, own])
    for coil in range(coils):  # A coil at a time bounds the temporaries.
        kspace[:, :, coil] = ifftc(kspace[:, :, coil], (1,))

    def by_slice(x: np.ndarray) -> np.ndarray:
        return x if len(x) == 1 else x.repeat(size, 0)

    acquired = shots.acquired[:, :, order].min(2)
    slices = kspace.reshape(-1, *kspace.shape[2:])
    return replace(shots, kspace=slices, trajectory=by_slice(trajectory[:, :, 0]), acquired=by_slice(acquired))


def _in_frames(shots: Shots, length: int) -> Shots:
    """No shot is left out: the last frame takes the rest, and so has from half to one and a half times as many."""
    _, _, frames, count, _ = shots.kspace.shape
    if frames > 1 or length > count:
        raise ReconError(f"has {frames} frame(s) of {count} shots, which cannot be cut into frames of {length}")
    starts = length * np.arange((count + length // 2) // length)
    lengths = np.diff([*starts, count])
    places = np.arange(lengths.max())
    is_real = places < lengths[:, None]  # [frame, shot]; the other places repeat a shot, and count as not acquired
    chosen = starts[:, None] + places % lengths[:, None]
    return replace(
        shots,
        kspace=shots.kspace[:, :, 0][:, :, chosen],
        trajectory=shots.trajectory[:, 0][:, chosen],
        acquired=shots.acquired[:, 0][:, chosen] & is_real[..., None],
    )


def _strongest_frame(shots: Shots) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The samples, the trajectory and the mask of the strongest slice's first frame."""
    first_frames = shots.kspace[:, :, 0]
    if isinstance(first_frames, torch.Tensor):
        first_frames = first_frames.numpy(force=True)
    index = int(np.argmax([np.abs(np.nan_to_num(frame, posinf=0, neginf=0)).max() for frame in first_frames]))
    trajectory, acquired = (x[index % len(x), 0] for x in (shots.trajectory, shots.acquired))
    return np.where(acquired, first_frames[index], 0), trajectory, acquired


def _examined(shots: Shots) -> tuple[np.ndarray, np.ndarray, str]:
    """The box that holds the object, the gradient delays, and any fault."""
    box = np.ones(len(shots.matrix))
    delays = np.zeros((len(box), len(box)))
    kspace, trajectory, acquired = _strongest_frame(shots)
    if not kspace.any() or not np.isfinite(kspace).all():  # Whoever reads that slice reports it.
        return box, delays, ""
    radius = np.linalg.norm(trajectory, axis=-1).ravel()
    strongest = np.argsort(np.abs(kspace).sum(0), None)[-5:]
    if np.median(radius[strongest]) > max(PEAK_RADIUS, radius.max() / 4):
        return box, delays, MISPLACED_PEAK
    centre = Centre.of(kspace, trajectory, acquired)
    if len(centre.points) < FEWEST_POINTS or not centre.samples.any():
        return box, delays, ""

    box = find_box(centre)
    delays = find_delays(centre, box)
    # Spokes that miss each other look like a larger object.
    if delays.any() and ((true_box := find_box(centre.delayed(delays))) != box).any():
        box = true_box
        delays = find_delays(centre, box)
    _, noise = centre.delayed(delays).fit(box)
    return box, delays, DISAGREEMENT if noise > MOST_NOISE else ""


def _plane(matrix: tuple[int, ...], box: np.ndarray) -> tuple[int, ...]:
    beyond = np.where(box > 1, np.minimum(box - 1 + MARGIN, 1), 0)
    return tuple((matrix + np.ceil(beyond * matrix / GRID_MULTIPLE) * GRID_MULTIPLE).astype(int).tolist())


def _check_matrix(shots: Shots) -> None:
    matrix = shots.matrix
    samples = math.prod(shots.kspace.shape[2:])
    if max(matrix) > MAX_SIDE or math.prod(matrix) > max(MOST_PIXELS_FOR_A_SAMPLE * samples, SMALL_MATRIX):
        raise ReconError(
            f"a matrix of {' x '.join(map(str, matrix))} for {samples:,} samples is past the limit of {MAX_SIDE} "
            f"pixels a side or {MOST_PIXELS_FOR_A_SAMPLE} pixels for each sample; check --matrix and --trajectory-units"
        )


def _check_volume(shots: Shots) -> None:
    points = (shots.trajectory / shots.matrix)[shots.acquired]
    spreads = np.linalg.eigvalsh(points.T @ points)
    if spreads[0] < FLAT**2 * spreads[-1]:
        raise ReconError("has a 3-D trajectory that lies in one tilted plane; give its two components in that plane")


def _as_moments(scan: LoadedScan, planes: int) -> LoadedScan:
    """Each frame of a volume becomes a slice, since its planes take the place of the frames."""
    assert scan.mask is not None
    assert scan.trajectory is not None
    stacks, _, frames = scan.kspace.shape[:3]

    def by_moment(x: Any) -> Any:
        if (len(x), x.shape[2]) == (1, 1):
            return x
        if (len(x), x.shape[2]) != (stacks, frames):
            x = np.broadcast_to(x, (stacks, x.shape[1], frames, *x.shape[3:]))
        return x.swapaxes(1, 2).reshape(stacks * frames, x.shape[1], 1, *x.shape[3:])

    return replace(
        scan,
        kspace=by_moment(scan.kspace),
        trajectory=by_moment(scan.trajectory),
        mask=by_moment(scan.mask[:, None])[:, 0],
    ).with_header(stacks=unnamed_stacks(stacks), is_3d=True, slab_planes=planes)


def to_scan(shots: Shots, options: ReadOptions, keeps_matrix: bool = False) -> LoadedScan:
    """Its plane holds the whole object, unless it `keeps_matrix`, and its crop is the matrix."""
    is_volume = len(shots.matrix) == 3
    check_shape(shots.kspace.shape, is_volume)
    _check_matrix(shots)
    is_within = (np.abs(shots.trajectory) <= np.array(shots.matrix) / 2 + 0.5).all(-1)
    shots = replace(shots, acquired=shots.acquired & is_within)
    if not shots.acquired.any((2, 3)).all():
        raise ReconError("has a slice or a frame without any sample within its matrix")

    if is_volume:
        _check_volume(shots)
    box, delays, fault = _examined(shots)
    if fault and options.content != "kspace":
        raise ReconError(fault)
    if not options.delay_correction:
        delays = np.zeros_like(delays)
    directions = spoke_directions(shots.trajectory, shots.acquired)
    shots = replace(shots, trajectory=shots.trajectory + (directions @ delays)[..., None, :])
    if options.shots_per_frame:
        shots = _in_frames(shots, options.shots_per_frame)
    plane = shots.matrix if keeps_matrix else _plane(shots.matrix, box)
    stretch = np.divide(plane, shots.matrix)

    count, length = shots.kspace.shape[3:]
    description = f"{options.shots_per_frame or count} {'spokes' if directions.any() else 'shots'} of {length} samples"
    if options.shots_per_frame and (last := shots.acquired[0, -1].any(-1).sum()) != options.shots_per_frame:
        description += f", and {last} in the last frame"
    if delays.any():
        description += f", delayed by {' and '.join(f'{delay:+.2f}' for delay in delays.diagonal())} cycles"
    scan = LoadedScan(
        kspace=shots.kspace,
        gain=float(stretch.prod() ** -0.5),  # The transform's scale goes with its grid, and the image's must not.
        mask=shots.acquired,
        trajectory=np.moveaxis(shots.trajectory * stretch, -1, 1).astype(np.float32),
        plane=plane,
        header=Header(crop=(shots.matrix[-2], shots.matrix[-1])),
        sampling=Sampling(undersampled=True, shots=description),
        origin=Origin(mended=shots.mended),
    )
    return _as_moments(scan, planes=shots.matrix[0]) if is_volume else scan
