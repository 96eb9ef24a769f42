"""Pulseq scans: with their sequence, with the wrong one, and with none."""

import re
import shutil

import helpers
import numpy as np
import pypulseq as pp
import pytest
from helpers import kspace, relative_error, shape_error
from raw_files import lines_of, write_ismrmrd, write_twix
from sequences import FOV, SYSTEM, Sequence, gradient_echo, recorded

import recon


@pytest.fixture
def scan(tmp_path):
    images = helpers.ifft(kspace(1))[0]
    sequence = gradient_echo()
    return sequence.write(tmp_path / "a.dat", recorded(sequence, images)), np.linalg.norm(images, axis=0)[None]


def test_the_sequence_is_found_by_its_hash(scan, tool, image_of, run, refused, tmp_path):
    path, expected = scan
    assert shape_error(image_of(path, "--strict"), expected) < 1e-3
    assert recon.read(path).voxel_size == (4, 10, 10)
    (tmp_path / "elsewhere").mkdir()
    moved = shutil.move(tmp_path / "a.seq", tmp_path / "elsewhere/GRE.SEQ")
    assert "--seq" in tool("reconstruct", path, fails=True)
    moved.write_bytes(b"\xef\xbb\xbf" + moved.read_bytes().replace(b"\n", b"\r\n"))
    for given in (moved, moved.parent):
        assert shape_error(image_of(path, "--seq", given), expected) < 1e-3
    out = run(*helpers.ZERO_FILLED, "DATA.TEST", path, "DATA.SEQ", moved, "MASK.ACCELERATIONS=1")
    assert shape_error(helpers.reconstruction(out, "a.h5"), expected) < 1e-3

    gradient_echo(range(-16, 16)).seq.write(str(tmp_path / "a.seq"), check_timing=False)
    assert "a.seq has another hash" in tool("check", path, fails=True)
    assert "is not the sequence" in tool("check", path, "--seq", "a.seq", fails=True)
    assert "does not exist" in tool("check", path, "--seq", "b.seq", fails=True)
    moved.write_bytes(moved.read_bytes().replace(b"0.24 ", b"0.25 "))
    assert "is not the sequence" in tool("check", path, "--seq", moved, fails=True)


def test_a_converted_scan_takes_the_sequence_too(image_of, tool, tmp_path):
    images, sequence = helpers.ifft(kspace(1))[0], gradient_echo()
    path = write_ismrmrd(tmp_path / "a.h5", recorded(sequence, images), (512, 256, 1), (256, 256, 1))
    assert "--seq" in tool("check", path, fails=True)
    sequence.seq.write(str(tmp_path / "gre.seq"), check_timing=False)
    assert shape_error(image_of(path, "--seq", "gre.seq")[0], np.linalg.norm(images, axis=0)) < 1e-3


@pytest.mark.parametrize(
    ("order", "oversampling", "fov"),
    [
        (np.arange(16, -16, -1), 1, FOV),
        (np.arange(-16, 16) + 0.5, 1, FOV),
        (np.arange(-20, 20) / 1.25, 1.5, FOV),
        (np.arange(-16, 16), 1.3, FOV),
        (np.arange(-16, 16), 1, None),
        (np.arange(-16, 16), 1, np.multiply(FOV, 1000)),
    ],
    ids=["downwards", "between lines", "oversampled", "off any grid", "no field of view", "in millimetres"],
)
def test_grids(image_of, tmp_path, order, oversampling, fov):
    u, v = np.linspace(-1, 1, 24)[:, None], np.linspace(-1, 1, 32)
    images = np.exp(-12 * (u - 0.2) ** 2 - 20 * (v + 0.3) ** 2)[None]
    samples = round(24 * oversampling)
    sequence = gradient_echo(order, samples=samples, oversampling=oversampling)
    del sequence.seq.definitions["FOV"]
    if fov is not None:
        sequence.seq.definitions["FOV"] = list(fov)
    path = sequence.write(tmp_path / "a.dat", recorded(sequence, images, samples=samples))
    assert shape_error(image_of(path, "--strict"), images) < 0.01
    assert recon.read(path).voxel_size[1:] == pytest.approx((10, 10), rel=1e-3)


def test_slices_repetitions_dummies_and_noise_without_labels(image_of, tmp_path):
    data = kspace(6)
    sequence, lines = Sequence(FOV, (24, 32)), [(1e-6 * helpers.noise(3, 24), {})]
    sequence.seq.add_block(pp.make_adc(24, dwell=1e-5))
    steps = [(0, 0, 0)] * 2 + [(n, y, place) for n in (0, 1) for y in range(32) for place in (0, 2, 1)]
    for number, (repetition, y, place) in enumerate(steps):
        sequence.excite(offset=0.006 * (place - 1))
        sequence.read(y - 16)
        lines.append((data[3 * repetition + place, :, :, y] * (50 if number < 2 else 1), {}))
    path = sequence.write(tmp_path / "a.dat", lines + lines)  # The scanner ran it twice.
    assert relative_error(image_of(path, "--strict"), np.tile(helpers.rss(data), (2, 1, 1))) < 1e-4
    scan = recon.read(path)
    assert scan.voxel_size[0] == pytest.approx(6)
    assert scan.stacks == 4
    assert scan.noise is not None
    assert scan.affine is None


