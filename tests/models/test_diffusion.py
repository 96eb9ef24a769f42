"""The diffusion prior, and what a model with an objective of its own stands on."""

import helpers
import numpy as np
import pytest
import torch
from helpers import line_mask, relative_error, scores
from hypothesis import given
from hypothesis import strategies as st

import recon
from recon.models.diffusion import plug_and_play, sample_posterior
from recon.physics.encoding.base import mapped
from recon.physics.measurement import derived

DIFFUSION = ["MODEL.MODEL_NAME=diffusion", "MODEL.ARGS={channels: 4, depth: 1, samples: 2, steps: 3, cg_steps: 2}"]
NOISE = 0.1


class GaussianProblem:
    """Independent complex pixels with means and spreads of their own, under two coils, with its exact posterior."""

    def __init__(self, is_radial):
        torch.manual_seed(0)
        shape = (1, 1, 1, 4, 6)
        self.mean, self.spread = 0.3 * torch.randn(shape, dtype=torch.cfloat), 0.2 + 0.4 * torch.rand(shape)
        maps = recon.coils.normalise(torch.randn(1, 1, 2, 1, 4, 6, dtype=torch.cfloat))
        if is_radial:
            trajectory = 4 * torch.rand(1, 2, 1, 2, 5) - 2
            y = recon.stages.shots(torch.randn(1, 2, 1, 2, 5, dtype=torch.cfloat), trajectory, (4, 6))
        else:
            mask = torch.tensor([1, 0, 0, 1, 0, 0]).reshape(1, 1, 1, 1, 6)
            y = recon.Measurement(torch.randn(1, 2, 1, 4, 6, dtype=torch.cfloat), mask)
        self.y = y.with_maps(maps)
        matrix = (
            self.repeated(24).forward(torch.eye(24, dtype=torch.cfloat).reshape(24, *shape[1:])).flatten(1).T.cdouble()
        )
        precision = self.spread.flatten().double() ** -2
        self.covariance = torch.linalg.inv(matrix.mH @ matrix / NOISE**2 + precision.diag())
        pull = matrix.mH @ self.y.kspace.flatten().cdouble() / NOISE**2 + precision * self.mean.flatten()
        self.posterior_mean = self.covariance @ pull

    def repeated(self, count):
        def repeat(x):
            return x.expand(count, *x.shape[1:]).contiguous()

        return derived(self.y, kspace=repeat(self.y.kspace), encoding=mapped(repeat, self.y.encoding))

    def prior(self, noisy, level):
        trust = self.spread**2 / (self.spread**2 + level**2)
        return self.mean + trust * (noisy - self.mean), level * trust.sqrt()


@pytest.mark.parametrize(("is_radial", "eta", "steps"), [(False, 0.0, 6), (False, 0.8, 3), (True, 1.0, 4)])
def test_the_sampler_gives_the_exact_posterior_of_a_gaussian_prior(is_radial, eta, steps):
    """The sampler is linear in its draws. So its mean is its result for none, and each draw adds to its covariance."""
    problem = GaussianProblem(is_radial)
    count = 1 + 24 + (steps + 1) * (48 + problem.y.kspace.numel())

    class UnitDraws:
        used = 1

        def normal(self, like):
            columns = torch.eye(count, dtype=torch.cfloat)[:, self.used : self.used + like[0].numel()]
            self.used += like[0].numel()
            return columns.reshape(like.shape)

    y = problem.repeated(count)
    levels = np.geomspace(30, 0.01, steps).tolist()
    results = sample_posterior(y, problem.prior, torch.full((count,), NOISE), levels, 40, eta, UnitDraws()).flatten(1)
    responses = results[1:] - results[0]
    assert relative_error(results[0], problem.posterior_mean) < 1e-3
    assert relative_error(responses.T @ responses.conj(), problem.covariance) < 1e-3


@pytest.mark.slow
def test_so_it_does_with_its_own_random_numbers():
    problem, count = GaussianProblem(is_radial=False), 3000
    y = problem.repeated(count)
    levels = np.geomspace(3, 0.01, 10).tolist()
    samples = sample_posterior(y, problem.prior, torch.full((count,), NOISE), levels, 20, 0.8, y.draws()).flatten(1)
    variance = problem.covariance.diag().real
    assert ((samples.mean(0) - problem.posterior_mean).abs() < 3.5 * (variance / count).sqrt()).all()
    assert (samples.var(0) / variance - 1).abs().max() < 4 / count**0.5
    mode = plug_and_play(problem.y, problem.prior, torch.tensor([NOISE]), [100.0], 40)
    assert relative_error(mode.flatten(), problem.posterior_mean) < 1e-3


