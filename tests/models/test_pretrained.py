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
from recon.coils.espirit_maps import espirit
from recon.coils.maps import normalise
from recon.inference import adaptation
from recon.masks.masking import Masking
from recon.physics.padding import with_padding_acquired
from recon.simulation import protocols, scanner
from recon.simulation.anatomy import abdomen, brain, joint
from recon.simulation.phantom import Canvas
from recon.simulation.protocols import Acquisition
from recon.simulation.scanner import scanner_volume
from recon.simulation.varied import varied_slice
from recon.simulation.volumes import simulated_volumes

head = partial(internals.head, split="unseen")


def test_the_default_beats_tuned_bart(real_data, image_of):
    for name, (psnr, ssim) in TUNED_BART.items():
        scores = reference_scores(
            image_of(real_data / "scans/r4" / name), read(real_data / "scans/full" / name, "reconstruction_rss")
        )
        assert scores["psnr"] > psnr + 1
        assert scores["ssim"] > ssim


def test_the_weights_of_the_default_are_small():
    assert sum((ROOT / f"recon/models/pretrained_{part}.pyth").stat().st_size for part in ("v2", "series")) < 10e6


@pytest.mark.matrix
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


@pytest.mark.slow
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
    assert first.shape == (coils, 1, rows, columns)
    assert first.dtype == np.complex64
    assert np.isfinite(first).all()
    assert first.any()
    assert np.array_equal(first, again)


@pytest.mark.parametrize("protocol", protocols.SHARES, ids=lambda protocol: protocol.__name__)
def test_a_simulated_scan_is_a_sampling_of_its_target(protocol, monkeypatch):
    """With every sample, the scan gives its target, and its own samples are among those."""
    monkeypatch.setattr(protocols, "SHARES", {protocol: 1})
    volume = scanner_volume(protocol.__name__, (1, 6, 1, 24, 48))
    data, again = volume.read(0), volume.read(0)
    assert np.array_equal(data.kspace, again.kspace)
    assert data.kspace.dtype == np.complex64
    full = scanner._read(volume.name, lambda _, shape: Acquisition(np.ones((1, shape[1]), bool)), volume.shape, 0)
    assert relative_error(helpers.rss(full.kspace.swapaxes(0, 1)), data.target) < 1e-5
    if volume.sampling.shots:
        points = data.encoding.trajectory[0, :, 0].movedim(0, -1)
        expected = recon.physics.nufft(torch.from_numpy(helpers.ifft(full.kspace).astype(np.complex64)), points)
    else:
        expected = full.kspace * data.mask
        assert 0.1 < data.mask.mean() < 0.95
    assert relative_error(data.kspace, expected) < 1e-4


@given(st.integers(0, 10**6), st.sampled_from([brain, abdomen, joint]), st.integers(8, 40), st.integers(8, 40))
def test_anatomy_is_finite_at_any_size(seed, anatomy, rows, columns):
    image = anatomy(Canvas.whole(np.random.default_rng(seed), (rows, columns), 0.3), 1j)
    assert image.shape == (rows, columns)
    assert np.isfinite(image).all()
    assert image.any()


def test_the_second_stage_starts_where_the_first_has_ended(run):
    words = ["--cfg", "pretrained_stage_2.yaml", "SIMULATED.SIZES=48", "SIMULATED.COILS=6", "SIMULATED.SLICES=1"]
    words += ["PRECISION=fp32", "SOLVER.MAX_STEPS=1", "SOLVER.BASE_LR=0", "MODEL.ARGS.cg_steps=4", "DATA.VAL=[]"]
    second = recon.load_model(run(*words) / "checkpoints/checkpoint_epoch_00001.pyth")
    y = recon.measure(head(48), second, line_mask(48))
    assert relative_error(second(y).kspace, recon.load_model("pretrained_v1")(y).kspace) < 1e-4


@pytest.mark.parametrize("step", [1, 3])
def test_zero_padding_stays_zero_but_partial_fourier_is_filled_in(step):
    data, model = head(64), recon.load_model("pretrained")
    columns = np.arange(64)
    band, one_side = abs(columns - 31.5) < 22, columns >= 20

    def outside(kept):
        y = recon.measure(data, model, line_mask(64, step, 16) & kept)
        with torch.no_grad():
            predicted = y.unscale(model(y).kspace)[:, :, 0].numpy()
        return predicted[..., ~kept], data[..., ~kept]

    invented, real = outside(band)
    assert np.linalg.norm(invented) < 1e-4 * np.linalg.norm(real)
    assert relative_error(*outside(one_side)) < 0.8
    if step == 1:
        assert relative_error(recon.reconstruct(data * band, model), helpers.rss(data * band)) < 1e-5


@given(
    st.sampled_from(["equispaced", "equispaced_fraction", "magic", "poisson"]), st.integers(2, 8), st.integers(0, 99)
)
def test_ordinary_masks_have_no_padding(kind, rate, seed):
    mask = torch.from_numpy(recon.masks.draw(kind, (64, 96), rate, seed=seed))[None, None, None]
    _, band = with_padding_acquired(recon.Measurement(torch.ones(1, 1, 1, 64, 96, dtype=torch.complex64), mask))
    assert band > 0.95


def beating_heart(frames, size=48):
    return simulated_volumes("unseen", 1, 1, [size], [6], "cine", frames)[0].read(0).kspace[None]


def interleaved(frames, centre):
    return np.stack([np.roll(line_mask(48, 4, 0), t) | line_mask(48, 100, centre) for t in range(frames)])[:, None]


@pytest.mark.slow
def test_frames_help_each_other_to_find_the_maps():
    data, masks, model = beating_heart(12), interleaved(12, centre=3), recon.load_model("pretrained")
    together = recon.reconstruct(data, model, masks)[:, ::3]
    alone = np.stack([recon.reconstruct(data[:, :, t], model, masks[t]) for t in range(0, 12, 3)], 1)
    target = helpers.rss(data)[:, ::3]
    assert relative_error(together, target) < 0.9 * relative_error(alone, target)


@pytest.mark.matrix
@pytest.mark.parametrize("name", ["pretrained", "cg_sense", "grappa"])
def test_interleaved_frames_need_no_calibration_lines(name):
    data = beating_heart(4)
    masks = np.stack([np.arange(48) % 2 == t % 2 for t in range(4)])[:, None]
    assert relative_error(recon.reconstruct(data, recon.load_model(name), masks), helpers.rss(data)) < 0.12


def test_the_network_for_slices_sees_one_frame_at_a_time():
    model, shapes = recon.load_model("pretrained_v2"), []
    model.register_forward_pre_hook(lambda _, inputs: shapes.append(inputs[0].kspace.shape))
    data = beating_heart(3)
    images = recon.reconstruct_images(data, model, ["complex", "mask"], interleaved(3, centre=14))
    assert shapes == [(1, 6, 1, 48, 48)] * 3
    assert {x.shape for x in images.values()} == {(1, 3, 48, 48)}
    assert np.array_equal(images["mask"][0, :, :1], interleaved(3, centre=14))
    assert relative_error(abs(images["complex"]), helpers.rss(data)) < 0.1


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


@pytest.mark.slow
@pytest.mark.cpu
def test_adaptation_mends_a_poor_model_and_stops_early_on_harm(tool, tmp_path, monkeypatch):
    data = head(40, 4)
    path = write(tmp_path / "a.h5", kspace=data * line_mask(40, 3, 10))
    torch.manual_seed(0)
    poor = helpers.with_weights("rim", steps=2, hidden_channels=8)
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
