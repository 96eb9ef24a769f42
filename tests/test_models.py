"""What every model must do."""

import shutil
from dataclasses import replace

import helpers
import numpy as np
import pytest
import torch
from helpers import CLASSICAL, ROOT, SMALL, line_mask, relative_error

import recon
from recon import build, tiling
from recon.config import resolve, resolve_model
from recon.inference import predict
from recon.losses import Criterion
from recon.models import MODELS
from recon.models.unet import UNet
from recon.solver import Objective
from recon.structures import Sample

VARIANTS = {
    **{name: ["MODEL.MODEL_NAME", name, "MODEL.ARGS", args] for name, args in SMALL.items()},
    "rim with everything": [
        *("MODEL.ARGS", {**SMALL["rim"], "shared": False, "learned_state": True}, "INPUT.SCALING", "kspace"),
        *("MODEL.MAP_NET", {"ENABLE": True, "CHANNELS": 2, "POOLS": 2}),
    ],
}
every_model = pytest.mark.parametrize("variant", VARIANTS)


def make(variant, *words):
    cfg = recon.get_cfg()
    cfg.merge_from_list([*VARIANTS[variant], *words])
    torch.manual_seed(0)
    return build.build_model(resolve_model(resolve(cfg)))


def sample(data, crop=None):
    data = torch.as_tensor(data)[:, :, None]
    size = tuple(data.shape[-2:])
    mask, centre = (torch.from_numpy(line_mask(size[1], step)).expand(len(data), 1, 1, 1, -1) for step in (3, 10**6))
    position = torch.full((len(data),), 0.5)
    return Sample(("",) * len(data), data, mask, centre, size, crop or size, True, strip_position=position)


def gradients(model, batch, precision="fp32", strip_rows=0):
    loss = Objective(model, Criterion({"l1": 1, "ssim": 1}), precision, strip_rows)(batch)[0]
    return loss, torch.autograd.grad(loss, list(model.parameters()))


def test_every_model_is_covered():
    assert set(MODELS.entries) == {*SMALL, *CLASSICAL, "zero_filled"}


@pytest.mark.parametrize(
    ("name", "args", "count"),
    [
        ("rim", {}, 94_082),
        ("rim", {"learned_state": True}, 167_682),
        ("rim", {"steps": 16, "hidden_channels": 128}, 360_194),
        ("rim", {"steps": 16, "hidden_channels": 128, "learned_state": True}, 442_114),
        ("unet", {}, 7_756_097),
        ("unet", {"channels": 256}, 496_372_225),
        ("varnet", {}, 29_936_966),
        ("varnet", {"cascades": 8}, 20_119_610),
        ("zero_filled", {}, 0),
    ],
)
def test_parameter_counts(name, args, count):
    with torch.device("meta"):
        assert sum(p.numel() for p in recon.load_model(name, **args).parameters()) == count


@pytest.mark.parametrize(("channels", "count"), [(8, 484_898), (16, 1_939_266), (18, 2_454_338), (64, 31_024_386)])
def test_unet_parameter_counts(channels, count):
    with torch.device("meta"):
        assert sum(p.numel() for p in UNet(2, 2, channels, 4).parameters()) == count


@every_model
@pytest.mark.parametrize(("coils", "rows", "columns"), [(1, 16, 20), (3, 19, 27), (2, 3, 12)])
def test_a_batch_equals_its_samples(variant, coils, rows, columns):
    model, data = make(variant).eval(), helpers.kspace(2, coils, rows, columns)
    data[1] *= 50
    together = predict(model, sample(data), "fp32")[1].magnitude()
    apart = torch.cat([predict(model, sample(data[i : i + 1]), "fp32")[1].magnitude() for i in range(2)])
    assert together.shape == (2, 1, rows, columns) and relative_error(together, apart) < 1e-4


@every_model
@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"])
def test_every_weight_learns_and_the_physics_stays_complex64(variant, precision):
    model, batch = make(variant), sample(helpers.kspace())
    assert all(g.isfinite().all() and g.any() for g in gradients(model, batch, precision)[1])
    estimate, exact = (predict(model, batch, p)[1] for p in (precision, "fp32"))
    assert {x.dtype for x in estimate.iterates} <= {torch.complex64, torch.float32}
    assert (precision != "fp32") == (0 < relative_error(estimate.magnitude(), exact.magnitude()) < 0.2)


