"""ISMRMRD and Siemens files."""

import io
import random
import struct
from functools import partial

import h5py
import helpers
import ismrmrd
import nibabel
import numpy as np
import pytest
from helpers import crop, kspace, line_mask, oracle, relative_error, shape_error
from internals import head, volume_of
from raw_files import acquisition, ismrmrd_header, lines_of, parameters, twix_measurement, write_ismrmrd, write_twix

import recon

ZERO_FILLED = ["-m", "zero_filled"]
WRITERS = {"ismrmrd": write_ismrmrd, "twix VD": write_twix, "twix VB": partial(write_twix, is_vd=False)}


@pytest.fixture(params=WRITERS)
def write(request, tmp_path):
    """The file has no suffix, so only its content can tell the format."""

    def write(lines, grid=(24, 32, 1), image=(12, 32, 1), **options):
        random.Random(0).shuffle(lines)
        return WRITERS[request.param](tmp_path / "scan", lines, grid, image, **options)

    return write


@pytest.mark.matrix
@pytest.mark.parametrize(("rows", "columns"), [(24, 32), (26, 21)])
def test_slices_repetitions_averages_and_other_lines(write, image_of, tool, tmp_path, rows, columns):
    data, junk = kspace(6, 3, rows, columns), 1e3 * helpers.noise(3, rows)
    lines = [(junk, {"flag": "NOISE_MEASUREMENT"}), (junk, {"flag": "PHASECORR_DATA", "y": 5})]
    for index, plane in enumerate(data):
        for average, factor in enumerate((0.5, 1.5)):
            lines += lines_of(factor * plane, slice=index % 3, repetition=index // 3, average=average)
    path = write(lines, (rows, columns, 1), (rows // 2, columns - 4, 1))
    assert relative_error(image_of(path), crop(helpers.rss(data), rows // 2, columns - 4)) < 1e-5
    assert "SECRET" not in tool("check", path) + tool("reconstruct", path, "-f", "nii", "-f", "h5")
    nifti = nibabel.load(tmp_path / "reconstructions/scan.nii", mmap=False)
    assert nifti.shape == (columns - 4, rows // 2, 3, 2)
    assert nifti.header.get_zooms()[1:3] == (1, 3)
    assert not any(
        b"SECRET" in file.read_bytes() for file in (tmp_path / "reconstructions").rglob("*") if file.is_file()
    )


def test_partial_fourier_and_an_asymmetric_echo(write, image_of):
    data = kspace(1)
    data[..., :5, :] = data[..., :7] = 0
    path = write(
        [(line[:, 5:], {"y": options["y"] - 7, "centre": 7}) for line, options in lines_of(data[0], range(7, 32))],
        centre=9,
    )
    volume = volume_of(path)
    assert not volume.sampling.undersampled
    assert volume.sampling.columns == (7, 32)
    assert recon.read(path).mask[0, :, 20].tolist() == [False] * 3 + [True] * 9
    expected = helpers.fft(crop(helpers.ifft(data), 12, 32))
    expected[..., :3, :] = 0
    assert relative_error(image_of(path, *ZERO_FILLED), helpers.rss(expected)) < 1e-5


@pytest.mark.matrix
@pytest.mark.parametrize("model", ["pretrained", "l1_wavelet", "cg_sense", "grappa"])
def test_an_asymmetric_echo_is_filled_in(tmp_path, image_of, model):
    full, size = head(64), (64, 64, 1)
    columns = np.flatnonzero(line_mask(64, 2, 16))
    lines = [(line[:, 22:], {**options, "centre": 10}) for line, options in lines_of(full[0], columns)]
    image = image_of(write_twix(tmp_path / "a.dat", lines, size, size), "-m", model, "--strict")
    as_zeros = full * line_mask(64, 2, 16) * (np.arange(64) >= 22)[:, None]
    before = relative_error(recon.reconstruct(as_zeros, recon.load_model(model)), helpers.rss(full))
    assert relative_error(image, helpers.rss(full)) < before * (0.8 if model == "pretrained" else 1.05)


def test_reversed_echoes_and_frames(write, image_of):
    data = kspace(4)
    lines = [line for frame in (0, 1) for line in lines_of(data[frame], phase=frame)]
    lines += [
        line for frame in (0, 1) for line in lines_of(data[2 + frame, :, ::-1], phase=frame, contrast=1, flag="REVERSE")
    ]
    assert relative_error(image_of(write(lines)), crop(helpers.rss(data), 12, 32).reshape(2, 2, 12, 32)) < 1e-5


@pytest.mark.matrix
@pytest.mark.parametrize("kind", ["embedded", "separate", "over time"])
def test_calibration_lines(write, image_of, tool, run, tmp_path, kind):
    data, mask = kspace(1, 6, 48, 48), line_mask(48, 2, 0)
    lines = lines_of(data[0], np.flatnonzero(mask))
    if kind == "embedded":
        lines += lines_of(data[0], range(17, 32, 2), flag="PARALLEL_CALIBRATION")
        mask[16:33] = True
    elif kind == "separate":  # with another contrast and fewer samples
        lines += lines_of(5j * data[0, :, 8:40], range(16, 32), flag="PARALLEL_CALIBRATION")
    else:
        lines += lines_of(data[0], np.flatnonzero(~mask), repetition=1)
    path = write(lines, (48, 48, 1), (48, 48, 1))
    assert relative_error(image_of(path, *ZERO_FILLED)[:1], helpers.rss(data * mask)) < 1e-5
    images = {model: image_of(path, "-m", model) for model in ("cg_sense", "grappa")}
    errors = [relative_error(image[:1], helpers.rss(data)) for image in images.values()]
    assert max(errors) < 0.06, errors
    tool("prepare", "rewrite", path, "prepared")
    assert relative_error(image_of("prepared/scan.h5", "-m", "grappa"), images["grappa"]) < 1e-5
    tested = helpers.reconstruction(run("MODEL.MODEL_NAME=grappa", "DATA.TEST", path), "scan.h5")
    assert relative_error(tested, images["grappa"]) < 1e-5


def test_3d_scans_become_planes_along_the_readout(write, image_of):
    images = helpers.noise(2, 12, 9, 7)
    data = np.fft.fftshift(np.fft.fftn(np.fft.ifftshift(images, (1, 2, 3)), axes=(1, 2, 3), norm="ortho"), (1, 2, 3))
    path = write([line for z in range(7) for line in lines_of(data[..., z], z=z)], (12, 9, 7), (6, 9, 5))
    assert relative_error(image_of(path), np.linalg.norm(images, axis=0)[3:9, :, 1:6]) < 1e-5


def test_whitening_uses_the_noise_scan(write, tool, tmp_path):
    mixing = helpers.noise(3, 3)
    lines = lines_of(np.einsum("ab,bhw->ahw", mixing, helpers.noise(3, 64, 64, seed=1)))
    assert "no noise scan" in tool(
        "prepare", "rewrite", write(lines, (64, 64, 1), (64, 64, 1)), "x", "--whiten", fails=True
    )
    lines += [(mixing @ helpers.noise(3, 512, seed=seed), {"flag": "NOISE_MEASUREMENT"}) for seed in range(2, 12)]
    tool("prepare", "rewrite", write(lines, (64, 64, 1), (64, 64, 1)), "x", "--whiten")
    white = helpers.read(tmp_path / "x/scan.h5", "kspace").reshape(3, -1)
    assert np.abs(np.cov(white) - 2 * np.eye(3)).max() < 0.15


def test_other_trajectories_are_refused_by_name(write, tool):
    assert "non-Cartesian" in tool("reconstruct", write(lines_of(kspace(1)[0]), trajectory="radial"), fails=True)


def test_bad_files(write, tool):
    lines = lines_of(kspace(1)[0])
    assert "limit" in tool("check", write(lines, (60000, 60000, 1), (30000, 60000, 1)), fails=True)
    assert "lacks" in tool("check", write(lines, (0, 0, 1), (0, 0, 1)), fails=True)
    assert "no image data" in tool("check", write([(lines[0][0], {"flag": "NOISE_MEASUREMENT"})]), fails=True)
    content = (path := write(lines)).read_bytes()
    for share in (0.01, 0.3, 0.6, 0.95):
        path.write_bytes(content[: int(share * len(content))])
        assert "scan: truncated" in tool("check", path, fails=True)


def test_interleaved_twix_slices_are_sorted_by_position(tmp_path, image_of):
    data = kspace(3)
    lines = [
        line for number, place in enumerate((0, 2, 1)) for line in lines_of(data[place], slice=number, position=place)
    ]
    assert (
        relative_error(image_of(write_twix(tmp_path / "a.dat", lines, (24, 32, 1), (24, 32, 1))), helpers.rss(data))
        < 1e-5
    )


def test_a_free_counter_makes_stacks(write, image_of):
    data = kspace(2)
    lines = [line for number in (0, 1) for line in lines_of(data[number], free=number, centre_line=16)]
    assert relative_error(image_of(write(lines)), crop(helpers.rss(data), 12, 32)) < 1e-5


def test_a_reference_of_more_slices_tells_simultaneous_ones(write, tool):
    data = kspace(2)
    reference = [line for n in (0, 1) for line in lines_of(data[n], range(8, 24), slice=n, flag="PARALLEL_CALIBRATION")]
    assert "2 slices in each line" in tool("check", write(reference + lines_of(data.sum(0))), fails=True)


def test_twix_lines_that_are_no_image(tmp_path, image_of):
    data = kspace(1)
    junk = [(helpers.noise(3, 24), {"y": 16, "flag": flag}) for flag in ("RETRO_DUMMYSCAN", "SLICE_ACCEL_REFSCAN")]
    path = write_twix(tmp_path / "a.dat", junk + lines_of(data[0]), (24, 32, 1), (24, 32, 1))
    assert relative_error(image_of(path), helpers.rss(data)) < 1e-5


def test_a_reference_has_its_own_centre_and_may_start_below_zero(write):
    data = kspace(1, 4)[0]
    flags = {"flag": "PARALLEL_CALIBRATION", "centre_line": 4}
    reference = [(data[..., y], {"y": (y - 12) % 2**16, **flags}) for y in range(8, 24)]
    scan = recon.read(write(reference + lines_of(data, range(0, 32, 2), centre_line=16), image=(24, 32, 1)))
    assert relative_error(scan.calibration[0], data * line_mask(32, 99, 16) * (np.arange(32) > 0)) < 1e-6


@pytest.mark.slow
def test_the_last_measurement_is_the_scan_unless_another_is_chosen(tmp_path, image_of, tool):
    data, size = kspace(11), (24, 32, 1)
    noise = [(helpers.noise(3, 64), {"flag": "NOISE_MEASUREMENT"})]
    scans = [noise * (number == 0) + lines_of(each) for number, each in enumerate(data)]
    write_twix(tmp_path / "a.dat", scans[-1], size, size, earlier=[twix_measurement(s, size, size) for s in scans[:-1]])
    for number, lines in enumerate(scans, 1):
        write_ismrmrd(tmp_path / "a.h5", lines, size, size, group=f"dataset_{number}")
    for name in ("a.dat", "a.h5"):
        assert relative_error(image_of(name, "--strict"), helpers.rss(data[-1:])) < 1e-5
        assert relative_error(image_of(name, "--measurement", 2), helpers.rss(data[1:2])) < 1e-5
        assert "it holds 11" in tool("check", name, "--measurement", 12, fails=True)
        assert recon.read(name).noise is not None
    assert relative_error(image_of("a.h5", "--variable", "dataset_3"), helpers.rss(data[2:3])) < 1e-5
    assert "--variable" in tool("check", "a.h5", "--variable", "kspace", fails=True)
    for group in ("before", "later"):
        write_ismrmrd(tmp_path / "b.h5", scans[1], size, size, group=group)
    assert "several scans" in tool("check", "b.h5")


def test_a_stream_as_the_library_writes_it(tmp_path, image_of, tool):
    serialization = pytest.importorskip("ismrmrd.serialization")
    data, stream = kspace(1), io.BytesIO()
    xml = ismrmrd_header((24, 32, 1), (24, 32, 1)).encode() + b"\0"
    stream.write(struct.pack("<H1024sHI", 1, b"default.xml", 3, len(xml)) + xml)
    with serialization.ProtocolSerializer(stream) as writer:
        writer.serialize(ismrmrd.Waveform.from_array(np.ones((2, 5), np.uint32)))
        writer.serialize(ismrmrd.Image.from_array(np.ones((4, 6), np.float32)))
        writer.serialize("a remark")
        start = stream.tell()
        for line in lines_of(data[0]):
            writer.serialize(acquisition(*line))
    content, path = stream.getvalue(), tmp_path / "a.mrd"
    path.write_bytes(content)
    assert relative_error(image_of(path, "--strict"), helpers.rss(data)) < 1e-5
    for length, message in ((len(content) - 9, "truncated"), (start, "holds images")):
        path.write_bytes(content[:length])
        assert message in tool("check", path, fails=True)
    path.write_bytes(content[:-2])
    assert "closing message" in tool("check", path)


def test_the_pilot_tone_is_taken_out(tmp_path, image_of):
    clean = kspace(1)
    clean[:, :, [0, 1, 2, -1]] = 0
    others = f"<userParameters>{parameters(PilotTone=1)}</userParameters>"
    path = write_ismrmrd(
        tmp_path / "a.h5", lines_of(clean[0] + (clean[0] == 0)), (24, 32, 1), (24, 32, 1), others=others
    )
    assert relative_error(image_of(path), helpers.rss(clean)) < 1e-5


@pytest.mark.parametrize(
    ("protocol", "message"),
    [
        ({"fields": {"sSliceAcceleration.lMultiBandFactor": 3}}, "simultaneous multi-slice"),
        ({"fields": {"sSpecPara.lVectorSize": 1024}}, "spectroscopy"),
        ({"sequence": "%SiemensSeq%\\csi_se"}, "spectroscopy"),
        ({"sequence": "resolve"}, "readout-segmented"),
        ({"parameters": {"alRegridMode": 2, "aflRegridADCDuration": 500}}, "ramp sampling"),
    ],
)
def test_other_twix_scans_are_refused_by_name(tmp_path, tool, protocol, message):
    path = write_twix(tmp_path / "a.dat", lines_of(kspace(1)[0]), (24, 32, 1), (24, 32, 1), **protocol)
    assert message in tool("reconstruct", path, fails=True)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("P12345.7", struct.pack("<f", 28.002) + bytes(300), "ge_to_ismrmrd"),
        ("renamed.dat", struct.pack("<f30x", 20.007) + b"GE_MED_NMR", "ge_to_ismrmrd"),
        ("scan.RAW", bytes(600), "philips_to_ismrmrd"),
        ("raw_001.data", bytes(600), "Philips"),
        ("5/fid", struct.pack("<6i", 12, 3, -7, 2, -5, 1), "with its acqp and method"),
        ("a.mrd", b"yardl\1\0\0\0", "MRD 2"),
        ("a.rda", b">>> Begin of header <<<", "spectroscopy"),
        ("IM0001", bytes(128) + b"DICM", "already reconstructed"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_formats_are_refused_by_name(tmp_path, tool, name, content, message):
    (tmp_path / "5").mkdir()
    (tmp_path / name).write_bytes(content)
    assert message in tool("reconstruct", name, fails=True)


def test_formats_that_look_like_others(tmp_path, tool):
    (tmp_path / "procpar").touch()
    (tmp_path / "fid").write_bytes(bytes(600))
    (tmp_path / "raw.list").write_text(
        "# Complex data vector types\n.  0 0 0 mix : 1\n" + "  STD 0 0 0 0 0 3 -64 0\n" * 9
    )
    assert "Varian" in tool("check", "fid", fails=True)
    assert "Philips" in tool("check", "raw.list", fails=True)
    helpers.write(tmp_path / "a.h5", **{"Header/DownloadMetaData.xml": np.zeros(9, "u1")})
    assert "ge_to_ismrmrd" in tool("check", "a.h5", fails=True)


def test_grappa_leaves_no_fold_over_on_a_noisy_phantom(tmp_path):
    """The weights are fitted on the noisy scan, and fill a clean one. All the error that remains is fold-over."""
    generate = partial(oracle, "ismrmrd_generate_cartesian_shepp_logan", "-m", 128, "-c", 4, cwd=tmp_path)
    generate("-a", 2, "-w", 24, "-o", "noisy.h5")
    generate("-n", 0, "-k", "-o", "clean.h5")
    noisy, clean = (recon.read(tmp_path / name, strict=True) for name in ("noisy.h5", "clean.h5"))
    calibration = recon.measure(noisy, scaling="none").calibration[:1]
    y = recon.measure(clean, mask=noisy.mask[0], scaling="none")
    y = recon.Measurement(y.kspace, y.mask, calibration=calibration)
    new, single = (recon.load_model("grappa", **options)(y).magnitude()[0] for options in ({}, {"focus": 0}))
    assert relative_error(new, clean.target) < 0.045 < 0.065 < relative_error(single, clean.target)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("name", "rows"), [("phantom_2ch_gre.dat", 160), ("phantom_4ch_pulseq.dat", 256)])
def test_real_twix_files_equal_twixtools(real_data, image_of, name, rows):
    import twixtools

    path = real_data / "foreign" / name
    data = twixtools.map_twix(str(path), verbose=False)[-1]["image"][:].squeeze().transpose(1, 2, 0)[None]
    assert relative_error(image_of(path), crop(helpers.rss(data), rows, rows)) < 1e-5


@pytest.mark.parametrize("options", [[], ["-C"], ["-a", 2, "-w", 16, "-C"]], ids=["full", "noise scan", "accelerated"])
def test_ismrmrd_tools(tmp_path, image_of, options):
    generate = partial(oracle, "ismrmrd_generate_cartesian_shepp_logan", "-m", 64, "-c", 8, "-n", 0, cwd=tmp_path)
    generate("-o", "scan.h5", *options)
    generate("-o", "full.h5")
    oracle("ismrmrd_recon_cartesian_2d", "full.h5", cwd=tmp_path)
    with h5py.File(tmp_path / "full.h5") as file:
        theirs = file["dataset/cpp/data"][()].squeeze().T
    assert all(shape_error(image, theirs) < (0.03 if "-a" in options else 1e-5) for image in image_of("scan.h5"))
