"""What a result shows is what it seems to show."""

import io
import json

import helpers
import numpy as np
import pytest
import torch
from helpers import RIM, SMALL, ZERO_FILLED, kspace, line_mask, records, scores, write, write_scan
from PIL import Image
from raw_files import lines_of, write_ismrmrd

import recon

FINE_TUNING = ["MODEL.MODEL_NAME=pretrained", "SOLVER.MAX_STEPS=1", "MASK.CENTER_FRACTIONS=0.2"]


@pytest.fixture
def two_echoes(tmp_path):
    """Only the middle slice of each echo holds more than noise."""
    data = 1e-6 * helpers.noise(2, 5, 3, 24, 32)
    data[:, 2] += kspace(2)
    lines = [line for echo in (0, 1) for n in range(5) for line in lines_of(data[echo, n], slice=n, contrast=echo)]
    return write_ismrmrd(tmp_path / "echoes.h5", lines, (24, 32, 1), (24, 32, 1))


def test_central_slices_are_those_of_each_echo(run, two_echoes, tmp_path):
    words = [*RIM, "SOLVER.MAX_STEPS=1", "TEST.ENABLE=False", "MASK.TYPE=my_lab.checkerboard", "DATA.VAL"]
    central = run(*words, two_echoes, "VAL.CENTRAL_SLICES=1")
    expected = run(*words, write(tmp_path / "x/echoes.h5", kspace=recon.read(two_echoes).kspace[[2, 7]]), out="x")
    assert records(central, "val")[0]["psnr"] == pytest.approx(records(expected, "val")[0]["psnr"], abs=1e-3)


def test_the_pictures_show_the_middle_of_an_echo(run, tool, two_echoes, tmp_path):
    out = run(*ZERO_FILLED, "DATA.TEST", two_echoes)
    preview = np.asarray(Image.open(io.BytesIO((out / "test/echoes_4x/previews/echoes.png").read_bytes())))
    target = recon.read(two_echoes).target[2]
    assert np.corrcoef(preview[:, 64:96].ravel(), target.ravel())[0, 1] > 0.99
    tool("report", out)
    assert "slice 2 " in (tmp_path / "report.html").read_text()


def test_added_noise_goes_by_the_middle_of_an_echo(run, two_echoes):
    out = run(*ZERO_FILLED, "DATA.TEST", two_echoes, "TEST.ROBUSTNESS.NOISE=0.5")
    assert scores(out, "*noise*")["mean"]["psnr"] < scores(out, "echoes_4x")["mean"]["psnr"] - 3


def test_starting_weights_get_a_lower_rate(run):
    words = [*FINE_TUNING, "DATA.VAL=[]", "TEST.ENABLE=False", "SOLVER.LR_POLICY=constant"]
    assert records(run(*words))[0]["lr"] == pytest.approx(1e-4)
    assert records(run(*words, "SOLVER.MAX_STEPS=2"))[-1]["lr"] == pytest.approx(1e-4)


def test_a_head_on_frozen_weights_keeps_the_usual_rate(run):
    head = ["MODEL.SEGMENTATION.CLASSES=none,white", "TRAIN.FREEZE=wrapped", "SOLVER.LR_POLICY=constant"]
    assert records(run(*FINE_TUNING, *head, "DATA.VAL=[]", "TEST.ENABLE=False"))[0]["lr"] == pytest.approx(1e-3)


def test_starting_weights_stay_the_best_until_they_are_beaten(run):
    out = run(*FINE_TUNING, "SOLVER.BASE_LR=0.02")
    before, after = records(out, "val")
    assert after["ssim"] < before["ssim"]
    assert scores(out)["mean"] == pytest.approx(
        scores(run(*FINE_TUNING, "TRAIN.ENABLE=False", out="plain"))["mean"], rel=1e-3
    )


