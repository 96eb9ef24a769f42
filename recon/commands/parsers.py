"""Every command line, with its flags. It imports nothing slow, so that help and a mistyped flag come at once."""

import argparse
import re
from collections.abc import Callable, Mapping, Sequence
from itertools import takewhile
from pathlib import Path
from typing import Any, NoReturn

from recon import options
from recon.defaults import PIPELINE_OPTIONS, READ_OPTIONS, text_of
from recon.errors import ReconError
from recon.options import Option

SOURCE = "a file, a folder, a pattern or a text list of files"
RECONSTRUCTIONS = "a folder of .h5 files with a dataset `reconstruction`, or one of them"
MODEL_HELP = "a checkpoint, or pretrained, l1_wavelet, tv, temporal_tv, low_rank, cg_sense, grappa, zero_filled"
LOOPBACK = "127.0.0.1"
MRD_PORT = 9002
LARGEST_NUMBER = 9999
MATRIX = READ_OPTIONS["matrix"]


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ReconError(f"{message}; see --help")

    def parse(self, words: Sequence[str]) -> argparse.Namespace:
        """Flags may stand between the other words, except under verbs. The result keeps the `words` too."""
        joined = _with_matrix_as_one_word(words)
        args = self.parse_args(joined) if self._subparsers else self.parse_intermixed_args(joined)
        args.words = list(words)
        return args


def _with_matrix_as_one_word(words: Sequence[str]) -> list[str]:
    """It has two sides or three, and argparse would take the name of a file after them for one more."""
    if MATRIX.flag not in words:
        return list(words)
    start = words.index(MATRIX.flag) + 1
    sides = list(takewhile(lambda word: re.fullmatch(r"[-+]?[\d.]+", word), words[start:]))
    return [*words[:start], f"[{', '.join(sides)}]", *words[start + len(sides) :]] if sides else list(words)


def at_least(low: float, kind: type = int) -> Callable[[str], float]:
    def number(text: str) -> float:
        value = kind(text)
        if not low <= value <= LARGEST_NUMBER:
            raise argparse.ArgumentTypeError(f"must be from {low} to {LARGEST_NUMBER}, not {text}")
        return value

    return number


def _add_options(group: argparse._ArgumentGroup, declared: Mapping[str, Option]) -> None:
    """A flag for each of these keywords, which is None unless it is given. Its value is checked as that of its key."""
    for name, option in declared.items():
        text = f"{text_of(option.key)} ({option.key})".replace("%", "%%")
        count = None if option is MATRIX else max(option.lengths, default=None)
        kind: dict[str, Any] = {"type": options.Unquoted, "nargs": count}
        if isinstance(option.default, bool) or option.is_switch:
            kind = {"action": argparse.BooleanOptionalAction}
        group.add_argument(*option.flags or [option.flag], dest=name, help=text, **kind)
        if option.off_flag:
            group.add_argument(option.off_flag, dest=name, action="store_false", default=None, help="the opposite")


def _add_read_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("reading")
    group.add_argument("--strict", action="store_true", help="make each warning an error")
    _add_options(group, READ_OPTIONS)
    group.add_argument("--shift-image", action=argparse.BooleanOptionalAction, help="shift along all axes")


def _names(text: str) -> list[str]:
    return text.replace(",", " ").split()


def run_net() -> Parser:
    parser = Parser(
        description="Train, validate and test MRI reconstruction.",
        epilog=f"Other tools: recon {{{','.join(TOOLS)}}} --help",
        allow_abbrev=False,
    )
    parser.add_argument("--cfg", action="append", default=[], help="a YAML file, or the name of a bundled config")
    parser.add_argument("--print-config", action="store_true", help="print the resolved config and leave")
    parser.add_argument("overrides", nargs="*", metavar="KEY VALUE", help="for example SOLVER.BASE_LR 1e-3")
    return parser


def reconstruct() -> Parser:
    parser = Parser("recon reconstruct", description="Reconstruct scans. For research, not for clinical use.")
    add = parser.add_argument
    add("files", nargs="+", metavar="FILE", help=SOURCE)
    add("-o", "--output", type=Path, default="reconstructions", help="a folder, or a file such as x.nii")
    add(
        "-f",
        "--format",
        action="append",
        default=[],
        type=str.lower,
        choices=options.IMAGE_FORMATS,
        help="default: h5, png",
    )
    add("--complex", action="store_true", help="keep the phase; NIfTI and DICOM get it beside the magnitude")
    add("--no-crop", action="store_true", help="keep the image beyond the size that the file asks for")
    add("--overwrite", action="store_true", help="replace what recon wrote earlier, but no other file")
    _add_model_options(parser, default="pretrained", help=MODEL_HELP)
    return parser


