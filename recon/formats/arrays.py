"""Reads plain arrays: .npy, .npz, MATLAB v5 and v7.3, and HDF5. Nothing in them says what an axis means."""

import re
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from typing import IO, Any

import h5py
import numpy as np

from recon.errors import ReconError, first_line, suggest, summarise
from recon.files.watch import Stamp, stamp
from recon.formats import bart, hdf5, pairs
from recon.formats.axes import COMPLEX, HOW, infer_axes, parse_axes
from recon.formats.options import ReadOptions
from recon.formats.scans import LoadedScan, check_allocation, open_loaded, to_planes
from recon.options import AXES
from recon.physics import fftc
from recon.structures import Volume
from recon.structures.header import Header, Origin, unnamed_stacks

USUAL_NAMES = ("kspace", "ksp", "kdata", "k_space")
MATLAB_PROBE = "import sys, scipy.io; scipy.io.loadmat(sys.argv[1], variable_names=sys.argv[2:], appendmat=False)"
SPACE = (3, 4, 5)  # the places of the readout, the phase and the partitions among AXES
Variables = dict[str, tuple[tuple[int, ...], Callable[[], np.ndarray]]]  # the shape of each, and its reader


def _npy_shape(stream: IO[bytes]) -> tuple[int, ...]:
    """Empty for an array of objects, which would need pickle, and so could run code."""
    if np.lib.format.read_magic(stream) == (1, 0):
        shape, _, dtype = np.lib.format.read_array_header_1_0(stream)
    else:
        shape, _, dtype = np.lib.format.read_array_header_2_0(stream)
    return shape if dtype.kind in "cfiu" else ()


def _npz_variables(archive: Any) -> Variables:
    variables: Variables = {}
    for member in archive.zip.namelist():
        if member.endswith(".npy"):
            name = member.removesuffix(".npy")
            variables[name] = _npy_shape(archive.zip.open(member)), partial(archive.get, name)
    return variables


def _matlab_variables(path: Path) -> Variables:
    from scipy import io  # It is slow to import.

    def read(name: str) -> np.ndarray:
        _check_matlab_variable(path, name, stamp(path))
        return io.loadmat(path, variable_names=[name], appendmat=False)[name]

    listed = io.whosmat(path, appendmat=False)
    return {name: (shape, partial(read, name)) for name, shape, kind in listed if re.match("double|single|u?int", kind)}


def _hdf5_variables(file: hdf5.Group, is_matlab: bool, wanted: str) -> Variables:
    """MATLAB's arrays get the order of axes that MATLAB shows, which is the reverse of the file's."""

    def read(name: str, is_reversed: bool) -> np.ndarray:
        array = hdf5.dataset(file, name, "any")[()]
        return array.T if is_reversed else array

    # A link counts only where it is asked for, or where nothing else has a usual name.
    names = file.paths()
    if wanted:
        names.append(wanted)
    elif not any(name.lower() in USUAL_NAMES for name in names):
        names += [name for name in file if name.lower() in USUAL_NAMES]

    variables: Variables = {}
    for name in names:
        data = file.get(name)
        if isinstance(data, h5py.Dataset) and data.shape and (hdf5.is_complex(data.dtype) or data.dtype.kind in "fiu"):
            is_reversed = is_matlab or "MATLAB_class" in data.attrs
            variables[name] = data.shape[::-1] if is_reversed else data.shape, partial(read, name, is_reversed)
    return variables


@contextmanager
def _variables(path: Path, container: str, wanted: str) -> Iterator[Variables]:
    if container == "npy":
        with path.open("rb") as stream:
            yield {"the array": (_npy_shape(stream), partial(np.load, path, mmap_mode="r"))}
    elif container == "bart":
        array = bart.read_array(path).squeeze()
        yield {"the array": (array.shape, array.view)}
    elif container == "npz":
        with path.open("rb") as stream, np.load(stream) as archive:
            yield _npz_variables(archive)
    elif container == "mat":
        yield _matlab_variables(path)
    else:
        with hdf5.opened(path) as file:
            yield _hdf5_variables(file, is_matlab=container == "mat73", wanted=wanted.lstrip("/"))


