"""Coil tools and the methods without weights."""

import helpers
import numpy as np
import pytest
import torch
from helpers import (
    CLASSICAL,
    TUNED_BART,
    kspace,
    line_mask,
    oracle,
    read,
    read_cfl,
    relative_error,
    shape_error,
    write_cfl,
)
from internals import head
from skimage.restoration import denoise_tv_chambolle

import recon
from recon.coils.espirit_maps import espirit
from recon.coils.mixing import compression_matrix, mix, whitening_matrix
from recon.physics import Measurement, conjugate_gradient, ifftc, rss
from recon.simulation.volumes import acquire


def five_axes(data):
    return torch.from_numpy(data.astype(np.complex64))[:, :, None]


@pytest.mark.matrix
@pytest.mark.parametrize("name", CLASSICAL)
@pytest.mark.parametrize("lines", [True, False])
def test_methods_remove_aliasing_at_any_scale(name, lines):
    data, model = head(49), recon.load_model(name)
    mask = (
        line_mask(49, 3, 14)
        if lines
        else (np.indices((49, 49)).sum(0) % 3 == 0) | np.outer(*[line_mask(49, 99, 16)] * 2)
    )
    image, truth = recon.reconstruct(data, model, mask), helpers.rss(data)
    assert relative_error(image, truth) < 0.6 * relative_error(helpers.rss(data * mask), truth)
    for factor in (1e-10, 1e10):
        assert relative_error(recon.reconstruct(data * factor, model, mask) / factor, image) < 2e-3


@pytest.mark.parametrize("name", CLASSICAL)
def test_full_empty_and_single_coil_data(name):
    data, model, mask = kspace(), recon.load_model(name), line_mask(32, 2, 8)
    assert relative_error(recon.reconstruct(data, model), helpers.rss(data)) < 1e-5
    data[0], data[1, 1] = 0, 0
    for coils in (data, data[:, :1]):
        image = recon.reconstruct(coils, model, mask)
        assert np.isfinite(image).all()
        assert not image[0].any()
        assert image[1].any()
    with pytest.raises(ValueError, match="no calibration region"):
        recon.reconstruct(data, model, line_mask(32, 2, 0))


def test_conjugate_gradient_solves_each_sample():
    factor, b = torch.from_numpy(helpers.noise(2, 6, 6)).cdouble(), torch.from_numpy(helpers.noise(2, 6, 1)).cdouble()
    matrix = factor @ factor.mH + torch.eye(6)
    torch.testing.assert_close(conjugate_gradient(lambda x: matrix @ x, b, 8), torch.linalg.solve(matrix, b))


def test_wavelet_shrinkage_is_the_mean_over_shifts():
    def decimated(x, levels):
        if not levels:
            return x
        haar = np.array([[1, 1, 1, 1], [1, -1, 1, -1], [1, 1, -1, -1], [1, -1, -1, 1]]) / 2
        bands = np.tensordot(haar, [x[i::2, j::2] for i in (0, 1) for j in (0, 1)], 1)
        bands[1:] *= np.maximum(1 - 0.7 / abs(bands[1:]), 0)
        bands[0] = decimated(bands[0], levels - 1)
        result = np.empty_like(x)
        result[::2, ::2], result[::2, 1::2], result[1::2, ::2], result[1::2, 1::2] = np.tensordot(haar.T, bands, 1)
        return result

    x, shifts = helpers.noise(16, 8), list(np.ndindex(8, 8))
    expected = np.mean([np.roll(decimated(np.roll(x, s, (0, 1)), 3), np.negative(s), (0, 1)) for s in shifts], 0)
    assert relative_error(recon.priors.shrink_wavelets(torch.from_numpy(x), torch.tensor(0.7)), expected) < 1e-5


def test_tv_prox_equals_scikit_image():
    x = np.pad(helpers.noise(12, 12).real, 20)
    ours = recon.priors.TotalVariation(steps=2000)(torch.from_numpy(x).cfloat(), torch.tensor(0.3)).real
    assert relative_error(ours, denoise_tv_chambolle(x, 0.3, eps=0, max_num_iter=2000)) < 5e-3


def test_a_second_set_of_maps_explains_fold_over():
    u = np.linspace(-1, 1, 96)
    body = (u[:, None] ** 2 + u**2 < 0.8) * (1 + 0.2 * helpers.noise(96, 96).real)
    images = helpers.ifft(acquire(body, 0, 0, 8, noise=0.002).kspace[None, :, 0])
    folded = five_axes(helpers.fft(images[..., :48] + images[..., 48:]))

    def unexplained(sets):
        y = Measurement(folded, torch.ones(1, 1, 1, 1, 48, dtype=torch.bool), maps=espirit(folded, sets))
        return relative_error(y.forward(y.adjoint(folded)), folded)

    assert unexplained(2) < 0.05 < 0.15 < unexplained(1)


