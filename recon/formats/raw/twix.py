"""Reads Siemens raw data: what its header, and the counters and flags of its blocks, say of each line."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from recon.errors import ReconError
from recon.formats.foreign import SPECTROSCOPY
from recon.formats.options import ReadOptions, chosen_measurement
from recon.formats.raw import pulseq, pulseq_file, readouts, twix_gain
from recon.formats.raw.assembly import assemble
from recon.formats.raw.lines import Kind, Line, Matrix, Pose, RawScan, multi_slice_error, signed, unread
from recon.formats.raw.readouts import Trapezoid
from recon.formats.raw.shots import assemble_shots
from recon.formats.raw.twix_file import Protocol, blocks_of, measurements, samples_at
from recon.formats.scans import LoadedScan, open_loaded
from recon.provenance import people
from recon.structures import Stack, Volume

THREE_D = 4  # in sKSpace.ucDimension
CARTESIAN = 1  # in sKSpace.ucTrajectory
TRAPEZOIDAL, SINUSOIDAL = 2, 4  # in alRegridMode
INVERSIONS = (1, 2)  # in sPrepPulses.ucInversion: selective and not
MICROSECONDS = 1e6  # in a second
SERIES = ("Ida", "Idb", "Idc", "Idd", "Ide", "Rep", "Set", "Eco")

# The first flag that a block has decides. EPI's navigators are feedback too, and noname60 marks FID navigators.
KINDS = {
    "NOISEADJSCAN": Kind.NOISE,
    **dict.fromkeys(("RETRO_DUMMYSCAN", "SLICE_ACCEL_REFSCAN", "SLICE_ACCEL_PHASCOR", "noname60"), Kind.OTHER),
    "PHASCOR": Kind.NAVIGATOR,
    **dict.fromkeys(("RTFEEDBACK", "HPFEEDBACK", "REFPHASESTABSCAN", "PHASESTABSCAN"), Kind.OTHER),
}


def _refuse_other_scans(protocol: Protocol) -> None:
    sequence = protocol.text("tSequenceFileName").lower()
    if protocol.number("sSpecPara.lVectorSize") or re.search(r"(?<![a-z])(svs|csi)_", sequence):
        raise ReconError(SPECTROSCOPY)
    if (factor := protocol.number("sSliceAcceleration.lMultiBandFactor")) > 1:
        raise multi_slice_error(factor)
    if protocol.number("sKSpace.ucTrajectory", CARTESIAN) != CARTESIAN:
        raise ReconError(
            "is non-Cartesian (radial, spiral or BLADE) data, whose trajectory a twix file does not hold; "
            "convert it to ISMRMRD with a trajectory"
        )
    if "resolve" in sequence:
        raise ReconError("is readout-segmented EPI (RESOLVE), whose segments recon cannot join")


def _grid_size(encoded: float, resolution: float, expected: float) -> int:
    """The points of an axis of which `encoded` were acquired. The header's `resolution` is rounded."""
    size = max(round(encoded / resolution), 1)
    is_rounding = abs(size - expected) <= min(1 + 1 / resolution, size / 20) and (resolution < 1 or size > expected)
    return max(round(expected), 1) if is_rounding else size


def _matrix(protocol: Protocol, lines: list[Line]) -> Matrix:
    number = protocol.number
    base = int(number("sKSpace.lBaseResolution"))
    encoded = number("sKSpace.lPhaseEncodingLines")
    if not base or not encoded:
        raise ReconError("its header lacks sKSpace.lBaseResolution or sKSpace.lPhaseEncodingLines")
    length, width, thickness = (
        number(f"sSliceArray.asSlice[0].d{key}") for key in ("ReadoutFOV", "PhaseFOV", "Thickness")
    )
    square = round(base * width / length) if length else 0  # this many columns make square pixels
    oversampled = square * (1 + number("sKSpace.dPhaseOversamplingForDialog"))
    columns = _grid_size(encoded, number("sKSpace.dPhaseResolution", 1), expected=oversampled or np.inf)
    kept = min(square or columns, columns)

    partitions = slab = 1
    if number("sKSpace.ucDimension") == THREE_D:
        images = int(number("sKSpace.lImagesPerSlab"))
        oversampled = images * (1 + number("sKSpace.dSliceOversamplingForDialog"))
        resolution = number("sKSpace.dSliceResolution", 1)
        partitions = _grid_size(number("sKSpace.lPartitions", 1), resolution, expected=oversampled or np.inf)
        slab = min(images or partitions, partitions)

    # An asymmetric echo is still over half.
    is_oversampled = any(len(line.positions) > base for line in lines if line.kind == Kind.IMAGE)
    voxel_size = (length / base, width / kept, thickness / slab)
    grid = (2 * base if is_oversampled else base, columns, partitions)
    return Matrix(grid=grid, image=(base, kept, slab), voxel_size=voxel_size if all(voxel_size) else None)


