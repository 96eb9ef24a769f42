"""Reads plain arrays: .npy, .npz, MATLAB v5 and v7.3, and HDF5. Nothing in them says what an axis means."""

import faulthandler
import importlib
import os
import re
import signal
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import IO, Any

import h5py
import numpy as np

from recon.errors import ReconError, first_line, suggest, summarise
from recon.formats import hdf5
from recon.formats.scans import LoadedScan, check_allocation, open_scan, to_planes
from recon.physics import fftc
from recon.registry import path_of
from recon.structures import Volume

AXES = ("slice", "coil", "time", "readout", "phase", "partition")
ALIASES = {"s": "slice", "c": "coil", "t": "time", "frame": "time", "h": "readout", "w": "phase", "d": "partition"}
USUAL_NAMES = ("kspace", "ksp", "kdata", "k_space")
CONTENTS = ("auto", "kspace", "images")
SPACE = (3, 4, 5)  # the places of the readout, the phase and the partitions among AXES
MOST_COILS = 128
LEAST_SIDE = 16  # A shorter axis is not taken for one of k-space.
PEAKED = 0.6  # Along an axis of k-space, at least this share of the energy lies in the central fifth.
HOW = "--axes or DATA.ARRAY.AXES"
Variables = dict[str, tuple[tuple[int, ...], Callable[[], np.ndarray]]]  # the shape of each, and its reader


@dataclass(frozen=True)
class ReadOptions:
    """What a file does not say of itself."""

    variable: str = ""
    axes: str = ""  # in the order in which NumPy or MATLAB shows them, such as "readout,phase,coil" or "hwc"
    content: str = "auto"  # kspace, or images for complex coil images
    reader: str = field(default="", compare=False)  # the import path of a reader for a format of the user's own

    @classmethod
    def checked(cls, variable: str, axes: str | Sequence[str], content: str, reader: Any) -> "ReadOptions":
        """From a user's own words."""
        axes = axes if isinstance(axes, str) else ",".join(axes)
        parse_axes(axes)
        if content.lower() not in CONTENTS:
            raise ReconError(f"content cannot be {content!r}; {suggest(content, CONTENTS)}")
        return cls(variable, axes, content.lower(), reader if isinstance(reader, str) else path_of(reader))


def parse_axes(text: str) -> list[str]:
    words = re.findall(r"\w+", text.lower())
    if len(words) == 1 and set(words[0]) <= set(ALIASES):
        words = list(words[0])
    singulars = [word if word in ALIASES else word.removesuffix("s") for word in words]
    axes = [ALIASES.get(word, word) for word in singulars]
    for axis in axes:
        if axis not in AXES:
            raise ReconError(f"unknown axis {axis!r}; {suggest(axis, AXES)}")
    if axes and (len(set(axes)) < len(axes) or not {"readout", "phase"} <= set(axes)):
        raise ReconError(f"the axes {text!r} must name readout and phase, and no axis twice")
    return axes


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
    elif container == "npz":
        with path.open("rb") as stream, np.load(stream) as archive:
            yield _npz_variables(archive)
    elif container == "mat":
        yield _matlab_variables(path)
    else:
        with hdf5.opened(path) as file:
            yield _hdf5_variables(file, is_matlab=container == "mat73", wanted=wanted.lstrip("/"))


def _choose(variables: Variables, wanted: str) -> str:
    arrays = [name for name, (shape, _) in variables.items() if sum(size > 1 for size in shape) >= 2]
    if wanted and "the array" not in variables:
        if wanted.lstrip("/") not in arrays:
            raise ReconError(f"has no array {wanted!r}; {suggest(wanted, arrays[:20])}")
        return wanted.lstrip("/")
    candidates = [name for name in arrays if name.lower() in USUAL_NAMES] or arrays
    if len(candidates) == 1:
        return candidates[0]
    if not arrays:
        raise ReconError(
            f"holds no k-space: no array of numbers with two axes or more (found {summarise(variables) or 'none'})"
        )
    raise ReconError(f"holds several arrays ({summarise(arrays, 6)}); name one with --variable or DATA.ARRAY.VARIABLE")


