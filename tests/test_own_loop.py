"""For a loop of the user's own: the data set, and the axes of BART and SigPy."""

import helpers
import numpy as np
import pytest
import torch
from helpers import fft, ifft, noise, relative_error, write_scan
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.data import DataLoader

import recon
from recon import ReconError
from recon.formats.bart import read_array
from recon.interop import from_bart, from_sigpy, to_bart, to_sigpy


def test_a_plain_loop_learns(tmp_path, monkeypatch, device):
    monkeypatch.chdir(tmp_path)
    write_scan(tmp_path / "a.h5", helpers.kspace(4), size=(20, 20))
    torch.manual_seed(0)
    model = recon.load_model("rim", steps=2, hidden_channels=8).to(device).train()
    dataset = recon.ExampleDataset(tmp_path, model)
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    losses = []
    for _ in range(6):
        for example in DataLoader(dataset, batch_size=4):
            example = example.to(device)
            loss = (example.scored_part(model(example.y).magnitude()) - example.target / example.scale).abs().mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
    assert example.target.shape == (4, 1, 20, 20)
    assert losses[-1] < losses[0]
    assert [path.name for path in tmp_path.iterdir()] == ["a.h5"]


@pytest.mark.parametrize("training", [True, False])
def test_masks_follow_the_epoch_in_training_alone_even_in_workers(training, tmp_path):
    cfg = recon.get_cfg()
    cfg.MASK.TYPE = "random"
    dataset = recon.ExampleDataset(write_scan(tmp_path / "a.h5"), cfg=cfg, training=training)
    loader = DataLoader(dataset, batch_size=2, num_workers=1, persistent_workers=True)
    (first,) = loader
    dataset.set_epoch(1)
    (second,) = loader
    assert torch.equal(first.y.mask, second.y.mask) != training
    assert torch.equal(second.y.kspace[1], dataset[1].y.kspace[0])
    assert relative_error(first.target[:, 0].numpy(), helpers.rss(helpers.kspace())) < 1e-5


def test_what_cannot_be_joined_or_learned_from(tmp_path):
    paths = [write_scan(tmp_path / f"{rows}.h5", slices=1, rows=rows) for rows in (24, 28)]
    with pytest.raises(ReconError, match="of one size"):
        next(iter(DataLoader(recon.ExampleDataset(paths), batch_size=2)))
    with pytest.raises(ReconError, match="has no target"):
        recon.ExampleDataset(helpers.write(tmp_path / "b.h5", kspace=helpers.kspace() * helpers.line_mask(32)))


@given(st.permutations(["slice", "coil", "time", "set", "readout", "phase"]), st.lists(st.integers(2, 3), min_size=6))
def test_the_converters_have_inverses(names, sizes):
    array, axes = noise(*sizes[:6]), ",".join(names)
    assert np.array_equal(from_bart(to_bart(array, axes), axes), array)
    assert np.array_equal(from_sigpy(to_sigpy(array, axes), axes), array)


def test_bart_takes_our_kspace_and_our_trajectory(tmp_path):
    kspace = helpers.kspace()
    helpers.write_cfl(tmp_path / "k.cfl", to_bart(kspace))
    helpers.oracle("bart", "fft", "-i", "-u", "3", "k", "coils", cwd=tmp_path)
    helpers.oracle("bart", "rss", "8", "coils", "image", cwd=tmp_path)
    image = from_bart(read_array(tmp_path / "image"), "slice,readout,phase")
    assert relative_error(image, helpers.rss(kspace)) < 1e-5

    trajectory = recon.masks.draw_trajectory("golden_angle", (24, 32), 4)
    images = ifft(kspace[0]).astype("c8")
    helpers.write_cfl(tmp_path / "t.cfl", to_bart(trajectory, "shot,sample,component"))
    helpers.write_cfl(tmp_path / "x.cfl", to_bart(images, "coil,readout,phase"))
    helpers.oracle("bart", "nufft", "t", "x", "samples", cwd=tmp_path)
    samples = from_bart(read_array(tmp_path / "samples"), "coil,shot,sample")
    ours = recon.physics.nufft(torch.from_numpy(images), torch.from_numpy(trajectory)).numpy()
    assert relative_error(samples, ours) < 0.02
    assert np.array_equal(from_bart(read_array(tmp_path / "t"), "shot,sample,component"), trajectory)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_sigpy_takes_our_image_and_maps():
    sigpy_mri = pytest.importorskip("sigpy.mri", reason="`make peers` installs it")
    image, maps = noise(1, 24, 32), noise(1, 3, 24, 32, seed=1)
    theirs = sigpy_mri.linop.Sense(to_sigpy(maps)) * to_sigpy(image, "slice,readout,phase")
    assert relative_error(from_sigpy(theirs), fft(maps * image[:, None])) < 1e-5


def test_axes_that_do_not_fit_are_refused():
    with pytest.raises(ReconError, match="does not have the 4 axes"):
        to_bart(noise(2, 3))
    with pytest.raises(ReconError, match="axis 2 has the size 5"):
        from_bart(noise(3, 4, 5, 2))
    with pytest.raises(ReconError, match="did you mean coil"):
        to_sigpy(noise(2, 3), "coils,readout")
