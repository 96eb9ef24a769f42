"""The non-uniform FFT and its encoding, against the mathematics."""

import numpy as np
import pytest
import torch
from helpers import SMALL, noise, relative_error
from hypothesis import given
from hypothesis import strategies as st
from internals import make

import recon
from recon import stages
from recon.inference.views import flipped
from recon.models.base import needs_of
from recon.physics import density_weights, fftc, nufft, nufft_adjoint

SHAPES = st.tuples(st.integers(2, 21), st.integers(2, 21))
SEEDS = st.integers(0, 10**6)


def points(shape, seed, *lead):
    return torch.tensor((np.random.default_rng(seed).random((*lead, 2)) - 0.5) * shape, dtype=torch.float32)


def direct_sum(images, trajectory):
    rows, columns = (
        np.exp(-2j * np.pi * trajectory[..., d, None].double().numpy() * (np.arange(n) - n // 2) / n) / n**0.5
        for d, n in enumerate(images.shape[-2:])
    )
    return np.einsum("chw,abh,abw->cab", images.numpy(), rows, columns)


@given(SHAPES, SEEDS)
def test_it_is_the_direct_sum_and_has_its_adjoint(shape, seed):
    images, samples = torch.tensor(noise(2, *shape, seed=seed)), torch.tensor(noise(2, 5, 9, seed=seed + 1))
    trajectory = points(shape, seed, 5, 9)
    forward, back = nufft(images, trajectory), nufft_adjoint(samples, trajectory, shape)
    assert relative_error(forward, direct_sum(images, trajectory)) < 1e-4
    assert abs((forward * samples.conj()).sum() - (images * back.conj()).sum()) < 1e-5 * forward.norm() * samples.norm()


@pytest.mark.parametrize("shape", [(128, 128), (63, 50)])
def test_on_the_grid_it_is_the_fft(shape, device):
    images = torch.tensor(noise(2, *shape), device=device)
    grid = torch.stack(torch.meshgrid(*(torch.arange(n) - n // 2 for n in shape), indexing="ij"), -1).float().to(device)
    assert relative_error(nufft(images, grid), fftc(images)) < 1e-4
    assert (density_weights(grid, shape) - 1).abs().max() < 0.01


@pytest.mark.parametrize("shape", [(4, 6), (5, 3)])
def test_gradients_reach_the_image_and_the_trajectory(shape):
    images, samples = (
        torch.tensor(noise(*size), dtype=torch.complex128, requires_grad=True) for size in (shape, (2, 3))
    )
    trajectory = points(shape, 0, 2, 3).double().requires_grad_()
    assert torch.autograd.gradcheck(nufft, (images, trajectory))
    assert torch.autograd.gradcheck(lambda k, t: nufft_adjoint(k, t, shape), (samples, trajectory))


def measurement(shape, seed, frames, own_paths, device="cpu"):
    trajectory = points(shape, seed, 2, frames if own_paths else 1, 6, 11).movedim(-1, 1)
    samples = torch.tensor(noise(2, 3, frames, 6, 11, seed=seed))
    acquired = (torch.arange(6) != 2).reshape(1, 1, 1, 6, 1).expand(2, -1, -1, -1, -1)
    y = stages.shots(samples.to(device), trajectory.to(device), shape, acquired.to(device))
    return y.with_maps(recon.coils.normalise(torch.tensor(noise(2, 1, 3, 1, *shape, seed=seed + 1)).to(device)))


@given(SHAPES, SEEDS, st.integers(1, 3), st.booleans())
def test_the_toeplitz_operator_is_adjoint_after_forward(shape, seed, frames, own_paths):
    y = measurement(shape, seed, frames, own_paths)
    x = torch.tensor(noise(2, 1, frames, *shape, seed=seed + 2))
    assert relative_error(y.normal(x), y.adjoint(y.forward(x))) < 1e-4
    assert relative_error(y.gradient(x), y.adjoint(y.forward(x) - y.kspace)) < 1e-4
    assert not y.forward(x)[:, :, :, 2].any()
    assert y.image_shape == shape
    assert not y.has_line_mask
    for dims in ((-1,), (-2, -1)):
        assert relative_error(flipped(y, dims, 1.0).gradient(x.flip(dims)), y.gradient(x).flip(dims)) < 1e-3


@pytest.mark.parametrize("kind", ["golden_angle", "uniform_spokes", "spiral_arms"])
def test_the_weights_make_it_nearly_a_projection(kind):
    trajectory = torch.from_numpy(recon.masks.draw_trajectory(kind, (24, 20), 3))
    assert trajectory.abs().amax((0, 1)).tolist() == pytest.approx([12, 10], abs=1)
    y = stages.shots(
        torch.zeros(1, 1, 1, *trajectory.shape[:2]) + 0j, trajectory.movedim(-1, 0)[None, :, None], (24, 20)
    )
    eigenvalues = torch.linalg.eigvalsh(y.project(torch.eye(480).reshape(1, 480, 1, 24, 20) + 0j).reshape(480, 480))
    assert eigenvalues[0] > -1e-4
    assert eigenvalues[-1] <= y.non_cartesian.norm() < 2.2
    assert (eigenvalues.square().sum() / eigenvalues.sum()).item() == pytest.approx(1, abs=0.05)
    assert y.acquired_share.item() == pytest.approx(eigenvalues.mean().item(), rel=1e-3)
    assert y.acquired_share.item() == pytest.approx(0.29, abs=0.06)


@pytest.mark.matrix
@pytest.mark.parametrize("name", SMALL)
def test_a_network_runs_off_the_cpu_or_says_that_it_cannot(name):
    model = make(name).to("meta")
    if needs_of(model).cartesian:
        assert name in ("kikinet", "lpdnet", "var_split_net")  # The last has networks on k-space here.
        return
    y = measurement((32, 32), 0, frames=1, own_paths=False, device="meta")
    assert model(y).magnitude().shape == (2, 1, 32, 32)
