"""Scans with a 3-D trajectory in every format, and the place of a volume in the patient."""

import helpers
import nibabel
import numpy as np
import pydicom
import pypulseq as pp
import pytest
import torch
import volumes
from helpers import oracle, relative_error, shape_error
from PIL import Image
from raw_files import lines_of, write_ismrmrd
from scipy.spatial.transform import Rotation
from sequences import SYSTEM, Sequence
from volumes import SHAPE, body, coil_images, sampled, spokes

import recon

GRIDDING = ["-m", "zero_filled", "--no-delay-correction"]
TRUTH = body()
SPOKES = spokes(acceleration=0.7)
KSPACE = sampled(coil_images(TRUTH), SPOKES)
ROTATION, POSITION, VOXEL = Rotation.from_rotvec([0.5, -0.3, 0.2]), np.array([3, 15, -8]), np.array([4, 3, 5])


def from_python(name, kspace=KSPACE[None], trajectory=SPOKES, **options):
    options = {"matrix": SHAPE, "delay_correction": False} | options
    return recon.reconstruct(kspace, recon.load_model(name), trajectory=trajectory, **options)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["cg_sense", "l1_wavelet", "tv", "pretrained", "pretrained_v2", "pretrained_v1"])
def test_every_method_beats_gridding_at_any_scale(name):
    few = SPOKES[:60]
    kspace = 1e-7 * KSPACE[None, :, :60]
    image, gridded = (1e7 * from_python(each, kspace, few) for each in (name, "zero_filled"))
    assert image.shape == SHAPE
    assert relative_error(image[TRUTH > 0], TRUTH[TRUTH > 0]) < 0.6 * relative_error(
        gridded[TRUTH > 0], TRUTH[TRUTH > 0]
    )


@pytest.mark.slow
def test_what_a_slice_can_be_asked_for(device):
    model = recon.load_model("cg_sense", steps=5)
    images = recon.reconstruct_images(
        torch.from_numpy(KSPACE[None, :, :80]).to(device),
        model,
        ["complex", "error", "mask", "zero_filled"],
        trajectory=SPOKES[:80],
        matrix=SHAPE,
        augment=True,
    )
    assert {image.shape for image in images.values()} == {SHAPE}
    assert relative_error(images["complex"].abs().cpu().numpy(), TRUTH) < 0.15
    assert images["mask"].float().mean() < 0.5


@pytest.mark.slow
def test_arrays_as_people_save_them(image_of, tool, tmp_path):
    np.savez("a.npz", kspace=KSPACE, trajectory=SPOKES, matrix=SHAPE)
    expected = image_of("a.npz", "--strict", *GRIDDING)
    assert relative_error(expected, TRUTH) < 0.1
    np.savez("matlab.npz", kspace=KSPACE.T, trajectory=SPOKES.transpose(1, 0, 2) / SHAPE)
    tool("reconstruct", "--matrix", *SHAPE, "matlab.npz", "--trajectory-units", "normalised", "-o", "m.npy", *GRIDDING)
    assert relative_error(np.load("m.npy"), expected) < 1e-3
    assert "image 16 x 20 x 18" in tool("check", "a.npz")
    scan = recon.read("a.npz", delay_correction=False)
    assert scan.kspace.shape == scan.mask[:, None].repeat(4, 1).shape == scan.shape == (1, *KSPACE.shape)
    assert np.allclose(scan.trajectory[0], SPOKES)
    assert "PLANES ROWS COLUMNS" in tool("check", "a.npz", "--matrix", 20, 18, fails=True)


@pytest.mark.parametrize(
    ("trajectory", "message"),
    [
        (np.concatenate([SPOKES[..., :2], np.linalg.norm(SPOKES, axis=2, keepdims=True)], 2), "density weights"),
        (np.roll(SPOKES, 19, 1), "not at the centre"),
        (SPOKES[..., [0, 1, 0]], "one tilted plane"),
        (SPOKES * [1, 1, 40], "past the edge"),
    ],
)
def test_a_trajectory_that_does_not_belong_is_refused(trajectory, message):
    with pytest.raises(recon.ReconError, match=message):
        from_python("zero_filled", trajectory=trajectory)


def test_spokes_in_another_order_are_refused():
    kspace = sampled(coil_images(np.pad(body((8, 10, 9)), ((8, 0), (0, 10), (9, 0)))), SPOKES)
    with pytest.raises(recon.ReconError, match="disagree"):
        from_python("zero_filled", kspace[None], np.random.default_rng(0).permutation(SPOKES))


