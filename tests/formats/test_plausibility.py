"""A scan is mended or refused, with no false alarm, and with an option for each reading."""

import shutil
from functools import partial

import faulty_scans
import h5py
import helpers
import mending
import numpy as np
import pytest
import torch
from helpers import ZERO_FILLED, fft, ifft, kspace, line_mask, relative_error, rss, shape_error, write, write_cfl
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from internals import head
from raw_files import lines_of, write_ismrmrd, write_twix

import recon
from recon.formats.checks.examination import examined
from recon.formats.checks.mending import mended
from recon.formats.checks.use import Use
from recon.formats.options import ReadOptions
from recon.masks import draw_trajectory
from recon.physics import nufft
from recon.simulation.volumes import simulated_volumes

DATA = kspace(2, 4, 40, 49)


def sampled(images, trajectory):
    return nufft(torch.tensor(images.astype("c8")), torch.as_tensor(trajectory)).numpy()


def spiky():
    data = DATA.copy()
    data[1, :, 5:7, 40] += 3 * np.abs(data).max()
    return data


def shifted(*axes):
    return fft(np.fft.fftshift(ifft(DATA), axes)).astype("c8")


MENDABLE = {
    "in the corner": (np.fft.ifftshift(DATA, (2, 3)), "centre_kspace", ["DATA.CENTRE_KSPACE"]),
    "rows and columns": (shifted(2, 3), "shift_image", ["DATA.SHIFT_ROWS", "DATA.SHIFT_COLUMNS"]),
    "rows": (shifted(2), "shift_rows", ["DATA.SHIFT_ROWS"]),
    "columns": (shifted(3), "shift_columns", ["DATA.SHIFT_COLUMNS"]),
    "slice 1 at (5, 40)": (spiky(), "remove_spikes", ["DATA.REMOVE_SPIKES"]),
}


@pytest.mark.matrix
@pytest.mark.parametrize("cause", MENDABLE)
def test_every_entry_mends_and_says_so(tool, run, tmp_path, capsys, cause):
    path = write(tmp_path / "a.h5", kspace=MENDABLE[cause][0])
    scan = recon.read(path, strict=True)
    (text,) = scan.mended
    line = f"mended: {path}: {text}\n"
    assert cause in text
    assert capsys.readouterr().out == line
    assert relative_error(scan.kspace, DATA) < 0.01
    for words in (["check", path], ["reconstruct", path], ["prepare", "rewrite", path, "prepared"]):
        assert tool(*words, "--strict").count(line) == 1
    assert recon.read("prepared/a.h5").mended == (text,)
    for _ in ("a first start", "one from the index"):
        out = run(*ZERO_FILLED, "DATA.TEST", path, "DATA.STRICT=True", "MASK.ACCELERATIONS=1")
        for result in ("reconstructions/a.h5", next(out.glob("test/*/reconstructions/a.h5"))):
            with h5py.File(result) as file:
                assert file.attrs["mended"] == text
                assert relative_error(file["reconstruction"][()], rss(DATA)) < 0.01
        assert text in (out / "stdout.log").read_text()
        shutil.rmtree(out / "test")


@pytest.mark.parametrize("cause", MENDABLE)
def test_an_option_forces_each_mend_or_turns_it_off(tool, tmp_path, cause):
    data, keyword, keys = MENDABLE[cause]
    path = write(tmp_path / "a.h5", kspace=data)
    assert all(f"{key} False" in recon.read(path).mended[0] for key in keys)
    assert np.array_equal(recon.read(path, **{keyword: False}).kspace, data)
    assert "mended" not in tool("check", path, "--no-" + keyword.replace("_", "-"))
    forced = recon.read(path, **{keyword: True})
    assert forced.mended == ()
    assert relative_error(forced.target, rss(DATA)) < 0.01


