"""The library, through its public names alone."""

import inspect
import pickle
import re
import subprocess
import sys

import helpers
import numpy as np
import pytest
import torch
from helpers import ROOT, SMALL, kspace, line_mask, noise, relative_error, write, write_scan
from hypothesis import given
from hypothesis import strategies as st
from release_runs import write_raw_scan

import recon
from recon import ReconError, coils, losses, masks, metrics, models, physics, stages

PUBLIC_MODULES = [recon, *filter(inspect.ismodule, (getattr(recon, name) for name in recon.__all__))]


def cine(frames=3, rows=20, columns=24):
    return kspace(2 * frames, 3, rows, columns).reshape(2, frames, 3, rows, columns).swapaxes(1, 2)


def small(name, device="cpu"):
    torch.manual_seed(0)
    return helpers.with_weights(name, **SMALL.get(name, {})).to(device)


def test_the_api_page_is_current():
    generated = subprocess.run([sys.executable, ROOT / "docs/api_reference.py"], capture_output=True, text=True)
    assert generated.stdout == (ROOT / "docs/api.md").read_text(), "run: python docs/api_reference.py > docs/api.md"


@pytest.mark.parametrize("module", PUBLIC_MODULES, ids=lambda module: module.__name__)
def test_every_public_name_is_documented(module):
    page = (ROOT / "docs/api.md").read_text()
    for name in module.__all__:
        export = getattr(module, name)
        assert export.__doc__, name
        assert f"`{module.__name__}.{name}`" in page, name
        if inspect.isclass(export):
            members = {key: x for key, x in vars(export).items() if key[0] != "_" and hasattr(x, "__get__")}
            assert [
                key for key, member in members.items() if not (member.__doc__ or hasattr(export.__base__, key))
            ] == []


def test_the_tutorial(tmp_path, monkeypatch, capsys):
    page = (ROOT / "docs/tutorial.md").read_text()
    code = "".join(re.findall("```python(.*?)```", page, re.DOTALL))
    public = {f"{module.__name__}.{name}" for module in PUBLIC_MODULES for name in module.__all__}
    assert set(re.findall(r"\brecon(?:\.[a-z]\w*)?\.\w+", code)) <= public
    assert "from recon" not in code

    (command,) = re.findall(r"^(ismrmrd_\S+) (.*)", page, re.MULTILINE)
    helpers.oracle(command[0], *command[1].split(), cwd=tmp_path)
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "__main__"}
    exec(code, names)
    assert names["scores"]["psnr"] > names["baseline"]["psnr"] + 3
    assert relative_error(abs(names["complex_image"]), names["image"]) < 1e-5
    assert (tmp_path / "tutorial_run/test/simulated_4x/scores.json").exists()


def test_a_scan_shows_what_its_file_holds(tmp_path):
    data, maps = kspace(rows=30), noise(2, 3, 30, 32)
    scan = recon.read(write(tmp_path / "a.h5", kspace=data, maps=maps, mask=line_mask(32)))
    assert scan.shape == scan.kspace.shape
    assert np.array_equal(scan.kspace, data * line_mask(32))
    assert scan.mask.shape == (2, 30, 32)
    assert (scan.mask == line_mask(32)).all()
    assert np.array_equal(scan.maps[:, 0], maps)
    assert scan.target is scan.calibration is scan.noise is None
    model = recon.load_model("cg_sense")
    from_arrays = recon.reconstruct(scan.kspace, model, scan.mask, scan.maps)
    assert relative_error(recon.reconstruct(scan, model), from_arrays) < 1e-4

    path = write_scan(tmp_path / "b.h5", data, size=(14, 20))
    assert relative_error(recon.read(path).target, helpers.crop(helpers.rss(data), 14, 20)) < 1e-6
    assert recon.reconstruct(recon.read(path), model).shape == (2, 14, 20)
    assert recon.reconstruct(recon.read(path, no_crop=True), model).shape == (2, 30, 32)
    assert "b.h5" in repr(recon.read(path))


