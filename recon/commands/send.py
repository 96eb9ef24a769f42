"""`recon send`: plays a scanner, and sends a raw file to an MRD server."""

import argparse
import socket
import struct
import threading
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import ismrmrd
import numpy as np

from recon.errors import ReconError, about
from recon.files.local import atomic
from recon.formats import kinds
from recon.formats.options import ReadOptions
from recon.formats.raw import ismrmrd_file, mrd_stream
from recon.formats.raw.ismrmrd_file import Acquisitions, Content
from recon.runtime.logs import say
from recon.serving.session import serialised

CONTAINERS = {"ismrmrd": ismrmrd_file.read_hdf5, "ismrmrd stream": ismrmrd_file.read_stream}
CONNECT_SECONDS = 10


def main(args: argparse.Namespace) -> None:
    output = args.output or Path(f"{args.file.stem}_images.h5")
    if output.exists():
        raise ReconError(f"{output}: exists, and is never replaced; remove it or choose another -o")
    with about(args.file):
        kind = kinds.identify(args.file, ReadOptions())
        if kind not in CONTAINERS:
            raise ReconError(f"is {kind} data, but a server takes ISMRMRD; siemens_to_ismrmrd converts a twix file")
        content = CONTAINERS[kind](args.file, ReadOptions())
    with closing(_connected(args.address, args.port)) as server:
        threading.Thread(target=_send_all, args=(server, args.model, content), daemon=True).start()
        images, faults = _received(server)
    if images:
        _save(output, images)
        say(f"{args.file} -> {output}: {len(images)} images in {len({x.image_series_index for x in images})} series")
    if faults or not images:
        raise ReconError(f"{args.file}: {faults[0] if faults else 'the server sent no image'}")


def _connected(address: str, port: int) -> socket.socket:
    try:
        server = socket.create_connection((address, port), CONNECT_SECONDS)
    except OSError as error:
        cause = error.strerror or "no answer"
        raise ReconError(f"no server at {address}, port {port} ({cause}); `recon serve` starts one") from None
    server.settimeout(None)
    return server


def _send_all(server: socket.socket, model: str, content: Content) -> None:
    """A server that stops listening says why in a text."""
    with suppress(OSError):
        try:
            server.sendall(serialised(ismrmrd.serialization.ConfigFile(model)))
            server.sendall(struct.pack("<HI", mrd_stream.HEADER, len(content.header.xml)) + content.header.xml)
            for acquisitions in (*content.earlier, content.acquisitions):
                for readout in _readouts(acquisitions, only_noise=acquisitions is not content.acquisitions):
                    server.sendall(serialised(readout))
            server.sendall(struct.pack("<H", mrd_stream.CLOSE))
        except ValueError:  # The file is damaged, and the server will tell that its stream was cut off.
            server.shutdown(socket.SHUT_WR)


def _readouts(acquisitions: Acquisitions, only_noise: bool) -> Iterator[ismrmrd.Acquisition]:
    heads = acquisitions.heads.astype(ismrmrd.hdf5.acquisition_header_dtype)
    for start in range(0, len(heads), ismrmrd_file.RECORDS_AT_ONCE):
        indices = list(range(len(heads))[start : start + ismrmrd_file.RECORDS_AT_ONCE])
        for index, samples in zip(indices, acquisitions.read_samples(indices), strict=True):
            readout = ismrmrd.Acquisition(heads[index].tobytes())
            readout.data[:] = samples.astype(np.float32).view(np.complex64).reshape(readout.data.shape)
            readout.traj[:] = np.reshape(acquisitions.trajectories[index], readout.traj.shape)
            if not only_noise or readout.is_flag_set(ismrmrd.ACQ_IS_NOISE_MEASUREMENT):
                yield readout


def _received(server: socket.socket) -> tuple[list[Any], list[str]]:
    """The images, and the server's errors. Its other texts are printed as they come."""
    images, faults = [], []
    with server.makefile("rb") as incoming:
        try:
            for message in ismrmrd.ProtocolDeserializer(incoming).deserialize():
                if isinstance(message, ismrmrd.Image):
                    images.append(message)
                elif isinstance(message, str):
                    level, _, text = "".join(filter(str.isprintable, message)).partition(" ")
                    if level == "ERROR":
                        faults.append(text.strip())
                    else:
                        say(f"{level.lower()}: {text.strip()}")
        except (EOFError, OSError, ValueError, TypeError):
            faults.append("the server broke off, or does not speak MRD")
    return images, faults


def _save(path: Path, images: list[Any]) -> None:
    """Without the scan's header, which names the patient."""
    with atomic(path) as partial, closing(ismrmrd.Dataset(partial)) as dataset:
        for image in images:
            dataset.append_image(f"image_{image.image_series_index}", image)