@pytest.mark.parametrize("is_old", [False, True], ids=["1.5", "1.4"])
def test_a_turbo_spin_echo(image_of, tmp_path, is_old):
    """Before 1.5, a file does not say which pulses refocus. The slice is rephased a little too far."""
    images, sequence = helpers.ifft(kspace(1))[0], Sequence(FOV, (24, 32))
    for shot in range(4):
        sequence.excite()
        for echo in range(8):
            sequence.refocus()
            sequence.read(4 * echo + shot - 16, z=0.05 * (-1) ** echo)
    path = sequence.write(tmp_path / "a.dat", recorded(sequence, images), is_old=is_old)
    assert shape_error(image_of(path, "--strict")[0], np.linalg.norm(images, axis=0)) < 1e-3


@pytest.mark.parametrize(
    ("angles", "phase"), [((160, 80, 60, 70), 0), ((90, 60, 60, 70), np.pi / 2)], ids=["first high", "CPMG"]
)
def test_low_refocusing_angles_before_version_1_5(image_of, tmp_path, angles, phase):
    images, sequence = helpers.ifft(kspace(1))[0], Sequence(FOV, (24, 32))
    for shot in range(8):
        sequence.excite(degrees=90, phase=phase)
        for echo, degrees in enumerate(angles):
            sequence.refocus(degrees)
            sequence.read(8 * echo + shot - 16)
    path = sequence.write(tmp_path / "a.dat", recorded(sequence, images), is_old=True)
    assert shape_error(image_of(path, "--strict")[0], np.linalg.norm(images, axis=0)) < 1e-3


SPOILING = np.radians(117) * np.arange(32) * np.arange(1, 33) / 2


@pytest.mark.parametrize(
    ("phases", "left_in_the_data"),
    [(SPOILING, 1), (SPOILING, -1), (SPOILING, 0), (np.pi * np.arange(32), 1)],
    ids=["spoiled", "of the other sign", "removed by the scanner", "alternating"],
)
def test_the_phase_of_the_pulses_is_removed(image_of, tmp_path, phases, left_in_the_data):
    data, sequence = kspace(1), Sequence(FOV, (24, 32))
    for y, phase in enumerate(phases):
        sequence.excite(phase=phase % (2 * np.pi))
        sequence.read(y - 16)
    lines = [(line, {}) for line, _ in lines_of(data[0] * np.exp(1j * left_in_the_data * phases))]
    path = sequence.write(tmp_path / "a.dat", lines)
    assert relative_error(image_of(path, "--strict"), helpers.rss(data)) < 1e-3
    assert ["phase of its pulses" in line for line in recon.read(path).mended] == [True] * abs(left_in_the_data)


@pytest.mark.parametrize("decay", [0, 0.1, 3])
def test_data_without_phase_encoding_is_refused(tool, tmp_path, decay):
    """The sequence has it, but the scanner did not play it. The signal may fall to a steady state."""
    line = kspace(1)[0, :, :, 16]
    lines = [(line * (0.1 + np.exp(-decay * y)) + 1e-6 * helpers.noise(3, 24, seed=y), {}) for y in range(32)]
    path = gradient_echo(range(-16, 16)).write(tmp_path / "a.dat", lines)
    assert "no phase encoding" in tool("reconstruct", path, fails=True)


def test_the_label_off_and_rf_shims_are_passed_over(image_of, tmp_path):
    images, sequence = helpers.ifft(kspace(1))[0], Sequence(FOV, (24, 32))
    for y in range(32):
        sequence.excite()
        sequence.read(y - 16, NOROT=1, LIN=y)
    path = write_ismrmrd(tmp_path / "a.h5", recorded(sequence, images), (512, 256, 1), (256, 256, 1))
    sequence.seq.write(str(tmp_path / "a.seq"), check_timing=False, create_signature=False)
    text = (tmp_path / "a.seq").read_text().replace("NOROT", "OFF")
    text = text.replace("[EXTENSIONS]\n", "[EXTENSIONS]\n900 7 1 0\n")
    text = text.replace("extension LABELSET", "extension RF_SHIMS 7\n1 2 0.7 0 0.7 1.57\n\nextension LABELSET")
    text, count = re.subn(r"(?m)^(\s*1\s+\d+\s+1(\s+\d+){4}\s+)0$", r"\g<1>900", text, count=1)
    (tmp_path / "a.seq").write_text(text)
    assert count == 1
    assert shape_error(image_of(path)[0], np.linalg.norm(images, axis=0)) < 1e-3