@every_model
def test_empty_slices_and_coils_give_finite_results(variant):
    model, data = make(variant), helpers.kspace()
    data[0], data[1, 1] = 0, 0
    loss, grads = gradients(model, sample(data))
    assert loss.isfinite() and all(g.isfinite().all() for g in grads)
    image = recon.reconstruct(data, model, line_mask(32))
    assert np.isfinite(image).all() and not image[0].any() and image[1].any()


@every_model
def test_unacquired_samples_reach_no_output(variant):
    model, batch = make(variant).eval(), sample(helpers.kspace())
    changed = replace(batch, kspace=torch.where(batch.mask, batch.kspace, 1e3))
    (first, a), (second, b) = (predict(model, s, "fp32") for s in (batch, changed))
    assert torch.equal(a.magnitude() * first.scale, b.magnitude() * second.scale)


@every_model
@pytest.mark.parametrize("factor", [1e-12, 1e15])
def test_the_output_follows_the_scale_of_the_data(variant, factor):
    model, data = make(variant), helpers.kspace()
    scaled, plain = (recon.reconstruct(data * f, model, line_mask(32)) for f in (factor, 1))
    assert relative_error(scaled / factor, plain) < 1e-4


@every_model
def test_low_memory_gives_the_same_gradients_from_less(variant):
    results, kept = [], []
    for low_memory in (False, True):
        sizes = []
        with torch.autograd.graph.saved_tensors_hooks(lambda x, s=sizes: s.append(x.nbytes) or x, lambda x: x):
            results.append(gradients(make(variant, "MODEL.LOW_MEMORY", low_memory), sample(helpers.kspace())))
        kept.append(sum(sizes))
    torch.testing.assert_close(*results)
    assert kept[1] < 0.7 * kept[0]


@every_model
def test_tiles_change_nothing(variant, monkeypatch):
    whole = gradients(make(variant), sample(helpers.kspace()))
    monkeypatch.setattr(tiling, "TILE_BYTES", 2000)
    torch.testing.assert_close(gradients(make(variant), sample(helpers.kspace())), whole, rtol=1e-3, atol=1e-4)


@every_model
def test_no_stray_cpu_tensor_or_host_sync(variant):
    meta = torch.device("meta")
    batch = replace(sample(helpers.kspace(), crop=(20, 20)), grid=(22, 32)).to(meta)
    loss, grads = gradients(make(variant).to(meta), batch, strip_rows=8)
    assert loss.is_meta and all(g.is_meta for g in grads)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:The .grad attribute")
@pytest.mark.parametrize("variant", ["rim", "varnet"])
def test_compile_sees_only_real_networks(variant, monkeypatch):
    graphs, compile_module = [], torch.nn.Module.compile

    def backend(graph, inputs):
        graphs.append(inputs)
        return graph.forward

    monkeypatch.setattr(torch.nn.Module, "compile", lambda m: compile_module(m, backend=backend, fullgraph=True))
    compiled, plain, batch = make(variant, "MODEL.COMPILE", True), make(variant), sample(helpers.kspace())
    torch.testing.assert_close(gradients(compiled, batch), gradients(plain, batch), rtol=1e-3, atol=1e-4)
    assert compiled.state_dict().keys() == plain.state_dict().keys()
    assert graphs and not any(x.is_complex() for inputs in graphs for x in inputs if isinstance(x, torch.Tensor))


@pytest.mark.skipif(not shutil.which("g++"), reason="torch.compile needs a C++ compiler on the CPU")
@pytest.mark.filterwarnings("ignore")
def test_inductor_gives_the_same_gradients():
    words, batch = ["MODEL.ARGS.steps", 1, "MODEL.ARGS.layers", 1], sample(helpers.kspace())
    compiled, plain = (gradients(make("rim", *words, "MODEL.COMPILE", choice), batch) for choice in (True, False))
    torch.testing.assert_close(compiled, plain, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("path", sorted((ROOT / "configs").glob("*.yaml")), ids=lambda path: path.stem)
def test_shipped_configs_take_a_step_at_full_size(path):
    cfg = recon.get_cfg()
    cfg.merge_from_file(path)
    cfg, meta = resolve_model(resolve(cfg)), torch.device("meta")
    with meta:
        model = build.build_model(cfg)
    solver = build.build_solver(cfg, model, meta)
    batch = sample(torch.empty(1, 15, 640, 368, dtype=torch.complex64, device=meta), (320, 320)).to(meta)
    solver.parallel(batch)[0].backward()
    solver.optimizer.step()
    assert len(solver.optimizer.state) == len(list(model.parameters()))
    assert cfg.TRAIN.BATCH_SIZE % 8 == 0 and build.build_schedule(cfg, 100)(0) > 0
