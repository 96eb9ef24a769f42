"""The files of a Bruker ParaVision scan, through brukerapi: its parameters, and its readouts as they were acquired."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from recon.errors import ReconError, first_line

NAMES = ("fid", "rawdata.job0")  # of its samples, in ParaVision 5 to 7 and in 360
PARAMETER_FILES = ("acqp", "method")
MAX_PARAMETERS_MIB = 16
MAX_REPEATED = 2**24  # `@N*(x)` stands for N values, so a few bytes can declare any number.


def is_scan(path: Path) -> bool:
    return path.name in NAMES and all(path.with_name(name).is_file() for name in PARAMETER_FILES)


def is_stray(path: Path) -> bool:
    """Whether a search has found it only by the end of its name, or beside the same scan's `fid`."""
    is_second = path.name == NAMES[1] and path.with_name(NAMES[0]).is_file()
    return path.name.lower().endswith(NAMES) and (is_second or not is_scan(path))


def files_of(path: Path) -> tuple[Path, ...]:
    optional = (path.parent / "pdata/1/reco", subject_file(path))
    return path, *(path.with_name(name) for name in PARAMETER_FILES), *filter(Path.is_file, optional)


def subject_file(path: Path) -> Path:
    return path.absolute().parent.parent / "subject"


@contextmanager
def reading() -> Iterator[None]:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    except ReconError:
        raise
    except Exception as error:  # A parameter that is missing or damaged can raise any.
        raise ReconError(f"its parameters cannot be read ({type(error).__name__}: {first_line(error)})") from None


class Experiment:
    """Use it within `reading`. Its parameters may name people, so read only those that are needed."""

    def __init__(self, path: Path) -> None:
        from brukerapi.dataset import LOAD_STAGES, Dataset

        for file in files_of(path)[1:]:
            is_long = file.stat().st_size > MAX_PARAMETERS_MIB * 2**20
            if is_long or sum(map(int, re.findall(rb"@(\d{1,30})\*", file.read_bytes()))) > MAX_REPEATED:
                raise ReconError(
                    f"its {file.name} is past the limit of {MAX_PARAMETERS_MIB} MiB or {MAX_REPEATED:,} values"
                )
        self.path = path
        self.dataset = Dataset(path, load=LOAD_STAGES["properties"])

    def values(self, name: str, default: Any = ()) -> np.ndarray:
        return np.ravel(self.dataset[name].value if name in self.dataset else default)

    def count(self, name: str) -> int:
        return max(int(self.values(name, 1)[0]), 1)

    def text(self, name: str) -> str:
        return " ".join(map(str, self.values(name))).strip("<>")

    def subject(self) -> str:
        from brukerapi.jcampdx import JCAMPDX

        file = subject_file(self.path)
        return str(JCAMPDX(file).get_value("SUBJECT_id", "")).strip("<>") if file.is_file() else ""

    def readouts(self, count: int, samples: int) -> np.ndarray:
        """[readout, coil, sample, real and imaginary], mapped from the file."""
        dataset = self.dataset
        numbers = 2 * samples * int(dataset.channels)
        block = int(dataset.block_size) if self.path.name == NAMES[0] else numbers  # A fid's may be padded.
        size, expected = self.path.stat().st_size, count * block * dataset.numpy_dtype.itemsize
        if size != expected or block < numbers:
            raise ReconError(
                f"holds {size:,} bytes, but its parameters describe {expected:,}; it is truncated, "
                "or was stopped early, or its method has navigators or an order of its own"
            )
        blocks = np.memmap(self.path, dataset.numpy_dtype, "r", shape=(count, block))
        return blocks[:, :numbers].reshape(count, -1, samples, 2)
