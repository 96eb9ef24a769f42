"""Reads and writes HDF5 files in fastMRI's layout."""

import json
from collections.abc import Iterable
from functools import partial
from pathlib import Path

import h5py
import numpy as np

from recon.errors import ReconError
from recon.files.watch import Read, WatchedReader
from recon.formats import hdf5, origin
from recon.formats.axes import HOW, PERHAPS_COILS, coils_or_slices, has_its_plane_elsewhere, unshared_detail
from recon.formats.options import ReadOptions
from recon.formats.scans import MAX_SLICE_SAMPLES, check_shape, with_found_sampling
from recon.formats.xml_header import XmlHeader
from recon.masks.lines import centre_lines
from recon.masks.sampling import find_mask, is_undersampled, simplify
from recon.provenance import people
from recon.structures import Header, Origin, Pipeline, Reader, Sampling, Slice, Volume
from recon.structures.geometry import Geometry
from recon.structures.header import Preparation
from recon.structures.volume import ALL_FRAMES, FrameReader

TARGETS = ("reconstruction_rss", "reconstruction_esc")
MAP_NAMES = ("maps", "sensitivity_map")

# Two attributes of the files that `prepare` writes: its options, and all that it ever did to the coils.
RECIPE = "recon_recipe"
PREPARATION = "recon_preparation"


def open_volume(path: Path, options: ReadOptions) -> Volume:
    """Reads as little as it can, for a data set has a thousand of these."""
    with hdf5.opened(path) as file:
        kspace = hdf5.dataset(file, "kspace", "complex")
        shape = _shape_of(kspace, may_have_frames=origin.ATTRIBUTE in file.attrs)
        rows, columns = shape[-2:]
        header = XmlHeader.in_dataset(file.get("ismrmrd_header"))
        target_name = _target_name(file, kspace)
        acquired = _acquired_columns(header, columns)
        mask = _read_mask(file, rows, columns)
        has_gaps = mask is not None and not mask[..., slice(*acquired or (0, columns))].all()
        calibration_lines = hdf5.number(file, "num_low_frequency")
        voxel = header.voxel_size()
        read = partial(_read_slice, path, target=target_name, with_mask=has_gaps, separate=_has_calibration(file))
        volume = Volume(
            shape=shape,
            origin=Origin(name=path.name, path=path, person=people.stated(hdf5.identifier(file))),
            header=Header(
                stacks=(header.times(),),
                crop=file[target_name].shape[-2:] if target_name else _header_crop(header, rows, columns),
                stores_target=target_name is not None,
                peak=hdf5.number(file, "max"),
                geometry=Geometry.of_size((voxel[2], *voxel[:2])) if voxel else None,
                preparation=_read_preparation(file),
                acquisition=hdf5.text(file, "acquisition"),
            ),
            reader=Reader(
                open_maps=partial(_watched_maps, path, shape) if any(name in file for name in MAP_NAMES) else None,
                slice=FrameReader(read),
            ),
            sampling=Sampling(
                columns=acquired,
                undersampled=has_gaps,
                calibration_region=centre_lines(columns, min(int(calibration_lines), columns))
                if calibration_lines
                else None,
                acceleration=hdf5.number(file, "acceleration"),
            ),
        )
        volume = origin.restored(volume, file.attrs.get(origin.ATTRIBUTE))
        if "ismrmrd_header" not in file and not target_name:
            _refuse_other_axes(kspace)
        if has_gaps or _looks_fully_sampled(kspace):
            return volume
    return volume.with_sampling(undersampled=with_found_sampling(volume).sampling.undersampled)


def _shape_of(kspace: h5py.Dataset, may_have_frames: bool) -> tuple[int, ...]:
    if kspace.ndim not in (3, 4, 5 if may_have_frames else 4):
        raise ReconError(f"kspace has the shape {kspace.shape}; expected (slices, coils, H, W) or (slices, H, W)")
    shape = (*kspace.shape[:-2], *[1] * (5 - kspace.ndim), *kspace.shape[-2:])
    check_shape(shape)
    return shape


