"""What every model must do."""

from collections import defaultdict
from dataclasses import replace

import helpers
import numpy as np
import pytest
import torch
from helpers import CLASSICAL, ROOT, SMALL, line_mask, relative_error
from internals import VARIANTS, gradients, make, predict, sample
from torch.utils._python_dispatch import TorchDispatchMode

import recon
from recon.builders import components
from recon.config.node import flatten, resolve, resolve_model
from recon.datasets.ssdu import HoldOut
from recon.inference import pipeline
from recon.models.base import MODELS, needs_of
from recon.models.blocks.denoisers import DENOISERS
from recon.physics import tiling

RECIPES_FOR_ONE_CORE = ("pretrained_stage_2.yaml", "pretrained_series.yaml", "pretrained_series_stage_2.yaml")
SHIPPED = sorted(path.name for path in (ROOT / "configs").glob("*.yaml"))
every_model = pytest.mark.parametrize("variant", VARIANTS)


def assert_every_weight_learns(model, batch, precision="fp32"):
    """A PReLU's slope learns only where its input is negative, which at the start may be nowhere."""
    slopes = {module.weight for module in model.modules() if isinstance(module, torch.nn.PReLU)}
    for weight, gradient in zip(model.parameters(), gradients(model, batch, precision)[1], strict=True):
        assert gradient.isfinite().all()
        assert gradient.any() or weight in slopes


def on_meta(batch, model):
    """ESPIRiT waits for the device, so a model that uses it is given its maps."""
    maps = batch.kspace[:, None].expand(-1, 2, -1, -1, -1, -1) if needs_of(model).input == "espirit" else None
    return replace(batch, maps=maps).to(torch.device("meta"))


def test_every_model_is_covered():
    shipped = "pretrained", "pretrained_v1", "pretrained_v2"
    assert set(MODELS.names) == {*SMALL, *CLASSICAL, *helpers.FOR_SERIES, *shipped, "zero_filled", "diffusion"}


@pytest.mark.matrix
@every_model
@pytest.mark.parametrize(("coils", "rows", "columns"), [(1, 16, 20), (3, 19, 27), (2, 3, 12)])
@torch.no_grad()
def test_a_batch_equals_its_samples(variant, coils, rows, columns, device):
    model, data = make(variant).eval().to(device), torch.from_numpy(helpers.kspace(2, coils, rows, columns)).to(device)
    data[1] *= 50
    together = predict(model, sample(data))[1].magnitude()
    apart = torch.cat([predict(model, sample(data[i : i + 1]))[1].magnitude() for i in range(2)])
    assert together.shape == (2, 1, rows, columns)
    assert relative_error(together, apart) < 1e-4


@pytest.mark.matrix
@every_model
@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"])
def test_every_weight_learns_and_the_physics_stays_complex64(variant, precision, device):
    model, batch = make(variant).to(device), sample(helpers.kspace()).to(device)
    assert_every_weight_learns(model, batch, precision)
    with torch.no_grad():
        estimate, exact = (predict(model, batch, p)[1] for p in (precision, "fp32"))
    assert {x.dtype for x in estimate.iterates} <= {torch.complex64, torch.float32}
    error = relative_error(estimate.magnitude(), exact.magnitude())
    assert error < 1e-6 if precision == "fp32" else 1e-6 < error < 0.2


@pytest.mark.parametrize("denoiser", ["unet_3d", "temporal_unet"])
@pytest.mark.parametrize("low_memory", [False, True])
def test_no_3d_convolution_runs_in_half_precision_on_the_cpu(denoiser, low_memory):
    """oneDNN's emulation of them gave gradients that were not finite, on processors with AVX-512 but no bf16."""
    types = set()

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, function, classes, args=(), kwargs=None):
            if "convolution" in function.__name__ and args[0].ndim == 5:
                types.add((function.__name__.partition(".")[0], args[0].dtype))
            return function(*args, **kwargs or {})

    with Watch():
        gradients(
            make("vsharp", "MODEL.ARGS.denoiser", denoiser, "MODEL.LOW_MEMORY", low_memory),
            sample(helpers.kspace()).in_time(lambda x: torch.cat([x, x], -3)),
            "bf16",
        )
    assert types == {("convolution", torch.float32), ("convolution_backward", torch.float32)}


@pytest.mark.matrix
@every_model
def test_empty_slices_and_coils_give_finite_results(variant, device):
    model, data = make(variant).to(device), helpers.kspace()
    data[0], data[1, 1] = 0, 0
    loss, grads = gradients(model, sample(data))
    assert loss.isfinite()
    assert all(g.isfinite().all() for g in grads)
    image = recon.reconstruct(data, model, line_mask(32))
    assert np.isfinite(image).all()
    assert not image[0].any()
    assert image[1].any()


@pytest.mark.matrix
@every_model
def test_unacquired_samples_reach_no_output(variant, device):
    model, batch = make(variant).eval().to(device), sample(helpers.kspace()).to(device)
    changed = replace(batch, kspace=torch.where(batch.mask, batch.kspace, 1e3))
    (first, a), (second, b) = (predict(model, s) for s in (batch, changed))
    assert torch.equal(a.magnitude() * first.scale, b.magnitude() * second.scale)


@pytest.mark.matrix
@every_model
def test_the_output_follows_the_scale_of_the_data(variant, device):
    model, data = make(variant).to(device), helpers.kspace()
    plain = recon.reconstruct(data, model, line_mask(32))
    for factor in (1e-12, 1e15):
        assert relative_error(recon.reconstruct(data * factor, model, line_mask(32)) / factor, plain) < 1e-4


