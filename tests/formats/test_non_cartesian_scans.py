"""Radial and spiral scans: from each kind of file, through each method, and in training."""

import helpers
import nibabel
import numpy as np
import pypulseq as pp
import pytest
import scipy.io
import soak
import torch
from helpers import RIM, SMALL, crop, ifft, named, oracle, records, relative_error, scores, shape_error, write_cfl
from internals import head, make
from raw_files import write_ismrmrd, write_twix
from scipy.spatial.transform import Rotation
from sequences import SYSTEM, Sequence

import recon
from recon.datasets.ssdu import HoldOut
from recon.inference.reconstructor import acquired_dataset
from recon.masks import draw_trajectory
from recon.physics import nufft
from recon.stages.examples import make_example
from recon.structures import Needs, Pipeline

GRIDDING = ["-m", "zero_filled", "--no-delay-correction"]
SHAPE = (32, 32)
SPOKES = draw_trajectory("golden_angle", SHAPE, 0.6)
U, V = np.linspace(-1, 1, 32, endpoint=False)[:, None], np.linspace(-1, 1, 32, endpoint=False)
BLOB = np.exp(-9 * (U - 0.1) ** 2 - 16 * (V + 0.2) ** 2) + np.exp(-120 * (U + 0.25) ** 2 - 120 * (V - 0.375) ** 2) * 2
COILS = np.stack([BLOB * np.exp((np.cos(c) + 1j) * U + np.sin(c) * V) for c in (0, 2, 4)]).astype("c8")
IMAGE = np.linalg.norm(COILS, axis=0)[None]


def sampled(images, trajectory):
    return nufft(torch.as_tensor(np.asarray(images, "c8")), torch.as_tensor(trajectory)).numpy()


KSPACE = sampled(COILS, SPOKES)


@pytest.mark.slow
def test_arrays_as_people_save_them(image_of, tool, tmp_path):
    np.savez("a.npz", kspace=KSPACE, trajectory=SPOKES, matrix=SHAPE)
    expected = image_of("a.npz", "--strict", "-m", "zero_filled")
    assert relative_error(expected, IMAGE) < 0.05
    assert "53 spokes of 64 samples" in tool("check", "a.npz")
    np.save("k.npy", KSPACE)
    np.save("t.npy", SPOKES)
    np.save("half.npy", np.moveaxis(SPOKES / 32, -1, 0))
    np.save("metres.npy", SPOKES / 0.256)
    np.save("odd.npy", KSPACE.transpose(1, 0, 2))
    scipy.io.savemat("b.mat", {"kdata": KSPACE.T, "ktraj": (SPOKES @ [1, 1j]).T, "matrix": [32.0, 32.0]})
    helpers.write(tmp_path / "c.h5", kspace=KSPACE[None], trajectory=SPOKES)
    write_cfl(tmp_path / "k", KSPACE.T[None])
    write_cfl(tmp_path / "other", KSPACE.T[:, :, None])
    write_cfl(tmp_path / "t", np.pad(SPOKES, ((0, 0), (0, 0), (0, 1))).T)
    for line in (
        "k.npy --trajectory t.npy",
        "k.npy --trajectory half.npy --trajectory-units normalised --matrix 32 32",
        "k.npy --trajectory metres.npy --trajectory-units per_metre --matrix 32 32 --voxel-size 1 8 8",
        "odd.npy --trajectory a.npz --axes shot,coil,sample",
        "b.mat",
        "c.h5",
        "k.cfl --trajectory t",
        "other.cfl --trajectory t.cfl",
    ):
        assert relative_error(image_of(*line.split(), *GRIDDING, "--strict"), expected) < 1e-4, line
    for line, message in {
        "k.cfl": "--trajectory",
        "k.npy --trajectory half.npy": "--trajectory-units",
        "k.npy --trajectory metres.npy --matrix 32 32": "--trajectory-units",
        "k.npy --trajectory half.npy --trajectory-units normalised": "--matrix",
        "odd.npy --trajectory t.npy": "--axes",
        "k.npy --trajectory none.npy": "no such file",
        "a.npz --shift-rows": "does not apply",
        "a.npz --shots-per-frame 99": "cannot be cut",
        "a.npz --compress 2 --compression geometric": "use svd",
        "a.npz --strips 2": "line mask",
        "a.npz -m grappa": "Cartesian k-space",
    }.items():
        assert message in tool("reconstruct", *line.split(), fails=True), line
    assert "use the file as it is" in tool("prepare", "rewrite", "a.npz", "out", fails=True)
    np.save("grid.npy", helpers.fft(COILS[0]))
    assert "does not apply" in tool("check", "grid.npy", "--shots-per-frame", 4, fails=True)


