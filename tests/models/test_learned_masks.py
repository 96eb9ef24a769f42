"""LOUPE, and the stage at which any sampler chooses."""

from dataclasses import replace

import helpers
import numpy as np
import pytest
import torch
from helpers import RIM, scores, stored
from hypothesis import given
from hypothesis import strategies as st
from internals import VARIANTS, make, predict, sample
from torch.nn import functional as F

from recon.losses.criterion import Criterion
from recon.models.loupe import Loupe

LINES = ["MASK.TYPE=learned", "MODEL.SAMPLER.NAME=loupe", "MODEL.SAMPLER.SIZE=32"]


@given(st.integers(0, 2**31), st.sampled_from([(9,), (5, 9), (20,)]), st.booleans())
def test_it_spends_its_budget_exactly_and_only_where_it_may(seed, size, training):
    torch.manual_seed(seed)
    sampler = Loupe(size).train(training)
    sampler.log_odds.data.normal_(0, 3).round_()  # with ties
    free = torch.rand(3, 5 if len(size) == 2 else 1, 9) < 0.7
    budget = (free.flatten(1).sum(1) * torch.tensor([0, 0.4, 1])).long()
    mask = sampler(free, budget, torch.rand(free.shape))
    assert set(mask.unique().tolist()) <= {0, 1}
    assert not mask[~free].any()
    assert mask.flatten(1).sum(1).tolist() == budget.tolist()


@pytest.mark.parametrize("size", [(48,), (12, 16)])
def test_draws_follow_the_odds_and_a_test_takes_one_of_them(size):
    sampler = Loupe(size)
    expected = torch.linspace(0.1, 0.9, size[-1]).expand_as(sampler.log_odds)
    sampler.log_odds.data = expected.logit()
    free = torch.ones(500, *expected.shape, dtype=torch.bool)
    budget = torch.full((500,), expected.numel() // 2)
    chances = torch.rand(free.shape, generator=torch.Generator().manual_seed(0))
    draws = sampler(free, budget, chances)
    torch.testing.assert_close(draws.mean(0), expected, atol=0.08, rtol=0)
    tested = sampler.eval()(free, budget, chances)
    assert (tested == tested[0]).all()
    assert (draws == tested).flatten(1).all(1).any()


@given(st.integers(0, 2**31), st.sampled_from([(64,), (32, 48)]), st.booleans())
def test_equal_odds_leave_no_large_hole(seed, size, training):
    torch.manual_seed(seed)
    sampler = Loupe(size).train(training)
    free = torch.ones(1, *sampler.log_odds.shape, dtype=torch.bool)
    mask = sampler(free, torch.tensor([free.numel() // 4]), torch.rand(free.shape))
    window = (1, 8) if len(size) == 1 else (3, 3)  # Independent draws leave about a tenth of these empty.
    assert F.max_pool2d(mask.float(), window, stride=1).all()


@given(st.integers(0, 2**31))
def test_the_odds_do_not_drift_all_together(seed):
    torch.manual_seed(seed)
    sampler = Loupe((5, 9))
    sampler.log_odds.data.normal_(0, 3)
    free = torch.rand(3, 5, 9) < 0.7
    mask = sampler(free, free.flatten(1).sum(1) // 3, torch.rand(free.shape))
    (gradient,) = torch.autograd.grad((mask * torch.rand(free.shape)).sum(), sampler.log_odds)
    assert gradient.sum().abs() < 1e-4 * gradient.abs().sum()


def to_learn(data):
    batch = sample(data)
    return replace(batch, mask=batch.calibration_mask, budget=torch.tensor([4, 6]), seeds=(1, 2))


@pytest.mark.matrix
@pytest.mark.parametrize("variant", VARIANTS)
def test_every_model_teaches_its_sampler(variant, device):
    model = make(variant, *LINES).to(device)
    batch = to_learn(helpers.kspace()).to(device)
    example, estimate = predict(model, batch)
    assert not torch.where(example.y.mask.bool(), 0, example.y.kspace).any()
    (gradient,) = torch.autograd.grad(Criterion({"l1": 1})(estimate, example).sum(), model.sampler.log_odds)
    never_acquired = ~example.y.mask.bool().any(0).flatten()
    assert gradient.isfinite().all()
    assert gradient[0, never_acquired].all()


def test_a_step_waits_for_no_device():
    meta = torch.device("meta")
    model = make("rim", *LINES).to(meta)
    example, estimate = predict(model, to_learn(helpers.kspace()).to(meta))
    Criterion({"l1": 1})(estimate, example).sum().backward()
    assert model.sampler.log_odds.grad.is_meta


@pytest.mark.matrix
@pytest.mark.parametrize("size", ["32", "32,32"])
def test_the_saved_mask_is_exact_and_gives_the_same_scores(run, size):
    rates = ["MASK.ACCELERATIONS=2,4", "MASK.CENTER_FRACTIONS=4"]
    out = run(*RIM, *LINES, *rates, "MODEL.SAMPLER.SIZE", size, "SOLVER.WEIGHT_DECAY=0.1")
    assert [group["weight_decay"] for group in stored(out)["optimizer_state"]["param_groups"]] == [0, 0.1]
    for rate in (2, 4):
        folder = out / f"test/simulated_{rate}x/masks"
        mask = np.load(folder / ("1x32.npy" if size == "32" else "32x32.npy"))
        assert mask.dtype == bool
        assert mask.mean() == 1 / rate
        learned = scores(out, f"simulated_{rate}x")
        assert learned["acceleration"]["mean"] == rate
        words = ["TRAIN.ENABLE=False", "TEST.CHECKPOINT_FILE_PATH", out / "checkpoints/best.pyth"]
        assert scores(run(*words, "MASK.TYPE", folder, "MASK.ACCELERATIONS", rate, out=f"{rate}")) == learned


def test_zero_padding_is_neither_chosen_nor_counted(run, tmp_path):
    data = helpers.kspace(columns=40)
    data[..., :4] = data[..., 36:] = 0
    path = helpers.write(tmp_path / "a.h5", kspace=data, ismrmrd_header=helpers.header((24, 40), (24, 40), 16, 31))
    out = run(*RIM, *LINES, "DATA.TRAIN", path, "DATA.TEST", path, helpers.OVERLAP, "TEST.ROBUSTNESS.MASK_TYPES=random")
    mask = np.load(out / "test/a_4x/masks/1x40_columns_4_to_36.npy")
    assert mask[0, 4:36].sum() == mask.sum() == 8
    assert scores(out, "a_4x")["acceleration"]["mean"] == 4
    assert not (out / "test/a_4x_random/masks").exists()


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["MASK.TYPE=random"], "each need the other"),
        (["MODEL.SAMPLER.SIZE=[]"], "MODEL.SAMPLER.SIZE: is empty"),
        (["SSDU.ENABLE=True"], "needs targets"),
        (["MASK.CENTER_FRACTIONS=12"], "its centre alone"),
        (["TEST.ROBUSTNESS.MASK_SHIFTS=1"], "cannot move a learned mask"),
    ],
)
def test_mistakes(refused, words, expected):
    assert expected in refused(*RIM, *LINES, *words)


def test_a_model_without_a_sampler_has_no_learned_mask(refused):
    assert "needs a model with a sampler" in refused(*helpers.ZERO_FILLED, "MASK.TYPE=learned")
