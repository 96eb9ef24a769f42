"""One scan in every raw format, and its place in the patient in every output."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

import h5py
import helpers
import nibabel
import numpy as np
import pydicom
import pytest
from helpers import kspace, oracle, relative_error
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from raw_files import lines_of, write_ismrmrd, write_twix
from scipy import ndimage
from scipy.spatial.transform import Rotation
from sequences import Sequence

import recon
from recon import cli

ZERO_FILLED = ["-m", "zero_filled"]
RAS = np.array([-1, -1, 1])
VOXEL = (4, 4, 5)


@dataclass
class Scan:
    """A disc with a bright marker, acquired with an oversampled readout."""

    seed: int
    rows: int = 16
    columns: int = 20
    slices: int = 3
    gap: float = 1.5
    echoes: int = 2
    averages: int = 1
    skipped: int = 0  # by partial Fourier
    reference: str = ""

    def __post_init__(self):
        rng = self.rng = np.random.default_rng(self.seed)
        self.rotation = Rotation.from_quat(rng.standard_normal(4))
        phase, readout, normal = self.rotation.as_matrix().T
        heights = (VOXEL[2] + self.gap) * np.arange(self.slices)
        self.positions = rng.uniform(-40, 40, 3) + heights[:, None] * normal
        u = (np.arange(2 * self.rows) - self.rows)[:, None, None]
        v = (np.arange(self.columns) - self.columns // 2)[:, None]
        points = self.positions[:, None, None] - VOXEL[0] * u * readout - VOXEL[1] * v * phase
        self.marker = points[rng.integers(self.slices), self.rows + rng.integers(1, 4), self.columns // 2 - 2]
        body = (u**2 + v**2 < 36)[..., 0] + 9 * np.exp(-((points - self.marker) ** 2).sum(-1) / 20)
        coils = np.stack([np.exp(0.1j * u + 0.02 * v), np.exp(0.02 * u - 0.2j * v)])[..., 0]
        decay = (0.7 * np.exp(0.5j)) ** np.arange(self.echoes)
        self.kspace = helpers.fft(decay[:, None, None, None, None] * body[:, None] * coils)  # [echo, slice, coil, ...]

        columns = np.arange(self.skipped, self.columns)
        middle = [y for y in columns if abs(y - self.columns // 2) <= 3]
        own = [y for y in columns if not self.reference or (y - self.columns // 2) % 2 == 0]
        extra = {"": [], "embedded": [y for y in middle if y not in own], "separate": middle}[self.reference]
        self.mask = np.isin(np.arange(self.columns), own + extra * (self.reference == "embedded"))
        self.places = [*range(0, self.slices, 2), *range(1, self.slices, 2)]  # by the counter of a slice
        steps = [(y, False) for y in own] + [(y, True) for y in extra]
        shots = [(*step, counter, n) for step in steps for counter in range(self.slices) for n in range(self.averages)]
        self.shots = [shots[index] for index in rng.permutation(len(shots))]

    def expected(self):
        images = helpers.rss(self.kspace.reshape(-1, *self.kspace.shape[2:]) * self.mask)
        return helpers.crop(images, self.rows, self.columns)

    def lines(self):
        """Later echoes run backwards and forwards in turn, and the averages differ in gain."""
        for y, is_reference, counter, average in self.shots:
            for echo in range(self.echoes):
                place = self.places[counter]
                gain = 1 + 0.2 * (average - (self.averages - 1) / 2)
                data = gain * self.kspace[echo, place, :, :, y]
                options = {"y": y - self.skipped, "slice": counter, "average": average, "contrast": echo}
                options |= {"position": self.positions[place], "rotation": self.rotation}
                options["centre_line"] = self.columns // 2 - self.skipped
                flags = ["PARALLEL_CALIBRATION"] * is_reference + ["REVERSE"] * (echo % 2)
                flags += ["SURFACECOILCORRECTIONSCAN_DATA"] if y == self.columns // 2 else []
                yield data[:, ::-1] if echo % 2 else data, options | {"flag": " ".join(flags)}

    @property
    def matrix(self):
        return (2 * self.rows, self.columns, 1), (self.rows, self.columns, 1)

    def as_twix(self, folder):
        return write_twix(folder / "twix.dat", list(self.lines()), *self.matrix, voxel=VOXEL)

    def as_converted(self, folder):
        """As siemens_to_ismrmrd writes it: after an adjustment, and with a centre that ignores partial Fourier."""
        path = folder / "converted.h5"
        write_ismrmrd(path, lines_of(kspace(1, 2, 16, 8)[0]), (16, 8, 1), (8, 8, 1), group="dataset_1")
        mode = f"<parallelImaging><calibrationMode>{self.reference or 'other'}</calibrationMode></parallelImaging>"
        return write_ismrmrd(path, self.lines(), *self.matrix, group="dataset_2", voxel=VOXEL, encoding=mode)

    def as_pulseq(self, folder):
        fov = np.multiply(VOXEL, (self.rows, self.columns, 1)) / 1000
        sequence = Sequence(fov, self.matrix[0], oversampling=2)
        for y, is_reference, counter, average in self.shots:
            sequence.excite(offset=(VOXEL[2] + self.gap) * self.places[counter] / 1000)
            for echo in range(self.echoes):
                sequence.read(y - self.columns // 2, backwards=echo % 2, AVG=average, REF=int(is_reference))
        lines = [(data, {key: each[key] for key in ("position", "rotation")}) for data, each in self.lines()]
        return sequence.write(folder / "pulseq.dat", lines, name="any name.seq")


def brightest_point(nifti):
    voxels = nifti.get_fdata()
    voxels = voxels.reshape(*voxels.shape[:3], -1)[..., 0]
    return nibabel.affines.apply_affine(nifti.affine, np.unravel_index(voxels.argmax(), voxels.shape))


@pytest.mark.slow
@settings(max_examples=12)
@given(
    st.builds(
        Scan,
        seed=st.integers(0, 10**6),
        rows=st.sampled_from([16, 18]),
        columns=st.sampled_from([16, 20, 22]),
        slices=st.integers(1, 3),
        gap=st.sampled_from([0, 1.5, 7]),
        echoes=st.integers(1, 3),
        averages=st.integers(1, 2),
        skipped=st.sampled_from([0, 4]),
        reference=st.sampled_from(["", "embedded", "separate"]),
    )
)
def test_every_raw_format_gives_one_image_at_one_place(scan):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for path in (scan.as_twix(folder), scan.as_converted(folder), scan.as_pulseq(folder)):
            cli.main(
                ["reconstruct", str(path), "-o", name + "/out", "-f", "npy", "-f", "nii", "--strict", *ZERO_FILLED]
            )
            assert relative_error(np.load(folder / f"out/{path.stem}.npy"), scan.expected()) < 1e-3, path
            nifti = nibabel.load(folder / f"out/{path.stem}.nii", mmap=False)
            assert np.abs(brightest_point(nifti) - RAS * scan.marker).max() < 0.01, path
            assert nifti.header["sform_code"] == nifti.header["qform_code"] == 1
            assert np.abs(nifti.get_qform() - nifti.get_sform()).max() < 0.01
            assert (recon.read(path).calibration is not None) == (scan.reference == "separate")


@pytest.mark.matrix
@pytest.mark.parametrize("write", [write_twix, write_ismrmrd])
def test_a_3d_scan_with_oversampling_on_every_axis(tool, tmp_path, write):
    rotation, position, grid = Rotation.from_rotvec([0.3, 1, -2]), np.array([5, -20, 11]), (36, 23, 21)
    images = np.zeros((2, *grid), complex)
    images[:, 11:25, 5:18, 5:16] = 1
    images[:, 20, 8, 12] = 5
    data = np.fft.fftshift(np.fft.fftn(np.fft.ifftshift(images, (1, 2, 3)), axes=(1, 2, 3)), (1, 2, 3))
    lines = [line for z in range(21) for line in lines_of(data[..., z], z=z, position=position, rotation=rotation)]
    path = write(tmp_path / "a.dat", lines, grid, (18, 18, 16), voxel=(2, 2, 3))
    phase, readout, normal = rotation.as_matrix().T
    marker = position - 2 * (20 - 18) * readout - 2 * (8 - 11) * phase - 3 * (12 - 10) * normal
    tool("prepare", "rewrite", path, "prepared")
    for source, words in ((path, []), (path, ["--no-crop"]), ("prepared/a.h5", [])):
        tool("reconstruct", source, "-o", "a.nii", "--overwrite", *words)
        assert np.abs(brightest_point(nibabel.load("a.nii", mmap=False)) - RAS * marker).max() < 0.01


def test_the_place_survives_prepare_tests_and_python(tool, run, tmp_path):
    scan = Scan(1)
    path = scan.as_twix(tmp_path)
    tool("prepare", "rewrite", path, "prepared", "--compress", 1)
    tool("reconstruct", "prepared/twix.h5", "-o", "a.nii")
    nifti = nibabel.load("a.nii", mmap=False)
    assert nifti.shape == (20, 16, 3, 2)
    assert np.abs(brightest_point(nifti) - RAS * scan.marker).max() < 0.01
    assert np.allclose(recon.read(path).affine, nifti.affine[:, [2, 1, 0, 3]], atol=1e-3)
    assert recon.read(path).stacks == 2

    out = run(*helpers.ZERO_FILLED, "DATA.TEST", path, "DATA.OUTPUT_CROP=11x13", "MASK.ACCELERATIONS=1")
    with h5py.File(next(out.glob("test/*/reconstructions/twix.h5"))) as file:
        image, affine = file["reconstruction"][:3], file.attrs["affine"]
    brightest = nibabel.affines.apply_affine(affine, np.unravel_index(image.argmax(), image.shape))
    assert np.abs(brightest - RAS * scan.marker).max() < 0.01

    with h5py.File("prepared/twix.h5", "a") as file:
        file.attrs["recon_origin"] = '{"series": "many"}'
    assert "prepare it again" in tool("check", "prepared/twix.h5", fails=True)


def test_nifti_claims_no_orientation_that_it_lacks(tool, tmp_path):
    np.save("plain.npy", kspace(1)[0, 0])
    uneven = [{"position": height, "rotation": Rotation.identity()} for height in (0, 5, 14)]
    turned = [{"position": 0, "rotation": Rotation.from_rotvec([angle, 0, 0])} for angle in (0, 1, 2)]
    for name, poses in {"uneven.dat": uneven, "turned.dat": turned, "bare.dat": [{}] * 3}.items():
        lines = [line for n, pose in enumerate(poses) for line in lines_of(kspace(3)[n], slice=n, **pose)]
        write_twix(tmp_path / name, lines, (24, 32, 1), (24, 32, 1))
    for name in ("plain.npy", "uneven.dat", "turned.dat", "bare.dat"):
        printed = tool("reconstruct", name, "-o", "a.nii", "--overwrite")
        header = nibabel.load("a.nii").header
        assert header["sform_code"] == header["qform_code"] == 0
        assert ("no orientation" in printed) == (name in ("uneven.dat", "turned.dat"))
    assert "warning" not in tool("reconstruct", "uneven.dat", "-o", "a.dcm", "-f", "dcm")
    heights = [pydicom.dcmread(path).ImagePositionPatient[2] for path in sorted(Path("a.dcm").iterdir())]
    assert heights == [0, 5, 14]


@pytest.mark.matrix
@pytest.mark.parametrize("index", range(24))
def test_a_picture_is_as_radiologists_view_it(tool, tmp_path, index):
    """The marker lies towards the patient's left, back and feet, which is the lower right in every view."""
    rotation = Rotation.create_group("O")[index]
    phase, readout, _ = rotation.as_matrix().T
    u, v = np.arange(-12, 12)[:, None, None], np.arange(-16, 16)[:, None]
    image = (u**2 + v**2 < 81)[..., 0] * (1 + 0.04 * ((-u * readout - 2 * v * phase) @ [1, 1, -1]))
    lines = lines_of(helpers.fft(image)[None], rotation=rotation)
    tool("reconstruct", write_ismrmrd(tmp_path / "a.h5", lines, (24, 32, 1), (24, 32, 1)), "-o", "a.png")
    picture = np.asarray(Image.open("a.png"), float)
    assert sorted(picture.shape) == [24, 64]
    assert (np.subtract(ndimage.center_of_mass(picture), ndimage.center_of_mass(picture > 5)) > 0.3).all()


