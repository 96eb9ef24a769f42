"""The model that ships with its weights, its simulator, and its adaptation to a scan."""

from functools import partial

import helpers
import internals
import numpy as np
import pytest
import torch
from helpers import ROOT, TUNED_BART, line_mask, read, reference_scores, relative_error, write
from hypothesis import given
from hypothesis import strategies as st

import recon
from recon import adaptation
from recon.coils.espirit_maps import espirit
from recon.coils.maps import normalise
from recon.masks.masking import Masking
from recon.simulation.varied import varied_slice

head = partial(internals.head, split="unseen")


def test_the_default_beats_tuned_bart(real_data, image_of):
    for name, (psnr, ssim) in TUNED_BART.items():
        scores = reference_scores(
            image_of(real_data / "scans/r4" / name), read(real_data / "scans/full" / name, "reconstruction_rss")
        )
        assert scores["psnr"] > psnr + 1 and scores["ssim"] > ssim
    assert (ROOT / "recon/models/pretrained.pyth").stat().st_size < 5e6


@pytest.mark.parametrize(
    ("size", "coils", "kind", "rate", "scale"),
    [(64, 8, "equispaced", 2, 1e-12), (75, 1, "random", 2, 1), (64, 32, "poisson", 8, 1e14), (97, 3, "magic", 4, 1)],
)
def test_any_coils_size_mask_and_scale(size, coils, kind, rate, scale):
    data, mask = head(size, coils), Masking(kind, ((rate, 0.1),)).draw(0, (size, size))[0]
    ours, wavelet = (
        recon.reconstruct(data * scale, recon.load_model(n), mask) / scale for n in ("pretrained", "l1_wavelet")
    )
    assert relative_error(ours, helpers.rss(data)) < relative_error(wavelet, helpers.rss(data))


@given(st.integers(1, 4), st.integers(2, 20), st.integers(2, 20))
def test_full_sampling_gives_the_rss_image(coils, rows, columns):
    data = helpers.noise(1, coils, rows, columns)
    model = recon.load_model("pretrained")
    assert relative_error(recon.reconstruct(data, model), helpers.rss(data)) < 1e-5
    images = torch.from_numpy(data)[:, :, None]  # with gradients, it goes through the network
    y = recon.Measurement(images, torch.ones(1, 1, 1, 1, columns, dtype=torch.bool), None, normalise(images[:, None]))
    assert relative_error(model(y).magnitude()[:, 0], helpers.rss(data)) < 1e-5


@pytest.mark.parametrize("size", [96, 101])
def test_maps_from_a_coarse_grid_are_espirits(size):
    data = torch.from_numpy(head(size))[:, :, None]
    coarse, exact = (espirit(data, grid=grid)[0, 0, :, 0].numpy() for grid in (40, None))
    image = helpers.rss(head(size))[0]
    assert np.quantile(abs((coarse * exact.conj()).sum(0))[image > 0.2 * image.max()], 0.01) > 0.999


@given(st.integers(0, 10**6), st.integers(1, 5), st.integers(8, 40), st.integers(8, 40))
def test_the_varied_simulator_is_finite_and_repeatable(seed, coils, rows, columns):
    first, again = (varied_slice(seed, 0, coils, rows, columns).kspace for _ in range(2))
    assert first.shape == (coils, 1, rows, columns) and first.dtype == np.complex64
    assert np.isfinite(first).all() and first.any() and np.array_equal(first, again)


def test_testing_and_fine_tuning_by_name(run):
    words = [
        "MODEL.MODEL_NAME=pretrained",
        "MASK.CENTER_FRACTIONS=0.2",
        "SIMULATED.KIND=varied",
        "SIMULATED.MAX_ROWS=24",
    ]
    run(*helpers.RIM, "SOLVER.MAX_STEPS=1")  # another model's checkpoints in the folder do not count
    shipped = helpers.scores(run(*words, "TRAIN.ENABLE=False"))
    assert shipped["mean"]["psnr"] > shipped["zero_filled"]["mean"]["psnr"]
    tuned = helpers.scores(run(*words, "SOLVER.MAX_STEPS=1", "SOLVER.BASE_LR=1e-5", "DATA.VAL=[]", out="tuned"))
    assert 0 < abs(tuned["mean"]["psnr"] - shipped["mean"]["psnr"]) < 0.2


@pytest.mark.cpu
def test_adaptation_mends_a_poor_model_and_stops_early_on_harm(tool, tmp_path, monkeypatch):
    data = head(40, 4)
    path = write(tmp_path / "a.h5", kspace=data * line_mask(40, 3, 10))
    torch.manual_seed(0)
    poor = recon.load_model("rim", steps=2, hidden_channels=8)
    before, fitted = (recon.reconstruct(recon.read(path), poor, adapt_steps=steps) for steps in (0, 20))
    assert relative_error(fitted, helpers.rss(data)) < relative_error(before, helpers.rss(data))
    assert np.array_equal(recon.reconstruct(recon.read(path), poor), before)
    torch.save(poor.state_dict(), "poor.pt")
    words = ["-m", "poor.pt", "--model-name", "rim", "--set", "steps=2", "--set", "hidden_channels=8", "-o", "b.npy"]
    assert "adapted for 20 steps" in tool("reconstruct", path, "--adapt-steps", 20, *words)

    monkeypatch.setattr(adaptation, "LEARNING_RATE", 0.02)
    assert "adapted for 0 steps" in tool("reconstruct", path, "--adapt-steps", 2, "-o", "a.npy")
    assert np.array_equal(np.load("a.npy"), recon.reconstruct(read(path, "kspace"), recon.load_model("pretrained")))
    assert "needs a model with weights" in tool("reconstruct", path, "--adapt", "-m", "tv", fails=True)
