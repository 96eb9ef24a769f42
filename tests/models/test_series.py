"""The methods that couple frames, and the simulator that trains one of them."""

import helpers
import moving_scans
import numpy as np
import pytest
import torch
from helpers import relative_error
from hypothesis import given
from hypothesis import strategies as st
from moving_scans import BODY, ECHO_TIMES, RADIUS, SIDE, beating, decaying, scanned, write_stacks

import recon
from recon.models.blocks import flow, links
from recon.simulation import series, series_protocols

METHODS = ("pretrained", "temporal_tv", "low_rank")
ALONE = {"pretrained": "pretrained_v2", "temporal_tv": "tv", "low_rank": "cg_sense"}


def image_by(name, data, **options):
    return recon.reconstruct(data, recon.load_model(name), **options)[0]


@pytest.mark.parametrize("name", METHODS)
def test_frames_together_beat_frames_alone_at_any_scale(name):
    truth = beating(10)
    together = image_by(name, scanned(truth) * 1e-9) * 1e9
    assert relative_error(together, truth) < 0.7 * relative_error(image_by(ALONE[name], scanned(truth)), truth)


@pytest.mark.slow
@pytest.mark.parametrize("name", METHODS)
def test_they_work_on_spokes(name):
    truth = beating(8)
    path = recon.masks.draw_trajectory("golden_angle", (SIDE, SIDE), 8, frames=8)
    frames = torch.from_numpy(moving_scans.coil_images(truth).astype(np.complex64)).unbind(1)
    data = np.stack([recon.physics.nufft(x, torch.from_numpy(p)) for x, p in zip(frames, path, strict=True)], 1)[None]
    together, alone = (image_by(each, data, trajectory=path, matrix=(SIDE, SIDE)) for each in (name, ALONE[name]))
    assert relative_error(together, truth) < 0.8 * relative_error(alone, truth)


@pytest.mark.parametrize("name", METHODS)
def test_a_fully_sampled_series_comes_back_as_it_is(name):
    data = scanned(beating(3), sampling=True)
    assert relative_error(image_by(name, data), helpers.rss(data)[0]) < 1e-5


def test_a_single_slice_and_frames_kept_apart_get_the_network_for_slices():
    data = scanned(beating(2))
    assert np.array_equal(image_by("pretrained", data[:, :, 0]), image_by("pretrained_v2", data[:, :, 0]))
    assert np.array_equal(image_by("pretrained", data, joint="none"), image_by("pretrained_v2", data))


@pytest.mark.parametrize(("frames", "are_alike", "name"), [(3, True, "v2"), (4, True, "series"), (2, False, "series")])
def test_only_a_few_frames_under_one_mask_get_the_network_for_slices(frames, are_alike, name):
    data = scanned(beating(frames), sampling=moving_scans.masks(1 if are_alike else frames))
    ours = image_by("pretrained", data)
    distances = {each: relative_error(ours, image_by(f"pretrained_{each}", data)) for each in ("v2", "series")}
    assert distances[name] < 0.3 * max(distances.values())


@pytest.mark.parametrize("name", METHODS[1:])
def test_a_method_without_weights_refuses_a_single_frame(name):
    with pytest.raises(recon.ReconError, match="needs several frames or echoes"):
        image_by(name, scanned(beating(1)))


@pytest.mark.slow
def test_the_real_marks_on_the_drawn_heart(real_data, image_of):
    """Tuned BART has 30.7 dB where the heart moves."""
    truth = np.load(real_data / "series/cine.expected.npy")[:, 28:58, 30:66]
    for name, least in (("pretrained", 32), ("temporal_tv", 30.3)):
        words = ["--axes", "coil,time,readout,phase", "-m", name, "--overwrite"]
        image = image_of(real_data / "series/cine_kt.npz", *words)[0, :, 28:58, 30:66]
        assert 20 * np.log10(truth.max() / np.sqrt(np.mean((image - truth) ** 2))) > least


