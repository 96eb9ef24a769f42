"""`recon fit`, from a scan and from each kind of image."""

import json

import helpers
import nibabel
import numpy as np
import pytest
from moving_scans import BODY, ECHO_TIMES, HERTZ, T2STAR, decaying, scanned, write_stacks

import recon

INSIDE = BODY > 0.4


def plane(path):
    return np.asarray(nibabel.load(path).dataobj)[:, :, 0].T


def median_error(path, truth=T2STAR):
    return np.median(abs(plane(path) / truth - 1)[INSIDE])


@pytest.fixture
def scan(tmp_path):
    return write_stacks(tmp_path / "a.h5", scanned(decaying(), noise=0.001, sampling=True))


def test_a_scan_gives_maps_with_their_sidecars_in_its_place(scan, tool, tmp_path):
    tool("fit", scan, "--map", "T2STAR")
    stems = ["a_S0map", "a_T2starmap", "a_desc-error_T2starmap"]
    expected = {"a_T2starmap.png", *(stem + ending for stem in stems for ending in (".json", ".nii.gz"))}
    assert {path.name for path in (tmp_path / "maps").glob("a_*")} == expected
    assert median_error("maps/a_T2starmap.nii.gz") < 0.01
    assert np.isnan(plane("maps/a_T2starmap.nii.gz")[BODY == 0]).all()
    sidecar = json.loads((tmp_path / "maps/a_T2starmap.json").read_text())
    assert (sidecar["Units"], sidecar["Sources"]) == ("s", ["a.h5"])
    tool("reconstruct", scan, "-o", "image.nii")
    assert np.allclose(nibabel.load("maps/a_T2starmap.nii.gz").affine, nibabel.load("image.nii").affine)


def test_the_field_has_its_sign(scan, tool):
    tool("fit", scan, "--map", "b0")
    assert np.median(abs(plane("maps/a_fieldmap.nii.gz") - HERTZ)[INSIDE]) < 0.1


@pytest.mark.parametrize("name", ["b.h5", "b.nii.gz", "b.nii"])
def test_the_images_of_reconstruct_give_the_same_maps(scan, tool, name):
    tool("reconstruct", scan, "--complex", "-o", f"out/{name}")
    tool("fit", f"out/{name}", "--map", "t2star")
    tool("fit", f"out/{name}", "--map", "b0")
    assert median_error("maps/b_T2starmap.nii.gz") < 0.01
    assert np.median(abs(plane("maps/b_fieldmap.nii.gz") - HERTZ)[INSIDE]) < 0.1


def test_the_files_of_dcm2niix_are_one_scan(scan, tool, tmp_path):
    tool("reconstruct", scan, "-f", "dcm", "-o", "out")
    helpers.oracle("dcm2niix", "-o", ".", "-f", "echo", "out/a_dicom", cwd=tmp_path)
    tool("fit", *sorted(tmp_path.glob("echo*.nii"), reverse=True), "--map", "t2star")
    (path,) = (path for path in tmp_path.glob("maps/*_T2starmap.nii.gz") if "error" not in path.name)
    assert np.nanmedian(np.asarray(nibabel.load(path).dataobj)) == pytest.approx(0.05, rel=0.02)


@pytest.mark.parametrize("text", ["0 500 1000\n", "\ufeff0,500,1000\r\n\r\n", "0\n500\n1e3"])
def test_b_values_lie_beside_the_images(tool, tmp_path, text):
    images = 1000 * np.exp(-np.array([0, 500, 1000]) * 1e-3) * np.ones((4, 4, 2, 1))
    nibabel.save(nibabel.Nifti1Image(images.astype(np.int16), np.eye(4)), tmp_path / "dwi.nii.gz")
    (tmp_path / "dwi.bval").write_text(text)
    tool("fit", "dwi.nii.gz", "--map", "adc")
    assert plane("maps/dwi_ADC.nii.gz") == pytest.approx(1e-3, rel=0.01)


def test_an_array_needs_its_values(tool, tmp_path):
    np.save(tmp_path / "b.npy", abs(decaying()))
    assert "give them with --values" in tool("fit", "b.npy", "--map", "t2", fails=True)
    assert "has 4 contrasts, but --values gives 2" in tool("fit", "b.npy", "--map", "t2", "--values", 1, 2, fails=True)
    tool("fit", "b.npy", "--map", "t2", "--values", *ECHO_TIMES)
    assert median_error("maps/b_T2map.nii.gz") < 1e-3


def test_a_scan_of_another_kind_is_refused(scan, tool):
    assert "does not tell its inversion times" in tool("fit", scan, "--map", "t1", fails=True)


def test_maps_are_made_once_and_never_stale(scan, tool):
    tool("fit", scan, "--map", "t2star")
    assert "already there" in tool("fit", scan, "--map", "t2star")
    assert "exists already" in tool("fit", scan, "--map", "t2star", "--magnitude", fails=True)
    slower = ["fit", scan, "--map", "t2star", "--values", *2 * ECHO_TIMES]
    assert "exists already" in tool(*slower, fails=True)
    tool(*slower, "--overwrite")
    assert median_error("maps/a_T2starmap.nii.gz", 2 * T2STAR) < 0.01


def test_a_real_scan_needs_only_the_kind(real_data, tool):
    path = real_data / "cases/real/pulseq_3echoes.dat"
    tool("fit", path, "--map", "t2star")
    scan = recon.read(path)
    image = np.linalg.norm(helpers.ifft(scan.kspace[0]), axis=0)
    is_fitted = np.isfinite(plane("maps/pulseq_3echoes_T2starmap.nii.gz"))
    assert is_fitted[image > 0.3 * image.max()].mean() > 0.3
    assert is_fitted[:20].mean() < 0.01