@given(st.integers(0, 2**31), st.sampled_from([(0.003, 8), (0.03, 8), (0.03, 4)]))
def test_a_measurement_tells_its_noise_level(seed, case):
    level, coils = case
    u, v = np.linspace(-1, 1, 64)[:, None], np.linspace(-1, 1, 64)
    maps = np.stack([np.exp((np.cos(c) * u + np.sin(c) * v) * (0.7 + 0.3j)) for c in range(coils)])
    data = helpers.fft(maps * (u**2 + v**2 < 0.6))[None] + level * helpers.noise(1, coils, 64, 64, seed=seed) / 2**0.5
    data = np.concatenate([data, 0 * data[:, :1]], 1)  # A dead coil is not a quiet one.
    y = recon.measure(data.astype("F"), mask=line_mask(64))
    assert y.unscale(y.noise_level).item() == pytest.approx(level, rel=0.15)


@pytest.mark.slow
def test_a_trained_prior_serves_any_sampling_and_repeats_exactly(run, tool, tmp_path):
    masks = ["MASK.ACCELERATIONS=1", "TEST.MASK.ACCELERATIONS=3", "TEST.ROBUSTNESS.MASK_TYPES=poisson,golden_angle"]
    out = run(*DIFFUSION, *masks, "VAL.MASK.ACCELERATIONS=3")
    assert helpers.records(out)[0]["loss"] > 0
    test = ["TRAIN.ENABLE=False", "TEST.CHECKPOINT_FILE_PATH", out / "checkpoints/best.pyth"]
    again = run(*test, *masks, out="again")
    batched, other = (run(*test, masks[1], word, out=word[:3]) for word in ("TEST.BATCH_SIZE=2", "RNG_SEED=1"))
    for name in ("simulated_3x", "simulated_3x_poisson", "simulated_3x_golden_angle"):
        assert scores(again, name) == scores(out, name)
        assert scores(out, name)["error"]["mean"]["expected_psnr"] > 0
    assert scores(batched)["mean"] == pytest.approx(scores(out, "simulated_3x")["mean"], rel=1e-4)
    assert scores(other)["mean"] != pytest.approx(scores(batched)["mean"], rel=1e-4)
    assert "error" not in scores(run(*test, "MODEL.ARGS.method=plug_and_play", out="plugged"))

    data = helpers.kspace()
    model = recon.load_model(test[2])
    assert relative_error(recon.reconstruct(data, model), helpers.rss(data)) < 1e-4
    assert np.array_equal(*(recon.reconstruct(data, model, line_mask(32)) for _ in range(2)))


def test_full_sampling_calibrates_no_error(run):
    out = run(*DIFFUSION, "MASK.ACCELERATIONS=1", "SOLVER.MAX_EPOCH=1", "TEST.ENABLE=False")
    assert "calibration" not in helpers.stored(out, "best.pyth")


def test_a_head_reads_a_frozen_prior(run):
    start = run(*DIFFUSION, "DATA.VAL=[]", "TEST.ENABLE=False", out="first") / "checkpoints/checkpoint_epoch_00002.pyth"
    head = ["MODEL.CLASSIFICATION.CLASSES=none,lesion", "SOLVER.MAX_STEPS=1", "TRAIN.FREEZE=wrapped"]
    assert "tasks" in scores(run(*DIFFUSION, *head, "TRAIN.CHECKPOINT_FILE_PATH", start))


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["LOSS.NAMES=l2"], "LOSS.NAMES: has no effect"),
        (["SSDU.ENABLE=True"], "SSDU.ENABLE: has no effect"),
        (["MODEL.MAP_NET.ENABLE=True"], "set it to False"),
        (["MODEL.SEGMENTATION.CLASSES=none,grey"], "TRAIN.FREEZE"),
        (["MODEL.ARGS.eta=2"], "eta must be from 0 to 1"),
        (["SIMULATED.KIND=scanner"], "needs fully sampled scans"),
    ],
)
def test_mistakes(refused, words, expected):
    assert expected in refused(*DIFFUSION, *words)
