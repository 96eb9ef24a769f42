"""The command line of `recon` and of the scripts in tools/. A user's mistake ends in one line and a non-zero exit.

Whatever needs torch is imported only once the flags have been read, since that takes seconds.
"""

import os
import sys
from collections.abc import Callable, Sequence
from importlib import import_module
from typing import TYPE_CHECKING

import recon
from recon.commands import parsers
from recon.commands.parsers import TOOLS
from recon.errors import OUT_OF_MEMORY, ReconError, first_line, is_out_of_memory, suggest
from recon.runtime.stopping import first_to_report, report

if TYPE_CHECKING:
    from recon.config.node import Config

INTERRUPTED = 130  # This is the shell's status for a Ctrl-C.


def load_config(words: Sequence[str]) -> "Config | None":
    """The checked config of `--cfg FILE KEY VALUE ...`, or None if it was only to be printed."""
    args = parsers.run_net().parse(words)
    from recon.config.node import config_from, for_job, resolve_model

    cfg = for_job(config_from(args.cfg, args.overrides))
    if args.print_config:
        print(resolve_model(cfg).dump(), end="")
        return None
    if not cfg.TRAIN.ENABLE and not cfg.TEST.ENABLE:
        raise ReconError("TRAIN.ENABLE and TEST.ENABLE are both False, so there is nothing to do")
    return cfg


def run_net(words: Sequence[str]) -> None:
    """What tools/run_net.py does, for an installation that has no tools/."""
    if cfg := load_config(words):
        from recon.job import running

        with running(cfg):
            if cfg.TRAIN.ENABLE:
                recon.train(cfg)
            if cfg.TEST.ENABLE:
                recon.test(cfg)


def main(words: Sequence[str] | None = None, default: Callable[[Sequence[str]], None] = run_net) -> None:
    """`TOOL ...` runs a tool. Any other command line goes to `default`."""
    words = sys.argv[1:] if words is None else words
    sys.path.append(os.getcwd())  # Import paths are found in the working folder, as under `python -m`.
    try:
        _check_first_word(words)
        if words[0] in TOOLS:
            args = TOOLS[words[0]]().parse(words[1:])
            import_module(f"recon.commands.{words[0]}").main(args)
        else:
            default(words)
    except (ReconError, OSError) as error:
        report(str(error))
        sys.exit(1)
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
    except Exception as error:  # This is a fault in the code, ours or the user's, which does deserve its traceback.
        if is_out_of_memory(error):
            report(OUT_OF_MEMORY)
        elif first_to_report(f"{type(error).__name__}: {first_line(error)}"):
            raise
        sys.exit(1)


def _check_first_word(words: Sequence[str]) -> None:
    if not words:
        raise ReconError(f"give --cfg FILE to train and test, or one of the tools {', '.join(TOOLS)}; see --help")
    word = words[0]
    if word.isalpha() and word not in TOOLS and word.upper() not in recon.get_cfg():
        raise ReconError(f"{word} is neither a tool nor a config key; {suggest(word, [*TOOLS, *recon.get_cfg()])}")
