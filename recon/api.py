"""The library's entry points: read a scan, load a model, and reconstruct, with no config."""

import os
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from recon.coils.virtual import compressed
from recon.config.keywords import READ_KEYWORDS, read_options, with_options
from recon.defaults import PIPELINE_OPTIONS, READ_OPTIONS
from recon.errors import ReconError, about, suggest
from recon.files.sources import output_names
from recon.formats import in_memory, opening, search
from recon.formats.in_memory import ArrayLike
from recon.formats.outputs import affine_of
from recon.formats.plausibility import Use
from recon.formats.scans import target_of
from recon.hardware.devices import CPU
from recon.inference.pipeline import check_maps, is_maps_folder, prepare_volume, with_espirit_for
from recon.inference.reconstructor import Reconstructor, acquired_dataset
from recon.masks.sampling import own_sampling
from recon.models.base import needs_of, pipeline_of
from recon.options import NON_CARTESIAN
from recon.physics import Measurement
from recon.physics.encoding.non_cartesian import Trajectory
from recon.provenance import contents
from recon.runtime.logs import heed
from recon.stages.examples import make_example
from recon.structures import Needs, Pipeline, Sample, Volume
from recon.structures.names import ERROR
from recon.weights.loading import Constructor, ModelSource, find_model

OFF_THE_GRID = [name for name, option in READ_OPTIONS.items() if option.scans == NON_CARTESIAN]
Maps = ArrayLike | str | os.PathLike[str] | None
RANDOM_WEIGHTS = "recon_random_weights"  # This attribute of a model is a hash of the weights that it was built with.


def load_model(
    name_or_path: ModelSource,
    checkpoint_type: str = "recon",
    *,
    model_name: str | Constructor | None = None,
    trust: Sequence[str | Constructor] = (),
    **model_args: Any,
) -> nn.Module:
    """A model on the CPU and in eval mode.

    `name_or_path` is one of these:

    - a checkpoint, whose `checkpoint_type` is recon, fastmri or direct;
    - `pretrained`, the best checkpoint that ships, or `pretrained_v1`, that of the first release;
    - a plain state dict, or a file of one, with its model as `model_name`;
    - the name, the import path or the class of a model, which then has random weights. `reconstruct` refuses it until
      it has been trained or given others.

    `model_args` are the model's options, and override a checkpoint's. A checkpoint never imports code, so one of your
    own model needs that model's class or import path as `model_name`, and those of your own heads, sampler or denoiser
    in the list `trust`.
    """
    model, source = find_model(name_or_path, checkpoint_type, model_name, model_args, trust)
    if source is None and list(model.parameters()):
        setattr(model, RANDOM_WEIGHTS, _stamp_of_parameters(model))
    return model


def _stamp_of_parameters(model: nn.Module) -> str:
    return contents.of_weights({name: x for name, x in model.named_parameters() if not x.is_meta})


def _refuse_random_weights(model: nn.Module) -> None:
    if hasattr(model, RANDOM_WEIGHTS) and getattr(model, RANDOM_WEIGHTS) == _stamp_of_parameters(model):
        raise ReconError(
            f"this {type(model).__name__} was loaded by name and still has random weights, so its image would mean "
            'nothing; train it, load a checkpoint or "pretrained", or pass random_weights=True'
        )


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
        return compressed(_prepared(self._volume, pipeline, Needs()), pipeline.compress, pipeline.compression)

    def _stacked(self, part_of_slice: Any) -> Any:
        """Joins a part of each slice, whose last three axes are time, H and W. None if the scan lacks it."""
        with about(self._volume.path):
            parts = [part_of_slice(index) for index in range(self._volume.slices)]
        if parts[0] is None:
            return None
        whole = np.stack(np.broadcast_arrays(*parts))
        return whole.squeeze(-3) if self._volume.frames == 1 else whole

    @property
    def shape(self) -> tuple[int, ...]:
        """That of `kspace`, without reading it."""
        slices, coils, frames, *plane = self._shown.shape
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
        """The slices are so many stacks in a row, one for each repetition, set and echo. The echo changes fastest."""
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
        """What was in doubt when the file was read."""
        return self._shown.origin.warnings

    @cached_property
    def kspace(self) -> np.ndarray:
        """Centred complex64 (slices, coils, H, W), with zeros for what was not acquired."""

        def acquired(index: int) -> np.ndarray:
            data = self._shown.read(index)
            return data.kspace if data.mask is None else np.where(data.mask, data.kspace, 0)

        # Off the grid, the volume's samples are scaled for its plane, which may be larger than the scan's matrix.
        gain = np.sqrt(np.prod(self._stretch), dtype=np.float32)
        return self._stacked(acquired) * gain if self._volume.sampling.shots else self._stacked(acquired)

    @cached_property
    def trajectory(self) -> np.ndarray | None:
        """(slices, shots, samples, 2) in cycles across `crop`, with its delays corrected, if the scan is off the grid.

        `kspace` and `mask` then end in (shots, samples) too.
        """

        def points(index: int) -> np.ndarray | None:
            encoding = self._volume.read(index).encoding
            return (
                encoding.trajectory[0].expand(2, self._volume.frames, -1, -1).numpy()
                if isinstance(encoding, Trajectory)
                else None
            )

        stacked = self._stacked(points) if self._volume.sampling.shots else None
        return None if stacked is None else np.moveaxis(stacked, 1, -1) / self._stretch

    @property
    def _stretch(self) -> np.ndarray:
        return np.divide(self._volume.plane, self._volume.crop, dtype=np.float32)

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
    - For radial and spiral scans there are `trajectory` (a file), `trajectory_units`, `matrix`, `shots_per_frame` and
      `delay_correction`.
    - `reader` is a function for a format of your own, or its import path.
    - `centre_kspace`, `shift_image`, `shift_rows`, `shift_columns`, `remove_spikes` and `voxel_size` mend what a
      warning names. `strict` makes any warning a `ReconError`.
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


