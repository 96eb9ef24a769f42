"""Writes a reconstructed volume in the formats that people view and score."""

import gzip
import io
from collections.abc import Iterable, Mapping
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

from recon.errors import ReconError, printable
from recon.files.local import atomic, write_bytes, write_json
from recon.formats import bart, dicom, hdf5
from recon.formats.overlays import overlay, with_legend
from recon.structures import Reconstruction, Volume
from recon.structures.geometry import Geometry
from recon.structures.names import ERROR, ERROR_BOUND, ERROR_GAIN, UNCERTAINTY
from recon.structures.tasks import CLASSIFICATION, SEGMENTATION

NIFTI = ("nii.gz", "nii")
# These are by the name of a result's image.
H5_DATASETS = {
    "image": "reconstruction",
    **{name: name for name in (ERROR, ERROR_BOUND, UNCERTAINTY, SEGMENTATION, CLASSIFICATION)},
}
ACHIEVED = "achieved_acceleration"  # an attribute in HDF5, beside the nominal `acceleration`
BIDS_KEYS = {
    "EchoTime": "echo_time",
    "InversionTime": "inversion_time",
    "FlipAngle": "flip_angle",
    "RepetitionTimeExcitation": "repetition_time",
    "RepetitionTime": "repetition_time",
}
MOSAIC_IMAGES = 64
WHITE_QUANTILE = 0.999  # A few bright pixels must not darken the picture.
MOST_STRETCH = 8  # The pixels of a picture are made square, up to this ratio of their sides.
CAPTION_LETTERS = 16  # A caption is this many times smaller than its panel is wide,
CAPTION_SIZES = (7, 24)  # but its size stays between these.
NIFTI_SIDE = 2**15 - 1
SCANNER = 1  # NIfTI's code for an affine into the scanner's own frame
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
    datasets = {name: name for name in further} | H5_DATASETS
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


def _write_nifti(path: Path, kind: str, image: np.ndarray, volume: Volume) -> None:
    """Columns, rows, slices, and then any series and frames. Without an orientation, both of its codes are 0."""
    import nibabel  # It is slow to import.

    stacks = image.reshape(volume.stacks, -1, *image.shape[1:]).transpose(4, 3, 1, 0, 2)
    voxels = stacks.reshape(*stacks.shape[:3], -1)
    if max(voxels.shape) > NIFTI_SIDE:
        raise ReconError(f"its image of {voxels.shape} voxels is past NIfTI's limit of {NIFTI_SIDE:,} a side")
    nifti = nibabel.Nifti1Image(voxels[..., 0] if voxels.shape[3] == 1 else voxels, affine=None)
    nifti.header["pixdim"][1:4] = (volume.voxel_size or (1, 1, 1))[::-1]
    nifti.header.set_xyzt_units("mm" if volume.voxel_size else "unknown")
    if (affine := affine_of(volume)) is not None:
        affine = affine[:, [2, 1, 0, 3]]
        nifti.set_sform(affine, SCANNER)
        directions = affine[:3, :3] / np.linalg.norm(affine[:3, :3], axis=0)
        if np.allclose(directions.T @ directions, np.eye(3), atol=1e-3):  # A qform cannot shift slices sideways.
            nifti.set_qform(affine, SCANNER)
    content = nifti.to_bytes()
    with atomic(path) as partial:
        partial.write_bytes(content if kind == "nii" else gzip.compress(content, compresslevel=1))


def _upright(plane: np.ndarray, index: int, geometry: Geometry | None, resampling: Image.Resampling) -> np.ndarray:
    """A grey picture as radiologists view it, with square pixels, where the orientation is known."""
    if geometry is None or geometry.origins is None:
        return plane
    plane, own = geometry.as_viewed(index % len(geometry.origins), plane)
    stretch = np.minimum(np.divide(own.spacing[1:], min(own.spacing[1:])), MOST_STRETCH)
    height, width = np.multiply(plane.shape, stretch).round().astype(int).tolist()
    return np.asarray(Image.fromarray(plane).resize((width, height), resampling))


