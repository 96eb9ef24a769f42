"""The public data sets: their readers, masks, recipes, protocols and submissions."""

import json
import math
from typing import NamedTuple

import h5py
import helpers
import numpy as np
import public_trees as trees
import pytest
import scipy.io
import torch
from helpers import RIM, ZERO_FILLED, crop, ifft, kspace, noise, read, relative_error, write, write_mat73
from hypothesis import given
from hypothesis import strategies as st
from internals import volume_of
from public_trees import calgary_kspace, calgary_mask, cine, radii, uniform_mask, write_calgary, write_prostate
from scipy import ndimage
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

import recon
from recon.datasets.dataset import Dataset
from recon.formats.public.cmrxrecon import ranked_part
from recon.masks.masking import Masking
from recon.metrics.protocols import PROTOCOLS

CMRXRECON_SIZES = [(512, 246), (448, 204), (448, 168), (448, 132), (512, 204), (512, 162), (512, 144), (384, 116)]


def matlab_round(x):
    return math.floor(x + 0.5)


def matlab_crop(image, rows, columns):
    """Of the first two axes, with the indices from 1 on that the organisers' `crop` takes."""
    spans = [
        np.arange(n // 2 + 1 + math.ceil(-size / 2), n // 2 + math.ceil(size / 2) + 1) - 1
        for n, size in zip(image.shape, (rows, columns), strict=False)
    ]
    return image[np.ix_(*spans)]


def for_ranking(image, is_mapping=False):
    """The organisers' rule, for (nx, ny, slices, frames) magnitudes."""
    nx, ny, slices, _ = image.shape
    chosen = np.arange(slices) if slices < 3 else np.array([-1, 0]) + matlab_round(slices / 2) - 1
    frames = image[:, :, chosen] if is_mapping else image[:, :, chosen, :3]
    return matlab_crop(frames, matlab_round(nx / 3), matlab_round(ny / 2))


def matlab_rss(data):
    return np.linalg.norm(ifft(data.T).T, axis=2)


@given(st.integers(2, 12), st.integers(2, 12), st.integers(2, 3))
def test_calgary_has_the_image_and_the_scale_of_the_challenge(tmp_path_factory, rows, columns, coils):
    data = noise(2, rows, columns, coils)
    volume = volume_of(write_calgary(tmp_path_factory.mktemp("calgary") / "a.h5", data))
    data[:, :, math.ceil(0.85 * columns) :] = 0
    image = helpers.rss(np.stack([volume.read(index).kspace[:, 0] for index in range(2)]))
    assert relative_error(image, np.linalg.norm(np.fft.ifft2(data, axes=(1, 2)), axis=3)) < 1e-5


def test_calgary_calibrates_on_all_that_is_acquired_of_the_disc(tmp_path):
    data, mask, disc = calgary_kspace(), calgary_mask(), radii(46, 50) <= 18
    np.save(tmp_path / "R2_46x50.npy", mask[None])
    acquired = volume_of(write_calgary(tmp_path / "test.h5", data * mask[..., None]))
    full = volume_of(write_calgary(tmp_path / "full.h5", data))
    for volume, masking in ((acquired, None), (full, Masking(str(tmp_path), ((2, 0.1),)))):
        sample = Dataset([volume], masking).evaluation_sample(volume, 0)
        assert np.array_equal(sample.mask.squeeze(), mask)
        assert np.array_equal(sample.calibration_mask.squeeze(), mask & disc)
    assert acquired.sampling.undersampled
    assert not full.sampling.undersampled
    assert not mask[disc].all()


@pytest.mark.parametrize(("columns", "rate"), [(170, 5), (180, 10)])
def test_the_calgary_mask_samples_as_much_as_the_challenges(columns, rate):
    mask = recon.masks.draw("calgary", (218, columns), rate, 34)
    acquired = math.ceil(0.85 * columns)
    assert not mask[:, acquired:].any()
    assert 1 / mask[:, :acquired].mean() == pytest.approx(rate, rel=0.002)
    assert mask[radii(218, columns) <= 16].all()


def test_a_calgary_image_at_the_orthonormal_scale_is_scored_right(tool, tmp_path):
    path = write_calgary(tmp_path / "a.h5", calgary_kspace())
    image = 0.9 * recon.read(path).target
    plain, bright = (tool("score", write(tmp_path / "x.h5", reconstruction=image * x), path) for x in (1, 2300**0.5))
    assert "warning" not in plain
    assert "divided by 48.0" in bright
    assert plain.split("\n")[-2] == bright.split("\n")[-2]


@pytest.mark.matrix
@pytest.mark.parametrize("size", CMRXRECON_SIZES)
def test_cmrxrecon_at_its_real_sizes(tool, tmp_path, size):
    """The crop, the masks of its recipe, the protocols and the submission."""
    data = cine(3, 4, 1, *size) if size == (384, 116) else cine(1, 1, 1, *size)
    mask = uniform_mask(*size, 8, 24)
    assert np.array_equal(recon.masks.draw("cmrxrecon_uniform", size, 8, 24), mask[:1])
    full = write_mat73(tmp_path / "cine_sax.mat", kspace_full=data)
    undersampled = data * mask[..., None, None, None]
    path = write_mat73(tmp_path / "MultiCoil/Cine/ValidationSet/AccFactor08/P1/cine_sax.mat", kspace_sub08=undersampled)
    image, target = (for_ranking(matlab_rss(x)) for x in (undersampled, data))

    for words in ([], ["--no-crop"]):
        tool("reconstruct", path, "-m", "zero_filled", "-o", "x.h5", "--overwrite", *words)
        tool("submit", "x.h5", path, "--overwrite")
        submitted = scipy.io.loadmat(tmp_path / "Submission" / path.relative_to(tmp_path))["img4ranking"]
        assert submitted.dtype == np.float32
        assert relative_error(submitted.reshape(image.shape), image) < 1e-5
    for protocol, level in {"cmrxrecon": np.max, "cmrxrecon_percentile": lambda x: np.percentile(x, 99.5)}.items():
        tool("score", "x.h5", full, "--protocol", protocol, "-o", "scores.json")
        expected = []
        for place in np.ndindex(image.shape[2:]):
            ours, theirs = (x[(..., *place)].astype(float) / level(x[(..., *place)]) for x in (image, target))
            similarity = structural_similarity(theirs, ours, data_range=theirs.max())
            psnr = peak_signal_noise_ratio(theirs, ours, data_range=theirs.max())
            expected.append([similarity, psnr, np.linalg.norm(theirs - ours) ** 2 / np.linalg.norm(theirs) ** 2])
        found = json.loads((tmp_path / "scores.json").read_text())["mean"]
        assert [found["ssim"], found["psnr"], found["nmse"]] == pytest.approx(np.mean(expected, 0), rel=1e-4)


@given(st.integers(1, 12), st.integers(1, 9), st.sampled_from(["P1/cine_sax.mat", "T1map_kus_Uniform4.mat"]))
def test_cmrxrecon_ranks_its_slices_and_frames(slices, frames, name):
    image = np.random.default_rng(0).random((3, 2, slices, frames))
    part = ranked_part(torch.from_numpy(image).permute(2, 3, 0, 1), name)
    assert np.array_equal(part.permute(2, 3, 0, 1)[1:2, 1:], for_ranking(image, "map" in name))


@pytest.mark.matrix
@pytest.mark.parametrize("variable", ["kspace_full", "kspace", "kspace_single_full"])
@pytest.mark.parametrize(("slices", "frames"), [(2, 3), (1, 3), (2, 1), (1, 1)])
@pytest.mark.parametrize("save", [scipy.io.savemat, lambda path, arrays: write_mat73(path, **arrays)], ids=["5", "7.3"])
def test_cmrxrecon_as_matlab_saves_it(tmp_path, variable, slices, frames, save):
    data = cine(slices, frames, coils=1 if "single" in variable else 2)
    stored = data[:, :, 0] if "single" in variable else data
    while stored.shape[-1] == 1:
        stored = stored[..., 0]
    save(tmp_path / "lge_sax.mat", {variable: stored})
    scan = recon.read(tmp_path / "lge_sax.mat")
    assert scan.crop == (44, 54)
    assert not scan.warnings
    assert np.array_equal(scan.kspace.reshape(slices, -1, frames, 44, 54), data.transpose(3, 2, 4, 0, 1))


def test_cmrxrecon_files_of_one_name_and_with_their_mask_inside(run, tmp_path, image_of):
    data, mask = cine(2, 3, 4, 45, 40), uniform_mask(45, 40, 4, 24)
    for person in ("P001", "P002"):
        write_mat73(tmp_path / person / "cine_sax.mat", kspace_full=data)
    (tmp_path / "list.txt").write_text("P001/cine_sax.mat\nP002/cine_sax.mat")
    out = run(*ZERO_FILLED, "DATA.TEST", tmp_path / "list.txt")
    assert list(helpers.scores(out)["volumes"]) == ["P001/cine_sax.mat", "P002/cine_sax.mat"]
    write_mat73(tmp_path / "sub.mat", kspace_sub04=data, mask04=mask)
    assert helpers.reconstruction(out, "P001/cine_sax.h5").shape[2:] == (15, 20)
    expected = matlab_rss(data * mask[..., None, None, None])
    assert relative_error(image_of("sub.mat", "-m", "zero_filled"), expected.transpose(2, 3, 0, 1)) < 1e-5
    assert relative_error(image_of("sub.mat"), matlab_rss(data).transpose(2, 3, 0, 1)) < 0.1


@pytest.mark.parametrize(
    ("kind", "side"), [("uniform", 16), ("kt_gaussian", 20), ("kt_radial", 16), ("kt_uniform", 20)]
)
def test_cmrxrecon_calibrates_as_in_its_year(tmp_path, kind, side):
    masks = recon.masks.draw(f"cmrxrecon_{kind}", (44, 55), 24, side, frames=4)
    data = cine(ny=55) * masks.transpose(1, 2, 0)[:, :, None, None]
    volume = volume_of(write_mat73(tmp_path / "cine_sax_kus.mat", kus=data))
    sample = Dataset([volume], None).evaluation_sample(volume, 0)
    expected = np.zeros(masks.shape[1:], bool)
    rows = slice(22 - side // 2, 22 + side // 2) if "radial" in kind else slice(None)
    expected[rows, 27 - side // 2 : 27 + side // 2] = True
    assert np.array_equal(sample.mask[0, 0], masks)
    assert np.array_equal(sample.calibration_mask[0, 0, 0], expected)


def test_the_later_masks_of_cmrxrecon_leave_the_centre_out_of_their_count():
    comb = np.arange(246) % 8 == 0
    lattice = scipy.linalg.toeplitz(comb, comb[:12]).T[:, None]
    assert np.array_equal(recon.masks.draw("cmrxrecon_kt_uniform", (512, 246), 8, 0, frames=12), lattice)
    assert (recon.masks.draw("cmrxrecon_kt_gaussian", (512, 246), 8, 0, frames=12).sum((1, 2)) == 31).all()
    line = np.zeros((101, 101))
    line[50] = 1
    theirs = sum(ndimage.rotate(line, angle, reshape=False, order=0) for angle in np.arange(0, 180, 15)) > 0
    ours = recon.masks.draw("cmrxrecon_kt_radial", (101, 101), 24, 0)
    assert (ours & theirs).sum() > 0.9 * (ours | theirs).sum()


@given(st.integers(2, 30), st.integers(60, 400))
def test_calibration_lines_can_be_counted(count, width):
    for kind in ("random", "equispaced", "kt_uniform", "cmrxrecon_uniform"):
        assert Masking(kind, ((2, count),)).draw(0, (8, width))[1].sum() == count
    assert Masking("gaussian_2d", ((2, count),)).draw(0, (40, width))[1].any(0).sum() == count // 2 * 2 - 1


def test_a_centre_that_is_no_count_is_refused(refused):
    assert "neither a share" in refused("MASK.CENTER_FRACTIONS=2.5")
    assert "not a count" in refused("MASK.CENTER_FRACTIONS=8", "MASK.TYPE=mixed")


def test_prostate(tool, tmp_path, image_of):
    data = kspace(2, 3, 48, 37)
    path = write_prostate(tmp_path / "a.h5", data)
    assert "warning" not in tool("check", path)
    assert relative_error(image_of(path), read(path, "reconstruction_rss")) < 1e-5
    one = write_prostate(tmp_path / "one.h5", data, kspace=read(path, "kspace")[:1])
    assert relative_error(image_of(one, "-m", "grappa"), read(path, "reconstruction_rss")) < 0.1
    moved = read(path, "kspace") * np.array([1, 1, 1j])[:, None, None, None, None]
    assert "averages disagree" in tool("check", write_prostate(tmp_path / "moved.h5", data, kspace=moved))
    assert "diffusion" in tool("check", write_prostate(tmp_path / "dwi.h5", data, coil_sens_maps=data), fails=True)


def test_breast(tmp_path, image_of):
    """Its authors' script takes spokes a golden angle apart, and a forward FFT across the partitions."""
    slab = np.zeros((16, 2, 24, 24), complex)
    slab[5], slab[9] = ifft(kspace(2, 2, 24, 24))
    slab[9] *= np.arange(24)[:, None] > 9
    partitions = recon.physics.ifftc(slab, (0,))[5:12]
    angles = np.arange(60)[:, None] * np.pi / ((1 + 5**0.5) / 2)
    points = np.stack([np.cos(angles), np.sin(angles)], -1) * (np.arange(48)[:, None] - 24) / 2
    rows, columns = (np.exp(-2j * np.pi * points[..., d, None] * (np.arange(24) - 12) / 24) for d in (0, 1))
    samples = np.einsum("pchw,snh,snw->sncp", partitions, rows, columns, optimize=True) / 24
    path = write(tmp_path / "fastMRI_breast_001_1.h5", kspace=np.stack([samples.real, samples.imag]).astype("f4"))
    expected = np.linalg.norm(recon.physics.fftc(np.pad(partitions, ((5, 4), (0, 0), (0, 0), (0, 0))), (0,)), axis=1)
    assert relative_error(image_of(path, "-m", "zero_filled"), expected) < 0.2
    assert recon.read(path, shots_per_frame=20).shape == (16, 2, 3, 20, 48)


def test_skm_tea(run, refused, tmp_path):
    path = tmp_path / "MTR_001.h5"
    images = trees.write_skm_tea(path, rows=2)
    scan = recon.read(path)
    assert scan.stacks == 2
    assert relative_error(scan.target, abs(images).transpose(3, 0, 1, 2).reshape(4, 64, 88)) < 1e-6
    assert relative_error(abs((scan.maps[:, 0].conj() * ifft(scan.kspace)).sum(1)), scan.target) < 1e-5
    words = [*ZERO_FILLED, "DATA.TEST", path, "MASK.TYPE=file"]
    mask = np.zeros((64, 88))
    crop(mask, 52, 44)[:] = read(path, "masks/poisson_8.0x")
    image = helpers.reconstruction(run(*words, "MASK.ACCELERATIONS=8"), path.name)
    assert relative_error(image, helpers.rss(scan.kspace * mask)) < 1e-5
    assert "only for 6x, 8x" in refused(*words, "MASK.ACCELERATIONS=4")
    drawn = recon.masks.draw("skm_tea", (512, 160), 6, 34)
    assert crop(drawn, 416, 80).sum() == drawn.sum() == pytest.approx(416 * 80 / 6, rel=0.01)
    assert drawn[245:268, 69:92].all()


def test_the_skm_tea_protocol_at_the_real_size_of_its_planes():
    generator = np.random.default_rng(0)
    target = ndimage.uniform_filter(generator.random((2, 13, 512, 160)), (1, 2, 5, 5))
    target[1] *= 0.3
    image = target + 0.01 * generator.standard_normal(target.shape)
    found = PROTOCOLS["skm_tea"](*(torch.from_numpy(x).flatten(0, 1)[:, None] for x in (image, target)), "")
    for number, (ours, theirs) in enumerate(zip(image, target, strict=True), 1):
        wang = {"gaussian_weights": True, "sigma": 1.5, "use_sample_covariance": False, "data_range": theirs.max()}
        assert found[f"ssim_echo_{number}"] == pytest.approx(structural_similarity(theirs, ours, **wang))
        psnr = peak_signal_noise_ratio(theirs, ours, data_range=theirs.max())
        assert found[f"psnr_echo_{number}"] == pytest.approx(psnr)
        assert found[f"nrmse_echo_{number}"] == pytest.approx(np.linalg.norm(ours - theirs) / np.linalg.norm(theirs))


class Recipe(NamedTuple):
    build: object
    place: str  # below data/, where the recipe expects the tree
    protocol: str
    scans: str  # to submit
    submitted: str  # one file of the submission
    paths: tuple = ()  # for training and for tests, where the tree's differ from the recipe's


RECIPES = {
    "fastmri_knee": Recipe(trees.fastmri, "fastmri/knee", "fastmri", "multicoil_test", "file9.h5"),
    "fastmri_brain": Recipe(trees.fastmri, "fastmri/brain", "fastmri", "multicoil_test", "file9.h5"),
    "fastmri_prostate": Recipe(
        trees.prostate, "fastmri/prostate", "fastmri", "validation_T2", "file_prostate_AXT2_002.h5"
    ),
    "m4raw": Recipe(trees.m4raw, "m4raw", "fastmri", "multicoil_test", "2022061203_T101.h5"),
    "calgary": Recipe(
        trees.calgary,
        "calgary",
        "default",
        "Test/test_12_channel/Test-R=5",
        "2-channel-R=5/e14553s5_P44544.7.h5",
        ("Train", "Val"),
    ),
    "cmrxrecon": Recipe(
        trees.cmrxrecon_2023,
        "2023",
        "cmrxrecon",
        "MultiCoil/Cine/ValidationSet",
        "MultiCoil/Cine/ValidationSet/AccFactor04/P002/cine_sax.mat",
        ("MultiCoil/Cine/TrainingSet/FullSample/P001", "MultiCoil/Cine/TrainingSet/FullSample/P002"),
    ),
    "cmrxrecon_2024": Recipe(
        trees.cmrxrecon_2024,
        "cmrxrecon_2024",
        "cmrxrecon",
        "MultiCoil/*/ValidationSet",
        "MultiCoil/BlackBlood/ValidationSet/Task1/P001/blackblood_kus_Uniform4.mat",
    ),
    "cmrxrecon_2025": Recipe(
        trees.cmrxrecon_2025,
        "cmrxrecon_2025",
        "cmrxrecon_percentile",
        "MultiCoil/*/ValidationSet",
        "TaskR1/MultiCoil/Cine/ValidationSet/UnderSample_TaskR1/Center001/UIH_30T_umr780/P001/cine_lax_kus_Uniform4.mat",
    ),
    "skm_tea": Recipe(trees.skm_tea, "skm-tea", "skm_tea", "annotations/v1.0.0/val.json", "MTR_001.h5"),
    "ocmr": Recipe(trees.ocmr, "ocmr", "default", "us_*.h5", "us_0001_3T.h5"),
}
RECIPES["cmrxrecon_2024_kt"] = RECIPES["cmrxrecon_2024"]


@pytest.mark.matrix
@pytest.mark.parametrize("name", RECIPES)
def test_a_recipe_trains_tests_scores_and_submits(run, tool, tmp_path, name):
    recipe = RECIPES[name]
    root = tmp_path / "data" / recipe.place
    root.parent.mkdir(parents=True)
    recipe.build(root)
    words = ["--cfg", f"{name}.yaml", *RIM, "SOLVER.MAX_STEPS=1"]
    if recipe.paths:
        training, held_out = (root / path for path in recipe.paths)
        words += ["DATA.TRAIN", training, "DATA.VAL", held_out, "DATA.TEST", held_out]
    out = run(*words)
    assert "WARNING" not in (out / "stdout.log").read_text()

    tested = min((out / "test").iterdir())
    cfg = recon.get_cfg()
    cfg.merge_from_file(out / "config_test.yaml")
    for protocol in dict.fromkeys(("default", recipe.protocol)):
        tool("score", tested / "reconstructions", cfg.DATA.TEST[0], "--protocol", protocol, "-o", f"{protocol}.json")
    again, first = (
        json.loads(path.read_text())["mean"] for path in (tmp_path / "default.json", tested / "scores.json")
    )
    assert again == pytest.approx(first, rel=1e-4)

    scans = root / recipe.scans
    tool("reconstruct", scans, "-m", out / "checkpoints/best.pyth", "-o", "images", "-f", "h5", "--strict")
    tool("submit", "images", scans)
    result = tmp_path / "Submission" / recipe.submitted
    if result.suffix == ".mat":
        assert scipy.io.loadmat(result)["img4ranking"].shape in ((15, 27, 2, 3), (15, 27, 2), (15, 27, 1, 3))
    else:
        with h5py.File(result) as file:
            assert list(file) == ["reconstruction"]
            assert not file.attrs
            assert np.array_equal(file["reconstruction"], read(tmp_path / "images" / result.name))
    assert "exists already" in tool("submit", "images", scans, fails=True)


def test_a_submission_is_whole_and_replaces_no_input(tool, tmp_path):
    trees.cmrxrecon_2023(tmp_path / "data")
    scans = tmp_path / "data/MultiCoil/Cine/ValidationSet"
    tool("reconstruct", scans, "-m", "zero_filled", "-o", "images", "-f", "h5")
    assert "is an input" in tool("submit", "images", scans, "-o", "data", "--overwrite", fails=True)
    (tmp_path / "images/AccFactor04/P002/cine_sax.h5").unlink()
    assert "no reconstruction of AccFactor04/P002" in tool("submit", "images", scans, fails=True)
    moved = (scans / "AccFactor04/P001/cine_sax.mat").rename(tmp_path / "cine_sax.mat")
    assert "no folder MultiCoil" in tool("submit", "images/AccFactor04/P001/cine_sax.h5", moved, fails=True)


def test_training_can_take_the_loss_on_the_whole_image(run, tmp_path):
    path = write_mat73(tmp_path / "cine_sax.mat", kspace_full=cine(1, 1))
    words = [*RIM, "DATA.TRAIN", path, "DATA.VAL=[]", "TEST.ENABLE=False", "SOLVER.MAX_STEPS=1"]
    outs = [run(*words, "DATA.TRAIN_WHOLE_IMAGE", choice, out=f"{choice}") for choice in (False, True)]
    same_crop = run(*words, "LOSS.CROP=44,54", "DATA.TRAIN_WHOLE_IMAGE=True", out="stated")
    cropped, whole, stated = (helpers.records(out)[0]["loss"] for out in (*outs, same_crop))
    assert cropped != whole == stated
