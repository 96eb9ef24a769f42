"""`recon.read`, and the scan that it gives to a Python program."""

import os
from functools import cached_property, partial
from typing import Any

import numpy as np

from recon.coils.virtual import compressed
from recon.config.keywords import READ_KEYWORDS, read_options, with_options
from recon.defaults import PIPELINE_OPTIONS
from recon.errors import ReconError, about, suggest
from recon.files.sources import output_names
from recon.formats import opening, search
from recon.formats.checks.use import Use
from recon.formats.in_memory import ArrayLike
from recon.formats.outputs import affine_of
from recon.formats.scans import target_of
from recon.inference.pipeline import check_maps, is_maps_folder, prepare_volume
from recon.masks.sampling import own_sampling
from recon.physics.encoding.non_cartesian import Trajectory
from recon.runtime.logs import heed
from recon.structures import Needs, Pipeline, Volume


class Scan:
    """A scan as `recon.read` returns it. Its arrays are NumPy's, and are read when they are first asked for.

    They have an axis of frames before H only if the scan has several frames.
    """

    def __init__(self, volume: Volume, options: dict[str, Any]) -> None:
        self._volume = volume
        self._options = options

    def __repr__(self) -> str:
        return f"<Scan of {self._volume.path}: {self._volume.origin.format}, k-space {self.shape}, image {self.crop}>"

    @cached_property
    def _shown(self) -> Volume:
        """The volume with its stored maps and the user's choice of coils."""
        pipeline = with_options(Pipeline(), self._options)
        return compressed(prepared(self._volume, pipeline, Needs()), pipeline.compress, pipeline.compression)

    def _stacked(self, part_of_slice: Any) -> Any:
        """Joins a part of each slice, whose last three axes are time, H and W. None if the scan lacks it."""
        with about(self._volume.path):
            parts = [part_of_slice(index) for index in range(self._volume.slices)]
        if parts[0] is None:
            return None
        whole = np.stack(np.broadcast_arrays(*parts))
        return whole.squeeze(-3) if self._frames == 1 == whole.shape[-3] else whole

    @property
    def _frames(self) -> int:
        """Those of its k-space."""
        return 1 if self._volume.header.slab_planes else self._volume.frames

    @property
    def shape(self) -> tuple[int, ...]:
        """That of `kspace`, without reading it."""
        slices, coils, _, *plane = self._shown.shape
        frames = self._frames
        plane = self._volume.read(0).kspace.shape[2:] if self._volume.sampling.shots else plane
        return (slices, coils, *plane) if frames == 1 else (slices, coils, frames, *plane)

    @property
    def crop(self) -> tuple[int, int]:
        """The (rows, columns) of the image that the file asks for."""
        return self._volume.crop

    @property
    def voxel_size(self) -> tuple[float, ...] | None:
        """The millimetres between (slices, rows, columns), if the file tells them."""
        return self._volume.voxel_size

    @property
    def affine(self) -> np.ndarray | None:
        """The 4×4 matrix from (slice, row, column, 1) of the image to RAS millimetres, if the file tells it.

        It holds for each of the `stacks`. Slices that are not parallel and evenly spaced have none.
        """
        return affine_of(self._volume)

    @property
    def stacks(self) -> int:
        """The slices are this many stacks in a row, one for each repetition, set and echo. The echo changes fastest."""
        return self._volume.stacks

    @property
    def echo_times(self) -> tuple[float, ...]:
        """In seconds, one for each echo. It is empty if the file does not tell them."""
        return self._volume.header.echo_times

    @property
    def inversion_times(self) -> tuple[float, ...]:
        """In seconds, one for each of the `stacks`, or none."""
        return self._volume.header.of_each_stack("inversion_time")

    @property
    def flip_angles(self) -> tuple[float, ...]:
        """In degrees, one for each of the `stacks`, or none."""
        return self._volume.header.of_each_stack("flip_angle")

    @property
    def repetition_time(self) -> float | None:
        """In seconds, if the file tells it."""
        return self._volume.header.stacks[0].repetition_time

    @property
    def warnings(self) -> tuple[str, ...]:
        """Why its image may be poor."""
        return self._shown.origin.warnings

    @property
    def mended(self) -> tuple[str, ...]:
        """What was wrong with the file, and has been put right."""
        return self._volume.origin.mended

    @cached_property
    def kspace(self) -> np.ndarray:
        """Centred complex64 (slices, coils, H, W), with zeros for what was not acquired."""

        def acquired(index: int) -> np.ndarray:
            data = self._shown.read(index)
            return data.kspace if data.mask is None else np.where(data.mask, data.kspace, 0)

        # Non-Cartesian samples are scaled for the volume's plane, which may be larger than the scan's matrix.
        gain = np.sqrt(np.prod(self._stretch), dtype=np.float32)
        return self._stacked(acquired) * gain if self._volume.sampling.shots else self._stacked(acquired)

    @cached_property
    def trajectory(self) -> np.ndarray | None:
        """(slices, shots, samples, 2) in cycles across `crop`, with its delays corrected, for a non-Cartesian scan.

        `kspace` and `mask` then end in (shots, samples) too. A 3-D trajectory has three components, and in place of the
        slices one entry for each stack and frame.
        """

        def points(index: int) -> np.ndarray | None:
            encoding = self._volume.read(index).encoding
            return (
                encoding.trajectory[0].expand(-1, self._frames, -1, -1).numpy()
                if isinstance(encoding, Trajectory)
                else None
            )

        stacked = self._stacked(points) if self._volume.sampling.shots else None
        return None if stacked is None else np.moveaxis(stacked, 1, -1) / self._stretch

    @property
    def _stretch(self) -> np.ndarray:
        volume = self._volume
        matrix = (volume.header.slab_planes, *volume.crop) if volume.header.slab_planes else volume.crop
        return np.divide(volume.shape[-len(matrix) :], matrix, dtype=np.float32)

    @cached_property
    def mask(self) -> np.ndarray:
        """What was acquired, as bool (slices, H, W)."""

        def sampling(index: int) -> np.ndarray:
            data = self._volume.read(index)
            return np.broadcast_to(own_sampling(self._volume, data)[0], data.kspace.shape[1:])

        return self._stacked(sampling)

    @cached_property
    def calibration(self) -> np.ndarray | None:
        """The k-space (slices, coils, H, W) of a separate calibration scan, if there is one."""
        return self._stacked(lambda index: self._shown.read(index).calibration)

    @cached_property
    def maps(self) -> np.ndarray | None:
        """The stored coil maps (slices, sets, coils, H, W), if there are any."""
        return self._stacked(self._shown.reader.maps) if self._shown.reader.maps else None

    @property
    def noise(self) -> np.ndarray | None:
        """The (coils, coils) covariance of the noise scan, if there is one and the coils are as in the file."""
        return self._shown.header.noise

    @cached_property
    def target(self) -> np.ndarray | None:
        """The (slices, rows, columns) image to score against: the stored one, or else that of a fully sampled scan."""
        return self._stacked(partial(target_of, self._shown)) if self._volume.has_reference else None


