"""The maps of the contrast that a lesion would keep and of the noise, and the calibration of a model's error."""

import helpers
import internals
import numpy as np
import pytest
import raw_files
import torch
from helpers import fft, line_mask, read, relative_error, scores, write, write_scan
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from scipy import ndimage

import recon
from recon.metrics import psnr
from recon.physics import nufft

SIZE = 72
U, V = np.linspace(-1, 1, SIZE)[:, None], np.linspace(-1, 1, SIZE)
BODY = U**2 + V**2 < 0.6
INSIDE = ndimage.binary_erosion(BODY, iterations=3)
ANGLES = np.arange(6)[:, None, None] * np.pi / 3
MAPS = np.exp((1.2 + 0.5j) * (np.cos(ANGLES) * U + np.sin(ANGLES) * V))
MAPS = (MAPS / np.linalg.norm(MAPS, axis=0)).astype(np.complex64)
CLEAN = fft(MAPS * BODY).astype(np.complex64)[None]
MIXING = np.eye(6) + 0.3 * helpers.noise(6, 6, seed=7)
ZERO_FILLED = recon.load_model("zero_filled")


def noisy(level=0.02, seed=0, mixing=None):
    """The real and the imaginary part of its noise each have this deviation."""
    mixing = np.eye(6) if mixing is None else mixing
    return (CLEAN + level * np.einsum("ab,bhw->ahw", mixing, helpers.noise(6, SIZE, SIZE, seed=seed))).astype("c8")


def test_zero_filling_keeps_what_the_mask_holds_of_a_disc(device):
    mask = line_mask(SIZE, 100, 16)
    disc = np.hypot(*np.mgrid[-36:36, -36:36]) <= 2.5
    expected = (abs(fft(disc)) ** 2 * mask).sum() / disc.sum()
    kspace = torch.tensor(noisy(0.001), device=device)
    found = recon.reconstruct_images(kspace, ZERO_FILLED, ["contrast_kept", "contrast_kept_9"], mask)
    assert found["contrast_kept"][0].cpu().numpy()[INSIDE] == pytest.approx(expected, abs=0.08)
    assert found["contrast_kept_9"][0].cpu().numpy()[INSIDE].mean() > expected + 0.05


def test_a_fully_sampled_scan_keeps_all():
    kept = recon.reconstruct_images(noisy(), recon.load_model("pretrained"), "contrast_kept")["contrast_kept"]
    assert kept == pytest.approx(1, abs=1e-3)


def test_the_map_tells_what_single_discs_keep():
    model, mask, kspace = recon.load_model("pretrained"), line_mask(64, 6, 8), internals.head(64, 8, split="unseen")
    images = recon.reconstruct_images(kspace, model, "contrast_kept", mask)
    assert np.array_equal(images["image"], recon.reconstruct(kspace, model, mask))
    truth, misses = helpers.rss(kspace)[0], []
    for row, column in ((24, 24), (24, 40), (40, 24), (40, 40), (32, 32)):
        disc = np.hypot(*np.mgrid[-row : 64 - row, -column : 64 - column]) <= 2.5
        sick = recon.reconstruct(fft(helpers.ifft(kspace) * (1 + 0.5 * disc)).astype("c8"), model, mask)
        kept = (sick - images["image"])[0, disc].sum() / (0.5 * truth[disc].sum())
        misses.append(abs(kept - images["contrast_kept"][0, row, column]))
    assert np.mean(misses) < 0.15