def fit() -> Parser:
    parser = Parser("recon fit", description="Fit parameter maps. For research, not for clinical use.")
    add = parser.add_argument
    add(
        "files",
        nargs="+",
        metavar="FILE",
        help="a scan, its reconstructed .h5, a real .npy, or NIfTI files of one scan",
    )
    add("--map", required=True, type=str.lower, choices=options.MAP_KINDS, help="t1 is by inversion, t1_flip by angles")
    add("-o", "--output", type=Path, default="maps", help="a folder; default: %(default)s")
    values = "one for each contrast: times in seconds, degrees, or b-values in s/mm²; default: as the file tells them"
    add("--values", type=at_least(0, float), nargs="+", metavar="VALUE", help=values)
    add("--repetition-time", type=at_least(0, float), metavar="SECONDS", help="for t1_flip; default: as the file tells")
    add("--look-locker", action="store_true", help="correct t1 for a continuous readout after the inversion")
    add("--magnitude", action="store_true", help="leave the phase out, as for a model that predicts none")
    add("--overwrite", action="store_true", help="replace what recon wrote earlier, but no other file")
    _add_model_options(parser, default="pretrained", help=MODEL_HELP)
    return parser


def serve() -> Parser:
    parser = Parser("recon serve", description="Reconstruct MRD streams. For research, not for clinical use.")
    add = parser.add_argument
    add("--port", type=port, default=MRD_PORT, help="0 takes any free one; default: %(default)s")
    add("--address", default=LOOPBACK, help="to listen on; the protocol has no authentication; default: %(default)s")
    add("--input", metavar="PATH", help="serve one stream from a pipe or a file instead; - is the standard input")
    add("--output", metavar="PATH", help="where its answer goes; - is the standard output")
    further = "also send this as a series; may be repeated"
    add("--also", action="append", default=[], type=str.lower, choices=options.FURTHER_SERIES, help=further)
    add("--map", action="append", default=[], type=str.lower, choices=options.MAP_KINDS[:-1], help=further)
    add("--bits", type=int, choices=range(8, 17), default=0, metavar="N", help="send integers; default: float32")

    add = parser.add_argument_group("limits").add_argument
    add("--max-connections", type=at_least(1), default=8, metavar="N", help="default: %(default)s")
    add("--idle-seconds", type=at_least(0.01, float), default=300, metavar="S", help="default: %(default)s")
    add("--max-gib", type=at_least(1e-6, float), default=8, metavar="GIB", help="for each; default: %(default)s")
    several = f"NAME=MODEL names it; may be repeated, and the first is the default. {MODEL_HELP}"
    _add_model_options(parser, action="append", help=several)
    return parser


def send() -> Parser:
    parser = Parser("recon send", description="Send a raw file to an MRD server, and save the images that come back.")
    add = parser.add_argument
    add("file", type=Path, metavar="FILE", help="ISMRMRD data, in HDF5 or as a stream")
    add("-o", "--output", type=Path, help="an ISMRMRD file; default: FILE_images.h5, in this folder")
    add("-m", "--model", default="default", help="one of the server's models; default: its first")
    add("--port", type=port, default=MRD_PORT, help="default: %(default)s")
    add("--address", default=LOOPBACK, help="default: %(default)s")
    return parser


def port(text: str) -> int:
    if not 0 <= int(text) < 2**16:
        raise argparse.ArgumentTypeError(f"must be from 0 to 65535, not {text}")
    return int(text)


def _add_model_options(parser: Parser, **model: Any) -> None:
    """With those for reading its scans."""
    add = parser.add_argument
    add("--device", type=str.lower, choices=options.DEVICES, default="auto")

    add = parser.add_argument_group("the model").add_argument
    add("-m", "--model", **model)
    add("--set", action="append", default=[], metavar="OPTION=VALUE", help="an option of the model")
    add("--checkpoint-type", type=str.lower, choices=options.CHECKPOINT_TYPES, default="recon")
    add("--model-name", help="the import path of your own model, or the model of a plain state dict")
    add("--trust", action="append", default=[], metavar="PATH", help="the import path of its head, sampler or denoiser")
    add("--adapt", action="store_true", help=f"the same as --adapt-steps {options.ADAPT_STEPS}")

    _add_options(parser.add_argument_group("around the model (by default, as it was trained)"), PIPELINE_OPTIONS)
    _add_read_options(parser)


