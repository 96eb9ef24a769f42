"""The log: plain lines in a file and on the console, around a progress bar where there is a terminal."""

import logging
import platform
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

import h5py
import numpy as np
import torch
from tqdm import tqdm

from recon import distributed
from recon.version import __version__

logger = logging.getLogger("recon")
progress_logger = logging.getLogger("recon.progress")  # on a terminal, the bar stands in for these lines


class _Console(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno < logging.ERROR and not (record.name == progress_logger.name and sys.stdout.isatty()):
            with suppress(OSError):  # a closed terminal must not cost the last save
                tqdm.write(("warning: " if record.levelno == logging.WARNING else "") + record.getMessage())
                sys.stdout.flush()


@contextmanager
def logging_to(folder: Path, debug: bool = False) -> Iterator[None]:
    """Rank 0 logs, and the others add only their errors. With `debug`, each rank also has a full log of its own."""

    def file(name: str) -> logging.Handler:
        handler = logging.FileHandler(folder / name, encoding="utf-8", errors="backslashreplace")
        handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%d %H:%M:%S"))
        return handler

    usual = logging.INFO if distributed.is_main() else logging.ERROR
    handlers, level, propagate = [file("stdout.log"), _Console()], logger.level, logger.propagate
    for handler in handlers:
        handler.setLevel(usual)
    handlers += [file(f"rank_{distributed.rank()}.log")] if debug else []
    logger.setLevel(logging.DEBUG if debug else usual)
    logger.propagate = False
    for handler in handlers:
        logger.addHandler(handler)
    try:
        yield
    finally:
        logger.setLevel(level)
        logger.propagate = propagate
        for handler in handlers:
            logger.removeHandler(handler)
            with suppress(OSError):
                handler.close()


def progress_bar(description: str, total: int, unit: str, initial: int = 0) -> tqdm:
    hidden = not (distributed.is_main() and sys.stdout.isatty())
    return tqdm(
        desc=description,
        total=total,
        initial=initial,
        unit=unit,
        leave=False,
        disable=hidden,
        file=sys.stdout,
        dynamic_ncols=True,
    )


@cache
def git_hash() -> str:
    """The commit of the checkout that recon runs from, marked if it has changes."""
    root = Path(__file__).parent.parent
    if (root / ".git").exists():
        with suppress(OSError, subprocess.SubprocessError):
            command = ["git", "describe", "--always", "--dirty", "--abbrev=12", "--exclude=*"]
            return subprocess.run(command, cwd=root, capture_output=True, text=True, check=True).stdout.strip()
    return "unknown"


def versions() -> str:
    return (
        f"recon {__version__} (git {git_hash()}), Python {platform.python_version()}, torch {torch.__version__}, "
        f"numpy {np.__version__}, h5py {h5py.__version__}"
    )
