"""The layout of a Siemens twix file, VB to XA: its measurements, and the header and the blocks of each."""

import re
import struct
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any, BinaryIO

import numpy as np

from recon.errors import ReconError
from recon.formats.scans import MAX_HEADER_NUMBER

MAX_HEADER_BYTES = 2**26
BLOCK_BYTES = 128  # No block is shorter than its own header.
PADDING_BYTES = 512  # A measurement is padded to a multiple of this.
ACQEND = 1 << 0
SYNCDATA = 1 << 5
NUMBER = rb"[-+]?\d{1,20}(?:\.\d{0,40})?(?:[eE][-+]?\d{1,2})?"
MOST_LISTS = 20
FACTORS_BYTES = 2**15  # The raw-data correction factors follow within so much of their name.
Gains = Callable[[int], np.ndarray]  # for that many coils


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

    def correction_factors(self, coils: int) -> np.ndarray:
        """Each coil's complex raw-data correction factor, or ones if the header has none for that many."""
        for parts in self._listed_factors(coils):
            factors = np.array([complex(float(real or 0), float(imaginary or 0)) for real, imaginary in parts])
            if len(factors) == coils and factors.all():
                return factors.astype(np.complex64)
        return np.ones(coils, np.complex64)

    def _listed_factors(self, coils: int) -> Iterator[list[tuple[Any, Any]]]:
        """The real and imaginary parts, in each of the ways that a header may list them."""
        name = "axRawDataCorrectionFactor[0][{}].d{}"
        parts = [[self.text(name.format(coil, part)).encode() for part in ("Re", "Im")] for coil in range(coils)]
        yield [
            (real, imaginary)
            for real, imaginary in parts
            if re.fullmatch(rb"(%b)? (%b)?" % (NUMBER, NUMBER), real + b" " + imaginary)
        ]

        value = rb"\{\s{0,80}(" + NUMBER + rb")?\s{0,80}\}\s{0,80}"
        of_an_element = rb'\{\s{0,80}"[^"]{1,40}"\s{0,80}\}\s{0,80}' + 3 * value  # its name, its scale, and the parts
        for found in islice(re.finditer(rb'"dRawDataCorrectionFactorIm"', self.content), MOST_LISTS):
            listed = self.content[found.end() : found.end() + FACTORS_BYTES].partition(b"<Param")[0]
            yield [(real, imaginary) for _, real, imaginary in re.findall(of_an_element, listed)]

        rows = (
            re.search(rb'"dRawDataCorrectionFactor%b">\s{0,80}\{([^<}]{0,9999})' % part, self.content)
            for part in (b"Re", b"Im")
        )
        yield list(zip(*(re.findall(NUMBER, row[1]) if row else [] for row in rows), strict=False))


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


def samples_at(file: BinaryIO, position: int, is_vd: bool, gains: Gains | None = None) -> np.ndarray:
    """The [coil, sample] data of the block that starts there. A flag marks those that were received at a lower gain."""
    from twixtools.mdb import Mdb

    file.seek(position)
    block = Mdb(file, is_vd)
    data = block.data
    return data * gains(len(data))[:, None] if gains and block.is_flag_set("RAWDATACORRECTION") else data