@pytest.mark.cpu
def test_reading_takes_the_options_of_the_command(tmp_path, image_of, capsys):
    path, model = write_raw_scan(tmp_path / "a.dat"), recon.load_model("pretrained")
    scan = recon.read(path, whiten=True, compress=3)
    assert scan.shape == (1, 3, 16, 28)
    assert recon.read(path).noise.shape == (4, 4)
    assert scan.voxel_size == (3, 1, 1)
    assert np.array_equal(recon.reconstruct(scan, model), image_of(path, "--whiten", "--compress", 3))
    assert relative_error(recon.reconstruct(scan.kspace, model), recon.reconstruct(scan, model)) < 1e-3

    np.savez(tmp_path / "b.npz", images=helpers.ifft(kspace()).T, other=kspace())
    options = {"variable": "images", "axes": ["phase", "readout", "coil", "slice"], "content": "Images"}
    assert relative_error(recon.read(tmp_path / "b.npz", **options).kspace, kspace()) < 1e-5
    np.save(tmp_path / "c.npy", np.fft.ifftshift(kspace(1, 1, 40, 48)[0, 0]))
    capsys.readouterr()
    assert "is centred" in recon.read(tmp_path / "c.npy").mended[0]
    assert capsys.readouterr().out.startswith("mended: ")


def test_a_reader_of_ones_own_may_be_defined_again(tmp_path):
    (tmp_path / "a.raw").touch()
    readers = [lambda path, factor=factor: factor * kspace() for factor in (1, 2)]
    for factor, reader in enumerate(readers, 1):
        reader.suffixes = [".raw"]
        assert np.array_equal(recon.read(tmp_path / "a.raw", reader=reader).kspace, factor * kspace())


def test_cine_from_an_array_a_tensor_or_a_file(tmp_path, device):
    data, model = cine(), recon.load_model("zero_filled")
    mask = masks.draw("kt_uniform", data.shape, 2, frames=3)
    expected = helpers.rss(data * mask)
    np.save(tmp_path / "a.npy", data * mask)
    scan = recon.read(tmp_path / "a.npy", axes="scthw")
    tensor = recon.reconstruct(torch.from_numpy(data).to(device), model, mask)
    assert expected.shape == (2, 3, 20, 24)
    assert scan.mask.shape == (2, 3, 20, 24)
    assert tensor.device.type == device.type
    for image in (recon.reconstruct(data, model, mask), recon.reconstruct(scan, model), tensor):
        assert relative_error(image, expected) < 1e-5
    assert recon.reconstruct(data[:, :, :1], model).shape == (2, 1, 20, 24)


@pytest.mark.matrix
@pytest.mark.parametrize("name", ["pretrained", "zero_filled", "cg_sense", "grappa", "varnet", "rim", "promptmr"])
def test_the_complex_image_has_the_magnitude_and_turns_with_the_data(name, device):
    data, model, mask = kspace(), small(name, device), line_mask(32, 2, 10)
    image = recon.reconstruct(data, model, mask, complex=True)
    assert image.dtype == np.complex64
    assert relative_error(abs(image), recon.reconstruct(data, model, mask)) < 1e-5
    if name not in SMALL:  # An untrained network need not commute with a phase.
        assert relative_error(recon.reconstruct(1j * data, model, mask, complex=True), 1j * image) < 0.05


