"""Steps that overflow, converge early or meet unusual weights."""

import helpers
import pytest
import torch
from helpers import RIM, kspace, named, records, stored
from soak import outcome

import recon
from recon.physics import conjugate_gradient


@pytest.mark.parametrize("words", [["SOLVER.MAX_STEPS=1"], [], ["TRAIN.CHECKPOINT_MINUTES=1e-9"]])
def test_weights_that_are_not_finite_are_never_saved(refused, tmp_path, monkeypatch, words):
    step = torch.optim.SGD.step

    def overflowing_step(optimizer):
        step(optimizer)
        optimizer.param_groups[0]["params"][0].data.fill_(torch.inf)

    monkeypatch.setattr(torch.optim.SGD, "step", overflowing_step)
    message = refused("MODEL.MODEL_NAME=my_lab.MyNet", "SOLVER.OPTIMIZING_METHOD=sgd", "DATA.VAL=[]", *words)
    assert "the optimiser made net.0.weight NaN or infinite" in message
    assert outcome(tmp_path / "out")["outcome"] == "failed"
    assert not list(tmp_path.glob("out/checkpoints/*"))


def test_muon_refuses_a_momentum_of_one(refused):
    assert "SOLVER.MOMENTUM" in refused(*RIM, "SOLVER.OPTIMIZING_METHOD=muon", "SOLVER.MOMENTUM=1")


@pytest.mark.parametrize("method", ["adam", "muon"])
def test_complex_weights_learn_and_are_averaged(run, method):
    words = ["MODEL.MODEL_NAME=my_lab.Complex", "SOLVER.EMA_DECAY=0.5", "SOLVER.OPTIMIZING_METHOD", method]
    saved = stored(run(*words, "SOLVER.BASE_LR=0.02", "SOLVER.LR_POLICY=constant"))
    average, weights = saved["model_state"], saved["unaveraged_state"]
    assert 0.5**0.5 + 0.05 < average["gain"].abs() < weights["gain"].abs()
    assert average["passes"] == weights["passes"] == 6


def test_conjugate_gradients_that_converge_early_keep_a_finite_gradient():
    for scale in torch.logspace(-20, 3, 24):
        b, weight = (scale * torch.randn(3, 50, generator=torch.Generator().manual_seed(0))), torch.tensor(0.05)
        x = conjugate_gradient(lambda x, weight=weight: weight.requires_grad_() * x, b.requires_grad_(), 10)
        assert all(gradient.isfinite().all() for gradient in torch.autograd.grad(x.sum(), [b, weight]))
        assert scale < 1e-14 or helpers.relative_error(x, b / weight) < 1e-6


def test_modl_trains_through_an_empty_slice(run, real_data):
    words = ["MODEL.MODEL_NAME=modl", "MODEL.ARGS.steps=3", "MODEL.ARGS.channels=8", "TRAIN.BATCH_SIZE=4"]
    out = run(*words, "DATA.TRAIN", real_data / "cases/odd/empty_slice", "SOLVER.MAX_EPOCH=8", "DATA.VAL=[]")
    assert records(out)[-1]["loss"] < records(out)[0]["loss"]


def test_a_self_supervised_kspace_model_keeps_what_was_acquired(run, tmp_path):
    out = run(*named("varnet"), "SSDU.ENABLE=True", "SOLVER.MAX_STEPS=1", "DATA.VAL=[]")
    content = stored(out)
    del content["cfg"]["MODEL"]["KEEP_ACQUIRED"]  # The first release had no such key.
    torch.save(content, tmp_path / "earlier.pyth")
    y = recon.measure(kspace(), mask=helpers.line_mask(32))
    for path in (max(out.glob("checkpoints/*")), tmp_path / "earlier.pyth"):
        assert helpers.relative_error(recon.load_model(path)(y).kspace * y.mask, y.kspace) < 1e-5
    for is_on in (False, True):
        out = run(*named("varnet"), "MODEL.KEEP_ACQUIRED", is_on, "SOLVER.MAX_STEPS=1", out=str(is_on))
        estimate = recon.load_model(out / "checkpoints/best.pyth")(y)
        assert (helpers.relative_error(estimate.kspace * y.mask, y.kspace) < 1e-5) == is_on


def test_an_overflow_in_fp16_suggests_bf16(run, refused):
    assert "try the precision bf16" in refused("MODEL.MODEL_NAME=my_lab.Loud", "PRECISION=fp16")
    run("MODEL.MODEL_NAME=my_lab.Loud", "PRECISION=bf16")
    assert "bf16" in refused("MODEL.MODEL_NAME=my_lab.Loud", "PRECISION=fp16", "TRAIN.ENABLE=False")
