"""The sets of TEST.ROBUSTNESS."""

import pickle

import helpers
import numpy as np
import pytest
import torch
from helpers import ZERO_FILLED, kspace, read, write, write_scan
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from recon.datasets import robustness
from recon.formats.opening import open_volume
from recon.masks.masking import Masking
from recon.structures import Origin, Volume

ALL = [
    "TEST.ROBUSTNESS.NOISE=0,0.2",
    "TEST.ROBUSTNESS.MOTION=0,3",
    "TEST.ROBUSTNESS.MASK_SHIFTS=1",
    "TEST.ROBUSTNESS.COILS=2",
    "TEST.ROBUSTNESS.MASK_TYPES=Equispaced,poisson",
]


@pytest.fixture
def volume(tmp_path):
    return open_volume(write_scan(tmp_path / "data/a.h5", coils=4, rows=40, columns=40), "a.h5")


def test_each_variant_is_a_set_of_its_own(run, volume, tmp_path, capsys):
    words = [*ZERO_FILLED, "DATA.TEST", tmp_path / "data", "MASK.CENTER_FRACTIONS=0.15", "TEST.SAVE=target,mask,phase"]
    plain = helpers.scores(run(*words))
    out = run(*words, *ALL)
    assert "warning" not in capsys.readouterr().out  # The plain set is the same test as before.
    scores = {path.name.removeprefix("data_4x"): helpers.scores(out, path.name) for path in (out / "test").iterdir()}
    variants = ["noise_0", "noise_0.2", "motion_0", "motion_3", "shift_1", "coils_2", "equispaced", "poisson"]
    assert set(scores) == {"", *(f"_{name}" for name in variants)}
    assert scores[""] == plain
    assert scores["_noise_0"] == plain
    assert scores["_motion_0"]["mean"] == pytest.approx(plain["mean"], rel=1e-4)
    assert max(scores[name]["mean"]["psnr"] for name in ("_noise_0.2", "_motion_3")) < plain["mean"]["psnr"]
    assert scores["_shift_1"]["acceleration"] == plain["acceleration"]
    assert scores["_shift_1"] != plain
    assert scores["_poisson"] == helpers.scores(run(*words, "MASK.TYPE=poisson", out="poisson"))

    def saved(variant, name):
        return read(out / f"test/data_4x_{variant}/reconstructions/a.h5", name)

    full = read(volume.path, "kspace")
    assert all(np.array_equal(saved(n, "target"), read(volume.path, "reconstruction_rss")) for n in variants[:5])
    assert helpers.relative_error(saved("coils_2", "target"), helpers.rss(full[:, ::2])) < 1e-5
    zero_filled = helpers.rss(full[:, ::2] * saved("coils_2", "mask")[:, None])
    assert helpers.relative_error(saved("coils_2", "reconstruction"), zero_filled) < 1e-5


def test_a_scan_without_a_stored_target_keeps_a_clean_one(run, tmp_path):
    path = write(tmp_path / "a.h5", kspace=kspace(), ismrmrd_header=helpers.header((24, 32), (15, 21)))
    out = run(*ZERO_FILLED, "DATA.TEST", path, *ALL[:2], "TEST.SAVE=target")
    targets = [read(path, "target") for path in out.glob("test/*/reconstructions/a.h5")]
    expected = helpers.crop(helpers.rss(kspace()), 15, 21)
    assert len(targets) == 5
    assert max(helpers.relative_error(target, expected) for target in targets) < 1e-5


def test_the_noise_has_its_level_in_every_slice(tmp_path):
    data = kspace(3, 4, 40, 40) * np.array([0.01, 1, 5], "f4")[:, None, None, None]
    volume = open_volume(write_scan(tmp_path / "a.h5", data), "a.h5")
    noisy = pickle.loads(pickle.dumps(robustness.with_noise(volume, 0.1)))
    energy = helpers.rss(data)[1].astype(float) ** 2
    added = [noisy.read(index).kspace[:, 0] - data[index] for index in range(3)]
    assert np.std(added, (1, 2, 3)) == pytest.approx([0.1 * np.sqrt((energy**2).sum() / energy.sum())] * 3, rel=0.03)
    assert abs(np.corrcoef(added[0].ravel(), added[2].ravel())[0, 1]) < 0.05


@given(st.floats(-4, 4), st.floats(-4, 4), st.floats(-45, 45))
def test_motion_is_scipys_turn_and_shift(down, across, degrees):
    u, v = np.mgrid[-30:31, -32:33]
    image = np.exp(-((u - 4) ** 2) / 30 - (v + 3) ** 2 / 8)
    expected = ndimage.shift(ndimage.rotate(image, degrees, reshape=False, order=5), (down, across), order=5)
    found = robustness.moved(torch.from_numpy(image).cfloat(), down, across, degrees)
    assert helpers.relative_error(found, expected) < 1e-3


def test_motion_spares_the_middle_fifth_of_the_lines(volume):
    is_same = (robustness.with_motion(volume, 2).read(0).kspace == volume.read(0).kspace).all((0, 1, 2))
    assert np.flatnonzero(is_same).tolist() == list(range(16, 24))


@given(shift=st.integers(-50, 50), kind=st.sampled_from(["equispaced", "random", "gaussian_2d"]))
def test_a_shifted_mask_keeps_its_centre_and_its_count(shift, kind):
    scan = Volume((1, 1, 1, 16, 64), None, Origin())
    plain, centre = Masking(kind, ((4, 0.1),)).of_volume(scan, 0, (16, 64))
    shifted, _ = Masking(kind, ((4, 0.1),), shift=shift).of_volume(scan, 0, (16, 64))
    outer = ~centre.any(0)
    assert np.array_equal(shifted[..., ~outer], plain[..., ~outer])
    assert np.array_equal(shifted[..., outer], np.roll(plain[..., outer], shift, -1))


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["TEST.ROBUSTNESS.COILS=2"], "has more than that"),
        (["TEST.ROBUSTNESS.NOISE=0.1,0.10"], "two sets called simulated_4x_noise_0.1"),
        (["TEST.ROBUSTNESS.MASK_TYPES=poison"], "did you mean poisson"),
        (["TEST.ROBUSTNESS.MOTION=1", "MASK.TYPE=golden_angle"], "lines of a grid"),
        (["TEST.ROBUSTNESS.NOISE=0.1", "SIMULATED.KIND=scanner"], "sampled already"),
    ],
)
def test_a_variant_that_would_change_nothing_is_refused(refused, words, expected):
    assert expected in refused(*ZERO_FILLED, *words)
