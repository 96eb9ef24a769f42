"""Scans without a calibration region, whose coil maps are estimated along with the image."""

import shutil

import h5py
import helpers
import mending
import numpy as np
import pytest
import torch
from helpers import line_mask, relative_error, rss
from hypothesis import given
from hypothesis import strategies as st
from internals import head, make

import recon
from recon.coils.nlinv import can_calibrate_itself

FULL = head(64)
MASK = mending.lines_without_a_centre(64, 2.5, seed=0)


@pytest.mark.matrix
@pytest.mark.parametrize("name", ["l1_wavelet", "pretrained", "cg_sense", "grappa"])
def test_a_method_does_without_a_calibration_region(name, device):
    image = recon.reconstruct(torch.tensor(FULL, device=device), recon.load_model(name), MASK)
    assert relative_error(image, rss(FULL)) < 0.4 * relative_error(rss(FULL * MASK), rss(FULL))


@pytest.mark.parametrize("variant", ["rim", "varnet"])
def test_a_network_gets_maps_or_calibration_data(variant):
    y = recon.measure(FULL, make(variant), MASK)
    assert y.calibration[..., 20:44].abs().sum((0, 1, 2, 3)).all()


@pytest.mark.parametrize("name", ["pretrained_v2", "pretrained"])
def test_frames_share_one_estimate(name):
    """In the body, for a series gets no noise floor around it."""
    frames = np.stack([FULL, 0.5 * FULL], 2)
    image = recon.reconstruct(frames, recon.load_model(name), MASK)
    body = rss(FULL) > 0.15 * rss(FULL).max()
    assert relative_error(image[:, 1][body], 0.5 * rss(FULL)[body]) < 0.1


def test_a_run_trains_under_masks_without_a_centre(run):
    out = run(
        *helpers.RIM, "MASK.TYPE=random", "MASK.ACCELERATIONS=1.5", "MASK.CENTER_FRACTIONS=0", "SOLVER.MAX_EPOCH=1"
    )
    assert np.isfinite(helpers.scores(out)["mean"]["psnr"])


@given(st.integers(2, 5), st.integers(1, 3), st.integers(0, 4), st.integers(0, 4))
def test_no_lattice_can_calibrate_itself(across, down, shear, offset):
    rows, columns = np.indices((40, 48))
    assert not can_calibrate_itself((columns[:1] + offset) % across == 0)
    assert not can_calibrate_itself((rows % down == 0) & ((columns + shear * (rows // down)) % across == 0))


@pytest.mark.parametrize(
    ("name", "step", "lines", "is_estimated"),
    [("tv", 5, 3, False), ("tv", 5, 5, False), ("tv", 5, 2, True), ("tv", 1, 3, True), ("grappa", 5, 5, True)],
)
def test_a_few_central_lines_calibrate_where_the_rest_is_sparse(name, step, lines, is_estimated):
    mask = ((np.arange(64) - 32) % step == 0) & (abs(np.arange(64) - 32) > 3)
    mask[32 - lines // 2 :][:lines] = True
    y = recon.measure(FULL, recon.load_model(name), mask)
    assert (y.calibration is not None and bool(y.calibration[..., ~mask].any())) == is_estimated


def test_a_real_scan_with_five_central_lines_keeps_its_quality(real_data):
    """With maps from NLINV it has 28 dB."""
    with h5py.File(real_data / "scans/full/prescan_16ch.h5") as file:
        kspace, target = file["kspace"][()], file["reconstruction_rss"][()]
    mask = recon.masks.draw("equispaced_fraction", kspace.shape, 4, seed="prescan_16ch.h5")
    assert recon.metrics.score(recon.reconstruct(kspace, recon.load_model("pretrained"), mask), target)["psnr"] > 33


def test_a_lattice_is_refused():
    with pytest.raises(recon.ReconError, match="too evenly"):
        recon.reconstruct(FULL, recon.load_model("cg_sense"), line_mask(64, 2, 0))


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("bart"), reason="BART is not installed")
def test_a_real_scan_beside_barts_nlinv(real_data):
    with h5py.File(real_data / "scans/full/prescan_16ch.h5") as file:
        kspace, target = file["kspace"][()] * mending.lines_without_a_centre(64, 3, 3), file["reconstruction_rss"][0]
    barts = max(mending.psnr_at_the_best_scale(image, target) for image in mending.bart_images(kspace[0], steps=(10,)))
    for name in ("l1_wavelet", "pretrained"):
        assert mending.psnr_at_the_best_scale(recon.reconstruct(kspace, recon.load_model(name))[0], target) > barts
