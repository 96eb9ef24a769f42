"""Kernels and waits of a training step, as the second device counts them."""

import pytest
import torch

kernels = pytest.importorskip("kernels", reason="`make peers` installs the peers")
SHAPE = (3, 48, 48)


@pytest.fixture(autouse=True)
def second_device(device):
    if device.type != "gpu":
        pytest.skip("it needs --device gpu")


def test_varnet_needs_far_fewer_kernels_than_fastmris():
    ours, theirs = (kernels.costs_of(case, SHAPE) for case in ("VarNet", "fastMRI's VarNet"))
    assert ours.kernels.total() <= 0.7 * theirs.kernels.total()
    assert ours.conversions == 0
    assert ours.waits.total() == 1


@pytest.mark.parametrize(("case", "most"), [("RIM", 1), ("`pretrained`", 2)])
def test_a_step_seldom_waits(case, most):
    costs = kernels.costs_of(case, SHAPE)
    assert costs.waits.total() <= most
    assert costs.conversions == 0


@pytest.mark.parametrize("words", ["INPUT.FFT=unshifted", "MODEL.MAP_NET.ENABLE=True", "MODEL.COMPILE=True"])
@pytest.mark.filterwarnings("ignore")
def test_the_one_wait_comes_after_the_next_steps_work(words, device):
    solver, sample = kernels.of_config(["MODEL.ARGS.steps=1", words], SHAPE, device).args
    solver.step([sample], 1, 1e-3)
    with kernels.counting() as costs:
        before_it = []
        solver.step([sample], 1, 1e-3, record=lambda _: before_it.append(costs.kernels["convolution_backward"]))
        of_one_step = costs.kernels["convolution_backward"]
        solver.step([sample], 1, 1e-3)
    assert before_it == [2 * of_one_step]
    assert costs.waits.total() == 2


def test_the_device_keeps_cudas_rules(device):
    x = torch.ones(2, device=device)
    with pytest.raises(RuntimeError, match="same device"):
        x + torch.ones(2)
    with pytest.raises(TypeError, match="numpy"):
        x.numpy()
    with kernels.counting() as costs:
        x.sum().item()
    assert costs.waits.total() == 1
