"""Reads Cartesian Siemens raw data, VB to XA. Of the header, which names the patient, only the geometry is read."""

import re
import struct
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from recon.errors import ReconError
from recon.formats.raw_lines import Line, Matrix, assemble
from recon.formats.scans import MAX_HEADER_NUMBER, LoadedScan, open_scan
from recon.structures import Volume

MAX_HEADER_BYTES = 2**26
BLOCK_BYTES = 128  # No block is shorter than its own header.
PADDING_BYTES = 512  # A measurement is padded to a multiple of this.
ACQEND = 1 << 0
SYNCDATA = 1 << 5
THREE_D = 4  # in sKSpace.ucDimension
CARTESIAN = 1  # in sKSpace.ucTrajectory
NOT_IMAGE_DATA = ("RTFEEDBACK", "HPFEEDBACK", "REFPHASESTABSCAN", "PHASESTABSCAN", "PHASCOR", "noname60")
SERIES = ("Ida", "Idb", "Idc", "Idd", "Ide", "Rep", "Set", "Eco")


def is_twix(start: bytes) -> bool:
    """VD and later open with a table of measurements, and VB with the first section of its header."""
    first, count = struct.unpack("<II", start[:8].ljust(8, b"\xff"))
    return (first < 10_000 and 0 < count <= 64) or start[8:14] == b"Config"


class _Protocol:
    """The `key = value` lines of a measurement's header."""

    def __init__(self, file: BinaryIO, start: int, end: int) -> None:
        file.seek(start)
        self.length = int.from_bytes(file.read(4), "little")
        if not 8 <= self.length <= MAX_HEADER_BYTES:
            raise ReconError(f"declares a header of {self.length:,} bytes; the limit is {MAX_HEADER_BYTES:,}")
        if start + self.length > end:
            raise ReconError("truncated within its header; copy it again")
        self.content = file.read(self.length - 4)

    @property
    def sequence(self) -> str:
        return self.text("tSequenceFileName").lower()

    def text(self, key: str) -> str:
        found = re.search(rb"\n" + re.escape(key.encode()) + rb"[ \t]{0,80}=[ \t]{0,80}([^\n]{1,200})", self.content)
        return found[1].decode("latin-1").strip() if found else ""

    def number(self, key: str, default: float = 0) -> float:
        text = self.text(key)
        try:
            value = int(text, 16) if text.startswith("0x") else float(text or 0)
            if 0 <= value < MAX_HEADER_NUMBER:
                return value or default
        except ValueError:
            pass
        raise ReconError(f"its header's {key} is not a usable number")


def _measurements(file: BinaryIO, size: int) -> tuple[list[tuple[int, int]], bool]:
    """Where each measurement starts and ends, and whether the layout is that of VD and later."""
    from twixtools import hdr_def

    if file.read(14)[8:] == b"Config":
        return [(0, size)], False
    file.seek(0)
    table = np.fromfile(file, hdr_def.MultiRaidFileHeader, 1)
    if len(table) == 0:
        raise ReconError("truncated within its header; copy it again")
    entries = table[0]["entry"][: table[0]["hdr"]["count_"]]
    spans = [
        (int(entry["off_"]), int(entry["off_"]) + int(entry["len_"]) if entry["len_"] else size) for entry in entries
    ]
    if (expected := max(end for _, end in spans)) > size + PADDING_BYTES:  # The last one may lack its padding.
        raise ReconError(f"truncated ({size / 1e6:.3g} of {expected / 1e6:.3g} MB); copy it again")
    return [(start, min(end, size)) for start, end in spans], True


def _blocks(file: BinaryIO, position: int, end: int, is_vd: bool) -> list[Any]:
    """A measurement's blocks. twixtools' own loop is left aside, as it passes over a cut and can run for ever."""
    from twixtools.mdb import Mdb

    blocks: list[Any] = []
    while position + BLOCK_BYTES <= end:
        file.seek(position)
        start = file.read(52)
        flags, samples, coils = struct.unpack_from("<QHH", start, 40 if is_vd else 20)
        if flags & ACQEND:
            return blocks
        if not flags & SYNCDATA and 8 * samples * coils > end - position:
            break
        file.seek(position)
        try:
            block = Mdb(file, is_vd)
        except ValueError:
            break
        if block.dma_len < BLOCK_BYTES or position + int(block.dma_len) > end:
            break
        position += int(block.dma_len)
        if not block.is_flag_set("SYNCDATA"):
            blocks.append(block)
    if position >= end and blocks and blocks[-1].is_flag_set("LASTSCANINMEAS"):
        return blocks
    raise ReconError(f"truncated or damaged after {len(blocks)} lines; copy it again")


