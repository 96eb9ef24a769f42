"""A data file may refer to HDF5 files at or below its folder, and to nothing else."""

import os

import h5py
import numpy as np
import pytest
from helpers import kspace, relative_error, rss, write

import recon
from recon.errors import ReconError

DATA = kspace(2)


def linked(path, target, name="raw", member="kspace"):
    path.parent.mkdir(exist_ok=True)
    with h5py.File(path, "a") as file:
        file[member] = h5py.ExternalLink(str(target), name)
    return path


def virtual(path, *sources, name="raw"):
    """Each slice from a source of its own."""
    layout = h5py.VirtualLayout(DATA.shape, DATA.dtype)
    for index, source in enumerate(sources):
        layout[index] = h5py.VirtualSource(str(source), name, DATA.shape)[index]
    path.parent.mkdir(exist_ok=True)
    with h5py.File(path, "a") as file:
        file.create_virtual_dataset("kspace", layout)
    return path


REFERENCES = {"link": linked, "virtual": lambda path, target, **name: virtual(path, target, target, **name)}
either_kind = pytest.mark.parametrize("refer", REFERENCES.values(), ids=REFERENCES)


def assert_read(path, **options):
    image = recon.reconstruct(recon.read(path, **options), recon.load_model("zero_filled"))
    assert relative_error(image, rss(DATA)) < 1e-5


def refusal(path):
    with pytest.raises(ReconError) as error:
        recon.read(path)
    assert str(error.value).startswith(f"{path}: ")
    return str(error.value)


@either_kind
@pytest.mark.parametrize("target", ["b.h5", "parts/b.h5", "{folder}/parts/b.h5", "/where/it/was/made/b.h5"])
def test_a_file_at_or_below_the_folder_is_followed(tmp_path, refer, target):
    write(tmp_path / "data" / ("parts/b.h5" if "parts" in target else "b.h5"), raw=DATA)
    path = refer(tmp_path / "data/a.h5", target.format(folder=tmp_path / "data"))
    assert_read(path)
    (tmp_path / "shortcut.h5").symlink_to(path)
    assert_read(tmp_path / "shortcut.h5")


@either_kind
@pytest.mark.parametrize(
    ("target", "expected"),
    [
        ("../secret.h5", "outside the data file's folder"),
        ("{root}/secret.h5", "outside the data file's folder"),
        ("way_out.h5", "outside the data file's folder"),
        ("through.h5", "outside the data file's folder"),
        ("gone.h5", "which is missing"),
        ("pipe", "not an HDF5 file"),
        ("notes.txt", "not an HDF5 file"),
        ("other.h5", "raw, which other.h5 lacks"),
    ],
)
def test_any_other_is_refused_by_name(tmp_path, monkeypatch, refer, target, expected):
    write(tmp_path / "secret.h5", raw=DATA)
    write(tmp_path / "gone.h5", raw=DATA)
    monkeypatch.chdir(tmp_path)  # HDF5 would look here too.
    folder = write(tmp_path / "data/other.h5", noise=[1]).parent
    (folder / "way_out.h5").symlink_to(tmp_path / "secret.h5")
    linked(folder / "through.h5", "../secret.h5", member="raw")
    os.mkfifo(folder / "pipe")
    (folder / "notes.txt").write_text("not data")
    message = refusal(refer(folder / "a.h5", target.format(root=tmp_path)))
    assert "kspace refers to" in message
    assert expected in message


def test_one_missing_or_short_source_gives_no_black_slice(tmp_path):
    write(tmp_path / "whole.h5", raw=DATA)
    write(tmp_path / "short.h5", raw=DATA[:1])
    assert "gone.h5, which is missing" in refusal(virtual(tmp_path / "a.h5", "whole.h5", "gone.h5"))
    assert "too small" in refusal(virtual(tmp_path / "b.h5", "whole.h5", "short.h5"))
    assert_read(virtual(tmp_path / "c.h5", "whole.h5", write(tmp_path / "also.h5", raw=DATA)))


def test_loops(tmp_path):
    assert "refers to itself" in refusal(virtual(tmp_path / "a.h5", ".", ".", name="kspace"))
    assert "refers to itself" in refusal(linked(tmp_path / "b.h5", "b.h5", name="kspace"))
    assert "refers to itself" in refusal(write(tmp_path / "c.h5", kspace=h5py.SoftLink("/kspace")))


def test_a_soft_link_is_no_way_around(tmp_path):
    write(tmp_path / "secret.h5", raw=DATA)
    path = write(tmp_path / "data/a.h5", kspace=h5py.SoftLink("/door/raw"))
    assert "outside the data file's folder" in refusal(linked(path, "../secret.h5", "/", member="door"))
    assert_read(write(tmp_path / "b.h5", raw=DATA, kspace=h5py.SoftLink("raw")))


@pytest.mark.parametrize("member", ["kspace", "reconstruction_rss", "maps", "ismrmrd_header"])
def test_external_storage_reaches_no_output(tool, tmp_path, member):
    (tmp_path / "secret.txt").write_text("SECRET" * 10**5)
    arrays = {"kspace": DATA, "reconstruction_rss": rss(DATA), "maps": DATA, "ismrmrd_header": np.zeros(9, np.uint8)}
    like = arrays[member]
    with h5py.File(write(tmp_path / "a.h5", **({} if member == "kspace" else {"kspace": DATA})), "a") as file:
        file.create_dataset(member, like.shape, like.dtype, external=[(str(tmp_path / "secret.txt"), 0, like.nbytes)])
    assert f"{member} is stored outside HDF5" in tool("prepare", "rewrite", "a.h5", "out", fails=True)
    assert not list(tmp_path.glob("out/*"))


def test_a_reference_that_is_never_read_does_no_harm(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    assert_read(linked(write(tmp_path / "a.h5", kspace=DATA), "pipe", member="log"))
    plain = linked(write(tmp_path / "b.h5", raw=DATA), "../gone.h5", member="log")
    assert_read(plain, axes="slice,coil,readout,phase")
    assert_read(linked(tmp_path / "c.h5", "b.h5", member="mine"), variable="mine", axes="slice,coil,readout,phase")