def reconstruct(
    kspace: ArrayLike | Scan,
    model: nn.Module,
    mask: ArrayLike | None = None,
    maps: Maps = None,
    *,
    crop: tuple[int, int] | None = None,
    complex: bool = False,
    **options: Any,
) -> Any:
    """The (slices, H, W) image of a `Scan`, or of centred (slices, coils, H, W) k-space, at the scale of the input.

    With frames, k-space is (slices, coils, frames, H, W) and the image (slices, frames, H, W). A tensor in gives a
    tensor on the same device, and anything else gives NumPy. The model runs on its own device, without gradients.

    - `mask`: (W,) or (H, W), where H may be 1. It may have the frames in front, or be shaped like k-space without its
      coils. Without one, the samples that are not zero count as acquired. A scan keeps what both it and the mask hold.
    - `maps`: (slices, coils, H, W), or (slices, sets, coils, H, W), or shaped like `kspace`. For a scan, also
      "calibration", "file" or a folder, as in DATA.MAPS. A scan's stored maps know of all its samples. So under a
      `mask` they are used only if you ask for them, and those of `prepare --espirit` are estimated again.
    - `trajectory`, `matrix`: for radial or spiral k-space (slices, coils, shots, samples), its points
      (shots, samples, 2) in cycles per field of view, and the (H, W) of the image. Component d belongs to image axis d,
      and both arrays may have frames before the shots. `mask` is then (shots,) or (shots, samples).
      `trajectory_units`, `shots_per_frame` and `delay_correction` are as in `read`.
    - `encoding`: a `recon.physics.Encoding` of your own, in place of the FFT. Its tensors have a batch of 1, or one for
      each slice.
    - `crop`: the centre (rows, columns) to keep. A scan's default is the size that its file asks for.
    - `complex`: return the coil-combined complex image, whose phase can be compared between echoes and frames.
    - `options`: `whiten`, `compress`, `compression`, `espirit`, `precision`, `augment`, `strips`, `windows`,
      `adapt_steps` and the other options of the pipeline. Their defaults are those of the model's checkpoint.
      `random_weights=True` runs a model that has not been trained.
    """
    name = "complex" if complex else "image"
    return reconstruct_images(kspace, model, [name], mask, maps, crop=crop, **options)[name]


def reconstruct_images(
    kspace: ArrayLike | Scan,
    model: nn.Module,
    names: Sequence[str],
    mask: ArrayLike | None = None,
    maps: Maps = None,
    *,
    crop: tuple[int, int] | None = None,
    **options: Any,
) -> dict[str, Any]:
    """Like `reconstruct`, for several (slices, H, W) images at once, which it returns by name.

    The `names` are `error`, `complex`, `phase`, `zero_filled`, `mask`, `iterates`, or one of the model's
    `Estimate.extras`. The result also holds the magnitude as `image`, and with `augment=True` the spread of the views
    as `uncertainty`. A model with heads adds `segmentation`, the class of each pixel, and `classification`, the
    (slices, classes) probabilities.

    `error` is the expected root-mean-square error of each pixel, from which `recon.metrics.expected_psnr` follows. For
    a model that gives none, it takes two more reconstructions. `error_factor=X` adds X times it as `error_bound`.
    """
    if not options.pop("random_weights", False):
        _refuse_random_weights(model)
    keep = [names] if isinstance(names, str) else names
    options = {"estimate_error": ERROR in keep or None} | options
    volume, pipeline = _volume_and_pipeline(kspace, model, mask, maps, crop, options)
    heed(volume)
    home = kspace.device if isinstance(kspace, Tensor) else CPU
    reconstructor = Reconstructor(model, pipeline, device=_device_of(model, home), keep=keep, home=home)
    result = reconstructor.as_acquired(volume)
    heed(result.volume, told=volume)
    images = {name: x.squeeze(1) for name, x in result.images.items()}
    if isinstance(kspace, ArrayLike) and kspace.ndim == 5 and volume.frames == 1:
        images = {name: x[:, None] for name, x in images.items()}
    return images if isinstance(kspace, Tensor) else {name: x.numpy() for name, x in images.items()}


