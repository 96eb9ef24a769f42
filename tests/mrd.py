"""A server in a process of its own, and clients that are made of the ismrmrd library alone."""

import io
import re
import socket
import subprocess
import sys
from contextlib import closing, contextmanager
from types import SimpleNamespace

import ismrmrd
import numpy as np
from ismrmrd.serialization import ConfigFile
from raw_files import acquisition, ismrmrd_header

CLOSE = b"\x04\x00"
CONDITIONS = "<experimentalConditions><H1resonanceFrequency_Hz>1</H1resonanceFrequency_Hz></experimentalConditions>"


@contextmanager
def server(*words, cwd=None):
    command = [sys.executable, "-m", "recon", "serve", "--port", "0", "--device", "cpu", *map(str, words)]
    with subprocess.Popen(command, cwd=cwd, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        try:
            log = ""
            while not (found := re.search(r"Serving .* on .*:(\d+)", log)):
                log += process.stdout.readline()
                assert process.poll() is None, log
            running = SimpleNamespace(port=int(found[1]), process=process, log=log)
            yield running
        finally:
            process.terminate()
        running.log += process.stdout.read()


def header(grid, image=None, limits=None, others="", **options):
    """`limits` gives the largest value of some counters."""
    xml = ismrmrd_header(grid, image or grid, others=others + CONDITIONS, **options)
    stated = "<{0}><minimum>0</minimum><maximum>{1}</maximum><center>{2}</center></{0}>"
    limits = {"kspace_encoding_step_1": grid[1] - 1, "kspace_encoding_step_2": grid[2] - 1, **(limits or {})}
    entries = "".join(stated.format(name, most, (most + 1) // 2) for name, most in limits.items())
    return re.sub("<encodingLimits>.*</encodingLimits>", f"<encodingLimits>{entries}</encodingLimits>", xml)


def readouts(lines, last=()):
    """Those at the places `last` end a slice."""
    made = [acquisition(*line) for line in lines]
    for place in last:
        made[place].set_flag(ismrmrd.ACQ_LAST_IN_SLICE)
    return made


def save(path, xml, acquisitions):
    with closing(ismrmrd.Dataset(path)) as dataset:
        dataset.write_xml_header(xml)
        for each in acquisitions:
            dataset.append_acquisition(each)
    return path


def as_bytes(*messages):
    """Bytes stay as they are."""
    stream = io.BytesIO()
    for message in messages:
        stream.write(message) if isinstance(message, bytes) else ismrmrd.ProtocolSerializer(stream).serialize(message)
    return stream.getvalue()


def opening(xml, config="default"):
    return as_bytes(ConfigFile(config), ismrmrd.xsd.CreateFromDocument(xml))


@contextmanager
def connected(port):
    """The socket, and an iterator over what comes from it."""
    with socket.create_connection(("127.0.0.1", port), timeout=120) as peer, peer.makefile("rb") as incoming:
        yield peer, ismrmrd.ProtocolDeserializer(incoming).deserialize()


def sorted_out(messages):
    messages = list(messages)
    images = [each for each in messages if isinstance(each, ismrmrd.Image)]
    return SimpleNamespace(images=images, text="\n".join(each for each in messages if isinstance(each, str)))


def exchange(port, *messages):
    """It sends everything before it listens."""
    with connected(port) as (peer, answers):
        peer.sendall(as_bytes(*messages))
        return sorted_out(answers)


def session(port, xml, acquisitions, config="default"):
    return exchange(port, opening(xml, config), *acquisitions, CLOSE)


def planes(images):
    """As `recon reconstruct` has them, with the readout along the rows."""
    return np.array([image.data[0, 0].T for image in images])


def place_of_brightest(image):
    """In LPS millimetres, by its header alone."""
    _, *index = np.unravel_index(image.data.argmax(), image.data.shape)
    sizes = np.array(image.data.shape[:0:-1])
    offsets = (np.array(index[::-1]) - sizes // 2) * np.array(image.field_of_view) / sizes
    return np.array(image.position) + offsets @ np.array([image.read_dir, image.phase_dir, image.slice_dir])