@pytest.mark.slow
def test_frames_and_their_delays(tmp_path, image_of):
    true = SPOKES + (SPOKES[:, -1:] / np.linalg.norm(SPOKES[:, -1:], axis=2, keepdims=True) * [0.6, -0.4, 0.3])
    kspace = sampled(coil_images(TRUTH), true) + 1e-3 * helpers.noise(*KSPACE.shape)
    np.savez("a.npz", kspace=kspace, trajectory=SPOKES, matrix=SHAPE)
    assert np.abs(recon.read("a.npz").trajectory[0] - true).max() < 0.1
    frames = image_of("a.npz", "--shots-per-frame", len(SPOKES) // 2, "-m", "cg_sense")
    assert frames.shape == (SHAPE[0], 2, *SHAPE[1:])
    assert max(relative_error(frame, TRUTH) for frame in frames.swapaxes(0, 1)) < 0.1


@pytest.mark.slow
def test_a_body_that_is_longer_than_the_image():
    whole = body((24, *SHAPE[1:]))
    kspace = sampled(coil_images(whole), SPOKES * [1.5, 1, 1]) * 1.5**0.5
    assert relative_error(from_python("cg_sense", kspace[None]), whole[4:-4]) < 0.1


@pytest.mark.slow
def test_bart_makes_the_data_and_the_trajectory(image_of, tmp_path):
    for line in (
        "traj -3 -r -G -x 40 -y 600 wide",
        "scale 0.5 wide t",
        "phantom -3 -k -t t k",
        "phantom -3 -k -x 20 grid",
    ):
        oracle("bart", *line.split(), cwd=tmp_path)
    ball = np.linalg.norm(np.indices((20, 20, 20)) - 10, axis=0) < 10
    expected = abs(recon.physics.ifftc(helpers.read_cfl(tmp_path / "grid") * ball, volumes.SPACE))
    assert shape_error(image_of("k.cfl", "--trajectory", "t", "--strict", "-m", "cg_sense"), expected) < 0.1


def with_marker():
    """The image of a bright point, and where that lies in LPS. Each axis runs against its direction of encoding."""
    phase, readout, normal = ROTATION.as_matrix().T
    image = TRUTH.copy()
    image[5, 13, 7] = 15
    offsets = (np.array([5, 13, 7]) - np.array(SHAPE) // 2) * VOXEL
    return coil_images(image), POSITION - offsets @ [readout, phase, normal]


def cartesian_file(path, images):
    kspace = recon.physics.fftc(images, volumes.SPACE)
    lines = [
        line for z in range(SHAPE[2]) for line in lines_of(kspace[..., z], z=z, rotation=ROTATION, position=POSITION)
    ]
    return write_ismrmrd(path, lines, SHAPE, SHAPE, voxel=VOXEL)


def radial_file(path, images):
    trajectory = np.concatenate([SPOKES, SPOKES[:1] * 0 + np.linspace(-9, 9, 40)[:, None] * [0, 0, 1]])  # one along z
    kspace = sampled(images, trajectory)
    pose = {"rotation": ROTATION, "position": POSITION}
    lines = [(kspace[:, n], {"y": n, "trajectory": each / SHAPE, **pose}) for n, each in enumerate(trajectory)]
    return write_ismrmrd(path, lines, (32, len(lines), 1), SHAPE, trajectory="radial", voxel=VOXEL)


def turning_stack_file(path, images):
    """Each partition has other spokes."""
    stars = recon.masks.draw_trajectory("golden_angle", SHAPE[:2], 1, frames=SHAPE[2])
    lines = []
    for z, star in enumerate(stars):
        kspace = sampled(images, np.pad(star, ((0, 0), (0, 0), (0, 1)), constant_values=z - SHAPE[2] // 2))
        pose = {"z": z, "rotation": ROTATION, "position": POSITION}
        lines += [(kspace[:, n], {"y": n, "trajectory": each / SHAPE[:2], **pose}) for n, each in enumerate(star)]
    return write_ismrmrd(path, lines, (32, 20, SHAPE[2]), SHAPE, trajectory="radial", voxel=VOXEL)


def pulseq_file(path, images):
    fov = VOXEL * SHAPE / 1000
    sequence = Sequence(fov, (40, 1))
    for end in -SPOKES[:200, 0] / fov:
        sequence.excite()
        gradients = [
            pp.make_trapezoid(axis, amplitude=2 * k / 8e-4, flat_time=8e-4, rise_time=1e-4, system=SYSTEM)
            for axis, k in zip("xyz", end, strict=True)
        ]
        areas = np.array([gradient.area for gradient in gradients])
        sequence.go_to(-areas / 2)
        sequence.seq.add_block(*gradients, pp.make_adc(40, dwell=2e-5, delay=1e-4))
    kspace = sampled(images, (sequence.seq.calculate_kspace()[0].T * fov).reshape(200, 40, 3))
    return sequence.write(
        path, [(line, {"rotation": ROTATION, "position": POSITION}) for line in kspace.swapaxes(0, 1)]
    )


@pytest.mark.slow
@pytest.mark.parametrize("write", [cartesian_file, radial_file, turning_stack_file, pulseq_file])
def test_a_marker_in_an_oblique_scan_lands_at_its_place(write, tool, tmp_path):
    images, marker = with_marker()
    path = write(tmp_path / ("a.dat" if write is pulseq_file else "a.h5"), images)
    tool("reconstruct", path, "-f", "nii", "-f", "dcm", "-f", "png", "-o", "out", "-m", "zero_filled")
    nifti = nibabel.load("out/a.nii")
    brightest = np.unravel_index(nifti.get_fdata().argmax(), nifti.shape)
    tolerance = 2.5 if write is pulseq_file else 0.01  # Pulseq tells no matrix, so its voxels are cubes.
    assert np.allclose((nifti.affine @ [*brightest, 1])[:3] * [-1, -1, 1], marker, atol=tolerance)

    file = max(map(pydicom.dcmread, (tmp_path / "out/a_dicom").iterdir()), key=lambda each: each.pixel_array.max())
    row, column = np.unravel_index(file.pixel_array.argmax(), file.pixel_array.shape) * np.array(
        file.PixelSpacing, float
    )
    across, down = np.array(file.ImageOrientationPatient, float).reshape(2, 3)
    assert np.allclose(
        np.array(file.ImagePositionPatient, float) + row * down + column * across, marker, atol=tolerance
    )
    assert file.MRAcquisitionType == "3D"
    with Image.open("out/a.png") as picture:
        assert picture.width > 2 * picture.height
