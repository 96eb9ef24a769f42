"""Which frames, echoes and repetitions a model gets at once, and that each image returns to its place."""

import helpers
import numpy as np
import pytest
import torch
from helpers import RIM, relative_error
from hypothesis import given
from hypothesis import strategies as st
from moving_scans import ECHO_TIMES, beating, decaying, scanned, write_stacks
from PIL import Image

import recon


class Watching(torch.nn.Module):
    def __init__(self, **needs):
        super().__init__()
        self.needs = recon.models.Needs(input="kspace", **needs)
        self.seen = []

    def forward(self, y):
        self.seen.append(y)
        return recon.Estimate((y.coil_images,))

    @property
    def frames(self):
        return [y.kspace.shape[2] for y in self.seen]


def two_slices():
    return np.concatenate([scanned(decaying()), 3 * scanned(beating(4))])


@pytest.mark.parametrize(
    ("counter", "needs", "joint", "frames"),
    [
        ("contrast", {"series": True}, "auto", 4),
        ("contrast", {"series": True}, "none", 1),
        ("contrast", {}, "auto", 1),
        ("contrast", {}, "echoes", 4),
        ("repetition", {"series": True}, "auto", 1),
        ("repetition", {"series": True}, "repetitions", 4),
    ],
)
def test_stacks_come_as_frames_and_return_to_their_places(tmp_path, counter, needs, joint, frames):
    scan = recon.read(write_stacks(tmp_path / "a.h5", two_slices(), counter))
    model = Watching(**needs)
    together = recon.reconstruct(scan, model, joint=joint, complex=True)
    assert set(model.frames) == {frames}
    assert relative_error(together, recon.reconstruct(scan, Watching(), complex=True)) < 1e-5


def test_a_model_knows_the_echo_times(tmp_path):
    model = Watching(series=True)
    recon.reconstruct(recon.read(write_stacks(tmp_path / "a.h5", two_slices())), model)
    assert model.seen[0].echo_times.flatten().numpy() == pytest.approx(ECHO_TIMES)


@given(frames=st.integers(2, 40), window=st.integers(2, 17))
def test_windows_cover_every_frame_and_stay_within_their_size(frames, window):
    data = helpers.kspace(frames, 2, 8, 8).swapaxes(0, 1)[None]
    model = Watching(window=window)
    assert relative_error(recon.reconstruct(data, model, content="kspace"), helpers.rss(data)) < 1e-5
    assert max(model.frames) <= window


@pytest.mark.slow
def test_a_long_cine_is_streamed_and_shows_no_seam(tmp_path, image_of, monkeypatch):
    truth = beating(50)
    data = scanned(truth)
    path = helpers.write_cfl(tmp_path / "a.cfl", np.expand_dims(data[0].transpose(2, 3, 0, 1), (2, *range(4, 10))))
    monkeypatch.setattr("recon.structures.volume.WINDOW_SAMPLES", 1)
    streamed = image_of(path)[0]
    assert relative_error(streamed, recon.reconstruct(data, recon.load_model("pretrained"))[0]) < 1e-3
    errors = np.sqrt(np.square(streamed - truth).mean((1, 2)))[1:-1]
    assert errors.max() < 1.6 * np.median(errors)


def test_echoes_together_give_a_better_map(tmp_path):
    scan = recon.read(write_stacks(tmp_path / "a.h5", scanned(decaying())))
    together, apart = (recon.reconstruct(scan, recon.load_model("pretrained"), joint=j) for j in ("auto", "none"))
    assert relative_error(together, abs(decaying())) < 0.7 * relative_error(apart, abs(decaying()))


def test_any_network_trains_on_echoes_together_under_the_masks_that_others_get(tmp_path, run):
    path = write_stacks(tmp_path / "a.h5", scanned(decaying(), sampling=True))
    data = [f"DATA.{split}={path}" for split in ("TRAIN", "VAL", "TEST")]
    words = [*data, helpers.OVERLAP, "MASK.TYPE=kt_uniform", "MASK.CENTER_FRACTIONS=0.15", "SOLVER.MAX_EPOCH=1"]
    out = run(*words, *RIM, "INPUT.JOINT=echoes", "VAL.BEST_METRIC=loss")
    assert "Training on 1 slices" in (out / "stdout.log").read_text()
    model = recon.load_model(out / "checkpoints/best.pyth")
    seen = []
    model.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0].kspace.shape[2]))
    assert recon.reconstruct(recon.read(path), model).shape == (4, 32, 32)
    assert seen == [4]

    joint, apart = (run(*words, *helpers.ZERO_FILLED, f"INPUT.JOINT={j}", out=j) for j in ("echoes", "auto"))
    assert helpers.scores(joint)["mean"] == pytest.approx(helpers.scores(apart)["mean"], rel=1e-5)


def test_a_cine_gets_a_movie_and_a_slice_none(tmp_path, tool):
    data = scanned(beating(6), sampling=True)
    write_stacks(tmp_path / "cine.h5", data, "phase")
    helpers.write(tmp_path / "still.h5", kspace=data[:, :, 0])
    assert "cine.gif" in tool("reconstruct", "cine.h5", "still.h5", "-o", "out")
    assert not (tmp_path / "out/still.gif").exists()
    with Image.open(tmp_path / "out/cine.gif") as movie:
        assert movie.n_frames == 6
        movie.seek(3)
        assert np.corrcoef(np.ravel(movie.convert("L")), beating(6)[3].ravel())[0, 1] > 0.999
