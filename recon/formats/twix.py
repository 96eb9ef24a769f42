"""Reads Cartesian Siemens raw data, VB to XA. Of the header, which names the patient, only the geometry is read."""

import re
import struct
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from recon.errors import ReconError
from recon.formats.raw_lines import Geometry, Line, assemble
from recon.formats.scans import Scan, open_scan
from recon.structures import Volume

MAX_HEADER_BYTES = 2**26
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

    def text(self, key: str) -> str:
        found = re.search(rb"\n" + re.escape(key.encode()) + rb"[ \t]{0,80}=[ \t]{0,80}([^\n]{1,200})", self.content)
        return found[1].decode("latin-1").strip() if found else ""

    def number(self, key: str, default: float = 0) -> float:
        text = self.text(key)
        try:
            value = int(text, 16) if text.startswith("0x") else float(text or 0)
            if 0 <= value < 1e12:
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
    if (expected := max(end for _, end in spans)) > size + 512:  # the last block may lack its padding
        raise ReconError(f"truncated ({size / 1e6:.3g} of {expected / 1e6:.3g} MB); copy it again")
    return [(start, min(end, size)) for start, end in spans], True


def _blocks(file: BinaryIO, position: int, end: int, is_vd: bool) -> list[Any]:
    """A measurement's blocks. twixtools' own loop is left aside, as it passes over a cut and can run for ever."""
    from twixtools.mdb import Mdb

    blocks: list[Any] = []
    while position + 128 <= end:
        file.seek(position)
        start = file.read(52)
        flags, samples, coils = struct.unpack_from("<QHH", start, 40 if is_vd else 20)
        if flags & 1:  # ACQEND
            return blocks
        if not flags & 32 and 8 * samples * coils > end - position:  # any but SYNCDATA
            break
        file.seek(position)
        try:
            block = Mdb(file, is_vd)
        except ValueError:
            break
        if block.dma_len < 128 or position + int(block.dma_len) > end:
            break
        position += int(block.dma_len)
        if not block.is_flag_set("SYNCDATA"):
            blocks.append(block)
    if position >= end and blocks and blocks[-1].is_flag_set("LASTSCANINMEAS"):
        return blocks
    raise ReconError(f"truncated or damaged after {len(blocks)} lines; copy it again")


def _geometry(protocol: _Protocol, lines: list[Line]) -> Geometry:
    number = protocol.number
    base, encoded = int(number("sKSpace.lBaseResolution")), number("sKSpace.lPhaseEncodingLines")
    if not base or not encoded:
        raise ReconError("its header lacks sKSpace.lBaseResolution or sKSpace.lPhaseEncodingLines")
    length, width, thickness = (
        number(f"sSliceArray.asSlice[0].d{key}") for key in ("ReadoutFOV", "PhaseFOV", "Thickness")
    )
    columns = max(round(encoded / number("sKSpace.dPhaseResolution", 1)), 1)
    kept = min(round(base * width / length), columns) if length and width else columns
    partitions = slab = 1
    if number("sKSpace.ucDimension") == 4:
        partitions = max(round(number("sKSpace.lPartitions", 1) / number("sKSpace.dSliceResolution", 1)), 1)
        slab = min(int(number("sKSpace.lImagesPerSlab", partitions)), partitions)
    is_oversampled = any(line.data.shape[1] > base for line in lines)  # an asymmetric echo is still over half
    voxel_size = (length / base, width / max(kept, 1), thickness / max(slab, 1))
    grid = (2 * base if is_oversampled else base, columns, partitions)
    return Geometry(grid, (base, kept, slab), voxel_size if all(voxel_size) else None)


def _pulseq(lines: list[Line], geometry: Geometry) -> tuple[list[Line], Geometry]:
    """A Pulseq sequence is not bound by the protocol, and may leave the counters or their centres unset."""
    steps = np.array([line.offset for line in lines])
    if np.ptp(steps[:, 0]) == 0:
        steps[:, 0] = np.arange(len(lines))
    steps -= steps.min(0)
    grid = (max(line.data.shape[1] for line in lines), *(steps.max(0) + 1).tolist())
    energy = np.bincount(steps[:, 0], [np.linalg.norm(line.data.astype(complex)) ** 2 for line in lines])
    if np.sort(energy)[-max(len(energy) // 4, 1) :].sum() < 0.5 * energy.sum():
        raise ReconError("is a Pulseq scan whose lines are all equally strong, so it is non-Cartesian or only noise")
    offsets = (steps - np.array(grid[1:]) // 2).tolist()
    lines = [replace(line, offset=(y, z), centre_sample=0) for line, (y, z) in zip(lines, offsets, strict=True)]
    return lines, geometry if geometry.grid == grid else Geometry(grid, grid, None)


def _load(path: Path) -> Scan:
    lines: list[Line] = []
    reference: list[Line] = []
    noise: list[np.ndarray] = []
    directions = set()
    with path.open("rb") as file:
        spans, is_vd = _measurements(file, path.stat().st_size)
        for start, end in spans:  # the scan comes last, after adjustments that may hold its noise
            protocol = _Protocol(file, start, end)
            blocks = _blocks(file, start + protocol.length, end, is_vd)
            noise = [block.data for block in blocks if block.is_flag_set("NOISEADJSCAN")] or noise
        blocks = [b for b in blocks if not any(map(b.is_flag_set, (*NOT_IMAGE_DATA, "NOISEADJSCAN")))]
        # Interleaved slices are counted in the order of their acquisition, so their positions sort them.
        places = {
            b.mdh.Counter.Sli: [getattr(b.mdh.SliceData.SlicePos, a) for a in ("Sag", "Cor", "Tra")] for b in blocks
        }
        axis = np.ptp(list(places.values()) or [[0]], axis=0).argmax()
        order = {number: rank for rank, number in enumerate(sorted(places, key=lambda n: (places[n][axis], n)))}
        for block in blocks:
            head, counter, is_reversed = block.mdh, block.mdh.Counter, block.is_flag_set("REFLECT")
            directions.add((counter.Eco, is_reversed))
            offset = (counter.Lin - head.CenterLin, counter.Par - head.CenterPar)
            series = tuple(getattr(counter, name) for name in SERIES)
            data = block.data[:, ::-1] if is_reversed else block.data
            is_reference = block.is_flag_set("PATREFSCAN") and not block.is_flag_set("PATREFANDIMASCAN")
            line = Line(data, head.CenterCol, offset, series, order[counter.Sli], counter.Phs)
            (reference if is_reference else lines).append(line)

    sequence = protocol.text("tSequenceFileName").lower()
    if protocol.number("sKSpace.ucTrajectory", 1) != 1:
        raise ReconError("is non-Cartesian (radial, spiral or BLADE) data; only Cartesian scans can be reconstructed")
    if "ep2d" in sequence or any((echo, not way) in directions for echo, way in directions):
        raise ReconError("is EPI data; only Cartesian scans with one direction of readout can be reconstructed")
    geometry = _geometry(protocol, lines)
    if "pulseq" in sequence and lines and not reference:
        lines, geometry = _pulseq(lines, geometry)
    return assemble(path, lines, reference, None, noise, geometry)


def open_volume(path: Path) -> Volume:
    return open_scan(_load, path)
