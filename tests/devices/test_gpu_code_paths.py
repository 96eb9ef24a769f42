"""What matters on a GPU and can be shown without one."""

import json
import subprocess
import sys
from functools import partial

import helpers
import pytest
import torch
from helpers import ROOT, relative_error
from internals import gradients, head, make, objective, predict, sample
from my_lab import Eventful
from torch.utils._python_dispatch import TorchDispatchMode

import recon
from recon.losses.criterion import Criterion
from recon.models.blocks import batch_norm
from recon.models.blocks.conv_gru import PixelGRU
from recon.models.blocks.prompt_unet import Doubling
from recon.models.blocks.unet import normalise_and_activate
from recon.physics import numerics

L1 = Criterion({"l1": 1})


class Operations(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.names = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        self.names.append(function.overloadpacket.__name__)
        return function(*args, **(kwargs or {}))


def backward_events(model):
    """In order: "enter" as the backward pass reaches a cascade, and "ready" for each of its finished gradients."""
    events = []
    for number, cascade in enumerate(model.cascades):

        def on_forward(module, inputs, output, number=number):
            output.register_hook(lambda _: events.append(("enter", number)))

        cascade.register_forward_hook(on_forward)
        for weight in cascade.parameters():
            weight.register_post_accumulate_grad_hook(lambda _, number=number: events.append(("ready", number)))
    objective(model, L1)(sample(helpers.kspace())).total.backward()
    return list(dict.fromkeys(events))


def test_gradients_become_ready_cascade_by_cascade():
    model = make("varnet", "MODEL.ARGS.cascades", 3)
    assert backward_events(model) == [(event, number) for number in (2, 1, 0) for event in ("enter", "ready")]


def test_under_synchronised_layers_they_wait_for_the_end():
    model = make("varnet", "MODEL.ARGS.cascades", 3, "MODEL.ARGS.denoiser", "bn_stack")
    batch_norm.convert(model, "sync_batchnorm", 1)
    assert [event for event, _ in backward_events(model)] == 3 * ["enter"] + 3 * ["ready"]


def test_the_objective_adds_no_operation_for_each_weight():
    model, batch = make("varnet"), sample(helpers.kspace())
    with Operations() as bare:
        example, estimate = predict(model, batch)
        L1(estimate, example).sum().backward()
    model.zero_grad()
    with Operations() as whole:
        objective(model, L1)(batch).total.backward()
    assert len(whole.names) - len(bare.names) < 10 < len(list(model.parameters()))


def test_other_devices_get_torchs_own_operations():
    x, gru = torch.empty(2, 8, 16, 16, device="meta"), PixelGRU(8).to("meta")
    with Operations() as norm:
        normalise_and_activate(x)
    with Operations() as cell:
        gru(x, x)
    assert "native_batch_norm" in norm.names
    assert "mean" not in norm.names
    assert cell.names.count("convolution") == 2
    assert not any("mm" in name for name in cell.names)


def tf32_switches():
    return torch.backends.cudnn.allow_tf32, torch.backends.cuda.matmul.allow_tf32


@pytest.mark.parametrize("enabled", [True, False])
def test_tf32_reaches_the_networks_but_not_the_coil_maps(run, monkeypatch, enabled):
    before, in_network, in_espirit, eigh = tf32_switches(), set(), set(), numerics.eigh
    monkeypatch.setattr(Eventful, "event", lambda _: in_network.add(tf32_switches()))
    monkeypatch.setattr(numerics, "eigh", lambda x: in_espirit.add(tf32_switches()) or eigh(x))
    run("MODEL.MODEL_NAME=my_lab.Eventful", "INPUT.ESPIRIT_SETS=1", "SOLVER.MAX_STEPS=1", "TF32", enabled)
    assert in_network == {(enabled, enabled)}
    assert in_espirit == {(False, False)}
    assert tf32_switches() == before


@pytest.mark.matrix
@pytest.mark.parametrize("wrong_calls", [0, 1, 2])
@pytest.mark.parametrize("fault", ["not orthonormal", "of other values"])
def test_a_wrong_eigensolver_is_found_out(monkeypatch, capsys, wrong_calls, fault):
    calibration, eigh, calls = torch.from_numpy(head(32, coils=18))[:, :, None], torch.linalg.eigh, []
    expected = recon.coils.espirit(calibration)

    def unreliable_eigh(matrices):
        values, vectors = eigh(matrices)
        calls.append(matrices.dtype)
        if len(calls) <= wrong_calls:
            vectors[5, 7] = vectors[5, 7] * 1.01 if fault == "not orthonormal" else vectors[5, 7].flip(-1)
        return values, vectors

    monkeypatch.setattr(torch.linalg, "eigh", unreliable_eigh)
    monkeypatch.setattr(numerics, "eigh", numerics.checked_eigh)
    numerics._warn_once.cache_clear()
    assert relative_error(recon.coils.espirit(calibration), expected) < 1e-3
    assert len(calls) == wrong_calls + 1
    assert capsys.readouterr().out.count("eigh is wrong") == wrong_calls


def test_python_leaves_kspace_on_its_device(device, monkeypatch):
    """But for the centre of one slice, which the check looks at."""
    data, model = torch.from_numpy(helpers.kspace(3, 2, 200, 160)).to(device), make("rim").to(device)
    moved = []
    for name in ("numpy", "cpu"):

        def counted(x, *arguments, method=getattr(torch.Tensor, name), **options):  # noqa: B008
            moved.append(x.numel() * x.is_complex())
            return method(x, *arguments, **options)

        monkeypatch.setattr(torch.Tensor, name, counted)
    assert recon.reconstruct(data, model, helpers.line_mask(160, 3, 12)).device == data.device
    assert sum(moved) <= 2 * 128**2 + 2 * 32**2


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("variant", ["rim", "modl", "xpdnet", "espirit_net"])
def test_compiling_in_low_memory(variant, monkeypatch):
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend="aot_eager", fullgraph=True))
    both, plain = make(variant, "MODEL.COMPILE", True, "MODEL.LOW_MEMORY", True), make(variant)
    for columns in (32, 24):
        batch = sample(helpers.kspace(columns=columns))
        torch.testing.assert_close(gradients(both, batch), gradients(plain, batch), rtol=1e-3, atol=1e-4)
    torch.testing.assert_close(both.state_dict(), plain.state_dict())


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_the_stages_of_pretrained_share_their_graphs(monkeypatch):
    graphs = []
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=lambda g, _: graphs.append(g) or g.forward))
    torch._dynamo.reset()
    model, batch = make("espirit_net", "MODEL.ARGS.stages", 7, "MODEL.COMPILE", True), sample(helpers.kspace())
    gradients(model, batch)
    with torch.no_grad():
        predict(model.eval(), batch)
    assert 2 <= len(graphs) <= 4  # In each mode, the first stage's input is unlike the others'.


def test_upsampling_is_the_same_while_compiling(monkeypatch):
    x = torch.randn(2, 3, 1, 5)
    expected = Doubling()(x)
    monkeypatch.setattr(torch.compiler, "is_compiling", lambda: True)
    torch.testing.assert_close(Doubling()(x), expected)


@pytest.mark.slow
@pytest.mark.cpu
def test_what_travels_between_ranks():
    launch = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc_per_node=2"]
    result = subprocess.run([*launch, ROOT / "tests/between_ranks.py"], capture_output=True, text=True, timeout=400)
    assert result.returncode == 0, result.stderr
    seen = json.loads(result.stdout)
    assert seen["checkpoint arrived whole"]
    assert seen["used the host group"]
    assert seen["banks are equal"]
    assert seen["buffers in each step"] == 0
    first, *_, last = seen["cascades begun at each bucket"]
    assert first == 1
    assert last == 4
