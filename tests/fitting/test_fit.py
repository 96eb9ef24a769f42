"""Parameter maps against the truth, SciPy's least squares and BART's mobafit."""

import helpers
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize

import recon

TE = np.array([0.004, 0.01, 0.016, 0.022, 0.03, 0.045])
TI = np.array([0.05, 0.2, 0.5, 1.0, 1.8, 3.0])
ANGLES = np.array([2.0, 5, 10, 18, 25])
B_VALUES = np.array([0.0, 200, 500, 1000])
TR = 0.012


def spoiled(angles, t1):
    kept = np.exp(-TR / t1)
    return np.sin(np.radians(angles)) * (1 - kept) / (1 - kept * np.cos(np.radians(angles)))


# The values, the curve, the range of the parameter, and the name of its map.
KINDS = {
    "t2star": (TE, lambda t, p: np.exp(-t / p), (0.01, 0.08), "T2starmap"),
    "t2": (TE, lambda t, p: np.exp(-t / p), (0.01, 0.08), "T2map"),
    "t1": (TI, lambda t, p: 1 - 1.9 * np.exp(-t / p), (0.3, 2), "T1map"),
    "t1_flip": (ANGLES, spoiled, (0.3, 2), "T1map"),
    "adc": (B_VALUES, lambda b, p: np.exp(-b * p), (5e-4, 3e-3), "ADC"),
}
every_kind = pytest.mark.parametrize("kind", KINDS)


def signals(kind, count=40, noise=0.0):
    values, curve, bounds, _ = KINDS[kind]
    truth = np.geomspace(*bounds, count)
    clean = curve(values[:, None], truth)
    return clean + noise * abs(clean).max() * np.random.default_rng(0).standard_normal(clean.shape), truth


def fitted(images, kind, **options):
    return recon.fit(images, kind, KINDS[kind][0], repetition_time=TR, **options)


@every_kind
@pytest.mark.parametrize("form", [abs, lambda x: 3e-12 * np.exp(2j) * x], ids=["magnitudes", "complex"])
def test_clean_signals_give_the_truth(kind, form, device):
    images, truth = signals(kind)
    maps = fitted(torch.from_numpy(form(images)).to(device), kind)
    assert maps["error"].device.type == device.type
    assert maps[KINDS[kind][3]].cpu().numpy() == pytest.approx(truth, rel=1e-4)


@every_kind
def test_noisy_signals_give_scipys_least_squares(kind):
    values, curve, _, name = KINDS[kind]
    images, truth = signals(kind, noise=0.005)
    model = (lambda t, p, a, b: a + b * np.exp(-t / p)) if kind == "t1" else (lambda t, p, a: a * curve(t, p))
    starts = [[p, 1, -2][: 3 if kind == "t1" else 2] for p in truth]
    expected = np.array([optimize.curve_fit(model, values, *each)[0] for each in zip(images.T, starts, strict=True)])
    maps = fitted(images, kind)
    assert maps[name] == pytest.approx(expected[:, 0], rel=1e-3)
    assert maps["M0map" if "t1" in kind else "S0map"] == pytest.approx(expected[:, 1], rel=1e-3)


@every_kind
def test_the_error_is_the_spread_of_the_fits(kind):
    images, truth = signals(kind, count=3000, noise=0.005)
    maps = fitted(images, kind)
    assert 0.75 < np.nanstd((maps[KINDS[kind][3]] - truth) / maps["error"]) < 1.1


def gradient_echoes(noise, side=12):
    rng = np.random.default_rng(1)
    t2star, hertz = rng.uniform(0.015, 0.06, (side, side)), rng.uniform(-20, 20, (side, side))
    images = np.exp(TE[:, None, None] * (2j * np.pi * hertz - 1 / t2star) + 0.4j)
    return images + noise * helpers.noise(*images.shape), t2star, hertz


def test_bart_finds_the_same_decay_and_field(tmp_path):
    images, _, _ = gradient_echoes(noise=0.005)
    helpers.write_cfl(tmp_path / "images.cfl", images.transpose(1, 2, 0).reshape(12, 12, 1, 1, 1, -1))
    helpers.write_cfl(tmp_path / "times.cfl", 10 * TE.reshape(1, 1, 1, 1, 1, -1))  # Its steps suit rates near 1.
    helpers.oracle("bart", "mobafit", "-G", "-m3", "-i", "20", "times", "images", "maps", cwd=tmp_path)
    _, rate, hertz = 10 * np.moveaxis(helpers.read_cfl(tmp_path / "maps.cfl").squeeze().real, -1, 0)
    assert np.median(abs(recon.fit(images, "t2star", TE)["T2starmap"] * rate - 1)) < 1e-3
    assert np.median(abs(recon.fit(images, "b0", TE)["fieldmap"] - hertz)) < 0.02


