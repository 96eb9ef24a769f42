"""The expected error: where it goes, how it is scored and calibrated, and the estimate for other models."""

import re

import h5py
import helpers
import internals
import numpy as np
import pytest
import torch
from helpers import line_mask, read, relative_error, scores, write, write_scan
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy import ndimage, stats

import recon
from recon.metrics import expected, expected_psnr, psnr

HOPEFUL = ["MODEL.MODEL_NAME=my_lab.Hopeful", "TRAIN.ENABLE=False"]
LEARNS = ["MODEL.MODEL_NAME=my_lab.HopefulLearner", "SOLVER.MAX_STEPS=1"]


def head(size=64, coils=8):
    return internals.head(size, coils, split="unseen")


def picture_of(path):
    with Image.open(path) as image:
        return np.asarray(image).astype(float)


def test_the_command_and_python_give_one_error_at_the_scale_of_the_image(tool, tmp_path, device):
    data = 1e-5 * head() * line_mask(64, 2, 16)
    printed = tool("reconstruct", write(tmp_path / "a.h5", kspace=data), "-o", "out", "--strict", "--error-factor", 2)
    image, error = (read("out/a.h5", name) for name in ("reconstruction", "error"))
    in_python = recon.reconstruct_images(data * 1e5, recon.load_model("pretrained").to(device), "error")
    assert relative_error(in_python["error"] * 1e-5, error) < 1e-2
    assert relative_error(read("out/a.h5", "error_bound"), 2 * error) < 1e-6
    assert f"expected PSNR {10 * np.log10(image.max() ** 2 / (error**2).mean()):.1f} dB" in printed
    assert abs(expected_psnr(image, error) - psnr(image, 1e-5 * helpers.rss(head()))) < 3

    picture = picture_of("out/a.png")
    assert picture.shape == (64, 128)
    assert abs(picture[12:, 64:] - 5 * 255 * error[0, 12:] / np.quantile(image, 0.999)).max() < 1


def test_a_fully_sampled_scan_has_no_error(tool, tmp_path):
    assert "PSNR" not in tool("reconstruct", write(tmp_path / "a.h5", kspace=head()), "-o", "out")
    assert not read("out/a.h5", "error").any()
    assert picture_of("out/a.png").shape == (64, 64)


def test_poor_quality_gets_a_warning(tool, tmp_path, capsys):
    data = head(coils=2) * line_mask(64, 8, 4)
    path = write(tmp_path / "a.h5", kspace=data)
    assert re.search(
        r"^warning: .*a.h5: its expected PSNR is \d+.\d dB, below 30", tool("reconstruct", path, "-o", "out")
    )
    with h5py.File("out/a.h5") as file:
        assert "expected PSNR" in file.attrs["warnings"]
    assert "expected PSNR" in tool("reconstruct", path, "-o", "strict", "--strict", fails=True)
    assert not (tmp_path / "strict").exists()
    recon.reconstruct(data, recon.load_model("pretrained"))
    assert capsys.readouterr().out.count("warning: ") == 1


def test_views_keep_the_error():
    model, data = recon.load_model("pretrained"), head(48)
    plain, viewed = (
        recon.reconstruct_images(data, model, [], line_mask(48, 3, 12), **options)["error"]
        for options in ({}, {"augment": True, "strips": 2, "overlap_rows": 16})
    )
    assert relative_error(viewed, plain) < 0.25


@pytest.mark.slow
def test_the_real_scans_get_no_false_alarm_and_a_true_figure(real_data, tool):
    tool("reconstruct", real_data / "scans/r4", "-o", "out", "--strict")
    for name in helpers.TUNED_BART:
        image, error = (read(f"out/{name}", dataset) for dataset in ("reconstruction", "error"))
        target = read(real_data / "scans/full" / name, "reconstruction_rss")
        assert abs(expected_psnr(image, error) - psnr(image, target)) < 3


@pytest.mark.matrix
@pytest.mark.parametrize(
    ("name", "kind"),
    [("pretrained_v1", "equispaced"), ("cg_sense", "random"), ("l1_wavelet", "poisson"), ("cg_sense", "golden_angle")],
)
def test_the_slow_estimate_is_near_the_true_error(run, name, kind):
    words = [f"MODEL.MODEL_NAME={name}", f"MASK.TYPE={kind}", "MASK.ACCELERATIONS=3", "MASK.CENTER_FRACTIONS=0.15"]
    words += ["TRAIN.ENABLE=False", "SIMULATED.VOLUMES=1,1,1", "SIMULATED.SIZES=48", "SIMULATED.COILS=6"]
    found = scores(run(*words, "SIMULATED.SLICES=1", "TEST.ESTIMATE_ERROR=True"))
    assert abs(found["error"]["mean"]["expected_psnr"] - found["mean"]["psnr"]) < 4
    assert found["error"]["mean"]["rank_correlation"] > 0.2