def test_a_trajectory_that_does_not_belong_is_refused(tool):
    np.savez("a.npz", kspace=KSPACE, trajectory=draw_trajectory("uniform_spokes", SHAPE, 0.6))
    np.savez("b.npz", kspace=np.roll(KSPACE, 30, 2), trajectory=SPOKES)
    assert "shots disagree" in tool("check", "a.npz", fails=True)
    assert "not at the centre of its trajectory" in tool("check", "b.npz", fails=True)
    assert "53 spokes" in tool("check", "a.npz", "--content", "kspace")


def test_the_spacing_tells_a_trajectory_in_1_per_metre(image_of, tool):
    spokes = SPOKES[:, ::2]
    np.savez("a.npz", kspace=sampled(COILS, spokes), trajectory=spokes / 0.385)
    assert "taken to be in 1/m" in tool("check", "a.npz")
    assert shape_error(image_of("a.npz", *GRIDDING), IMAGE) < 0.15
    assert "mended" not in tool("check", "a.npz", "--trajectory-units", "cycles", "--content", "kspace")


def test_a_trajectory_by_its_name_and_the_axes(image_of, run):
    """With as many shots as samples, only the names of the axes tell them apart."""
    spokes = draw_trajectory("golden_angle", SHAPE, 0.5)
    data = sampled(COILS, spokes).T
    np.savez("a.npz", data=np.stack([data.real, data.imag]), k=spokes.transpose(1, 2, 0), matrix=SHAPE)
    words = ["--trajectory-variable", "k", "--axes", "complex,sample,shot,coil"]
    assert relative_error(image_of("a.npz", *words, *GRIDDING), IMAGE) < 0.05
    keys = ["DATA.TRAJECTORY_VARIABLE=k", "DATA.ARRAY.AXES=sample,shot,coil"]
    assert helpers.reconstruction(run(*helpers.ZERO_FILLED, "DATA.TEST=a.npz", *keys), "a.h5").shape == (1, *SHAPE)


@pytest.mark.parametrize("arms", [4, 8, 24])
def test_spirals_without_their_trajectory_are_refused(tool, arms):
    radius = np.linspace(0, 16, 600)
    turns = radius * np.exp(2j * np.pi * (radius / arms + np.arange(arms)[:, None] / arms))
    np.save("a.npy", sampled(COILS[:1], np.stack([turns.real, turns.imag], -1).astype("f4"))[0].T)
    assert "--trajectory" in tool("reconstruct", "a.npy", fails=True)


def test_a_matrix_has_its_limits(tool):
    np.savez("a.npz", kspace=KSPACE, trajectory=SPOKES)
    assert "past the limit" in tool("check", "a.npz", "--matrix", 1500, 1500, fails=True)
    np.savez("b.npz", kspace=KSPACE, trajectory=SPOKES * 40)
    assert "past the limit" in tool("check", "b.npz", "--trajectory-units", "cycles", fails=True)
    np.savez("c.npz", kspace=KSPACE, trajectory=SPOKES, matrix=["a", "b"])
    assert "must be two numbers" in tool("check", "c.npz", fails=True)


