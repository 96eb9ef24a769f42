"""The two directions of a connection or a pair of pipes."""

import socket
import time
from typing import BinaryIO, Protocol

from recon.errors import ReconError

MOST_HOURS = 6  # of one session
PIECE = 2**20


class Channel(Protocol):
    def read(self, length: int) -> bytes:
        """It returns fewer bytes only at the end."""

    def write(self, content: bytes) -> None: ...


class Connection:
    """A socket that gives up on a peer who is idle, or who trickles."""

    def __init__(self, peer: socket.socket, idle_seconds: float) -> None:
        peer.settimeout(idle_seconds)
        peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._peer = peer
        self._idle_seconds = idle_seconds
        self._began = self._last_heard = time.monotonic()

    def read(self, length: int) -> bytes:
        """Memory is taken as the bytes arrive, and not when they are announced."""
        content = bytearray()
        asked = time.monotonic()
        try:
            while len(content) < length and (piece := self._peer.recv(min(length - len(content), PIECE))):
                content += piece
                self._last_heard = time.monotonic()
                if self._last_heard - asked > self._idle_seconds * (1 + len(content) // PIECE):
                    raise TimeoutError
        except TimeoutError:
            raise ReconError(f"no whole message came for {self._idle_seconds:g} s") from None
        if self._is_overdue:
            raise ReconError(f"a session may last at most {MOST_HOURS} hours")
        return bytes(content)

    def write(self, content: bytes) -> None:
        """A peer may send all that it has before it listens, so it is not idle while it sends."""
        rest = memoryview(content)
        while rest:
            try:
                rest = rest[self._peer.send(rest) :]
            except TimeoutError:
                if time.monotonic() - self._last_heard > self._idle_seconds:
                    raise
            if rest and self._is_overdue:
                raise TimeoutError

    @property
    def _is_overdue(self) -> bool:
        return time.monotonic() - self._began > 3600 * MOST_HOURS


class Pipes:
    """Neither is ever sought in."""

    def __init__(self, incoming: BinaryIO, outgoing: BinaryIO) -> None:
        self.read = incoming.read
        self._outgoing = outgoing

    def write(self, content: bytes) -> None:
        self._outgoing.write(content)
        self._outgoing.flush()
