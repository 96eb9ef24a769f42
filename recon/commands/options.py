"""What the tools share: their common options, and the loop over files."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

from tqdm import tqdm

from recon.coils.virtual import CoilOptions
from recon.defaults import CHOICES
from recon.errors import ReconError
from recon.formats.arrays import AXES, ArrayOptions, parse_axes

SOURCE = "a file, a folder or a text list of files"


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ReconError(f"{message}; see --help")


def at_least(low: float, kind: type) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not low <= kind(text) < 10**4:
            raise argparse.ArgumentTypeError(f"must be from {low} to 9999, not {text}")
        return kind(text)

    return number


def add_array_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--reader", default="", help="the import path of a reader for a format of your own")
    group = parser.add_argument_group("plain arrays (.npy, .npz, .mat, .h5 without a header)")
    group.add_argument("--variable", default="", help="the variable or dataset that holds the data")
    group.add_argument(
        "--axes", default="", help=f"its axes in order, such as readout,phase,coil; from {', '.join(AXES)}"
    )
    group.add_argument(
        "--content", type=str.lower, choices=CHOICES["CONTENT"], default="auto", help="k-space or coil images"
    )


def array_options(args: argparse.Namespace) -> ArrayOptions:
    parse_axes(args.axes)
    return ArrayOptions(args.variable, args.axes, args.content, args.reader)


def add_coil_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("coils")
    group.add_argument("--whiten", action="store_true", help="decorrelate the noise, by the file's noise scan")
    group.add_argument("--compress", type=at_least(1, int), metavar="COILS", help="compress to so many coils")
    group.add_argument("--compression", type=str.lower, choices=("svd", "geometric"), help="default: svd")


def coil_options(args: argparse.Namespace) -> CoilOptions:
    if args.compression and not args.compress:
        raise ReconError("--compression needs --compress COILS")
    return CoilOptions(args.whiten, args.compress, args.compression or "svd")


def for_each(files: dict[str, Path], work: Callable[[str, Path], str]) -> None:
    """Works through the files and prints what `work` says of each. The faults are raised together at the end."""
    faults = []
    for name, path in tqdm(files.items(), unit="file", leave=False, disable=None):
        try:
            tqdm.write(work(name, path))
        except ReconError as error:
            faults.append(str(error) if str(error).startswith(str(path)) else f"{path}: {error}")
    if faults:
        raise ReconError(faults[0] if len(faults) == 1 else "\n  ".join([f"{len(faults)} bad files:", *faults]))