def _times(protocol: Protocol, set_number: int, echo: int) -> Stack:
    """The protocol's lists are longer than the scan needs. MP2RAGE and its kin have an entry for each set."""

    def of_set(name: str) -> float:
        return protocol.number(f"{name}[{set_number}]") or protocol.number(f"{name}[0]")

    with suppress(ReconError):  # A scan can be reconstructed without them.
        is_inverted = protocol.number("sPrepPulses.ucInversion") in INVERSIONS
        return Stack(
            echo_time=protocol.number(f"alTE[{echo}]") / MICROSECONDS or None,
            inversion_time=of_set("alTI") / MICROSECONDS or None if is_inverted else None,
            flip_angle=of_set("adFlipAngleDegree") or None,
            repetition_time=protocol.number("alTR[0]") / MICROSECONDS or None,
        )
    return Stack()


def _trapezoid(protocol: Protocol) -> Trapezoid | None:
    mode = protocol.number("alRegridMode")
    if mode not in (TRAPEZOIDAL, SINUSOIDAL):
        return None
    return Trapezoid(
        ramp_up=protocol.number("alRegridRampupTime"),
        flat_top=protocol.number("alRegridFlattopTime"),
        ramp_down=protocol.number("alRegridRampdownTime"),
        delay=protocol.number("alRegridDelaySamplesTime"),
        duration=protocol.number("aflRegridADCDuration"),
        is_sinusoidal=mode == SINUSOIDAL,
    )


@lru_cache(maxsize=1024)
def _pose(slice_data: bytes) -> Pose:
    """From a position and a quaternion, whose rotation has the phase, the readout and the normal as its columns."""
    numbers = np.frombuffer(slice_data, "<f4").astype(float)
    w, vector = numbers[3], numbers[4:]
    with np.errstate(invalid="ignore"):
        cross = np.cross(np.eye(3), vector)
        rotation = (w * w - vector @ vector) * np.eye(3) + 2 * np.outer(vector, vector) + 2 * w * cross
    return Pose.checked(numbers[:3].tolist(), rotation.T[[1, 0, 2]])


def _kind_of(block: Any) -> Kind:
    return next((kind for flag, kind in KINDS.items() if block.is_flag_set(flag)), Kind.IMAGE)


def _line_of(block: Any) -> Line:
    head = block.mdh
    counters = head.Counter
    return Line(
        data=unread(head.UsedChannels, head.SamplesInScan),
        positions=readouts.even_positions(head.SamplesInScan, head.CenterCol),
        offset=(signed(counters.Lin) - head.CenterLin, signed(counters.Par) - head.CenterPar),
        series=tuple(getattr(counters, name) for name in SERIES),
        slice=counters.Sli,
        frame=counters.Phs,
        pose=_pose(bytes(head.SliceData)),
        kind=_kind_of(block),
        is_reference=block.is_flag_set("PATREFSCAN") and not block.is_flag_set("PATREFANDIMASCAN"),
        is_reversed=block.is_flag_set("REFLECT"),
        average=counters.Ave,
        place=block.mem_pos,
    )


def _lines(blocks: Iterable[Any]) -> tuple[list[Line], set[int]]:
    """With the places of those that are flagged for a correction of their gain."""
    lines, flagged = [], set()
    for block in blocks:
        lines.append(_line_of(block))
        if block.is_flag_set("RAWDATACORRECTION"):
            flagged.add(block.mem_pos)
    return lines, flagged


def _with_samples(path: Path, is_vd: bool, lines: Sequence[Line]) -> list[Line]:
    with path.open("rb") as file:
        return [line.with_samples(samples_at(file, line.place, is_vd)) for line in lines]


def _read(path: Path, options: ReadOptions) -> RawScan:
    noise: list[np.ndarray] = []
    with path.open("rb") as file:
        spans, is_vd = measurements(file, path.stat().st_size)
        for start, end in spans[: chosen_measurement(len(spans), options.measurement) + 1]:
            protocol = Protocol(file, start, end)
            lines, of_a_lower_gain = _lines(blocks_of(file, start + protocol.length, end, is_vd))
            noise = [samples_at(file, line.place, is_vd) for line in lines if line.kind == Kind.NOISE] or noise

        signature = pulseq_file.signature_in(protocol.text("tSequenceVariant"))
        is_pulseq = bool(options.seq or signature) or "pulseq" in protocol.text("tSequenceFileName").lower()
        if not is_pulseq:
            _refuse_other_scans(protocol)
        raw = RawScan(
            lines=lines,
            matrix=_matrix(protocol, lines),
            read=partial(_with_samples, path, is_vd),
            earlier_noise=noise,
            echoes=int(protocol.number("lContrasts", 1)),
            person=people.stated(protocol.string("PatientID")),
        )

    raw = twix_gain.corrected(raw, of_a_lower_gain, protocol)
    if is_pulseq:
        return pulseq.by_sequence(raw, path, options.seq, signature)
    times = cache(partial(_times, protocol))  # A functional scan has hundreds of stacks, and the header is long.
    raw.times_of = lambda series: times(*series[-2:])
    trapezoid = _trapezoid(protocol)
    return readouts.on_ramps(raw, trapezoid) if trapezoid else raw


def _load(path: Path, options: ReadOptions, sequences: object) -> LoadedScan:
    """`sequences` keeps a scan from being served from the cache once a .seq has come or changed."""
    raw = _read(path, options)
    return assemble_shots(path, raw, options) if raw.is_non_cartesian else assemble(path, raw, options.repeats)


def open_volume(path: Path, options: ReadOptions) -> Volume:
    return open_loaded(_load, path, options, pulseq_file.stamps_of_candidates(path, options.seq))
