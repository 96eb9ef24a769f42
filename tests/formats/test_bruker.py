"""Bruker ParaVision: a real scan beside the scanner's image, and built ones for the loops that it lacks."""

import numpy as np
import pytest
from brukerapi.dataset import Dataset
from helpers import relative_error, shape_error
from internals import volume_of
from scipy.ndimage import map_coordinates

import recon

PLAIN = ["-m", "zero_filled", "--strict"]
MATRIX = np.array([24, 20, 16])
MILLIMETRES = 0.5


def parameters(values):
    def record(name, value):
        if np.ndim(value) == 0:
            return f"##${name}={value}"
        return f"##${name}=( {', '.join(map(str, np.shape(value)))} )\n{' '.join(map(str, np.ravel(value)))}"

    records = ["##TITLE=Parameter List", "##JCAMPDX=4.24", *(record(*item) for item in values.items()), "##END="]
    return "\n".join(records) + "\n"


def objects(slices, echoes, coils, dimensions):
    """[slice, echo, coil, ...] images that all differ, and have no symmetry."""
    axes = np.meshgrid(*(np.linspace(-1, 1, n) for n in MATRIX[:dimensions]), indexing="ij")
    blob = np.exp(-sum(9 * (u - 0.15 * (n - 0.5)) ** 2 for n, u in enumerate(axes))) * (1 + 0.5 * (axes[0] > 0.2))
    gains = (1 + np.arange(slices))[:, None, None] * 0.7 ** np.arange(echoes)[:, None] * np.ones(coils)
    maps = np.stack([np.exp((0.5 + 1j) * coil * axes[1]) for coil in range(coils)])
    return 1e5 * gains.reshape(*gains.shape, *[1] * dimensions) * blob * maps


