"""EPI from every raw format: reversed lines, ramp sampling and the ghost."""

import helpers
import numpy as np
import pytest
from helpers import relative_error, shape_error
from raw_files import parameters, write_ismrmrd, write_twix
from scipy import ndimage
from scipy.spatial.transform import Rotation
from sequences import Sequence

import recon
from recon.formats.raw import epi

ROWS, COLUMNS = 32, 36
RAMP, FLAT, DELAY, DURATION = 100, 200, 20, 360
EVEN = np.arange(2 * ROWS) - ROWS


def phantom(width=0.8, coils=4):
    """[coil, row, column] on the oversampled readout."""
    u, v = np.linspace(-2, 2, 2 * ROWS, endpoint=False)[:, None], np.linspace(-1, 1, COLUMNS)
    body = ndimage.gaussian_filter(
        ((u - 0.1) ** 2 / 0.5 + v**2 / width**2 < 1) * (1 + (u * v > 0.05)), 0.7, output=float
    )
    return body * np.stack([np.exp((np.cos(c) + 1j) * u / 2 + (np.sin(c) - 0.5j * c) * v) for c in range(coils)])


def truth(images):
    return helpers.crop(np.linalg.norm(images, axis=0), ROWS, COLUMNS)[None]


def on_ramps():
    """By the closed form of a trapezoid's area."""
    t = DELAY + (np.arange(2 * ROWS) + 0.5) * DURATION / (2 * ROWS)
    area = (
        t
        - (np.minimum(t, RAMP) - np.minimum(t, RAMP) ** 2 / (2 * RAMP))
        - np.maximum(t - RAMP - FLAT, 0) ** 2 / (2 * RAMP)
    )
    return EVEN[0] + (area - area[0]) / (area[-1] - area[0]) * (2 * ROWS - 1)