def test_from_python(device):
    model, options = recon.load_model("zero_filled"), {"matrix": SHAPE, "delay_correction": False}
    kspace = torch.tensor(KSPACE[None], device=device, requires_grad=True)
    image = recon.reconstruct(kspace, model, trajectory=torch.tensor(SPOKES, device=device), complex=True, **options)
    assert image.device == kspace.device
    assert relative_error(image.abs(), IMAGE) < 0.05
    recon.measure(kspace, trajectory=SPOKES, **options).coil_images.abs().sum().backward()
    assert kspace.grad.isfinite().all()
    assert kspace.grad.any()
    half = recon.reconstruct(KSPACE[None], model, np.arange(53) < 20, trajectory=SPOKES, **options)
    assert (
        relative_error(half, recon.reconstruct(KSPACE[None, :, :20], model, trajectory=SPOKES[:20], **options)) < 1e-4
    )
    maps = COILS[None] / IMAGE
    assert (
        relative_error(recon.reconstruct(KSPACE[None], recon.load_model("tv"), maps=maps, trajectory=SPOKES), IMAGE)
        < 0.03
    )
    for wrong, message in (({"trajectory": SPOKES[:9]}, "but its k-space"), ({"matrix": SHAPE}, "with its trajectory")):
        with pytest.raises(recon.ReconError, match=message):
            recon.reconstruct(KSPACE[None], model, **wrong)


def test_bart_makes_the_data_and_the_trajectory(image_of, tmp_path):
    for line in (
        "traj -r -G -x 96 -y 89 wide",
        "scale 0.5 wide t",
        "phantom -k -s 4 -t t k",
        "phantom -k -s 4 -x 48 grid",
    ):
        oracle("bart", *line.split(), cwd=tmp_path)
    grid = helpers.read_cfl(tmp_path / "grid").transpose(2, 0, 1)
    disc = np.hypot(*(np.indices((48, 48)) - 24)) < 24
    assert (
        shape_error(
            image_of("k.cfl", "--trajectory", "t", "--strict", "-m", "cg_sense"), helpers.rss(grid[None] * disc)
        )
        < 0.1
    )


def spokes_of(kspace, trajectory, **options):
    return [(kspace[:, n], {"y": n, "trajectory": each, **options}) for n, each in enumerate(trajectory)]


@pytest.mark.matrix
@pytest.mark.parametrize("factor", [1 / 32, 1, 2, 1 / 0.128, np.pi / 16], ids=["half", "N/2", "encoded", "1/m", "pi"])
def test_ismrmrd_in_any_unit(tool, tmp_path, factor):
    """The header counts the spokes as lines, and the third number is a density weight."""
    rotation, position = Rotation.from_rotvec([1, 0.4, 0]), np.array([3, 5, -8])
    trajectory = np.concatenate([SPOKES * factor, np.linalg.norm(SPOKES, axis=2, keepdims=True)], 2)
    lines = spokes_of(KSPACE, trajectory, rotation=rotation, position=position)
    path = write_ismrmrd(tmp_path / "a.h5", lines, (64, 53, 1), (32, 32, 1), trajectory="radial", voxel=(4, 4, 5))
    tool("reconstruct", path, "-o", "a.nii", "--strict", *GRIDDING)
    nifti = nibabel.load("a.nii")
    assert relative_error(nifti.get_fdata().T, IMAGE) < 0.05
    phase, readout, _ = rotation.as_matrix().T
    assert np.allclose(
        nifti.affine @ [22, 12, 0, 1], [*(position + 16 * readout - 24 * phase) * [-1, -1, 1], 1], atol=0.01
    )


def test_what_ismrmrd_does_not_tell_is_asked_for(tool, image_of, tmp_path):
    def written(trajectory, **header):
        return write_ismrmrd(tmp_path / "a.h5", spokes_of(KSPACE, trajectory), (64, 64, 1), (32, 32, 1), **header)

    assert "--trajectory-units" in tool("check", written(0.4 * SPOKES), fails=True)
    path = written(2 * SPOKES, voxel=(500 / 32,) * 3)  # In 1/m or in cycles of the encoded space, it means the same.
    assert relative_error(image_of(path, *GRIDDING), IMAGE) < 0.05
    assert "3-D trajectory" in tool("check", written(SPOKES[..., [0, 1, 0]]), fails=True)
    bare = [(data, {"y": options["y"]}) for data, options in spokes_of(KSPACE, SPOKES)]
    for write in (write_ismrmrd, write_twix):
        assert "trajectory" in tool(
            "check", write(tmp_path / "b", bare, (64, 53, 1), (32, 32, 1), trajectory="radial"), fails=True
        )


