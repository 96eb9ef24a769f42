import helpers
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from recon.errors import ReconError
from recon.masks.lines import MASKS
from recon.masks.masking import Masking, evaluation_seed
from recon.masks.sampling import find_calibration, find_mask, is_undersampled

# fastMRI's masks for file1000000.h5 at a width of 368: the count, the sum of the indices, and the first four.
VECTORS = {
    ("random", 4): (88, 16390, (4, 9, 10, 14)),
    ("random", 8): (46, 8849, (14, 28, 29, 35)),
    ("equispaced", 4): (114, 20877, (1, 5, 9, 13)),
    ("equispaced", 8): (59, 10724, (1, 9, 17, 25)),
    ("equispaced-fraction", 4): (93, 17109, (1, 6, 12, 17)),
    ("equispaced-fraction", 8): (45, 8325, (9, 20, 32, 43)),
    ("magic", 4): (114, 21075, (3, 7, 11, 15)),
    ("magic", 8): (59, 10900, (7, 15, 23, 31)),
    ("magic-fraction", 4): (86, 15895, (3, 9, 15, 21)),
    ("magic-fraction", 8): (45, 8310, (7, 19, 31, 43)),
}
kinds = st.sampled_from(sorted(MASKS.names))


@pytest.mark.parametrize(("kind", "rate"), VECTORS)
def test_fastmri_vectors(kind, rate):
    mask, calibration = Masking(kind, ((rate, 0.32 / rate),)).draw(evaluation_seed("a/file1000000.h5"), (640, 368))
    columns = np.flatnonzero(mask)
    assert (len(columns), columns.sum(), tuple(columns[:4])) == VECTORS[kind, rate]
    assert calibration.sum() == {4: 29, 8: 15}[rate]


@given(kinds, st.integers(1, 400), st.integers(0, 2**32 - 1))
def test_calibration_is_always_acquired(kind, width, seed):
    mask, calibration = Masking(kind, ((2, 0.3), (4, 0.24), (8, 0.04))).draw(seed, (5, width))
    assert mask.shape == calibration.shape
    assert mask.shape in ((1, width), (5, width))
    assert not (calibration & ~mask).any()


@given(kinds, st.integers(8, 100))
def test_acceleration_one_keeps_everything(kind, width):
    assert Masking(kind, ((1, 0.08),)).draw(0, (5, width))[0].all()


@given(st.sampled_from(sorted({kind for kind, _ in VECTORS})), st.integers(64, 400), st.integers(0, 1000))
def test_sampling_is_found_again_in_the_data(kind, width, seed):
    mask, calibration = Masking(kind, ((4, 0.08),)).draw(seed, (6, width))
    found = find_mask(np.ones((2, 6, width)) * mask)
    assert np.array_equal(found, mask)
    assert is_undersampled(found)
    region = find_calibration(found)
    assert (region >= calibration).all()
    assert (region <= mask).all()


def test_padding_and_shutters_are_not_undersampling():
    u, v = np.linspace(-1, 1, 40)[:, None], np.linspace(-1, 1, 50)
    assert not is_undersampled(find_mask((u > -0.5) & (abs(v) < 0.8)))
    assert not is_undersampled(find_mask(u**2 + v**2 < 1))


def test_calibration_block_of_a_2d_mask():
    mask = np.indices((21, 30)).sum(0) % 2 == 0
    mask[7:14, 10:20] = True
    rows, columns = np.nonzero(find_calibration(mask))
    assert (rows.min(), rows.max(), columns.min(), columns.max()) == (7, 13, 10, 19)


# The tolerances that docs/masks.md states.
TOLERANCES = {
    **dict.fromkeys(["gaussian_1d", "kt_gaussian"], 0.03),
    **dict.fromkeys(["gaussian_2d", "radial", "spiral"], 0.001),
    "poisson": 0.02,
    "kt_uniform": 0.08,
    "kt_radial": 0.3,
}


@pytest.mark.matrix
@pytest.mark.parametrize("kind", TOLERANCES)
@pytest.mark.parametrize("shape", [(218, 170), (97, 141)])
def test_masks_meet_their_acceleration(kind, shape):
    for rate in (2, 4, 7.5):
        masks, calibration = Masking(kind, ((rate, 0.32 / rate),)).draw_frames(1, shape, 6)
        assert 1 / masks.mean() == pytest.approx(rate, rel=TOLERANCES[kind])
        assert calibration.mean() == pytest.approx(0.32 / rate, rel=0.2)
        assert masks[:, calibration].all()
        assert len(np.unique(masks, axis=0)) > 1 if kind.startswith("kt") else len(masks) == 1


def test_poisson_points_keep_apart_and_thin_out():
    mask = Masking("poisson", ((8, 0.01),)).draw(0, (128, 128))[0]
    edge = mask[:20]
    assert not (edge[1:] & edge[:-1]).any()
    assert not (edge[:, 1:] & edge[:, :-1]).any()
    assert mask[40:54, 40:88].mean() > 1.5 * edge.mean()


def test_a_lattice_covers_every_line_in_turn():
    masks = Masking("kt_uniform", ((4, 0.0),)).draw_frames(0, (8, 64), 4)[0]
    assert (masks.sum(0) == 1).all()
    assert np.array_equal(masks[1], np.roll(masks[0], 1))


def test_any_mask_can_be_drawn_for_each_frame(run):
    assert len(np.unique(Masking("random", ((4, 0.08),), per_frame=True).draw_frames(0, (8, 64), 3)[0], axis=0)) == 3
    words = [*helpers.ZERO_FILLED, "SIMULATED.KIND=cine", "SIMULATED.FRAMES=3"]
    same, fresh = (helpers.reconstruction(run(*words, f"MASK.PER_FRAME={x}"), "test_0000.h5") for x in (False, True))
    assert np.allclose(same[:, 0], fresh[:, 0], atol=1e-6)
    assert not np.allclose(same[:, 1], fresh[:, 1], atol=1e-3)


def test_masks_from_files(run, refused, tmp_path):
    (tmp_path / "banks").mkdir()
    banks = {
        rate: np.stack([Masking("poisson", ((rate, 0.05),)).draw(s, (32, 32))[0] for s in range(3)]) for rate in (3, 6)
    }
    for rate, bank in banks.items():
        np.save(tmp_path / f"banks/R{rate}.npy", bank.astype(np.float32))
    masking = Masking(str(tmp_path / "banks"), ((6, 0.05),))
    assert {masking.draw(seed, (32, 32))[0].tobytes() for seed in range(20)} == {mask.tobytes() for mask in banks[6]}
    with pytest.raises(ReconError, match=r"no masks of size \(32, 33\)"):
        masking.draw(0, (32, 33))
    result = helpers.scores(run(*helpers.RIM, "MASK.TYPE", tmp_path / "banks/R3.npy", "MASK.ACCELERATIONS=3"))
    assert result["acceleration"]["mean"] == pytest.approx(3, rel=0.03)
    assert "no masks near 12x" in refused("MASK.TYPE", tmp_path / "banks", "MASK.ACCELERATIONS=12")
    np.save(tmp_path / "code.npy", np.array([print]))
    assert "not a .npy file of masks" in refused("MASK.TYPE", tmp_path / "code.npy")
