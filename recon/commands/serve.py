"""`recon serve`: reconstructs the MRD streams of a scanner or a client, from a socket or a pipe."""

import argparse
import ipaddress
import re
import signal
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, redirect_stdout
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

from recon.commands.batch import read_options
from recon.commands.chosen_model import reconstructor_of
from recon.config.keywords import with_options
from recon.errors import ReconError
from recon.inference.pipeline import is_maps_folder
from recon.inference.reconstructor import Reconstructor
from recon.runtime.logs import logger, say
from recon.serving.channel import Pipes
from recon.serving.server import serve
from recon.serving.service import Service
from recon.serving.session import Session
from recon.structures import Pipeline
from recon.structures.names import ERROR, NOISE_MAPS, contrast_name

STANDARD_STREAM = "-"
OPEN_TO_ALL = (
    "the MRD protocol has no authentication and no encryption: whoever can reach %s can use this server, "
    "and whoever shares its network can read the scans. Keep it on the scanner's own network, or behind a tunnel"
)


def main(args: argparse.Namespace) -> None:
    if (args.input is None) != (args.output is None):
        raise ReconError("a pipe needs both --input and --output; - is the standard stream")
    service = Service(
        models=_models(args),
        options=read_options(args),
        strict=args.strict,
        further=list(dict.fromkeys([*args.also, *_asked_by_flags(args)])),
        parameter_maps=list(dict.fromkeys(args.map)),
        bits=args.bits,
        max_bytes=int(args.max_gib * 2**30),
    )
    (_serve_socket if args.input is None else _serve_pipe)(service, args)


def _asked_by_flags(args: argparse.Namespace) -> list[str]:
    """What `reconstruct` would save under the same flags."""
    pipeline = with_options(Pipeline(), {name: getattr(args, name) for name in ("contrast_kept", "lesion_sizes")})
    flagged = [(args.estimate_error, [ERROR]), (args.noise, NOISE_MAPS)]
    return [*(name for is_set, names in flagged if is_set for name in names), *map(contrast_name, pipeline.diameters)]


def _models(args: argparse.Namespace) -> dict[str, Reconstructor]:
    """By the names that clients know them by."""
    models: dict[str, Reconstructor] = {}
    for given in args.model or ["pretrained"]:
        named = re.fullmatch(r"([\w-]+)=(.+)", given)
        name, model = named.groups() if named and not Path(given).exists() else (Path(given).stem, given)
        if name.lower() in map(str.lower, models):
            raise ReconError(f"two models are called {name}; name each, as in -m knee={model}")
        reconstructor, _ = reconstructor_of(argparse.Namespace(**{**vars(args), "model": model}), bool(args.map))
        pipeline = reconstructor.pipeline
        if is_maps_folder(pipeline.maps):
            raise ReconError("--maps names the maps of files, and a stream has no file")
        pipeline = replace(pipeline, estimate_error=pipeline.estimate_error or ERROR in args.also)
        models[name] = replace(reconstructor, pipeline=pipeline, keep=[*reconstructor.keep, *args.also])
    return models


def _serve_socket(service: Service, args: argparse.Namespace) -> None:
    family = socket.AF_INET6 if ":" in args.address else socket.AF_INET
    try:
        listener = socket.create_server((args.address, args.port), family=family)
    except OSError as error:
        raise ReconError(f"cannot listen on {args.address}, port {args.port} ({error.strerror})") from None
    with listener:
        address, port, *_ = listener.getsockname()
        if not ipaddress.ip_address(address).is_loopback:
            logger.warning(OPEN_TO_ALL, address)
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
        say(f"Serving {', '.join(service.models)} on {address}:{port}. For research, not for clinical use.")
        serve(listener, service, args.max_connections, args.idle_seconds)


def _serve_pipe(service: Service, args: argparse.Namespace) -> None:
    standard = sys.stdin.buffer, sys.stdout.buffer
    if args.input != STANDARD_STREAM and not Path(args.input).exists():
        raise ReconError(f"{args.input}: no such file or pipe")
    if args.output != STANDARD_STREAM and Path(args.output).is_file() and Path(args.output).stat().st_size:
        raise ReconError(f"{args.output}: exists, and is never replaced; choose another --output")

    with ExitStack() as stack, redirect_stdout(sys.stderr), ThreadPoolExecutor(2) as threads:

        def opened(path: str, mode: str, default: BinaryIO) -> BinaryIO:
            return default if path == STANDARD_STREAM else stack.enter_context(open(path, mode))  # type: ignore[return-value]  # noqa: SIM115

        # Opening a named pipe waits for its other end, and the client may open either first.
        session = Session(service, Pipes(*threads.map(opened, (args.input, args.output), ("rb", "wb"), standard)))
        session.run()
    if session.faults:
        raise ReconError(f"{args.input}: {session.faults[0]}")
