"""No wrong image without a word, no false alarm, and an option for each warning."""

import h5py
import helpers
import numpy as np
import pytest
import torch
from helpers import ZERO_FILLED, fft, ifft, kspace, line_mask, relative_error, rss, shape_error, write, write_cfl
from hypothesis import given
from hypothesis import strategies as st
from internals import head
from raw_files import lines_of, write_ismrmrd, write_twix

import recon
from recon.formats.options import ReadOptions
from recon.formats.plausibility import Use, judged
from recon.formats.survey import survey
from recon.simulation.volumes import simulated_volumes

DATA = kspace(2, 4, 40, 49)


def spiky():
    data = DATA.copy()
    data[1, :, 5:7, 40] += 3 * np.abs(data).max()
    return data


def shifted(*axes):
    return fft(np.fft.fftshift(ifft(DATA), axes)).astype("c8")


MENDABLE = {
    "off centre": (np.roll(DATA, (-6, 9), (2, 3)), "--centre-kspace", ["DATA.CENTRE_KSPACE"]),
    "quadrants": (shifted(2, 3), "--shift-image", ["DATA.SHIFT_ROWS", "DATA.SHIFT_COLUMNS"]),
    "rows": (shifted(2), "--shift-rows", ["DATA.SHIFT_ROWS"]),
    "columns": (shifted(3), "--shift-columns", ["DATA.SHIFT_COLUMNS"]),
    "slice 1 at (5, 40)": (spiky(), "--remove-spikes", ["DATA.REMOVE_SPIKES"]),
}


@pytest.mark.matrix
@pytest.mark.parametrize("cause", MENDABLE)
def test_every_entry_warns_and_the_option_mends(tool, image_of, run, refused, tmp_path, capsys, cause):
    data, flag, keys = MENDABLE[cause]
    path = write(tmp_path / "a.h5", kspace=data)
    (warning,) = recon.read(path).warnings
    line = f"warning: {path}: {warning}\n"
    assert cause in warning
    assert flag in warning
    assert all(key in warning for key in keys)
    assert capsys.readouterr().out == line
    for words in (["check", path], ["reconstruct", path], ["prepare", "rewrite", path, "prepared"]):
        assert warning in tool(*words, "--strict", fails=True)
        assert tool(*words).count(line) == 1
    with h5py.File("reconstructions/a.h5") as file:
        assert file.attrs["warnings"] == warning
    with pytest.raises(recon.ReconError, match=flag):
        recon.read(path, strict=True)
    out = run(*ZERO_FILLED, "DATA.TEST", path)
    with h5py.File(next(out.glob("test/*/reconstructions/a.h5"))) as file:
        assert warning in (out / "stdout.log").read_text()
        assert file.attrs["warnings"] == warning
    assert warning in refused("DATA.TRAIN", path, "DATA.STRICT=True", out="training")

    assert relative_error(image_of(path, flag, "--strict"), rss(DATA)) < 0.01
    assert relative_error(recon.read(path, strict=True, **{flag[2:].replace("-", "_"): True}).target, rss(DATA)) < 0.01
    words = ["DATA.STRICT=True", "MASK.ACCELERATIONS=1", *(f"{key}=True" for key in keys)]
    out = run(*ZERO_FILLED, "DATA.TEST", path, *words, out="mended")
    assert relative_error(helpers.reconstruction(out, "a.h5"), rss(DATA)) < 0.01


def test_an_fft_without_shifts(tool, image_of, refused, tmp_path):
    path = write(tmp_path / "a.h5", kspace=np.fft.fft2(ifft(DATA), norm="ortho").astype("c8"))
    assert "--centre-kspace" in refused(*ZERO_FILLED, "DATA.TEST", path)
    assert all(flag in tool("check", path) for flag in ("--centre-kspace", "--shift-image"))
    assert relative_error(image_of(path, "--centre-kspace", "--shift-image", "--strict"), rss(DATA)) < 1e-5


def test_a_stored_target_must_be_the_image(tool, tmp_path):
    target = rss(DATA).astype("f4")
    assert "--shift-rows" in tool("check", write(tmp_path / "a.h5", kspace=shifted(2), reconstruction_rss=target))
    assert "warning" not in tool("check", "a.h5", "--shift-rows")
    unrelated = np.abs(helpers.noise(*target.shape))
    assert "not the image" in tool("check", write(tmp_path / "b.h5", kspace=DATA, reconstruction_rss=unrelated))


def test_a_3d_image_is_shifted_along_all_axes(image_of):
    images = ifft(kspace(1, 1, 20, 24))[0, 0] * np.exp(-(np.linspace(-2, 2.4, 9) ** 2))[:, None, None]
    np.save("a.npy", np.fft.fftshift(np.fft.fftn(images, norm="ortho")))
    assert relative_error(image_of("a.npy", "--axes", "hwd", "--shift-image", "--strict"), np.abs(images)) < 1e-5