def read(path: str | os.PathLike[str], *, no_crop: bool = False, strict: bool = False, **options: Any) -> Scan:
    """Opens a file of any format, and checks that it is plausible. The options are those of `recon reconstruct`.

    - For a plain array, `variable` names it, `axes` gives its axes in order, as in "readout,phase,coil", and `content`
      is kspace, images or auto.
    - For raw data, `seq` is its Pulseq sequence, and `measurement` picks one of several, counted from 1.
      `repeats` says what to do with lines that have the same counters.
    - For radial and spiral scans there are `trajectory` (a file), `trajectory_variable`, `trajectory_units`, `matrix`,
      `shots_per_frame` and `delay_correction`.
    - `reader` is a function for a format of your own, or its import path.
    - `centre_kspace`, `shift_image`, `shift_rows`, `shift_columns`, `shift_slices` and `remove_spikes` force a mend
      with True, and forbid it with False. By default the data decides.
    - `voxel_size` replaces the file's. `strict` makes any warning a `ReconError`.
    - `no_crop` keeps the image beyond the size that the file asks for.
    - Further options, such as `whiten=True` or `compress=8`, are those of `reconstruct`, and stay with the scan.
    """
    keywords = [*READ_KEYWORDS, *PIPELINE_OPTIONS]
    if unknown := [name for name in options if name not in keywords]:
        raise ReconError(f"unknown option {unknown[0]}; {suggest(unknown[0], keywords)}")
    if isinstance(options.get("trajectory"), ArrayLike):
        raise ReconError("the trajectory of a file must be a file too; recon.reconstruct takes arrays of both")
    reading = read_options({name: options.pop(name) for name in READ_KEYWORDS if name in options})
    files = search.find_scans([os.fspath(path)], reading)
    if len(files) > 1:
        raise ReconError(f"{path}: holds {len(files)} scans; read them one by one")
    ((name, file),) = files.items()
    has_maps = is_maps_folder(os.fspath(options.get("maps") or ""))
    with about(file):
        volume, _ = opening.open_scan(file, name, reading, Use(has_maps=has_maps))
        scan = Scan(volume.with_header(crop=volume.plane) if no_crop else volume, options)
        heed(scan._shown, strict)
    return scan


def prepared(volume: Volume, pipeline: Pipeline, needs: Needs, is_masked: bool = False) -> Volume:
    check_maps(pipeline.maps)
    with about(volume.path or volume.name):
        return prepare_volume(
            volume, pipeline, needs, maps_name=output_names([volume.name])[volume.name], will_be_masked=is_masked
        )
