"""One client's session. One thread reads while another reconstructs and writes, so neither side can block the other."""

import io
import json
import struct
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from queue import SimpleQueue
from typing import Any

import ismrmrd

from recon.errors import OUT_OF_MEMORY, ReconError, is_out_of_memory
from recon.formats.raw import mrd_stream
from recon.formats.raw.ismrmrd_file import HOLDS_IMAGES, UNCLOSED
from recon.formats.raw.mrd_stream import Message, Readout
from recon.formats.xml_header import XmlHeader
from recon.serving.channel import Channel
from recon.serving.gathering import Batch, Gathering
from recon.serving.images import Exam
from recon.serving.service import Service

SCANNER_BITS = 12
MOST_WAITING = 10_000  # batches and answers
MOST_FAULTS = 100


class Session:
    def __init__(self, service: Service, channel: Channel) -> None:
        self.sent = 0  # images
        self.faults: list[str] = []  # None holds a word of the client's own.
        self._service = service
        self._channel = channel
        self._exam = Exam(service.bits)
        self._wanted = ""
        self._model = ""
        self._header: XmlHeader | None = None
        self._gathering: Gathering | None = None
        self._kinds: set[int] = set()
        self._told: set[str] = set()
        self._work: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self._queued_bytes = self._answered_bytes = 0  # Each is written by one thread alone.
        self._is_broken = False

    def run(self) -> None:
        """It ends with a closing message, after a text that names any fault."""
        answering = threading.Thread(target=self._answer_all, daemon=True)
        answering.start()
        with self._reporting(ends_session=True):
            self._receive_all()
        self._work.put(None)
        answering.join()
        with suppress(OSError):
            for fault in self.faults[-1:] if self._is_broken else ():
                self._send(_text("ERROR", fault))
            self._channel.write(struct.pack("<H", mrd_stream.CLOSE))

    def _receive_all(self) -> None:
        for message in mrd_stream.messages(self._channel.read):
            if self._is_broken:
                return
            self._kinds.add(message.kind)
            self._receive(message)
        if self._gathering is None or self._header is None:
            if mrd_stream.IMAGE in self._kinds:
                raise ReconError(HOLDS_IMAGES)
            return
        if mrd_stream.CLOSE not in self._kinds:
            raise ReconError(UNCLOSED)
        self._service.noise_scans.keep(self._header, self._gathering.noise)
        for batch in self._gathering.rest():
            self._queue(batch)

    def _receive(self, message: Message) -> None:
        kind, content = message
        if kind == mrd_stream.ACQUISITION:
            self._add(content)
        elif kind == mrd_stream.HEADER:
            if self._gathering:
                raise ReconError("a second header came after readouts; open a connection for each measurement")
            self._header = content
        elif kind == mrd_stream.QUERY:  # It has nothing to tell, but the client waits for an answer.
            self._work.put(partial(self._channel.write, struct.pack("<HQQ", mrd_stream.ANSWER, content, 0)))
        elif kind in (mrd_stream.CONFIG_FILE, mrd_stream.CONFIG_TEXT, mrd_stream.TEXT):
            self._configure(kind, content.strip())
        if self._work.qsize() > MOST_WAITING:
            raise ReconError(f"over {MOST_WAITING:,} answers are waiting for the client to read them")

    def _configure(self, kind: int, text: str) -> None:
        """A name chooses the model. So do FIRE's parameters, and not a chain of gadgets or a remark."""
        if parameters := _parameters_in(text):
            self._wanted = str(parameters.get("customconfig") or parameters.get("config") or self._wanted)
            self._exam.bits = self._exam.bits or SCANNER_BITS
        elif kind != mrd_stream.TEXT and not text.startswith(("<", "{")):
            self._wanted = text

    def _add(self, readout: Readout) -> None:
        self._gathering = self._gathering or self._begin()
        if batch := self._gathering.add(readout):
            self._queue(batch)
        if self._gathering.size + self._queued_bytes - self._answered_bytes > self._service.max_bytes:
            raise ReconError(f"the scan is past the server's limit of {self._service.max_bytes / 2**30:g} GiB")

    def _begin(self) -> Gathering:
        if self._header is None:
            raise ReconError("a readout came before the XML header")
        self._model = self._service.chosen(self._wanted)
        if bits := self._header.numeric_parameter("BitsStored"):
            self._exam.bits = self._service.bits or int(min(max(bits, 8), 16))
        return Gathering(self._header, waits=self._service.needs_whole_scan(self._model, self._header))

    def _queue(self, batch: Batch) -> None:
        assert self._header is not None
        assert self._gathering is not None
        noise = list(self._gathering.noise) or self._service.noise_scans.named_by(self._header)
        self._queued_bytes += batch.size
        self._work.put(partial(self._answer, self._header, batch, noise))

    def _answer_all(self) -> None:
        while work := self._work.get():
            with self._reporting(ends_session=True):
                if not self._is_broken:
                    work()
            del work  # It holds a batch.

    def _answer(self, header: XmlHeader, batch: Batch, noise: list[Readout]) -> None:
        """A batch that is refused does not stop the others."""
        with self._reporting(ends_session=False):
            answer = self._service.answer(self._model, header, batch, noise)
            self._tell("INFO", f"reconstructed by {self._model}, for research and not for clinical use")
            for level, texts in (("INFO", answer.mended), ("WARNING", answer.warnings)):
                for text in texts:
                    self._tell(level, f"{batch.name}: {text}")
            for image in self._exam.images(answer.pieces):
                self._send(image)
                self.sent += 1
        self._answered_bytes += batch.size

    def _tell(self, level: str, text: str) -> None:
        if text not in self._told:
            self._told.add(text)
            self._send(_text(level, text))

    def _send(self, message: Any) -> None:
        self._channel.write(serialised(message))

    @contextmanager
    def _reporting(self, ends_session: bool) -> Iterator[None]:
        """Whatever a client sends, it costs no more than its own session."""
        try:
            yield
        except Exception as error:
            self.faults.append(_described(error))
            if ends_session or isinstance(error, OSError) or len(self.faults) > MOST_FAULTS:
                self._is_broken = True
            else:
                self._send(_text("ERROR", self.faults[-1]))


def serialised(message: Any) -> bytes:
    content = io.BytesIO()
    ismrmrd.ProtocolSerializer(content).serialize(message)
    return content.getvalue()


def refusal(cause: str) -> bytes:
    """A whole session's answer."""
    return serialised(_text("ERROR", cause)) + struct.pack("<H", mrd_stream.CLOSE)


def _text(level: str, text: str) -> str:
    """As FIRE's log has its lines."""
    return f"{level:8} {text}"


def _described(error: Exception) -> str:
    """A library's own message might quote the scan's header."""
    if isinstance(error, ReconError):
        return str(error)
    if isinstance(error, OSError):
        return "the client has gone, or has stopped listening"
    return OUT_OF_MEMORY if is_out_of_memory(error) else f"could not be reconstructed ({type(error).__name__})"


def _parameters_in(text: str) -> dict[str, Any]:
    with suppress(ValueError, RecursionError, TypeError, KeyError):
        return dict(json.loads(text)["parameters"])
    return {}
