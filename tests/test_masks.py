import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from recon.masks import MASKS, Masking, evaluation_seed
from recon.sampling import find_calibration, find_mask, is_undersampled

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
kinds = st.sampled_from(sorted(MASKS.entries))


@pytest.mark.parametrize(("kind", "rate"), VECTORS)
def test_fastmri_vectors(kind, rate):
    mask, calibration = Masking(kind, ((rate, 0.32 / rate),)).draw(evaluation_seed("a/file1000000.h5"), (640, 368))
    columns = np.flatnonzero(mask)
    assert (len(columns), columns.sum(), tuple(columns[:4])) == VECTORS[kind, rate]
    assert calibration.sum() == {4: 29, 8: 15}[rate]


@given(kinds, st.integers(1, 400), st.integers(0, 2**32 - 1))
def test_calibration_is_always_acquired(kind, width, seed):
    mask, calibration = Masking(kind, ((2, 0.3), (4, 0.24), (8, 0.04))).draw(seed, (5, width))
    assert mask.shape == calibration.shape == (1, width)
    assert not (calibration & ~mask).any()


@given(kinds, st.integers(8, 100))
def test_acceleration_one_keeps_everything(kind, width):
    assert Masking(kind, ((1, 0.08),)).draw(0, (5, width))[0].all()


@given(kinds, st.integers(64, 400), st.integers(0, 1000))
def test_sampling_is_found_again_in_the_data(kind, width, seed):
    mask, calibration = Masking(kind, ((4, 0.08),)).draw(seed, (6, width))
    found = find_mask(np.ones((2, 6, width)) * mask)
    assert np.array_equal(found, mask) and is_undersampled(found)
    region = find_calibration(found)
    assert (region >= calibration).all() and (region <= mask).all()


def test_padding_and_shutters_are_not_undersampling():
    u, v = np.linspace(-1, 1, 40)[:, None], np.linspace(-1, 1, 50)
    assert not is_undersampled(find_mask((u > -0.5) & (abs(v) < 0.8)))
    assert not is_undersampled(find_mask(u**2 + v**2 < 1))


def test_calibration_block_of_a_2d_mask():
    mask = np.indices((21, 30)).sum(0) % 2 == 0
    mask[7:14, 10:20] = True
    rows, columns = np.nonzero(find_calibration(mask))
    assert (rows.min(), rows.max(), columns.min(), columns.max()) == (7, 13, 10, 19)
