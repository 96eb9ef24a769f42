"""Writes a reconstructed volume in the formats that people view and score."""

import io
from collections.abc import Iterable, Mapping
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from recon.errors import printable
from recon.files.local import write_bytes, write_json
from recon.formats import bart, dicom, hdf5, mosaics, nifti
from recon.structures import Reconstruction, Volume
from recon.structures.names import DOUBTS, ERROR_BOUND, NOISE_MAPS, contrast_names
from recon.structures.tasks import CLASSIFICATION, SEGMENTATION

NIFTI = ("nii.gz", "nii")
# These are by the name of a result's image.
H5_DATASETS = {
    "image": "reconstruction",
    **{name: name for name in (*DOUBTS, ERROR_BOUND, *NOISE_MAPS, SEGMENTATION, CLASSIFICATION)},
}
ACHIEVED = "achieved_acceleration"  # an attribute in HDF5, beside the nominal `acceleration`
BIDS_KEYS = {
    "EchoTime": "echo_time",
    "InversionTime": "inversion_time",
    "FlipAngle": "flip_angle",
    "RepetitionTimeExcitation": "repetition_time",
    "RepetitionTime": "repetition_time",
}
NO_AFFINE = "its slices are not parallel and evenly spaced, so its NIfTI has no orientation; -f dcm keeps that of each"


def _without_lone_frame(image: np.ndarray) -> np.ndarray:
    return image[:, 0] if image.shape[1] == 1 else image


def affine_of(volume: Volume) -> np.ndarray | None:
    """From (slice of a stack, row, column, 1) of the cropped image to RAS millimetres, where there is one."""
    geometry = volume.image_geometry
    return geometry.affine(volume.crop) if geometry else None


def with_their_warnings(volume: Volume, kinds: Iterable[str]) -> Volume:
    is_oriented = volume.header.geometry is not None and volume.header.geometry.is_oriented
    loses_it = is_oriented and set(kinds) & set(NIFTI) and affine_of(volume) is None
    return volume.with_warning(NO_AFFINE) if loses_it else volume


def write_h5(path: Path, result: Reconstruction, attributes: Mapping[str, object], further: Iterable[str] = ()) -> None:
    """fastMRI's submission layout, with the `further` images by name. Dynamic data has its frames after the slices."""
    volume = result.volume
    datasets = {name: name for name in (*further, *contrast_names(result.images))} | H5_DATASETS
    images = {**result.images, "image": result.image if "complex" in datasets else _values(result)}
    with hdf5.created(path) as file:
        for name, dataset in datasets.items():
            if name in images:
                file[dataset] = _without_lone_frame(images[name].numpy())
        for task, names in result.classes.items():
            file[task].attrs["classes"] = list(map(printable, names))
        attributes = {
            **attributes,
            ACHIEVED: result.acceleration,
            "warnings": printable("\n".join(volume.origin.warnings)),
            "mended": printable("\n".join(volume.origin.mended)),
        }
        file.attrs.update({name: value for name, value in (attributes | _times_of(volume)).items() if value})
        rows, columns = result.image.shape[-2:]  # A test may crop otherwise than the file asks.
        if (affine := affine_of(volume.with_header(crop=(rows, columns)))) is not None:
            file.attrs["affine"] = affine


def _times_of(volume: Volume) -> dict[str, Any]:
    """Under the names that a `Scan` has for them."""
    header = volume.header
    return {
        "stacks": volume.stacks if volume.stacks > 1 else None,
        "echo_times": header.echo_times,
        "inversion_times": header.of_each_stack("inversion_time"),
        "flip_angles": header.of_each_stack("flip_angle"),
        "repetition_time": header.stacks[0].repetition_time,
    }


def _write_sidecar(path: Path, volume: Volume) -> None:
    """BIDS has a number for what all volumes on the fourth axis share, and else a list. An empty one is not written."""
    content: dict[str, Any] = {}
    for key, name in BIDS_KEYS.items():
        values = np.repeat(volume.header.of_each_stack(name), volume.frames).tolist()
        content |= {key: values if len(set(values)) > 1 else values[0]} if values else {}
    path.unlink(missing_ok=True)
    if content:
        write_json(path, content)


def _sidecar_of(path: Path, kind: str) -> Path:
    return path.with_name(f"{path.name[: -len(kind)]}json")


def _values(result: Reconstruction) -> Tensor:
    return result.images.get("complex", result.image)


def _write_nifti(path: Path, image: np.ndarray, volume: Volume) -> None:
    """The stacks and the frames share its fourth axis."""
    stacks = image.reshape(volume.stacks, -1, *image.shape[1:]).swapaxes(1, 2)
    nifti.write(path, stacks.reshape(-1, *stacks.shape[2:]), affine_of(volume), volume.voxel_size)


def destination(folder: Path, stem: str, kind: str) -> Path:
    return folder / (f"{stem}_dicom" if kind == "dcm" else f"{stem}.{kind}")


def _beside(path: Path, kind: str, name: str) -> Path:
    stem, suffix = path.name[: -len(kind) - 1], path.name[-len(kind) - 1 :]
    return path.with_name(f"{stem}_{name}{suffix}")


def paths_of(path: Path, kind: str, is_complex: bool, is_segmented: bool) -> list[Path]:
    """All that `write` makes. A NIfTI has its phase, its segmentation and its times in files of their own.

    The picture of a cine has a movie beside it.
    """
    if kind == "cfl":
        return [path, path.with_suffix(".hdr")]
    if kind == "png":
        return [path, path.with_suffix(".gif")]
    further = compress(("phase", SEGMENTATION), (is_complex, is_segmented)) if kind in NIFTI else ()
    sidecars = [_sidecar_of(path, kind)] if kind in NIFTI else []
    return [path, *(_beside(path, kind, name) for name in further), *sidecars]


def write(path: Path, kind: str, result: Reconstruction) -> None:
    """Writes one of the IMAGE_FORMATS: the complex image if the result holds one, and else the magnitude."""
    volume = result.volume
    magnitude = result.image.numpy()
    values = _values(result).numpy()
    phase = np.angle(values) if np.iscomplexobj(values) else None
    if kind == "h5":
        acceleration = volume.sampling.acceleration or round(result.acceleration, 2)
        write_h5(path, result, {"acceleration": acceleration, "acquisition": volume.header.acquisition})
    elif kind == "cfl":
        bart.write_image(path, values)
    elif kind == "dcm":
        dicom.write(path, magnitude, phase, volume)
    elif kind in NIFTI:
        _write_nifti(path, magnitude, volume)
        _write_sidecar(_sidecar_of(path, kind), volume)
        if phase is not None:
            _write_nifti(_beside(path, kind, "phase"), phase, volume)
        if SEGMENTATION in result.images:
            _write_nifti(_beside(path, kind, SEGMENTATION), result.images[SEGMENTATION].numpy(), volume)
    elif kind == "npy":
        write_npy(path, _without_lone_frame(values))
    else:
        mosaics.write_picture(path, result)
        path.with_suffix(".gif").unlink(missing_ok=True)
        if volume.frames > 1:
            mosaics.write_movie(path.with_suffix(".gif"), result)


def write_npy(path: Path, array: np.ndarray) -> None:
    content = io.BytesIO()  # Straight to a file, NumPy would not say that the disk is full.
    np.save(content, array)
    write_bytes(path, content.getvalue())
