"""Reads ISMRMRD raw data (Inati et al., Magn Reson Med 77(1), 2017): what its header and flags say of each line."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path

import numpy as np

from recon.errors import ReconError
from recon.formats.foreign import SPECTROSCOPY
from recon.formats.options import ReadOptions
from recon.formats.raw import ismrmrd_file, ismrmrd_trajectory, pulseq, pulseq_file, readouts
from recon.formats.raw.assembly import assemble
from recon.formats.raw.ismrmrd_file import Acquisitions, Content
from recon.formats.raw.lines import Kind, Line, Matrix, Pose, RawScan, multi_slice_error, unread
from recon.formats.raw.readouts import Trapezoid
from recon.formats.raw.shots import assemble_shots
from recon.formats.scans import LoadedScan, Source, open_loaded
from recon.formats.xml_header import XmlHeader
from recon.structures import Stack, Volume

SERIES = ("repetition", "set", "contrast")
IS_SEPARATE = {"separate": True, "external": True, "embedded": False}  # by the header's mode of calibration
ON_THE_GRID = ("cartesian", "epi")
OWN_CENTRE = 5  # In the user's counters, siemens_to_ismrmrd keeps Ida to Ide, and then the centre line and partition.
PILOT_TONE_SAMPLES = [0, 1, 2, -1]
NOT_IMAGE_DATA = (
    "NAVIGATION_DATA HPFEEDBACK_DATA DUMMYSCAN_DATA RTFEEDBACK_DATA PHASE_STABILIZATION_REFERENCE PHASE_STABILIZATION"
)
Container = Callable[[Path, ReadOptions], Content]


def _refuse_other_scans(header: XmlHeader) -> None:
    factor = header.number("parallelImaging/multiband/multiband_factor") or header.numeric_parameter("MultiBandFactor")
    if factor > 1:
        raise multi_slice_error(factor)
    if re.search(r"(?<![a-z])(svs|csi)_", header.sequence):
        raise ReconError(SPECTROSCOPY)


def _matrix(header: XmlHeader) -> Matrix:
    grid, image, voxel_size = [], [], []
    for axis in "xyz":
        encoded, wanted = (header.count(f"{space}/matrixSize/{axis}") for space in ("encodedSpace", "reconSpace"))
        if not encoded and axis != "z":
            raise ReconError(f"its header lacks encodedSpace/matrixSize/{axis}")
        encoded = encoded or 1
        wanted = wanted or encoded
        whole, kept = (header.number(f"{space}/fieldOfView_mm/{axis}") for space in ("encodedSpace", "reconSpace"))
        share = min(kept / whole if kept and whole else wanted / encoded, 1)
        if axis == "x" and share == 1 and encoded == 2 * wanted:
            share = 0.5  # Some converters leave the oversampling out of the field of view.
        # A lower resolution than the image's is made up with zeros, as the scanner does.
        grid.append(max(encoded, round(wanted / share)))
        image.append(round(grid[-1] * share))
        voxel_size.append((kept or 0) / max(image[-1], 1))
    return Matrix(tuple(grid), tuple(image), tuple(voxel_size) if all(voxel_size) else None)


def flagged(heads: np.ndarray, names: str) -> np.ndarray:
    """Which acquisitions have any of these flags."""
    import ismrmrd  # It is slow to import.

    bits = sum(1 << (getattr(ismrmrd, f"ACQ_IS_{name}") - 1) for name in names.split())
    return (heads["flags"] & np.uint64(bits)) > 0


def are_reference(heads: np.ndarray) -> np.ndarray:
    """Which acquisitions are for calibration alone."""
    return flagged(heads, "PARALLEL_CALIBRATION") & ~flagged(heads, "PARALLEL_CALIBRATION_AND_IMAGING")


def kinds_of(heads: np.ndarray, is_reference: np.ndarray) -> np.ndarray:
    kinds = np.full(len(heads), Kind.IMAGE)
    kinds[flagged(heads, NOT_IMAGE_DATA)] = Kind.OTHER
    kinds[flagged(heads, "PHASECORR_DATA")] = Kind.NAVIGATOR  # EPI's navigators are feedback too.
    kinds[(heads["encoding_space_ref"] > 0) & ~is_reference] = Kind.OTHER
    kinds[flagged(heads, "NOISE_MEASUREMENT")] = Kind.NOISE

    # siemens_to_ismrmrd gives this flag to image lines. One that repeats a line, or is unlike all, is of another scan.
    is_marked = flagged(heads, "SURFACECOILCORRECTIONSCAN_DATA") & (kinds == Kind.IMAGE)
    if is_marked.any():
        unmarked = {counters.tobytes() for counters in heads["idx"][~is_marked & (kinds == Kind.IMAGE)]}
        lengths = set(heads["number_of_samples"][~is_marked & (kinds == Kind.IMAGE)].tolist())
        for index in np.flatnonzero(is_marked):
            is_of_another_length = lengths and heads["number_of_samples"][index] not in lengths
            if is_of_another_length or heads["idx"][index].tobytes() in unmarked:
                kinds[index] = Kind.OTHER
    return kinds


def offsets_of(heads: np.ndarray, is_image: np.ndarray, is_reference: np.ndarray, header: XmlHeader) -> np.ndarray:
    """[acquisition, 2]: from the centre of its own scan, along the phase and the partition axis."""
    counters = heads["idx"]
    steps = np.stack([counters["kspace_encode_step_1"], counters["kspace_encode_step_2"]], 1)
    steps = steps.astype(np.int16).astype(int)  # Those of reference lines may start below zero.
    offsets = steps.copy()
    spaces = heads["encoding_space_ref"]
    for space in np.unique(spaces[is_image]).tolist():
        in_space = is_image & (spaces == space)
        for axis in (0, 1):
            stated = header.count(f"encodingLimits/kspace_encoding_step_{axis + 1}/center", space)
            common = stated or (steps[in_space, axis].max() + 1) // 2
            for scan in (in_space & is_reference, in_space & ~is_reference):
                own = np.unique(counters["user"][scan, OWN_CENTRE + axis]).tolist()
                is_centre = len(own) == 1 and 0 < own[0] <= steps[scan, axis].max()
                offsets[scan, axis] -= own[0] if is_centre else common
    return offsets


def _shape(acquisitions: Acquisitions, index: int) -> tuple[int, int]:
    """The coils and the samples of an acquisition."""
    head = acquisitions.heads[index]
    coils = int(head["active_channels"])
    samples = int(head["number_of_samples"])
    if acquisitions.sizes[index] != 2 * coils * samples:
        raise ReconError(f"acquisition {index} declares {coils} coils of {samples} samples, but holds another amount")
    return coils, samples


def _samples(acquisitions: Acquisitions, indices: Sequence[int]) -> list[np.ndarray]:
    """All the [coil, sample] data of each."""
    stored = acquisitions.read_samples(indices) if indices else []
    return [
        values.astype(np.float32, copy=False).view(np.complex64).reshape(_shape(acquisitions, index))
        for index, values in zip(indices, stored, strict=True)
    ]


def _kept(head: np.void) -> slice:
    return slice(int(head["discard_pre"]), max(int(head["number_of_samples"]) - int(head["discard_post"]), 0))


def _with_samples(acquisitions: Acquisitions, has_pilot_tone: bool, lines: Sequence[Line]) -> list[Line]:
    read = []
    for line, data in zip(lines, _samples(acquisitions, [line.place for line in lines]), strict=True):
        if has_pilot_tone and data.shape[1] > len(PILOT_TONE_SAMPLES) and line.kind != Kind.NOISE:
            data[:, PILOT_TONE_SAMPLES] = 0
        read.append(line.with_samples(data[:, _kept(acquisitions.heads[line.place])]))
    return read


@lru_cache(maxsize=1024)
def _pose(vectors: bytes) -> Pose:
    position, *axes = np.frombuffer(vectors, "<f4").reshape(4, 3).astype(float)
    return Pose.checked(position, np.array(axes))


def _lines(acquisitions: Acquisitions, header: XmlHeader) -> list[Line]:
    heads = acquisitions.heads
    is_flagged_reverse = flagged(heads, "REVERSE")
    is_reference = are_reference(heads)
    kinds = kinds_of(heads, is_reference)
    offsets = offsets_of(heads, kinds == Kind.IMAGE, is_reference, header).tolist()
    vectors = np.stack([heads[name] for name in ("position", "read_dir", "phase_dir", "slice_dir")], 1).astype("<f4")
    centres = np.unique(heads["idx"]["user"][(kinds == Kind.IMAGE) & ~is_reference, OWN_CENTRE])
    free_counters = slice(OWN_CENTRE if len(centres) == 1 and centres[0] else 0)  # Other writers put anything there.
    trusts_counters = header.text("trajectory").lower() in (*ON_THE_GRID, "")
    is_non_cartesian = ismrmrd_trajectory.is_non_cartesian(
        acquisitions, np.flatnonzero(kinds == Kind.IMAGE), trusts_counters
    )

    def line_of(index: int) -> Line:
        head = heads[index]
        counters = head["idx"]
        kept = _kept(head)
        coils, samples = _shape(acquisitions, index)
        data = unread(coils, len(range(samples)[kept]))
        positions = readouts.even_positions(data.shape[1], int(head["center_sample"]) - kept.start)
        is_reversed = bool(is_flagged_reverse[index])
        trajectory = ismrmrd_trajectory.stored(acquisitions, index, kept) if kinds[index] == Kind.IMAGE else None
        if is_non_cartesian:
            is_reversed = False  # The trajectory is in the order of the samples.
        elif trajectory is not None:
            course = trajectory[:, 0]
            is_reversed |= bool(course[-1] < course[0])
            positions = readouts.spread(course[::-1] if is_reversed else course, positions)
        return Line(
            data=data,
            positions=positions,
            offset=tuple(offsets[index]),
            series=(*counters["user"][free_counters].tolist(), *(int(counters[name]) for name in SERIES)),
            slice=int(counters["slice"]),
            frame=int(counters["phase"]),
            pose=_pose(vectors[index].tobytes()),
            kind=kinds[index],
            is_reference=bool(is_reference[index]),
            is_reversed=is_reversed,
            trajectory=trajectory if is_non_cartesian else None,
            average=int(counters["average"]),
            place=index,
        )

    return [line_of(index) for index in range(len(heads))]


def _earlier_noise(content: Content) -> list[np.ndarray]:
    for acquisitions in reversed(content.earlier):
        if indices := np.flatnonzero(flagged(acquisitions.heads, "NOISE_MEASUREMENT")).tolist():
            return _samples(acquisitions, indices)
    return []


def _as_epi(raw: RawScan, header: XmlHeader, has_trajectory: bool) -> RawScan:
    """Gadgetron's convention: however many samples a line has, they span the encoded space."""
    samples = max((len(line.positions) for line in raw.of_kind(Kind.IMAGE) if not line.is_reference), default=0)
    raw.matrix = replace(raw.matrix, grid=(max(raw.matrix.grid[0], samples), *raw.matrix.grid[1:]))
    parameter = header.numeric_parameter
    if has_trajectory or not parameter("rampUpTime") or not parameter("dwellTime"):
        return raw
    trapezoid = Trapezoid(
        ramp_up=parameter("rampUpTime"),
        flat_top=parameter("flatTopTime"),
        ramp_down=parameter("rampDownTime"),
        delay=parameter("acqDelayTime"),
        duration=parameter("dwellTime") * samples,
    )
    return readouts.on_ramps(raw, trapezoid)


