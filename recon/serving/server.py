"""Takes connections, each in a thread of its own."""

import itertools
import socket
import threading
import time
from contextlib import closing, suppress

from recon.runtime.logs import say
from recon.serving.channel import PIECE, Connection
from recon.serving.service import Service
from recon.serving.session import Session, refusal

LINGER_SECONDS = 2
RETRY_SECONDS = 0.1


def serve(listener: socket.socket, service: Service, most_connections: int, idle_seconds: float) -> None:
    """It goes on until it is interrupted. The log tells neither who called nor what was scanned."""
    free = threading.Semaphore(most_connections)
    lingering = threading.Semaphore(most_connections)

    def attend(peer: socket.socket, number: int) -> None:
        with closing(peer):
            try:
                _attend(peer, number, service, idle_seconds)
            finally:
                free.release()
            part(peer)

    def turn_away(peer: socket.socket) -> None:
        with closing(peer), suppress(OSError):
            peer.sendall(refusal(f"the server is busy with its limit of {most_connections} connections; try again"))
            part(peer)

    def part(peer: socket.socket) -> None:
        if lingering.acquire(blocking=False):
            _drain(peer)
            lingering.release()

    for number in itertools.count(1):
        try:
            peer, _ = listener.accept()
        except OSError:  # The client may have gone already, or the system may lack descriptors for a moment.
            time.sleep(RETRY_SECONDS)
            continue
        work = (attend, (peer, number)) if free.acquire(blocking=False) else (turn_away, (peer,))
        threading.Thread(target=work[0], args=work[1], daemon=True).start()


def _attend(peer: socket.socket, number: int, service: Service, idle_seconds: float) -> None:
    began = time.monotonic()
    with suppress(OSError):
        session = Session(service, Connection(peer, idle_seconds))
        session.run()
        fault = f"; {session.faults[0]}" if session.faults else ""
        say(f"session {number}: {session.sent} images in {time.monotonic() - began:.1f} s{fault}")


def _drain(peer: socket.socket) -> None:
    """To close on unread data would reset the connection, and the client would lose the text that tells it why."""
    deadline = time.monotonic() + LINGER_SECONDS
    with suppress(OSError):
        peer.shutdown(socket.SHUT_WR)
        peer.settimeout(LINGER_SECONDS)
        while peer.recv(PIECE) and time.monotonic() < deadline:
            pass
