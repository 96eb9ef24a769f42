"""`recon serve` and `recon send`: the images, their place, the traps of the protocol, and bad clients."""

import json
import os
import re
import socket
import struct
import subprocess
import sys
import threading
from contextlib import ExitStack, closing

import helpers
import internals
import ismrmrd
import mrd
import numpy as np
import pytest
import torch
from helpers import line_mask, read, relative_error
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from ismrmrd.serialization import ConfigFile, ConfigText
from mrd import CLOSE, as_bytes, exchange, header, opening, planes, readouts, session
from raw_files import lines_of
from scipy.spatial.transform import Rotation

import recon

SIZE = 32
GRID = (SIZE, SIZE, 1)
COLUMNS = np.flatnonzero(line_mask(SIZE, 2, 12))
HEAD = internals.head(SIZE, 4)[0]
ROTATION, POSITION, VOXEL = Rotation.from_rotvec([0.5, -0.3, 0.2]), np.array([3, 15, -8]), np.array([1, 2, 3])
XML = header(GRID)
ONE_SLICE = readouts(lines_of(HEAD, COLUMNS), last=[-1])


@pytest.fixture(scope="module")
def port():
    with mrd.server("-m", "pretrained", "-m", "quick=zero_filled", "-m", "cg_sense") as running:
        yield running.port


def variant(number):
    return helpers.fft(np.roll(helpers.ifft(HEAD), number, 1) * (1 + 0.1 * number)).astype("c8")


def one_slice():
    return XML, ONE_SLICE


def interleaved_slices():
    lines = [(variant(n)[..., y], {"y": y, "slice": n, "position": 5 * n}) for y in COLUMNS for n in range(3)]
    return header(GRID, limits={"slice": 2}), readouts(lines, last=[-3, -2, -1])


def cine():
    """Each frame has a flag of its own."""
    masks = [np.roll(line_mask(SIZE, 3, 0), t) | line_mask(SIZE, 99, 8) for t in range(4)]
    frames = [lines_of(variant(t), np.flatnonzero(mask), phase=t) for t, mask in enumerate(masks)]
    return header(GRID, limits={"phase": 3}), readouts(sum(frames, []), last=np.cumsum(list(map(len, frames))) - 1)


def echoes():
    lines = [(variant(0)[..., y] * 0.7**e, {"y": y, "contrast": e}) for y in COLUMNS for e in range(4)]
    times = f"<sequenceParameters>{''.join(f'<TE>{5 + 10 * e}</TE>' for e in range(4))}</sequenceParameters>"
    return header(GRID, limits={"contrast": 3}, others=times), readouts(lines, last=[-4, -3, -2, -1])


def radial():
    trajectory = recon.masks.draw_trajectory("golden_angle", GRID[:2], 1.5)
    samples = recon.physics.nufft(torch.tensor(helpers.ifft(HEAD).astype("c8")), torch.from_numpy(trajectory)).numpy()
    lines = [(samples[:, n], {"y": n, "trajectory": each / SIZE}) for n, each in enumerate(trajectory)]
    return header((2 * SIZE, len(lines), 1), GRID, trajectory="radial"), readouts(lines, last=[-1])


def repetitions_with_a_separate_reference():
    lines = lines_of(HEAD, range(10, 22), flag="PARALLEL_CALIBRATION")
    lines += [line for n in range(3) for line in lines_of(variant(0) * (1 + n), range(0, SIZE, 2), repetition=n)]
    return header(GRID, limits={"repetition": 2}), readouts(lines, last=[27, 43, 59])


def repetitions_that_take_turns():
    lines = [line for n in range(2) for line in lines_of(HEAD, range(n, SIZE, 2), repetition=n)]
    return header(GRID, limits={"repetition": 1}), readouts(lines, last=[15, 31])


SCANS = [one_slice, interleaved_slices, cine, echoes, radial]
SCANS += [repetitions_with_a_separate_reference, repetitions_that_take_turns]


@pytest.mark.parametrize("scan", SCANS)
def test_a_client_gets_the_images_of_the_command(scan, port, image_of, tmp_path):
    xml, acquisitions = scan()
    expected = image_of(mrd.save(tmp_path / "a.h5", xml, acquisitions), "--device", "cpu").reshape(-1, SIZE, SIZE)
    answer = session(port, xml, acquisitions)
    assert "ERROR" not in answer.text
    assert relative_error(planes(answer.images), expected) < 1e-4
    assert [image.image_index for image in answer.images] == list(range(1, len(expected) + 1))
    assert len({(x.slice, x.phase, x.contrast, x.repetition) for x in answer.images}) == len(expected)


