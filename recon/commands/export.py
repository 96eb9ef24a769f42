"""`recon export`: a model as one small file to share, with its preprocessing and a card, and with no path."""

import argparse
import re
import zipfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from statistics import fmean
from typing import Any

from torch import Tensor, nn

from recon import checkpoint
from recon.api import reconstruct
from recon.builders.overlap import lineage_of
from recon.checkpoint import Checkpoint
from recon.config.node import KEYS, are_simulated, flatten, keeps_acquired
from recon.defaults import has_role
from recon.errors import ReconError, printable
from recon.files.local import atomic
from recon.formats.scans import check_shape
from recon.inference import program
from recon.masks.masking import is_mask_file
from recon.metrics.quality import mean_scores
from recon.models.base import MODELS
from recon.options import Role
from recon.provenance import contents
from recon.provenance.lineage import Lineage
from recon.registry import is_import_path
from recon.results.caveats import OF_VALIDATION_OVERLAP
from recon.results.reporting.markup import NOTICE
from recon.results.reporting.runs import load_run
from recon.results.scores import describe
from recon.runtime.logs import silenced
from recon.version import __version__
from recon.weights.loading import CHECKPOINT_SUFFIXES, bundled_checkpoint, find_model, read_checkpoint

CARD = "card"
PROGRAM = ".pt2"
TOLERANCE = 1e-4
ONE_PLAIN_VIEW: dict[str, Any] = {"shortcuts": [], "augment": False, "strips": 1, "precision": "fp32"}


def main(args: argparse.Namespace) -> None:
    path = Path(args.source).expanduser()
    run = path if path.is_dir() and args.checkpoint_type == "recon" else None
    if args.source in MODELS and not path.exists() and not bundled_checkpoint(args.source):
        raise ReconError(f"{args.source}: has no weights to export; give the OUTPUT_DIR of a run, or a checkpoint")
    source = read_checkpoint(args.source, args.checkpoint_type)
    if not source.model_name:
        raise ReconError(f"{source.origin}: is a plain state dict, which tells neither its model nor its preprocessing")
    if not run and path.parent.name == checkpoint.folder_of(path).name:
        run = path.parent.parent
    lineage = lineage_of(source)
    content = exported(source, lineage)
    earlier = source.content.get(CARD)
    card = earlier if isinstance(earlier, str) else _card(source, content, lineage, run)
    content[CARD] = f"{card}\n{args.note}\n" if args.note else card
    if args.card:
        print(printable(content[CARD]))
        return

    suffix = PROGRAM if args.shape else ".pyth"
    output = (args.output or Path((path.resolve().name if path.is_dir() else path.stem) + suffix)).expanduser()
    _check_output(output, Path(source.origin), args)
    (_write_program if args.shape else _write_weights)(output, content, args)
    print(printable(content[CARD]))
    print(printable(f"{output}: {output.stat().st_size / 1e6:.2f} MB"))


def _write_weights(output: Path, content: dict[str, Any], args: argparse.Namespace) -> None:
    if not _has_outside_code(content):  # It must load. But the user's own code is never imported for that.
        _model_of(content, args)
    checkpoint.save(output, content)


def _model_of(content: dict[str, Any], args: argparse.Namespace) -> nn.Module:
    stored = {"format_version": checkpoint.FORMAT_VERSION, **content}
    return find_model(stored, "recon", args.model_name, {}, args.trust)[0]


def _write_program(output: Path, content: dict[str, Any], args: argparse.Namespace) -> None:
    """The file gets its name only once it has given recon's image, of other data than it was traced with."""
    model, name, shape = _model_of(content, args), content["cfg"]["MODEL"]["MODEL_NAME"], tuple(args.shape)
    program.check_exportable(model, name)
    check_shape((1, *shape))
    use = f"- Use: torch.export.load(FILE).module()(kspace, mask, maps), on k-space and maps of the shape {(1, *shape)}"
    content[CARD] = re.sub("^- Use: .*", use, content[CARD], flags=re.MULTILINE)
    kspace, mask, maps = inputs = program.trial_inputs(shape, seed=1)
    with silenced():
        expected = reconstruct(kspace, model, mask, maps, content="kspace", **ONE_PLAIN_VIEW)
    with atomic(output) as partial:
        program.save(program.traced(model, name, shape), content[CARD], partial)
        difference = float((program.run(partial, inputs) - expected).norm() / expected.norm())
        if not difference <= TOLERANCE:
            raise ReconError(f"{name} cannot become a .pt2 program: its image would differ by {difference:.1e}")
    print(f"The program gives recon's image to {difference:.0e}.")


def _has_outside_code(content: dict[str, Any]) -> bool:
    values = flatten(content["cfg"]["MODEL"]).values()
    return any(isinstance(value, str) and is_import_path(value) for value in values)