def test_what_is_not_cartesian_kspace_is_refused(tool, image_of, tmp_path):
    spokes = np.repeat(DATA[0, :, :, 24:25], 49, 2) * np.linspace(0.8, 1, 49, dtype="f4")
    size = (40, 49, 1)
    for path in (
        write(tmp_path / "a.h5", kspace=spokes[None]),
        write_twix(tmp_path / "a.dat", lines_of(spokes), size, size),
    ):
        assert "non-Cartesian" in tool("reconstruct", path, fails=True)
        assert image_of(path, "--content", "kspace").shape == (1, 40, 49)
    images = ifft(DATA).astype("c8")
    for path in (
        write(tmp_path / "b.h5", kspace=images),
        write_cfl(tmp_path / "b", images[0].transpose(1, 2, 0)[:, :, None]),
    ):
        assert "looks like images" in tool("reconstruct", path, fails=True)
    assert relative_error(image_of("b.cfl", "--content", "images", "--strict"), rss(DATA[:1])) < 1e-5
    assert "no peak" in tool("check", write(tmp_path / "c.h5", kspace=helpers.noise(1, 4, 40, 49)))


def test_coils_that_would_pass_for_slices(tool, image_of, tmp_path):
    coils = head(48)[0]
    assert "--axes coil,readout,phase" in tool("check", write(tmp_path / "a.h5", kspace=coils))
    assert "--axes readout,phase,coil" in tool("check", write_cfl(tmp_path / "a", coils.transpose(1, 2, 0)))
    for name, axes in (("a.h5", "chw"), ("a.cfl", "hwc")):
        assert relative_error(image_of(name, "--axes", axes, "--strict"), rss(coils[None])) < 1e-5
    (volume,) = simulated_volumes("val", 1, 8, [48], [1])
    slices = np.concatenate([volume.read(index).kspace[0] for index in range(8)])
    assert "warning" not in tool("check", write(tmp_path / "b.h5", kspace=slices))
    np.save("b.npy", slices)
    assert "taking the axes" in recon.read("b.npy").warnings[0]


def test_absurd_voxels(tool, tmp_path):
    path = write_ismrmrd(tmp_path / "a.h5", lines_of(DATA[0]), (40, 49, 1), (40, 49, 1), voxel=(1e-3, 1e-3, 5e-3))
    assert "--voxel-size" in tool("check", path)
    assert "5 x 1 x 2 mm" in tool("check", path, "--voxel-size", 5, 1, 2, "--strict")
    assert "at least" in tool("check", path, "--voxel-size", 5, 0, "nan", fails=True)


def test_a_slice_without_calibration_is_named(tool, tmp_path):
    data = DATA * line_mask(49, 2, 12)
    data[1] *= line_mask(49, 2, 0)
    path = write(tmp_path / "a.h5", kspace=data, mask=line_mask(49, 2, 12))
    assert "no calibration region in slice 1" in tool("check", path)
    assert "slice 1" in tool("reconstruct", path, fails=True)


@pytest.mark.matrix
@pytest.mark.parametrize("model", ["pretrained", "cg_sense", "grappa"])
@pytest.mark.parametrize("fault", ["no centre line", "no centre line at 2x", "peak off centre"])
def test_calibration_beside_the_centre(image_of, tmp_path, device, model, fault):
    full = head(64)
    data = full * (True if fault == "no centre line" else line_mask(64, 2, 18))
    if fault == "peak off centre":
        data = np.roll(data, (-20, 14), (2, 3))
    else:
        data[..., 32] = 0
    image = image_of(write(tmp_path / "a.h5", kspace=data), "-m", model)
    assert relative_error(image, rss(full)) < 0.08
    assert relative_error(recon.reconstruct(torch.from_numpy(data).to(device), recon.load_model(model)), image) < 0.02


@pytest.mark.matrix
@pytest.mark.parametrize("model", ["pretrained", "cg_sense", "grappa"])
def test_a_separate_reference_leaves_no_fold_over(image_of, tmp_path, model):
    full = head(64)
    images = ifft(full[0])
    other_contrast = fft(images / (rss(full) + 0.2 * rss(full).max()))
    lines = lines_of(full[0], range(2, 64, 3)) + lines_of(other_contrast, range(20, 44), flag="PARALLEL_CALIBRATION")
    path = write_twix(tmp_path / "a.dat", lines, (64, 64, 1), (64, 64, 1))
    embedded = full * (line_mask(64, 99, 24) | (np.arange(64) % 3 == 2))
    with_its_centre = relative_error(recon.reconstruct(embedded, recon.load_model(model)), rss(full))
    assert (
        relative_error(image_of(path, "-m", model, "--strict"), rss(full)) < 1.75 * with_its_centre
    )  # from 0.6 times as many lines


