"""Multi-view and augmented testing."""

import helpers
import numpy as np
import pytest
import torch
from helpers import RIM, relative_error
from hypothesis import given
from hypothesis import strategies as st
from internals import make, predict, sample

from recon import Estimate, Measurement
from recon.inference.views import FLIPS, Ensemble, flipped
from recon.models.zero_filled import ZeroFilled
from recon.structures import Needs, Pipeline


def measurement(frames, rows, columns, lines=True):
    mask = torch.rand(1, 1, frames, 1 if lines else rows, columns, generator=torch.Generator().manual_seed(0)) < 0.6
    data, maps = (torch.from_numpy(helpers.noise(1, 2, frames, rows, columns, seed=seed)) for seed in (0, 1))
    return Measurement(data * mask, mask, data * mask, maps[:, None], (slice(1, rows - 2), slice(0, columns - 1)))


@given(st.integers(5, 12), st.integers(5, 12), st.booleans(), st.sampled_from(FLIPS))
def test_a_flipped_scan_is_the_scan_of_the_flipped_body(rows, columns, lines, dims):
    y = measurement(2, rows, columns, lines)
    other, x = flipped(y, dims, 1.0), torch.from_numpy(helpers.noise(1, 1, 2, rows, columns))
    assert relative_error(other.gradient(x.flip(dims)).flip(dims), y.gradient(x)) < 1e-5
    assert relative_error(other.coil_images.flip(dims), y.coil_images * np.exp(1j)) < 1e-5
    assert torch.equal(other.crop(x.flip(dims)).flip(dims), y.crop(x))
    assert not other.kspace[other.mask.expand_as(y.kspace) == 0].any()


@pytest.mark.parametrize(("rows", "columns"), [(24, 32), (23, 31)])
def test_augmented_testing_is_aligned_and_its_spread_shows_disagreement(rows, columns):
    batch = sample(helpers.kspace(1, 3, rows, columns))
    plain, blended = (
        predict(model, batch)[1] for model in (ZeroFilled(), Ensemble(ZeroFilled(), Pipeline(augment=True)))
    )
    assert relative_error(blended.magnitude(), plain.magnitude()) < 1e-5
    assert blended.extras["uncertainty"].max() < 1e-5
    assert predict(Ensemble(make("rim"), Pipeline(augment=True)), batch)[1].extras["uncertainty"].mean() > 1e-4


class Blur(torch.nn.Module):
    """Reaches one frame and one row."""

    def forward(self, y):
        return Estimate((torch.nn.functional.avg_pool3d(y.adjoint(y.kspace).abs(), 3, 1, 1),))


@given(st.integers(3, 9), st.integers(8, 30), st.integers(1, 5), st.integers(1, 9), st.sampled_from(["sum", "max"]))
def test_views_equal_the_whole_for_a_model_of_finite_reach(frames, rows, windows, strips, rule):
    y = measurement(frames, rows, 6)
    blended = Ensemble(Blur(), Pipeline(windows=windows, strips=strips, overlap_frames=2, overlap_rows=2, blend=rule))(
        y
    )
    assert relative_error(y.crop(blended.magnitude()), y.crop(Blur()(y).magnitude())) < 1e-5


def test_the_keys(run, refused):
    words = [*RIM, "MODEL.ARGS.steps=1", "SIMULATED.SIZES=48", "SOLVER.MAX_EPOCH=1"]
    whole = helpers.reconstruction(run(*words), "test_0000.h5")

    def image(*more, name="reconstruction"):
        return helpers.read(
            run(*words, "TRAIN.ENABLE=False", *more) / "test/simulated_4x/reconstructions/test_0000.h5", name
        )

    assert relative_error(image("TEST.NUM_SPATIAL_CROPS=3", "TEST.OVERLAP_ROWS=10"), whole) < 1e-5
    narrow = ["TEST.NUM_SPATIAL_CROPS=3", "TEST.OVERLAP_ROWS=2"]
    assert relative_error(image(*narrow), whole) > 2e-5
    assert (image(*narrow, "DATA.ENSEMBLE_METHOD=max") - image(*narrow)).sum() > 0
    spread = image("TEST.AUGMENT_TEST=True", name="uncertainty")
    assert spread.shape == whole.shape
    assert 0 < spread.mean() < whole.mean()
    assert "line mask" in refused(*words, "TRAIN.ENABLE=False", *narrow, "MASK.TYPE=radial")


def test_windows_of_time_bound_what_the_model_sees(run, monkeypatch):
    seen, forward = set(), ZeroFilled.forward
    monkeypatch.setattr(ZeroFilled, "forward", lambda self, y: seen.add(y.kspace.shape[2]) or forward(self, y))
    monkeypatch.setattr(ZeroFilled, "needs", Needs(input="kspace"))  # So it takes several frames at once.
    run(*helpers.ZERO_FILLED, "SIMULATED.KIND=cine", "TEST.NUM_ENSEMBLE_VIEWS=4", "TEST.OVERLAP_FRAMES=1")
    assert seen == {3, 4}