def test_epi_on_its_ramps_with_partial_fourier(image_of, tmp_path):
    u, v = np.linspace(-1, 1, 32)[:, None], np.linspace(-1, 1, 32)
    images = np.exp(-12 * (u - 0.2) ** 2 - 20 * (v + 0.1) ** 2)[None]
    fov, sequence = (0.32, 0.32), Sequence((0.32, 0.32, 0.004), (64, 32))
    sequence.excite()
    readout = pp.make_trapezoid("x", area=33 / 0.32, duration=7e-4, rise_time=2e-4, system=SYSTEM)
    sequence.go_to(np.array([-readout.area / 2, -8 / 0.32, 0]))
    for line in range(24):
        sequence.seq.add_block(pp.scale_grad(readout, (-1) ** line), pp.make_adc(64, dwell=1e-5, delay=3e-5))
        sequence.seq.add_block(pp.make_trapezoid("y", area=1 / 0.32, system=SYSTEM))
    path = sequence.write(tmp_path / "a.dat", recorded(sequence, images, fov, samples=64))
    assert shape_error(image_of(path, "--strict"), images) < 0.01


def test_3d(image_of, tmp_path):
    images = helpers.ifft(kspace(6, 2, 16, 16)).transpose(1, 2, 3, 0)
    data = np.fft.fftshift(np.fft.fftn(np.fft.ifftshift(images, (1, 2, 3)), axes=(1, 2, 3)), (1, 2, 3))
    sequence, steps = Sequence((0.16, 0.16, 0.03), (16, 16)), list(np.ndindex(16, 6))
    for y, z in steps:
        sequence.excite()
        sequence.read(y - 8, z - 3)
    path = sequence.write(tmp_path / "a.dat", [(data[:, :, y, z], {}) for y, z in steps])
    assert shape_error(image_of(path), np.linalg.norm(images, axis=0)) < 1e-4
    assert recon.read(path).voxel_size == pytest.approx((10, 10, 5))


def test_sequences_without_an_image(tool, tmp_path):
    def refusal(sequence, count):
        return tool("check", sequence.write(tmp_path / "a.dat", lines_of(kspace(1)[0])[:count]), fails=True)

    assert "without phase encoding" in refusal(gradient_echo([0] * 8), 8)
    assert "stopped early" in refusal(gradient_echo(), 20)
    assert "but its sequence" in refusal(gradient_echo(range(-10, 10)), 32)
    fid = Sequence(FOV, (24, 1))
    for _ in range(8):
        fid.excite()
        fid.seq.add_block(pp.make_adc(24, dwell=2e-5, delay=1e-4))
    assert "no image" in refusal(fid, 8)
    sequence = gradient_echo()
    sequence.seq.set_definition("MultibandFactor", 2)
    assert "simultaneous multi-slice" in refusal(sequence, 32)


@pytest.mark.filterwarnings("ignore::ResourceWarning")  # pypulseq leaves a file open that it fails to read.
@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("[BLOCKS]\n", "no version"),
        ("[VERSION]\nmajor 1\nminor 4\nrevision 0\n\n[BLOCKS]\n1 x\n", "cannot be read"),
        ("[VERSION]\nextension ROTATIONS 1\n", "rotates"),
        ("[VERSION]\n[SHAPES]\nnum_samples 99999999999\n", "limit"),
    ],
)
def test_bad_sequences(tool, tmp_path, content, message):
    (tmp_path / "a.seq").write_text(content)
    path = write_twix(tmp_path / "a.dat", lines_of(kspace(1)[0]), (24, 32, 1), (24, 32, 1), sequence="pulseq")
    assert message in tool("check", path, fails=True)
    assert "holds no data" in tool("check", "a.seq", fails=True)


def test_without_a_sequence_only_a_linear_order_is_read(tmp_path, image_of, tool):
    def write(lines):
        bare = [(line, {}) for line in lines]
        return write_twix(tmp_path / "a.dat", bare, (512, 256, 1), (256, 256, 1), sequence="pulseq")

    data = kspace(2, 3, 96, 48)
    first, second = data.transpose(0, 3, 1, 2)
    assert relative_error(image_of(write(first)), helpers.rss(data[:1])) < 1e-5
    assert "--seq" in recon.read("a.dat").mended[0]
    orders = {
        "non-Cartesian": first[[24] * 48],
        "several times": np.concatenate([first, second]),
        "not linear": first[np.argsort(np.abs(np.arange(48) - 24))],
        "in groups": np.stack([first, 0.8 * first], 1).reshape(96, 3, 96),
        "backwards": [line[:, :: (-1) ** y] for y, line in enumerate(first)],
    }
    for message, lines in orders.items():
        assert message in tool("check", write(lines), fails=True)


@pytest.mark.parametrize("name", ["pulseq_3echoes", "pulseq_5seg", "pulseq_epi", "pulseq_epi_single_adc"])
def test_real_scans_without_their_sequences_are_refused(real_data, tool, name):
    shutil.copy(real_data / f"cases/real/{name}.dat", "a.dat")
    assert "--seq" in tool("reconstruct", "a.dat", fails=True)