def test_the_slow_estimate_is_asked_for_and_leaves_the_image(tool, tmp_path):
    data, model = head(32, 4) * line_mask(32, 2, 8), recon.load_model("cg_sense")
    path = write(tmp_path / "a.h5", kspace=data)
    assert "PSNR" not in tool("reconstruct", path, "-m", "cg_sense", "-o", "plain")
    assert "expected PSNR" in tool("reconstruct", path, "-m", "cg_sense", "-o", "out", "--error")
    assert np.array_equal(read("out/a.h5"), read("plain/a.h5"))
    assert relative_error(recon.reconstruct_images(data, model, "error")["error"], read("out/a.h5", "error")) < 1e-3
    assert "--error" in tool("reconstruct", path, "-m", "cg_sense", "-o", "bound", "--error-factor", 2, fails=True)
    assert recon.reconstruct_images(head(32, 4), model, "error")["error"].max() < 1e-5
    magnitudes_alone = helpers.with_weights("unet", **helpers.SMALL["unet"])
    assert recon.reconstruct_images(data, magnitudes_alone, "error")["error"].min() > 0


def test_a_test_scores_the_error_of_any_model(run, tmp_path):
    path = write_scan(tmp_path / "a.h5")
    out = run(*LEARNS, "DATA.TEST", path, "TEST.ERROR_FACTOR=3")
    (saved,) = out.glob("test/*/reconstructions/a.h5")
    image, error, target = read(saved), read(saved, "error"), read(path, "reconstruction_rss")
    actual, body = abs(image - target), target > 0.1 * target.max()
    means = [ndimage.uniform_filter(x, (1, 5, 5))[body] for x in (error, actual)]
    assert scores(out)["error"]["mean"] == pytest.approx(
        {
            "expected_psnr": 10 * np.log10(image.max() ** 2 / (error**2).mean()),
            "rank_correlation": stats.spearmanr(*means).statistic,
            "within_1": (actual <= error)[body].mean(),
            "within_2": (actual <= 2 * error)[body].mean(),
            "within_bound": (actual <= read(saved, "error_bound"))[body].mean(),
        },
        abs=0.01,
    )
    assert "rank correlation" in (out / "stdout.log").read_text()


@pytest.mark.slow
def test_validation_data_calibrates_the_bound_of_each_set(run, refused, tmp_path):
    words = [
        *HOPEFUL,
        "SIMULATED.VOLUMES=1,20,20",
        "MASK.TYPE=equispaced",
        "MASK.ACCELERATIONS=2,6",
        "TEST.ERROR_COVERAGE=0.9",
    ]
    out = run(*words)
    mild, hard = (scores(out, f"simulated_{rate}x")["error"] for rate in (2, 6))
    assert mild["mean"]["expected_psnr"] == pytest.approx(scores(out, "simulated_2x")["mean"]["psnr"], abs=1)
    assert mild["mean"]["expected_psnr"] > hard["mean"]["expected_psnr"]
    assert [each["mean"]["within_bound"] for each in (mild, hard)] == pytest.approx([0.9, 0.9], abs=0.05)

    path = write_scan(tmp_path / "a.h5")
    on_itself = scores(
        run(*words, "DATA.VAL", path, "DATA.TEST", path, helpers.OVERLAP, "MASK.ACCELERATIONS=4", out="same")
    )
    assert on_itself["error"]["mean"]["within_bound"] == pytest.approx(0.9, abs=0.003)

    acquired = write(tmp_path / "b.h5", kspace=helpers.kspace(seed=5) * line_mask(32))
    assert "sampled as the test's" in refused(*words, "DATA.VAL", path, "DATA.TEST", acquired, out="acquired")
    assert "DATA.VAL" in refused(*words, "DATA.VAL=[]", out="none")
    assert "only one" in refused(*words, "TEST.ERROR_FACTOR=2", out="both")
    assert "gives no calibrated error" in refused(*words, "MODEL.MODEL_NAME=zero_filled", out="other")
    assert "expected_psnr" in scores(run(*LEARNS, "DATA.TEST", acquired, out="no target"))["error"]["mean"]


@given(st.integers(0, 1000), st.floats(0.5, 0.99))
def test_normal_errors_give_the_normal_factor(seed, coverage):
    generator = torch.Generator().manual_seed(seed)
    error = 0.01 + 0.1 * torch.rand(4, 1, 128, 128, generator=generator)
    target = torch.ones_like(error)
    image = target + error * torch.randn(error.shape, generator=generator)
    factor = expected.factor_for(coverage, [expected.ratio_quantiles(image, error, target)])
    assert factor == pytest.approx(stats.norm.ppf((1 + coverage) / 2), rel=0.03)


@given(st.integers(0, 1000), st.floats(1e-3, 1e3))
def test_the_loss_is_least_at_the_root_mean_square(seed, scale):
    actual = scale * torch.randn(1, 16, 16, generator=torch.Generator().manual_seed(seed)) ** 3
    sizes = actual.square().mean().sqrt() * torch.tensor([0.9, 1, 1.1])
    assert recon.losses.error_nll(sizes[:, None, None, None].expand(3, 1, 16, 16), actual).argmin() == 1


def test_fine_tuning_trains_the_estimate_too(run, refused):
    out = run("MODEL.MODEL_NAME=pretrained", "SOLVER.MAX_STEPS=1", "DATA.VAL=[]", "TEST.ENABLE=False")
    before = recon.load_model("pretrained").state_dict()["error.head.weight"]
    assert not torch.equal(helpers.stored(out)["model_state"]["error.head.weight"], before)
    assert "extras['error']" in refused(*helpers.RIM, "LOSS.NAMES=l1,error_nll", out="other")