def _refuse_other_axes(kspace: h5py.Dataset) -> None:
    """Nothing but its name says that a bare dataset is in fastMRI's order."""
    if kspace.ndim == 3 and kspace.size > MAX_SLICE_SAMPLES:
        return
    part = hdf5.as_complex(kspace[()] if kspace.ndim == 3 else kspace[len(kspace) // 2])
    if has_its_plane_elsewhere(part):
        example = "slice," * (kspace.ndim > 3) + "readout,phase,coil"
        raise ReconError(
            f"kspace of shape {kspace.shape} is not in fastMRI's order; name its axes with {HOW}, as in {example}"
        )
    if kspace.ndim == 3 and unshared_detail(part) < PERHAPS_COILS:
        raise coils_or_slices(kspace.shape, axis=0)


def _looks_fully_sampled(kspace: h5py.Dataset) -> bool:
    """Judged by one coil of the middle slice. Frames may differ, and need a closer look."""
    if kspace.ndim == 5:
        return False
    middle = len(kspace) // 2
    coil = hdf5.as_complex(kspace[middle, 0] if kspace.ndim == 4 else kspace[middle])
    return bool(coil.any()) and not is_undersampled(find_mask(coil))


def _header_crop(header: XmlHeader, rows: int, columns: int) -> tuple[int, int]:
    """As in fastMRI's code, an image that is narrower than its crop becomes a square of its width."""
    height = header.count("reconSpace/matrixSize/x") or rows
    width = header.count("reconSpace/matrixSize/y") or columns
    return (min(rows, columns), columns) if width > columns else (min(rows, height), width)


def _target_name(file: hdf5.Group, kspace: h5py.Dataset) -> str | None:
    """A single-coil file holds both targets, and is scored against the second."""
    names = TARGETS[::-1] if kspace.ndim == 3 else TARGETS
    name = next((name for name in names if name in file), None)
    if name:
        shape = hdf5.dataset(file, name, "real").shape
        if shape[:-2] != (len(kspace), *kspace.shape[2:-2]) or np.greater(shape[-2:], kspace.shape[-2:]).any():
            raise ReconError(f"{name} of shape {shape} does not fit kspace of shape {kspace.shape}")
    return name


def preparation_record(done: Preparation | Pipeline) -> dict[str, object]:
    """As both attributes spell it."""
    return {
        "whiten": done.whiten,
        "coils": done.compress or None,
        "compression": done.compression,
        "sets": done.espirit,
    }


def _read_preparation(file: hdf5.Group) -> Preparation:
    """The first release wrote the recipe alone. That of `prepare simulate` has `coils` too, but no compression."""
    try:
        record = json.loads(file.attrs.get(PREPARATION, file.attrs.get(RECIPE, "{}")))
        if "compression" not in record:
            return Preparation()
        done = Preparation(
            whiten=bool(record["whiten"]),
            compress=int(record["coils"] or 0),
            compression=record["compression"],
            espirit=int(record["sets"]),
        )
        if done.compress >= 0 and done.compression in ("svd", "geometric") and 0 <= done.espirit <= 2:
            return done
    except (ValueError, TypeError, KeyError, OverflowError, RecursionError):
        pass
    raise ReconError("its record of how it was prepared is damaged; prepare it again")


def _has_calibration(file: hdf5.Group) -> bool:
    """Whether `prepare` stored a separate calibration scan."""
    data = file.get("calibration")
    shape = file["kspace"].shape
    return RECIPE in file.attrs and isinstance(data, h5py.Dataset) and data.shape == (*shape[:-2][:2], *shape[-2:])


def _read_mask(file: hdf5.Group, rows: int, columns: int) -> np.ndarray | None:
    if "mask" not in file:
        return None
    data = hdf5.dataset(file, "mask", "real")
    if [n for n in data.shape if n != 1] not in ([columns], [rows, columns]):
        raise ReconError(f"mask has the shape {data.shape}; expected ({columns},) or ({rows}, {columns})")
    mask = data[()].reshape(1, -1, columns)
    if not mask.any() or not np.isfinite(mask).all():
        raise ReconError("mask is empty or not finite")
    return simplify(mask)


def _acquired_columns(header: XmlHeader, columns: int) -> tuple[int, int] | None:
    encoded = header.count("encodedSpace/matrixSize/y")
    centre = header.count("encodingLimits/kspace_encoding_step_1/center")
    last = header.count("encodingLimits/kspace_encoding_step_1/maximum")
    if encoded is None or not centre or last is None:
        return None
    first = encoded // 2 - centre
    # Limits that miss the middle of k-space describe some other grid, as after a crop that kept the old header.
    fits = first <= columns // 2 <= first + last and abs(encoded - columns) <= max(2, columns // 10)
    return (max(first, 0), min(first + last + 1, columns)) if fits else None


def _read_slice(path: Path, index: int, frames: slice, *, target: str | None, with_mask: bool, separate: bool) -> Slice:
    with hdf5.reopened(path) as file:
        plane = file["kspace"].shape[-2:]
        has_frames = file["kspace"].ndim == 5

        def read(name: str) -> np.ndarray:
            return hdf5.read_complex(file[name], index).reshape(-1, 1, *plane)

        image = (file[target][index, frames] if has_frames else file[target][index][None]) if target else None
        return Slice(
            kspace=hdf5.as_complex(file["kspace"][index, :, frames]) if has_frames else read("kspace"),
            target=None if image is None else image.astype(np.float32, copy=False),
            mask=_read_mask(file, *plane) if with_mask else None,
            calibration=read("calibration") if separate else None,
        )


def with_maps(volume: Volume, path: Path) -> Volume:
    """The volume with the coil maps that another file stores."""
    volume = volume.with_reader(maps=_watched_maps(path, volume.shape))
    return volume.with_origin(files=(*volume.origin.files, *hdf5.files_of(path)))


def _watched_maps(path: Path, shape: tuple[int, ...]) -> Read:
    open_maps = partial(_open_maps, path, shape)
    return WatchedReader(open_maps(), hdf5.files_of(path), reopen=open_maps, subject=f"the file of its maps, {path},")


def _open_maps(path: Path, shape: tuple[int, ...]) -> Read:
    """Checks the maps against a volume's shape."""
    expected = (*shape[:2], *shape[3:])
    with hdf5.opened(path) as file:
        name = next((key for key in MAP_NAMES if key in file), MAP_NAMES[0])
        found = hdf5.dataset(file, name, "complex").shape
    if found not in [expected, *((expected[0], sets, *expected[1:]) for sets in (1, 2))]:
        raise ReconError(f"{name} has the shape {found}; expected {expected}, or two sets after the first axis")
    return partial(_read_maps, path, name)


def _read_maps(path: Path, name: str, index: int) -> np.ndarray:
    with hdf5.reopened(path) as file:
        maps = hdf5.read_complex(file[name], index)
    return maps.reshape(-1, maps.shape[-3], 1, *maps.shape[-2:])


def _header(volume: Volume) -> bytes:
    """The fields that this reader and fastMRI's need, and no others."""
    first, stop = volume.sampling.columns or (0, volume.shape[-1])

    def space(tag: str, size: tuple[int, ...]) -> str:
        fields = f"<matrixSize><x>{size[0]}</x><y>{size[1]}</y><z>1</z></matrixSize>"
        if volume.voxel_size:
            z, x, y = volume.voxel_size
            fields += f"<fieldOfView_mm><x>{x * size[0]}</x><y>{y * size[1]}</y><z>{z}</z></fieldOfView_mm>"
        return f"<{tag}>{fields}</{tag}>"

    return (
        '<ismrmrdHeader xmlns="http://www.ismrm.org/ISMRMRD"><encoding>'
        f"{space('encodedSpace', volume.shape[-2:])}{space('reconSpace', volume.crop)}"
        f"<encodingLimits><kspace_encoding_step_1><minimum>0</minimum><maximum>{stop - first - 1}</maximum>"
        f"<center>{volume.shape[-1] // 2 - first}</center></kspace_encoding_step_1></encodingLimits>"
        "<trajectory>cartesian</trajectory></encoding></ismrmrdHeader>"
    ).encode()


def _datasets_of(data: Slice, maps: np.ndarray | None) -> dict[str, np.ndarray]:
    """One slice of each, without the axes that this layout lacks. Frames follow the coils."""
    coils, frames = data.kspace.shape[:2]
    is_single_coil = coils == frames == 1
    in_time = ALL_FRAMES if frames > 1 else 0
    arrays = {"kspace": data.kspace[0, 0] if is_single_coil else data.kspace[:, in_time]}
    if data.calibration is not None:
        arrays["calibration"] = data.calibration[0, 0] if is_single_coil else data.calibration[:, 0]
    if data.target is not None:
        arrays["reconstruction_esc" if is_single_coil else "reconstruction_rss"] = data.target[in_time]
    if maps is not None:
        arrays["maps"] = maps[0, :, 0] if len(maps) == 1 else maps[:, :, 0]
    return arrays


def write_volume(file: h5py.File, volume: Volume, slices: Iterable[tuple[Slice, np.ndarray | None]]) -> None:
    """Writes the slices, each with its maps, as they come. What was not acquired must be zero."""
    masks: dict[bytes, np.ndarray] = {}
    for index, (data, maps) in enumerate(slices):
        for name, array in _datasets_of(data, maps).items():
            file.require_dataset(name, (volume.slices, *array.shape), array.dtype)[index] = array
        if data.mask is not None and len(masks) < 2:
            masks[data.mask.tobytes()] = data.mask
        if data.target is not None:
            file.attrs["max"] = max(file.attrs.get("max", 0.0), float(data.target.max()))
    # Where slices or frames may differ, their zeros tell each one's sampling.
    if volume.sampling.undersampled and len(masks) == volume.frames == 1:
        (mask,) = masks.values()
        file["mask"] = mask.squeeze().astype(np.float32)

    file["ismrmrd_header"] = _header(volume)
    region = volume.sampling.calibration_region
    attributes = {
        "acquisition": volume.header.acquisition,
        "acceleration": volume.sampling.acceleration,
        "num_low_frequency": int(region.sum()) if region is not None and len(region) == 1 else None,
        PREPARATION: json.dumps(preparation_record(volume.header.preparation)),
        origin.ATTRIBUTE: origin.record(volume),
    }
    file.attrs.update({name: value for name, value in attributes.items() if value})
