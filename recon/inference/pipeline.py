"""Puts a Pipeline to work: on a volume before its slices are read, and on each batch around the model."""

import pickle
import random
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from recon.coils.virtual import whitened
from recon.errors import ReconError, about
from recon.files import storage
from recon.formats import fastmri
from recon.hardware import devices
from recon.losses.criterion import checked
from recon.models.base import needs_of
from recon.models.extended import check_outputs, sampler_of
from recon.models.wrapper import innermost
from recon.stages.examples import make_example
from recon.stages.learned_masks import with_learned_mask
from recon.structures import Estimate, Example, Needs, Pipeline, Sample, Volume

HALF_TYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}


def is_maps_folder(maps: str) -> bool:
    return maps.lower() not in ("", "calibration", "file")


def check_maps(maps: str) -> None:
    if is_maps_folder(maps) and not storage.is_folder(maps):
        raise ReconError(f"{maps} is neither calibration, file nor a folder")


def fetch_maps(maps: str, names: Iterable[str]) -> None:
    """Fetches a remote folder of maps to this node, whichever rank checks them. That rank reports a missing file."""
    for name in names if storage.is_remote(maps) else ():
        with suppress(ReconError):
            maps_file(maps, name)


def maps_file(folder: str, name: str) -> Path:
    return storage.local(f"{folder.rstrip('/')}/{name}")


def prepare_volume(
    volume: Volume, pipeline: Pipeline, needs: Needs, maps_name: str = "", will_be_masked: bool = False
) -> Volume:
    """The volume with the stored maps and the whitening that the pipeline asks for.

    `maps_name` is its file in a folder of maps. Where it lacks what a checkpoint was trained with, it gets a warning.
    """
    if will_be_masked and not _may_keep_its_maps(volume, pipeline):
        volume = volume.with_reader(open_maps=None)
        pipeline = replace(pipeline, maps="calibration") if volume.header.preparation.espirit else pipeline
    if volume.reader.maps is None and needs.input != "kspace":
        volume = _with_stored_maps(volume, pipeline, maps_name)
    if not pipeline.whiten:
        return volume
    if "whiten" in pipeline.inherited and volume.header.noise is None and not volume.header.preparation.whiten:
        return volume.with_warning("has no noise scan to whiten with, but the model was trained on whitened scans")
    return whitened(volume)


def _may_keep_its_maps(volume: Volume, pipeline: Pipeline) -> bool:
    """Stored maps know of the samples that a mask takes away. Only a user who asks for a benchmark's own gets them."""
    is_asked = pipeline.maps and "maps" not in pipeline.inherited
    return is_maps_folder(pipeline.maps) or bool(is_asked and not volume.header.preparation.espirit)


def with_espirit_for(pipeline: Pipeline, volumes: Iterable[Volume]) -> Pipeline:
    """The ESPIRiT maps that `prepare` stored are made again under a mask, from the samples that it leaves."""
    if pipeline.espirit or pipeline.maps.lower() not in ("", "file"):
        return pipeline
    sets = (volume.header.preparation.espirit for volume in volumes if volume.reader.maps is None)
    return replace(pipeline, espirit=max(sets, default=0))


def _with_stored_maps(volume: Volume, pipeline: Pipeline, maps_name: str) -> Volume:
    choice = pipeline.maps.lower()
    if choice == "calibration":
        return volume
    if choice and "maps" not in pipeline.inherited:
        return _with_required_maps(volume, pipeline.maps, maps_name)
    if volume.reader.open_maps:
        try:
            return _with_required_maps(volume, "file", maps_name)
        except ReconError as error:
            return volume.with_warning(f"its coil maps are estimated, for its stored ones do not fit: {error}")
    # The maps that `prepare` stores can be made again. A single coil has nothing to get wrong.
    if choice and not pipeline.espirit and volume.coils > 1:
        return volume.with_warning(
            "stores no coil maps that can be used, but the model was trained on stored ones; "
            "estimated maps take their place, "
            "unless you give some with --maps or DATA.MAPS"
        )
    return volume