def overlay(image, reference):
    """A NIfTI's voxels at the places of those of another."""
    to_image = np.linalg.inv(image.affine) @ reference.affine
    places = nibabel.affines.apply_affine(to_image, np.moveaxis(np.indices((*reference.shape, 1)[:3]), 0, -1))
    assert np.abs(places - places.round()).max() < 0.01
    return np.asarray(image.dataobj)[tuple(np.moveaxis(places.round().astype(int) % image.shape[:3], -1, 0))]


def test_a_real_scan_overlays_the_scanners_own_image(real_data, tool):
    tool("reconstruct", real_data / "cases/real/sagittal.dat", "-o", "a.nii", "--strict")
    theirs = nibabel.load(real_data / "cases/real/sagittal.expected.nii")
    assert np.corrcoef(overlay(nibabel.load("a.nii"), theirs).ravel(), theirs.get_fdata().ravel())[0, 1] > 0.99


def dicom_errors(folder):
    return [
        line
        for path in folder.iterdir()
        for line in oracle("dciodvfy", path, cwd=folder).splitlines()
        if "Error" in line
    ]


@pytest.mark.matrix
@pytest.mark.parametrize("seed", range(3))
def test_dicom_is_valid_and_converts_to_our_nifti(tool, tmp_path, seed):
    tool("reconstruct", Scan(seed).as_converted(tmp_path), "-f", "dcm", "-f", "nii", "--complex", "-o", "out")
    folder = tmp_path / "out/converted_dicom"
    files = [pydicom.dcmread(path) for path in sorted(folder.iterdir())]
    assert len(files) == 12
    assert len({file.SeriesInstanceUID for file in files}) == 4
    assert all(
        f.ImageType[0] == "DERIVED" and "not for clinical use" in f.ImageComments and not f.PatientName for f in files
    )
    assert not any(word in path.read_bytes() for path in folder.iterdir() for word in (b"SECRET", b"converted"))
    assert dicom_errors(folder) == []

    oracle("dcm2niix", "-f", "%s", "-o", tmp_path, folder, cwd=tmp_path)
    for number, (echo, name) in enumerate([(echo, name) for echo in (0, 1) for name in ("", "_phase")], 1):
        (theirs,) = map(nibabel.load, tmp_path.glob(f"{number}*.nii"))
        ours = nibabel.load(f"out/converted{name}.nii")
        assert np.abs(overlay(ours, theirs)[..., echo] - theirs.get_fdata()).max() < 1e-3


