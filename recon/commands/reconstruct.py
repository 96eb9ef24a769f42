"""The `reconstruct` tool: from the files of a scanner to images, with no config."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from recon import distributed
from recon.adaptation import adapt
from recon.api import load_model
from recon.coils.virtual import CoilOptions
from recon.commands.options import (
    SOURCE,
    Parser,
    add_array_options,
    add_coil_options,
    array_options,
    at_least,
    coil_options,
    for_each,
)
from recon.defaults import CHOICES
from recon.errors import ReconError
from recon.files import storage
from recon.files.sources import find_all, output_stems
from recon.formats import opening, outputs
from recon.formats.arrays import ArrayOptions
from recon.inference import Reconstructor
from recon.models import MODELS
from recon.models.pretrained import PRETRAINED
from recon.registry import canonical

DEFAULT_FORMATS = ("h5", "png")


def _destinations(files: dict[str, Path], output: Path, kinds: Sequence[str]) -> dict[str, dict[str, Path]]:
    """For each input, the file of each format. An `output` with the suffix of a format is itself that file."""
    named = next((kind for kind in outputs.FORMATS if output.name.lower().endswith(f".{kind}")), None)
    if named and not output.is_dir():
        if len(files) > 1 or set(kinds) - {named}:
            raise ReconError(f"{output}: is one file, but there are several to write; give a folder")
        return {name: {named: output} for name in files}
    stems = output_stems(files)
    return {name: {kind: output / f"{stems[name]}.{kind}" for kind in kinds or DEFAULT_FORMATS} for name in files}


def _check_destinations(inputs: Sequence[Path], paths: Sequence[Path], overwrite: bool) -> None:
    def with_headers(files: Sequence[Path]) -> list[Path]:
        return [*files, *(f.with_suffix(s) for f in files if f.suffix in (".cfl", ".hdr") for s in (".cfl", ".hdr"))]

    def identity(path: Path) -> tuple[int, int]:  # the same under any link or letter case
        return path.stat().st_dev, path.stat().st_ino

    protected = {identity(path) for path in with_headers(inputs) if path.exists()}
    existing = [path for path in with_headers(paths) if path.exists()]
    for path in existing:
        if identity(path) in protected:
            raise ReconError(f"{path}: is an input, and is never overwritten; choose another --output")
    if existing and not overwrite:
        raise ReconError(f"{existing[0]}: exists already; choose another --output, or pass --overwrite")


def reconstruct_files(
    sources: Sequence[str],
    reconstructor: Reconstructor,
    output: Path,
    kinds: Sequence[str],
    arrays: ArrayOptions,
    coils: CoilOptions,
    crop: bool,
    overwrite: bool,
    adapt_steps: int = 0,
) -> None:
    """Uses all that each file acquired. A bad file does not stop the others."""
    files = find_all(sources, opening.suffixes(arrays))
    destinations = _destinations(files, output, kinds)
    _check_destinations(list(files.values()), [p for paths in destinations.values() for p in paths.values()], overwrite)

    def reconstruct(name: str, path: Path) -> str:
        volume = coils.apply(opening.open_aloud(path, name, arrays))
        fitted, step = adapt(reconstructor, volume, adapt_steps) if adapt_steps else (reconstructor, 0)
        result = fitted.as_acquired(volume if crop else replace(volume, crop=volume.plane))
        for kind, destination in destinations[name].items():
            outputs.write(
                destination, kind, result.image.numpy(), volume, volume.acceleration or round(result.acceleration, 2)
            )
        note = f", adapted for {step} steps" if adapt_steps else ""
        return f"{path} ({result.acceleration:.2f}x{note}) -> {', '.join(map(str, destinations[name].values()))}"

    for_each(files, reconstruct)


def main(words: Sequence[str]) -> None:
    parser = Parser("recon reconstruct", description="Reconstruct scans. For research, not for clinical use.")
    parser.add_argument("files", nargs="+", metavar="FILE", help=SOURCE)
    parser.add_argument(
        "-o", "--output", type=Path, default="reconstructions", help="a folder, or a file such as x.nii"
    )
    parser.add_argument(
        "-f", "--format", action="append", type=str.lower, choices=outputs.FORMATS, help="default: h5, png"
    )
    parser.add_argument(
        "-m", "--model", help="a checkpoint, or pretrained (the default), l1_wavelet, tv, cg_sense, grappa, zero_filled"
    )
    parser.add_argument("--set", action="append", default=[], metavar="OPTION=VALUE", help="an option of the model")
    parser.add_argument("--adapt", action="store_true", help="first fit the model to each scan, by self-supervision")
    parser.add_argument("--adapt-steps", type=at_least(1, int), metavar="N", help="for at most N steps; default: 100")
    parser.add_argument("--checkpoint-type", type=str.lower, choices=CHOICES["CHECKPOINT_TYPE"], default="recon")
    parser.add_argument("--model-name", help="the import path of your own model, for its checkpoint")
    parser.add_argument("--device", type=str.lower, choices=CHOICES["DEVICE"], default="auto")
    parser.add_argument("--no-crop", action="store_true", help="keep the image beyond the size that the file asks for")
    parser.add_argument("--overwrite", action="store_true", help="replace earlier outputs, but never an input")
    add_array_options(parser)
    add_coil_options(parser)
    args = parser.parse_intermixed_args(words)
    name, device = args.model or PRETRAINED, distributed.pick_device(args.device)
    options = {key: value for key, _, value in (setting.partition("=") for setting in args.set)}
    model = load_model(name, args.checkpoint_type, model_name=args.model_name, **options)
    is_name = canonical(name) in MODELS.entries or not (storage.is_remote(name) or Path(name).expanduser().is_file())
    if is_name and canonical(name) != PRETRAINED and list(model.parameters()):
        raise ReconError(f"--model {name}: needs trained weights; give the path of a checkpoint instead")
    reconstructor, arrays, coils = Reconstructor(model.to(device), device), array_options(args), coil_options(args)
    steps = args.adapt_steps or 100 * args.adapt
    reconstruct_files(
        args.files,
        reconstructor,
        args.output,
        args.format or [],
        arrays,
        coils,
        not args.no_crop,
        args.overwrite,
        steps,
    )
