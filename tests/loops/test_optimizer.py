"""Muon, and the moving average of the weights."""

import itertools

import helpers
import pytest
import torch
from helpers import RIM, stored
from hypothesis import given
from hypothesis import strategies as st

from recon.optimizer import orthogonalise


def weights(folder, name=None, key="model_state"):
    return torch.cat([x.flatten().float() for x in stored(folder, name)[key].values()])


@pytest.mark.cpu
def test_the_moving_average_is_what_gets_tested(run):
    words = [*RIM, "TRAIN.BATCH_SIZE=6", "SOLVER.MAX_EPOCH=3", "SOLVER.BASE_LR=0.01"]
    out, plain = run(*words, "SOLVER.EMA_DECAY=0.2"), run(*words, out="plain")
    names = [f"checkpoint_epoch_0000{epoch}.pyth" for epoch in (1, 2, 3)]
    for (before, now), decay in zip(itertools.pairwise(names), (2 / 11, 0.2), strict=True):
        torch.testing.assert_close(weights(out, now), decay * weights(out, before) + (1 - decay) * weights(plain, now))
    assert helpers.scores(out)["mean"] != helpers.scores(plain)["mean"]


@given(st.integers(8, 30), st.integers(40, 90))
def test_muon_evens_out_the_singular_values(rows, columns):
    matrix = (
        torch.randn(rows, columns, generator=torch.Generator().manual_seed(rows)) * torch.linspace(1, 5, rows)[:, None]
    )
    u, _, vh = torch.linalg.svd(matrix, full_matrices=False)
    values = u.T @ orthogonalise(matrix.T).T @ vh.T
    assert (values.diag() - 1).abs().max() < 0.35
    assert (values - values.diag().diag()).abs().max() < 1e-3