@pytest.mark.matrix
@pytest.mark.parametrize("rate", [3, 2])
def test_sense_has_the_analytic_g_factor(rate):
    mask = np.arange(SIZE) % rate == 0
    folded = MAPS.reshape(6, SIZE, rate, -1).transpose(1, 3, 0, 2)
    gram = folded.conj().swapaxes(2, 3) @ folded
    g_factor = np.sqrt(np.linalg.inv(gram).diagonal(0, 2, 3).real).transpose(0, 2, 1).reshape(SIZE, SIZE)
    sense = recon.load_model("cg_sense", weight=0, steps=20)
    found = recon.reconstruct_images(noisy(0.01), sense, "noise", mask, MAPS[None])
    assert g_factor.max() > 1.3
    assert abs(found["g_factor"][0] / g_factor - 1)[INSIDE].mean() < 0.1
    assert abs(found["noise"][0] / (0.01 * g_factor * rate**0.5) - 1)[INSIDE].mean() < 0.1
    assert relative_error(found["snr"], found["image"] / found["noise"]) < 1e-5


@settings(max_examples=5)
@given(st.integers(0, 1000), st.sampled_from([1e-9, 1, 1e6]))
def test_shared_noise_is_found_without_a_noise_scan(seed, scale):
    along_maps = 0.02 * np.linalg.norm(np.einsum("ab,ahw->bhw", MIXING, MAPS.conj()), axis=0)
    found = recon.reconstruct_images(scale * noisy(seed=seed, mixing=MIXING), ZERO_FILLED, "noise")
    assert np.median((found["noise"][0] / scale / along_maps)[INSIDE]) == pytest.approx(1, abs=0.1)
    assert np.median(found["g_factor"][0, INSIDE]) == pytest.approx(1, abs=0.05)


def test_a_noise_scan_of_another_bandwidth_tells_how_the_coils_share_their_noise(tmp_path):
    """Fine texture fills the image, and so looks like noise to all but a noise scan."""
    texture = 3 + 0.3 * helpers.noise(SIZE, SIZE, seed=3).real
    kspace = noisy(mixing=MIXING)[0] + fft(MAPS[:, :1, :1] * texture).astype("c8") - CLEAN[0]
    noise_scan = [
        ((5 * MIXING @ helpers.noise(6, SIZE, seed=n)).astype("c8"), {"flag": "NOISE_MEASUREMENT"})
        for n in range(1, 40)
    ]
    grid = (SIZE, SIZE, 1)
    path = raw_files.write_ismrmrd(tmp_path / "a.h5", [*noise_scan, *raw_files.lines_of(kspace)], grid, grid)
    expected = 0.02 * np.linalg.norm(MAPS[:, 0, 0].conj() @ MIXING)
    found = recon.reconstruct_images(recon.read(path, content="kspace"), ZERO_FILLED, "noise")["noise"]
    assert np.median(found) == pytest.approx(expected, rel=0.2)


def test_spokes_have_the_scatter_of_repeated_scans():
    trajectory = recon.masks.draw_trajectory("golden_angle", (SIZE, SIZE), 1.5)
    clean = nufft(torch.tensor(MAPS * BODY), torch.from_numpy(trajectory)).numpy()
    scans = clean + 0.02 * helpers.noise(12, *clean.shape)
    options = {"trajectory": trajectory, "matrix": (SIZE, SIZE), "delay_correction": False}
    scatter = recon.reconstruct(scans, ZERO_FILLED, **options).var(0, ddof=1)[INSIDE].mean() ** 0.5
    found = recon.reconstruct_images(scans[:1], ZERO_FILLED, ["noise", "contrast_kept"], replicas=6, **options)
    assert found["noise"][0, INSIDE].mean() == pytest.approx(scatter, rel=0.15)
    weights = recon.physics.density_weights(torch.from_numpy(trajectory), (SIZE, SIZE)).numpy()
    of_gridding = ((weights**2).sum() * weights.size) ** 0.5 / SIZE**2
    assert np.median(found["g_factor"][0, INSIDE]) == pytest.approx(of_gridding, rel=0.1)
    assert found["contrast_kept"][0, INSIDE].mean() == pytest.approx(1, abs=0.15)