def measure(
    kspace: ArrayLike | Scan,
    model: nn.Module | None = None,
    mask: ArrayLike | None = None,
    maps: Maps = None,
    *,
    crop: tuple[int, int] | None = None,
    **options: Any,
) -> Measurement:
    """What a model sees of a `Scan` or of (slices, coils, H, W) k-space: masked, scaled, and with coil maps.

    The slices become the batch of the [batch, coil, time, readout, phase] result. The arguments are those of
    `reconstruct`. A `model` gets the maps that it needs and the scaling that it was trained with, on its own device.
    Without one, there is one set of maps. Gradients flow through to a tensor that is passed in.

        y = recon.measure(kspace, model, mask)
        image = y.unscale(y.crop(model(y).magnitude()))  # [slices, frames, rows, columns]
    """
    model = nn.Module() if model is None else model
    volume, pipeline = _volume_and_pipeline(kspace, model, mask, maps, crop, options)
    heed(volume)
    dataset = acquired_dataset(volume, pipeline, needs_of(model))
    samples = [dataset.evaluation_sample(dataset.volumes[0], index) for index in range(volume.slices)]
    device = _device_of(model, kspace.device if isinstance(kspace, Tensor) else CPU)
    batch = Sample.join(_with_one_layout(samples)).to(device)
    example = make_example(batch, pipeline.for_training(), needs_of(model))
    if not example.finite.all():
        label = samples[int(example.finite.int().argmin())].labels[0]
        raise ReconError(f"{label}: the data holds NaN or infinity")
    return example.y


def _with_one_layout(samples: list[Sample]) -> list[Sample]:
    """An empty slice tells nothing of its sampling, so the slices' masks may differ in shape."""
    masks = torch.broadcast_tensors(*(sample.mask for sample in samples))
    regions = torch.broadcast_tensors(*(sample.calibration_mask for sample in samples))
    return [replace(s, mask=m, calibration_mask=r) for s, m, r in zip(samples, masks, regions, strict=True)]


def _device_of(model: nn.Module, default: torch.device) -> torch.device:
    return next((parameter.device for parameter in model.parameters()), default)


def _volume_and_pipeline(
    data: ArrayLike | Scan,
    model: nn.Module,
    mask: ArrayLike | None,
    maps: Maps,
    crop: tuple[int, int] | None,
    options: dict[str, Any],
) -> tuple[Volume, Pipeline]:
    if not isinstance(model, nn.Module):
        raise ReconError(f"model must be a torch.nn.Module, not a {type(model).__name__}; see recon.load_model")
    if isinstance(data, str | os.PathLike):
        raise ReconError(f"{data}: is a path; open it with recon.read first")
    encoding = options.pop("encoding", None)
    off_grid = {name: options[name] for name in OFF_THE_GRID if options.get(name) is not None}
    options = {name: value for name, value in options.items() if name not in OFF_THE_GRID}
    if off_grid and (isinstance(data, Scan) or "trajectory" not in off_grid):
        raise ReconError(f"{next(iter(off_grid))} is for bare k-space with its trajectory, or for recon.read")
    if isinstance(data, Scan):
        volume = data._volume.with_origin(warnings=())  # `read` has told them.
        options = data._options | options
    elif off_grid:
        trajectory = off_grid.pop("trajectory")
        volume = in_memory.volume_off_grid(data, trajectory, mask, read_options(off_grid), maps is not None)
        mask = None
    else:
        volume = in_memory.volume_of(data)
    is_masked = mask is not None and bool(volume.reader.open_maps) and in_memory.loses_samples(volume, mask)
    if encoding is not None:
        volume = in_memory.with_encoding(volume, encoding)
    if mask is not None:
        volume = in_memory.with_mask(volume, mask)
    if isinstance(maps, str | os.PathLike):
        if not isinstance(data, Scan):
            raise ReconError("bare k-space has no stored maps; give them as an array")
        options = options | {"maps": os.fspath(maps)}
    elif maps is not None:
        volume = in_memory.with_maps(volume, maps)
    if crop is not None:
        volume = volume.with_header(crop=_checked_crop(crop))

    pipeline = with_options(pipeline_of(model), options)
    volume = _prepared(volume, pipeline, needs_of(model), is_masked)
    return volume, with_espirit_for(pipeline, [volume]) if is_masked else pipeline


def _checked_crop(crop: Any) -> tuple[int, int]:
    if np.shape(crop) != (2,) or min(crop) < 1:
        raise ReconError(f"crop must be (rows, columns), not {crop}")
    return int(crop[0]), int(crop[1])


def _prepared(volume: Volume, pipeline: Pipeline, needs: Needs, is_masked: bool = False) -> Volume:
    check_maps(pipeline.maps)
    with about(volume.path or volume.name):
        return prepare_volume(
            volume, pipeline, needs, maps_name=output_names([volume.name])[volume.name], will_be_masked=is_masked
        )