@pytest.mark.parametrize("cause", MENDABLE)
def test_arrays_from_python_are_mended_too(device, capsys, cause):
    data, keyword, _ = MENDABLE[cause]
    model = recon.load_model("cg_sense")
    mask = line_mask(49, 2, 12)
    own_mask = np.fft.ifftshift(mask) if cause == "in the corner" else mask
    expected = recon.reconstruct(DATA, model, mask)
    assert relative_error(recon.reconstruct(torch.tensor(data, device=device), model, own_mask), expected) < 0.02
    assert capsys.readouterr().out.startswith("mended: kspace: ")
    as_it_is = recon.reconstruct(data, recon.load_model("zero_filled"), **{keyword: False})
    assert relative_error(as_it_is, rss(data)) < 1e-5


def test_arrays_from_python_are_refused_too():
    model = recon.load_model("zero_filled")
    with pytest.raises(recon.ReconError, match="looks like images"):
        recon.reconstruct(ifft(DATA), model)
    with pytest.raises(recon.ReconError, match="order its axes"):
        recon.reconstruct(DATA.transpose(0, 2, 3, 1), model)
    with pytest.raises(recon.ReconError, match="its maps may be too"):
        recon.reconstruct(shifted(2, 3), model, maps=np.ones_like(DATA))
    assert recon.reconstruct(ifft(DATA), model, content="kspace").shape == (2, 40, 49)


@given(st.integers(0, 10**6), st.sampled_from(mending.CASES))
@settings(max_examples=40)
def test_a_faulty_scan_is_right_or_refused(seed, faults):
    """One coil alone cannot always tell where an image that folds over ends. The benchmark counts those too."""
    clean = faulty_scans.clean_scan(seed)
    assume(len(clean) > 1)
    assert faulty_scans.outcome(clean, faults, seed) != "wrong"


def test_the_peak_of_an_even_image_is_no_spike_beside_one():
    data = fft(1 + 0.05 * helpers.noise(1, 1, 33, 48))
    spiky = data.copy()
    spiky[..., 5, 40] = 50
    image = recon.reconstruct(spiky, recon.load_model("zero_filled"), shift_image=False)
    assert relative_error(image, rss(data)) < 0.01


def test_a_doubt_about_the_second_axis_is_refused(tool, image_of):
    """Along the columns, nothing tells the edge of this image."""
    image = np.exp(-(np.linspace(-3, 3, 40) ** 2))[:, None] * (1 + 0.2 * helpers.noise(40, 48).real)
    np.save("a.npy", fft(np.fft.fftshift(image)))
    assert "--shift-columns or --no-shift-columns" in tool("check", "a.npy", fails=True)
    assert relative_error(image_of("a.npy", "--shift-columns")[0], np.abs(image)) < 1e-5


def test_an_fft_without_shifts(refused, tmp_path):
    path = write(tmp_path / "a.h5", kspace=np.fft.fft2(ifft(DATA), norm="ortho").astype("c8"))
    assert relative_error(recon.read(path).kspace, DATA) < 1e-5
    assert "a mask would drop it" in refused(*ZERO_FILLED, "DATA.TEST", path, "DATA.CENTRE_KSPACE=False")


def test_a_peak_off_centre_is_moved_only_where_that_matters(tool, run, tmp_path):
    path = write(tmp_path / "a.h5", kspace=np.roll(DATA, (-6, 9), (2, 3)))
    scan = recon.read(path)
    assert scan.warnings == scan.mended == ()
    assert "(-6, +9) samples off centre" in (run(*ZERO_FILLED, "DATA.TEST", path) / "stdout.log").read_text()


def test_a_stored_target_must_be_the_image(tool, tmp_path):
    for target in (rss(DATA), rss(shifted(2))):
        scan = recon.read(
            write(tmp_path / "a.h5", kspace=shifted(2), reconstruction_rss=target.astype("f4")), strict=True
        )
        assert relative_error(scan.target, rss(DATA)) < 1e-5
    unrelated = np.abs(helpers.noise(2, 40, 49))
    assert "not the image" in tool("check", write(tmp_path / "b.h5", kspace=DATA, reconstruction_rss=unrelated))