def test_fine_tuning_works_on_undersampled_scans(run, tmp_path):
    for seed, split in enumerate(("train", "val")):
        write(tmp_path / split / "a.h5", kspace=kspace(1, seed=2 * seed) * line_mask(32, 2, 10))
    out = run(
        *FINE_TUNING, "DATA.TRAIN", tmp_path / "train", "DATA.VAL", tmp_path / "val", "DATA.TEST", tmp_path / "val"
    )
    assert [record["step"] for record in records(out, "val") if "loss" in record] == [0, 1]
    assert scores(out)["unscored"] == ["a.h5"]


def test_random_weights_are_refused():
    with pytest.raises(recon.ReconError, match="random weights"):
        recon.reconstruct(kspace(), recon.load_model("varnet", **SMALL["varnet"]), line_mask(32))


def test_weights_that_have_learned_or_are_asked_for_are_taken():
    model = recon.load_model("rim", **SMALL["rim"])
    before = recon.reconstruct(kspace(), model, line_mask(32), random_weights=True)
    y = recon.measure(kspace(), model, line_mask(32))
    model(y).magnitude().sum().backward()
    torch.optim.SGD(model.parameters(), lr=1e-4).step()
    assert not np.array_equal(recon.reconstruct(kspace(), model, line_mask(32)), before)


def test_every_table_gives_the_achieved_acceleration(run, tool, tmp_path, capsys):
    out = run(*RIM, "SOLVER.MAX_STEPS=1", "DATA.TEST", write_scan(tmp_path / "a.h5"), "MASK.TYPE=equispaced")
    validation = next(line for line in capsys.readouterr().out.splitlines() if " val " in line)
    achieved = scores(out)["acceleration"]["mean"]
    assert achieved != 4
    tool("report", out, "-o", "report")
    texts = {name: (tmp_path / "report" / name).read_text() for name in ("report.html", "tables.md", "tables.tex")}
    texts |= {"score": tool("score", out / "test/a_4x/reconstructions", "a.h5"), "card": tool("export", out, "--card")}
    assert [name for name, text in texts.items() if f"{achieved:.2f}x" not in text] == []
    assert json.dumps(achieved) in (tmp_path / "report/tables.csv").read_text()
    assert f"{records(out, 'val')[0]['acceleration']:.2f}x" in validation


@pytest.mark.parametrize("value", [np.nan, 0])
def test_a_strict_run_refuses_what_a_strict_check_does(refused, tool, tmp_path, value):
    data = kspace(slices=20)
    data[0] = value
    path = write(tmp_path / "a.h5", kspace=data)
    assert "slices" in tool("check", path, "--strict", fails=True)
    assert "slices" in refused(*RIM, "DATA.TRAIN", path, "DATA.STRICT=True", "SOLVER.MAX_STEPS=1", "TRAIN.BATCH_SIZE=1")


def test_export_prints_no_card_before_it_refuses(run, capsys):
    out = run(*RIM, "SOLVER.MAX_STEPS=1", "TEST.ENABLE=False")
    capsys.readouterr()
    with pytest.raises(SystemExit):
        recon.cli.main(["export", str(out), "-o", str(out / "model.txt")])
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize(("length", "counts"), [(9, [9, 9, 6]), (10, [10, 14]), (12, [12, 12])])
def test_frames_keep_every_shot(tmp_path, length, counts):
    points = recon.masks.draw_trajectory("golden_angle", (24, 24), 1)
    grid = np.arange(24) - 12
    waves = np.exp(-2j * np.pi * (points[..., :1, None] * grid[:, None] + points[..., 1:, None] * grid) / 24)
    samples = np.einsum("scij,tkij->sctk", helpers.ifft(kspace(1, 3, 24, 24)), waves).astype(np.complex64)
    np.savez(tmp_path / "a.npz", kspace=samples[0], trajectory=points)
    options = {"matrix": (24, 24), "delay_correction": False}
    scan = recon.read(tmp_path / "a.npz", shots_per_frame=length, **options)
    assert scan.mask[0].any(-1).sum(-1).tolist() == counts

    model, last = recon.load_model("zero_filled"), slice(-counts[-1], None)
    alone = recon.reconstruct(samples[:, :, last], model, trajectory=points[last], **options)
    assert helpers.relative_error(recon.reconstruct(scan, model)[:, -1], alone) < 1e-3
