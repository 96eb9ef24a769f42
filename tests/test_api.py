import re

import helpers
import numpy as np
import pytest
import torch
from helpers import RIM, SMALL, kspace, line_mask, relative_error, write

import recon
from recon.errors import ReconError


def test_arrays_come_back_as_they_went_in():
    data, model = kspace(rows=15, columns=21), recon.load_model("zero_filled")
    expected = helpers.rss(data * line_mask(21))
    image = recon.reconstruct(data.astype(np.complex128), model, line_mask(21).astype(float))
    tensor = recon.reconstruct(torch.from_numpy(data), model, torch.from_numpy(line_mask(21)).expand(15, 21))
    assert isinstance(image, np.ndarray)
    assert isinstance(tensor, torch.Tensor)
    assert image.dtype == np.float32
    assert relative_error(image, expected) < 1e-5
    assert relative_error(tensor, expected) < 1e-5
    assert (
        relative_error(recon.reconstruct(data[::-1], model, crop=(8, 9)), helpers.crop(helpers.rss(data[::-1]), 8, 9))
        < 1e-5
    )


def test_the_mask_is_found_and_the_rest_ignored():
    data, model, mask = kspace(), helpers.with_weights("rim", **SMALL["rim"]).train(), line_mask(32)
    poisoned = np.where(mask, data, np.nan)
    assert np.array_equal(recon.reconstruct(data * mask, model), recon.reconstruct(poisoned, model, mask))
    assert model.training
    assert np.isnan(poisoned).any()


@pytest.mark.cpu
def test_python_and_the_command_line_agree(run, tmp_path):
    data = kspace() * line_mask(32)
    out = run(*RIM, "INPUT.SCALING=kspace", "DATA.TEST", write(tmp_path / "a.h5", kspace=data))
    model = recon.load_model(out / "checkpoints/best.pyth")
    assert np.array_equal(recon.reconstruct(data, model), helpers.reconstruction(out, "a.h5"))
    assert recon.load_model(str(out / "checkpoints/best.pyth"), steps=5).steps == 5


@pytest.mark.slow
def test_the_examples_in_the_docs(tool, tmp_path, monkeypatch):
    page, data = (helpers.ROOT / "docs/extending.md").read_text(), helpers.kspace()
    (tmp_path / "documented.py").write_text("".join(re.findall("```python(.*?)```", page, re.DOTALL)))
    monkeypatch.syspath_prepend(tmp_path)
    for folder, samples in {"train": helpers.kspace(seed=5), "scans": data}.items():
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "a.raw").write_bytes(np.array(samples.shape, np.int32).tobytes() + samples.tobytes())
    for command in re.findall("^recon (.*)", page.replace("my_lab", "documented"), re.MULTILINE):
        tool(*(helpers.TINY if command.startswith("OUTPUT_DIR") else []), *command.split())
    result = helpers.scores(tmp_path / "model")
    assert result["mean"]["psnr"] > result["zero_filled"]["mean"]["psnr"]
    assert helpers.scores(tmp_path / "mask")["mean"] != result["zero_filled"]["mean"]
    assert helpers.records(tmp_path / "loss")[0]["loss_documented.charbonnier"] > 0
    assert helpers.scores(tmp_path / "metric")["mean"]["largest_error"] > 0
    assert helpers.records(tmp_path / "objective")[0]["loss"] < 0.1  # It is not the usual loss, which is far larger.
    assert helpers.read(tmp_path / "heads/a.h5", "segmentation").shape == (2, 24, 32)
    assert helpers.scores(tmp_path / "missed")["mean"]["missed_pixels"] > 0
    assert list(helpers.scores(tmp_path / "format")["volumes"]) == ["a.raw"]
    assert helpers.relative_error(np.load(tmp_path / "reconstructions/a.npy"), helpers.rss(data)) < 1e-5


def test_outside_models_need_naming(run):
    path = run("MODEL.MODEL_NAME=my_lab.MyNet", "MODEL.ARGS.gain=2") / "checkpoints/best.pyth"
    with pytest.raises(ReconError, match="model_name"):
        recon.load_model(path)
    assert recon.load_model(path, model_name="my_lab.MyNet").gain == 2
    assert recon.load_model("my_lab.MyNet", gain=3).gain == 3


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        (lambda model: recon.load_model("rimm"), "rim?"),
        (lambda model: recon.load_model("rim", step=2), "steps?"),
        (lambda model: recon.load_model("nowhere.pyth"), "no such checkpoint"),
        (lambda model: recon.load_model("x.pt", "fastmir"), "fastmri?"),
        (lambda model: recon.reconstruct(kspace()[0], model), "(slices, coils, H, W)"),
        (lambda model: recon.reconstruct(kspace().real, model), "complex"),
        (lambda model: recon.reconstruct(kspace(), model, np.ones(24)), "(32,) or (24, 32)"),
        (lambda model: recon.reconstruct(kspace(), model, maps=kspace(coils=2)), "like kspace"),
        (lambda model: recon.reconstruct(kspace() * np.nan, model), "slice 0"),
        (lambda model: recon.reconstruct(kspace(), "rim"), "load_model"),
    ],
)
def test_mistakes(call, expected):
    with pytest.raises(ValueError) as error:
        call(recon.load_model("zero_filled"))
    assert expected in str(error.value)
