"""The command lines. A user's mistake ends in one line and a non-zero exit."""

import argparse
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NoReturn

from recon import prepare as preparation
from recon.config import get_cfg, resolve, resolve_model
from recon.errors import ReconError, first_line
from recon.evaluation import test
from recon.job import running
from recon.stopping import first_to_report, report
from recon.training import train


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ReconError(f"{message}; see --help")


def run_net(words: Sequence[str]) -> None:
    parser = _Parser(
        description="Train, validate and test MRI reconstruction.",
        epilog=f"Other tools: recon {{{','.join(TOOLS)}}} --help",
        allow_abbrev=False,
    )
    parser.add_argument("--cfg", action="append", default=[], help="a YAML file, or the name of a bundled config")
    parser.add_argument("--print-config", action="store_true", help="print the resolved config and leave")
    parser.add_argument("overrides", nargs="*", metavar="KEY VALUE", help="for example SOLVER.BASE_LR 1e-3")
    args = parser.parse_intermixed_args(words)
    sys.path.append(os.getcwd())  # for import paths, as `python -m` has it
    cfg = get_cfg()
    for path in args.cfg:
        cfg.merge_from_file(path)
    cfg.merge_from_list(args.overrides)
    cfg = resolve(cfg)
    if args.print_config:
        print(resolve_model(cfg).dump(), end="")
        return
    if not cfg.TRAIN.ENABLE and not cfg.TEST.ENABLE:
        raise ReconError("TRAIN.ENABLE and TEST.ENABLE are both False, so there is nothing to do")
    with running(cfg):
        if cfg.TRAIN.ENABLE:
            train(cfg)
        if cfg.TEST.ENABLE:
            test(cfg)


def _at_least(low: float, kind: type) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not low <= kind(text) < 10**4:
            raise argparse.ArgumentTypeError(f"must be from {low} to 9999, not {text}")
        return kind(text)

    return number


def prepare(words: Sequence[str]) -> None:
    parser = _Parser(description="Write a data set in fastMRI's layout. Files that are done are passed over.")
    verbs = parser.add_subparsers(dest="verb", required=True)
    simulate = verbs.add_parser("simulate", help="simulate multi-coil k-space from NIfTI magnitude volumes")
    rewrite = verbs.add_parser("rewrite", help="rewrite k-space files without their readout oversampling")
    for verb in (simulate, rewrite):
        verb.add_argument("source", help="a file, a folder or a text list of files")
        verb.add_argument("output", type=Path, help="the folder to write to")
    count = _at_least(1, int)
    simulate.add_argument("--size", type=count, nargs=2, metavar=("ROWS", "COLUMNS"), help="resize the slices first")
    simulate.add_argument("--coils", type=count, default=8, help="default: %(default)s")
    simulate.add_argument("--oversampling", type=count, default=2, help="of the readout; default: %(default)s")
    simulate.add_argument("--noise", type=_at_least(0, float), help="relative to bright tissue; default: by volume")
    args = parser.parse_args(words)
    if args.verb == "simulate":
        preparation.simulate(args.source, args.output, args.size, args.coils, args.oversampling, args.noise)
    else:
        preparation.rewrite(args.source, args.output)


TOOLS = {"prepare": prepare}


def main(words: Sequence[str] | None = None) -> None:
    """`recon TOOL ...` runs a tool. Anything else trains and tests."""
    words = sys.argv[1:] if words is None else words
    try:
        if words and words[0] in TOOLS:
            TOOLS[words[0]](words[1:])
        else:
            run_net(words)
    except (ReconError, OSError) as error:
        report(str(error))
        sys.exit(1)
    except KeyboardInterrupt:
        sys.exit(130)
    except Exception as error:  # a fault in the code, ours or the user's, which does deserve its traceback
        if first_to_report(f"{type(error).__name__}: {first_line(error)}"):
            raise
        sys.exit(1)
