"""Losses and further metrics, against NumPy, SciPy and scikit-image."""

from dataclasses import replace

import helpers
import numpy as np
import pytest
import torch
from internals import make, predict, sample
from scipy import ndimage
from skimage.metrics import structural_similarity

from recon import Estimate
from recon.losses.criterion import Criterion
from recon.losses.terms import LOSSES, domain_of
from recon.metrics.quality import EXTRA_METRICS, score_volume


@pytest.fixture
def case():
    example, estimate = predict(make("rim"), sample(helpers.kspace(1)), with_kspace=True)
    return Estimate(tuple(x.detach() for x in estimate.iterates)), example


def test_further_metrics(run):
    rng = np.random.default_rng(0)
    target = ndimage.gaussian_filter(rng.random((9, 40, 44)), 1)
    target /= target.max()
    image = target + 0.05 * rng.standard_normal(target.shape)
    found = score_volume(*(3 * torch.from_numpy(x)[:, None] for x in (image, target)), EXTRA_METRICS)
    edges = [[ndimage.gaussian_laplace(x, 1.5, mode="constant") for x in each] for each in (image - target, target)]
    slopes = [ndimage.sobel(x, axis, mode="nearest") / 8 for axis in (0, 1) for x in image - target]
    assert found["ssim_3d"] == pytest.approx(structural_similarity(image, target, data_range=1))
    assert found["hfen"] == pytest.approx(np.linalg.norm(edges[0]) / np.linalg.norm(edges[1]), rel=0.02)
    assert found["nmae"] == pytest.approx(abs(image - target).sum() / target.sum())
    assert found["gradient"] == pytest.approx(2 * np.abs(slopes).mean())
    assert set(helpers.scores(run(*helpers.ZERO_FILLED, "TEST.METRICS=HFEN,nmae"))["mean"]) > {"hfen", "nmae"}


def test_terms_equal_their_formulas(case):
    estimate, example = case
    y, image = example.y, estimate.magnitude().numpy()
    target, full, raw = (
        (example.target / example.scale).numpy(),
        example.kspace.numpy(),
        y.forward(estimate.iterates[-1]),
    )
    predicted = np.where(y.mask, full, helpers.fft(y.expand(estimate.iterates[-1]).numpy()))
    error, norm = predicted - full, np.linalg.norm
    expected = {
        "nmae": abs(image - target).sum() / target.sum(),
        "nmse": ((image - target) ** 2).sum() / (target**2).sum(),
        "log_l2": np.log1p(1e6 * ((image - target) ** 2).mean() / target.max() ** 2) / 2,
        "kspace_l1": (abs(error.real) + abs(error.imag)).mean() / 2,
        "kspace_l2": (abs(error) ** 2).mean() / 2,
        "kspace_nmae": (abs(error.real) + abs(error.imag)).sum() / (abs(full.real) + abs(full.imag)).sum(),
        "kspace_nmse": (norm(error) / norm(full)) ** 2,
        "ssdu": (abs(error).sum() / abs(full).sum() + norm(error) / norm(full)) / 2,
        "data_consistency": (norm(raw - y.kspace) / norm(y.kspace)) ** 2,
        "tv": sum(abs(np.diff(image, axis=axis)).sum() for axis in (-2, -1)) / image.size,
    }
    terms = Criterion(dict.fromkeys(expected, 2.0), iterates="last")(estimate, example)[:, 0]
    assert terms.tolist() == pytest.approx([2 * value for value in expected.values()], rel=1e-4)


HEAD_LOSSES = ("cross_entropy", "dice", "class_entropy")  # test_heads.py has them.


@pytest.mark.parametrize("name", [name for name in LOSSES.names if name not in HEAD_LOSSES])
def test_a_perfect_or_empty_image_has_a_finite_gradient(case, name):
    full = case[1]
    empty = replace(full, y=replace(full.y, kspace=0 * full.y.kspace), target=0 * full.target, kspace=0 * full.kspace)
    for example in (full, empty):
        images = torch.from_numpy(helpers.ifft(example.kspace.numpy())).requires_grad_()
        kspace = torch.from_numpy(helpers.fft(images.detach())) + 0 * images
        loss = Criterion({name: 1})(Estimate((images,), kspace, extras={"error": 0 * images.real[:, 0]}), example)
        assert torch.autograd.grad(loss.sum(), images)[0].isfinite().all()
        assert domain_of(name) in ("regulariser", "consistency", "error") or loss.item() < 1e-3


def test_iterate_weights_and_the_crop(case):
    estimate, example = case
    errors = torch.stack([(estimate.magnitude(t) - example.target / example.scale).abs() for t in range(2)])
    each = errors.flatten(1).mean(1)
    for options, own, weights in [
        ({}, None, [0.5, 0.5]),
        ({}, (3, 2), [3, 2]),
        ({"iterates": "all"}, (3, 2), [0.5, 0.5]),
        ({"iterates": "ramp"}, None, [0.1, 1]),
        ({"iterate_weights": [4, 0]}, None, [4, 0]),
    ]:
        loss = Criterion({"l1": 1}, **options)(replace(estimate, weights=own), example)
        assert loss.item() == pytest.approx((each * torch.tensor(weights)).sum().item())
    cropped = Criterion({"l1": 1}, crop=(8, 10))(estimate, example)
    assert cropped.item() == pytest.approx(helpers.crop(errors, 8, 10).mean().item())
    every = Criterion({"kspace_l1": 1}, kspace_iterates=True)(estimate, example)
    apart = [Criterion({"kspace_l1": 1})(Estimate((x,)), example) for x in estimate.iterates]
    assert every.item() == pytest.approx(sum(apart).item() / 2)


@pytest.mark.parametrize("word", ["LOSS.CROP=8", "LOSS.ITERATE_WEIGHTS=1,0", "LOSS.KSPACE_ITERATES=True"])
def test_the_keys_reach_the_loss(run, word):
    words = [*helpers.RIM, "LOSS.NAMES=l1,kspace_l1", "SOLVER.MAX_STEPS=1", "TEST.ENABLE=False", "DATA.VAL=[]"]
    plain, changed = (helpers.records(run(*words, *more, out=out))[0] for out, more in (("a", []), ("b", [word])))
    assert plain["loss"] != changed["loss"]


def test_what_cannot_work_is_refused(refused):
    assert "complex data" in refused(*helpers.named("unet"), "LOSS.NAMES=kspace_l1")
    assert "needs 2 values" in refused(*helpers.RIM, "LOSS.ITERATE_WEIGHTS=1,2,3")
