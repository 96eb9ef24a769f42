"""The proximal operators against their definitions, and a prior of the user's own."""

import re

import helpers
import moving_scans
import numpy as np
import pytest
import torch
from helpers import relative_error
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize

import recon
from recon import priors

STRENGTH = torch.full((1, 1, 1, 1, 1), 0.3)


def image(array):
    return torch.from_numpy(np.asarray(array, np.complex64))[None, None]


@pytest.mark.parametrize(
    ("curve", "is_cycle"), [([0, 1, 2, 3, 3.2, 2, 1, 0.2], True), ([0, 0.1, 1, 2, 3, 3.9, 4.6, 5], False)]
)
def test_temporal_tv_solves_its_problem_and_closes_only_a_cycle(curve, is_cycle):
    differences = (np.roll(np.eye(8), 1, 1) - np.eye(8))[: 8 if is_cycle else 7]
    dual = optimize.lsq_linear(differences.T, curve, bounds=(-0.3, 0.3), tol=1e-12).x
    ours = priors.TotalVariation(space=0, time=1, steps=500)(image(np.reshape(curve, (8, 1, 1))), STRENGTH)
    assert ours.real.flatten().numpy() == pytest.approx(curve - differences.T @ dual, abs=1e-4)


def test_one_block_has_its_singular_values_shrunk():
    x = helpers.noise(5, 8, 8)
    u, values, v = np.linalg.svd(x.reshape(5, -1), full_matrices=False)
    threshold = np.median(values)
    ours = priors.LocallyLowRank(8)(image(x), torch.full_like(STRENGTH, threshold / (8 + 5**0.5)))
    assert relative_error(ours.reshape(5, -1), (u * (values - threshold).clip(0)) @ v) < 1e-4


@given(st.integers(1, 5), st.integers(1, 20), st.integers(1, 20), st.integers(1, 9), st.integers(0, 9))
def test_blocks_cover_any_image_at_any_shift(frames, rows, columns, block, calls):
    x = image(helpers.noise(frames, rows, columns))
    prior = priors.LocallyLowRank(block)
    prior.calls = calls
    assert relative_error(prior(x, 0 * STRENGTH), x) < 1e-4


def test_four_curves_hold_any_decay():
    times = np.linspace(0.003, 0.06, 12)
    basis = priors.principal_curves(priors.decay_curves(times), 4)
    x = image(np.exp(-times[:, None, None] / np.geomspace(0.01, 1, 30)))
    assert relative_error(priors.in_subspace(basis, lambda v, _: v)(x, STRENGTH), x) < 2e-3


def test_a_prior_of_ones_own_is_a_few_lines():
    (code,) = re.findall("```python(.*?)```", (helpers.ROOT / "docs/series.md").read_text(), re.DOTALL)
    names = {}
    exec(code, names)
    truth = moving_scans.beating(10)
    ours, plain = (
        recon.reconstruct(moving_scans.scanned(truth), m)[0]
        for m in (names["SparseSpectrum"](), recon.load_model("cg_sense"))
    )
    assert relative_error(ours, truth) < 0.5 * relative_error(plain, truth)