def _with_required_maps(volume: Volume, choice: str, maps_name: str) -> Volume:
    if volume.path is None:  # A simulated volume has no file.
        return volume
    if not is_maps_folder(choice):
        if volume.reader.open_maps is None:
            raise ReconError(f"stores no coil maps, as a dataset {' or '.join(fastmri.MAP_NAMES)}")
        return volume.with_reader(maps=volume.reader.open_maps())
    path = maps_file(choice, maps_name)
    with about(path):
        if not path.is_file():
            raise ReconError(f"no such file, but it should hold the coil maps of {volume.name}")
        volume = fastmri.with_maps(volume, path)
    return volume.with_header(preparation=replace(volume.header.preparation, espirit=0))


def predict(
    model: nn.Module, sample: Sample, pipeline: Pipeline, with_kspace: bool = False
) -> tuple[Example, Estimate]:
    """Makes the model's input and runs it. `with_kspace` keeps the full k-space in the example, for a loss."""
    example = example_for(model, sample, pipeline, with_kspace)
    return example, estimate_of(model, example, pipeline)


def example_for(model: nn.Module, sample: Sample, pipeline: Pipeline, with_kspace: bool) -> Example:
    return make_example(with_learned_mask(sample, sampler_of(model)), pipeline, needs_of(model), with_kspace)


def estimate_of(model: nn.Module, example: Example, pipeline: Pipeline) -> Estimate:
    y = example.y
    with autocast(y.kspace.device, pipeline):
        estimate = model(y)
    _check_estimate(estimate, (*y.kspace.shape[:2], y.frames, *y.image_shape), type(innermost(model)).__name__)
    check_outputs(estimate, y, needs_of(model).classes)
    return example.restore(y, estimate) if example.restore else estimate


def own_objective(model: Any, sample: Sample, pipeline: Pipeline) -> tuple[Example, Tensor]:
    """In place of `predict` and a criterion, for a model that knows its own loss [batch]."""
    example = make_example(sample, pipeline, needs_of(model), with_kspace=True)
    with autocast(sample.kspace.device, pipeline), about(f"{type(model).__name__}.objective"):
        return example, checked(model.objective(example), "batch", example.finite.shape).float()


def autocast(device: torch.device, pipeline: Pipeline) -> AbstractContextManager[object]:
    half_type = HALF_TYPES.get(pipeline.precision_on(device))
    return torch.autocast(device.type, half_type) if half_type else nullcontext()


def _check_estimate(estimate: object, shape: tuple[int, ...], model_name: str) -> None:
    if not isinstance(estimate, Estimate) or not isinstance(estimate.iterates, tuple | list) or not estimate.iterates:
        raise ReconError(f"{model_name}.forward must return Estimate((image, ...))")
    found = tuple(estimate.iterates[-1].shape)
    if found[2:] != shape[2:] or found[0] != shape[0]:
        raise ReconError(f"{model_name} returned an image of shape {found}; expected {(shape[0], 1, *shape[2:])}")


def overflow_hint(precision: str) -> str:
    return "; fp16 overflows above 65,504, so try the precision bf16" if precision == "fp16" else ""


def non_finite(label: str, data_is_finite: bool, what: str, precision: str = "fp32") -> ReconError:
    if data_is_finite:
        return ReconError(f"{label}: {what} is not finite, though the data is{overflow_hint(precision)}")
    return ReconError(
        f"{label}: the data holds NaN or infinity, or is too faint or too strong for float32; "
        "repair the file or leave it out"
    )


def seed_everything(seed: int) -> None:
    """For dropout, and whatever else a model draws."""
    torch.manual_seed(seed)
    np.random.seed(seed)
    random.seed(seed)


def random_state(device: torch.device) -> tuple[object, ...]:
    """It differs once anything has drawn from a generator that `seed_everything` seeds."""
    states = devices.generator_states(device)
    return *(state.numpy().tobytes() for state in states), pickle.dumps(np.random.get_state()), random.getstate()