@pytest.mark.parametrize("name", ["pretrained", "zero_filled", "l1_wavelet"])
def test_the_complex_image_has_the_phase_of_the_object(name):
    u, v = np.linspace(-1, 1, 40)[:, None], np.linspace(-1, 1, 48)
    body = (u**2 + v**2 < 0.6) * np.exp(2j * u * v + 1j * v)
    maps = np.stack([np.exp((np.cos(c) + 0.3j) * u + (np.sin(c) - 0.2j * c) * v) for c in range(4)])
    maps /= np.linalg.norm(maps, axis=0)
    frames = np.stack([body, body * np.exp(0.7j)])
    data, model = helpers.fft(maps[:, None] * frames)[None], recon.load_model(name)
    mask = line_mask(48, 1 if name == "zero_filled" else 2, 16)
    inside = abs(body) > 0

    given = recon.reconstruct(data, model, mask, maps[None], complex=True)[0]
    assert relative_error(given[:, inside], frames[:, inside]) < 0.05
    first, second = recon.reconstruct(data, model, mask, complex=True)[0]
    assert np.angle(second * first.conj())[inside] == pytest.approx(0.7, abs=0.05)
    assert relative_error(recon.reconstruct(helpers.fft(body)[None, None], model, complex=True)[0], body) < 1e-5


def test_a_model_of_magnitudes_has_no_complex_image():
    with pytest.raises(ReconError, match="magnitudes alone"):
        recon.reconstruct(kspace(), small("unet"), complex=True)


def test_several_images_by_name():
    data, model, mask = kspace(), small("rim"), line_mask(32)
    images = recon.reconstruct_images(data, model, ["phase", "complex", "mask", "zero_filled", "iterates"], mask)
    assert np.array_equal(images["iterate_2"], images["image"])
    assert (images["mask"] == mask).all()
    assert relative_error(images["image"] * np.exp(1j * images["phase"]), images["complex"]) < 1e-5
    assert relative_error(images["zero_filled"], helpers.rss(data * mask)) < 1e-5

    viewed = recon.reconstruct_images(data, model, "complex", mask, augment=True, strips=2)
    assert viewed["uncertainty"].mean() > 0
    assert relative_error(abs(viewed["complex"]), viewed["image"]) < 1e-5
    assert relative_error(np.exp(1j * np.angle(viewed["complex"])), np.exp(1j * images["phase"])) < 1e-3
    with pytest.raises(ReconError, match="phase?"):
        recon.reconstruct_images(data, model, ["fase"])


@pytest.mark.matrix
@pytest.mark.parametrize("name", ["rim", "varnet", "pretrained", "promptmr", "unet"])
def test_a_measurement_from_bare_kspace_gives_the_image_and_gradients(name, device):
    data, model, mask = torch.from_numpy(kspace()).to(device).requires_grad_(), small(name, device), line_mask(32)
    y = recon.measure(data, model, mask, crop=(20, 22))
    image = y.unscale(y.crop(model(y).magnitude()))[:, 0]
    assert relative_error(image, recon.reconstruct(data, model, mask, crop=(20, 22))) < 1e-4
    image.sum().backward()
    assert data.grad.isfinite().all()
    assert data.grad[..., mask].any()
    assert not data.grad[..., ~mask].any()
    assert any(parameter.grad.any() for parameter in model.parameters())


def test_the_stages_in_turn_are_what_measure_does():
    data, mask = torch.from_numpy(kspace(coils=4)), torch.from_numpy(line_mask(32)[None])
    region = torch.from_numpy(masks.find_calibration(mask.numpy()))
    y = stages.mask(stages.crop(data[:, :, None], (24, 32)), mask[None, None, None], region)
    y = stages.mix_coils(y, coils.compression_matrix(y.kspace, 3))
    y = stages.maps(stages.rows(stages.scale(y), slice(6, 18)))
    expected = recon.measure(data, mask=mask, compress=3, crop=(12, 32), remove_oversampling=True)
    for name in ("kspace", "calibration", "maps", "scale"):
        assert relative_error(getattr(y, name), getattr(expected, name)) < 1e-4, name
    assert relative_error(physics.ifftc(stages.crop(data, (9, 10))), helpers.crop(helpers.ifft(data), 9, 10)) < 1e-5
    twice = stages.scale(stages.scale(y, "kspace"))
    assert relative_error(twice.unscale(twice.kspace), y.unscale(y.kspace)) < 1e-5