def _central_share(array: np.ndarray, axes: tuple[int, ...]) -> float:
    """How much of the energy lies in the central fifth of these axes. In k-space that is most of it."""
    array = np.nan_to_num(array, posinf=0, neginf=0)
    energy = np.abs(array / (np.abs(array).max() or 1)) ** 2
    middle = [slice(None)] * array.ndim
    for axis in axes:
        size = array.shape[axis]
        middle[axis] = slice(size // 2 - size // 10, size // 2 + size // 10 + 1)
    return float(energy[tuple(middle)].sum() / (energy.sum() or 1))


def _infer_axes(array: np.ndarray) -> list[str]:
    """Only where the data shows it: two axes with the peak of k-space, and at most one other."""
    if array.ndim == 2:
        return ["readout", "phase"]
    if array.ndim == 3:
        peaked = [
            size >= LEAST_SIDE and _central_share(array, (axis,)) > PEAKED for axis, size in enumerate(array.shape)
        ]
        if sum(peaked) == 2 and array.shape[peaked.index(False)] <= MOST_COILS:
            names = iter(("readout", "phase"))
            return [next(names) if has_peak else "coil" for has_peak in peaked]
    example = {3: "coil", 4: "slice,coil"}.get(array.ndim, "slice,coil,time") + ",readout,phase"
    raise ReconError(f"cannot tell the axes of an array of shape {array.shape}; name them with {HOW}, as in {example}")


def _read_array(path: Path, container: str, variable: str) -> tuple[str, np.ndarray]:
    try:
        with _variables(path, container, variable) as variables:
            name = _choose(variables, variable)
            shape, read = variables[name]
            check_allocation(shape, path)
            return name, read()
    except ReconError:
        raise
    except Exception as error:  # There are four libraries, each with its own errors for a file that ends early.
        raise ReconError(f"truncated or damaged ({first_line(error)})") from None


def _with_axis_count(array: np.ndarray, count: int, is_matlab: bool) -> np.ndarray:
    """MATLAB drops the last axes where their size is 1, and people leave such axes unnamed."""
    if array.ndim == count:
        return array
    if is_matlab and count > array.ndim:
        return array.reshape(array.shape + (1,) * (count - array.ndim))
    return array.squeeze()


def _in_our_order(array: np.ndarray, axes: list[str]) -> np.ndarray:
    """The array with all of AXES."""
    array = array.transpose([axes.index(axis) for axis in AXES if axis in axes])
    return np.expand_dims(array, [place for place, axis in enumerate(AXES) if axis not in axes])


def _looks_like_images(array: np.ndarray) -> bool:
    """Whether the transform of the middle slice has a central peak, and more of one than the slice itself."""
    probe = array[len(array) // 2][None, :, :1]
    return _central_share(fftc(probe, SPACE), SPACE) > max(0.5, _central_share(probe, SPACE))


def _load(path: Path, container: str, options: ReadOptions) -> LoadedScan:
    name, stored = _read_array(path, container, options.variable)
    if not hdf5.is_complex(stored.dtype) and options.content != "images":
        raise ReconError(f"{name} is {stored.dtype}, but k-space must be complex")
    axes = parse_axes(options.axes)
    array = _with_axis_count(hdf5.as_complex(stored), len(axes), is_matlab=container.startswith("mat"))
    warnings: tuple[str, ...] = ()
    if not axes:
        if options.content == "images" and array.ndim > 2:
            raise ReconError(f"images do not show which axis is which; name the axes of {array.shape} with {HOW}")
        axes = _infer_axes(array)
        warnings = (f"taking the axes {array.shape} as {','.join(axes)}; if they are not, use {HOW}",)
    if len(axes) != array.ndim:
        raise ReconError(
            f"{name} has the shape {stored.shape}, which does not fit the {len(axes)} axes {','.join(axes)}"
        )

    array = _in_our_order(array, axes)
    if options.content == "images":
        array = fftc(array, SPACE)
    elif options.content == "auto" and _looks_like_images(array):
        raise ReconError(f"{name} looks like images, not k-space; say which with --content or DATA.ARRAY.CONTENT")
    if array.shape[-1] > 1:
        return LoadedScan(to_planes(array), series=len(array))
    return LoadedScan(array[..., 0], warnings=warnings)


def _check_matlab_file(path: Path, variable: str) -> None:
    """A damaged file can crash SciPy's reader, and the process with it. So a child process reads it first."""
    importlib.import_module("scipy.io")  # Each child would take long to.
    child = os.fork()
    if child == 0:
        try:
            faulthandler.disable()
            _read_array(path, "mat", variable)
        finally:
            os._exit(0)
    _, status = os.waitpid(child, 0)
    if os.WIFSIGNALED(status):
        raise ReconError(f"damaged: it crashes SciPy's reader ({signal.strsignal(os.WTERMSIG(status))})")


def open_volume(path: Path, container: str, options: ReadOptions) -> Volume:
    if container == "mat":
        _check_matlab_file(path, options.variable)
    return open_scan(_load, path, container, options)