@pytest.mark.slow
def test_a_stack_of_stars(image_of, tool, tmp_path):
    profile = np.array([0, 1, 3, 2, 0.5, 0])
    along = np.fft.fftshift(np.fft.fft(np.fft.ifftshift(profile), norm="ortho"))
    lines = [line for z in range(6) for line in spokes_of(along[z] * KSPACE, SPOKES, z=z)]
    path = write_ismrmrd(tmp_path / "a.h5", lines, (64, 53, 6), (32, 32, 4), trajectory="radial")
    assert relative_error(image_of(path, *GRIDDING), profile[1:5, None, None] * IMAGE) < 0.05

    kspace = np.concatenate([factor * KSPACE for factor in along], 1)
    trajectory = np.concatenate([np.pad(SPOKES, ((0, 0), (0, 0), (0, 1)), constant_values=z - 3) for z in range(6)])
    np.savez("b.npz", kspace=kspace, trajectory=trajectory)
    write_cfl(tmp_path / "k", kspace.reshape(3, 6, 53, 64).transpose(3, 2, 0, 1).reshape(1, 64, 53, 3, *[1] * 9, 6))
    write_cfl(tmp_path / "t", trajectory.reshape(6, 53, 64, 3).T.reshape(3, 64, 53, *[1] * 10, 6))
    for words in (["b.npz"], ["k.cfl", "--trajectory", "t"]):
        assert relative_error(image_of(*words, *GRIDDING), profile[:, None, None] * IMAGE) < 0.05
    trajectory[:53, :, :2] = SPOKES[::-1]  # Partitions that differ in their shots make it a 3-D trajectory.
    kspace[:, :53] = along[0] * KSPACE[:, ::-1]
    np.savez("b.npz", kspace=kspace, trajectory=trajectory)
    assert relative_error(image_of("b.npz", *GRIDDING), IMAGE[0][..., None] * profile) < 0.05


def test_pulseq_spokes_with_two_echoes(image_of, tmp_path):
    sequence = Sequence((0.256, 0.256, 0.004), (64, 1))
    gradient = pp.make_trapezoid("x", flat_area=125, flat_time=6.4e-4, rise_time=1e-4, system=SYSTEM)
    before = pp.make_trapezoid("x", area=-gradient.area / 2, duration=1e-3, system=SYSTEM)
    for angle in np.arange(50) * np.pi / 50:
        sequence.excite()
        sequence.go_to(np.zeros(3))
        for events in (
            [before],
            *([pp.scale_grad(gradient, way), pp.make_adc(64, dwell=1e-5, delay=1e-4)] for way in (1, -1)),
        ):
            sequence.seq.add_block(*pp.rotate(*events, angle=angle, axis="z", system=SYSTEM))
    data = np.split(sequence.record(COILS, (0.256, 0.256)) / 32, 100, 1)
    path = sequence.write(tmp_path / "a.dat", [(part * (1 - n % 2 / 2), {}) for n, part in enumerate(data)])
    assert relative_error(image_of(path, "--strict", *GRIDDING), np.concatenate([IMAGE, IMAGE / 2])) < 0.05


def test_a_continuous_scan_is_cut_into_frames(image_of, run):
    trajectory = draw_trajectory("golden_angle", SHAPE, 1, frames=3)
    kspace = np.concatenate(
        [sampled(COILS * (1 + n / 20), path) for n, path in enumerate(trajectory)] + [KSPACE[:, :5]], 1
    )
    np.save("a.npy", kspace)
    np.save("t.npy", np.concatenate([*trajectory, SPOKES[:5]]))
    words = ["a.npy", "--trajectory", "t.npy", "--shots-per-frame", 32, "-m", "cg_sense"]
    image = image_of(*words, "--no-delay-correction")
    assert relative_error(image, IMAGE[:, None] * (1 + np.arange(3) / 20)[:, None, None]) < 0.03
    assert relative_error(image_of(*words, "--no-delay-correction", "--windows", 2, "--augment"), image) < 0.01
    keys = ["DATA.TRAJECTORY=t.npy", "DATA.TRAJECTORY_UNITS=cycles", "DATA.MATRIX=32,32", "DATA.SHOTS_PER_FRAME=32"]
    out = run("MODEL.MODEL_NAME=cg_sense", "DATA.TEST=a.npy", "DATA.DELAY_CORRECTION=False", *keys)
    assert relative_error(helpers.reconstruction(out, "a.h5"), image) < 1e-4