def test_dicom_has_time_points_and_leaves_no_older_files(tool, tmp_path):
    data, pose = kspace(6), {"rotation": Rotation.from_rotvec([0.1, 0.2, 0])}
    lines = [
        line
        for n in range(6)
        for line in lines_of(
            data[n], slice=n % 2, repetition=n // 2, position=pose["rotation"].apply([0, 0, 4 * (n % 2)]), **pose
        )
    ]
    tool(
        "reconstruct",
        write_twix(tmp_path / "a.dat", lines, (24, 32, 1), (24, 32, 1)),
        "-f",
        "dcm",
        "-f",
        "nii",
        "-o",
        ".",
    )
    oracle("dcm2niix", "-f", "theirs", "-o", tmp_path, "a_dicom", cwd=tmp_path)
    theirs = nibabel.load("theirs.nii")
    assert relative_error(overlay(nibabel.load("a.nii"), theirs), theirs.get_fdata()) < 1e-3

    (tmp_path / "a_dicom/mine.dcm").touch()
    np.save("a.npy", data[0, 0])
    assert "never replaced" in tool("reconstruct", "a.npy", "-f", "dcm", "-o", ".", "--overwrite", fails=True)
    (tmp_path / "a_dicom/mine.dcm").unlink()
    tool("reconstruct", "a.npy", "-f", "dcm", "-o", ".", "--overwrite")
    (only,) = (tmp_path / "a_dicom").iterdir()
    assert "ImageOrientationPatient" not in pydicom.dcmread(only)
    assert dicom_errors(only.parent) == []


