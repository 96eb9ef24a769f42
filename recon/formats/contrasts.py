"""Images of several contrasts to fit maps to: from a reconstruction, from its `.h5` or `.npy`, or from NIfTI files."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from recon.errors import ReconError, about, first_line
from recon.formats import hdf5, nifti
from recon.formats.outputs import BIDS_KEYS, H5_DATASETS, affine_of
from recon.structures import Reconstruction

TIMES = ("echo_time", "inversion_time", "flip_angle", "repetition_time")  # as the fields of a Stack
SAME_PLACE_MM = 0.1


@dataclass(frozen=True)
class Contrasts:
    images: np.ndarray  # [contrast, slice, rows, columns]
    values: Mapping[str, np.ndarray] = field(default_factory=dict)  # one for each contrast, of TIMES or the b_value
    affine: np.ndarray | None = None  # from (slice, row, column, 1) to RAS millimetres
    voxel_size: tuple[float, ...] | None = None

    def differing_in(self, name: str) -> "Contrasts":
        """Those that differ from the first in this alone. Of repetitions, but not of directions, the first counts."""
        is_alike = np.ones(len(self.images), bool)
        for other, values in self.values.items():
            is_alike &= np.isclose(values, values[0]) | (other == name)
        kept = np.flatnonzero(is_alike)
        if name != "b_value":
            kept = kept[np.unique(self.values[name][kept], return_index=True)[1]]
        return replace(self, images=self.images[kept], values={key: x[kept] for key, x in self.values.items()})


def _by_stack(images: np.ndarray, stacks: int) -> np.ndarray:
    """From [slice, frame, rows, columns]. The contrasts are the stacks, or else the frames."""
    if stacks > 1 and images.shape[1] > 1:
        raise ReconError("has both frames and several stacks of slices; give the images of one frame to recon.fit")
    return images.reshape(stacks, -1, *images.shape[2:]) if stacks > 1 else images.swapaxes(0, 1)


def _told(values: Mapping[str, Any], count: int) -> dict[str, np.ndarray]:
    """Those that are known, with one for each contrast. A shorter list repeats, as the echoes of repetitions do."""
    arrays = {name: np.array(x, float).ravel() for name, x in values.items() if x is not None and np.size(x)}
    if wrong := [name for name, x in arrays.items() if count % len(x)]:
        raise ReconError(
            f"has {count} contrasts, but tells {len(arrays[wrong[0]])} values of the {wrong[0].replace('_', ' ')}"
        )
    return {name: np.resize(x, count) for name, x in arrays.items()}


def of_reconstruction(result: Reconstruction) -> Contrasts:
    volume = result.volume
    images = _by_stack(result.images.get("complex", result.image).numpy(), volume.stacks)
    values = _told({name: volume.header.of_each_stack(name) for name in TIMES}, len(images))
    return Contrasts(images, values, affine_of(volume), volume.voxel_size)


def is_nifti(path: Path) -> bool:
    return path.name.lower().endswith(nifti.SUFFIXES)


def holds_images(path: Path) -> bool:
    """A real .npy counts as images too."""
    with suppress(OSError, ValueError, EOFError, ReconError):
        if path.suffix.lower() == ".npy":
            return not np.iscomplexobj(np.load(path, mmap_mode="r"))
        if path.suffix.lower() == ".h5":
            with hdf5.opened(path) as file:
                return H5_DATASETS["image"] in file and "kspace" not in file
    return is_nifti(path)


def stem_of(path: Path) -> str:
    return path.name[: -len(".nii.gz")] if path.name.lower().endswith(".nii.gz") else path.stem


def files_beside(path: Path) -> list[Path]:
    """A NIfTI's sidecar, b-values and phase, whether they are there or not."""
    stem = stem_of(path)
    endings = ".json", ".bval", f"_phase{path.name[len(stem) :]}"
    return [path.with_name(stem + ending) for ending in endings] if is_nifti(path) else []


