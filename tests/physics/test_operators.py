from dataclasses import replace

import helpers
import numpy as np
import pytest
import torch
from helpers import noise, relative_error
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from recon import Measurement, ReconError
from recon.coils.maps import normalise
from recon.physics import fftc, ifftc, rss, tiling
from recon.physics.algebra import image_scale
from recon.physics.cropping import centre, cut, overlap

sizes = st.integers(1, 12)
problems = st.tuples(sizes, sizes, st.integers(1, 4), st.integers(1, 2), st.integers(1, 2), st.booleans())


def problem(rows, columns, coils, sets, frames, lines):
    mask = np.random.default_rng(0).random((2, 1, frames, 1 if lines else rows, columns)) < 0.5
    mask[..., 0] = True
    maps = normalise(torch.from_numpy(noise(2, sets, coils, 1, rows, columns, seed=1)))
    kspace = torch.from_numpy(noise(2, coils, frames, rows, columns, seed=2) * mask)
    x = torch.from_numpy(noise(2, sets, frames, rows, columns, seed=3))
    return Measurement(kspace, torch.from_numpy(mask), maps=maps), x


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(problems)
def test_operators_equal_their_definitions(device, shape):
    y, x = problem(*shape)
    maps, mask, kspace = y.maps.numpy(), y.mask.numpy(), y.kspace.numpy()

    def adjoint(k):
        return (maps.conj() * helpers.ifft(mask * k)[:, None]).sum(2)

    ax = mask * helpers.fft((maps * x.numpy()[:, :, None]).sum(1))
    y, x = Measurement(y.kspace.to(device), y.mask.to(device), maps=y.maps.to(device)), x.to(device)
    assert relative_error(y.forward(x), ax) < 1e-5
    assert relative_error(y.adjoint(y.kspace), adjoint(kspace)) < 1e-5
    assert relative_error(y.normal(x), adjoint(ax)) < 1e-5
    assert relative_error(y.gradient(x), adjoint(ax - kspace)) < 1e-5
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


@pytest.mark.matrix
@pytest.mark.parametrize("counts", [[1] * 5, [2, 2, 1]])
def test_tiles_change_nothing(counts, monkeypatch):
    y, x = problem(7, 9, 5, 2, 1, True)

    def results():
        image = x.clone().requires_grad_()
        normal = y.normal(image)
        normal.abs().sum().backward()
        return normal.detach(), image.grad, y.combine(y.coil_images), image_scale(y.kspace)

    whole = results()
    monkeypatch.setattr(tiling, "TILE_BYTES", counts[0] * y.maps[:, :, 0].nbytes + 1)
    assert [tile.shape[2] for tile in tiling.split(y.maps, 2)] == counts
    torch.testing.assert_close(results(), whole)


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


def test_what_the_operators_return_may_be_changed_in_place():
    y, _ = problem(6, 8, 2, 1, 1, True)
    expected = y.gradient(y.adjoint(y.kspace))
    x = y.adjoint(y.kspace)
    x -= y.gradient(x)
    y.coil_images.zero_()
    assert torch.equal(y.gradient(y.adjoint(y.kspace)), expected)
    assert relative_error(y.with_maps(y.maps).coil_images, helpers.ifft(y.kspace.numpy())) < 1e-5


@given(problems, st.sampled_from([torch.bool, torch.uint8, torch.float32, torch.complex64]))
def test_the_operators_agree_on_unmasked_kspace_and_a_mask_of_numbers(shape, dtype):
    clean, x = problem(*shape)
    y = Measurement(torch.where(clean.mask, clean.kspace, torch.nan), clean.mask.to(dtype), maps=clean.maps)
    assert y.mask.dtype == torch.bool
    assert torch.equal(y.kspace, clean.kspace)
    assert relative_error(y.gradient(x), y.adjoint(y.forward(x) - y.kspace)) < 1e-4


def test_a_mask_of_weights_or_of_another_shape_is_refused():
    y, _ = problem(6, 8, 2, 1, 1, True)
    with pytest.raises(ReconError, match="only 0 and 1"):
        Measurement(y.kspace, y.mask / 2)
    with pytest.raises(ReconError, match="does not fit"):
        Measurement(y.kspace, y.mask[..., :5])


def test_a_gradient_reaches_a_mask_that_asks_for_one():
    y, x = problem(6, 8, 2, 1, 1, True)
    mask = y.mask.float().requires_grad_()
    Measurement(y.kspace, mask, maps=y.maps).gradient(x).abs().sum().backward()
    assert mask.grad.any()


def test_function_transforms_work_on_a_fresh_measurement():
    def likelihood(x, maps, y):
        y = y if maps is None else y.with_maps(maps)
        return torch.view_as_real(y.gradient(x)).square().sum()

    y, x = problem(6, 8, 2, 1, 1, True)
    fresh = replace(y)
    maps = y.maps.clone().requires_grad_()
    expected = torch.autograd.grad(likelihood(x.requires_grad_(), maps, y), [x, maps])
    for _ in range(2):  # The second call finds the cache that the first has filled.
        assert relative_error(torch.func.grad(likelihood)(x, None, fresh), expected[0]) < 1e-5
    assert relative_error(torch.func.grad(likelihood, 1)(x, y.maps, replace(y)), expected[1]) < 1e-5
    assert relative_error(torch.func.vmap(replace(y).gradient)(x[None])[0], fresh.gradient(x)) < 1e-5


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_a_first_use_without_gradients_loses_none(mode):
    y, x = problem(6, 8, 2, 1, 1, True)
    maps = y.maps.clone().requires_grad_()
    used, fresh = y.with_maps(maps), y.with_maps(maps)
    with mode():
        used.gradient(x)
    torch.testing.assert_close(*(torch.autograd.grad(each.gradient(x).abs().sum(), maps) for each in (used, fresh)))