@pytest.mark.parametrize("axes", [(0, 1, 2), (1, 2), (0,)])
def test_each_axis_of_a_3d_image_is_judged_on_its_own(image_of, run, axes):
    images = ifft(kspace(1, 1, 20, 24))[0, 0] * np.exp(-(np.linspace(-3, 3.4, 19) ** 2))[:, None, None]
    np.save("a.npy", np.fft.fftshift(np.fft.fftn(np.fft.ifftshift(np.fft.fftshift(images, axes)), norm="ortho")))
    assert relative_error(image_of("a.npy", "--axes", "hwd", "--strict"), np.abs(images)) < 1e-5
    out = run(*ZERO_FILLED, "DATA.TEST=a.npy", "DATA.ARRAY.AXES=hwd", "DATA.SHIFT_SLICES=False")
    assert "slices were swapped" not in (out / "stdout.log").read_text()


def test_what_is_not_cartesian_kspace_is_refused(tool, image_of, tmp_path):
    spokes = sampled(np.abs(ifft(kspace(1, 4, 40, 40)[0])), draw_trajectory("golden_angle", (40, 40), 1)[:49]).swapaxes(
        1, 2
    )
    size = (*spokes.shape[1:], 1)
    for path in (
        write(tmp_path / "a.h5", kspace=spokes[None]),
        write_twix(tmp_path / "a.dat", lines_of(spokes), size, size),
    ):
        assert "non-Cartesian" in tool("reconstruct", path, fails=True)
        assert image_of(path, "--content", "kspace", "--no-shift-image", "--no-centre-kspace").shape == (1, *size[:2])
    images = ifft(DATA).astype("c8")
    for path in (
        write(tmp_path / "b.h5", kspace=images),
        write_cfl(tmp_path / "b", images[0].transpose(1, 2, 0)[:, :, None]),
    ):
        assert "looks like images" in tool("reconstruct", path, fails=True)
    assert relative_error(image_of("b.cfl", "--content", "images", "--strict"), rss(DATA[:1])) < 1e-5
    assert "no peak" in tool("check", write(tmp_path / "c.h5", kspace=helpers.noise(1, 4, 40, 49)))


@settings(max_examples=10)
@given(st.integers(8, 30), st.integers(10, 36), st.sampled_from([1, 2]), st.sampled_from([0, 0.05]))
def test_a_bright_marker_is_no_lack_of_phase_encoding(tmp_path_factory, row, column, width, body):
    images = body * ifft(DATA[0]) / rss(DATA).max()
    images[:, row : row + width, column : column + width] = 1
    path = write_ismrmrd(tmp_path_factory.mktemp("scan") / "a.h5", lines_of(fft(images)), (40, 49, 1), (40, 49, 1))
    assert relative_error(helpers.ifft(recon.read(path).kspace[0]), images) < 1e-4


def test_the_kspace_of_a_point_is_no_image():
    point = np.zeros((1, 1, 32, 32))
    point[..., 12, 18] = 1
    assert relative_error(recon.reconstruct(fft(point), recon.load_model("zero_filled")), point[0]) < 1e-4


def test_axes_that_nothing_tells_are_refused_with_each_reading(tool, image_of, tmp_path):
    coils = head(48)[0]
    readings = {
        write(tmp_path / "a.h5", kspace=coils): "coil,readout,phase",
        write_cfl(tmp_path / "a", coils.transpose(1, 2, 0)): "readout,phase,coil",
        write(tmp_path / "b.h5", kspace=coils.transpose(1, 2, 0)): "readout,phase,coil",
        write(tmp_path / "c.h5", kspace=coils.transpose(1, 2, 0)[None]): "slice,readout,phase,coil",
    }
    for path, axes in readings.items():
        assert f" {axes}" in tool("check", path, fails=True)
        assert relative_error(image_of(path, "--axes", axes, "--strict"), rss(coils[None])) < 1e-5
    (volume,) = simulated_volumes("val", 1, 8, [48], [1])
    slices = np.concatenate([volume.read(index).kspace[0] for index in range(8)])
    assert "8 slices" in tool("check", write(tmp_path / "d.h5", kspace=slices), "--strict")
    np.save("d.npy", slices)
    assert "--axes coil,readout,phase or --axes slice,readout,phase" in tool("check", "d.npy", fails=True)