def write_bruker(folder, images, train=1, steps=None, offset=0.0, is_360=False, **changes):
    """The field of view is `offset` mm off the isocentre along the phase, and the slices are interleaved."""
    slices, echoes, coils, *size = images.shape
    axes = tuple(range(3, images.ndim))
    steps = np.arange(size[1]) - size[1] // 2 if steps is None else np.array(steps)
    kspace = np.fft.fftshift(np.fft.fftn(np.fft.ifftshift(images, axes), axes=axes, norm="ortho"), axes)
    kspace = kspace.reshape(slices * echoes, coils, *size[:2], -1)[..., steps + size[1] // 2, :]
    # The image runs against the gradient, so an object at +offset has the phase of a place at -offset.
    kspace = kspace * np.exp(2j * np.pi * steps * offset / (size[1] * MILLIMETRES))[:, None]
    order = [index * echoes + echo for index in [*range(0, slices, 2), *range(1, slices, 2)] for echo in range(echoes)]
    if changes.get("EchoAcqMode") == "allEchoes":
        kspace[1::2] = kspace[1::2, :, ::-1].copy()
    readouts = [
        kspace[number, :, :, first + step, partition]
        for partition in range(kspace.shape[-1])
        for first in range(0, len(steps), train)
        for number in order
        for step in range(train)
    ]
    numbers = np.array(readouts, "c8").view("f4").round().astype("<i4").reshape(len(readouts), -1)
    encoded = [size[0], len(steps), *size[2:]]
    acqp = {
        "ACQ_sw_version": "<PV-360.3.2>" if is_360 else "<PV 6.0.1>",
        "PULPROG": "<MSME.ppg>",
        "ACQ_dim": len(size),
        "ACQ_dim_desc": ["Spatial"] * len(size),
        "ACQ_size": [1024, 1] if is_360 else [2 * size[0], *encoded[1:]],
        "ACQ_phase_factor": train,
        "NI": slices * echoes,
        "NR": 1,
        "NSLICES": slices,
        "ACQ_obj_order": order,
        "ACQ_echo_time": 10.0 * (1 + np.arange(echoes)),
        "ACQ_fov": np.multiply(size, MILLIMETRES / 10),
        "ACQ_grad_matrix": np.tile(np.eye(3), (slices, 1, 1)),
        "ACQ_patient_pos": "Foot_Supine",
        "ACQ_read_offset": np.zeros(slices),
        "ACQ_phase1_offset": np.full(slices, offset),
        "ACQ_slice_offset": 2.0 * np.arange(slices),
        "GO_raw_data_format": "GO_32BIT_SGN_INT",
        "GO_block_size": "Standard_KBlock_Format",
        "BYTORDA": "little",
    }
    method = {
        "Method": "<Bruker:MSME>",
        "PVM_Matrix": size,
        "PVM_EncMatrix": encoded,
        "PVM_EncSteps1": steps,
        "PVM_Fov": np.multiply(size, MILLIMETRES),
        "PVM_SliceThick": 1,
        "PVM_NEchoImages": echoes,
        "PVM_EncNReceivers": coils,
        **changes,
    }
    folder.mkdir(parents=True)
    jobs = f"##$ACQ_jobs=( 1 )\n({2 * size[0]}, 1, 0, {len(readouts)}, 101, 50000, {len(readouts)}, 1, <job0>)\n"
    (folder / "acqp").write_text(parameters(acqp).replace("##END", jobs * is_360 + "##END"))
    (folder / "method").write_text(parameters(method))
    padding = 0 if is_360 else -numbers.shape[1] % 256
    np.pad(numbers, ((0, 0), (0, padding))).tofile(folder / ("rawdata.job0" if is_360 else "fid"))
    return folder


def by_stacks(images):
    """The magnitudes of one echo after the other."""
    return np.linalg.norm(images, axis=2).swapaxes(0, 1).reshape(-1, *images.shape[-2:])


def test_a_real_scan_is_the_scanners_image_at_the_scanners_place(real_data, image_of):
    folder = real_data / "bruker/flash"
    images, geometry = image_of(folder, "--strict"), volume_of(folder / "fid").image_geometry
    theirs = Dataset(folder / "pdata/1/2dseq")
    for index, image in enumerate(images):
        pixels = np.indices(image.shape).reshape(2, -1).T
        places = geometry.origins[index] + pixels @ geometry.steps()[index, 1:]
        own = np.linalg.solve(theirs.affine_of_package(index), np.c_[places, np.ones(len(places))].T)
        assert np.abs(own[2]).max() < 1e-6
        expected = map_coordinates(theirs.data[..., index].astype(float), own[:2], order=1, mode="nearest")
        assert np.corrcoef(image.ravel(), expected)[0, 1] > 0.99


@pytest.mark.parametrize("is_360", [False, True])
def test_slices_echoes_and_coils_in_trains(tmp_path, image_of, is_360):
    images = objects(slices=3, echoes=2, coils=3, dimensions=2)
    steps = np.arange(-10, 10).reshape(4, 5).T.ravel()
    folder = write_bruker(tmp_path / "5", images, train=4, steps=steps, is_360=is_360)
    assert relative_error(image_of(folder, *PLAIN), by_stacks(images)) < 1e-4
    scan = recon.read(folder)
    assert (scan.echo_times, scan.voxel_size) == ((0.01, 0.02), (2, 0.5, 0.5))
    sorted_by_brukerapi = Dataset(folder).kspace[:, :, :, 0].transpose(2, 3, 0, 1)
    assert relative_error(scan.kspace[[0, 3, 1, 4, 2, 5]], sorted_by_brukerapi) < 1e-6


def test_a_field_of_view_off_the_isocentre(tmp_path, image_of):
    images = objects(slices=1, echoes=1, coils=1, dimensions=2)
    centred, moved = (write_bruker(tmp_path / str(offset), images, offset=offset) for offset in (0, 3.3))
    assert relative_error(image_of(moved, *PLAIN), by_stacks(images)) < 1e-4
    assert np.linalg.norm(recon.read(moved).affine - recon.read(centred).affine) == pytest.approx(3.3)


def test_3d_with_bipolar_echoes(tmp_path, image_of):
    images = objects(slices=1, echoes=2, coils=2, dimensions=3)
    folder = write_bruker(tmp_path / "5", images, EchoAcqMode="allEchoes")
    (folder / "acqp").write_text((folder / "acqp").read_text().replace("PV 6.0.1", "PV 5.1"))
    assert relative_error(image_of(folder, *PLAIN), by_stacks(images)) < 1e-4


def test_an_accelerated_scan(tmp_path, image_of):
    images = objects(slices=1, echoes=1, coils=4, dimensions=2)
    folder = write_bruker(tmp_path / "5", images, steps=[-10, -8, -6, *range(-4, 5), 6, 8])
    assert shape_error(image_of(folder, "-m", "cg_sense"), by_stacks(images)) < 0.03


def test_a_study_is_searched_and_knows_its_subject(tmp_path, tool):
    for number in "56":
        write_bruker(tmp_path / "study" / number, objects(1, 1, 1, 2) * int(number))
    (tmp_path / "study/subject").write_text(parameters({"SUBJECT_id": "<SECRET7>"}))
    (tmp_path / "study/notes.fid").touch()
    printed = tool("reconstruct", "study", *PLAIN)
    assert "SECRET" not in printed
    assert [path.parent.name for path in sorted(tmp_path.glob("reconstructions/*/fid.h5"))] == ["5", "6"]
    (person,) = {volume_of(tmp_path / "study" / number / "fid").origin.person for number in "56"}
    assert person


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"Method": "<Bruker:DtiEpi>"}, "kind EPI"),
        ({"Method": "<Bruker:UTE3D>"}, "kind radial"),
        ({"PVM_NEchoImages": 5}, "does not tell their order"),
        ({"PVM_EncSteps1": np.arange(10)}, "its parameters describe"),
        ({"PVM_Fov": "wide"}, "parameters cannot be read"),
        ({"PVM_EncSteps2": "( 99999999999 )\n@99999999999*(0)"}, "past the limit"),
    ],
)
def test_the_rest_is_refused_by_name(tmp_path, tool, changes, message):
    assert message in tool("check", write_bruker(tmp_path / "5", objects(1, 1, 1, 2), **changes), fails=True)