@pytest.mark.parametrize(
    "words", [[], ZERO_FILLED, ["-m", "cg_sense"], ["-m", "grappa", "--compress", 3], ["--augment"]]
)
@pytest.mark.slow
def test_the_phase_between_echoes_is_the_field_map(tool, image_of, tmp_path, words):
    u, v = np.linspace(-1, 1, 40)[:, None], np.linspace(-1, 1, 48)
    field = 2 * u + v**2 - 0.5
    first = helpers.ifft(kspace(2, 6, 40, 48))
    echoes = [first, first * np.exp(1j * field + 1.5 * v)]  # The second is brighter near other coils.
    columns = None if words == ZERO_FILLED else np.flatnonzero(helpers.line_mask(48, 2, 16))
    lines = [
        line
        for echo in (0, 1)
        for n in (0, 1)
        for line in lines_of(helpers.fft(echoes[echo][n]), columns, slice=n, contrast=echo)
    ]
    path = write_ismrmrd(tmp_path / "a.h5", lines, (40, 48, 1), (40, 48, 1))
    image = image_of(path, "--complex", *words)
    assert relative_error(np.abs(image), image_of(path, *words)) < 1e-5
    inside = u**2 + v**2 < 0.5
    assert np.abs(np.angle(image[2:] * image[:2].conj() * np.exp(-1j * field)))[:, inside].mean() < 0.04
    assert np.abs(np.angle(image[0] * image[1].conj()))[inside].mean() < 0.05
    if not words:
        assert (
            relative_error(recon.reconstruct(recon.read(path), recon.load_model("pretrained"), complex=True), image)
            < 1e-4
        )
        tool("prepare", "rewrite", path, "prepared", "--compress", 3)
        again = image_of("prepared/a.h5", "--complex")
        assert np.abs(np.angle(again[2:] * again[:2].conj() * np.exp(-1j * field)))[:, inside].mean() < 0.04


def test_each_format_holds_the_complex_image(tool, tmp_path):
    image = helpers.ifft(kspace(1, 1))[0, 0]
    np.save("a.npy", helpers.fft(image))
    tool(
        "reconstruct",
        "a.npy",
        "--complex",
        "-o",
        "out",
        *(f"-f{kind}" for kind in ("h5", "npy", "cfl", "nii.gz", "png")),
    )
    magnitude, phase = (nibabel.load(f"out/a{name}.nii.gz").get_fdata()[..., 0].T for name in ("", "_phase"))
    found = [helpers.read("out/a.h5")[0], np.load("out/a.npy")[0], helpers.read_cfl(tmp_path / "out/a.cfl")]
    assert all(relative_error(each, image) < 1e-4 for each in [*found, magnitude * np.exp(1j * phase)])
    Path("out/a.nii.gz").unlink()
    Path("out/a_phase.nii.gz").write_text("mine")
    assert "a_phase.nii.gz: exists" in tool("reconstruct", "a.npy", "--complex", "-o", "out/a.nii.gz", fails=True)
