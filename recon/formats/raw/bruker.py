"""Reads Cartesian scans of Bruker's ParaVision: what its loops and its geometry say of each readout.

From the inside out, the loops run over a RARE train, the objects, the trains, the partitions and the repetitions. The
objects are the echoes of each slice, and any frames.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from recon.errors import ReconError
from recon.files.watch import stamps
from recon.formats import mapped
from recon.formats.foreign import SPECTROSCOPY
from recon.formats.options import ReadOptions
from recon.formats.raw.assembly import assemble
from recon.formats.raw.bruker_file import Experiment, files_of, reading
from recon.formats.raw.lines import Line, Matrix, Pose, RawScan, unread
from recon.formats.raw.readouts import even_positions
from recon.formats.scans import LoadedScan, open_loaded
from recon.formats.xml_header import MILLISECONDS
from recon.provenance import people
from recon.structures import Stack, Volume

OTHER_METHODS = {  # by a part of their name
    "EPSI|CSI": "spectroscopic imaging",
    "EPI": "EPI",
    "SPIRAL": "spiral",
    "(?<![A-Z])UTE|ZTE|RADIAL": "radial",
    "IGFLASH|INTRAGATE": "self-gated",
}


def _refuse_other_methods(scan: Experiment) -> None:
    method = f"{scan.text('Method')} {scan.text('PULPROG')}".upper()
    for pattern, kind in OTHER_METHODS.items():
        if re.search(pattern, method):
            raise ReconError(f"is a Bruker scan of the kind {kind}, and recon reads only its plain Cartesian ones")
    if scan.count("ACQ_dim") not in (2, 3) or set(scan.values("ACQ_dim_desc").tolist()) != {"Spatial"}:
        raise ReconError(SPECTROSCOPY)


def _matrix(scan: Experiment) -> Matrix:
    image = scan.values("PVM_Matrix").astype(int)
    grid = (image * scan.values("PVM_AntiAlias", 1)).round().astype(int)
    voxel_size = scan.values("PVM_Fov") / image
    if len(image) == 2:
        image, grid, voxel_size = np.r_[image, 1], np.r_[grid, 1], np.r_[voxel_size, scan.values("PVM_SliceThick")[0]]
    return Matrix(tuple(grid.tolist()), tuple(image.tolist()), tuple(voxel_size.tolist()))


def _encodings(scan: Experiment) -> np.ndarray:
    """[encoding, 2]: the steps along the phase and the partition axis, in the order of their acquisition."""
    _, lines, partitions = (*scan.values("PVM_EncMatrix").astype(int).tolist(), 1)[:3]
    listed = [scan.values(f"PVM_EncGenSteps{axis}") for axis in (1, 2)]
    if partitions > 1 and len(listed[0]) == len(listed[1]) > 0:
        return np.stack(listed, 1).astype(int)
    first = scan.values("PVM_EncSteps1", np.arange(lines) - lines // 2)
    second = scan.values("PVM_EncSteps2", np.arange(partitions) - partitions // 2) if partitions > 1 else np.zeros(1)
    return np.stack([np.tile(first, len(second)), second.repeat(len(first))], 1).astype(int)


def _poses(scan: Experiment) -> list[Pose]:
    """brukerapi gives each slice's affine for the encoded matrix. Ours runs against the axes of its pose."""
    middle = np.r_[scan.values("PVM_EncMatrix") / 2, 0][:3]
    poses = []
    for affine in scan.dataset.acquisition_affines():
        steps = affine[:3, :3].T
        axes = -steps / np.linalg.norm(steps, axis=1, keepdims=True)
        axes[2] *= -1 if scan.count("ACQ_dim") == 2 else 1  # Slices rise along their normal.
        poses.append(Pose.checked(affine[:3, 3] + middle @ steps, axes))
    return poses