def test_a_frame_without_its_centre_is_filled_and_has_the_largest_error():
    truth = beating(10)
    sampling = moving_scans.masks(10)
    sampling[4, :, 10:23] = False
    result = recon.reconstruct_images(scanned(truth, sampling=sampling), recon.load_model("pretrained"), ["error"])
    assert result["image"][0, 4].mean() == pytest.approx(truth[4].mean(), rel=0.05)
    assert np.square(result["error"][0]).mean((1, 2)).argmax() == 4


def test_a_lesion_of_one_frame_stays_in_that_frame():
    plain = beating(10)
    disc = np.hypot(moving_scans.U + 0.55, moving_scans.V) < 0.15
    with_lesion = plain + 0.4 * disc * (np.arange(10) == 5)[:, None, None]

    def kept(name):
        return (image_by(name, scanned(with_lesion)) - image_by(name, scanned(plain)))[:, disc].mean(1) / 0.4

    together = kept("pretrained")
    assert together[5] > kept("pretrained_v2")[5] - 0.1
    assert abs(np.delete(together, 5)).max() < 0.15


def test_a_contrast_agent_keeps_its_peak():
    times = np.arange(12)[:, None, None]
    curve = (times / 4) ** 3 * np.exp(3 - 3 * times / 4)
    truth = BODY + 1.5 * curve * np.clip(12 * (0.3 - RADIUS), 0, 1)
    found = image_by("pretrained", scanned(truth))
    assert found[:, RADIUS < 0.2].mean(1).max() == pytest.approx(truth[:, RADIUS < 0.2].mean(1).max(), rel=0.05)


def test_signal_curves_come_from_the_echo_times_or_a_file(tmp_path, image_of):
    truth = decaying()
    path = write_stacks(tmp_path / "a.h5", scanned(truth))
    decay = image_of(path, "-m", "low_rank", "--set", "curves=decay", "--set", "rank=2")
    assert relative_error(decay, abs(truth)) < relative_error(
        image_of(path, "-m", "l1_wavelet", "--overwrite"), abs(truth)
    )

    np.save(tmp_path / "curves.npy", np.exp(-ECHO_TIMES / np.unique(moving_scans.T2STAR)[:, None]))
    spin_echoes = scanned(abs(truth))
    model = recon.load_model("low_rank", curves=str(tmp_path / "curves.npy"), rank=2)
    ours, free = recon.reconstruct(spin_echoes, model)[0], image_by("low_rank", spin_echoes)
    assert relative_error(ours, abs(truth)) < relative_error(free, abs(truth))


@pytest.mark.parametrize(
    ("curves", "message"),
    [("decay", "tells no echo times"), ("gone.npy", "neither decay nor"), ([[1, 2], [2, 1]], "curves have 2")],
)
def test_curves_that_do_not_fit_are_refused(curves, message):
    with pytest.raises(recon.ReconError, match=message):
        recon.reconstruct(scanned(beating(3)), recon.load_model("low_rank", curves=curves))


@given(st.integers(1, 7), st.integers(0, 100))
def test_the_ring_solves_its_equations(frames, seed):
    rng = np.random.default_rng(seed)
    diagonal, strength, b = rng.uniform(0.1, 3, (3, frames))
    differences = np.roll(np.eye(frames), 1, 1) - np.eye(frames)
    expected = np.linalg.solve(np.diag(diagonal) + differences.T @ np.diag(strength) @ differences, b)
    diagonal, strength, b = (torch.tensor(x).reshape(1, 1, frames, 1, 1, 1) for x in (diagonal, strength, b))
    assert links.Ring(diagonal, strength).solve(b).flatten().numpy() == pytest.approx(expected)


