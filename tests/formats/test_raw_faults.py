"""Raw files whose counters, flags or gains would give a wrong image."""

import helpers
import numpy as np
import pytest
from helpers import ZERO_FILLED, kspace, relative_error, rss, shape_error
from raw_files import lines_of, write_ismrmrd, write_twix
from scipy.spatial.transform import Rotation

import recon

SIZE = (24, 32, 1)
DATA = kspace(2)
PLAIN = ["-m", "zero_filled", "--strict"]


@pytest.fixture(params=[write_ismrmrd, write_twix])
def write(request, tmp_path):
    return lambda lines, **options: request.param(tmp_path / "scan.dat", lines, SIZE, SIZE, **options)


def in_turn(*passes):
    return [line for lines in zip(*passes, strict=True) for line in lines]


def test_averages_that_agree_are_averaged(write):
    scan = recon.read(write(lines_of(DATA[0]) + lines_of(1.3j**0.2 * DATA[0], average=1)))
    assert (scan.stacks, scan.mended) == (1, ())


def test_averages_that_cancel_are_kept_apart(write, image_of):
    path = write(lines_of(DATA[0]) + lines_of(-DATA[1], average=1))
    assert "disagree" in recon.read(path).mended[0]
    assert relative_error(image_of(path, *PLAIN), rss(DATA)) < 1e-5
    assert len(image_of(path, "--repeats", "average")) == 1


def test_a_few_repeats_that_disagree_are_refused(write, tool, image_of, run):
    path = write(lines_of(-3 * DATA[1], [16]) + lines_of(DATA[0]))
    assert "--repeats" in tool("check", path, fails=True)
    assert relative_error(image_of(path, *PLAIN, "--repeats", "last"), rss(DATA[:1])) < 1e-5
    assert helpers.scores(run(*ZERO_FILLED, "DATA.TEST", path, "DATA.REPEATS=first"))["volumes"]


@pytest.mark.parametrize("counters", [{}, {"contrast": 1}], ids=["another pass", "another echo"])
def test_readouts_without_phase_encoding_are_left_out(write, image_of, counters):
    navigators = [(DATA[0, :, :, 16] * 1j ** (y / 9), {"y": y, **counters}) for y in range(32)]
    assert relative_error(image_of(write(in_turn(lines_of(DATA[0]), navigators)), *PLAIN), rss(DATA[:1])) < 1e-5


def test_the_header_tells_echoes_that_the_counter_does_not(tmp_path, image_of):
    lines = lines_of(DATA[0]) + lines_of(0.6 * DATA[1])
    twix = write_twix(tmp_path / "a.dat", lines, SIZE, SIZE, fields={"lContrasts": 2, "alTE[0]": 2000, "alTE[1]": 5000})
    limits = "<encodingLimits><contrast><maximum>1</maximum></contrast></encodingLimits>"
    for path in (twix, write_ismrmrd(tmp_path / "a.h5", lines, SIZE, SIZE, encoding=limits)):
        assert relative_error(image_of(path, *PLAIN), rss(DATA) * np.array([1, 0.6])[:, None, None]) < 1e-5
    assert recon.read(twix).echo_times == (0.002, 0.005)


def test_frames_that_short_beats_left_without_lines_are_filled(write, image_of):
    kept = [range(32)] * 4 + [[*range(12), *range(20, 32)], range(8)]
    path = write([line for frame, columns in enumerate(kept) for line in lines_of(DATA[0], columns, phase=frame)])
    assert "frames 4, 5" in recon.read(path).mended[0]
    assert relative_error(image_of(path, *PLAIN), np.tile(rss(DATA[:1]), (1, 6, 1, 1))) < 1e-5


def test_frames_that_are_undersampled_on_purpose_are_not(write):
    lines = [line for frame in range(6) for line in lines_of(DATA[0], range(frame % 3, 32, 3), phase=frame)]
    assert recon.read(write(lines)).mended == ()
    after_a_full_one = [
        line for frame in range(4) for line in lines_of(DATA[0], range(0, 32, 2 if frame else 1), phase=frame)
    ]
    assert recon.read(write(after_a_full_one)).mended == ()


FACTORS = np.array([4 + 1j, 3.5 - 2j, -4])
ELEMENTS = "".join(f'{{ {{ "H{n}" }} {{ 91.6 }} {{ {x.real} }} {{ {x.imag or ""} }} }} ' for n, x in enumerate(FACTORS))


@pytest.mark.parametrize(
    "header",
    [
        {
            "fields": {
                f"axRawDataCorrectionFactor[0][{n}].d{part}": value
                for n, x in enumerate(FACTORS)
                for part, value in (("Re", x.real), ("Im", x.imag))
                if value
            }
        },
        {"parameters": {"dRawDataCorrectionFactorIm": f"<Precision> 16 }} }} }} {{ {ELEMENTS}"}},
    ],
    ids=["VB", "VD"],
)
@pytest.mark.parametrize("divisors", [FACTORS, np.ones(3)], ids=["weak", "corrected by the scanner"])
def test_lines_of_a_lower_gain_are_corrected(tmp_path, image_of, header, divisors):
    weak = lines_of(DATA[0] / divisors[:, None, None], range(12, 21), flag="SURFACECOILCORRECTIONSCAN_DATA")
    lines = lines_of(DATA[0], [*range(12), *range(21, 32)]) + weak
    assert (
        relative_error(image_of(write_twix(tmp_path / "a.dat", lines, SIZE, SIZE, **header), *PLAIN), rss(DATA[:1]))
        < 1e-5
    )


@pytest.mark.parametrize(("vendor", "is_placed"), [("SIEMENS", True), ("Siemens Healthineers", True), ("GE", False)])
def test_only_a_known_maker_has_a_place_in_the_patient(tmp_path, vendor, is_placed):
    system = f"<acquisitionSystemInformation><systemVendor>{vendor}</systemVendor></acquisitionSystemInformation>"
    path = write_ismrmrd(tmp_path / "a.h5", lines_of(DATA[0], rotation=Rotation.identity()), SIZE, SIZE, others=system)
    assert (recon.read(path).affine is not None) == is_placed
    assert recon.read(path).voxel_size == (3, 1, 2)


@pytest.mark.parametrize("order", [range(32), sorted(range(32), key=lambda y: abs(y - 16))], ids=["linear", "centric"])
def test_straight_lines_of_an_unnamed_trajectory(tmp_path, image_of, order):
    """A simulator's counter only counts them."""
    points = [np.stack([np.arange(24) - 12, np.full(24, y - 16)], 1) for y in order]
    lines = [(DATA[0, :, :, y], {"y": number, "trajectory": points[number]}) for number, y in enumerate(order)]
    path = write_ismrmrd(tmp_path / "a.h5", lines, SIZE, SIZE, trajectory="other")
    assert shape_error(image_of(path, *PLAIN), rss(DATA[:1])) < 0.05
