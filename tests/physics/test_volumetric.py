"""The 3-D NUFFT and its encoding, against the Fourier sum and BART."""

import helpers
import numpy as np
import pytest
import torch
import volumes
from helpers import noise, oracle, relative_error
from hypothesis import given, settings
from hypothesis import strategies as st

import recon
from recon.physics import density_weights, nufft, nufft_adjoint


def fourier_sum(images, trajectory):
    shape = images.shape[-3:]
    factors = [
        np.exp(-2j * np.pi * np.outer(k, np.arange(n) - n // 2) / n)
        for k, n in zip(trajectory.reshape(-1, 3).T, shape, strict=True)
    ]
    return np.einsum("cdhw,pd,ph,pw->cp", images, *factors, optimize=True) / np.prod(shape) ** 0.5


@settings(max_examples=8)
@given(st.lists(st.integers(2, 17), min_size=3, max_size=3, unique=True), st.integers(0, 99))
def test_it_is_the_fourier_sum_and_has_its_adjoint(shape, seed):
    points = torch.from_numpy(np.random.default_rng(seed).uniform(-0.5, 0.5, (4, 25, 3)) * shape).float()
    images, samples = (torch.from_numpy(noise(*size, seed=seed).astype("c8")) for size in ((2, *shape), (2, 4, 25)))
    forward = nufft(images, points)
    assert relative_error(forward.flatten(1).numpy(), fourier_sum(images.numpy(), points.double().numpy())) < 1e-4
    there = torch.vdot(forward.flatten(), samples.flatten())
    back = torch.vdot(images.flatten(), nufft_adjoint(samples, points, shape).flatten())
    assert abs(there - back) < 1e-5 * forward.norm() * samples.norm()


def test_it_agrees_with_bart(tmp_path):
    image, trajectory = volumes.coil_images(volumes.body())[0], volumes.spokes(acceleration=8)
    helpers.write_cfl(tmp_path / "x", image)
    helpers.write_cfl(tmp_path / "t", trajectory.T.astype("c8"))
    oracle("bart", "nufft", "t", "x", "k", cwd=tmp_path)
    theirs, ours = helpers.read_cfl(tmp_path / "k").squeeze().T, volumes.sampled(image, trajectory)
    scale = np.vdot(theirs, ours) / np.vdot(theirs, theirs)
    assert scale == pytest.approx(1, abs=0.02)
    assert relative_error(scale * theirs, ours) < 1e-3


def test_gradients_reach_the_image_and_the_trajectory():
    image = torch.from_numpy(noise(3, 4, 2).astype("c16")).requires_grad_()
    points = torch.rand(1, 3, 3, dtype=torch.float64, generator=torch.Generator().manual_seed(0)).requires_grad_()
    assert torch.autograd.gradcheck(nufft, (image, points), atol=1e-3, fast_mode=True)
    samples = torch.from_numpy(noise(1, 3).astype("c16")).requires_grad_()
    assert torch.autograd.gradcheck(lambda k: nufft_adjoint(k, points.detach(), (3, 4, 2)), samples, fast_mode=True)


def test_the_weights_grow_with_the_square_of_the_radius_and_grid_the_image():
    trajectory = torch.from_numpy(volumes.spokes((16, 16, 16), 0.5))
    weights = density_weights(trajectory, (16, 16, 16))
    assert weights[:, 16 + 10].mean() / weights[:, 16 + 5].mean() == pytest.approx(4, rel=0.1)
    image = torch.from_numpy(volumes.body((16, 16, 16)).astype("c8"))
    gridded = nufft_adjoint(weights * nufft(image, trajectory), trajectory, (16, 16, 16))
    assert relative_error(gridded.numpy(), image.numpy()) < 0.1


def test_its_convolution_is_the_normal_operator_and_its_maps_explain_the_coils(device):
    images, trajectory = volumes.coil_images(volumes.body()), volumes.spokes()
    kspace = torch.from_numpy(volumes.sampled(images, trajectory))[None].to(device)
    y = recon.measure(kspace, recon.load_model("cg_sense"), trajectory=trajectory, matrix=volumes.SHAPE)
    images = torch.from_numpy(images)[None].to(device)
    direct = y.encoding.adjoint(y.encoding.forward(images))
    assert relative_error(y.project(images).cpu().numpy(), direct.cpu().numpy()) < 1e-4
    assert relative_error(y.expand(y.combine(images)).cpu().numpy(), images.cpu().numpy()) < 0.05
