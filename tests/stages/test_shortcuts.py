"""Fewer coils and rows for the models that lose nothing by it."""

import helpers
import numpy as np
import pytest
import torch
from helpers import line_mask, relative_error
from raw_files import lines_of, write_ismrmrd

import recon
from recon.simulation.anatomy import brain
from recon.simulation.phantom import Canvas
from recon.simulation.volumes import acquire

SIZE = 64
CROP = (SIZE, SIZE)
MASK = line_mask(SIZE, 3, 16)


def scan(coils=32, noise=0.02, seed=0):
    """The (1, coils, 2 × SIZE, SIZE) k-space of a head, and its image."""
    image = np.abs(brain(Canvas.whole(np.random.default_rng(seed), CROP, 0)))
    data = acquire(image, seed, 0, coils, oversampling=2, noise=noise)
    return data.kspace[None, :, 0], data.target


def watched(name):
    """A model, and the list of the (coils, rows) that it gets."""
    model = recon.load_model(name)
    seen = []
    model.register_forward_pre_hook(
        lambda _, inputs: seen.append((inputs[0].kspace.shape[1], inputs[0].image_shape[0]))
    )
    return model, seen


def psnr(image, target):
    return 20 * np.log10(target.max() / np.sqrt(np.mean((image - target) ** 2)))


@pytest.mark.matrix
@pytest.mark.parametrize(("name", "rows"), [("pretrained_v2", SIZE + 16), ("cg_sense", 2 * SIZE)])
@pytest.mark.parametrize("noise", [0.005, 0.08])
def test_they_cost_no_quality_and_keep_the_scale(name, rows, noise):
    kspace, target = scan(noise=noise)
    model, seen = watched(name)
    quick = recon.reconstruct(kspace, model, MASK, crop=CROP)
    plain = recon.reconstruct(kspace, model, MASK, crop=CROP, shortcuts=())
    assert seen == [(12, rows), (32, 2 * SIZE)]
    assert psnr(quick, target) > psnr(plain, target) - 0.1
    is_body = target > 0.3 * target.max()
    assert quick[is_body].mean() == pytest.approx(plain[is_body].mean(), rel=0.02)
    if (name, noise) != ("cg_sense", 0.08):  # There its penalty dims the image, with or without shortcuts.
        assert quick[is_body].mean() == pytest.approx(target[is_body].mean(), rel=0.02)


@pytest.mark.slow
@pytest.mark.parametrize("noise", [0.005, 0.08])
def test_under_them_the_second_opinion_costs_no_quality_and_has_the_true_scale(noise):
    kspace, target = scan(noise=noise)
    model, seen = watched("pretrained")
    quick = recon.reconstruct(kspace, model, MASK, crop=CROP)
    plain = recon.reconstruct(kspace, model, MASK, crop=CROP, shortcuts=())
    assert seen == [(12, SIZE + 16), (32, 2 * SIZE)]
    assert psnr(quick, target) > psnr(plain, target) - 0.1
    is_body = target > 0.3 * target.max()
    assert quick[is_body].mean() == pytest.approx(target[is_body].mean(), rel=0.01)
    if noise < 0.08:  # There the network is 2% too bright without shortcuts.
        assert quick[is_body].mean() == pytest.approx(plain[is_body].mean(), rel=0.02)


@pytest.mark.slow
def test_options_turn_them_off(tmp_path, image_of):
    kspace, _ = scan(coils=20)
    path = helpers.write(tmp_path / "a.h5", kspace=kspace * MASK, ismrmrd_header=helpers.header((2 * SIZE, SIZE), CROP))
    model, seen = watched("pretrained")
    plain = recon.reconstruct(recon.read(path), model, shortcuts=())
    recon.reconstruct(recon.read(path), model, compress=0)
    recon.reconstruct(recon.read(path), model, remove_oversampling=False)
    assert seen == [(20, 2 * SIZE), (20, SIZE + 16), (12, 2 * SIZE)]
    assert relative_error(image_of(path, "--compress", 0, "--keep-oversampling"), plain) < 1e-4


def test_other_models_and_measure_get_all_there_is():
    kspace, _ = scan(coils=20)
    model, seen = watched("pretrained_v1")
    recon.reconstruct(kspace, model, MASK, crop=CROP)
    assert seen[0][0] == 20
    assert recon.measure(kspace, recon.load_model("pretrained"), MASK, crop=CROP).kspace.shape[1] == 20


def test_more_coils_stay_where_each_sees_something_else():
    _, target = scan(coils=1)
    maps = np.exp(2j * np.pi * np.arange(20)[:, None, None] * np.arange(SIZE) / SIZE)
    model, seen = watched("cg_sense")
    recon.reconstruct(helpers.fft(target * maps)[None].astype(np.complex64), model, MASK)
    assert seen[0][0] >= 16