def train(images, k=EVEN, columns=range(COLUMNS), navigators=True, delay=0.7, phase=0.5, shift=0, flag="", **options):
    """`shift` moves the field of view along the readout, in pixels, by the receiver's frequency."""
    hybrid = np.fft.fftshift(np.fft.fft(np.fft.ifftshift(images, -1), norm="ortho"), -1)
    receiver = np.exp(-2j * np.pi * shift * (np.diff(k).max() * EVEN + k[ROWS] - k) / (2 * ROWS))
    steps = [(COLUMNS // 2, "PHASECORR_DATA RTFEEDBACK_DATA")] * 3 * navigators + [(y, "") for y in columns]
    lines = []
    for number, (y, kind) in enumerate(steps):
        way = (-1) ** number
        encoding = np.exp(-2j * np.pi * np.outer(EVEN, k + way * delay) / (2 * ROWS) + 0.5j * way * phase)
        data = hybrid[..., y] @ encoding * receiver / (2 * ROWS) ** 0.5 + 0.003 * helpers.noise(
            len(images), 2 * ROWS, seed=number
        )
        flags = f"{flag} {kind} {'REVERSE' if way < 0 else ''}"
        lines.append((data[:, ::way], {"y": y, "flag": flags, **options}))
    return lines


def as_twix(path, lines, ramps):
    times = {"RampupTime": RAMP, "FlattopTime": FLAT, "RampdownTime": RAMP, "DelaySamplesTime": DELAY, "Mode": 2}
    protocol = {f"alRegrid{name}": f"{value} 0 0" for name, value in times.items()}
    protocol["aflRegridADCDuration"] = f"<Precision> 6 \n {DURATION}.0 0.0"
    grid, image = (2 * ROWS, COLUMNS, 1), (ROWS, COLUMNS, 1)
    return write_twix(path, lines, grid, image, trajectory="epi", parameters=protocol if ramps else {})


def as_ismrmrd(path, lines, ramps):
    """As siemens_to_ismrmrd's map for EPI writes it: the encoded space is not oversampled."""
    times = parameters(
        rampUpTime=RAMP, flatTopTime=FLAT, rampDownTime=RAMP, acqDelayTime=DELAY, dwellTime=DURATION / (2 * ROWS)
    )
    description = f"<trajectoryDescription>{times}</trajectoryDescription>" if ramps else ""
    size = (ROWS, COLUMNS, 1)
    return write_ismrmrd(path, lines, size, size, trajectory="epi", voxel=(1, 1, 3), encoding=description)


@pytest.mark.matrix
@pytest.mark.parametrize("write", [as_twix, as_ismrmrd])
@pytest.mark.parametrize("ramps", [False, True])
@pytest.mark.parametrize(("navigators", "phase"), [(False, 0.5), (True, 2.6)])
def test_a_train_gives_the_object(image_of, tmp_path, write, ramps, navigators, phase):
    images = phantom()
    pose = {"rotation": Rotation.identity(), "position": (0, 7, 0)}
    lines = train(images, on_ramps() if ramps else EVEN, navigators=navigators, phase=phase, shift=7, **pose)
    assert relative_error(image_of(write(tmp_path / "a", lines, ramps), "--strict"), truth(images)) < 0.02


@pytest.mark.parametrize("coils", [1, 4])
def test_an_object_that_fills_the_image_keeps_its_navigators(image_of, tmp_path, coils):
    images = phantom(width=3, coils=coils)
    assert relative_error(image_of(as_twix(tmp_path / "a", train(images), False)), truth(images)) < 0.02


def test_each_slice_and_repetition_has_its_own_ghost(image_of, tmp_path):
    images = phantom()
    lines = [
        line for n in range(4) for line in train(images, delay=0.3 * n, phase=n - 1, slice=n % 2, repetition=n // 2)
    ]
    assert relative_error(image_of(as_twix(tmp_path / "a", lines, False)), truth(images).repeat(4, 0)) < 0.02


def test_accelerated_epi(image_of, tool, tmp_path):
    images = phantom()
    reference = train(2 * images, columns=range(8, 28), delay=0.5, flag="PARALLEL_CALIBRATION")
    path = as_twix(tmp_path / "a", reference + train(images, columns=range(0, COLUMNS, 2)), False)
    assert relative_error(image_of(path, "--strict"), truth(images)) < 0.03
    path = as_twix(tmp_path / "a", train(images, columns=range(0, COLUMNS, 2), navigators=False), False)
    assert "without navigators" in tool("check", path)


def test_ramps_from_the_lines_own_trajectory(image_of, tmp_path):
    images, k = phantom(), on_ramps()
    lines = train(images, k, navigators=False)
    for _, options in lines:
        course = k[::-1] if "REVERSE" in options.pop("flag") else k
        options["trajectory"] = np.stack([course / 64, np.full(len(k), options["y"] / 36)], 1)
    assert relative_error(image_of(as_ismrmrd(tmp_path / "a", lines, False)), truth(images)) < 0.02


@pytest.mark.parametrize("labels", [{}, {"NAV": 1}])
def test_pulseq_navigators_need_no_label(image_of, tmp_path, labels):
    images = phantom()
    sequence = Sequence((0.032, 0.036, 0.003), (2 * ROWS, COLUMNS), oversampling=2)
    for _ in range(2):
        sequence.excite()
        for number, y in enumerate([0, 0, 0, *range(-COLUMNS // 2, COLUMNS // 2)]):
            sequence.read(y, backwards=number % 2, **(labels if number < 3 else dict.fromkeys(labels, 0)))
    lines = [(data, {}) for phase in (2.6, 2) for data, _ in train(images, phase=phase)]
    assert relative_error(image_of(sequence.write(tmp_path / "a.dat", lines)), truth(images).repeat(2, 0)) < 0.02


@pytest.mark.parametrize("name", ["pulseq_epi", "pulseq_epi_single_adc", "siemens_epi"])
def test_real_ghosts_are_as_faint_as_a_search_makes_them(real_data, monkeypatch, name):
    kept = []

    def keeping(lines, read):
        kept.extend(read([line for line in lines if line.kind.name == "IMAGE"]))
        return find_phases(lines, read)

    find_phases = epi.find_phases
    monkeypatch.setattr(epi, "find_phases", keeping)
    scan = recon.read(real_data / f"cases/real/{name}.dat", strict=True, measurement=0, content="kspace")
    ours = helpers.rss(scan.kspace)[0]
    body = ndimage.binary_fill_holes(ndimage.binary_closing(ours > 0.2 * np.quantile(ours, 0.99), iterations=3))
    ghost = np.roll(body, body.shape[1] // 2, 1) & ~ndimage.binary_dilation(body, iterations=2)

    halves = np.zeros((2, *scan.kspace.shape[1:]), complex)
    for line in kept:
        halves[int(line.is_reversed), :, :, line.offset[0] + ours.shape[1] // 2] = line.data
    forwards, backwards = helpers.ifft(halves)
    steady = ((np.abs(forwards) ** 2 + np.abs(backwards) ** 2) * ghost).sum()
    varying = 2 * (forwards.conj() * backwards * ghost).sum((0, 2))
    slopes = np.exp(2j * np.pi * np.outer(np.linspace(-8, 8, 3201), np.arange(len(ours))) / len(ours))
    least = steady - np.abs(slopes @ varying).max()
    left = (ours[ghost] ** 2).sum()
    assert (steady + varying.sum().real) > 5 * left
    assert (left / least) ** 0.5 < 1.05
    if name.startswith("pulseq"):
        expected = np.load(real_data / f"cases/real/{name}.expected.npy")
        expected = ndimage.zoom(expected, np.divide(ours.shape, expected.shape), order=1)
        assert shape_error(ours * body, expected * body) < 0.4
