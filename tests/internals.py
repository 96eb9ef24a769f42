"""Short ways into the package's own layers, for the tests that look below its public names."""

from dataclasses import replace

import helpers
import torch
from helpers import SMALL, line_mask

import recon
from recon.builders import components
from recon.config.node import resolve, resolve_model
from recon.formats.opening import open_volume
from recon.inference import pipeline
from recon.inference.objective import Objective
from recon.losses.criterion import Criterion
from recon.models.base import PIPELINE_ATTRIBUTE, needs_of, pipeline_of
from recon.simulation.volumes import simulated_volumes
from recon.structures import Sample

VARIANTS = {
    **{name: ["MODEL.MODEL_NAME", name, "MODEL.ARGS", args] for name, args in SMALL.items()},
    "rim with everything": [
        *("MODEL.ARGS", {**SMALL["rim"], "shared": False, "learned_state": True}, "INPUT.SCALING", "kspace"),
        *("MODEL.MAP_NET", {"ENABLE": True, "CHANNELS": 2, "POOLS": 2}),
    ],
    "xpdnet with a dual buffer": [*helpers.named("xpdnet", dual=2, denoiser="didn", depth=1, channels=4, steps=1)],
    "modl with a transformer": helpers.named("modl", denoiser="transformer", steps=1),
    "vsharp in 3-D": helpers.named("vsharp", denoiser="unet_3d"),
    "promptmr+": helpers.named("promptmr", cascades=2, channels=2, wide_input=True, history=1, joint_maps=True),
}


def make(variant, *words):
    cfg = recon.get_cfg()
    cfg.merge_from_list([*VARIANTS[variant], *words])
    torch.manual_seed(0)
    model = components.build_model(resolve_model(resolve(cfg)))
    for parameter in model.parameters():  # a layer that starts at zero would hide those before it
        parameter.data += 0.01 * torch.randn(parameter.shape)
    if needs_of(model).depth == "required":  # Like the weights of a release, it then takes single planes too.
        setattr(model, PIPELINE_ATTRIBUTE, replace(pipeline_of(model), slab_planes=1, inherited={"slab_planes"}))
    return model


def sample(data, crop=None):
    data = torch.as_tensor(data)[:, :, None]
    size = tuple(data.shape[-2:])
    mask, centre = (torch.from_numpy(line_mask(size[1], step)).expand(len(data), 1, 1, 1, -1) for step in (3, 10**6))
    position = torch.full((len(data),), 0.5)
    batch = Sample(("",) * len(data), data, mask, centre, size, crop or size, True, strip_position=position)
    return batch.to(data.device)


def predict(model, batch, precision="fp32", with_kspace=False):
    return pipeline.predict(model, batch, replace(pipeline_of(model), precision=precision), with_kspace)


def objective(model, criterion, precision="fp32"):
    return Objective(model, criterion, replace(pipeline_of(model), precision=precision))


def volume_of(path):
    return open_volume(path, path.name)


def head(size, coils=8, split="val"):
    """The (1, coils, size, size) k-space of a simulated head."""
    return simulated_volumes(split, 1, 1, [size], [coils])[0].read(0).kspace[None, :, 0]


def gradients(model, batch, precision="fp32"):
    """On the model's device. A weight that the loss does not depend on gets zeros."""
    example, estimate = predict(model, batch.to(next(model.parameters()).device), precision)
    scale = 256 if precision == "fp16" else 1  # As in training, or small gradients would vanish.
    loss = scale * Criterion({"l1": 1, "ssim": 1, **needs_of(model).losses})(estimate, example).sum()
    return loss, torch.autograd.grad(loss, list(model.parameters()), materialize_grads=True)
