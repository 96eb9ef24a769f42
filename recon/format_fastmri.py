"""Reads and writes HDF5 files in fastMRI's layout. Errors leave it to the caller to name the file."""

import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import h5py
import numpy as np
from defusedxml import ElementTree

from recon.errors import ReconError, first_line, summarise
from recon.sampling import find_mask, is_undersampled, simplify
from recon.structures import Slice, Volume

SUFFIXES = (".h5", ".hdf5")
MAP_NAMES = ("maps", "sensitivity_map")
MAX_HEADER_BYTES = 2**20
MAX_SLICE_SAMPLES = 2**27  # 128 coils of 1024×1024, or 1 GiB
MAX_SLICES = 2**14
MAX_VOLUME_PIXELS = 2**30


@contextmanager
def _open(path: Path) -> Iterator[h5py.File]:
    try:
        with h5py.File(path, "r", locking=False) as file:
            yield file
    except (OSError, KeyError, RuntimeError) as error:
        if sizes := re.search(r"truncated file: eof = (\d+).*stored_eof = (\d+)", str(error)):
            found, expected = (int(size) / 1e6 for size in sizes.groups())
            raise ReconError(f"truncated ({found:.3g} of {expected:.3g} MB); copy it again") from None
        if "file signature not found" in str(error):
            raise ReconError("not an HDF5 file") from None
        raise ReconError(f"cannot be read ({first_line(error)})") from None


def _dataset(file: h5py.File, name: str, kinds: str) -> h5py.Dataset:
    """A dataset whose dtype is of one of NumPy's `kinds`, and that is safe to read a slice at a time."""
    data = file.get(name)
    if not isinstance(data, h5py.Dataset) or data.shape is None:
        raise ReconError(f"has no dataset {name!r}; it holds {summarise(file, 6) or 'nothing'}")
    if data.dtype.kind not in kinds:
        raise ReconError(f"{name} is {data.dtype}, but must be {'complex' if kinds == 'c' else 'real'}")
    if data.size == 0:
        raise ReconError(f"{name} is empty: its shape is {data.shape}")
    if max(math.prod(data.shape[1:]), math.prod(data.chunks or ())) > MAX_SLICE_SAMPLES:
        raise ReconError(f"{name} of shape {data.shape} is past the limit of {MAX_SLICE_SAMPLES:,} samples a slice")
    return data


def open_volume(path: Path, name: str) -> Volume:
    """Checks a file and describes it, reading as little as possible."""
    with _open(path) as file:
        kspace = _dataset(file, "kspace", "c")
        if kspace.ndim not in (3, 4):
            raise ReconError(f"kspace has the shape {kspace.shape}; expected (slices, coils, H, W) or (slices, H, W)")
        slices, (rows, columns) = len(kspace), kspace.shape[-2:]
        if slices > MAX_SLICES or slices * rows * columns > MAX_VOLUME_PIXELS:
            limits = f"{MAX_SLICES:,} slices or {MAX_VOLUME_PIXELS:,} pixels"
            raise ReconError(f"kspace of shape {kspace.shape} is past the limit of {limits}")
        crop, acquired = _parse_header(file, rows, columns)

        names = ("reconstruction_esc", "reconstruction_rss")[:: 1 if kspace.ndim == 3 else -1]
        target_name = next((key for key in names if key in file), None)
        if target_name:
            shape = _dataset(file, target_name, "fiu").shape
            if len(shape) != 3 or shape[0] != slices or shape[1] > rows or shape[2] > columns:
                raise ReconError(f"{target_name} of shape {shape} does not fit kspace of shape {kspace.shape}")
            crop = shape[1:]

        mask = _read_mask(file, rows, columns)
        stated = mask is not None and not mask[:, slice(*acquired or (None,))].all()
        lines, peak = _number(file, "num_low_frequency"), _number(file, "max")
        return Volume(
            name,
            path,
            (slices, kspace.shape[1] if kspace.ndim == 4 else 1, 1, rows, columns),
            crop,
            partial(_read_slice, path, target_name, stated),
            columns=acquired,
            undersampled=stated or _has_holes(kspace),
            calibration_lines=min(int(lines), columns) if lines else None,
            stores_target=target_name is not None,
            peak=peak,
        )


def _number(file: h5py.File, name: str) -> float | None:
    """An attribute, if it is a positive number. None of those that are read is essential."""
    value = np.asarray(file.attrs.get(name, 0))
    return float(value.item()) if value.size == 1 and value.dtype.kind in "fiu" and 0 < value.item() < np.inf else None


def _has_holes(kspace: h5py.Dataset) -> bool:
    middle = len(kspace) // 2
    if kspace.ndim == 4 and (coil := kspace[middle, 0]).any() and not is_undersampled(find_mask(coil)):
        return False  # the usual case, for the price of one coil
    for index in sorted(range(len(kspace)), key=lambda i: abs(i - middle))[:8]:
        if (data := kspace[index]).any():
            return is_undersampled(find_mask(data))
    return False


