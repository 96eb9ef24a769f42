"""What was stored in format 2 opens whole, and still knows its scans and its people."""

import shutil

import numpy as np
import pytest
from format_2_files import RUN, STORED, write_visit
from helpers import records, relative_error

TEST_ALONE = ("TRAIN.ENABLE=False", "TEST.CHECKPOINT_FILE_PATH=run/checkpoints/best.pyth", "OUTPUT_DIR=later")


@pytest.fixture(autouse=True)
def copy(tool, tmp_path):
    """All that was stored, in the working folder."""
    shutil.copytree(STORED, tmp_path, dirs_exist_ok=True)


def test_a_run_resumes(tool, tmp_path):
    tool(*RUN, "SOLVER.MAX_EPOCH=3")
    losses = [record["loss"] for record in records(tmp_path / "run")]
    assert relative_error(losses, np.load(STORED / "resumed_loss.npy")) < 2e-4


def test_a_checkpoint_knows_its_training_scans(tool):
    assert "ALLOW_OVERLAP" in tool(*TEST_ALONE, "DATA.TEST=prepared", fails=True)


def test_a_checkpoint_knows_its_people(tool, tmp_path):
    (tmp_path / "again").mkdir()
    for number in range(3):
        write_visit(tmp_path / f"again/p{number}_second.dat", seed=10 + 2 * number)
    assert "ALLOW_OVERLAP" in tool(*TEST_ALONE, "DATA.TEST=again", fails=True)