@pytest.mark.slow
def test_pretrained_has_the_scatter_of_repeated_scans():
    model, mask = recon.load_model("pretrained"), line_mask(SIZE, 4, 8)
    scans = np.concatenate([noisy(0.05, seed, MIXING) for seed in range(16)])
    scatter = recon.reconstruct(scans, model, mask).var(0, ddof=1)[INSIDE].mean() ** 0.5
    found = recon.reconstruct_images(scans[:1], model, "noise", mask)["noise"][0, INSIDE]
    assert (found**2).mean() ** 0.5 == pytest.approx(scatter, rel=0.25)


class Dropping(torch.nn.Module):
    needs = recon.models.Needs(input="kspace")

    def forward(self, y):
        return recon.Estimate((y.coil_images * torch.rand(SIZE, SIZE).round(),))


def test_what_a_model_draws_is_no_noise():
    found = recon.reconstruct_images(noisy(), Dropping(), "noise")
    assert found["noise"].max() < 0.04


@pytest.mark.matrix
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("unet", {}),
        ("varnet", {"compress": 3}),
        ("rim", {"augment": True, "strips": 2}),
        ("promptmr", {"estimate_error": True}),
    ],
)
@pytest.mark.parametrize("frames", [3, 1])
def test_any_model_has_the_maps(name, options, frames):
    kspace = np.stack([noisy(seed=frame) for frame in range(frames)], 2)
    model = helpers.with_weights(name, **helpers.SMALL[name])
    options = {"crop": (40, 32), "replicas": 2, **options}
    found = recon.reconstruct_images(kspace, model, ["noise", "contrast_kept"], line_mask(SIZE), **options)
    for each in ("noise", "g_factor", "snr", "contrast_kept"):
        assert found[each].shape == (1, frames, 40, 32)
        assert np.isfinite(found[each]).all()
    assert found["noise"].any()


def test_an_empty_slice_has_no_noise():
    found = recon.reconstruct_images(np.concatenate([noisy(), 0 * CLEAN]), ZERO_FILLED, ["noise", "contrast_kept"])
    assert not found["noise"][1].any()
    assert not found["contrast_kept"][1].any()


def test_the_command_saves_shows_and_sums_up_the_maps(tool, tmp_path):
    path = write(tmp_path / "a.h5", kspace=noisy() * line_mask(SIZE, 2, 12))
    flags = ["-m", "cg_sense", "--contrast-kept", "--lesion-sizes", "3", "--noise", "--replicas", 4]
    printed = tool("reconstruct", path, "-o", "out", *flags)
    image, kept = read("out/a.h5"), read("out/a.h5", "contrast_kept")
    assert f"a lesion of 5 pixels keeps {kept[image > 0.1 * image.max()].mean():.0%} of its contrast" in printed
    assert "a lesion of 3 pixels" in printed
    assert "median SNR" in printed
    assert relative_error(read("out/a.h5", "snr") * read("out/a.h5", "noise"), image) < 1e-5
    with Image.open("out/a.png") as picture:
        assert picture.size == (5 * SIZE, SIZE)


def test_a_test_and_its_report_score_each_size_beside_psnr(run, tool, tmp_path):
    out = run(*helpers.ZERO_FILLED, "TEST.CONTRAST_KEPT=True", "TEST.LESION_SIZES=3,9", "TEST.SAVE=noise")
    mean = scores(out)["mean"]
    assert 0 < mean["contrast_kept_3"] < mean["contrast_kept"] < mean["contrast_kept_9"] < 1
    assert "contrast_kept_9" in (out / "stdout.log").read_text()
    assert read(next(out.glob("test/*/reconstructions/*.h5")), "g_factor").any()
    tool("report", out, "-o", "table.md")
    assert "contrast\\_kept\\_9 ↑" in (tmp_path / "table.md").read_text()


LEARNS = ["MODEL.MODEL_NAME=my_lab.HopefulLearner", "SIMULATED.VOLUMES=2,6,6", "SOLVER.MAX_EPOCH=1"]