def _choose(variables: Variables, wanted: str, apart_from: Sequence[str]) -> str:
    arrays = [name for name, (shape, _) in variables.items() if sum(size > 1 for size in shape) >= 2]
    if wanted and "the array" not in variables:  # Such a file has no names, and `opening` says so.
        if wanted.lstrip("/") not in arrays:
            raise ReconError(f"has no array {wanted!r}; {suggest(wanted, arrays[:20])}")
        return wanted.lstrip("/")
    arrays = [name for name in arrays if name.lower() not in apart_from]
    candidates = [name for name in arrays if name.lower() in USUAL_NAMES] or arrays
    if len(candidates) == 1:
        return candidates[0]
    if not arrays:
        raise ReconError(
            f"holds no k-space: no array of numbers with two axes or more (found {summarise(variables) or 'none'})"
        )
    raise ReconError(f"holds several arrays ({summarise(arrays, 6)}); name one with --variable or DATA.ARRAY.VARIABLE")


@contextmanager
def _opened(path: Path, container: str, wanted: str = "") -> Iterator[Variables]:
    try:
        with _variables(path, container, wanted) as variables:
            yield variables
    except ReconError:
        raise
    except Exception as error:  # There are four libraries, each with its own errors for a file that ends early.
        raise ReconError(f"truncated or damaged ({first_line(error)})") from None


def variable_names(path: Path, container: str) -> list[str]:
    with _opened(path, container) as variables:
        return list(variables)


def read_variable(path: Path, container: str, name: str) -> np.ndarray:
    with _opened(path, container, name) as variables:
        return _read(variables, name, path)


def read_array(path: Path, container: str, variable: str, apart_from: Sequence[str] = ()) -> tuple[str, np.ndarray]:
    """The named array, or else the one that may be k-space, with its name."""
    with _opened(path, container, variable) as variables:
        name = _choose(variables, variable, apart_from)
        return name, _read(variables, name, path)


def _read(variables: Variables, name: str, path: Path) -> np.ndarray:
    shape, read = variables[name]
    check_allocation(shape, path)
    return read()


def _with_axis_count(array: np.ndarray, count: int, is_matlab: bool) -> np.ndarray:
    """MATLAB drops the last axes where their size is 1, and people leave such axes unnamed."""
    if array.ndim == count:
        return array
    if is_matlab and count > array.ndim:
        return array.reshape(array.shape + (1,) * (count - array.ndim))
    return array.squeeze()


def in_our_order(stored: np.ndarray, axes: list[str], name: str, container: str) -> np.ndarray:
    """The array with all of AXES."""
    array = _with_axis_count(stored, len(axes), is_matlab=container.startswith("mat"))
    if len(axes) != array.ndim:
        raise ReconError(
            f"{name} has the shape {stored.shape}, which does not fit the {len(axes)} axes {','.join(axes)}"
        )
    array = array.transpose([axes.index(axis) for axis in AXES if axis in axes])
    return np.expand_dims(array, [place for place, axis in enumerate(AXES) if axis not in axes])


def _load(path: Path, container: str, options: ReadOptions, header_version: Stamp) -> LoadedScan:
    """`header_version` keeps a .cfl whose header was edited from being served from the cache."""
    name, stored = read_array(path, container, options.variable)
    axes = parse_axes(options.axes)
    mended: tuple[str, ...] = ()
    if options.content != "images" or COMPLEX in axes:
        stored, axes, mended = pairs.joined(stored, axes, name)
    array = stored if stored.dtype.kind == "c" and axes else hdf5.as_complex(stored)  # A mapped array stays so.
    inferred = ""
    if not axes:
        array = array.squeeze()
        if options.content == "images" and array.ndim > 2:
            raise ReconError(f"images do not show which axis is which; name the axes of {array.shape} with {HOW}")
        axes = infer_axes(array)
        inferred = f"{array.shape} as {','.join(axes)}"
    array = in_our_order(array, axes, name, container)
    if options.content == "images":
        array = fftc(hdf5.as_complex(array), SPACE)
    origin = Origin(mended=mended, inferred_axes=inferred)
    if array.shape[-1] > 1:
        return LoadedScan(to_planes(array), header=Header(stacks=unnamed_stacks(len(array)), is_3d=True), origin=origin)
    return LoadedScan(array[..., 0], origin=origin)


@cache
def _check_matlab_variable(path: Path, name: str, version: Stamp) -> None:
    """A damaged variable can crash SciPy's reader, and the process with it. So another process reads it first."""
    status = subprocess.run([sys.executable, "-c", MATLAB_PROBE, path, name], capture_output=True).returncode
    if status < 0:
        raise ReconError(f"damaged: it crashes SciPy's reader ({signal.strsignal(-status)})")


def open_volume(path: Path, options: ReadOptions, container: str) -> Volume:
    return open_loaded(_load, path, container, options, stamp(path.with_suffix(".hdr")))