def test_complex_data_has_no_noise_floor():
    truth = np.exp(-TE / 0.012)[:, None] * np.ones(4000)
    images = truth + 0.05 * helpers.noise(*truth.shape)
    of_complex, of_magnitudes = (np.nanmedian(recon.fit(x, "t2", TE)["T2map"]) for x in (images, abs(images)))
    assert abs(of_complex - 0.012) < 0.3 * abs(of_magnitudes - 0.012)


def test_a_phase_that_no_model_has_does_not_shorten_the_decay():
    images, t2star, _ = gradient_echoes(noise=0.002)
    bipolar = images * np.exp(1.2j * (np.arange(6) % 2))[:, None, None]
    assert recon.fit(bipolar, "t2star", TE)["T2starmap"] == pytest.approx(t2star, rel=0.05)


@given(st.permutations(range(6)), st.integers(2, 6), st.floats(-0.45, 0.45))
def test_the_field_is_found_in_any_order_of_echoes(order, count, share):
    times = 0.003 + 0.002 * np.array([each for each in order if each < count])
    images = np.exp(times * (2j * np.pi * share / 0.002 - 30))[:, None]
    assert recon.fit(images, "b0", times)["fieldmap"] == pytest.approx(share / 0.002, abs=1e-2)


def test_look_locker_gives_the_true_t1():
    t1, apparent = 1.2, 0.7
    images = apparent / t1 - (1 + apparent / t1) * np.exp(-TI / apparent)
    assert recon.fit(abs(images)[:, None], "t1", TI, look_locker=True)["T1map"] == pytest.approx(t1, rel=1e-4)


def test_directions_count_by_their_geometric_mean():
    images = np.exp(-np.array([0, 1.7, 0.3, 0.4]))[:, None]
    assert recon.fit(images, "adc", [0, 1000, 1000, 1000])["ADC"] == pytest.approx(8e-4, rel=1e-4)


@pytest.mark.parametrize("coils", [1, 16])
@pytest.mark.parametrize("count", [2, 6])
def test_the_background_gets_no_number(coils, count):
    truth = np.zeros((count, 40, 40))
    truth[:, 10:30] = np.exp(-TE[::-1][:count] / 0.04)[:, None, None]
    images = np.linalg.norm(truth / coils**0.5 + 0.01 * helpers.noise(coils, *truth.shape), axis=0)
    is_fitted = np.isfinite(recon.fit(images, "t2star", TE[::-1][:count])["T2starmap"])
    assert is_fitted[10:30].mean() > 0.99
    assert is_fitted[:10].mean() < 0.01


def test_pixels_without_a_decay_are_nan_in_every_map():
    pixels = [np.exp(-TE / 0.03), 0 * TE, 1 + 0 * TE, 1 + 10 * TE, np.where(TE > 0.02, np.nan, 1), np.inf + TE]
    for each in recon.fit(np.transpose(pixels), "t2", TE).values():
        assert np.isfinite(each).tolist() == [True, False, False, False, False, False]


@pytest.mark.parametrize(
    ("kind", "values", "options", "message"),
    [
        ("t2stra", TE, {}, "t2star"),
        ("t2", TE[:3], {}, "3 echo times"),
        ("t2", 1000 * TE, {}, "in seconds"),
        ("t2", [0.01] * 6, {}, "at least 2 different"),
        ("t1", [0.1, 0.1, 1, 1, 2, 2], {}, "for magnitudes"),
        ("b0", TE, {}, "needs the phase"),
        ("t1_flip", TE, {"repetition_time": 12}, "repetition time in seconds"),
        ("t2", TE, {"look_locker": True}, "is for t1"),
        ("t2", "fast", {}, "array of numbers"),
    ],
)
def test_bad_input_is_named(kind, values, options, message):
    with pytest.raises(recon.ReconError, match=message):
        recon.fit(np.ones((6, 3)), kind, values, **options)