def _times(header: XmlHeader, contrasts: int, series: tuple[int, ...]) -> Stack:
    """In a scan with one contrast, several inversion times or flip angles go by the set."""
    *_, set_number, contrast = series
    times = header.times(contrast, contrasts)
    return times if contrasts > 1 else replace(header.times(set_number), echo_time=times.echo_time)


def _has_namesake(source: Source) -> bool:
    if not isinstance(source, Path):
        return False
    return any(pulseq_file.is_named_like(each, source) for each in pulseq_file.candidates(source, ""))


def _by_sequence(raw: RawScan, source: Source, header: XmlHeader, given: str) -> RawScan:
    """A file may have its sequence beside it, but a stream has no folder."""
    if not isinstance(source, Path) and not given:
        raise ReconError("is a Pulseq scan; start the server with its sequence, or a folder of them, in --seq")
    scan = source if isinstance(source, Path) else Path(given)
    return pulseq.by_sequence(raw, scan, given, pulseq_file.signature_in(header.parameter("tSequenceVariant")))


def _read(source: Source, content: Content, options: ReadOptions) -> RawScan:
    header = content.header
    is_pulseq = bool(options.seq) or _has_namesake(source) or "pulseq" in header.sequence
    if not is_pulseq:
        _refuse_other_scans(header)
    raw = RawScan(
        matrix=_matrix(header),
        lines=_lines(content.acquisitions, header),
        read=partial(_with_samples, content.acquisitions, header.numeric_parameter("PilotTone") == 1),
        is_separate=IS_SEPARATE.get(header.text("parallelImaging/calibrationMode").lower()),
        earlier_noise=_earlier_noise(content),
        echoes=(header.count("encodingLimits/contrast/maximum") or 0) + 1,
        warnings=content.warnings,
        person=header.person,
    )
    if is_pulseq:
        return _by_sequence(raw, source, header, options.seq)
    raw.times_of = partial(_times, header, max(len({line.series[-1] for line in raw.of_kind(Kind.IMAGE)}), raw.echoes))
    if raw.is_non_cartesian:
        return ismrmrd_trajectory.in_cycles(raw, header, options)
    kind = header.text("trajectory").lower()
    has_trajectory = any(content.acquisitions.heads["trajectory_dimensions"])
    if kind not in (*ON_THE_GRID, "") and not has_trajectory:
        raise ReconError(
            f"is non-Cartesian ({kind[:20]}) data, but its lines carry no trajectory; add that to the file"
        )
    return raw if kind in ("cartesian", "") else _as_epi(raw, header, has_trajectory)


def _load(path: Path, container: Container, options: ReadOptions, sequences: object) -> LoadedScan:
    """`sequences` keeps a scan from being served from the cache once a .seq has come or changed."""
    return assembled(path, container(path, options), options)


def assembled(source: Source, content: Content, options: ReadOptions) -> LoadedScan:
    raw = _read(source, content, options)
    scan = assemble_shots(source, raw, options) if raw.is_non_cartesian else assemble(source, raw, options.repeats)
    geometry = scan.header.geometry
    if geometry is None or content.header.vendor == "" or "siemens" in content.header.vendor:
        return scan
    # Makers differ in whether their image runs along the directions of a line or against them.
    return scan.with_header(geometry=replace(geometry, origins=None, directions=None))


def open_volume(path: Path, options: ReadOptions, container: Container = ismrmrd_file.read_hdf5) -> Volume:
    return open_loaded(_load, path, container, options, pulseq_file.stamps_of_candidates(path, options.seq))