class PassingOn(Parser):
    """Its words are another program's. Only a first one may ask for help."""

    def parse(self, words: Sequence[str]) -> argparse.Namespace:
        return self.parse_known_args(words[:1], argparse.Namespace(words=list(words)))[0]


def launch() -> Parser:
    description = "Run torchrun so that nodes can leave and come back. It takes the arguments of torchrun."
    return PassingOn("recon launch", description=description, allow_abbrev=False)


def check() -> Parser:
    parser = Parser("recon check", description="Describe scans, and find their faults.")
    parser.add_argument("paths", nargs="+", metavar="PATH", help=SOURCE)
    _add_read_options(parser)
    return parser


def score() -> Parser:
    parser = Parser("recon score", description="Score saved reconstructions against their targets.")
    parser.add_argument("reconstructions", help=RECONSTRUCTIONS)
    parser.add_argument("targets", help=SOURCE)
    parser.add_argument("--protocol", type=str.lower, choices=options.PROTOCOLS, default="default")
    parser.add_argument("-o", "--output", type=Path, help="a .json file for all the scores")
    parser.add_argument("--metrics", type=_names, default=[], help="more of them as in TEST.METRICS, such as vif,hfen")
    _add_read_options(parser)
    return parser


def submit() -> Parser:
    parser = Parser("recon submit", description="Write the files that a challenge takes.")
    parser.add_argument("reconstructions", help=RECONSTRUCTIONS)
    parser.add_argument("scans", help=f"those that they were made from: {SOURCE}")
    parser.add_argument(
        "-o", "--output", type=Path, default="Submission", help="a folder, which several sets may share"
    )
    parser.add_argument("--overwrite", action="store_true", help="replace what recon wrote earlier, but no other file")
    _add_read_options(parser)
    return parser


def report() -> Parser:
    parser = Parser("recon report", description="Compare runs in tables, tests and figures.")
    add = parser.add_argument
    add("runs", nargs="+", metavar="RUN", help="the OUTPUT_DIR of a run or a sweep; NAME=RUN names it")
    kinds = ", ".join(options.REPORT_SUFFIXES)
    add(
        "-o",
        "--output",
        type=Path,
        action="append",
        help=f"a file ({kinds}), or a folder for all; default: report.html",
    )
    add("--set", action="append", dest="sets", metavar="NAME", help="only this set; may be repeated")

    add = parser.add_argument_group("tables").add_argument
    add("--baseline", metavar="NAME", help="the method that the others are tested against; default: the first")
    add("--all-pairs", action="store_true", help="test every method against every other")
    add("--unit", type=str.lower, choices=("auto", "volume", "person"), default="auto", help="what the tests count")
    add("--person-pattern", metavar="REGEX", help="finds the person in a volume's name")
    add("--spread", type=str.lower, choices=("volumes", "seeds"), default="volumes", help="what ± is taken over")

    add = parser.add_argument_group("the figure").add_argument
    add("--volume", help="its name, or median, worst or best in the baseline's SSIM; default: median")
    add("--slice", type=at_least(0), help="counted from 0; default: the centre")
    add("--frame", type=at_least(0), help="of cine; default: 0")
    add("--inset", type=at_least(0), nargs=3, metavar=("ROW", "COLUMN", "SIDE"), help="its centre and size in pixels")
    add(
        "--white", type=at_least(0, float), metavar="SHARE", help="the window's top, as a share of the target's maximum"
    )
    add("--error-range", type=at_least(0, float), metavar="SHARE", help="the top of the errors' scale, likewise")
    add("--flip", action="store_true", help="show the images upside down, as fastMRI's need")
    return parser


def sweep() -> Parser:
    description = "Run every combination of some settings under several seeds, and compare them."
    parser = Parser("recon sweep", description=description, allow_abbrev=False)
    add = parser.add_argument
    add("overrides", nargs="*", metavar="KEY VALUE", help="for all runs; OUTPUT_DIR is the folder of the sweep")
    add("--cfg", action="append", default=[], help="a YAML file, or the name of a bundled config")
    add("--vary", action="append", nargs="+", default=[], metavar=("KEY", "VALUE"), help="try each of these values")
    add("--case", action="append", nargs="+", default=[], metavar=("NAME", "KEY VALUE"), help="try these together")
    add("--seeds", nargs="+", default=[], metavar="SEED", help="default: the config's")
    add("--nproc-per-node", "--nproc_per_node", type=at_least(1), default=1, help="start each run by torchrun")
    add("--list", action="store_true", help="only list the runs, and what became of them")
    add("--slurm", action="store_true", help="only write OUTPUT_DIR/sweep.sh, a Slurm array for sbatch")
    add("--task", type=at_least(0), metavar="N", help="only do this run, counted from 0, as a task of that array does")
    return parser