@pytest.mark.matrix
@pytest.mark.parametrize("coils", [1, 3])
@pytest.mark.parametrize("delays", [[[0.4, 0.1], [0.1, -0.3]], [[-1.2, 0], [0, -0.9]], [[0, 0], [0, 0]]])
def test_gradient_delays_are_found(tmp_path, coils, delays):
    trajectory = SPOKES[:16]
    true = trajectory + (trajectory[:, :1] / -16 @ np.float32(delays))
    np.savez(
        tmp_path / "a.npz",
        kspace=sampled(COILS[:coils], true) + 0.01 * helpers.noise(coils, 16, 64),
        trajectory=trajectory,
    )
    assert np.abs(recon.read(tmp_path / "a.npz", strict=True).trajectory[0] - true).max() < 0.02
    assert np.array_equal(recon.read(tmp_path / "a.npz", delay_correction=False).trajectory[0], trajectory)


@pytest.mark.parametrize("kind", ["golden_angle", "spiral_arms"])
def test_an_object_larger_than_the_field_of_view(image_of, kind):
    images, trajectory = ifft(head(64, 4))[0], draw_trajectory(kind, (64, 64), 2.5)
    np.savez("a.npz", kspace=sampled(images, trajectory) * 64 / 40, trajectory=trajectory * 40 / 64, matrix=(40, 40))
    assert min(recon.read("a.npz", no_crop=True).crop) > 40
    assert (
        relative_error(image_of("a.npz", "--no-delay-correction"), crop(np.linalg.norm(images, axis=0), 40, 40)[None])
        < 0.08
    )


@pytest.mark.parametrize("kind", ["uniform_spokes", "spiral_arms"])
@pytest.mark.slow
def test_every_method_without_training_beats_gridding(run, kind):
    words = [
        f"MASK.TYPE={kind}",
        "SIMULATED.SIZES=48",
        "SIMULATED.COILS=6",
        "SIMULATED.VOLUMES=1,1,1",
        "SIMULATED.SLICES=1",
    ]
    for name, gain in {"cg_sense": 3, "l1_wavelet": 4, "tv": 4, "pretrained": 6}.items():
        result = scores(run(*words, f"MODEL.MODEL_NAME={name}", "TRAIN.ENABLE=False", out=name))
        assert result["mean"]["psnr"] > result["zero_filled"]["mean"]["psnr"] + gain, name
        assert result["acceleration"]["mean"] == pytest.approx(4.5, abs=0.7)


@pytest.mark.parametrize("name", SMALL)
@pytest.mark.slow
def test_every_network_learns_or_refuses(run, refused, name):
    words = [*named(name), "MASK.TYPE=golden_angle", "SOLVER.MAX_STEPS=1", "DATA.VAL=[]", "TEST.ENABLE=False"]
    if getattr(getattr(make(name), "needs", None), "cartesian", False):
        assert "cannot take spokes or spirals" in refused(*words)
    else:
        assert np.isfinite(records(run(*words, "LOG_PERIOD=1"))[0]["loss"])


