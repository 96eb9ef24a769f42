"""Neighbouring planes together: in the methods without weights, in pretrained, and in training."""

import helpers
import nibabel
import numpy as np
import pytest
import soak
import torch
from helpers import SMALL, named, records, relative_error, scores
from PIL import Image
from skimage.transform import downscale_local_mean
from volumes import AXES, body, write_cartesian

import recon

TRUTH = body((20, 24, 24))
MASK = recon.masks.draw("poisson", (24, 24), 4, 0.15)
WITH_A_DENOISER = [
    "varnet",
    "vsharp",
    "xpdnet",
    "lpdnet",
    "kikinet",
    "joint_icnet",
    "iter_dual_net",
    "var_split_net",
    "conj_grad_net",
    "modl",
]
VOLUMES = ["SIMULATED.KIND=volume", "SIMULATED.SLICES=6", "INPUT.SLAB_PLANES=4", "SOLVER.MAX_EPOCH=1", "LOG_PERIOD=1"]


class PlaceInSlab(torch.nn.Module):
    """The zero-filled image, which is wrong in the outermost planes of each slab."""

    needs = recon.models.Needs(input="kspace", depth="optional")

    def forward(self, y):
        gain = torch.ones(y.frames)
        gain[[0, -1]] = 2
        return recon.Estimate((y.coil_images * gain[:, None, None],))


@pytest.fixture
def scan(tmp_path):
    return recon.read(write_cartesian(tmp_path / "a.npy", TRUTH, MASK, noise=0.02), axes=AXES)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["l1_wavelet", "tv", "pretrained"])
def test_three_axes_beat_two_and_slabs_leave_no_seam(real_data, tmp_path, name):
    brain = nibabel.load(real_data / "anatomy/patient01_study2_T1W.nii.gz").get_fdata().T[8:36]
    truth = downscale_local_mean(brain / np.quantile(brain, 0.99), (1, 6, 6))
    mask = recon.masks.draw("poisson", truth.shape[1:], 4, 0.08)
    scan = recon.read(write_cartesian(tmp_path / "a.npy", truth, mask, noise=0.01), axes=AXES)

    def errors(**options):
        image = recon.reconstruct(scan, recon.load_model(name), **options)
        return np.linalg.norm((image - truth) * (truth > 0.1), axis=(1, 2))

    whole = errors()
    assert whole.mean() < 0.95 * errors(joint="none").mean()
    assert (errors(slab_planes=16) < 1.05 * whole)[1:-1].all()  # The two ends of the volume lie at no seam.


@pytest.mark.parametrize("planes", [8, 13, 16, 99])
def test_slabs_cover_the_volume_and_their_ends_count_little(scan, planes):
    names = ["complex", "mask"]
    expected = recon.reconstruct_images(scan, recon.load_model("zero_filled"), names)
    found = recon.reconstruct_images(scan, recon.load_model("zero_filled"), names, joint="slices", slab_planes=planes)
    for name, image in expected.items():
        assert np.allclose(found[name], image, atol=1e-5)
    image = recon.reconstruct(scan, PlaceInSlab(), slab_planes=planes)
    assert np.allclose(image[1:-1], expected["image"][1:-1], rtol=0.04)


def test_a_stack_of_slices_gets_no_slabs_unasked():
    data = helpers.kspace(4) * helpers.line_mask(32, 2, 12)
    model = recon.load_model("tv", steps=5)
    alone = recon.reconstruct(data, model)
    assert np.array_equal(alone, recon.reconstruct(data, model, joint="none"))
    assert not np.allclose(alone, recon.reconstruct(data, model, joint="slices"), rtol=1e-3, atol=0)


def test_the_picture_of_a_volume_has_three_planes(tool, tmp_path):
    image = np.zeros((20, 24, 24))
    image[10, 2:6, 2:22] = image[2:18, 12, 14:20] = image[2:8, 14:22, 12] = 1
    tool(
        "reconstruct", write_cartesian(tmp_path / "a.npy", image), "--axes", AXES, "--content", "kspace", "-o", "a.png"
    )
    shown = np.asarray(Image.open("a.png")) > 128
    for tile, plane in zip(np.hsplit(shown, 3), (image[10], image[:, 12], image[..., 12]), strict=True):
        assert np.array_equal(tile[: len(plane)], plane > 0)


@pytest.mark.slow
@pytest.mark.parametrize("name", WITH_A_DENOISER)
def test_every_network_with_a_denoiser_trains_and_tests_on_slabs(run, name):
    out = run(*named(name, denoiser="unet_3d"), *VOLUMES)
    assert len(records(out)) == 3  # Each of three volumes has two slabs, and a step takes two.
    assert helpers.reconstruction(out, "test_0000.h5").shape == (6, 32, 32)
    assert np.isfinite(scores(out)["mean"]["psnr"])


@pytest.mark.parametrize("words", [["SIMULATED.SLICES=1"], ["INPUT.SLAB_PLANES=1"], ["INPUT.JOINT=none"]])
def test_a_3d_denoiser_is_refused_one_plane(refused, words):
    assert "would see one plane" in refused(*named("modl", denoiser="unet_3d"), *words)