def _objects(scan: Experiment) -> list[tuple[int, int, int, int]]:
    """The slice, the echo, the frame and the set of each, in the order of their acquisition."""
    slices, echoes, count = scan.count("NSLICES"), scan.count("PVM_NEchoImages"), scan.count("NI")
    others, rest = divmod(count, slices * echoes)
    order = scan.values("ACQ_obj_order", 0).astype(int).tolist()
    if rest or (others > 1 and slices > 1) or sorted(order) != list(range(count)):
        raise ReconError(f"has {count} objects for {slices} slices of {echoes} echoes, and does not tell their order")
    are_frames = others == scan.count("PVM_NMovieFrames")
    objects = []
    for number in order:
        other, index, echo = map(int, np.unravel_index(number, (others, slices, echoes)))
        objects.append((index, echo, other, 0) if are_frames else (index, echo, 0, other))
    return objects


def _times(scan: Experiment) -> list[Stack]:
    """For each echo."""

    def sole(name: str, unit: float) -> float | None:
        values = set(scan.values(name).tolist())
        return float(values.pop()) / unit or None if len(values) == 1 else None

    shared = Stack(flip_angle=sole("ACQ_flip_angle", 1), repetition_time=sole("ACQ_repetition_time", MILLISECONDS))
    echo_times, echoes = scan.values("ACQ_echo_time") / MILLISECONDS, scan.count("PVM_NEchoImages")
    if len(echo_times) != echoes:
        return [shared] * echoes
    return [replace(shared, echo_time=time or None) for time in echo_times.tolist()]


def _with_samples(readouts: np.ndarray, matrix: Matrix, lines: Sequence[Line]) -> list[Line]:
    """The receiver moves the field of view along the readout alone. The other axes need a ramp of the phase."""
    assert matrix.voxel_size is not None
    lengths = np.multiply(matrix.grid, matrix.voxel_size)[1:]
    read = []
    for line in lines:
        pairs = mapped.copy(readouts[line.place], out=np.empty(readouts.shape[1:], np.float32))
        shifts = np.zeros(2) if line.pose.axes is None else line.pose.axes[1:] @ line.pose.position / lengths
        ramp = np.exp(-2j * np.pi * shifts @ line.offset).astype(np.complex64)
        read.append(line.with_samples(pairs.view(np.complex64)[..., 0] * ramp))
    return read


def _read(scan: Experiment) -> RawScan:
    _refuse_other_methods(scan)
    samples, train = scan.count("PVM_EncMatrix"), scan.count("ACQ_phase_factor")
    encodings, objects, poses = _encodings(scan), _objects(scan), _poses(scan)
    loops = scan.count("NR"), len(encodings) // train, len(objects), train
    readouts = scan.readouts(int(np.prod(loops)), samples)
    positions = even_positions(samples, round(samples * float(scan.values("PVM_EchoPosition", 50)[0]) / 100))
    is_bipolar = scan.text("EchoAcqMode") == "allEchoes"

    lines = []
    for place, (repetition, group, number, step) in enumerate(np.ndindex(loops)):
        index, echo, frame, set_number = objects[number]
        line = Line(
            data=unread(*readouts.shape[1:3]),
            positions=positions,
            offset=tuple(encodings[group * train + step].tolist()),
            series=(repetition, set_number, echo),
            slice=index,
            frame=frame,
            pose=poses[index],
            is_reversed=is_bipolar and echo % 2 == 1,
            place=place,
        )
        lines.append(line)
    matrix, times = _matrix(scan), _times(scan)
    return RawScan(
        lines=lines,
        matrix=matrix,
        read=partial(_with_samples, readouts, matrix),
        person=people.stated(scan.subject()),
        times_of=lambda series: times[series[-1]],
    )


def _load(path: Path, versions: object) -> LoadedScan:
    """`versions` keep a scan whose parameters were edited from being served from the cache."""
    with reading():
        raw = _read(Experiment(path))
    return assemble(path, raw)


def open_volume(path: Path, options: ReadOptions) -> Volume:
    return open_loaded(_load, path, tuple(stamps(files_of(path))))
