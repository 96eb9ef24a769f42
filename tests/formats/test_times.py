"""Echo times, inversion times, flip angles and the repetition time, from each raw format to each output."""

import json

import h5py
import helpers
import numpy as np
import pydicom
import pypulseq as pp
import pytest
from helpers import kspace, oracle, relative_error
from raw_files import lines_of, write_ismrmrd, write_twix
from sequences import FOV, SYSTEM, Sequence, recorded

import recon

GRID = (24, 32, 1)
DATA = kspace(2)
TWO_ECHOES = lines_of(DATA[0], contrast=0) + lines_of(DATA[1], contrast=1)
IN_ISMRMRD = "<sequenceParameters><TR>30</TR><TE>4</TE><TE>9.5</TE><TI>900</TI><flipAngle_deg>15</flipAngle_deg></sequenceParameters>"  # noqa: E501
IN_TWIX = {"alTR[0]": 30000, "alTE[0]": 4000, "alTE[1]": 9500, "alTE[2]": 20000, "alTI[0]": 900000}
IN_TWIX |= {"adFlipAngleDegree[0]": 15, "sPrepPulses.ucInversion": 2}
TIMES = ((0.004, 0.0095), (0.9, 0.9), (15, 15), 0.03)


def times_of(scan):
    return scan.echo_times, scan.inversion_times, scan.flip_angles, scan.repetition_time


@pytest.fixture(params=["ismrmrd", "twix"])
def path(request, tmp_path):
    if request.param == "twix":
        return write_twix(tmp_path / "a.dat", TWO_ECHOES, GRID, GRID, fields=IN_TWIX)
    return write_ismrmrd(tmp_path / "a.h5", TWO_ECHOES, GRID, GRID, others=IN_ISMRMRD)


def test_a_scan_tells_them(path):
    assert times_of(recon.read(path)) == TIMES


def test_they_survive_prepare(path, tool):
    tool("prepare", "rewrite", path, "once")
    tool("prepare", "rewrite", "once", "twice")
    assert times_of(recon.read("twice/a.h5")) == TIMES


def test_they_reach_every_output(path, tool, tmp_path):
    tool("reconstruct", path, "-m", "zero_filled", "-o", "out", "-f", "h5", "-f", "nii.gz", "-f", "dcm")
    with h5py.File("out/a.h5") as file:
        assert tuple(file.attrs["echo_times"]) == TIMES[0]
    sidecar = json.loads((tmp_path / "out/a.json").read_text())
    assert [sidecar[key] for key in ("EchoTime", "InversionTime", "FlipAngle")] == [[0.004, 0.0095], 0.9, 15]
    images = map(pydicom.dcmread, sorted(tmp_path.glob("out/a_dicom/*")))
    found = [(each.EchoTime, each.InversionTime, each.FlipAngle, each.RepetitionTime) for each in images]
    assert found == [(4, 900, 15, 30), (9.5, 900, 15, 30)]


def test_dcm2niix_reads_the_same_times(tool, tmp_path):
    path = write_ismrmrd(tmp_path / "a.h5", TWO_ECHOES, GRID, GRID, others=IN_ISMRMRD)
    with h5py.File(path, "a") as file:
        table = file["dataset/data"][()]
        table["head"]["read_dir"], table["head"]["phase_dir"], table["head"]["slice_dir"] = np.eye(3)
        file["dataset/data"][...] = table
    tool("reconstruct", path, "-m", "zero_filled", "-o", "a.dcm")
    oracle("dcm2niix", "-o", ".", "a.dcm", cwd=tmp_path)
    assert sorted(json.loads(each.read_text())["EchoTime"] for each in tmp_path.glob("*.json")) == [0.004, 0.0095]


def test_a_file_that_tells_none_claims_none(tmp_path):
    assert times_of(recon.read(write_ismrmrd(tmp_path / "a.h5", TWO_ECHOES, GRID, GRID))) == ((), (), (), None)


def test_an_inversion_time_in_the_protocol_counts_only_with_an_inversion(tmp_path):
    path = write_twix(tmp_path / "a.dat", TWO_ECHOES, GRID, GRID, fields=IN_TWIX | {"sPrepPulses.ucInversion": 4})
    assert recon.read(path).inversion_times == ()


def test_pulseq_tells_what_it_plays(tmp_path):
    sequence = Sequence(FOV, (24, 32))
    sequence.seq.add_block(pp.make_block_pulse(np.pi, duration=1e-3, use="inversion", system=SYSTEM))
    for y in sorted(range(-16, 16), key=abs):
        sequence.excite()
        sequence.read(y)
        sequence.read(y, backwards=True)
    scan = recon.read(sequence.write(tmp_path / "a.dat", recorded(sequence, helpers.ifft(DATA[0]))))
    k, _, excitations, _, times = sequence.seq.calculate_kspace()
    centres = times[np.linalg.norm(k[:, :48], axis=0).reshape(2, 24).argmin(1) + [0, 24]]
    assert scan.echo_times == pytest.approx(centres - excitations[0], abs=1e-6)
    assert scan.repetition_time == pytest.approx(excitations[1] - excitations[0], abs=1e-6)
    assert scan.flip_angles == pytest.approx([np.degrees(0.2)] * 2, abs=0.1)
    assert scan.inversion_times == pytest.approx([excitations[0] - 5e-4] * 2, abs=1e-6)


def test_a_real_scan_tells_what_twixtools_reads(real_data):
    import twixtools

    path = real_data / "foreign/phantom_2ch_gre.dat"
    protocol = twixtools.read_twix(str(path), parse_data=False, verbose=False)[-1]["hdr"]["MeasYaps"]
    expected = (protocol["alTE"][0] / 1e6,), (), (protocol["adFlipAngleDegree"][0],), protocol["alTR"][0] / 1e6
    assert times_of(recon.read(path)) == expected


@pytest.mark.matrix
@pytest.mark.parametrize("coils", [1, 3])
@pytest.mark.parametrize("step", [1, 2])
def test_prepare_takes_frames(tool, tmp_path, coils, step):
    frames = kspace(4, coils, rows=48)
    acquired = [[y for y in range(32) if (y + time) % step == 0 or 12 <= y < 20] for time in range(4)]
    lines = [line for time in range(4) for line in lines_of(frames[time], acquired[time], phase=time)]
    path = write_ismrmrd(tmp_path / "a.h5", lines, (48, 32, 1), GRID, others=IN_ISMRMRD)
    tool("prepare", "rewrite", path, "out", "--espirit", 1)
    raw, prepared = recon.read(path), recon.read("out/a.h5")
    assert prepared.shape == (1, coils, 4, 24, 32)
    assert times_of(prepared) == times_of(raw)
    assert np.array_equal(prepared.mask, raw.mask[..., :24, :])
    assert (prepared.target is None) == (step > 1)
    assert relative_error(*(recon.reconstruct(x, recon.load_model("zero_filled")) for x in (prepared, raw))) < 1e-5
    assert recon.reconstruct(prepared, recon.load_model("cg_sense")).shape == (1, 4, 24, 32)