@pytest.mark.matrix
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


@pytest.mark.matrix
@every_model
def test_tiles_change_nothing(variant, monkeypatch):
    whole = gradients(make(variant), sample(helpers.kspace()))
    monkeypatch.setattr(tiling, "TILE_BYTES", 2000)
    torch.testing.assert_close(gradients(make(variant), sample(helpers.kspace())), whole, rtol=1e-3, atol=1e-4)


@pytest.mark.matrix
@every_model
def test_no_stray_cpu_tensor_or_host_sync(variant):
    meta = torch.device("meta")
    model, batch = make(variant).to(meta), replace(sample(helpers.kspace(), (20, 20)), grid=(22, 32), strip_rows=8)
    loss, grads = gradients(model, on_meta(batch, model))
    assert loss.is_meta
    assert all(g.is_meta for g in grads)


@pytest.mark.matrix
@pytest.mark.parametrize("denoiser", DENOISERS)
def test_denoisers_are_interchangeable(denoiser):
    model = make("vsharp", "MODEL.ARGS.denoiser", denoiser, "MODEL.ARGS.depth", 2, "MODEL.ARGS.channels", 8)
    batch = sample(helpers.kspace(2, 2, 13, 19))
    batch = replace(batch, kspace=batch.kspace * torch.tensor([1, 0.5j, -1])[:, None, None])
    assert_every_weight_learns(model, batch)
    y = predict(model.eval(), batch)[0].y
    first = model(y).magnitude()[:, 0]
    changed = model(replace(y, kspace=y.kspace * torch.tensor([1, 2, 1])[:, None, None])).magnitude()[:, 0]
    joins_frames = denoiser.startswith("temporal") or denoiser == "unet_3d"
    assert relative_error(changed, first) > 1e-5 if joins_frames else relative_error(changed, first) < 1e-6


def shipped(name):
    cfg = recon.get_cfg()
    cfg.merge_from_file(name)
    return resolve_model(resolve(cfg))


def configs_by_model():
    """The names of the shipped configs, grouped by the model that they build."""
    groups = defaultdict(list)
    for name in SHIPPED:
        groups[repr(flatten(shipped(name).MODEL))].append(name)
    return list(groups.values())


def weights_behind(x):
    """The leaves of the autograd graph."""
    seen, nodes = set(), [x.grad_fn]
    while nodes:
        node = nodes.pop()
        fresh = {parent for parent, _ in node.next_functions if parent is not None} - seen
        seen |= fresh
        nodes += fresh
    return {node.variable for node in seen if hasattr(node, "variable")}


@pytest.mark.parametrize("names", configs_by_model(), ids=lambda names: names[0])
@pytest.mark.slow
def test_shipped_models_take_a_step_at_full_size(names):
    """Each distinct model runs once, and the loss of every config that builds it is taken from that result."""
    cfg, meta = shipped(names[0]), torch.device("meta")
    with meta:
        model = components.build_model(cfg)
    batch = sample(torch.empty(1, 15, 640, 368, dtype=torch.complex64, device=meta), (320, 320))
    if needs_of(model).depth == "required":
        batch = replace(batch, kspace=batch.kspace.expand(-1, -1, 4, -1, -1))
    batch = replace(on_meta(batch, model), seeds=(0,))
    if cfg.MODEL.SAMPLER.NAME:
        batch = replace(batch, budget=torch.ones(1, dtype=torch.long, device=meta))
    if needs_of(model).own_objective:
        loss = pipeline.own_objective(model, batch, components.pipeline_of_config(cfg))[1].sum()
    else:
        example, estimate = predict(model, batch, with_kspace=True)
        loss = 0
        for name in names:
            criterion = components.build_criterion(shipped(name), needs_of(model))
            held_out = None if criterion.weights else example.y.mask
            loss = loss + criterion(estimate, replace(example, held_out=held_out)).sum()
    assert weights_behind(loss) == set(model.parameters())
    loss.backward()


@pytest.mark.matrix
@pytest.mark.parametrize("name", SHIPPED)
def test_shipped_configs_prepare_their_input_and_move_the_weights(name):
    """With a small model in place of their own."""
    cfg, model = shipped(name), make("rim")
    before = [parameter.clone() for parameter in model.parameters()]
    solver = components.build_solver(cfg, model, components.pipeline_of_config(cfg), torch.device("cpu"))
    batch = sample(helpers.kspace(1), (20, 20))
    batch = HoldOut().split(batch, 0) if cfg.SSDU.ENABLE else batch
    solver.step([batch], 1, lr=components.build_schedule(cfg, 100, batch).lr(0))
    assert any((new != old).any() for new, old in zip(model.parameters(), before, strict=True))
    assert cfg.TRAIN.BATCH_SIZE % 8 == 0 or name in RECIPES_FOR_ONE_CORE


@pytest.mark.parametrize("name", ["pretrained", "rim", "varnet", "promptmr", "joint_icnet", "cg_sense", "grappa"])
def test_a_measurement_without_maps_or_calibration_gets_a_message(name):
    model, y = (
        recon.load_model(name, **helpers.SMALL.get(name, {})),
        recon.measure(helpers.kspace(), mask=line_mask(32)),
    )
    with pytest.raises(recon.ReconError, match="recon.measure"):
        model(recon.Measurement(y.kspace, y.mask))


def test_pretrained_finds_its_own_maps():
    model = recon.load_model("pretrained")
    y = recon.measure(helpers.kspace(), model, line_mask(32))
    assert torch.equal(model(replace(y, maps=None)).magnitude(), model(y).magnitude())