def _check_output(output: Path, source: Path, args: argparse.Namespace) -> None:
    is_program = output.suffix.lower() == PROGRAM
    if (output.suffix.lower() not in CHECKPOINT_SUFFIXES and not is_program) or output.is_dir():
        raise ReconError(f"{output}: must be a file whose name ends in .pyth or {PROGRAM}")
    if is_program != bool(args.shape):
        raise ReconError(f"{output}: a {PROGRAM} program is for one --shape COILS H W, and no other file takes one")
    if not output.exists():
        return
    if output.resolve() == source.resolve():
        raise ReconError(f"{output}: is the checkpoint that is to be exported; choose another -o")
    if not _is_an_export(output):
        raise ReconError(f"{output}: exists and is no exported model, so it is never replaced; choose another -o")
    if not args.overwrite:
        raise ReconError(f"{output}: exists; choose another -o, or give --overwrite")


def _is_an_export(path: Path) -> bool:
    with suppress(ReconError, zipfile.BadZipFile):
        if path.suffix.lower() == PROGRAM:
            with zipfile.ZipFile(path) as archive:
                return any(name.endswith(f"/{program.CARD_FILE}") for name in archive.namelist())
        return CARD in checkpoint.load(path).content
    return False


def exported(source: Checkpoint, lineage: Lineage) -> dict[str, Any]:
    """What a checkpoint needs to give the same images."""
    values = flatten(source.config)
    kept = {key: value for key, value in values.items() if has_role(key, Role.TRAVELS)}
    kept["MODEL.KEEP_ACQUIRED"] = keeps_acquired(values)
    config: dict[str, Any] = {}
    for key, value in kept.items():
        *sections, last = key.split(".")
        node = config
        for section in sections:
            node = node.setdefault(section, {})
        node[last] = value
    return {
        "model_state": {name: x.clone() if isinstance(x, Tensor) else x for name, x in source.weights.items()},
        "cfg": config,
        "pipeline": source.pipeline,
        "lineage": lineage.of_scans_alone().record(),
        "calibration": source.calibration.of_scans_alone().record(),
        "device": source.content.get("device", ""),
        "recon_version": __version__,
    }


def _listed(values: Mapping[str, Any]) -> str:
    return ", ".join(f"{key} {value}" for key, value in values.items()) or "the defaults"


def _card(source: Checkpoint, content: dict[str, Any], lineage: Lineage, run: Path | None) -> str:
    """It names no file, folder or set, for those can tell of a patient."""
    kept = flatten(content["cfg"]) | content["pipeline"]
    changed = {key: value for key, value in kept.items() if key in KEYS and value != KEYS[key]}
    changed.pop("MODEL.MODEL_NAME", None)
    count = sum(x.numel() for x in source.weights.values() if isinstance(x, Tensor))
    name_again = f', model_name="{source.model_name}"' if is_import_path(source.model_name) else ""
    lines = [
        f"# {source.model_name}",
        "",
        f"A reconstruction model for accelerated MRI, exported by recon {__version__}. {NOTICE}",
        "",
        f"- Use: recon.load_model(FILE{name_again}), or recon reconstruct SCAN --model FILE",
        f"- Size: {count:,} stored values",
        f"- Options: {_listed(content['cfg']['MODEL'].get('ARGS', {}))}",
        f"- Preprocessing: {_listed(changed)}",
        *_about_training(source),
        *([f"- Warning: {OF_VALIDATION_OVERLAP}"] if lineage.chosen_on.meet(lineage.trained_on) else []),
        *(_about_tests(source, run) if run else []),
    ]
    return "\n".join(lines) + "\n"


def _about_training(source: Checkpoint) -> list[str]:
    if "step" not in source.content:
        return []
    values = KEYS | flatten(source.config)
    mask = "stored" if is_mask_file(values["MASK.TYPE"]) else values["MASK.TYPE"]
    rates = ", ".join(f"{rate:g}x" for rate in values["MASK.ACCELERATIONS"])
    losses = values["SSDU.LOSS_NAMES" if values["SSDU.ENABLE"] else "LOSS.NAMES"]
    is_simulated = are_simulated(values["DATA.TRAIN"] + values["DATA.TRAIN_SUPERVISED"])
    return [
        f"- Training: {source.content['step']:,} steps of {values['TRAIN.BATCH_SIZE']} slices "
        f"{'from the simulator' if is_simulated else 'from files'}, with the loss {' + '.join(losses)} "
        f"and the seed {values['RNG_SEED']}{', from earlier weights' if values['TRAIN.CHECKPOINT_FILE_PATH'] else ''}",
        f"- Masks in training: {mask} at {rates}, unless the data was sampled already",
    ]


def _about_tests(source: Checkpoint, run: Path) -> list[str]:
    """Only those of these very weights."""
    if not any(run.glob("test/*/scores.json")):
        return []
    weights = contents.of_weights(source.weights)
    tests = [each for each in load_run(run).sets.values() if each.details.weights == weights and each.whole.model]
    return [
        f"- Test at {each.details.condition}, on {len(each.whole.model)} volume(s): "
        f"{describe(mean_scores(each.whole.model.values()))}, at an achieved {fmean(each.accelerations.values()):.2f}x"
        + "".join(f". Warning: {caveat.removesuffix('.')}" for caveat in each.caveats)
        for each in tests
    ]
