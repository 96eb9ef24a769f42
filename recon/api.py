"""The library's entry points: load a model and reconstruct, with no config."""

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from recon.config.keywords import read_options, with_options
from recon.defaults import READ_OPTIONS
from recon.errors import ReconError
from recon.formats import in_memory
from recon.formats.in_memory import ArrayLike
from recon.hardware.devices import CPU
from recon.inference.pipeline import with_espirit_for
from recon.inference.reconstructor import Reconstructor, acquired_dataset
from recon.models.base import needs_of, pipeline_of
from recon.options import NON_CARTESIAN
from recon.physics import Measurement
from recon.provenance import contents
from recon.runtime.logs import heed
from recon.scan import Scan, prepared
from recon.stages.examples import make_example
from recon.structures import Pipeline, Sample, Volume
from recon.structures.names import ERROR
from recon.weights.loading import Constructor, ModelSource, find_model

FOR_SHOTS = [name for name, option in READ_OPTIONS.items() if option.scans == NON_CARTESIAN]
CHECKING = ["content", "shift_image", *(name for name, option in READ_OPTIONS.items() if option.is_switch)]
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

    - a checkpoint, whose `checkpoint_type` is recon, fastmri or direct; or a run's folder, for its best or last one;
    - `pretrained`, the best that ships for slices and for series, or `pretrained_v1`, `_v2` or `_series`;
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
      With three components, `matrix` is (D, H, W), `kspace` has one slice, and the image has the shape `matrix`.
      `trajectory_units`, `shots_per_frame` and `delay_correction` are as in `read`.
    - `encoding`: a `recon.physics.Encoding` of your own, in place of the FFT. Its tensors have a batch of 1, or one for
      each slice.
    - `crop`: the centre (rows, columns) to keep. A scan's default is the size that its file asks for.
    - `complex`: return the coil-combined complex image, whose phase can be compared between echoes and frames.
    - `options`: `whiten`, `compress`, `compression`, `espirit`, `joint`, `precision`, `augment`, `strips`,
      `adapt_steps` and the other options of the pipeline. Their defaults are those of the model's checkpoint.
      `random_weights=True` runs a model that has not been trained.

    Bare k-space is checked, mended or refused as a file is, and takes `content="kspace"` and the mends of `read`.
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

    The `names` are `complex`, `phase`, `zero_filled`, `mask`, `iterates`, one of the model's `Estimate.extras`, or one
    of those below. The result also holds the magnitude as `image`, and with `augment=True` the spread of the views
    as `uncertainty`. A model with heads adds `segmentation`, the class of each pixel, and `classification`, the
    (slices, classes) probabilities.

    - `error` is the expected root-mean-square error of each pixel, from which `recon.metrics.expected_psnr` follows.
      For a model that gives no calibrated one, it takes two more reconstructions. `error_factor=X` adds X times it as
      `error_bound`.
    - `contrast_kept` is the share of its contrast that a disc 5 pixels across would keep at each place, and
      `contrast_kept_N` that of one of N pixels. Each takes five more reconstructions.
    - `noise` is the standard deviation of each pixel that the scan's noise causes. `g_factor` and `snr` come with it.
      They take 16 more reconstructions, or as many as `replicas`.
    """
    if not options.pop("random_weights", False):
        _refuse_random_weights(model)
    keep = [names] if isinstance(names, str) else names
    options = {"estimate_error": ERROR in keep or None} | options
    volume, pipeline = _volume_and_pipeline(kspace, model, mask, maps, crop, options, is_checked=True)
    heed(volume)
    home = kspace.device if isinstance(kspace, Tensor) else CPU
    reconstructor = Reconstructor(model, pipeline, device=_device_of(model, home), keep=keep, home=home)
    result = reconstructor.as_acquired(volume)
    heed(result.volume, told=volume)
    images = {name: x.squeeze(1) for name, x in result.images.items()}
    if isinstance(kspace, ArrayLike) and kspace.ndim == 5 and result.volume.frames == 1:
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
    Without one, there is one set of maps. Gradients flow through to a tensor that is passed in. Bare k-space is taken
    as it is, without a check.

        y = recon.measure(kspace, model, mask)
        image = y.unscale(y.crop(model(y).magnitude()))  # [slices, frames, rows, columns]
    """
    model = nn.Module() if model is None else model
    volume, pipeline = _volume_and_pipeline(kspace, model, mask, maps, crop, options, is_checked=False)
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
    is_checked: bool,
) -> tuple[Volume, Pipeline]:
    if not isinstance(model, nn.Module):
        raise ReconError(f"model must be a torch.nn.Module, not a {type(model).__name__}; see recon.load_model")
    if isinstance(data, str | os.PathLike):
        raise ReconError(f"{data}: is a path; open it with recon.read first")
    encoding = options.pop("encoding", None)
    non_cartesian = {name: options[name] for name in FOR_SHOTS if options.get(name) is not None}
    options = {name: value for name, value in options.items() if name not in FOR_SHOTS}
    checking = {name: options.pop(name) for name in CHECKING if name in options}
    if checking and (isinstance(data, Scan) or not (is_checked or non_cartesian)):
        raise ReconError(f"{next(iter(checking))} is for recon.read, or for recon.reconstruct of bare k-space")
    if non_cartesian and (isinstance(data, Scan) or "trajectory" not in non_cartesian):
        raise ReconError(f"{next(iter(non_cartesian))} is for bare k-space with its trajectory, or for recon.read")
    if isinstance(data, Scan):
        volume = data._volume.with_origin(warnings=(), mended=())  # `read` has told them.
        options = data._options | options
    elif non_cartesian:
        trajectory = non_cartesian.pop("trajectory")
        volume = in_memory.volume_non_cartesian(
            data, trajectory, mask, read_options(non_cartesian | checking), maps is not None
        )
        mask = None
    else:
        volume = in_memory.volume_of(data)
    is_masked = mask is not None and bool(volume.reader.open_maps) and in_memory.loses_samples(volume, mask)
    if encoding is not None:
        volume = in_memory.with_encoding(volume, encoding)
    if mask is not None:
        volume = in_memory.with_mask(volume, mask)
    if is_checked and not isinstance(data, Scan) and not non_cartesian and encoding is None:
        volume = in_memory.checked(volume, read_options(checking), has_maps=maps is not None)
    if isinstance(maps, str | os.PathLike):
        if not isinstance(data, Scan):
            raise ReconError("bare k-space has no stored maps; give them as an array")
        options = options | {"maps": os.fspath(maps)}
    elif maps is not None:
        volume = in_memory.with_maps(volume, maps)
    if crop is not None:
        volume = volume.with_header(crop=_checked_crop(crop))

    pipeline = with_options(pipeline_of(model), options)
    volume = prepared(volume, pipeline, needs_of(model), is_masked)
    return volume, with_espirit_for(pipeline, [volume]) if is_masked else pipeline


def _checked_crop(crop: Any) -> tuple[int, int]:
    if np.shape(crop) != (2,) or min(crop) < 1:
        raise ReconError(f"crop must be (rows, columns), not {crop}")
    return int(crop[0]), int(crop[1])