def export() -> Parser:
    parser = Parser("recon export", description="Write a model's weights, preprocessing and card as one small file.")
    add = parser.add_argument
    add("source", help="a run's OUTPUT_DIR, for its best checkpoint or else its last; or a checkpoint")
    add("-o", "--output", type=Path, help="a .pyth or .pt2 file; default: the source's name, in this folder")
    shape = "write a .pt2 program for scans of this size, which torch.export.load runs without recon"
    add("--shape", type=at_least(1), nargs=3, metavar=("COILS", "H", "W"), help=shape)
    add("--model-name", help="for a program: the import path of your own model")
    add("--trust", action="append", default=[], metavar="PATH", help="likewise, that of its denoiser")
    add("--checkpoint-type", type=str.lower, choices=options.CHECKPOINT_TYPES, default="recon")
    add("--note", default="", help="your own words for the card: the data, its licence, whom to cite")
    add("--card", action="store_true", help="only print the card")
    add("--overwrite", action="store_true", help="replace an earlier export, but no other file")
    return parser


def prepare() -> Parser:
    description = "Write a data set in fastMRI's layout, passing over files that are done; or split one."
    parser = Parser("recon prepare", description=description)
    verbs = parser.add_subparsers(dest="verb", required=True)

    def add_verb(name: str, purpose: str) -> argparse.ArgumentParser:
        verb = verbs.add_parser(name, help=purpose)
        verb.add_argument("source", help=SOURCE)
        verb.add_argument("output", type=Path, help="the folder to write to")
        return verb

    verb = add_verb("simulate", "simulate multi-coil k-space from NIfTI magnitude volumes")
    verb.add_argument("--size", type=at_least(1), nargs=2, metavar=("ROWS", "COLUMNS"), help="resize the slices first")
    verb.add_argument("--coils", type=at_least(1), default=8, help="default: %(default)s")
    readout = verb.add_mutually_exclusive_group().add_argument
    readout("--oversampling", type=at_least(1), default=2, help="of the readout; default: %(default)s")
    readout("--3d", dest="is_3d", action="store_true", help="a 3-D scan, with its readout across the slices")
    verb.add_argument("--noise", type=at_least(0, float), help="relative to bright tissue; default: by volume")
    labels = verb.add_mutually_exclusive_group().add_argument
    labels("--labels", metavar="SOURCE", help="store the label volumes of this folder, which are named like the images")
    labels(
        "--labels-named", nargs=2, metavar=("OLD", "NEW"), help="or those beside them with NEW for OLD, as in FLAIR seg"
    )
    contrast = verb.add_mutually_exclusive_group().add_argument
    contrast("--contrast", metavar="NAME", help="record this contrast, by which scores are grouped")
    contrast("--contrast-pattern", metavar="REGEX", help="instead, what finds it in each file's name, such as 'T1|T2'")

    verb = add_verb("rewrite", "rewrite k-space of any format without its readout oversampling")
    group = verb.add_argument_group("coils")
    _add_options(group, {name: PIPELINE_OPTIONS[name] for name in ("whiten", "compress", "compression")})
    group.add_argument("--espirit", type=int, choices=(1, 2), help="store this many sets of ESPIRiT maps")
    _add_read_options(verb)

    _add_split_options(add_verb("split", "write lists for training, validation and test, by person"))
    return parser


def _add_split_options(parser: argparse.ArgumentParser) -> None:
    by = parser.add_mutually_exclusive_group().add_argument
    by(
        "--attribute",
        default=options.PERSON_ATTRIBUTE,
        help="the HDF5 attribute that tells the person; default: %(default)s",
    )
    by("--pattern", metavar="REGEX", help=r"instead, what finds the person in a file's name, such as 'patient\d+'")
    by("--by-file", action="store_true", help="each file is of another person")
    add = parser.add_argument
    shares = "of the people, or their numbers; default: 0.7 0.15 0.15"
    add(
        "--shares",
        type=at_least(0, float),
        nargs=3,
        default=(0.7, 0.15, 0.15),
        metavar=("TRAIN", "VAL", "TEST"),
        help=shares,
    )
    add("--seed", type=int, default=0, help="default: %(default)s")


TOOLS = {
    tool.__name__: tool
    for tool in (reconstruct, fit, check, score, submit, report, sweep, export, prepare, serve, send, launch)
}
