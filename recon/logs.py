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
def logging_to(path: Path) -> Iterator[None]:
    """Rank 0 logs. The other ranks add only their errors to the file."""
    file = logging.FileHandler(path, encoding="utf-8", errors="backslashreplace")
    file.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    handlers, level, propagate = (file, _Console()), logger.level, logger.propagate
    logger.setLevel(logging.INFO if distributed.is_main() else logging.ERROR)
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
