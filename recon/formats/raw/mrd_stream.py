"""The messages of an MRD stream, from a file, a pipe or a socket.

The library's own reader is left aside: it trusts the sizes, and refuses headers that scanners do write.
"""

import ctypes
import math
import struct
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from recon.errors import ReconError
from recon.formats import xml_header
from recon.formats.xml_header import XmlHeader

CONFIG_FILE, CONFIG_TEXT, HEADER, CLOSE, TEXT, QUERY, ANSWER = range(1, 8)
ACQUISITION = 1008
IMAGE = 1022
WAVEFORM = 1026
CONFIG_FILE_BYTES = 1024
PIXEL_BYTES = {1: 2, 2: 2, 3: 4, 4: 4, 5: 4, 6: 8, 7: 8, 8: 16}  # by an image's data type
COMPRESSED = 0b1111 << 52  # Under the flags 53 to 56, a readout has another length.
MAX_MESSAGE_BYTES = 2**27  # That is 256 coils of 65,535 samples.
MAX_TEXT_BYTES = 2**20
TRUNCATED = "truncated or damaged; copy it again"

Read = Callable[[int], bytes]  # It returns fewer bytes only at the end.


class Readout(NamedTuple):
    head: np.void  # of the library's `acquisition_header_dtype`
    trajectory: np.ndarray  # float32 [sample × dimension]
    samples: np.ndarray  # float32 [coil × sample × 2]

    @property
    def size(self) -> int:
        """In bytes, as it is in memory."""
        return 2 * self.head.nbytes + self.trajectory.nbytes + self.samples.nbytes


class Message(NamedTuple):
    kind: int
    content: Any = None  # a text, an XmlHeader, a Readout, or the tag of a query


def is_stream(start: bytes) -> bool:
    """`start` reaches past the name of a config file. A stream opens with its header, or with a config before it."""
    kind = int.from_bytes(start[:2], "little")
    if kind == CONFIG_FILE:
        return is_stream(start[2 + CONFIG_FILE_BYTES :])
    return kind in (CONFIG_TEXT, HEADER, TEXT) and start[6:].lstrip()[:1] in (b"<", b"{")


def messages(read: Read) -> Iterator[Message]:
    """Up to the closing one, or to the end of the stream if that comes between two."""
    stream = _Stream(read)
    while start := read(2):
        if len(start) < 2:
            raise ReconError(TRUNCATED)
        kind = int.from_bytes(start, "little")
        yield Message(kind, stream.body(kind))
        if kind == CLOSE:
            return


class _Stream:
    def __init__(self, read: Read) -> None:
        self._read = read

    def body(self, kind: int) -> Any:
        import ismrmrd  # It is slow to import.

        if kind == ACQUISITION:
            return self._readout(ismrmrd.hdf5.acquisition_header_dtype)
        if kind == HEADER:
            length = self._number("<I")
            xml_header.check_length(length)
            return XmlHeader(self._bytes(length).partition(b"\0")[0])
        if kind in (CONFIG_FILE, CONFIG_TEXT, TEXT):
            length = CONFIG_FILE_BYTES if kind == CONFIG_FILE else self._number("<I")
            return self._bytes(length, MAX_TEXT_BYTES).partition(b"\0")[0].decode("utf-8", "replace")
        if kind == QUERY:
            _, tag, length = struct.unpack("<3Q", self._bytes(24))
            self._bytes(length, MAX_TEXT_BYTES)
            return tag
        if kind == WAVEFORM:
            head = self._head(ismrmrd.WaveformHeader)
            self._bytes(4 * head.channels * head.number_of_samples)
        elif kind == IMAGE:
            head = self._head(ismrmrd.ImageHeader)
            self._bytes(self._number("<Q"), MAX_TEXT_BYTES)
            self._bytes(math.prod(head.matrix_size) * head.channels * PIXEL_BYTES.get(head.data_type, 0))
        elif kind != CLOSE:
            raise ReconError(f"damaged, or of a later version: its stream has a message of the unknown kind {kind}")
        return None

    def _readout(self, layout: np.dtype) -> Readout:
        head = np.frombuffer(self._bytes(layout.itemsize), layout)[0]
        if int(head["flags"]) & COMPRESSED:
            raise ReconError("its readouts are compressed; send or save them without compression")
        samples = int(head["number_of_samples"])
        counts = samples * int(head["trajectory_dimensions"]), 2 * samples * int(head["active_channels"])
        return Readout(head, *(np.frombuffer(self._bytes(4 * count), "<f4") for count in counts))

    def _bytes(self, length: int, most: int = MAX_MESSAGE_BYTES) -> bytes:
        if length > most:
            raise ReconError(f"damaged, or too large: a message of its stream is past the limit of {most:,} bytes")
        content = self._read(length)
        if len(content) < length:
            raise ReconError(TRUNCATED)
        return content

    def _number(self, layout: str) -> int:
        return struct.unpack(layout, self._bytes(struct.calcsize(layout)))[0]

    def _head(self, structure: Any) -> Any:
        return structure.from_buffer_copy(self._bytes(ctypes.sizeof(structure)))
