"""The layout of a Siemens twix file, VB to XA: its measurements, and the header and the blocks of each."""

import re
import struct
from collections.abc import Iterator
from typing import Any, BinaryIO

import numpy as np

from recon.errors import ReconError
from recon.formats.scans import MAX_HEADER_NUMBER

MAX_HEADER_BYTES = 2**26
BLOCK_BYTES = 128  # No block is shorter than its own header.
PADDING_BYTES = 512  # A measurement is padded to a multiple of this.
ACQEND = 1 << 0
SYNCDATA = 1 << 5


def is_twix(start: bytes) -> bool:
    """VD and later open with a table of measurements, and VB with the first section of its header."""
    first, count, _, offset = struct.unpack("<IIQQ", start[:24].ljust(24, b"\xff"))
    return (first < 10_000 and 0 < count <= 64 and 0 < offset < 2**20) or start[8:14] == b"Config"


class Protocol:
    """A measurement's header. It names the patient, so read only the fields that are needed."""

    def __init__(self, file: BinaryIO, start: int, end: int) -> None:
        file.seek(start)
        self.length = int.from_bytes(file.read(4), "little")
        if not 8 <= self.length <= MAX_HEADER_BYTES:
            raise ReconError(f"declares a header of {self.length:,} bytes; the limit is {MAX_HEADER_BYTES:,}")
        if start + self.length > end:
            raise ReconError("truncated within its header; copy it again")
        self.content = file.read(self.length - 4)

    def text(self, key: str) -> str:
        """From a line `key = value`, or else the first value of `<ParamLong."key"> { <Precision> 6 value }`."""
        name = re.escape(key.encode())
        as_line = rb"\n" + name + rb"(?:\[0\])?[ \t]{0,80}=[ \t]{0,80}([^\n]{1,200})"
        as_parameter = rb'\."' + name + rb'">\s{0,80}\{(?:\s{0,80}<\w{1,20}> \S{1,40}){0,8}\s{0,80}([^\s}<]{1,200})'
        found = re.search(as_line, self.content) or re.search(as_parameter, self.content)
        return found[1].decode("latin-1").strip().strip('"') if found else ""

    def string(self, key: str) -> str:
        """All of `<ParamString."key"> { "value" }`, which may hold spaces."""
        found = re.search(
            rb'<ParamString\."' + re.escape(key.encode()) + rb'">\s{0,80}\{\s{0,80}"([^"]{1,200})"', self.content
        )
        return found[1].decode("latin-1") if found else ""

    def number(self, key: str, default: float = 0) -> float:
        text = self.text(key)
        try:
            value = int(text, 16) if text.startswith("0x") else float(text or 0)
            if 0 <= value < MAX_HEADER_NUMBER:
                return value or default
        except ValueError:
            pass
        raise ReconError(f"its header's {key} is not a usable number")


def measurements(file: BinaryIO, size: int) -> tuple[list[tuple[int, int]], bool]:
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


def blocks_of(file: BinaryIO, position: int, end: int, is_vd: bool) -> Iterator[Any]:
    """A measurement's blocks. twixtools' own loop is left aside, as it passes over a cut and can run for ever."""
    from twixtools.mdb import Mdb

    count = 0
    is_closed = False
    while position + BLOCK_BYTES <= end:
        file.seek(position)
        start = file.read(52)
        flags, samples, coils = struct.unpack_from("<QHH", start, 40 if is_vd else 20)
        if flags & ACQEND:
            return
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
            count += 1
            is_closed = block.is_flag_set("LASTSCANINMEAS")
            yield block
    if position < end or not is_closed:
        raise ReconError(f"truncated or damaged after {count} lines; copy it again")


def samples_at(file: BinaryIO, position: int, is_vd: bool) -> np.ndarray:
    """The [coil, sample] data of the block that starts there."""
    from twixtools.mdb import Mdb

    file.seek(position)
    return Mdb(file, is_vd).data
