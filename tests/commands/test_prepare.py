import h5py
import helpers
import nibabel
import numpy as np
import pytest
from helpers import ZERO_FILLED, header, kspace, line_mask, read, reconstruction, relative_error, write, write_scan

from recon import cli


def prepare(*words):
    cli.main(["prepare", *map(str, words)])


def nifti(path, shape=(20, 26, 3)):
    path.parent.mkdir(exist_ok=True)
    voxels = np.random.default_rng(0).integers(1, 900, shape).astype(np.int16)
    nibabel.save(nibabel.Nifti1Image(voxels, np.eye(4)), path)
    return voxels


def test_simulated_kspace_shows_the_anatomy(tmp_path):
    voxels = nifti(tmp_path / "in/a.nii.gz")
    prepare("simulate", tmp_path / "in", tmp_path / "out", "--coils", 4, "--noise", 0)
    data, target = (read(tmp_path / "out/a.h5", name) for name in ("kspace", "reconstruction_rss"))
    assert data.shape == (3, 4, 52, 20)
    assert relative_error(helpers.crop(helpers.rss(data), 26, 20), target) < 1e-5
    shading = target / voxels.T
    assert relative_error(shading[0], shading[2]) < 1e-4
    assert shading.max() < 10 * shading.min()


def test_it_resumes_and_lists_bad_files(tmp_path, capsys):
    nifti(tmp_path / "in/b.nii")
    (tmp_path / "in/a.nii.gz").write_bytes(b"\x1f\x8b broken")
    words = ["simulate", tmp_path / "in", tmp_path / "out", "--size", 16, 12]
    with pytest.raises(SystemExit):
        prepare(*words)
    assert "a.nii.gz: cannot be read" in capsys.readouterr().err
    (done,) = helpers.visible(tmp_path / "out")
    written = done.stat().st_mtime_ns
    nifti(tmp_path / "in/a.nii.gz")
    prepare(*words)
    assert "b.h5: already there" in capsys.readouterr().out
    assert done.stat().st_mtime_ns == written
    assert read(tmp_path / "out/a.h5", "kspace").shape == (3, 8, 32, 12)
    with pytest.raises(SystemExit):
        prepare(*words, "--coils", 2)
    assert "not made from it with these options" in capsys.readouterr().err
    assert done.stat().st_mtime_ns == written


@pytest.mark.parametrize("rows", [40, 37])
def test_rewritten_files_reconstruct_alike(run, tmp_path, rows):
    write_scan(tmp_path / "in/full.h5", rows=rows, size=(18, 24))
    xml = header((rows, 32), (18, 24), 14, 28, extra="<patientName>SECRET</patientName>")
    attrs = {"num_low_frequency": 6, "patient_id": "SECRET"}
    maps = helpers.noise(2, 3, rows, 32)
    write(tmp_path / "in/test.h5", attrs, kspace=kspace(rows=rows), mask=line_mask(32), ismrmrd_header=xml, maps=maps)
    prepare("rewrite", tmp_path / "in", tmp_path / "short")
    before, after = (run(*ZERO_FILLED, "DATA.TEST", tmp_path / name, out=f"{name}_out") for name in ("in", "short"))
    for name in ("full.h5", "test.h5"):
        assert read(tmp_path / "short" / name, "kspace").shape == (2, 3, 18, 32)
        assert relative_error(reconstruction(after, name), reconstruction(before, name)) < 1e-5
    assert b"SECRET" not in (tmp_path / "short/test.h5").read_bytes()
    with h5py.File(tmp_path / "short/test.h5") as file:
        assert file.attrs["num_low_frequency"] == 6
        assert np.array_equal(file["maps"], helpers.crop(maps, 18, 32))


def test_the_input_is_never_overwritten(tmp_path, capsys):
    content = write_scan(tmp_path / "a.h5").read_bytes()
    with pytest.raises(SystemExit):
        prepare("rewrite", tmp_path, tmp_path)
    assert "overwritten" in capsys.readouterr().err
    assert (tmp_path / "a.h5").read_bytes() == content


@pytest.mark.parametrize("method", ["svd", "geometric"])
def test_stored_maps_are_compressed_with_their_coils(tmp_path, method):
    """Four coils that are mixtures of two lose nothing as two, so the maps must still explain the coil images."""
    image = helpers.noise(2, 1, 24, 32)
    maps = np.einsum("cv,svhw->schw", helpers.noise(4, 2, seed=1), helpers.noise(2, 2, 24, 32, seed=2))
    write(tmp_path / "in/a.h5", kspace=helpers.fft(maps * image).astype(np.complex64), maps=maps)
    prepare("rewrite", tmp_path / "in", tmp_path / "out", "--compress", 2, "--compression", method)
    data, maps = (read(tmp_path / "out/a.h5", name) for name in ("kspace", "maps"))
    assert data.shape == (2, 2, 24, 32)
    assert relative_error(maps.reshape(data.shape) * image, helpers.ifft(data)) < 1e-4
