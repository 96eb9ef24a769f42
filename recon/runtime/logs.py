"""The log: plain lines in a file and on the console, around a progress bar where there is a terminal."""

import logging
import platform
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

import h5py
import numpy as np
import torch
from tqdm import tqdm

from recon import distributed
from recon.errors import printable, summarise
from recon.files.local import writing
from recon.structures import Volume
from recon.version import __version__

logger = logging.getLogger("recon")
progress_logger = logging.getLogger("recon.progress")  # On a terminal, the bar stands in for these lines.
MENDED = logging.WARNING + 1  # It is shown wherever a warning is.
PREFIXES = {logging.WARNING: "warning: ", MENDED: "mended: "}
logging.addLevelName(MENDED, "MENDED")


class _Console(logging.Handler):
    """Errors are left to the command line, which prints each once."""

    def emit(self, record: logging.LogRecord) -> None:
        is_shown_by_bar = record.name == progress_logger.name and sys.stdout.isatty()
        if record.levelno >= logging.ERROR or is_shown_by_bar:
            return
        with suppress(OSError):  # A closed terminal must not cost the last save.
            tqdm.write(printable(PREFIXES.get(record.levelno, "") + record.getMessage()))
            sys.stdout.flush()


# Outside a job, as in the tools and the library, it shows the warnings alone.
_console = _Console(logging.WARNING)
logger.addHandler(_console)


def warn_about(volumes: Iterable[Volume]) -> None:
    """Logs each mend and each warning once, with the files that it concerns."""
    files: dict[tuple[int, str], dict[str, None]] = defaultdict(dict)
    for volume in volumes:
        for level, texts in ((MENDED, volume.origin.mended), (logging.WARNING, volume.origin.warnings)):
            for text in texts:
                files[level, text][str(volume.path or volume.name)] = None
    for (level, text), names in files.items():
        logger.log(level, "%s: %s", summarise(names), text)


def heed(volume: Volume, strict: bool = False, told: Volume | None = None) -> None:
    """Logs its mends and warnings, or if `strict` refuses it for them. Those of `told` have been heeded already."""
    if told:
        volume = volume.with_origin(warnings=volume.origin.warnings[len(told.origin.warnings) :], mended=())
    if strict:
        volume.refuse_warnings()
    warn_about([volume])


class _LogFile(logging.FileHandler):
    def handleError(self, record: logging.LogRecord) -> None:
        """On a full disk the line is dropped. The next result that cannot be written ends the job, and says why."""
        if not isinstance(sys.exc_info()[1], OSError):
            super().handleError(record)


def _log_file(path: Path, level: int) -> logging.Handler:
    with writing(path):
        handler = _LogFile(path, encoding="utf-8", errors="backslashreplace")
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    handler.setLevel(level)
    return handler


@contextmanager
def logging_to(folder: Path, debug: bool = False) -> Iterator[None]:
    """Rank 0 logs, and the others add only their errors. With `debug`, each rank also has a full log of its own."""
    level = logging.INFO if distributed.is_main() else logging.ERROR
    files = [_log_file(folder / "stdout.log", level)]
    if debug:
        files.append(_log_file(folder / f"rank_{distributed.rank()}.log", logging.DEBUG))
    level_before = logger.level
    propagate_before = logger.propagate
    logger.setLevel(logging.DEBUG if debug else level)
    logger.propagate = False
    _console.setLevel(level)
    for handler in files:
        logger.addHandler(handler)
    try:
        yield
    finally:
        logger.setLevel(level_before)
        logger.propagate = propagate_before
        _console.setLevel(logging.WARNING)
        for handler in files:
            logger.removeHandler(handler)
            with suppress(OSError):
                handler.close()


@contextmanager
def telling_progress() -> Iterator[None]:
    """For the tools. Where no bar is drawn, its lines go to stderr, and so stay apart from the results."""
    handler = logging.NullHandler() if sys.stdout.isatty() and distributed.is_main() else logging.StreamHandler()
    progress_logger.addHandler(handler)
    progress_logger.setLevel(logging.INFO)
    try:
        yield
    finally:
        progress_logger.setLevel(logging.NOTSET)
        progress_logger.removeHandler(handler)


@contextmanager
def silenced() -> Iterator[None]:
    """For a rank that would only repeat another."""
    logging.disable(MENDED)
    try:
        yield
    finally:
        logging.disable(logging.NOTSET)


def say(text: str) -> None:
    """Prints a tool's result, if there is one, above any bar. A log has it at once."""
    if text:
        tqdm.write(printable(text))
        sys.stdout.flush()


@cache
def git_hash() -> str:
    """The commit of the checkout that recon runs from, marked if it has changes."""
    root = Path(__file__).parents[2]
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