def volume(marker=(5, 13, 3), shape=(16, 20, 8)):
    images = helpers.ifft(helpers.kspace(shape[2], 3, *shape[:2], scale=1)).transpose(1, 2, 3, 0)
    images[(slice(None), *marker)] *= 9
    kspace = recon.physics.fftc(images.astype("c8"), (1, 2, 3))
    pose = {"rotation": ROTATION, "position": POSITION}
    return header(shape), readouts([x for z in range(shape[2]) for x in lines_of(kspace[..., z], z=z, **pose)])


def test_a_volume_comes_as_one_image(port, image_of, tmp_path):
    xml, acquisitions = volume()
    acquisitions = [
        x for x in acquisitions if x.idx.kspace_encode_step_1 % 2 == 0 or 4 < x.idx.kspace_encode_step_1 < 15
    ]
    (image,) = session(port, xml, acquisitions).images
    assert relative_error(image.data[0].T, image_of(mrd.save(tmp_path / "a.h5", xml, acquisitions))) < 1e-4


@pytest.mark.parametrize(("marker", "shape"), [((5, 13, 3), (16, 20, 8)), ((11, 6, 0), (17, 21, 1))])
def test_a_marker_lands_at_its_place_in_the_patient(marker, shape, port):
    """Each axis of an image runs against its direction of encoding, as the scanner's own images show."""
    phase, readout, normal = ROTATION.as_matrix().T
    expected = POSITION - ((np.array(marker) - np.array(shape) // 2) * VOXEL) @ [readout, phase, normal]
    (image,) = session(port, *volume(marker, shape), config="quick").images
    assert mrd.place_of_brightest(image) == pytest.approx(expected, abs=1e-3)
    assert np.array(image.position) == pytest.approx(POSITION, abs=1e-3)
    assert np.array(image.meta["ImageRowDir"], float) == pytest.approx(np.array(image.read_dir), abs=1e-5)
    assert image.meta["Keep_image_geometry"] == "1"
    assert float(image.meta["WindowWidth"]) == pytest.approx(np.quantile(image.data, 0.999))


@pytest.mark.slow
@pytest.mark.parametrize("options", ["-a 2 -w 16 -C", "-a 1 -r 2"])
def test_a_file_of_ismrmrd_tools(options, port, image_of, tool, tmp_path):
    helpers.oracle("ismrmrd_generate_cartesian_shepp_logan", "-m", "64", "-c", "4", *options.split(), cwd=tmp_path)
    with closing(ismrmrd.Dataset(tmp_path / "testdata.h5", create_if_needed=False)) as file:
        xml, acquisitions = (
            file.read_xml_header(),
            list(map(file.read_acquisition, range(file.number_of_acquisitions()))),
        )
    expected = image_of("testdata.h5")
    assert relative_error(planes(session(port, xml, acquisitions).images), expected) < 1e-4
    assert "2 images in 1 series" in tool("send", "testdata.h5", "--port", port)
    assert relative_error(read("testdata_images.h5", "dataset/image_1/data")[:, 0, 0].swapaxes(1, 2), expected) < 1e-4


@pytest.mark.parametrize("has_flags", [True, False])
def test_a_slice_comes_back_before_the_next_is_sent(has_flags, port):
    """Without flags, only the header's count of lines can tell."""
    with mrd.connected(port) as (peer, answers):
        peer.sendall(opening(header(GRID, limits={"slice": 1}), "quick"))
        for number in range(2):
            lines = lines_of(HEAD, COLUMNS if has_flags else None, slice=number)
            peer.sendall(as_bytes(*readouts(lines, last=[-1] * has_flags)))
            assert next(each for each in answers if isinstance(each, ismrmrd.Image)).slice == number
        peer.sendall(CLOSE)
        assert list(answers) == []


def test_the_closing_message_flushes_what_no_flag_ended(port):
    flagged, bare = (session(port, XML, readouts(lines_of(HEAD, COLUMNS), last), "quick") for last in ([-1], []))
    assert np.array_equal(planes(bare.images), planes(flagged.images))


def test_after_a_flag_that_came_too_early_the_image_is_sent_again(port):
    answer = session(port, XML, readouts(lines_of(HEAD, COLUMNS), last=[14, -1]), "quick")
    assert "discard the first" in answer.text
    assert np.array_equal(planes(answer.images)[1:], planes(session(port, XML, ONE_SLICE, "quick").images))


def test_an_average_that_the_header_does_not_state_is_no_silent_twin(port):
    answer = session(port, XML, readouts(lines_of(HEAD) + lines_of(3 * HEAD, average=1)), "quick")
    assert "discard the first" in answer.text
    assert relative_error(answer.images[-1].data, 2 * answer.images[0].data) < 1e-5


def text_message(kind, text):
    return struct.pack("<HI", kind, len(text)) + text


def test_texts_end_at_their_first_nul(port):
    start = text_message(2, b"quick\0rest") + text_message(3, XML.encode() + b"\0") + text_message(5, b"hello\0")
    assert "by quick" in exchange(port, start, *ONE_SLICE, CLOSE).text


@pytest.mark.parametrize(
    ("parameters", "model"),
    [({"config": "quick", "customconfig": ""}, "quick"), ({"config": "quick", "customconfig": "cg_sense"}, "cg_sense")],
)
def test_the_parameters_of_fire_choose_the_model_and_get_integers(parameters, model, port):
    answer = exchange(port, opening(XML, "openrecon"), json.dumps({"parameters": parameters}), *ONE_SLICE, CLOSE)
    (image,) = answer.images
    assert (image.data.dtype, image.data.max()) == (np.int16, 4095)
    expected = planes(session(port, XML, ONE_SLICE, model).images)
    assert relative_error(planes([image]) * float(image.meta["RescaleSlope"]), expected) < 1e-3


@pytest.mark.parametrize("name", ["l1_wavelet", "os.system", "../best.pyth", "other"])
def test_a_client_picks_only_among_the_named_models(name, port):
    answer = session(port, XML, ONE_SLICE, name)
    assert answer.images == []
    assert (
        answer.text == "ERROR    the configuration names no model of this server, which has pretrained, quick, cg_sense"
    )


@pytest.mark.parametrize("start", [b"", as_bytes(ConfigFile("default")), as_bytes(ConfigText("<gadgetron/>"))])
def test_a_connection_without_a_header_is_closed_in_peace(start, port):
    assert vars(exchange(port, start, CLOSE)) == {"images": [], "text": ""}


def test_a_query_gets_an_answer(port):
    with socket.create_connection(("127.0.0.1", port)) as peer, peer.makefile("rb") as incoming:
        peer.sendall(struct.pack("<H3Q", 6, 0, 42, 4) + b"what" + CLOSE)
        assert incoming.read() == struct.pack("<HQQ", 7, 42, 0) + CLOSE


def test_waveforms_and_short_reads_change_nothing(port):
    waveform = ismrmrd.Waveform.from_array(np.ones((2, 5), np.uint32))
    content = as_bytes(opening(XML, "quick"), waveform, *ONE_SLICE, CLOSE)
    with mrd.connected(port) as (peer, answers):
        peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for start in range(0, len(content), 7):
            peer.sendall(content[start : start + 7])
        assert len(mrd.sorted_out(answers).images) == 1


@pytest.mark.slow
def test_a_client_that_sends_all_before_it_listens_is_not_deadlocked(port):
    lines = lines_of(helpers.kspace(1, 1, 1024, 128)[0])
    acquisitions = readouts([(data, {**options, "slice": n}) for n in range(40) for data, options in lines])
    assert len(session(port, header((1024, 128, 1), limits={"slice": 39}), acquisitions, "quick").images) == 40


def compressed():
    (readout,) = readouts(lines_of(HEAD, [0]))
    readout.set_flag(53)
    return readout


def huge():
    head = ismrmrd.AcquisitionHeader(number_of_samples=65535, active_channels=65535)
    return struct.pack("<H", 1008) + bytes(head)


PULSEQ = "<patientPosition>HFS</patientPosition><protocolName>pulseq</protocolName>"
BAD = {
    "compressed": [opening(XML), compressed()],
    "unknown kind 77": [opening(XML), struct.pack("<H", 77)],
    "a message of its stream is past the limit": [opening(XML), huge()],
    "XML header is past the limit": [struct.pack("<HI", 3, 2**31)],
    "past the limit of 1,048,576": [struct.pack("<HI", 5, 2**31)],
    "well-formed XML": [text_message(3, b'<!DOCTYPE a [<!ENTITY b "SECRET">]><a>&b;</a>')],
    "before the XML header": [ONE_SLICE[0]],
    "already reconstructed": [opening(XML), ismrmrd.Image.from_array(np.ones((4, 4), np.float32)), CLOSE],
    "declares an array": [opening(header((60000, 60000, 1))), *ONE_SLICE, CLOSE],
    "NaN": [opening(XML), *readouts(lines_of(HEAD * np.nan)), CLOSE],
    "Pulseq": [
        opening(header(GRID, others=f"<measurementInformation>{PULSEQ}</measurementInformation>")),
        *ONE_SLICE,
        CLOSE,
    ],
}


@pytest.mark.parametrize("cause", BAD)
def test_a_bad_stream_is_told_its_fault_and_costs_only_its_own_connection(cause, port):
    with mrd.connected(port) as (other, its_answers):
        other.sendall(opening(XML, "quick"))
        answer = exchange(port, *BAD[cause])
        other.sendall(as_bytes(*ONE_SLICE, CLOSE))
        assert len(mrd.sorted_out(its_answers).images) == 1
    assert re.match(f"ERROR    .*{cause}", answer.text)
    assert answer.images == []


@settings(suppress_health_check=list(HealthCheck))
@given(st.data())
def test_a_stream_that_is_cut_or_garbled_gets_a_closing_message(port, data):
    content = bytearray(as_bytes(opening(XML, "quick"), *ONE_SLICE, CLOSE))
    for _ in range(3):
        content[data.draw(st.integers(0, 5000))] = data.draw(st.integers(0, 255))
    with mrd.connected(port) as (peer, answers):
        peer.sendall(content[: len(content) - data.draw(st.sampled_from([0, 0, 1, 2, 999]))])
        peer.shutdown(socket.SHUT_WR)
        assert "could not be reconstructed" not in mrd.sorted_out(answers).text


def test_a_slice_that_is_refused_does_not_stop_the_others(port):
    lines = lines_of(HEAD * np.nan) + lines_of(HEAD, slice=1)
    answer = session(port, header(GRID, limits={"slice": 1}), readouts(lines), "quick")
    assert [image.slice for image in answer.images] == [1]
    assert "ERROR    slice 0" in answer.text


def test_a_warning_comes_as_text(port):
    answer = session(port, XML, readouts(lines_of(HEAD[:2], np.flatnonzero(line_mask(SIZE, 16, 4)))))
    assert "WARNING  slice 0: its expected PSNR" in answer.text


def about_measurement(name, depends_on=""):
    dependency = "<measurementDependency><dependencyType>Noise</dependencyType><measurementID>{}</measurementID>"
    dependency = dependency.format(depends_on) + "</measurementDependency>" if depends_on else ""
    inner = f"<measurementID>{name}</measurementID><patientPosition>HFS</patientPosition>{dependency}"
    return header(GRID, others=f"<measurementInformation>{inner}</measurementInformation>")


@pytest.mark.slow
def test_the_noise_scan_of_an_earlier_session_whitens(image_of, tmp_path):
    noise = readouts([(helpers.noise(4, 200) * [[1], [2], [3], [4]], {"flag": "NOISE_MEASUREMENT"})])
    expected = image_of(mrd.save(tmp_path / "a.h5", XML, noise + ONE_SLICE), "-m", "zero_filled", "--whiten")
    with mrd.server("-m", "zero_filled", "--whiten") as running:
        assert session(running.port, about_measurement("17"), noise).text == ""
        answer = session(running.port, about_measurement("18", depends_on="17"), ONE_SLICE, "a scanner")
        assert "no noise scan" in session(running.port, about_measurement("19", depends_on="1"), ONE_SLICE).text
    assert relative_error(planes(answer.images), expected) < 1e-5


@pytest.mark.slow
def test_further_series():
    with mrd.server("--also", "error", "--also", "snr", "--replicas", 2, "--map", "t2star") as running:
        images = session(running.port, *echoes()).images
        assert "there is no T2starmap" in session(running.port, XML, ONE_SLICE).text
    assert [image.image_series_index for image in images] == [1] * 4 + [2] * 4 + [3] * 4 + [4]
    assert images[-1].meta["DataRole"] == "Quantitative"
    assert images[-1].meta["SequenceDescriptionAdditional"].endswith("T2starmap")
    assert np.median(images[-1].data[images[-1].data > 0]) == pytest.approx(-0.01 / np.log(0.7), rel=0.05)


@pytest.mark.slow
def test_the_limits_the_log_and_the_folder(tmp_path):
    words = ["-m", "zero_filled", "--max-connections", 2, "--idle-seconds", 3, "--max-gib", 1e-4]
    with mrd.server(*words, cwd=tmp_path) as running, ExitStack() as stack:
        idle = [stack.enter_context(mrd.connected(running.port)) for _ in range(2)]
        assert "limit of 2 connections" in session(running.port, XML, ONE_SLICE).text
        for _, answers in idle:
            assert "no whole message came for 3 s" in mrd.sorted_out(answers).text
        assert "past the server's limit" in session(running.port, XML, readouts(lines_of(HEAD, COLUMNS) * 9)).text
        with mrd.connected(running.port) as (vanishing, _):
            vanishing.sendall(as_bytes(opening(XML, "SECRET.py"), *ONE_SLICE))
        answer = session(running.port, XML, ONE_SLICE)
    assert len(answer.images) == 1
    assert "SECRET" not in running.log + answer.text + answer.images[0].attribute_string
    assert "on 127.0.0.1:" in running.log
    assert "authentication" not in running.log
    assert running.process.returncode == 0
    assert list(tmp_path.iterdir()) == []


def test_another_address_gets_a_plain_warning(tool, monkeypatch):
    """It never listens there."""

    class Listener(ExitStack):
        def getsockname(self):
            return "0.0.0.0", 9002

    monkeypatch.setattr(socket, "create_server", lambda *_, **__: Listener())
    monkeypatch.setattr("signal.signal", lambda *_: None)
    monkeypatch.setattr("recon.commands.serve.serve", lambda *_: None)
    assert "has no authentication" in tool("serve", "-m", "zero_filled", "--address", "0.0.0.0")


def test_named_pipes(tool, tmp_path):
    found = []

    def client():
        with open(tmp_path / "out", "rb") as incoming:
            (tmp_path / "in").write_bytes(as_bytes(opening(XML), *ONE_SLICE, CLOSE))
            found.extend(mrd.sorted_out(ismrmrd.ProtocolDeserializer(incoming).deserialize()).images)

    for name in ("in", "out"):
        os.mkfifo(tmp_path / name)
    thread = threading.Thread(target=client)
    thread.start()
    tool("serve", "-m", "zero_filled", "--input", "in", "--output", "out")
    thread.join()
    assert relative_error(planes(found), helpers.rss(HEAD[None] * line_mask(SIZE, 2, 12))) < 1e-5


@pytest.mark.slow
def test_the_standard_streams_carry_nothing_else():
    command = [sys.executable, "-m", "recon", "serve", "--input", "-", "--output", "-"]
    done = subprocess.run(command, input=as_bytes(opening(XML), *ONE_SLICE, CLOSE), capture_output=True, check=True)
    assert done.stdout.startswith(b"\x05\x00")
    assert done.stdout.endswith(CLOSE)


def test_mistakes_on_the_command_line(tool, port, tmp_path):
    path = mrd.save(tmp_path / "a.h5", XML, ONE_SLICE)
    assert "is never replaced" in tool("serve", "--input", path, "--output", path, fails=True)
    assert "both" in tool("serve", "--input", path, fails=True)
    assert "cannot listen" in tool("serve", "--port", port, fails=True)
    assert "two models are called" in tool("serve", "-m", "tv", "-m", "tv", fails=True)
    assert "names no model" in tool("send", path, "--port", port, "-m", "tv", fails=True)
    assert "`recon serve` starts one" in tool("send", path, "--port", helpers.free_port(), fails=True)
    assert "is never replaced" in tool("send", path, "-o", path, fails=True)
    assert "takes ISMRMRD" in tool("send", helpers.write_scan(tmp_path / "b.h5"), fails=True)