@pytest.mark.matrix
@pytest.mark.parametrize("name", TUNED_BART)
def test_espirit_equals_bart_up_to_a_phase(real_data, tmp_path, name):
    data = read(real_data / "scans/full" / name, "kspace")
    write_cfl(tmp_path / "k", data.transpose(2, 3, 0, 1))
    oracle("bart", "ecalib", "-m1", "k", "maps", cwd=tmp_path)
    ours, image = espirit(five_axes(data))[0, 0, :, 0].numpy(), helpers.rss(data)[0]
    agreement = abs(np.einsum("chw,hwc->hw", ours.conj(), read_cfl(tmp_path / "maps")))[image > 0.15 * image.max()]
    assert agreement.mean() > 0.995
    assert np.quantile(agreement, 0.01) > 0.97


@pytest.mark.slow
def test_l1_wavelet_is_near_tuned_bart(real_data, image_of):
    psnr = [
        helpers.reference_scores(
            image_of(real_data / "scans/r4" / name, "-m", "l1_wavelet"),
            read(real_data / "scans/full" / name, "reconstruction_rss"),
        )["psnr"]
        for name in TUNED_BART
    ]
    assert np.mean(psnr) > np.mean([theirs for theirs, _ in TUNED_BART.values()]) - 1.5


@pytest.mark.slow
def test_a_poisson_scan_agrees_with_bart(real_data, tmp_path, image_of):
    path = real_data / "foreign/brain_8ch_poisson.npy"
    write_cfl(tmp_path / "k", np.load(path).transpose(1, 2, 0)[None])
    oracle("bart", "ecalib", "-m1", "k", "maps", cwd=tmp_path)
    oracle("bart", "pics", "-S", "-i", 100, "-R", "W:6:0:0.005", "k", "maps", "x", cwd=tmp_path)
    theirs = abs(read_cfl(tmp_path / "x"))
    inside = theirs > 0.1 * theirs.max()
    for model in ("l1_wavelet", "pretrained"):
        assert shape_error(image_of(path, "-m", model)[0][inside], theirs[inside]) < 0.1


def test_svd_compression_keeps_the_most_energy():
    data = five_axes(head(48))
    values = np.linalg.svd(data.numpy().reshape(8, -1), compute_uv=False)
    assert rss(mix(data, compression_matrix(data, 3)).flatten(), 0) == pytest.approx(
        np.linalg.norm(values[:3]), rel=1e-4
    )


def test_geometric_compression_is_better_and_smooth():
    data = five_axes(head(48))
    matrices = compression_matrix(data, 3, "geometric")
    errors = [
        relative_error(rss(ifftc(mix(data, m))), rss(ifftc(data))) for m in (matrices, compression_matrix(data, 3))
    ]
    assert errors[0] < 0.9 * errors[1]
    overlap = matrices[0, 1:] @ matrices[0, :-1].mH
    torch.testing.assert_close(overlap, overlap.mH, atol=1e-4, rtol=0)  # no rotation is left between neighbours


def test_coil_tools_stay_on_their_device():
    data, covariance = five_axes(head(16)).to("meta"), torch.eye(8, device="meta")
    assert all(
        mix(data, m).is_meta
        for m in (compression_matrix(data, 2), compression_matrix(data, 2, "geometric"), whitening_matrix(covariance))
    )


@pytest.mark.matrix
@pytest.mark.parametrize("compression", ["svd", "geometric"])
def test_prepare_stores_compressed_coils_and_maps(tool, run, tmp_path, compression):
    helpers.write_scan(tmp_path / "a.h5", head(48), size=(40, 48))
    tool("prepare", "rewrite", "a.h5", "small", "--compress", 5, "--compression", compression, "--espirit", 2)
    assert read(tmp_path / "small/a.h5", "maps").shape == (1, 2, 5, 40, 48)
    words = ["DATA.MAPS=file", "MASK.ACCELERATIONS=2", *(f"DATA.{split}=small" for split in ("TRAIN", "VAL", "TEST"))]
    result = helpers.scores(run("MODEL.MODEL_NAME=cg_sense", *words))
    assert result["mean"]["psnr"] > result["zero_filled"]["mean"]["psnr"] + 3
    assert helpers.scores(run(*helpers.RIM, *words, helpers.OVERLAP, out="rim"))["mean"]["psnr"] > 10