def test_real_and_imaginary_parts_on_an_axis(tool, image_of, tmp_path):
    coils = head(48)
    np.save("a.npy", np.stack([coils[0].real, coils[0].imag]))
    write(tmp_path / "a.h5", kspace=np.stack([coils[0].real, coils[0].imag], -1))
    for name in ("a.npy", "a.h5"):
        assert relative_error(image_of(name, "--strict"), rss(coils)) < 1e-5
    np.save("b.npy", np.stack([DATA.real, DATA.imag], -1))
    assert "complex in --axes" in tool("check", "b.npy", fails=True)
    assert relative_error(image_of("b.npy", "--axes", "slice,coil,readout,phase,complex"), rss(DATA)) < 1e-5
    np.save("c.npy", np.stack([np.abs(coils[0]), np.angle(coils[0])]))
    assert "must be complex" in tool("check", "c.npy", fails=True)


def test_absurd_voxels(tool, tmp_path):
    path = write_ismrmrd(tmp_path / "a.h5", lines_of(DATA[0]), (40, 49, 1), (40, 49, 1), voxel=(1e-3, 1e-3, 5e-3))
    assert "--voxel-size" in tool("check", path)
    assert recon.read(path).voxel_size is None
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
    volume = volume.with_header(stores_target=True)  # as `prepare simulate` stores it
    origin = examined(volume, ReadOptions(), Use(will_be_masked=True), under=partial(mended, volume))[0].origin
    assert origin.warnings == origin.mended == ()


def test_real_scans_raise_no_alarm(real_data, tool):
    files = [path for path in (real_data / "foreign").iterdir() if path.suffix in (".npy", ".dat")]
    printed = tool("check", real_data / "scans", real_data / "bruker", real_data / "radial", *files, "--strict")
    (line,) = [line for line in printed.splitlines() if "mended" in line]
    assert "phantom_4ch_pulseq.dat: is a Pulseq scan without its sequence" in line


@pytest.mark.parametrize(
    ("name", "limit"),
    [
        ("cine_uneven_beats.h5", 0.03),
        *(
            (name, 0.01)
            for name in ("low_gain_centre.dat", "other_vendor.h5", "phase_stab.h5", "real_pair.npy", "vfa_tse_v14.dat")
        ),
    ],
)
def test_more_cases(real_data, image_of, name, limit):
    path = real_data / "cases/more" / name
    image = image_of(path, "--strict", "-m", "zero_filled")
    assert shape_error(image.squeeze(), np.load(path.with_suffix(".expected.npy")).squeeze()) < limit


@pytest.mark.parametrize(
    ("name", "limit", "words"),
    [
        *((name, 1e-4, []) for name in ("multimeas.h5", "multimeas_body.h5", "interleaved.h5", "readdir.h5")),
        *((name, 0.015, []) for name in ("sepref.h5", "sepref_18.h5", "pf_wrong_centre.h5", "phaseres.dat")),
        ("raid3d.dat", 0.033, ["-m", "cg_sense"]),
        ("raid3d.dat", 0.033, []),
        ("peak_off_centre.h5", 0.09, []),
    ],
)
@pytest.mark.slow
def test_built_cases(real_data, image_of, name, limit, words):
    image = image_of(real_data / "cases/built" / name, *["--strict"] * (name != "peak_off_centre.h5"), *words)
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
        "built/coils_not_slices.h5": "--axes coil,readout,phase",
        "more/low_field_slices.mat": "--axes readout,phase,slice",
        "more/huge_trajectory.npz": "--trajectory-units",
        "more/matrix_is_text.npz": "two numbers",
    }
    remarks = {
        "real/origin_at_corner.npy": "rows and columns were swapped",
        "built/peak_off_centre.h5": "miss the peak",
        "more/simulated_epi.mrd": "102 x 102",
        "more/simulated_spiral.h5": "15 shots",
        "built/slice_without_calibration.h5": "in slice 2",
        "built/fov_in_metres.h5": "--voxel-size",
        "built/interleaved.dat": "7.5 x 4 x 4 mm",
        "built/wrapped_counters.dat": "25 lines",
        "built/stream.mrd": "ismrmrd stream",
        "odd/corner_dc.h5": "is centred",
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