def _picture(result: Reconstruction) -> np.ndarray:
    """The slices and frames on one window, or an even choice of them if there are many.

    Their error and their segmentation are on the right.
    """
    slices, frames = result.image.shape[:2]
    chosen = np.linspace(0, slices * frames - 1, min(slices * frames, MOSAIC_IMAGES)).round().astype(int)
    geometry = result.volume.header.geometry

    def planes(name: str) -> np.ndarray:
        return result.images[name].flatten(0, 1)[chosen].numpy()

    white = np.quantile(planes("image"), WHITE_QUANTILE) or planes("image").max() or 1

    def mosaic(images: np.ndarray) -> np.ndarray:
        grey = (np.clip(images / white, 0, 1) * 255).round().astype(np.uint8)
        return _mosaic(grey, chosen // frames, geometry, Image.Resampling.BICUBIC)

    panels = [mosaic(planes("image"))]
    if ERROR in result.images and result.images[ERROR].any():
        panels.append(_captioned(mosaic(ERROR_GAIN * planes(ERROR)), f"expected error x{ERROR_GAIN}"))
    if SEGMENTATION not in result.images:
        return np.hstack(panels)
    classes = _mosaic(planes(SEGMENTATION), chosen // frames, geometry, Image.Resampling.NEAREST)
    picture = np.hstack([np.dstack([np.hstack(panels)] * 3), overlay(panels[0], classes)])
    return with_legend(picture, result.classes[SEGMENTATION])


def _captioned(picture: np.ndarray, text: str) -> np.ndarray:
    image = Image.fromarray(picture)
    size = np.clip(image.width // CAPTION_LETTERS, *CAPTION_SIZES)
    ImageDraw.Draw(image).text((2, 0), text, fill=255, font=ImageFont.load_default(int(size)))
    return np.asarray(image)


def _mosaic(
    planes: np.ndarray, slices: np.ndarray, geometry: Geometry | None, resampling: Image.Resampling
) -> np.ndarray:
    """Of uint8 images, each of which shows one of the `slices`."""
    tiles = [_upright(plane, index, geometry, resampling) for plane, index in zip(planes, slices, strict=True)]

    height, width = np.max([tile.shape for tile in tiles], 0)
    across = int(np.ceil(len(tiles) ** 0.5))
    mosaic = np.zeros((height * -(-len(tiles) // across), width * across), np.uint8)
    for number, tile in enumerate(tiles):
        row, column = divmod(number, across)
        mosaic[row * height :, column * width :][: len(tile), : tile.shape[1]] = tile
    return mosaic


def destination(folder: Path, stem: str, kind: str) -> Path:
    return folder / (f"{stem}_dicom" if kind == "dcm" else f"{stem}.{kind}")


def _beside(path: Path, kind: str, name: str) -> Path:
    stem, suffix = path.name[: -len(kind) - 1], path.name[-len(kind) - 1 :]
    return path.with_name(f"{stem}_{name}{suffix}")


def paths_of(path: Path, kind: str, is_complex: bool, is_segmented: bool) -> list[Path]:
    """All that `write` makes. A NIfTI has its phase, its segmentation and its times in files of their own."""
    if kind == "cfl":
        return [path, path.with_suffix(".hdr")]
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
        _write_nifti(path, kind, magnitude, volume)
        _write_sidecar(_sidecar_of(path, kind), volume)
        if phase is not None:
            _write_nifti(_beside(path, kind, "phase"), kind, phase, volume)
        if SEGMENTATION in result.images:
            _write_nifti(_beside(path, kind, SEGMENTATION), kind, result.images[SEGMENTATION].numpy(), volume)
    elif kind == "npy":
        write_npy(path, _without_lone_frame(values))
    else:
        with atomic(path) as partial, partial.open("wb") as file:
            Image.fromarray(_picture(result)).save(file, "PNG")


def write_npy(path: Path, array: np.ndarray) -> None:
    content = io.BytesIO()  # Straight to a file, NumPy would not say that the disk is full.
    np.save(content, array)
    write_bytes(path, content.getvalue())
