"""The command line of each tool but training."""

import argparse
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NoReturn

from recon import distributed, outputs, storage
from recon import prepare as preparation
from recon.api import load_model
from recon.checking import check_files
from recon.config_limits import CHOICES
from recon.errors import ReconError
from recon.format_arrays import AXES, ArrayOptions, parse_axes
from recon.inference import Reconstructor
from recon.models import MODELS
from recon.models.pretrained import PRETRAINED
from recon.protocols import PROTOCOLS
from recon.reconstruction import reconstruct_files
from recon.registry import canonical
from recon.report import write_report
from recon.scoring import score_files
from recon.virtual_coils import CoilOptions

SOURCE = "a file, a folder or a text list of files"


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ReconError(f"{message}; see --help")


def _at_least(low: float, kind: type) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not low <= kind(text) < 10**4:
            raise argparse.ArgumentTypeError(f"must be from {low} to 9999, not {text}")
        return kind(text)

    return number


def _add_array_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--reader", default="", help="the import path of a reader for a format of your own")
    group = parser.add_argument_group("plain arrays (.npy, .npz, .mat, .h5 without a header)")
    group.add_argument("--variable", default="", help="the variable or dataset that holds the data")
    group.add_argument(
        "--axes", default="", help=f"its axes in order, such as readout,phase,coil; from {', '.join(AXES)}"
    )
    group.add_argument(
        "--content", type=str.lower, choices=CHOICES["CONTENT"], default="auto", help="k-space or coil images"
    )


def _array_options(args: argparse.Namespace) -> ArrayOptions:
    parse_axes(args.axes)
    return ArrayOptions(args.variable, args.axes, args.content, args.reader)


def _add_coil_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("coils")
    group.add_argument("--whiten", action="store_true", help="decorrelate the noise, by the file's noise scan")
    group.add_argument("--compress", type=_at_least(1, int), metavar="COILS", help="compress to so many coils")
    group.add_argument("--compression", type=str.lower, choices=("svd", "geometric"), help="default: svd")


def _coil_options(args: argparse.Namespace) -> CoilOptions:
    if args.compression and not args.compress:
        raise ReconError("--compression needs --compress COILS")
    return CoilOptions(args.whiten, args.compress, args.compression or "svd")


def reconstruct(words: Sequence[str]) -> None:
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
    parser.add_argument("--adapt-steps", type=_at_least(1, int), metavar="N", help="for at most N steps; default: 100")
    parser.add_argument("--checkpoint-type", type=str.lower, choices=CHOICES["CHECKPOINT_TYPE"], default="recon")
    parser.add_argument("--model-name", help="the import path of your own model, for its checkpoint")
    parser.add_argument("--device", type=str.lower, choices=CHOICES["DEVICE"], default="auto")
    parser.add_argument("--no-crop", action="store_true", help="keep the image beyond the size that the file asks for")
    parser.add_argument("--overwrite", action="store_true", help="replace earlier outputs, but never an input")
    _add_array_options(parser)
    _add_coil_options(parser)
    args = parser.parse_intermixed_args(words)
    name, device = args.model or PRETRAINED, distributed.pick_device(args.device)
    options = {key: value for key, _, value in (setting.partition("=") for setting in args.set)}
    model = load_model(name, args.checkpoint_type, model_name=args.model_name, **options)
    is_name = canonical(name) in MODELS.entries or not (storage.is_remote(name) or Path(name).expanduser().is_file())
    if is_name and canonical(name) != PRETRAINED and list(model.parameters()):
        raise ReconError(f"--model {name}: needs trained weights; give the path of a checkpoint instead")
    reconstructor, arrays, coils = Reconstructor(model.to(device), device), _array_options(args), _coil_options(args)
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


def check(words: Sequence[str]) -> None:
    parser = Parser("recon check", description="Describe scans, and find their faults.")
    parser.add_argument("paths", nargs="+", metavar="PATH", help=SOURCE)
    _add_array_options(parser)
    args = parser.parse_intermixed_args(words)
    check_files(args.paths, _array_options(args))


def score(words: Sequence[str]) -> None:
    parser = Parser("recon score", description="Score saved reconstructions against their targets.")
    parser.add_argument(
        "reconstructions", help="a folder of .h5 files with a dataset `reconstruction`, or one such file"
    )
    parser.add_argument("targets", help=SOURCE)
    parser.add_argument("--protocol", type=str.lower, choices=PROTOCOLS, default="default")
    parser.add_argument("-o", "--output", type=Path, help="a .json file for all the scores")
    _add_array_options(parser)
    args = parser.parse_args(words)
    score_files(args.reconstructions, args.targets, args.protocol, _array_options(args), args.output)


def report(words: Sequence[str]) -> None:
    parser = Parser("recon report", description="Compare runs in one web page. The first is the baseline.")
    parser.add_argument("runs", nargs="+", metavar="RUN", help="a run's OUTPUT_DIR")
    parser.add_argument("-o", "--output", type=Path, default="report.html", help="default: %(default)s")
    args = parser.parse_intermixed_args(words)
    write_report(args.runs, args.output)


def prepare(words: Sequence[str]) -> None:
    parser = Parser(
        "recon prepare", description="Write a data set in fastMRI's layout, passing over files that are done."
    )
    verbs = parser.add_subparsers(dest="verb", required=True)
    simulate = verbs.add_parser("simulate", help="simulate multi-coil k-space from NIfTI magnitude volumes")
    rewrite = verbs.add_parser("rewrite", help="rewrite k-space of any format without its readout oversampling")
    for verb in (simulate, rewrite):
        verb.add_argument("source", help=SOURCE)
        verb.add_argument("output", type=Path, help="the folder to write to")
    count = _at_least(1, int)
    simulate.add_argument("--size", type=count, nargs=2, metavar=("ROWS", "COLUMNS"), help="resize the slices first")
    simulate.add_argument("--coils", type=count, default=8, help="default: %(default)s")
    simulate.add_argument("--oversampling", type=count, default=2, help="of the readout; default: %(default)s")
    simulate.add_argument("--noise", type=_at_least(0, float), help="relative to bright tissue; default: by volume")
    rewrite.add_argument("--espirit", type=int, choices=(1, 2), default=0, help="store so many sets of ESPIRiT maps")
    _add_array_options(rewrite)
    _add_coil_options(rewrite)
    args = parser.parse_args(words)
    if args.verb == "simulate":
        preparation.simulate(args.source, args.output, args.size, args.coils, args.oversampling, args.noise)
    else:
        preparation.rewrite(args.source, args.output, _array_options(args), _coil_options(args), args.espirit)


TOOLS = {tool.__name__: tool for tool in (reconstruct, check, score, report, prepare)}
