import numpy as np
import pytest
import torch
from helpers import reference_scores
from hypothesis import given
from hypothesis import strategies as st

from recon.losses.terms import LOSSES
from recon.metrics.quality import score_volume


def pair(slices, rows, columns, scale=1.0):
    rng = np.random.default_rng(rows)
    target = (scale * rng.random((slices, rows, columns))).astype(np.float32)
    return target + (0.1 * scale * rng.standard_normal(target.shape)).astype(np.float32), target


@given(st.integers(1, 4), st.integers(7, 30), st.integers(7, 30), st.sampled_from([1e-12, 1e-4, 1.0, 1e9]))
def test_scores_equal_scikit_image(slices, rows, columns, scale):
    image, target = pair(slices, rows, columns, scale)
    image[0], target[0] = image[0] / 100, target[0] / 100  # a dim slice must not get a range of its own
    ours = score_volume(torch.from_numpy(image), torch.from_numpy(target))
    assert ours == pytest.approx(reference_scores(image, target), rel=1e-8)


def test_losses_equal_their_definitions():
    image, target = pair(1, 12, 15, 3.0)
    arguments = torch.from_numpy(image)[None, None], torch.from_numpy(target)[None], torch.tensor(target.max())
    expected = {
        "l1": np.abs(image - target).mean(),
        "l2": np.square(image - target).mean(),
        "ssim": 1 - reference_scores(image, target)["ssim"],
    }
    assert {name: LOSSES.get(name)(*arguments).item() for name in expected} == pytest.approx(expected, rel=1e-4)
