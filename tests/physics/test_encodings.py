"""A measurement under any encoding: the FFT in two or three dimensions, shots, and one of the user's own."""

import re
from dataclasses import replace

import helpers
import numpy as np
import pytest
import torch
from helpers import ROOT, kspace, line_mask, relative_error
from hypothesis import given
from hypothesis import strategies as st
from torch.utils import _pytree as pytree
from torch.utils.data import DataLoader

import recon
from recon.physics import Cartesian

DOCUMENTED = {"__name__": __name__}
exec("\n".join(re.findall(r"```python\n(.*?)```", (ROOT / "docs/extending.md").read_text(), re.DOTALL)), DOCUMENTED)
PHASES = torch.linspace(0, 40, 32).sin().reshape(1, 1, 1, 1, 32) * 2


def random(*shape, seed=0):
    return torch.from_numpy(helpers.noise(*shape, seed=seed))


def measurement(kind, seed=0):
    data = torch.from_numpy(kspace(1, seed=seed))
    if kind == "shots":
        spokes = torch.linspace(-12, 12, 24)[:, None] * torch.view_as_real(torch.exp(1j * torch.arange(9.0)))[:, None]
        return recon.measure(recon.physics.nufft(recon.physics.ifftc(data), spokes), trajectory=spokes, matrix=(24, 32))
    options = {"own": {"encoding": DOCUMENTED["LinePhases"](PHASES)}, "cartesian": {}}[kind]
    return recon.measure(data, mask=line_mask(32, 2 + seed), **options)


@given(st.tuples(*[st.integers(2, 7)] * 3), st.booleans())
def test_three_axes_of_space(shape, has_whole_readouts):
    maps, x = random(1, 1, 2, 1, *shape), random(1, 1, 1, *shape, seed=1)
    mask = random(1, 1, 1, 1 if has_whole_readouts else shape[0], *shape[1:], seed=2).real > -0.5
    y = recon.Measurement(random(1, 2, 1, *shape, seed=3), mask, maps=maps, encoding=Cartesian(dimensions=3))
    space = (-3, -2, -1)
    coil_images = np.fft.ifftshift((maps[:, 0] * x).numpy(), space)
    expected = np.fft.fftshift(np.fft.fftn(coil_images, axes=space, norm="ortho"), space) * mask.numpy()
    np.testing.assert_allclose(y.forward(x), expected, atol=1e-4)
    torch.testing.assert_close(y.gradient(x), y.adjoint(y.forward(x) - y.kspace), atol=1e-4, rtol=1e-4)


@pytest.mark.matrix
@pytest.mark.parametrize("name", ["zero_filled", "cg_sense", "l1_wavelet", "pretrained"])
def test_known_phases_of_the_lines_leave_no_ghost(name):
    data, mask, model = kspace(), line_mask(32, 2, 10), recon.load_model(name)
    disturbed = data * np.exp(1j * PHASES.numpy()[0])
    expected = recon.reconstruct(data, model, mask)
    assert relative_error(recon.reconstruct(disturbed, model, mask), expected) > 0.3
    image = recon.reconstruct(disturbed, model, mask, encoding=DOCUMENTED["LinePhases"](PHASES))
    assert relative_error(image, expected) < 0.02


@pytest.mark.parametrize("kind", ["cartesian", "shots", "own"])
def test_a_measurement_moves_with_all_its_tensors(kind):
    y = measurement(kind).to("meta")
    assert all(x.is_meta for x in pytree.tree_leaves(y))
    assert y.gradient(y.adjoint(y.kspace)).is_meta


@pytest.mark.parametrize("kind", ["cartesian", "shots", "own"])
def test_a_plain_data_loader_joins_measurements(kind):
    parts = [measurement(kind, seed) for seed in (0, 1)]
    (batch,) = DataLoader(parts, batch_size=2)
    x = random(2, 1, 1, *batch.image_shape)
    apart = [y.gradient(own) for y, own in zip(parts, x.split(1), strict=True)]
    assert relative_error(batch.gradient(x), torch.cat(apart)) < 1e-5


def test_unlike_measurements_are_not_joined():
    with pytest.raises(recon.ReconError, match="one size and kind"):
        torch.utils.data.default_collate([measurement("cartesian"), measurement("shots")])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", ["cartesian", "own"])
def test_the_operators_trace_without_a_graph_break(kind):
    def step(y):
        x = y.adjoint(y.kspace)
        return y.unscale(y.crop(x - y.with_maps(y.maps * 1).gradient(x)))

    y = measurement(kind)
    assert relative_error(torch.compile(step, backend="eager", fullgraph=True)(replace(y)), step(y)) < 1e-6
