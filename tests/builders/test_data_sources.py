"""Files as users have them, through the command line."""

import shutil

import helpers
import numpy as np
import pytest
from helpers import (
    RIM,
    ZERO_FILLED,
    header,
    kspace,
    line_mask,
    reconstruction,
    relative_error,
    scores,
    write,
    write_scan,
)
from internals import volume_of

from recon.datasets.dataset import Dataset
from recon.files.sources import find_files, source_names
from recon.masks.masking import Masking

FULL = [*ZERO_FILLED, "MASK.ACCELERATIONS", 1]


def test_litter_is_passed_over(tmp_path):
    for name in ("a.h5", "B.H5", ".DS_Store", "._a.h5", "notes.txt", "old/c.h5", "folder.h5/d.h5"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    assert list(find_files(str(tmp_path), (".h5",))) == ["B.H5", "a.h5", "folder.h5/d.h5", "old/c.h5"]


@pytest.mark.parametrize(
    "text",
    [
        "scans/a 1.h5\nscans/b.h5",
        '\ufeff# the good ones\r\n\r\n  "scans\\a 1.h5" \r\n./scans/b.h5  # sharp\r\n\r\n',
        "scans/b.h5,\n,\n{root}/scans/a 1.h5;\nscans/b.h5\n",
    ],
)
def test_lists_as_people_save_them(tmp_path, text):
    (tmp_path / "list.TXT").write_bytes(text.format(root=tmp_path).encode())
    (tmp_path / "list.csv").write_text('"scans/a 1.h5";sharp\nscans/b.h5,blurred, a little')
    expected = {name: write(tmp_path / "scans" / name) for name in ("a 1.h5", "b.h5")}
    assert find_files(str(tmp_path / "list.csv"), (".h5",)) == expected
    assert find_files(str(tmp_path / "list.TXT"), (".h5",)) == expected


def test_same_names_never_share_an_output(run, tmp_path):
    for seed, name in enumerate(["knee/val/P1/a.h5", "knee/val/P2/a.h5", "brain/val/a.h5"]):
        write_scan(tmp_path / name, seed=seed)
    out = run(*ZERO_FILLED, "DATA.TEST", f"[{tmp_path}/knee/val,{tmp_path}/brain/val]", "MASK.ACCELERATIONS", "2,4")
    assert {path.name for path in (out / "test").iterdir()} == {
        "knee_val_2x",
        "knee_val_4x",
        "brain_val_2x",
        "brain_val_4x",
    }
    assert list(scores(out, "knee_val_2x")["volumes"]) == ["P1/a.h5", "P2/a.h5"]
    assert len(list(out.glob("test/*/reconstructions/**/a.h5"))) == 6
    assert source_names(["x/val.txt", "x/val.lst"]) == ["val_1", "val_2"]
    write_scan(tmp_path / "brain/val/a.hdf5")
    out = run(*ZERO_FILLED, "DATA.TEST", tmp_path / "brain/val", out="b")
    assert {path.name for path in out.glob("test/*/reconstructions/*")} == {"a.h5.h5", "a.hdf5.h5"}


def test_scores_do_not_depend_on_where_the_data_lies(run, tmp_path, monkeypatch):
    write_scan(tmp_path / "here/a.h5")
    shutil.copytree(tmp_path / "here", tmp_path / "far/away")
    monkeypatch.chdir(tmp_path)
    assert scores(run(*ZERO_FILLED, "DATA.TEST", "here")) == scores(
        run(*ZERO_FILLED, "DATA.TEST", tmp_path / "far/away", out="b")
    )


def test_every_bad_file_is_listed_before_training(run, refused, tmp_path):
    data = tmp_path / "data"
    whole = write_scan(data / "good.h5").read_bytes()
    (data / "cut.h5").write_bytes(whole[: len(whole) // 2])
    (data / "text.h5").write_text("hello")
    (data / "link.h5").symlink_to("nowhere")
    write(data / "other.h5", image=np.ones(3))
    write(data / "real.h5", kspace=np.ones((1, 2, 8, 7)))
    write(data / "flat.h5", kspace=kspace()[0, 0])
    write(data / "target.h5", kspace=kspace(), reconstruction_rss=np.ones((5, 8, 8)))
    write(data / "mask.h5", kspace=kspace(), mask=np.ones(5))
    write(data / "xml.h5", kspace=kspace(), ismrmrd_header="<a><b>")
    bad = sorted(path.name for path in data.iterdir() if path.name != "good.h5")
    lines = refused(*RIM, "DATA.TEST", data).splitlines()
    assert "9 bad files" in lines[0]
    assert all(name in line for name, line in zip(bad, lines[1:], strict=True))
    assert "truncated" in lines[1]
    assert not (tmp_path / "out/checkpoints").exists()

    out = run(*ZERO_FILLED, "DATA.TEST", data, "DATA.SKIP_BAD_FILES", True)
    assert list(scores(out)["volumes"]) == ["good.h5"]
    assert len(scores(out)["skipped"]) == 9
    assert "skipping 9 bad" in (out / "stdout.log").read_text()


@pytest.mark.parametrize("with_mask", [True, False])
@pytest.mark.parametrize("lines", [True, False])
def test_undersampled_files_keep_their_sampling(run, refused, tmp_path, with_mask, lines):
    mask = line_mask(32) if lines else (np.indices((24, 32)).sum(0) % 2 == 0) | line_mask(32, 99)
    data = kspace() * mask
    path = write(tmp_path / "a.h5", kspace=data, **({"mask": mask.astype("f4")} if with_mask else {}))
    out = run(*ZERO_FILLED, "DATA.TEST", path, "MASK.ACCELERATIONS", "4,8")
    assert relative_error(reconstruction(out, "a.h5"), helpers.rss(data)) < 1e-5
    result = scores(out, "a_acquired")
    assert result["mean"] == result["volumes"] == {}
    assert result["unscored"] == ["a.h5"]
    assert result["acceleration"]["mean"] == pytest.approx(1 / mask.mean())
    assert "no target" in refused(*RIM, "DATA.TRAIN", path)


@pytest.mark.slow
def test_no_calibration_region(run, refused, tmp_path):
    path = write(tmp_path / "a.h5", kspace=kspace() * line_mask(32, 2, centre=0))
    assert reconstruction(run(*ZERO_FILLED, "DATA.TEST", path), "a.h5").shape == (2, 24, 32)
    assert "a.h5, slice 0: has no calibration region" in refused(*RIM, "DATA.TEST", path)


@pytest.mark.matrix
@pytest.mark.parametrize(
    ("xml", "words", "size"),
    [
        (None, [], (25, 32)),
        (header((25, 32), (12, 21)), [], (12, 21)),
        (header((25, 32), (99, 20)), [], (25, 20)),
        (header((25, 32), (99, 99)), [], (25, 32)),
        (header((25, 32), (12, 21)), ["DATA.OUTPUT_CROP", "none"], (25, 32)),
        (header((25, 32), (12, 21)), ["DATA.OUTPUT_CROP", "14x9"], (14, 9)),
        (header((25, 32), (12, 21)), ["DATA.OUTPUT_CROP", "train", "DATA.TRAIN_CROP_SIZE", 10], (10, 10)),
        (header((25, 32), (12, 21)), ["INPUT.REMOVE_OVERSAMPLING", True], (12, 21)),
    ],
)
def test_output_crops(run, tmp_path, xml, words, size):
    data = kspace(rows=25)
    out = run(
        *FULL, "DATA.TEST", write(tmp_path / "a.h5", kspace=data, **({"ismrmrd_header": xml} if xml else {})), *words
    )
    assert relative_error(reconstruction(out, "a.h5"), helpers.crop(helpers.rss(data), *size)) < 1e-5
    assert scores(out)["mean"]["psnr"] > 100


@pytest.mark.parametrize("crop", ["none", "9x30", "15x8"])
def test_scores_cover_what_output_and_target_share(run, tmp_path, crop):
    path = write_scan(tmp_path / "a.h5", rows=25, size=(12, 21))
    assert scores(run(*FULL, "DATA.TEST", path, "DATA.OUTPUT_CROP", crop))["mean"]["psnr"] > 100


def test_an_image_narrower_than_its_crop_becomes_square(tmp_path):
    path = write(tmp_path / "a.h5", kspace=kspace(rows=60), ismrmrd_header=header((60, 32), (40, 40)))
    assert volume_of(path).crop == (32, 32)


def test_single_coil_files_are_scored_against_esc(run, tmp_path):
    data = kspace(coils=1)
    target = helpers.rss(data)
    path = write(tmp_path / "a.h5", kspace=data[:, 0], reconstruction_esc=target, reconstruction_rss=2 * target)
    assert scores(run(*FULL, "DATA.TEST", path))["mean"]["psnr"] > 100
    assert scores(run(*RIM, "DATA.TRAIN", path, "DATA.TEST", path, helpers.OVERLAP, out="b"))["mean"]["psnr"] > 5


def test_zero_padding_is_neither_undersampling_nor_acquired(tmp_path):
    data = kspace()
    data[..., :5] = data[..., 29:] = 0
    volume = volume_of(write(tmp_path / "a.h5", kspace=data, ismrmrd_header=header((24, 32), (24, 32), 11, 23)))
    mask = Dataset([volume], Masking("random", ((1, 0.1),))).evaluation_sample(volume, 0).mask
    assert not volume.sampling.undersampled
    assert np.array_equal(np.flatnonzero(mask), np.arange(5, 29))


def test_a_real_header(real_data, tmp_path):
    xml = (real_data / "foreign/m4raw_header.xml").read_bytes()
    volume = volume_of(write(tmp_path / "a.h5", kspace=kspace(1, 1, 256, 256), ismrmrd_header=xml))
    assert volume.crop == (256, 256)
    assert volume.sampling.columns == (31, 227)


def test_stored_maps(run, refused, tmp_path):
    data, maps = kspace(), helpers.noise(2, 3, 24, 32)
    write(tmp_path / "inside/a.h5", kspace=data, maps=maps)
    write(tmp_path / "apart/a.h5", kspace=data)
    write(tmp_path / "maps/a.h5", sensitivity_map=maps)
    weights = ["TRAIN.ENABLE", False, "TEST.CHECKPOINT_FILE_PATH", run(*RIM) / "checkpoints/best.pyth"]
    inside, apart, estimated = (
        reconstruction(run(*weights, "DATA.TEST", tmp_path / source, "DATA.MAPS", choice, out=f"out{n}"), "a.h5")
        for n, (source, choice) in enumerate(
            [("inside", "file"), ("apart", tmp_path / "maps"), ("apart", "calibration")]
        )
    )
    assert np.array_equal(inside, apart)
    assert relative_error(estimated, inside) > 0.1
    assert "stores no coil maps" in refused(*weights, "DATA.TEST", tmp_path / "apart", "DATA.MAPS", "file")


def test_patient_details_reach_no_output(run, tmp_path, capsys):
    xml = header((24, 32), (24, 32), extra="<subjectInformation><patientName>SECRET</patientName></subjectInformation>")
    path = write(tmp_path / "a.h5", {"patient_id": "SECRET"}, kspace=kspace(), ismrmrd_header=xml)
    out = run(
        *RIM, "DATA.TRAIN", path, "DATA.VAL", path, "DATA.TEST", path, helpers.OVERLAP, "TENSORBOARD.ENABLE", True
    )
    assert not [file for file in out.rglob("*") if file.is_file() and b"SECRET" in file.read_bytes()]
    assert "SECRET" not in "".join(capsys.readouterr())


def test_real_scans_give_the_reference_zero_filled_scores(run, real_data):
    out = run(*ZERO_FILLED, "DATA.TEST", real_data / "scans/r4")
    expected = {"brain_16ch.h5": (20.89, 0.6015), "brain_7ch.h5": (25.46, 0.7154), "prescan_16ch.h5": (18.05, 0.5130)}
    for name, (psnr, ssim) in expected.items():
        target = helpers.read(real_data / "scans/full" / name, "reconstruction_rss")
        found = helpers.reference_scores(reconstruction(out, name), target)
        assert found["psnr"] == pytest.approx(psnr, abs=0.006)
        assert found["ssim"] == pytest.approx(ssim, abs=6e-5)


def test_evaluation_masks_and_the_rule_for_the_calibration_region(run, tmp_path):
    words = ["VAL.MASK.TYPE=equispaced", "TEST.MASK.TYPE=equispaced", "TEST.MASK.CENTER_FRACTIONS=0.08"]
    out = run(*RIM, *words, "SOLVER.MAX_EPOCH=1", "DATA.VAL", path := write_scan(tmp_path / "a.h5"), "DATA.TEST", path)
    assert helpers.records(out, "val")[0]["psnr"] == scores(out)["mean"]["psnr"]

    mask = line_mask(32, 5, 4) | (abs(np.arange(32) - 19) < 3)  # a centre that reaches further to one side
    words = ["MODEL.MODEL_NAME=cg_sense", "DATA.TEST", write(tmp_path / "u.h5", kspace=kspace() * mask)]
    widest, fastmri = (
        helpers.reconstruction(run(*words, f"INPUT.CALIBRATION={x}", out=x), "u.h5") for x in ("widest", "fastmri")
    )
    assert helpers.relative_error(widest, fastmri) > 1e-3


def test_the_ends_of_a_volume_can_be_left_out_of_training(run, refused, tmp_path):
    data = kspace(5)
    data[[0, 4]] = np.nan
    words = [*RIM, "DATA.TRAIN", write_scan(tmp_path / "a.h5", data)]
    assert "Training on 3 slices" in (run(*words, "DATA.TRAIN_SKIP_SLICES=1") / "stdout.log").read_text()
    assert "leaves none of the 5 slices" in refused(*words, "DATA.TRAIN_SKIP_SLICES=3", out="other")
