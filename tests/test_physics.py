import helpers
import numpy as np
import pytest
import torch
from helpers import noise, relative_error
from hypothesis import given
from hypothesis import strategies as st

from recon import Measurement, tiling
from recon.coils.maps import normalise
from recon.physics import centre, cut, fftc, ifftc, overlap, rss

sizes = st.integers(1, 12)
problems = st.tuples(sizes, sizes, st.integers(1, 4), st.integers(1, 2), st.integers(1, 2), st.booleans())


def problem(rows, columns, coils, sets, frames, lines):
    mask = np.random.default_rng(0).random((2, 1, frames, 1 if lines else rows, columns)) < 0.5
    mask[..., 0] = True
    maps = normalise(torch.from_numpy(noise(2, sets, coils, 1, rows, columns, seed=1)))
    kspace = torch.from_numpy(noise(2, coils, frames, rows, columns, seed=2) * mask)
    x = torch.from_numpy(noise(2, sets, frames, rows, columns, seed=3))
    return Measurement(kspace, torch.from_numpy(mask), maps=maps), x


@given(problems)
def test_operators_equal_their_definitions(shape):
    y, x = problem(*shape)
    maps, mask = y.maps.numpy(), y.mask.numpy()

    def adjoint(k):
        return (maps.conj() * helpers.ifft(mask * k)[:, None]).sum(2)

    ax = mask * helpers.fft((maps * x.numpy()[:, :, None]).sum(1))
    assert relative_error(y.forward(x), ax) < 1e-5
    assert relative_error(y.adjoint(y.kspace), adjoint(y.kspace.numpy())) < 1e-5
    assert relative_error(y.normal(x), adjoint(ax)) < 1e-5
    assert relative_error(y.gradient(x), adjoint(ax - y.kspace.numpy())) < 1e-5
    assert y.gradient(x).dtype == torch.complex64


@given(problems)
def test_adjoint(shape):
    y, x = problem(*shape)
    k = torch.from_numpy(noise(*y.kspace.shape, seed=4))
    left, right = torch.vdot(y.forward(x).flatten(), k.flatten()), torch.vdot(x.flatten(), y.adjoint(k).flatten())
    assert abs(left - right) < 1e-5 * x.norm() * k.norm()


@given(problems)
def test_gradient_is_that_of_the_likelihood(shape):
    y, x = problem(*shape)
    (0.5 * torch.view_as_real(y.forward(x.requires_grad_()) - y.kspace).square().sum()).backward()
    assert relative_error(y.gradient(x), x.grad) < 1e-5


def test_tiles_change_nothing(monkeypatch):
    y, x = problem(7, 9, 4, 2, 1, True)
    whole = y.normal(x)
    monkeypatch.setattr(tiling, "TILE_BYTES", 100)
    assert len(tiling.split(y.maps, 2)) == 4
    assert relative_error(y.normal(x), whole) < 1e-6


@pytest.mark.parametrize("shape", [(7, 9), (8, 6), (7, 6)])
def test_centred_impulse_has_a_flat_real_spectrum(shape):
    impulse = torch.zeros(shape, dtype=torch.complex64)
    impulse[shape[0] // 2, shape[1] // 2] = 1
    flat = torch.full_like(impulse, impulse.numel() ** -0.5)
    for transform in (fftc, ifftc):
        torch.testing.assert_close(transform(impulse), flat)
        torch.testing.assert_close(transform(flat), impulse)


def test_rss_at_zero_and_at_nan():
    x = torch.zeros(1, 3, 2, dtype=torch.complex64, requires_grad=True)
    rss(x).sum().backward()
    assert (x.grad == 0).all()
    assert rss(x * torch.nan).isnan().all()


@given(sizes, sizes, sizes)
def test_two_centre_crops_agree_on_their_overlap(full, a, b):
    x = torch.arange(full * full).reshape(full, full)
    first, second = centre(x.shape, (a, b)), centre(x.shape, (b, a))
    common = helpers.crop(x, min(full, a, b), min(full, a, b))
    assert torch.equal(cut(cut(x, first), overlap(second, first)), common)
