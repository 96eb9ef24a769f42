"""What the HDF5 formats share: opening, checked datasets, and the ISMRMRD header."""

import math
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import h5py
import numpy as np
from defusedxml import ElementTree

from recon.errors import ReconError, first_line, summarise
from recon.formats import arena
from recon.formats.hdf5_links import Group
from recon.formats.scans import MAX_HEADER_NUMBER, MAX_SLICE_SAMPLES

MAX_HEADER_BYTES = 2**20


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


def text(file: Group, name: str) -> str:
    value = file.attrs.get(name, "")
    return (value.decode(errors="replace") if isinstance(value, bytes) else str(value))[:60]


def _xml_of(data: object) -> bytes:
    """Writers store it as one string, as a list of one string, or as an array of characters."""
    if not isinstance(data, h5py.Dataset) or not data.size:
        return b""
    if data.nbytes <= MAX_HEADER_BYTES:  # Of a string of variable length, this tells nothing yet.
        content = data[()]
        if isinstance(content, np.ndarray):
            content = content.item(0) if content.dtype.kind == "O" else content.tobytes()
        if not isinstance(content, bytes) or len(content) <= MAX_HEADER_BYTES:
            return content.strip(b"\0 \r\n\t")
    raise ReconError(f"its XML header is past the limit of {MAX_HEADER_BYTES:,} bytes")


class Header:
    """An ISMRMRD XML header. Read only the fields that are needed, for others name the patient."""

    def __init__(self, data: object) -> None:
        try:
            self.root = ElementTree.fromstring(_xml_of(data) or b"<empty/>", forbid_dtd=True)
        except ReconError:
            raise
        except (ElementTree.ParseError, ValueError, LookupError, AttributeError):
            raise ReconError("its header is not plain, well-formed XML") from None

    def text(self, path: str, encoding: int = 0) -> str:
        """A field below that `encoding` element, in any namespace, or "" if there is none."""
        encodings = self.root.findall("{*}encoding")
        if encoding >= len(encodings):
            return ""
        return encodings[encoding].findtext("/".join(f"{{*}}{tag}" for tag in path.split("/")), "").strip()

    def number(self, path: str, encoding: int = 0) -> float | None:
        text = self.text(path, encoding)
        if not text:
            return None
        with suppress(ValueError):
            if 0 <= float(text) < MAX_HEADER_NUMBER:
                return float(text)
        raise ReconError(f"its header's {path} is not a usable number")

    def count(self, path: str, encoding: int = 0) -> int | None:
        value = self.number(path, encoding)
        return None if value is None else int(value)

    def voxel_size(self) -> tuple[float, ...] | None:
        """Millimetres along x, y and z."""
        fov = [self.number(f"reconSpace/fieldOfView_mm/{axis}") for axis in "xyz"]
        matrix = [self.count(f"reconSpace/matrixSize/{axis}") or 1 for axis in "xyz"]
        sizes = tuple((mm or 0) / n for mm, n in zip(fov, matrix, strict=True))
        return sizes if all(sizes) else None
