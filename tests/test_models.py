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
from recon.losses.criterion import Criterion
from recon.models import MODELS
from recon.models.base import needs
from recon.models.blocks.denoisers import DENOISERS
from recon.solver import Objective
from recon.structures import Sample

VARIANTS = {
    **{name: ["MODEL.MODEL_NAME", name, "MODEL.ARGS", args] for name, args in SMALL.items()},
    "rim with everything": [
        *("MODEL.ARGS", {**SMALL["rim"], "shared": False, "learned_state": True}, "INPUT.SCALING", "kspace"),
        *("MODEL.MAP_NET", {"ENABLE": True, "CHANNELS": 2, "POOLS": 2}),
    ],
    "xpdnet with a dual buffer": [*helpers.named("xpdnet", dual=2, denoiser="didn", depth=1, channels=4, steps=1)],
    "vsharp in 3-D": helpers.named("vsharp", denoiser="unet_3d"),
    "promptmr+": helpers.named("promptmr", cascades=2, channels=2, wide_input=True, history=1, joint_maps=True),
}
every_model = pytest.mark.parametrize("variant", VARIANTS)


def make(variant, *words):
    cfg = recon.get_cfg()
    cfg.merge_from_list([*VARIANTS[variant], *words])
    torch.manual_seed(0)
    model = build.build_model(resolve_model(resolve(cfg)))
    for parameter in model.parameters():  # a layer that starts at zero would hide those before it
        parameter.data += 0.01 * torch.randn(parameter.shape)
    return model


def sample(data, crop=None):
    data = torch.as_tensor(data)[:, :, None]
    size = tuple(data.shape[-2:])
    mask, centre = (torch.from_numpy(line_mask(size[1], step)).expand(len(data), 1, 1, 1, -1) for step in (3, 10**6))
    position = torch.full((len(data),), 0.5)
    return Sample(("",) * len(data), data, mask, centre, size, crop or size, True, strip_position=position)


def gradients(model, batch, precision="fp32"):
    scale = 256 if precision == "fp16" else 1  # as in training, or small gradients would vanish
    loss = scale * Objective(model, Criterion({"l1": 1, "ssim": 1}), precision)(batch)[0]
    return loss, torch.autograd.grad(loss, list(model.parameters()))


def assert_every_weight_learns(model, batch, precision="fp32"):
    """A PReLU's slope learns only where its input is negative, which at the start may be nowhere."""
    slopes = {module.weight for module in model.modules() if isinstance(module, torch.nn.PReLU)}
    for weight, gradient in zip(model.parameters(), gradients(model, batch, precision)[1], strict=True):
        assert gradient.isfinite().all() and (gradient.any() or weight in slopes)


def on_meta(batch, model):
    """ESPIRiT waits for the device, so a model that uses it is given its maps."""
    maps = batch.kspace[:, None].expand(-1, 2, -1, -1, -1, -1) if needs(model) == "espirit" else None
    return replace(batch, maps=maps).to(torch.device("meta"))


def test_every_model_is_covered():
    assert set(MODELS.entries) == {*SMALL, *CLASSICAL, "zero_filled", "pretrained"}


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
    assert_every_weight_learns(model, batch, precision)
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
    results, kept, models = [], [], [make(variant, "MODEL.LOW_MEMORY", choice) for choice in (False, True)]
    for model in models:
        sizes = []
        with torch.autograd.graph.saved_tensors_hooks(lambda x, s=sizes: s.append(x.nbytes) or x, lambda x: x):
            results.append(gradients(model, sample(helpers.kspace())))
        kept.append(sum(sizes))
    torch.testing.assert_close(*results)
    torch.testing.assert_close(*(model.state_dict() for model in models))  # the running statistics too
    assert kept[1] < 0.7 * kept[0]


@every_model
def test_tiles_change_nothing(variant, monkeypatch):
    whole = gradients(make(variant), sample(helpers.kspace()))
    monkeypatch.setattr(tiling, "TILE_BYTES", 2000)
    torch.testing.assert_close(gradients(make(variant), sample(helpers.kspace())), whole, rtol=1e-3, atol=1e-4)


@every_model
def test_no_stray_cpu_tensor_or_host_sync(variant):
    meta = torch.device("meta")
    model, batch = make(variant).to(meta), replace(sample(helpers.kspace(), (20, 20)), grid=(22, 32), strip_rows=8)
    loss, grads = gradients(model, on_meta(batch, model))
    assert loss.is_meta and all(g.is_meta for g in grads)


@pytest.mark.parametrize("name", SMALL)
def test_it_trains_by_name_and_its_checkpoint_gives_the_tested_image(run, tmp_path, name):
    path = helpers.write_scan(tmp_path / "a.h5", helpers.kspace() * line_mask(32))
    out = run(*helpers.named(name), "SOLVER.MAX_STEPS=1", "LOG_MODEL_INFO=True", "DATA.VAL=[]", "DATA.TEST", path)
    model = recon.load_model(out / "checkpoints/checkpoint_epoch_00001.pyth")
    image = recon.reconstruct(helpers.kspace(), model, line_mask(32))
    assert relative_error(image, helpers.reconstruction(out, "a.h5")) < 1e-5


@pytest.mark.parametrize("denoiser", DENOISERS)
def test_denoisers_are_interchangeable(denoiser):
    model = make("vsharp", "MODEL.ARGS.denoiser", denoiser, "MODEL.ARGS.depth", 2, "MODEL.ARGS.channels", 8)
    batch = sample(helpers.kspace(2, 2, 13, 19))
    batch = replace(batch, kspace=batch.kspace * torch.tensor([1, 0.5j, -1])[:, None, None])
    assert_every_weight_learns(model, batch)
    y = predict(model.eval(), batch, "fp32")[0].y
    first = model(y).magnitude()[:, 0]
    changed = model(replace(y, kspace=y.kspace * torch.tensor([1, 2, 1])[:, None, None])).magnitude()[:, 0]
    assert torch.allclose(first, changed) != (denoiser.startswith("temporal") or denoiser == "unet_3d")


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
    batch = sample(torch.empty(1, 15, 640, 368, dtype=torch.complex64, device=meta), (320, 320))
    solver.parallel(on_meta(batch, model))[0].backward()
    solver.optimizer.step()
    assert len(solver.optimizer.state) == len(list(model.parameters()))
    assert cfg.TRAIN.BATCH_SIZE % 8 == 0 and build.build_schedule(cfg, 100)(0) > 0
