"""BART and plain arrays."""

import h5py
import helpers
import numpy as np
import pytest
import scipy.io
from helpers import ZERO_FILLED, kspace, noise, oracle, relative_error, write, write_cfl, write_mat73
from hypothesis import given
from hypothesis import strategies as st
from internals import volume_of

from recon.formats import opening
from recon.formats.options import ReadOptions

SAVERS = {
    "a.npy": lambda path, x: np.save(path, x),
    "a.npz": lambda path, x: np.savez_compressed(path, raw=x, te=[1, 2]),
    "v5.mat": lambda path, x: scipy.io.savemat(path, {"raw": x, "name": "SECRET", "te": [1, 2]}),
    "v73.mat": lambda path, x: write_mat73(path, raw=x),
    "a.h5": lambda path, x: write(path, **{"group/raw": x}),
}
shapes = st.tuples(st.integers(1, 3), st.integers(1, 4), st.integers(1, 2), st.integers(2, 9), st.integers(2, 9))


def whole(volume):
    return np.stack([volume.read(index).kspace for index in range(volume.slices)])


@pytest.mark.matrix
@pytest.mark.parametrize("name", SAVERS)
@given(shape=shapes, order=st.permutations(range(5)), as_images=st.booleans())
def test_any_axis_order_and_size(tmp_path_factory, name, shape, order, as_images):
    data, path = noise(*shape), tmp_path_factory.mktemp("arrays") / name
    SAVERS[name](path, (helpers.ifft(data) if as_images else data).transpose(order))
    options = ReadOptions(axes="".join("scthw"[axis] for axis in order), content="images" if as_images else "kspace")
    assert relative_error(whole(opening.open_volume(path, name, options)), data) < 1e-5


@given(shapes)
def test_bart_axes(tmp_path_factory, shape):
    data = noise(*shape)
    stored = np.expand_dims(data.transpose(3, 4, 1, 2, 0), (2, 4, 5, 6, 7, 8, 9, 11, 12))
    assert np.array_equal(whole(volume_of(write_cfl(tmp_path_factory.mktemp("bart") / "a", stored))), data)


def test_barts_averages_are_averaged(tmp_path):
    first, second = noise(2, 12, 10, 1, 3)
    second[:, ::2] = 0  # This average lacks some lines.
    stored = np.expand_dims(np.stack([first, second], -1), tuple(range(4, 14)))
    expected = np.where(second == 0, first, (first + second) / 2)[:, :, 0].transpose(2, 0, 1)
    assert relative_error(whole(volume_of(write_cfl(tmp_path / "a", stored))), expected[None, :, None]) < 1e-6


def test_axes_are_inferred_aloud_or_asked_for(tool, image_of, run, tmp_path):
    data = kspace(2, 3, 40, 48)
    np.save(tmp_path / "plane.npy", data[0].transpose(1, 2, 0))
    assert relative_error(image_of("plane.npy"), helpers.rss(data[:1])) < 1e-5
    assert "as readout,phase,coil" in tool("check", "plane.npy")
    assert "as readout,phase,coil" in (run(*ZERO_FILLED, "DATA.TEST=plane.npy", out="plane") / "stdout.log").read_text()
    np.savez(tmp_path / "stack.npz", one=data, other=helpers.ifft(data))
    assert "--variable" in tool("check", "stack.npz", fails=True)
    assert "other?" in tool("check", "stack.npz", "--variable", "othr", fails=True)
    assert "--axes" in tool("check", "stack.npz", "--variable", "one", fails=True)
    assert "does not fit" in tool("check", "stack.npz", "--variable", "one", "--axes", "chw", fails=True)
    assert "coil?" in tool("check", "stack.npz", "--axes", "slice,coyl,readout,phase", fails=True)
    assert "looks like images" in tool("check", "stack.npz", "--variable", "other", "--axes", "schw", fails=True)
    keys = ["DATA.ARRAY.VARIABLE=other", "DATA.ARRAY.AXES=Slices, coils, H, W", "DATA.ARRAY.CONTENT=images"]
    out = run(*ZERO_FILLED, *keys, "DATA.TEST", tmp_path / "stack.npz", "MASK.ACCELERATIONS=1")
    assert relative_error(helpers.reconstruction(out, "stack.h5"), helpers.rss(data)) < 1e-5


@pytest.mark.parametrize("name", [*SAVERS, "a.cfl", "calgary.h5", "cine.mat"])
def test_truncated_files(tool, tmp_path, name):
    others = {
        "a.cfl": lambda path, x: write_cfl(path, x.T[:, :, None]),
        "calgary.h5": lambda path, x: write(
            path,
            kspace=np.ascontiguousarray(helpers.fft(np.fft.fftshift(helpers.ifft(x), (1, 2))).T[None], "c8").view("f4"),
        ),
        "cine.mat": lambda path, x: write_mat73(path, kspace_full=x.T[..., None, None]),
    }
    (SAVERS | others)[name](path := tmp_path / name, kspace(1, 3, 40, 40)[0])
    assert "format" in tool("check", name)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    assert f"{name}: truncated" in tool("check", name, fails=True)


def test_missing_fields_and_absurd_sizes(tool, tmp_path):
    expected = {}
    for name, save in SAVERS.items():
        save(tmp_path / f"none_{name}", np.ones(3))
        expected[f"none_{name}"] = "no k-space"
    with (tmp_path / "huge.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<c8", "fortran_order": False, "shape": (10**5,) * 3})
    for name, key, dtype, axes in (
        ("plain.h5", "raw", "c8", 3),
        ("calgary.h5", "kspace", "f4", 4),
        ("cine.h5", "kspace_full", "c8", 5),
    ):
        with h5py.File(tmp_path / name, "w") as file:
            file.create_dataset(key, (2000,) * axes, dtype, chunks=(2,) * axes)
    for name, text in {"huge": "# Dimensions\n99999 99999 99999\n", "blank": "# Command\nx\n"}.items():
        write_cfl(tmp_path / name, np.ones((2, 2))).with_suffix(".hdr").write_text(text)
    (tmp_path / "alone.cfl").write_bytes(bytes(64))
    np.save(tmp_path / "objects.npy", np.full((2, 2), None))
    write(tmp_path / "odd.h5", kspace=np.ones((2, 8, 8, 3)))
    expected |= dict.fromkeys(["huge.npy", "plain.h5", "calgary.h5", "cine.h5", "huge.cfl"], "limit")
    expected |= {
        "blank.cfl": "Dimensions",
        "alone.cfl": "alone.hdr",
        "objects.npy": "no k-space",
        "odd.h5": "2 × coils",
    }
    for name, text in expected.items():
        assert text in tool("check", name, fails=True), name


@pytest.mark.parametrize("options", [[], ["-3"]], ids=["2-D", "3-D"])
def test_bart_phantoms(tmp_path, tool, options):
    for command in (
        ["phantom", "-k", "-s", 4, "-x", 24, *options, "k"],
        ["fft", "-iu", 7, "k", "c"],
        ["rss", 8, "c", "r"],
    ):
        oracle("bart", *command, cwd=tmp_path)
    tool("reconstruct", "k", "-o", "ours.cfl")
    if options:  # our slices are its readout
        oracle("bart", "transpose", 2, 13, "ours", "t", cwd=tmp_path)
        assert (
            relative_error(np.moveaxis(helpers.read_cfl(tmp_path / "t"), 2, 0), helpers.read_cfl(tmp_path / "r")) < 1e-5
        )
    else:
        oracle("bart", "nrmse", "-t", 1e-5, "r", "ours", cwd=tmp_path)
