"""Reads plain arrays: .npy, .npz, MATLAB v5 and v7.3, and HDF5. Nothing in them says what an axis means."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import IO

import h5py
import numpy as np

from recon.errors import ReconError, first_line, suggest, summarise
from recon.formats import hdf5
from recon.formats.scans import Scan, check_allocation, open_scan, to_planes
from recon.structures import Volume

AXES = ("slice", "coil", "time", "readout", "phase", "partition")
ALIASES = {"s": "slice", "c": "coil", "t": "time", "frame": "time", "h": "readout", "w": "phase", "d": "partition"}
USUAL_NAMES = ("kspace", "ksp", "kdata", "k_space")
MOST_COILS = 128
HOW = "--axes or DATA.ARRAY.AXES"
Variables = dict[str, tuple[tuple[int, ...], Callable[[], np.ndarray]]]  # the shape of each, and its reader


@dataclass(frozen=True)
class ArrayOptions:
    variable: str = ""
    axes: str = ""  # in the order in which NumPy or MATLAB shows them, such as "readout,phase,coil" or "hwc"
    content: str = "auto"  # kspace, or images for complex coil images
    reader: str = field(default="", compare=False)  # the import path of a reader for a format of the user's own


def parse_axes(text: str) -> list[str]:
    words = re.findall(r"\w+", text.lower())
    if len(words) == 1 and set(words[0]) <= set(ALIASES):
        words = list(words[0])
    axes = [ALIASES.get(word) or ALIASES.get(word.removesuffix("s")) or word.removesuffix("s") for word in words]
    for axis in axes:
        if axis not in AXES:
            raise ReconError(f"unknown axis {axis!r}; {suggest(axis, AXES)}")
    if axes and (len(set(axes)) < len(axes) or not {"readout", "phase"} <= set(axes)):
        raise ReconError(f"the axes {text!r} must name readout and phase, and no axis twice")
    return axes


def _npy_shape(stream: IO[bytes]) -> tuple[int, ...]:
    is_first_version = np.lib.format.read_magic(stream) == (1, 0)
    shape, _, dtype = (
        np.lib.format.read_array_header_1_0 if is_first_version else np.lib.format.read_array_header_2_0
    )(stream)
    return shape if dtype.kind in "cfiu" else ()  # objects would need pickle, which can run code


@contextmanager
def _variables(path: Path, container: str) -> Iterator[Variables]:
    if container == "npy":
        with path.open("rb") as stream:
            yield {"the array": (_npy_shape(stream), partial(np.load, path, mmap_mode="r"))}
    elif container == "npz":
        with path.open("rb") as stream, np.load(stream) as archive:
            members = {name.removesuffix(".npy"): name for name in archive.zip.namelist() if name.endswith(".npy")}
            yield {name: (_npy_shape(archive.zip.open(m)), partial(archive.get, name)) for name, m in members.items()}
    elif container == "mat":
        from scipy import io

        def read(name: str) -> np.ndarray:
            return io.loadmat(path, variable_names=[name], appendmat=False)[name]

        listed = io.whosmat(path, appendmat=False)
        yield {
            name: (shape, partial(read, name)) for name, shape, kind in listed if re.match("double|single|u?int", kind)
        }
    else:
        with hdf5.opened(path) as file:
            found: Variables = {}

            def add(name: str, data: object) -> None:
                if (
                    isinstance(data, h5py.Dataset)
                    and data.shape
                    and (hdf5.is_complex(data.dtype) or data.dtype.kind in "fiu")
                ):
                    step = -1 if "MATLAB_class" in data.attrs or container == "mat73" else 1  # MATLAB's own order
                    found[name] = (
                        data.shape[::step],
                        lambda: hdf5.dataset(file, name, "any")[()].transpose(range(data.ndim)[::step]),
                    )

            file.visititems(add)
            yield found


def _choose(variables: Variables, wanted: str) -> str:
    arrays = [name for name, (shape, _) in variables.items() if sum(size > 1 for size in shape) >= 2]
    if wanted and "the array" not in variables:
        if wanted.lstrip("/") not in arrays:
            raise ReconError(f"has no array {wanted!r}; {suggest(wanted, arrays[:20])}")
        return wanted.lstrip("/")
    usual = [name for name in arrays if name.lower() in USUAL_NAMES]
    if len(usual or arrays) == 1:
        return (usual or arrays)[0]
    if not arrays:
        raise ReconError(
            f"holds no k-space: no array of numbers with two axes or more (found {summarise(variables) or 'none'})"
        )
    raise ReconError(f"holds several arrays ({summarise(arrays, 6)}); name one with --variable or DATA.ARRAY.VARIABLE")


def _central_share(array: np.ndarray, axes: tuple[int, ...]) -> float:
    """How much of the energy lies in the central fifth of these axes. In k-space that is most of it."""
    array = np.nan_to_num(array, posinf=0, neginf=0)
    energy = np.abs(array / (np.abs(array).max() or 1)) ** 2
    middle = [
        slice(n // 2 - n // 10, n // 2 + n // 10 + 1) if i in axes else slice(None) for i, n in enumerate(array.shape)
    ]
    return float(energy[tuple(middle)].sum() / (energy.sum() or 1))


def _transform(array: np.ndarray, axes: tuple[int, ...]) -> np.ndarray:
    return np.fft.fftshift(np.fft.fftn(np.fft.ifftshift(array, axes), axes=axes, norm="ortho"), axes)


def _infer_axes(array: np.ndarray) -> list[str]:
    """Only where the data shows it: two axes with the peak of k-space, and at most one other."""
    if array.ndim == 2:
        return ["readout", "phase"]
    if array.ndim == 3:
        peaked = [size >= 16 and _central_share(array, (axis,)) > 0.6 for axis, size in enumerate(array.shape)]
        if sum(peaked) == 2 and array.shape[peaked.index(False)] <= MOST_COILS:
            names = iter(("readout", "phase"))
            return [next(names) if has_peak else "coil" for has_peak in peaked]
    example = {3: "coil", 4: "slice,coil"}.get(array.ndim, "slice,coil,time") + ",readout,phase"
    raise ReconError(f"cannot tell the axes of an array of shape {array.shape}; name them with {HOW}, as in {example}")


def _load(path: Path, container: str, options: ArrayOptions) -> Scan:
    try:
        with _variables(path, container) as variables:
            shape, read = variables[name := _choose(variables, options.variable)]
            check_allocation(shape, path)
            array = read()
    except ReconError:
        raise
    except Exception as error:  # four libraries, each with its own errors for a file that ends early
        raise ReconError(f"truncated or damaged ({first_line(error)})") from None
    if not hdf5.is_complex(array.dtype) and options.content != "images":
        raise ReconError(f"{name} is {array.dtype}, but k-space must be complex")
    array, axes, assumption = hdf5.as_complex(array), parse_axes(options.axes), ""
    if len(axes) != array.ndim:
        # MATLAB drops the last axes where their size is 1, and people leave such axes unnamed.
        array = (
            array.reshape(array.shape + (1,) * (len(axes) - array.ndim))
            if container.startswith("mat") and len(axes) > array.ndim
            else array.squeeze()
        )
    if not axes and options.content == "images" and array.ndim > 2:
        raise ReconError(f"images do not show which axis is which; name the axes of {array.shape} with {HOW}")
    if not axes:
        axes = _infer_axes(array)
        assumption = f"taking the axes {array.shape} as {','.join(axes)}; if they are not, use {HOW}"
    if len(axes) != array.ndim:
        raise ReconError(f"{name} has the shape {shape}, which does not fit the {len(axes)} axes {','.join(axes)}")
    array = array.transpose([axes.index(axis) for axis in AXES if axis in axes])
    array = np.expand_dims(array, [place for place, axis in enumerate(AXES) if axis not in axes])

    space = (3, 4, 5)
    if options.content == "images":
        array = _transform(array, space)
    elif options.content == "auto":
        probe = array[len(array) // 2][None, :, :1]
        if _central_share(_transform(probe, space), space) > max(0.5, _central_share(probe, space)):
            raise ReconError(f"{name} looks like images, not k-space; say which with --content or DATA.ARRAY.CONTENT")
    return (
        Scan(array[..., 0], assumption=assumption)
        if array.shape[-1] == 1
        else Scan(to_planes(array), series=len(array))
    )


def open_volume(path: Path, container: str, options: ArrayOptions) -> Volume:
    return open_scan(_load, path, container, options)
