"""`recon reconstruct`: from the files of a scanner to images, with no config."""

import argparse
import math
import os
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from recon import distributed
from recon.builders import staleness
from recon.builders.components import with_options
from recon.commands.batch import Files, heed, on_all_ranks, read_options, share_out, slices_of
from recon.commands.journal import Note
from recon.config.node import KEYS
from recon.errors import ReconError
from recon.files import watch
from recon.files.local import remove_partial_files
from recon.files.sources import output_names, output_stems
from recon.formats import opening, outputs
from recon.formats.options import ReadOptions
from recon.formats.plausibility import examined
from recon.inference.pipeline import check_maps, is_maps_folder, prepare_volume
from recon.inference.reconstructor import Reconstructor
from recon.metrics.expected import expected_psnr_of, of_poor_quality
from recon.models.base import needs_of, pipeline_of
from recon.options import ADAPT_STEPS, IMAGE_FORMATS
from recon.runtime.digests import digest
from recon.runtime.logs import say
from recon.runtime.team import Team
from recon.structures import Pipeline, Reconstruction, Volume
from recon.structures.names import CLASSIFICATION, SEGMENTATION
from recon.version import __version__
from recon.weights.loading import find_model

DEFAULT_FORMATS = ("h5", "png")
OF_THE_BATCH = ("words", "files", "overwrite", "device")  # These flags may change when it goes on.
PIPELINE_FLAGS = (
    *("whiten", "compress", "compression", "maps", "espirit", "precision", "augment", "strips", "windows"),
    *("estimate_error", "error_factor", "remove_oversampling"),
)


@dataclass(frozen=True)
class Task:
    """What is to become of one input."""

    destinations: dict[str, Path]  # by format
    note: Note
    maps_name: str


def main(args: argparse.Namespace) -> None:
    """Uses all that each file acquired. A bad file does not stop the others."""
    reconstructor = _reconstructor(args)
    options = read_options(args)
    with on_all_ranks(reconstructor.device):
        files = opening.find_scans(args.files, options)
        tasks = distributed.on_main(lambda: _tasks(files, args, reconstructor))
        remaining = distributed.on_main(lambda: _remaining(files, tasks, args.overwrite))

        def reconstruct(name: str, path: Path, team: Team) -> str:
            task = tasks[name]
            volume = _prepared(opening.open_volume(path, name, options), task, options, reconstructor)
            heed(volume, args.strict)
            volume = replace(volume, crop=volume.plane) if args.no_crop else volume
            result = replace(reconstructor, team=team).as_acquired(volume)
            if not team.leads:
                return ""
            heed(replace(volume, warnings=tuple(of_poor_quality(result))), args.strict)
            _write(task, result)
            remarks = ", ".join(_remarks(result, reconstructor.pipeline))
            return f"{path} ({remarks}) -> {', '.join(map(str, task.note.outputs))}"

        share_out(remaining, reconstruct, partial(slices_of, options=options))
        for task in tasks.values() if distributed.is_main() else ():
            task.note.remove()


def _prepared(volume: Volume, task: Task, options: ReadOptions, reconstructor: Reconstructor) -> Volume:
    pipeline = reconstructor.pipeline
    volume = examined(volume, options, has_maps=is_maps_folder(pipeline.maps))
    volume = prepare_volume(volume, pipeline, needs_of(reconstructor.model), task.maps_name)
    return outputs.with_their_warnings(volume, task.destinations)


def _write(task: Task, result: Reconstruction) -> None:
    task.note.begin_writing()
    for kind, destination in task.destinations.items():
        outputs.write(destination, kind, result)
    task.note.finish()


def _remarks(result: Reconstruction, pipeline: Pipeline) -> list[str]:
    volume = result.volume
    remarks = [f"{result.acceleration:.2f}x"]
    if volume.off_grid:
        remarks.append(volume.off_grid)
    if volume.inferred_axes:
        remarks.append(f"axes {volume.inferred_axes}")
    if volume.read_maps:
        remarks.append("stored maps")
    if pipeline.adapt_steps:
        remarks.append(f"adapted for {result.adapted_steps} steps")
    psnr = expected_psnr_of(result)
    if psnr is not None and math.isfinite(psnr):  # A fully sampled scan has no error.
        remarks.append(f"expected PSNR {psnr:.1f} dB")
    if CLASSIFICATION in result.classes:
        highest = result.images[CLASSIFICATION].mean(1).amax(0).tolist()
        remarks += [
            f"{name} up to {chance:.0%}" for name, chance in zip(result.classes[CLASSIFICATION], highest, strict=True)
        ][1:]
    return remarks


