"""What the HDF5 formats share: opening, checked datasets, and the ISMRMRD header."""

import io
import math
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import h5py
import numpy as np

from recon.errors import ReconError, first_line, summarise
from recon.files.local import atomic
from recon.formats.hdf5_links import Group
from recon.formats.scans import MAX_SLICE_SAMPLES
from recon.options import PERSON_ATTRIBUTE
from recon.runtime import arena

LABEL_NAMES = ("labels", "label", "segmentation", "seg")


@contextmanager
def opened(path: Path) -> Iterator[Group]:
    with reopened(path) as file:
        yield Group.root_of(file)


@contextmanager
def reopened(path: Path) -> Iterator[h5py.File]:
    """For reading slices of datasets that `opened` has checked. Their references are not checked again."""
    try:
        # References count from the file's own folder, and not from that of a symbolic link to it.
        with h5py.File(os.path.realpath(path), "r", locking=False) as file:
            yield file
    except ReconError:
        raise
    except (OSError, KeyError, RuntimeError, ValueError, TypeError) as error:  # h5py has all these for damaged files.
        if sizes := re.search(r"truncated file: eof = (\d+).*stored_eof = (\d+)", str(error)):
            found, expected = (int(size) / 1e6 for size in sizes.groups())
            raise ReconError(f"truncated ({found:.3g} of {expected:.3g} MB); copy it again") from None
        if "file signature not found" in str(error):
            raise ReconError("not an HDF5 file") from None
        if isinstance(error, FileNotFoundError):
            raise ReconError("no such file") from None
        raise ReconError(f"cannot be read ({first_line(error)})") from None


@contextmanager
def created(path: Path) -> Iterator[h5py.File]:
    """A small new file. It is made in memory, for on a full disk HDF5 fails with each object that it frees."""
    content = io.BytesIO()
    with h5py.File(content, "w") as file:
        yield file
    with atomic(path) as partial:
        partial.write_bytes(content.getbuffer())


def files_of(path: Path) -> tuple[Path, ...]:
    """A file, and those that it refers to."""
    with opened(path) as file:
        return path, *file.linked_files()


def is_complex(dtype: np.dtype) -> bool:
    """Native, or a pair of fields as MATLAB and ISMRMRD store it."""
    return dtype.kind == "c" or dtype.names == ("real", "imag")


def as_complex(array: np.ndarray) -> np.ndarray:
    return (array["real"] + 1j * array["imag"] if array.dtype.names else array).astype(np.complex64, copy=False)


def read_complex(data: h5py.Dataset, index: int) -> np.ndarray:
    """One slice, read straight into the loader's memory where there is some."""
    out = arena.empty(data.shape[1:], data.dtype)
    data.read_direct(out, np.s_[index])
    return as_complex(out)


def dataset(group: Group, name: str, values: str) -> h5py.Dataset:
    """A dataset that is not empty, and whose values are `complex`, `real` or `any`."""
    data = group.get(name)
    if not isinstance(data, h5py.Dataset) or data.shape is None:
        raise ReconError(f"has no dataset {name!r}; it holds {summarise(group, 6) or 'nothing'}")
    if not {"complex": is_complex(data.dtype), "real": data.dtype.kind in "bfiu", "any": True}[values]:
        raise ReconError(f"{name} is {str(data.dtype)[:40]}, but must be {values}")
    if data.size == 0:
        raise ReconError(f"{name} is empty: its shape is {data.shape}")
    if math.prod(data.chunks or ()) > MAX_SLICE_SAMPLES:
        raise ReconError(f"{name} is stored in chunks past the limit of {MAX_SLICE_SAMPLES:,} samples")
    return data


def number(file: Group, name: str) -> float | None:
    """An attribute, if it is a positive number. None of those that are read is essential."""
    value = np.asarray(file.attrs.get(name, 0))
    return float(value.item()) if value.size == 1 and value.dtype.kind in "fiu" and 0 < value.item() < np.inf else None


def identifier(file: Group, attribute: str = PERSON_ATTRIBUTE) -> str:
    """The attribute that tells who was scanned. It must reach no output."""
    value = np.asarray(file.attrs.get(attribute, "")).ravel()
    parts = (part.decode(errors="replace") if isinstance(part, bytes) else str(part) for part in value)
    return " ".join(parts).strip().casefold()


def text(file: Group, name: str, length: int = 60) -> str:
    value = file.attrs.get(name, "")
    return (value.decode(errors="replace") if isinstance(value, bytes) else str(value))[:length]