def test_validation_calibrates_the_error_and_the_checkpoint_carries_that(run, tool, tmp_path):
    out = run(*LEARNS)
    assert scores(out)["error"]["mean"]["expected_psnr"] == pytest.approx(scores(out)["mean"]["psnr"], abs=1.5)
    tool("export", out, "-o", "shared.pyth")
    model = recon.load_model("shared.pyth", model_name="my_lab.HopefulLearner")
    found = recon.reconstruct_images(noisy(), model, [], line_mask(SIZE))["error"]
    y = recon.measure(noisy(), model, line_mask(SIZE))
    gain = helpers.stored(out)["calibration"]["gain"]
    assert gain > 2
    assert relative_error(found, gain * y.unscale(model(y).extras["error"])[0].detach().numpy()) < 1e-5


def test_an_estimate_that_nothing_has_checked_is_not_called_error(run, tool, tmp_path):
    out = run(*LEARNS, "DATA.VAL=[]")
    assert "error" not in scores(out)
    path = write(tmp_path / "a.h5", kspace=noisy() * line_mask(SIZE))
    words = ["-m", next(out.glob("checkpoints/*.pyth")), "--model-name", "my_lab.HopefulLearner"]
    assert "PSNR" not in tool("reconstruct", path, "-o", "images", *words)
    assert read("images/a.h5", "uncalibrated_error").any()
    assert "expected PSNR" in tool("reconstruct", path, "-o", "resampled", "--error", *words)


def test_no_error_is_scored_on_the_scans_that_calibrated_it(run, tmp_path):
    path = write_scan(tmp_path / "a.h5")
    out = run(*LEARNS, "DATA.VAL", path, "DATA.TEST", path)
    assert "error" not in scores(out)
    assert "calibrated on the test data" in (out / "stdout.log").read_text()


def test_a_clean_scan_under_mild_sampling_gets_a_second_opinion(device):
    """Each coil sees its own change across the slice, which no two sets of maps explain."""
    head = helpers.ifft(internals.head(64, 12, split="unseen"))
    kspace = fft(head + 0.3 * np.roll(head, (1, 7), (1, 2)) + 0.3 * np.roll(head, (5, -9), (1, 2))).astype("c8")

    def score(name, mask):
        return psnr(recon.reconstruct(kspace, recon.load_model(name).to(device), mask), helpers.rss(kspace))

    mild, hard = line_mask(64, 2, 24), line_mask(64, 4, 8)
    assert score("pretrained", mild) > score("pretrained_v2", mild) + 0.5
    assert score("pretrained", mild) > score("grappa", mild) - 0.1
    assert score("pretrained", hard) == pytest.approx(score("pretrained_v2", hard), abs=1e-3)


def test_a_diagonal_lattice_with_a_separate_reference():
    kspace = torch.tensor(internals.head(32, 6))[:, :, None]
    lattice = (torch.arange(32)[:, None] + torch.arange(32)) % 2 == 0
    y = recon.stages.scale(
        recon.Measurement(kspace, lattice[None, None, None], kspace * torch.tensor(line_mask(32, 99, 16)))
    )
    with torch.no_grad():
        image = y.unscale(recon.load_model("pretrained")(recon.stages.maps(y, recon.coils.soft_espirit)).magnitude())
    assert image.isfinite().all()


@pytest.mark.slow
def test_a_spiral_whose_centre_is_sparse_calibrates_itself():
    from non_cartesian import every_third_arm

    kspace = internals.head(64, 8, split="unseen")
    trajectory = every_third_arm((64, 64))
    samples = nufft(torch.tensor(helpers.ifft(kspace), dtype=torch.complex64), torch.from_numpy(trajectory)).numpy()
    true_maps = recon.coils.soft_espirit(torch.tensor(kspace)[:, :, None])[:, :, :, 0].numpy()
    model = recon.load_model("pretrained")
    own, best = (
        psnr(recon.reconstruct(samples, model, maps=maps, trajectory=trajectory, matrix=(64, 64)), helpers.rss(kspace))
        for maps in (None, true_maps)
    )
    assert own > best - 1.5
