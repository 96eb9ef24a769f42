"""A network as a program of `torch.export`, which runs without recon."""

import warnings
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor, nn

from recon.errors import ReconError, first_line
from recon.masks.lines import centre_lines
from recon.models.base import needs_of, pipeline_of
from recon.models.extended import reconstruction_of
from recon.physics import fftc
from recon.stages.examples import make_example
from recon.structures import Sample

CARD_FILE = "card.md"


class Program(nn.Module):
    """From (1, coils, H, W) k-space and maps, and a (W,) mask, to the (1, H, W) magnitude at the scale of the input."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = reconstruction_of(model)
        self.pipeline = replace(pipeline_of(model).for_training(), precision="fp32", espirit=0)

    def forward(self, kspace: Tensor, mask: Tensor, maps: Tensor) -> Tensor:
        acquired = (mask != 0).reshape(1, 1, 1, 1, -1)
        plane = kspace.shape[-2], kspace.shape[-1]
        sample = Sample(
            labels=("kspace",),
            kspace=kspace[:, :, None],
            mask=acquired,
            calibration_mask=torch.zeros_like(acquired),
            grid=plane,
            crop=plane,
            fully_sampled=False,
            maps=maps[:, None, :, None],
        )
        y = make_example(sample, self.pipeline, needs_of(self.model)).y
        return y.unscale(self.model(y).magnitude())[:, 0]


def check_exportable(model: nn.Module, name: str) -> None:
    needs = needs_of(model)
    causes = {
        "has no weights, and waits on its data as it runs": not list(model.parameters()),
        "takes no coil maps": needs.input == "kspace",
        "draws random numbers": needs.own_objective,
        "needs neighbouring slices or frames": needs.adjacent > 1 or needs.depth == "required",
        "whitens by the noise scan, which a program does not get": pipeline_of(model).whiten,
    }
    for cause, holds in causes.items():
        if holds:
            raise ReconError(f"{name} cannot become a .pt2 program, for it {cause}; a .pyth file holds any model")


def traced(model: nn.Module, name: str, shape: tuple[int, int, int]) -> torch.export.ExportedProgram:
    """With gradients allowed, no model looks at its data to find a shortcut."""
    program = Program(model).eval().requires_grad_(False)
    try:
        with torch.enable_grad(), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            exported = torch.export.export(program, trial_inputs(shape, seed=0))
    except Exception as error:  # torch has a dozen kinds for what it cannot trace.
        raise ReconError(f"{name} cannot become a .pt2 program: {first_line(error)}") from None
    exported.example_inputs = None
    for module in exported.graph_module.modules():
        for node in module.graph.nodes if isinstance(module, torch.fx.GraphModule) else ():
            for key in ("stack_trace", "from_node", "nn_module_stack", "torch_fn"):  # They name this machine's folders.
                node.meta.pop(key, None)
    return exported


def save(program: torch.export.ExportedProgram, card: str, path: Path) -> None:
    with path.open("wb") as file, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.export.save(program, file, extra_files={CARD_FILE: card})


def run(path: Path, inputs: tuple[Tensor, ...]) -> Tensor:
    with path.open("rb") as file, warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")
        return torch.export.load(file).module()(*inputs)


def trial_inputs(shape: tuple[int, int, int], seed: int) -> tuple[Tensor, Tensor, Tensor]:
    """A textured ellipse under smooth coils. Each seed has its own mask and scale."""
    coils, rows, columns = shape
    generator = torch.Generator().manual_seed(seed)
    u, v = torch.linspace(-1, 1, rows)[:, None], torch.linspace(-1, 1, columns)
    angles = 2 * torch.pi * torch.rand(coils, 1, 1, generator=generator)
    maps = ((1 + 1j) * (angles.cos() * u + angles.sin() * v)).exp()
    maps = maps / maps.norm(dim=0)
    image = (u**2 + v**2 < 0.7) * (1 + 0.1 * torch.randn(rows, columns, generator=generator))
    noise = 0.01 * torch.randn(shape, dtype=torch.complex64, generator=generator)
    mask = (torch.arange(columns) % (3 + seed) == 0) | torch.from_numpy(centre_lines(columns, columns // 8 + 1)[0])
    return 1e-3**seed * fftc(maps * image + noise)[None], mask, maps[None]