@pytest.mark.slow
def test_a_checkpoint_remembers_its_slabs_and_an_old_one_has_none(run, tmp_path):
    path = run(*named("modl", denoiser="unet_3d"), *VOLUMES) / "checkpoints/best.pyth"
    data = helpers.kspace(6) * helpers.line_mask(32, 2, 12)
    model = recon.load_model(path)
    assert np.array_equal(recon.reconstruct(data, model), recon.reconstruct(data, model, slab_planes=4))
    with pytest.raises(recon.ReconError, match="would see one plane"):
        recon.reconstruct(data[:1], model)
    torch.save({**torch.load(path), "format_version": 1}, tmp_path / "old.pyth")
    old = recon.load_model(tmp_path / "old.pyth")
    assert np.allclose(recon.reconstruct(data, old)[:1], recon.reconstruct(data[:1], old))


@pytest.mark.slow
@pytest.mark.parametrize(
    "words",
    [
        "AUG.ENABLE=True AUG.SCHEDULE=constant AUG.NOISE=0.1 DATA.TRAIN_CROP_SIZE=24,20 INPUT.ESPIRIT_SETS=1",
        "SSDU.ENABLE=True MASK.TYPE=poisson DATA_LOADER.NUM_WORKERS=1",
        "MODEL.SEGMENTATION.CLASSES=rest,grey TEST.REGIONS=foreground TEST.AUGMENT_TEST=True",
        "MASK.TYPE=golden_angle MASK.PER_FRAME=True",
        "MASK.TYPE=spokes_3d AUG.ENABLE=True AUG.NOISE=0.1 LOSS.NAMES=l1,kspace_l1",
        "MASK.TYPE=spokes_3d SSDU.ENABLE=True",
    ],
)
def test_the_options_of_training(run, words):
    out = run(*named("modl", denoiser="temporal_unet"), *VOLUMES, "SIMULATED.VOLUMES=[1,1,1]", *words.split())
    assert all(np.isfinite(record["loss"]) for record in records(out))
    assert scores(out)["mean"]["psnr"] > 10


@pytest.mark.slow
@pytest.mark.parametrize("name", [*SMALL, "pretrained"])
def test_every_network_learns_on_3d_spokes_or_refuses(run, refused, name):
    words = named(name) if name in SMALL else [f"MODEL.MODEL_NAME={name}"]
    words += [
        *VOLUMES,
        "SIMULATED.SIZES=[16]",
        "MASK.TYPE=spokes_3d",
        "SOLVER.MAX_STEPS=1",
        "DATA.VAL=[]",
        "TEST.ENABLE=False",
    ]
    if name in ("lpdnet", "kikinet", "var_split_net", "promptmr"):
        assert "takes no slab" in (message := refused(*words)) or "cannot take spokes" in message
    else:
        assert np.isfinite(records(run(*words))[0]["loss"])


@pytest.mark.parametrize("mask", ["poisson", "golden_angle"])
def test_slabs_are_tested_on_the_samples_that_slices_get(run, mask):
    words = [*helpers.ZERO_FILLED, *VOLUMES, f"MASK.TYPE={mask}", "MASK.PER_FRAME=True"]
    in_slabs, alone = run(*words, "INPUT.JOINT=slices"), run(*words, out="alone")
    assert scores(in_slabs)["mean"] == pytest.approx(scores(alone)["mean"], rel=1e-4)


@pytest.mark.slow
@pytest.mark.cpu
def test_the_shipped_config_resumes_exactly_on_two_processes(tmp_path, monkeypatch):
    config = helpers.ROOT / "configs/volume_modl.yaml"
    words = ["--cfg", config, "SIMULATED.SLICES=12", "LOSS.NAMES=my_lab.l2_that_may_stop", "TEST.ENABLE=False"]
    helpers.torchrun(2, *words, "OUTPUT_DIR", tmp_path / "unbroken")
    with monkeypatch.context() as patch:
        patch.setenv("STOP_AT_CALL", "2")
        helpers.torchrun(2, *words, "OUTPUT_DIR", tmp_path / "stopped", check=False)
    assert soak.outcome(tmp_path / "stopped")["outcome"] == "suspended"
    helpers.torchrun(2, *words, "OUTPUT_DIR", tmp_path / "stopped")
    soak.assert_same_run(tmp_path / "stopped", tmp_path / "unbroken")


def test_a_nifti_becomes_a_3d_scan_at_its_place_or_a_series(tool, tmp_path):
    affine = np.array([[0, -2.0, 0, 5], [1.5, 0, 0, -9], [0, 0, 3, 4], [0, 0, 0, 1]])
    nibabel.save(nibabel.Nifti1Image(np.float32(1 + TRUTH.T), affine), "head.nii")
    tool("prepare", "simulate", "head.nii", "made", "--3d", "--noise", 0)
    scan = recon.read("made/head.h5")
    assert np.allclose(scan.affine[:, [2, 1, 0, 3]], affine)
    assert helpers.shape_error(scan.target, 1 + TRUTH) < 1e-4
    shares = abs(recon.physics.ifftc(scan.kspace)) / scan.target[:, None]
    for axis in (0, 2, 3):
        assert np.ptp(shares, axis=axis).mean() > 0.1

    nibabel.save(nibabel.Nifti1Image(np.float32(TRUTH[8:10].T[..., None] * [1, 2, 3]), affine), "cine.nii")
    tool("prepare", "simulate", "cine.nii", "made", "--noise", 0)
    target = recon.read("made/cine.h5").target
    assert target.shape == (2, 3, 24, 24)
    assert relative_error(target[:, 2], 3 * target[:, 0]) < 1e-4