def read(paths: Sequence[Path], count: int = 0) -> Contrasts:
    """One file, or a NIfTI for each contrast. `count` is the number of contrasts, for a file that does not tell it."""
    first, *others = (_read_file(path, count) for path in paths)
    for path, other in zip(paths[1:], others, strict=True):
        has_moved = first.affine is not None and other.affine is not None
        has_moved = has_moved and not np.allclose(first.affine, other.affine, atol=SAME_PLACE_MM)  # type: ignore[arg-type]
        if has_moved or other.images.shape[1:] != first.images.shape[1:]:
            raise ReconError(f"{path}: its voxels lie elsewhere than those of {paths[0]}; resample it onto that grid")
    parts = [first, *others]
    names = [name for name in first.values if all(name in part.values for part in parts)]
    values = {name: np.concatenate([part.values[name] for part in parts]) for name in names}
    images = [part.images for part in parts]
    is_complex = all(map(np.iscomplexobj, images))
    return replace(
        first,
        images=np.concatenate([x if is_complex or x.dtype.kind != "c" else abs(x) for x in images]),
        values=values,
    )


def _read_file(path: Path, count: int) -> Contrasts:
    with about(path):
        if is_nifti(path):
            return _read_nifti(path)
        if path.suffix.lower() == ".h5":
            return _read_h5(path, count)
        array = np.load(path, mmap_mode="r")
        if array.ndim not in (3, 4) or array.size > nifti.MAX_VOXELS or array.dtype.kind not in "fiu":
            raise ReconError(
                f"has the shape {array.shape}; expected (contrasts, rows, columns), with slices or without"
            )
        if array.ndim == 4 and len(array) != count and array.shape[1] == count:  # as `reconstruct` writes frames
            return Contrasts(np.array(array).swapaxes(0, 1))
        return Contrasts(np.array(array).reshape(len(array), -1, *array.shape[-2:]))


def _read_h5(path: Path, count: int) -> Contrasts:
    with hdf5.opened(path) as file:
        dataset = file[H5_DATASETS["image"]]
        if dataset.ndim not in (3, 4) or dataset.size > nifti.MAX_VOXELS:
            raise ReconError(f"its images have the shape {dataset.shape}; expected (slices, rows, columns)")
        images = dataset[()].reshape(len(dataset), -1, *dataset.shape[-2:])
        told = {name: file.attrs.get(f"{name}s", file.attrs.get(name)) for name in TIMES}
        stacks = int(file.attrs.get("stacks", count if images.shape[1] == 1 and count else 1))
        affine = file.attrs.get("affine")
    if stacks < 1 or len(images) % stacks:
        raise ReconError(f"its {len(images)} slices are not {stacks} equal stacks")
    images = _by_stack(images, stacks)
    voxel_size = None if affine is None else tuple(np.linalg.norm(affine[:3, :3], axis=0))
    return Contrasts(images, _told(told, len(images)), affine, voxel_size)


def _read_nifti(path: Path) -> Contrasts:
    sidecar, b_values, phase = files_beside(path)
    images, affine, voxel_size = nifti.read_volumes(path)
    if phase.exists():
        angles = nifti.read_volumes(phase)[0]
        if angles.shape != images.shape or np.abs(angles).max() > 2.001 * np.pi:
            raise ReconError(f"{phase.name} is not its phase in radians")
        images = images * np.exp(1j * angles)
    try:
        content = json.loads(sidecar.read_bytes()) if sidecar.exists() else {}
        told = {name: content[key] for key, name in reversed(BIDS_KEYS.items()) if key in content}
        told["b_value"] = b_values.read_text("utf-8-sig").replace(",", " ").split() if b_values.exists() else None
        return Contrasts(images, _told(told, len(images)), affine, voxel_size)
    except (ValueError, TypeError) as error:
        raise ReconError(f"the times or b-values beside it cannot be read ({first_line(error)})") from None