def _reconstructor(args: argparse.Namespace) -> Reconstructor:
    device = distributed.pick_device(args.device)
    model_args = {option: value for option, _, value in (setting.partition("=") for setting in args.set)}
    model, source = find_model(args.model, args.checkpoint_type, args.model_name, model_args, args.trust)
    if source is None and list(model.parameters()):
        raise ReconError(f"--model {args.model}: needs trained weights; give the path of a checkpoint instead")

    options = {flag: getattr(args, flag) for flag in PIPELINE_FLAGS}
    if args.adapt or args.adapt_steps:
        options["adapt_steps"] = args.adapt_steps or ADAPT_STEPS
    pipeline = with_options(pipeline_of(model), options)
    check_maps(pipeline.maps)
    keep = ["complex"] if args.complex else []
    return Reconstructor(model.to(device), pipeline, device, seed=KEYS["RNG_SEED"], keep=keep)


def _destinations(files: dict[str, Path], output: Path, kinds: Sequence[str]) -> dict[str, dict[str, Path]]:
    """For each input, the file of each format. An `output` with the suffix of a format is itself that file."""
    named_kind = next((kind for kind in IMAGE_FORMATS if output.name.lower().endswith(f".{kind}")), None)
    if named_kind and (named_kind == "dcm" or not output.is_dir()):  # DICOM's is a folder of files.
        if len(files) > 1 or set(kinds) - {named_kind}:
            raise ReconError(f"{output}: is one file, but there are several to write; give a folder")
        return {name: {named_kind: output} for name in files}
    stems = output_stems(files)
    kinds = kinds or DEFAULT_FORMATS
    return {name: {kind: outputs.destination(output, stems[name], kind) for kind in kinds} for name in files}


def _existing(paths: Iterable[Path]) -> list[Path]:
    """Those that exist, with both files of each of BART's pairs."""
    found = []
    for path in paths:
        is_bart = path.suffix in (".cfl", ".hdr")
        found += [path.with_suffix(".cfl"), path.with_suffix(".hdr")] if is_bart else [path]
    return [path for path in found if os.path.exists(path)]


def _identity(path: Path) -> tuple[int, int]:
    """It is the same under any link or letter case."""
    status = path.stat()
    return status.st_dev, status.st_ino


def _tasks(files: Files, args: argparse.Namespace, reconstructor: Reconstructor) -> dict[str, Task]:
    is_segmented = SEGMENTATION in needs_of(reconstructor.model).classes
    maps_names = output_names(files)
    command = _stamp(args, reconstructor)
    tasks = {}
    for name, kinds in _destinations(files, args.output, args.format).items():
        written = [
            path for kind, first in kinds.items() for path in outputs.paths_of(first, kind, args.complex, is_segmented)
        ]
        note = Note.of(written[0].parent, command, _existing([files[name]]), written)
        tasks[name] = Task(destinations=kinds, note=note, maps_name=maps_names[name])
    return tasks


def _stamp(args: argparse.Namespace, reconstructor: Reconstructor) -> str:
    """Of all that the images of a batch depend on, besides their own scans."""
    flags = {flag: str(value) for flag, value in vars(args).items() if flag not in OF_THE_BATCH}
    given = [Path(path) for path in (args.maps, args.seq, args.trajectory) if path]
    further = [*given, *sorted(path for folder in given for path in folder.rglob("*"))]
    return digest(flags, watch.stamps(further), staleness.of_weights(reconstructor.model.state_dict()), __version__)


def _remaining(files: Files, tasks: dict[str, Task], overwrite: bool) -> Files:
    """Refuses to replace anything, except what the same command had begun to write."""
    destinations = [path for task in tasks.values() for path in task.note.outputs]
    if twice := [path for path, count in Counter(destinations).items() if count > 1]:
        raise ReconError(f"{twice[0]}: would be written for two inputs; rename one")
    protected = set(map(_identity, _existing(files.values())))
    for path in _existing(destinations):
        if _identity(path) in protected:
            raise ReconError(f"{path}: is an input, and is never overwritten; choose another --output")
    if overwrite:
        return files

    remaining = {name: path for name, path in files.items() if not tasks[name].note.is_done}
    notes = [tasks[name].note for name in remaining]
    if existing := _existing(path for note in notes if not note.is_writing for path in note.outputs):
        raise ReconError(f"{existing[0]}: exists already; choose another --output, or pass --overwrite")
    for folder in {note.outputs[0].parent for note in notes if note.is_writing}:
        remove_partial_files(folder, below=False)
    if len(remaining) < len(files):
        say(f"Going on with an unfinished batch: {len(files) - len(remaining)} of {len(files)} files are done")
    return remaining