@pytest.mark.parametrize("method", ["svd", "geometric"])
def test_mixed_maps_go_with_mixed_kspace(method):
    maps, x = torch.from_numpy(noise(1, 2, 5, 1, 8, 6)), torch.from_numpy(noise(1, 2, 1, 1, 8, 6, seed=1))
    data = physics.fftc((maps * x).sum(1))
    matrix = coils.compression_matrix(data, 3, method)
    assert relative_error(physics.fftc((coils.mix_maps(maps, matrix) * x).sum(1)), coils.mix(data, matrix)) < 1e-5


@given(st.integers(1, 9), st.integers(1, 9))
def test_the_ffts_take_arrays_and_tensors(rows, columns):
    x = noise(2, rows, columns)
    for given_x in (x, torch.from_numpy(x)):
        assert type(physics.fftc(given_x)) is type(given_x)
        assert physics.fftc(given_x).dtype == given_x.dtype
        assert relative_error(physics.fftc(given_x), helpers.fft(x)) < 1e-5
        assert relative_error(physics.ifftc(given_x), helpers.ifft(x)) < 1e-5
        assert np.array_equal(physics.centre_crop(given_x, (1, 99)), helpers.crop(x, 1, columns))


@given(st.lists(st.integers(1, 3), min_size=5, max_size=5), st.sampled_from([None, 1, 2]), st.sampled_from([2, 3]))
def test_channels_come_back_as_the_image(shape, dim, axes):
    x = torch.from_numpy(noise(*shape))
    channels = models.to_channels(x, dim=dim, axes=2 if dim else axes)
    assert channels.shape[1] == 2 * (shape[dim] if dim else 1)
    assert channels.dtype == torch.float32
    assert torch.equal(channels[0, 1, ..., 0, 0].flatten()[0], x.imag.flatten()[0])
    assert torch.equal(models.to_complex(channels, x, dim), x)
    assert models.to_channels(x, x.abs()).shape[1] == 3


def test_masks_are_those_of_a_test(run, tmp_path):
    data = kspace()
    out = run(*helpers.ZERO_FILLED, "DATA.TEST", write_scan(tmp_path / "a.h5", data))
    mask = masks.draw("random", data.shape, 4, seed="a.h5")
    assert mask.shape == (1, 32)
    assert np.array_equal(masks.find_mask(data * mask), mask)
    assert relative_error(helpers.reconstruction(out, "a.h5"), helpers.rss(data * mask)) < 1e-5
    assert all(masks.draw(name, (24, 32), 2, frames=2).shape[::2] == (2, 32) for name in masks.names())


def test_metrics_and_losses_take_plain_images():
    target = helpers.rss(kspace())
    image = helpers.rss(kspace() * line_mask(32))
    expected = helpers.reference_scores(image, target)
    assert metrics.score(image, torch.from_numpy(target)) == pytest.approx(expected)
    assert {name: getattr(metrics, name)(image, target) for name in expected} == pytest.approx(expected)
    one = metrics.ssim(image[0], target[0])
    assert losses.ssim(torch.from_numpy(image[:1]), torch.from_numpy(target[:1])) == pytest.approx(1 - one, rel=1e-4)


def test_a_class_or_a_function_goes_into_a_config(tmp_path):
    class Local(torch.nn.Module):
        def __init__(self, rate: float = 1.0):
            super().__init__()
            self.rate = torch.nn.Parameter(torch.tensor(rate))

        def forward(self, y):
            x = y.adjoint(y.kspace)
            return recon.Estimate((x - self.rate * y.gradient(x),))

    def every_other(rng, shape, acceleration, fraction):
        return line_mask(shape[1], 2)[None], line_mask(shape[1], 99)[None]

    cfg = recon.get_cfg()
    cfg.merge_from_list([*helpers.TINY, "MASK.TYPE", every_other, "DATA_LOADER.NUM_WORKERS", 1])
    cfg.OUTPUT_DIR = tmp_path
    cfg.MODEL.MODEL_NAME = Local
    cfg.MODEL.ARGS.rate = 0.5
    cfg.LOSS.NAMES = [losses.l1, "ssim"]
    assert "Local" in cfg.dump()
    recon.train(cfg)
    assert recon.test(cfg.clone())["simulated_4x"]["acceleration"]["mean"] == pytest.approx(1 / line_mask(32, 2).mean())
    best = tmp_path / "checkpoints/best.pyth"
    assert recon.load_model(best, model_name=Local).rate != 0.5 == recon.load_model(Local, rate=0.5).rate
    with pytest.raises(ReconError, match="never imports code"):
        recon.load_model(best)
    cfg.MODEL.MODEL_NAME = Local()
    with pytest.raises(ReconError, match="not an instance"):
        recon.train(cfg)


