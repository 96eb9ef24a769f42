"""A run with checkpoints of format 2, on prepared data with tokens and a split, as it lies in fixtures/format_2.

Calling this file made the folder. It refuses to make it again.
"""

import shutil
import tempfile
from pathlib import Path

import helpers
import numpy as np
from raw_files import lines_of, write_twix

from recon.cli import main

STORED = Path(__file__).parent / "fixtures/format_2"
RUN = [
    *helpers.TINY,
    *helpers.RIM,
    *("MASK.ACCELERATIONS=2", "SOLVER.OPTIMIZING_METHOD=sgd", "LOG_PERIOD=1", "OUTPUT_DIR=run"),
    *("DATA.TRAIN=lists/train.txt", "DATA.VAL=lists/val.txt", "DATA.TEST=lists/test.txt"),
]


def write_visit(path, seed):
    lines = [
        line
        for index, data in enumerate(helpers.kspace(2, 2, 32, 20, seed=seed))
        for line in lines_of(data, slice=index)
    ]
    write_twix(path, lines, (32, 20, 1), (16, 20, 1))


def store():
    """Works in the current folder, which must be empty."""
    Path("raw").mkdir()
    for number in range(3):
        write_visit(Path(f"raw/p{number}_first.dat"), seed=2 * number)
    main(["prepare", "rewrite", "raw", "prepared"])
    main(["prepare", "split", "prepared", "lists", "--pattern", r"p\d"])
    main(RUN)
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree("run", f"{folder}/run")
        main([*RUN, f"OUTPUT_DIR={folder}/run", "SOLVER.MAX_EPOCH=3"])
        np.save("resumed_loss.npy", [record["loss"] for record in helpers.records(Path(folder, "run"))])
    shutil.copytree(".", STORED, ignore=shutil.ignore_patterns("raw", "stdout.log", "*.png", "events.*"))


if __name__ == "__main__":
    store()