@pytest.mark.matrix
@pytest.mark.parametrize("width", [0.06, 0.12])
def test_compression_costs_nothing_where_each_coil_sees_a_strip(width):
    _, target = scan(coils=1)
    places = np.linspace(-1, 1, SIZE) - np.linspace(-0.9, 0.9, 32)[:, None, None]
    images = target * np.exp(-((places / width) ** 2) + 3j * places)
    kspace = helpers.fft(images + 0.002 * target.max() * helpers.noise(*images.shape))[None].astype(np.complex64)
    quick, plain = (
        psnr(recon.reconstruct(kspace, recon.load_model("l1_wavelet"), MASK, **options), helpers.rss(kspace))
        for options in ({}, {"compress": 0})
    )
    assert quick > plain - 0.1


def test_a_fully_sampled_scan_is_its_own_image():
    kspace, target = scan()
    assert relative_error(recon.reconstruct(kspace, recon.load_model("pretrained"), crop=CROP), target) < 1e-5


@pytest.mark.matrix
@pytest.mark.parametrize("has_noise_scan", [True, False])
def test_whitening_pays_where_some_coils_are_noisy(tmp_path, image_of, has_noise_scan):
    clean, target = scan(noise=0)
    levels = np.where(np.arange(32) % 4, 0.002, 0.01)[:, None]
    kspace = clean[0] + levels[..., None] * helpers.noise(*clean.shape[1:])
    lines = [(levels * helpers.noise(32, 4096, seed=1), {"flag": "NOISE_MEASUREMENT"})] * has_noise_scan
    lines += lines_of(kspace, np.flatnonzero(MASK))
    path = write_ismrmrd(tmp_path / "a.h5", lines, (2 * SIZE, SIZE, 1), (*CROP, 1))
    reference = helpers.crop(helpers.rss(kspace[None]), *CROP)
    white, plain = (image_of(path, *words) for words in ([], ["--no-whiten", "--compress", 0]))
    assert psnr(white, reference) > psnr(plain, reference) + 0.5
    is_body = target > 0.3 * target.max()
    assert white[is_body].mean() == pytest.approx(reference[is_body].mean(), rel=0.02)


@pytest.mark.matrix
@pytest.mark.parametrize("options", [{}, {"augment": True}, {"strips": 2}], ids=str)
def test_the_phase_and_the_error_are_those_of_the_real_coils(options):
    kspace, target = scan(coils=20)
    model = recon.load_model("pretrained")
    quick, plain = (
        recon.reconstruct_images(kspace, model, ["complex", "error"], MASK, crop=CROP, **options, **more)
        for more in ({}, {"shortcuts": ()})
    )
    is_body = target > 0.3 * target.max()
    assert relative_error(quick["complex"][is_body], plain["complex"][is_body]) < 0.05
    assert np.allclose(np.abs(quick["complex"]), quick["image"], rtol=1e-4, atol=1e-6)
    assert quick["error"].mean() == pytest.approx(plain["error"].mean(), rel=0.25)


def test_a_slice_does_not_depend_on_its_batch_or_its_scale(run, tmp_path):
    kspace = np.concatenate(
        [scan(coils=20, seed=seed)[0] for seed in range(2)] + [np.zeros((1, 20, 2 * SIZE, SIZE), "F")]
    )
    images = []
    for size, scale in ((1, 1), (3, 1e-12)):
        helpers.write_scan(tmp_path / f"{size}/a.h5", (kspace * scale).astype("F"), CROP)
        words = ["MODEL.MODEL_NAME", "cg_sense", "MODEL.ARGS", "{}", "TRAIN.ENABLE", False, "TEST.BATCH_SIZE", size]
        folder = run(*words, "DATA.TEST", tmp_path / str(size), out=f"out_{size}")
        (saved,) = folder.glob("test/*/**/a.h5")
        images.append(helpers.read(saved) / scale)
    assert relative_error(*images) < 1e-3
    assert not images[0][2].any()


def test_the_key_turns_them_off(run, tmp_path):
    helpers.write_scan(tmp_path / "in/a.h5", scan(coils=20)[0], CROP)
    words = ["MODEL.MODEL_NAME", "cg_sense", "MODEL.ARGS", "{}", "TRAIN.ENABLE", False, "DATA.TEST", tmp_path / "in"]
    images = []
    for name, own in {"quick": [], "plain": ["TEST.SHORTCUTS", "[]"], "white": ["TEST.SHORTCUTS", "[whiten]"]}.items():
        (saved,) = run(*words, *own, out=name).glob("test/*/**/a.h5")
        images.append(helpers.read(saved))
    quick, plain, white = images
    assert relative_error(quick, plain) > 1e-3
    assert relative_error(white, plain) < 1e-5  # Whitening only serves the compression.


def test_nan_is_still_named():
    kspace, _ = scan(coils=20)
    kspace[0, 3, 0, 0] = torch.nan
    with pytest.raises(recon.ReconError, match="NaN"):
        recon.reconstruct(kspace, recon.load_model("pretrained"), MASK)
