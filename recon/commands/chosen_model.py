"""The model that the flags of `reconstruct` and `fit` choose, and what its images depend on."""

import argparse
import os
from contextlib import suppress
from pathlib import Path

from recon.config.keywords import with_options
from recon.config.node import KEYS
from recon.defaults import PIPELINE_OPTIONS
from recon.errors import ReconError
from recon.formats import hdf5, opening
from recon.formats.checks.use import Use
from recon.formats.options import ReadOptions
from recon.hardware import devices
from recon.inference.pipeline import check_maps, is_maps_folder, maps_file, prepare_volume
from recon.inference.reconstructor import Reconstructor
from recon.models.base import needs_of, pipeline_of
from recon.options import ADAPT_STEPS
from recon.provenance.stamps import stamp
from recon.structures import Pipeline, Volume
from recon.weights.loading import find_model

# These flags change no image, or name files whose content counts.
NOT_IN_THE_STAMP = ("words", "files", "output", "format", "overwrite", "device", "model", "seq", "trajectory")


def reconstructor_of(args: argparse.Namespace, with_phase: bool) -> tuple[Reconstructor, object]:
    """With what describes its model besides the weights and the flags."""
    device = devices.pick(args.device)
    model_args = {option: value for option, _, value in (setting.partition("=") for setting in args.set)}
    model, source = find_model(args.model, args.checkpoint_type, args.model_name, model_args, args.trust)
    if source is None and list(model.parameters()):
        raise ReconError(f"--model {args.model}: needs trained weights; give the path of a checkpoint instead")

    options = {name: getattr(args, name) for name in PIPELINE_OPTIONS}
    if args.adapt and args.adapt_steps is None:
        options["adapt_steps"] = ADAPT_STEPS
    pipeline = with_options(pipeline_of(model), options)
    check_maps(pipeline.maps)
    keep = ["complex"] if with_phase else []
    reconstructor = Reconstructor(model.to(device), pipeline, device, seed=KEYS["RNG_SEED"], keep=keep)
    return reconstructor, source.config.get("MODEL") if source else args.model


def stamp_of_command(
    args: argparse.Namespace, options: ReadOptions, reconstructor: Reconstructor, architecture: object
) -> str:
    """Of all that the images of a batch depend on, besides their own scans and maps."""
    flags = {flag: str(value) for flag, value in vars(args).items() if flag not in NOT_IN_THE_STAMP}
    pipeline = {**vars(reconstructor.pipeline), "inherited": sorted(reconstructor.pipeline.inherited)}
    return stamp(
        options={**flags, "pipeline": pipeline, "architecture": architecture},
        files=[Path(value) for setting in args.set if os.path.isfile(value := setting.partition("=")[2])],
        model=reconstructor.model,
        definitions=options.definitions,
    )


def stamp_of_scan(command: str, path: Path, name: str, options: ReadOptions, maps: list[Path]) -> str:
    """`command` is the stamp of the command."""
    inputs = opening.files_read_for(path, options) + maps
    return stamp({"command": command, "name": name}, inputs)


def maps_files(name: str, pipeline: Pipeline) -> list[Path]:
    with suppress(ReconError):  # A missing file is reported in its scan's turn.
        return list(hdf5.files_of(maps_file(pipeline.maps, name))) if is_maps_folder(pipeline.maps) else []
    return []


def opened_for(reconstructor: Reconstructor, path: Path, name: str, options: ReadOptions, maps_name: str) -> Volume:
    pipeline = reconstructor.pipeline
    volume, _ = opening.open_scan(path, name, options, Use(has_maps=is_maps_folder(pipeline.maps)))
    return prepare_volume(volume, pipeline, needs_of(reconstructor.model), maps_name)