def _read_mask(file: h5py.File, rows: int, columns: int) -> np.ndarray | None:
    if "mask" not in file:
        return None
    data = _dataset(file, "mask", "bfiu")
    if [n for n in data.shape if n != 1] not in ([columns], [rows, columns]):
        raise ReconError(f"mask has the shape {data.shape}; expected ({columns},) or ({rows}, {columns})")
    mask = data[()].reshape(-1, columns)
    if not mask.any() or not np.isfinite(mask).all():
        raise ReconError("mask is empty or not finite")
    return simplify(mask)


def _parse_header(file: h5py.File, rows: int, columns: int) -> tuple[tuple[int, int], tuple[int, int] | None]:
    """The crop and the range of acquired columns. Nothing else is read, for the header names the patient."""
    data = file.get("ismrmrd_header")
    if not isinstance(data, h5py.Dataset) or not data.size:
        return (rows, columns), None
    content = data[()] if data.nbytes <= MAX_HEADER_BYTES else None
    if isinstance(content, np.ndarray):
        content = content.item(0) if content.dtype.kind == "O" else content.tobytes()
    if content is None or (isinstance(content, bytes) and len(content) > MAX_HEADER_BYTES):
        raise ReconError(f"ismrmrd_header is past the limit of {MAX_HEADER_BYTES:,} bytes")
    try:
        root = ElementTree.fromstring(content.strip(b"\0 \r\n\t") or b"<empty/>", forbid_dtd=True)
    except (ElementTree.ParseError, ValueError, LookupError, AttributeError):
        raise ReconError("ismrmrd_header is not plain, well-formed XML") from None

    def field(path: str) -> int | None:
        text = root.findtext("/".join(f"{{*}}{tag}" for tag in f"encoding/{path}".split("/")))
        if text is not None and not re.fullmatch(r"\s*\d{1,9}\s*", text):
            raise ReconError(f"ismrmrd_header: {path} is not a whole number")
        return None if text is None else int(text)

    x, y = field("reconSpace/matrixSize/x") or rows, field("reconSpace/matrixSize/y") or columns
    crop = (min(rows, columns), columns) if y > columns else (min(rows, x), y)
    encoded = field("encodedSpace/matrixSize/y")
    centre, last = (field(f"encodingLimits/kspace_encoding_step_1/{tag}") for tag in ("center", "maximum"))
    if encoded is None or centre is None or last is None:
        return crop, None
    first = encoded // 2 - centre
    # Limits that miss the middle of k-space describe some other grid, as after a crop that kept the old header.
    fits = first <= columns // 2 <= first + last and abs(encoded - columns) <= max(2, columns // 10)
    return crop, (max(first, 0), min(first + last + 1, columns)) if fits else None


def _read_slice(path: Path, target_name: str | None, with_mask: bool, index: int) -> Slice:
    with _open(path) as file:
        kspace = file["kspace"][index].astype(np.complex64, copy=False)
        rows, columns = kspace.shape[-2:]
        target = file[target_name][index].astype(np.float32, copy=False)[None] if target_name else None
        mask = _read_mask(file, rows, columns) if with_mask else None
    return Slice(kspace.reshape(-1, 1, rows, columns), target, mask)


def open_maps(path: Path, shape: tuple[int, ...]) -> "partial[np.ndarray]":
    """Checks the coil maps in a file against a volume's shape, and returns their reader."""
    expected = (*shape[:2], *shape[3:])
    with _open(path) as file:
        name = next((key for key in MAP_NAMES if key in file), MAP_NAMES[0])
        found = _dataset(file, name, "c").shape
    if found != expected:
        raise ReconError(f"{name} has the shape {found}; expected {expected}")
    return partial(_read_maps, path, name)


def _read_maps(path: Path, name: str, index: int) -> np.ndarray:
    with _open(path) as file:
        return file[name][index].astype(np.complex64, copy=False)[None, :, None]


def header(shape: tuple[int, int], crop: tuple[int, int], columns: tuple[int, int] | None = None) -> bytes:
    """An ismrmrd_header with the fields that this reader and fastMRI's need, and no others."""
    first, stop = columns or (0, shape[1])

    def space(tag: str, size: tuple[int, int]) -> str:
        return f"<{tag}><matrixSize><x>{size[0]}</x><y>{size[1]}</y><z>1</z></matrixSize></{tag}>"

    return (
        '<ismrmrdHeader xmlns="http://www.ismrm.org/ISMRMRD"><encoding>'
        f"{space('encodedSpace', shape)}{space('reconSpace', crop)}<encodingLimits><kspace_encoding_step_1>"
        f"<minimum>0</minimum><maximum>{stop - first - 1}</maximum><center>{shape[1] // 2 - first}</center>"
        "</kspace_encoding_step_1></encodingLimits><trajectory>cartesian</trajectory></encoding></ismrmrdHeader>"
    ).encode()