def test_the_change_along_the_flow_has_its_adjoint_and_vanishes_under_motion():
    shifts = np.cos(np.pi * np.arange(8) / 4)[:, None, None] / 16
    blobs = np.exp(-((moving_scans.U - shifts) ** 2 + (moving_scans.V + shifts) ** 2) / 0.05)
    v = torch.view_as_real(torch.from_numpy(blobs + 0j))[None, None]
    change = flow.ChangeAlongFlow(v)
    assert change.of(v).norm() < 0.1 * flow.Change().of(v).norm()
    a, b = torch.randn(2, *v.shape, dtype=v.dtype, generator=torch.Generator().manual_seed(0))
    assert (change.of(a) * b).sum().item() == pytest.approx((a * change.adjoint(b)).sum().item())


def test_the_innovation_is_what_a_regression_on_the_other_frames_leaves(monkeypatch):
    monkeypatch.setattr(links, "BLOCK_RIDGE", 0)
    frames = helpers.noise(4, 128).real.astype(np.float32)
    expected = frames[0] - frames[1:].T @ np.linalg.lstsq(frames[1:].T, frames[0], rcond=None)[0]
    found = links.innovation(torch.from_numpy(frames).reshape(1, 1, 4, 8, 8, 2), offset=0)
    assert relative_error(found[0, 0, 0].flatten(), expected) < 1e-4


@pytest.mark.slow
@pytest.mark.parametrize("precision", [torch.float32, torch.bfloat16])
def test_every_part_of_the_network_learns_and_a_batch_equals_its_samples(precision, device):
    model = recon.load_model("pretrained_series").to(device)
    data = np.concatenate([scanned(beating(4)), 30 * scanned(decaying())])
    with torch.autocast(device.type, torch.bfloat16, enabled=precision == torch.bfloat16):
        estimate = model(recon.measure(data, model))
    (estimate.magnitude().square().sum() + estimate.extras["error"].sum()).backward()
    assert all(x.grad.isfinite().all() for x in model.parameters())
    assert all(any(x.grad.any() for x in part.parameters()) for part in model.children())
    with torch.no_grad():
        alone = model(recon.measure(data[1:], model)).magnitude()
    assert relative_error(estimate.magnitude()[1:].detach(), alone) < (1e-3 if precision == torch.float32 else 0.05)


@pytest.mark.matrix
@pytest.mark.parametrize("kind", series.KINDS, ids=lambda kind: kind.__name__)
@pytest.mark.parametrize("protocol", series_protocols.SHARES, ids=lambda protocol: protocol.__name__)
def test_a_simulated_series_changes_and_is_repeatable(kind, protocol, monkeypatch):
    monkeypatch.setattr(series, "KINDS", {kind: 1})
    monkeypatch.setattr(series_protocols, "SHARES", {protocol: 1})
    volume = series.series_volume(protocol.__name__, (1, 3, 12, 48, 48), is_band=False)
    data, again = volume.read(0), volume.read(0)
    assert np.array_equal(data.kspace, again.kspace)
    assert data.kspace.dtype == np.complex64
    assert np.isfinite(data.kspace).all()
    assert data.target.shape == volume.shape[2:]
    assert data.target.std(0).max() > 0.005 * data.target.max()


def test_a_simulated_series_is_a_sampling_of_its_target(monkeypatch):
    monkeypatch.setattr(series, "NOISE_RANGES", {(1e-9, 1e-8): 1})
    every_line = series_protocols.Acquisition(np.ones((5, 1, 40), bool))
    data = series._read("a", lambda *_: every_line, (1, 3, 5, 24, 40), 0)
    assert relative_error(helpers.rss(data.kspace[None])[0], data.target) < 1e-5


@pytest.mark.slow
def test_the_recipe_trains(run):
    words = ["SIMULATED.VOLUMES=2,1,1", "SIMULATED.SIZES=48", "SIMULATED.SLICES=1", "SIMULATED.FRAMES=6"]
    out = run("--cfg", "pretrained_series.yaml", *words)
    assert helpers.scores(out)["mean"]["psnr"] > 20