def _matrix(protocol: _Protocol, lines: list[Line]) -> Matrix:
    number = protocol.number
    base = int(number("sKSpace.lBaseResolution"))
    encoded = number("sKSpace.lPhaseEncodingLines")
    if not base or not encoded:
        raise ReconError("its header lacks sKSpace.lBaseResolution or sKSpace.lPhaseEncodingLines")
    length, width, thickness = (
        number(f"sSliceArray.asSlice[0].d{key}") for key in ("ReadoutFOV", "PhaseFOV", "Thickness")
    )
    columns = max(round(encoded / number("sKSpace.dPhaseResolution", 1)), 1)
    kept = min(round(base * width / length), columns) if length and width else columns
    partitions = slab = 1
    if number("sKSpace.ucDimension") == THREE_D:
        partitions = max(round(number("sKSpace.lPartitions", 1) / number("sKSpace.dSliceResolution", 1)), 1)
        slab = min(int(number("sKSpace.lImagesPerSlab", partitions)), partitions)
    is_oversampled = any(line.data.shape[1] > base for line in lines)  # An asymmetric echo is still over half.
    voxel_size = (length / base, width / max(kept, 1), thickness / max(slab, 1))
    grid = (2 * base if is_oversampled else base, columns, partitions)
    return Matrix(grid=grid, image=(base, kept, slab), voxel_size=voxel_size if all(voxel_size) else None)


def _pulseq(lines: list[Line], matrix: Matrix) -> tuple[list[Line], Matrix]:
    """A Pulseq sequence is not bound by the protocol, and may leave the counters or their centres unset."""
    steps = np.array([line.offset for line in lines])
    if np.ptp(steps[:, 0]) == 0:
        steps[:, 0] = np.arange(len(lines))
    steps -= steps.min(0)
    grid = (max(line.data.shape[1] for line in lines), *(steps.max(0) + 1).tolist())
    energy = np.bincount(steps[:, 0], [np.linalg.norm(line.data.astype(complex)) ** 2 for line in lines])
    strongest_quarter = np.sort(energy)[-max(len(energy) // 4, 1) :]
    if strongest_quarter.sum() < energy.sum() / 2:
        raise ReconError("is a Pulseq scan whose lines are all equally strong, so it is non-Cartesian or only noise")
    offsets = (steps - np.array(grid[1:]) // 2).tolist()
    lines = [replace(line, offset=(y, z), centre_sample=0) for line, (y, z) in zip(lines, offsets, strict=True)]
    return lines, matrix if matrix.grid == grid else Matrix(grid=grid, image=grid, voxel_size=None)


def _slice_order(blocks: list[Any]) -> dict[int, int]:
    """Each slice counter's place in the stack. Interleaved slices are counted in the order of their acquisition."""
    positions = {}
    for block in blocks:
        position = block.mdh.SliceData.SlicePos
        positions[block.mdh.Counter.Sli] = (position.Sag, position.Cor, position.Tra)
    if not positions:
        return {}
    axis = np.ptp(list(positions.values()), axis=0).argmax()
    counters = sorted(positions, key=lambda counter: (positions[counter][axis], counter))
    return {counter: place for place, counter in enumerate(counters)}


def _line_of(block: Any, slice_order: dict[int, int]) -> Line:
    head = block.mdh
    counters = head.Counter
    return Line(
        data=block.data[:, ::-1] if block.is_flag_set("REFLECT") else block.data,
        centre_sample=head.CenterCol,
        offset=(counters.Lin - head.CenterLin, counters.Par - head.CenterPar),
        series=tuple(getattr(counters, name) for name in SERIES),
        slice=slice_order[counters.Sli],
        frame=counters.Phs,
    )


def _is_reference(block: Any) -> bool:
    return block.is_flag_set("PATREFSCAN") and not block.is_flag_set("PATREFANDIMASCAN")


def _require_cartesian(protocol: _Protocol, blocks: list[Any]) -> None:
    if protocol.number("sKSpace.ucTrajectory", CARTESIAN) != CARTESIAN:
        raise ReconError("is non-Cartesian (radial, spiral or BLADE) data; only Cartesian scans can be reconstructed")
    directions = {(block.mdh.Counter.Eco, block.is_flag_set("REFLECT")) for block in blocks}
    alternates = any((echo, not is_reversed) in directions for echo, is_reversed in directions)
    if alternates or "ep2d" in protocol.sequence:
        raise ReconError("is EPI data; only Cartesian scans with one direction of readout can be reconstructed")


def _load(path: Path) -> LoadedScan:
    noise: list[np.ndarray] = []
    with path.open("rb") as file:
        spans, is_vd = _measurements(file, path.stat().st_size)
        for start, end in spans:  # The scan comes last, after adjustments that may hold its noise.
            protocol = _Protocol(file, start, end)
            blocks = _blocks(file, start + protocol.length, end, is_vd)
            noise = [block.data for block in blocks if block.is_flag_set("NOISEADJSCAN")] or noise
        blocks = [block for block in blocks if not any(map(block.is_flag_set, (*NOT_IMAGE_DATA, "NOISEADJSCAN")))]
        _require_cartesian(protocol, blocks)
        slice_order = _slice_order(blocks)
        lines = [_line_of(block, slice_order) for block in blocks if not _is_reference(block)]
        reference = [_line_of(block, slice_order) for block in blocks if _is_reference(block)]

    matrix = _matrix(protocol, lines)
    if "pulseq" in protocol.sequence and lines and not reference:
        lines, matrix = _pulseq(lines, matrix)
    return assemble(path, lines=lines, reference=reference, is_separate=None, noise=noise, matrix=matrix)


def open_volume(path: Path) -> Volume:
    return open_scan(_load, path)
