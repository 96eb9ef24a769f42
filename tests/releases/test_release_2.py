"""What the second release stored opens whole, and gives the results that it gave."""

import shutil

import helpers
import numpy as np
import pytest
import release_2_files
from helpers import kspace, line_mask, records, relative_error
from release_2_files import PREPARE_NIFTI, PREPARE_RAW, RUN, STORED, SWEEP, SWEEP_AXES

import recon

TOLERANCE = 2e-4  # The release itself moves by up to 1e-5 under other vector instructions.
RESULTS = dict(np.load(STORED / "results.npz"))


@pytest.fixture
def copy(tool, tmp_path):
    """All that was stored, in the working folder."""
    return shutil.copytree(STORED, tmp_path, dirs_exist_ok=True)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*.h5")}


def test_default_images(tmp_path):
    images = release_2_files.default_images(tmp_path)
    with np.load(STORED / "default_images.npz") as stored:
        errors = {name: relative_error(images[name], stored[name]) for name in stored}
    assert max(errors.values()) < TOLERANCE, errors


def test_an_exported_model_gives_its_image():
    image = recon.reconstruct(kspace(1), recon.load_model(STORED / "exported.pyth"), line_mask(32))
    assert relative_error(image, RESULTS["exported"]) < TOLERANCE


def test_an_exported_model_keeps_its_card(tool):
    assert "Test at 2x, on 2 volume(s)" in tool("export", STORED / "exported.pyth", "--card")


def test_prepared_data_keeps_its_geometry():
    np.testing.assert_allclose(recon.read(STORED / "oblique/scan.h5").affine, RESULTS["affine"])


def test_prepared_data_keeps_its_maps(image_of):
    assert relative_error(image_of(STORED / "oblique", "-m", "cg_sense"), RESULTS["oblique"]) < TOLERANCE


def test_prepared_data_keeps_its_labels(run):
    out = run(*helpers.ZERO_FILLED, "DATA.TEST", STORED / "labelled", "TEST.REGIONS=file")
    assert len(helpers.scores(out)["regions"]["label 1"]["volumes"]) == 2


@pytest.mark.parametrize("command", [PREPARE_RAW, PREPARE_NIFTI])
def test_preparing_again_keeps_what_is_there(copy, tool, command):
    before = contents(copy)
    assert "already there" in tool(*command.split())
    assert contents(copy) == before


def test_a_run_resumes(copy, tool):
    tool(*RUN, "SOLVER.MAX_EPOCH=3")
    losses = [record["loss"] for record in records(copy / "run")]
    assert relative_error(losses, RESULTS["resumed_loss"]) < TOLERANCE


def test_a_sweep_is_reported(copy, tool):
    tool("report", "sweep", "-o", "tables.md")
    stored = (copy / "sweep/report/tables.md").read_text()
    psnr = helpers.scores(copy / "sweep/rim/seed_0")["mean"]["psnr"]
    assert f"{psnr:.2f}" in stored
    assert f"{psnr:.2f}" in (copy / "tables.md").read_text()


@pytest.mark.slow
def test_a_sweep_goes_on_with_another_seed(copy, tool):
    weights = (copy / "sweep/rim/seed_0/checkpoints/best.pyth").read_bytes()
    tool(*SWEEP, *SWEEP_AXES, "1")
    assert (copy / "sweep/rim/seed_0/checkpoints/best.pyth").read_bytes() == weights
    assert "| rim | 2 |" in (copy / "sweep/report/tables.md").read_text()