@pytest.mark.parametrize(
    "words",
    [
        "AUG.ENABLE=True AUG.SCHEDULE=constant AUG.NOISE=0.1 DATA.TRAIN_CROP_SIZE=24,20 INPUT.COMPRESS=1",
        "MODEL.LOW_MEMORY=True PRECISION=bf16 INPUT.REMOVE_OVERSAMPLING=True",
        "LOSS.NAMES=l1,kspace_l1,data_consistency MODEL.MAP_NET.ENABLE=True MODEL.MAP_NET.POOLS=1 INPUT.SCALING=kspace",
        "SIMULATED.KIND=cine SIMULATED.FRAMES=3 DATA.TRAIN_FRAMES=2 INPUT.ESPIRIT_SETS=1 DATA_LOADER.NUM_WORKERS=1",
        "SSDU.ENABLE=True SSDU.LOSS_NAMES=ssdu,l1 DATA.TRAIN_SUPERVISED=simulated DATA.TRAIN_STRIP_ROWS=8",
    ],
)
@pytest.mark.slow
def test_the_options_of_training(run, words):
    out = run(*RIM, "MASK.TYPE=spiral_arms", "SOLVER.MAX_EPOCH=1", *words.split())
    assert all(np.isfinite(record["loss"]) for record in records(out))
    assert scores(out)["mean"]["psnr"] > 10


@pytest.mark.slow
def test_self_supervision_holds_out_whole_shots(run, tool, tmp_path):
    (tmp_path / "scans").mkdir()
    for seed in range(2):
        trajectory = draw_trajectory("golden_angle", SHAPE, 2, seed=seed)
        np.savez(
            f"scans/{seed}.npz",
            kspace=sampled(ifft(helpers.kspace(1, 3, 32, 32, seed))[0], trajectory),
            trajectory=trajectory,
        )
    data = ["DATA.TRAIN=scans", "DATA.VAL=scans", "DATA.TEST=scans", "DATA.DELAY_CORRECTION=False", "SSDU.ENABLE=True"]
    out = run(*RIM, *data, helpers.OVERLAP, "SOLVER.MAX_EPOCH=8", "SOLVER.BASE_LR=0.01", "TRAIN.EVAL_PERIOD=4")
    losses = [record["loss"] for record in records(out, "val")]
    assert losses[-1] < losses[0]
    assert "adapted" in tool("reconstruct", "scans/0.npz", "--adapt-steps", 1, "--no-delay-correction")

    volume = recon.read("scans/0.npz", delay_correction=False)._volume
    sample = HoldOut().split(acquired_dataset(volume, Pipeline(), Needs()).evaluation_sample(volume, 0), 0)
    assert sample.held_out.any(-1).sum() == sample.held_out.all(-1).sum() == 6
    before = make_example(sample, Pipeline(), Needs())
    sample.kspace[sample.held_out.expand_as(sample.kspace)] *= 3
    after = make_example(sample, Pipeline(), Needs())
    assert torch.equal(before.y.kspace, after.y.kspace)
    assert torch.equal(before.y.maps, after.y.maps)
    assert relative_error(after.kspace, 3 * before.kspace) < 1e-5


@pytest.mark.slow
@pytest.mark.cpu
def test_the_shipped_config_resumes_exactly_on_two_processes(tmp_path, monkeypatch):
    words = [
        "--cfg",
        helpers.ROOT / "configs/radial_rim.yaml",
        "LOSS.NAMES=my_lab.l2_that_may_stop",
        "TEST.ENABLE=False",
    ]
    helpers.torchrun(2, *words, "OUTPUT_DIR", tmp_path / "unbroken")
    with monkeypatch.context() as patch:
        patch.setenv("STOP_AT_CALL", "2")
        helpers.torchrun(2, *words, "OUTPUT_DIR", tmp_path / "stopped", check=False)
    assert soak.outcome(tmp_path / "stopped")["outcome"] == "suspended"
    helpers.torchrun(2, *words, "OUTPUT_DIR", tmp_path / "stopped")
    soak.assert_same_run(tmp_path / "stopped", tmp_path / "unbroken")


@pytest.mark.slow
def test_real_scans_need_no_options(real_data, tool, image_of):
    printed = tool("check", real_data / "radial", "--strict")
    assert "25 spokes of 256 samples, delayed by -0.2" in printed
    assert "256 spokes" in printed
    image = image_of(real_data / "cases/built/radial_traj.h5", "--strict")
    assert shape_error(image.squeeze(), np.load(real_data / "cases/built/radial_traj.h5.expected.npy").squeeze()) < 0.02