def test_an_option_is_never_ignored(tool, run, tmp_path):
    np.save("a.npy", DATA[0, 0])
    helpers.write_scan(tmp_path / "b.h5", DATA)
    write_twix(tmp_path / "c.dat", lines_of(DATA[0]), (40, 49, 1), (40, 49, 1))
    unused = {
        "a.npy": "--variable x, --seq x.seq, --measurement 1",
        "b.h5": "--axes hw, --content images, --variable x",
    }
    for name, options in (unused | {"c.dat": unused["b.h5"]}).items():
        for option in options.split(", "):
            assert f"{option} does not apply" in tool("reconstruct", name, *option.split(), fails=True)
    with pytest.raises(recon.ReconError, match="does not apply"):
        recon.read("c.dat", axes="hw")
    with pytest.raises(recon.ReconError, match="remove_spikes"):
        recon.read("c.dat", remove_spike=True)
    tool("check", "b.h5", "--variable", "kspace", "--content", "kspace")
    tool("check", "a.npy", "b.h5", "--axes", "hw")
    out = run(*ZERO_FILLED, "DATA.TEST=b.h5", "DATA.ARRAY.AXES=hw")
    assert "DATA.ARRAY.AXES has no effect" in (out / "stdout.log").read_text()


@given(st.sampled_from(["head", "varied", "cine"]), st.integers(0, 10**6), st.integers(16, 96), st.integers(1, 8))
def test_the_simulator_raises_no_alarm(kind, seed, size, coils):
    (volume,) = simulated_volumes(str(seed), 1, 2, [size], [coils], kind=kind, frames=2)
    assert (
        judged(volume, survey(volume, range(volume.slices)), ReadOptions(), Use(will_be_masked=True)).origin.warnings
        == ()
    )


def test_real_scans_raise_no_alarm(real_data, tool):
    files = [path for path in (real_data / "foreign").iterdir() if path.suffix in (".npy", ".dat")]
    printed = tool("check", real_data / "scans", *files)
    (warning,) = [line for line in printed.splitlines() if "warning" in line]
    assert "phantom_4ch_pulseq.dat: is a Pulseq scan without its sequence" in warning


@pytest.mark.parametrize(
    ("name", "limit", "words"),
    [
        *((name, 1e-4, []) for name in ("multimeas.h5", "multimeas_body.h5", "interleaved.h5", "readdir.h5")),
        *((name, 0.015, []) for name in ("sepref.h5", "sepref_18.h5", "pf_wrong_centre.h5", "phaseres.dat")),
        ("raid3d.dat", 0.033, ["-m", "cg_sense"]),
        ("raid3d.dat", 0.033, []),
        ("peak_off_centre.h5", 0.09, ["--centre-kspace"]),
    ],
)
@pytest.mark.slow
def test_built_cases(real_data, image_of, name, limit, words):
    image = image_of(real_data / "cases/built" / name, "--strict", *words)
    assert shape_error(image.squeeze(), np.load(real_data / f"cases/built/{name}.expected.npy").squeeze()) < limit


@pytest.mark.matrix
@pytest.mark.parametrize(("name", "stacks", "limit"), [("pulseq_3echoes", 3, 1e-3), ("pulseq_5seg", 1, 0.035)])
def test_real_pulseq_cases(real_data, image_of, name, stacks, limit):
    image = image_of(real_data / f"cases/real/{name}.dat", "--strict")
    assert len(image) == stacks
    assert shape_error(image[0], np.load(real_data / f"cases/real/{name}.expected.npy")) < limit


def test_what_the_other_cases_are_told(real_data, tool, image_of):
    cases = real_data / "cases"
    refusals = {
        "built/multiband.h5": "simultaneous multi-slice",
        "built/images_only.h5": "holds images",
        "real/mrd_v2_first_bytes.mrd": "MRD 2",
    }
    remarks = {
        "real/origin_at_corner.npy": "--shift-image",
        "built/peak_off_centre.h5": "--centre-kspace",
        "built/coils_not_slices.h5": "--axes coil,readout,phase",
        "built/slice_without_calibration.h5": "in slice 2",
        "built/fov_in_metres.h5": "--voxel-size",
        "built/interleaved.dat": "7.5 x 4 x 4 mm",
        "built/wrapped_counters.dat": "25 lines",
        "built/stream.mrd": "ismrmrd stream",
        "odd/corner_dc.h5": "--centre-kspace",
        "odd/spike.h5": "(16, 48)",
    }
    assert [name for name, text in refusals.items() if text not in tool("reconstruct", cases / name, fails=True)] == []
    assert [name for name, text in remarks.items() if text not in tool("check", cases / name)] == []
    assert np.array_equal(*(image_of(cases / f"built/corrected_lines.{suffix}") for suffix in ("h5", "dat")))


def test_a_run_takes_a_measurement_and_a_voxel_size(run, refused, tmp_path):
    path = write_ismrmrd(tmp_path / "a.h5", lines_of(DATA[0]), (40, 49, 1), (40, 49, 1), voxel=(1e-3, 1e-3, 5e-3))
    words = [*ZERO_FILLED, "DATA.TEST", path, "DATA.STRICT=True"]
    assert "--voxel-size" in refused(*words)
    assert "has no measurement 2" in refused(*words, "DATA.MEASUREMENT=2")
    assert helpers.scores(run(*words, "DATA.VOXEL_SIZE=5,1,1"))["volumes"]
