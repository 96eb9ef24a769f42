"""Raw and mapped files are read a slice, or a few frames, at a time."""

import tracemalloc

import helpers
import numpy as np
import pytest
from helpers import line_mask, relative_error
from hypothesis import given
from hypothesis import strategies as st
from raw_files import lines_of, write_ismrmrd, write_twix

import recon
from recon.formats import mapped
from recon.formats.opening import open_volume

ROWS, COLUMNS = 32, 40
SAMPLINGS = {
    "the same lines": lambda frame: line_mask(COLUMNS, 3, 14),
    "a narrow centre": lambda frame: line_mask(COLUMNS, 10**6, 6) | (np.arange(COLUMNS) % 3 == frame % 3),
    "no centre": lambda frame: np.arange(COLUMNS) % 2 == frame % 2,
}


def write(path, kspace):
    """Of [slice, coil, frame, row, column]. Lines of zeros were not acquired."""
    if path.suffix == ".cfl":
        return helpers.write_cfl(path, np.expand_dims(kspace.transpose(3, 4, 1, 2, 0), (2, *range(4, 10), 11, 12)))
    if path.suffix == ".mat":
        return helpers.write_mat73(path, kspace_sub04=kspace.transpose(3, 4, 1, 0, 2)) or path
    lines = []
    for index, frame in np.ndindex(len(kspace), kspace.shape[2]):
        plane = kspace[index, :, frame]
        lines += lines_of(plane, np.flatnonzero(plane.any((0, 1))), slice=index, position=index, phase=frame)
    grid = (*kspace.shape[-2:], 1)
    return (write_ismrmrd if path.suffix == ".h5" else write_twix)(path, lines, grid, grid)


def cine(sampling, slices=2, frames=5):
    kspace = helpers.kspace(slices * frames, 4, ROWS, COLUMNS).reshape(slices, frames, 4, ROWS, COLUMNS).swapaxes(1, 2)
    return kspace * np.stack([SAMPLINGS[sampling](frame) for frame in range(frames)])[:, None]


@pytest.mark.matrix
@pytest.mark.parametrize(
    ("suffix", "sampling"),
    [*((".cfl", each) for each in SAMPLINGS), (".dat", "no centre"), (".h5", "a narrow centre"), (".mat", "no centre")],
)
def test_frames_that_are_streamed_give_the_same_images(tmp_path, tool, monkeypatch, suffix, sampling):
    path = write(tmp_path / f"cine{suffix}", cine(sampling, slices=1))
    whole = tool("reconstruct", path, "-o", "whole.h5")
    monkeypatch.setattr("recon.structures.volume.WINDOW_SAMPLES", 2 * 4 * ROWS * COLUMNS)
    assert len(open_volume(path, path.name).in_windows()) == 3
    streamed = tool("reconstruct", path, "-o", "streamed.h5")
    assert streamed.replace("streamed.h5", "whole.h5") == whole
    for name in ("reconstruction", "error"):
        assert relative_error(*(helpers.read(tmp_path / f"{x}.h5", name) for x in ("streamed", "whole"))) < 1e-3


def test_a_correction_reaches_every_frame_of_a_large_slice(tmp_path, image_of, monkeypatch):
    kspace = cine("the same lines")
    monkeypatch.setattr("recon.structures.volume.WINDOW_SAMPLES", 1)
    image = image_of(write(tmp_path / "cine.cfl", kspace), "-m", "zero_filled", "--shift-columns")
    expected = np.linalg.norm(helpers.ifft(kspace), axis=1)
    assert relative_error(image, np.fft.fftshift(expected, -1)) < 1e-5


def test_a_fault_in_a_late_frame_is_found(tmp_path, tool, monkeypatch):
    kspace = cine("the same lines")
    kspace[1, 0, 4, 0, 0] = np.nan
    monkeypatch.setattr("recon.structures.volume.WINDOW_SAMPLES", 1)
    path = write(tmp_path / "cine.cfl", kspace)
    assert "NaN or infinity in slices 1" in tool("check", path, fails=True)
    assert "slice 1" in tool("reconstruct", path, "-m", "zero_filled", fails=True)


@pytest.mark.matrix
@pytest.mark.parametrize("suffix", [".h5", ".dat", ".cfl"])
@pytest.mark.parametrize("axis", [0, 2])
def test_more_slices_or_frames_take_no_more_arrays(tmp_path, monkeypatch, suffix, axis):
    """NumPy tells tracemalloc of its arrays. The images are torch's."""
    monkeypatch.setattr("recon.structures.volume.WINDOW_SAMPLES", 1)
    one = (helpers.kspace(1, 16, 512, 16) * line_mask(16, 2, 6))[:, :, None]
    model = recon.load_model("zero_filled")

    def peak(count):
        path = write(tmp_path / f"{count}{suffix}", one.repeat(count, axis))
        tracemalloc.start()
        try:
            recon.reconstruct(recon.read(path, content="kspace"), model)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak(1)  # It imports the readers.
    assert peak(20) - peak(2) < 0.1 * 18 * one.nbytes


@given(order=st.permutations(range(3)), step=st.sampled_from([1, 2, -1]), piece=st.integers(1, 2000))
def test_a_copy_in_pieces_is_the_array(tmp_path_factory, order, step, piece):
    path = tmp_path_factory.mktemp("mapped") / "x.npy"
    np.save(path, helpers.noise(5, 6, 7))
    view = np.load(path, mmap_mode="r").transpose(order)[::step]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(mapped, "PIECE_BYTES", piece)
        assert np.array_equal(mapped.copy(view, np.zeros(view.shape, complex)), np.array(view))


def test_what_a_reader_changed_in_its_own_mapping_stays(tmp_path):
    np.save(tmp_path / "x.npy", np.zeros(2**14))
    changed = np.load(tmp_path / "x.npy", mmap_mode="c")
    changed += 1
    assert all(mapped.copy(changed[:], np.zeros(2**14)).all() for _ in range(2))