def test_a_plain_state_dict_loads_into_a_named_model(run, tool, image_of, tmp_path):
    model, path = small("rim"), write(tmp_path / "a.h5", kspace=kspace() * line_mask(32))
    torch.save(model.state_dict(), tmp_path / "w.pt")
    expected = recon.reconstruct(recon.read(path), model)
    for weights in (model.state_dict(), tmp_path / "w.pt"):
        loaded = recon.load_model(weights, model_name="rim", **SMALL["rim"])
        assert np.array_equal(recon.reconstruct(recon.read(path), loaded), expected)
    words = ["-m", "w.pt", "--model-name", "rim", "--set", "steps=2", "--set", "hidden_channels=8"]
    assert relative_error(image_of(path, *words), expected) < 1e-5
    out = run(*helpers.named("rim"), "TRAIN.ENABLE=False", "TEST.CHECKPOINT_FILE_PATH=w.pt", "DATA.TEST", path)
    assert relative_error(helpers.reconstruction(out, "a.h5"), expected) < 1e-5
    assert "name its model" in tool("reconstruct", path, "-m", "w.pt", fails=True)
    assert "another architecture" in tool("reconstruct", path, *words[:4], fails=True)


def test_a_loaded_model_and_a_scan_can_be_pickled(tmp_path):
    scan, model = recon.read(write_raw_scan(tmp_path / "a.dat"), whiten=True), small("rim")
    assert np.array_equal(recon.reconstruct(*pickle.loads(pickle.dumps((scan, model)))), recon.reconstruct(scan, model))


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        (lambda: recon.read("nowhere.h5"), "no such file"),
        (lambda: recon.read(ROOT / "tests/fixtures/prepared_1"), "holds 2 scans"),
        (lambda: recon.read(ROOT / "tests/fixtures/prepared_1/full.h5", witen=True), "whiten?"),
        (lambda: recon.read(ROOT / "tests/fixtures/prepared_1/full.h5", whiten=True), "no noise scan"),
        (lambda: recon.measure("scan.dat"), "recon.read"),
        (lambda: recon.measure(kspace(), precision="fp8"), "precision: cannot be"),
        (lambda: recon.measure(kspace(), maps="file"), "as an array"),
        (lambda: recon.measure(kspace(), crop=(0, 4)), "(rows, columns)"),
        (lambda: recon.measure(kspace() * [[[[1]]], [[[np.nan]]]]), "slice 1"),
        (lambda: recon.load_model(small("rim")), "a model already"),
        (lambda: masks.draw("poison", (8, 8)), "poisson?"),
        (lambda: masks.draw("random", (8, 8), 4, 0.5), "too few"),
        (lambda: metrics.psnr(np.ones((8, 8)), np.ones((8, 9))), "(1, 8, 9)"),
        (lambda: metrics.psnr(noise(8, 8), np.ones((8, 8))), "must be real"),
        (lambda: metrics.psnr(np.ones((8, 8)), np.zeros((8, 8))), "empty"),
        (lambda: models.denoiser("u_net"), "unet?"),
        (lambda: coils.espirit(torch.from_numpy(kspace())), "[batch, coil, time"),
    ],
)
def test_mistakes(call, expected):
    with pytest.raises(ReconError) as error:
        call()
    assert expected in str(error.value)
