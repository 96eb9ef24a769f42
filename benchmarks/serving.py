"""`recon serve` on loopback: when its slices come back, and its memory over many connections, good and bad."""

import struct
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

import ismrmrd
import numpy as np
import psutil

sys.path.append(str(Path(__file__).parent.parent / "tests"))
import helpers
import internals
import mrd
from raw_files import lines_of

SLICES = 10
CONNECTIONS = 200


def scan(size, coils, slices):
    """The bytes of its opening, and of each slice at 4×."""
    kspace, columns = internals.head(size, coils)[0], np.flatnonzero(helpers.line_mask(size, 4, size // 8))
    each = [mrd.as_bytes(*mrd.readouts(lines_of(kspace, columns, slice=n), last=[-1])) for n in range(slices)]
    return mrd.opening(mrd.header((size, size, 1), limits={"slice": slices - 1})), each


def latency(port):
    """The scanner takes one and a half times as long for a slice as the model does."""
    opening, slices = scan(192, 12, SLICES)
    alone = []
    for _ in range(4):
        began = time.perf_counter()
        mrd.exchange(port, opening, slices[0], mrd.CLOSE)
        alone.append(time.perf_counter() - began)
    own_time = np.median(alone[1:])
    sent = []

    def acquire(peer):
        peer.sendall(opening)
        for each in slices:
            time.sleep(1.5 * own_time)
            peer.sendall(each)
            sent.append(time.perf_counter())
        peer.sendall(mrd.CLOSE)

    with mrd.connected(port) as (peer, answers):
        threading.Thread(target=acquire, args=(peer,)).start()
        back = [time.perf_counter() for each in answers if isinstance(each, ismrmrd.Image)]
    print(f"A slice alone takes {own_time:.2f} s.")
    print(f"The first is back {sent[-1] - back[0]:.1f} s before the last is sent.")
    print(f"The last takes {(back[-1] - sent[-1]) / own_time:.2f} times a slice's own time.")


def endurance(running):
    opening, slices = scan(64, 8, 1)
    whole = opening + slices[0] + mrd.CLOSE
    rng = np.random.default_rng(0)
    faults = [whole[: len(whole) // 2], whole[:-2], opening + struct.pack("<HI", 5, 2**31), rng.bytes(10**5)]
    memory = []
    for number in range(CONNECTIONS):
        if number % 4:
            assert len(mrd.exchange(running.port, whole).images) == 1
        else:
            with suppress(OSError), mrd.connected(running.port) as (peer, _):
                peer.sendall(faults[number // 4 % len(faults)])
        if number % 50 == 49:
            memory.append(psutil.Process(running.process.pid).memory_info().rss / 2**20)
    print(
        "MiB after each 50 connections:",
        np.round(memory),
        "threads:",
        psutil.Process(running.process.pid).num_threads(),
    )


if __name__ == "__main__":
    with mrd.server() as running:
        latency(running.port)
    with mrd.server() as running:
        endurance(running)
