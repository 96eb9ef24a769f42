"""What a test scores and saves beyond its three metrics: metrics and losses of one's own, slices, regions and costs."""

import csv
import json

import h5py
import helpers
import my_lab
import nibabel
import numpy as np
import pytest
import torch
from helpers import RIM, ZERO_FILLED, kspace, read, reference_vif, write, write_scan
from hypothesis import given
from hypothesis import strategies as st
from skimage.metrics import structural_similarity

import recon
from recon.datasets.labels import boxes
from recon.datasets.labels.regions import foreground
from recon.errors import ReconError
from recon.formats import nifti
from recon.metrics.quality import score_regions

CG_SENSE = ["MODEL.MODEL_NAME=cg_sense", "MASK.CENTER_FRACTIONS=0.2"]
BOXES = (
    "file,slice,study_level,x,y,width,height,label\na,1,No,4,2,10,6,Tear\na,0,No,9,9,3,3,Oedema\nb,0,Yes,,,,,artifact\n"
)


@pytest.fixture
def scans(tmp_path):
    for seed, name in enumerate("ab"):
        write_scan(tmp_path / f"data/{name}.h5", size=(20, 28), seed=seed)
    return tmp_path / "data"


def pair(out, scans, name="a.h5"):
    return helpers.reconstruction(out, name).astype(float), read(scans / name, "reconstruction_rss").astype(float)


def within(region, image, target):
    """By scikit-image, for a region away from the border."""
    maps = [
        structural_similarity(t, x, data_range=target.max(), full=True)[1] for t, x in zip(target, image, strict=True)
    ]
    error = ((image - target)[region] ** 2).mean()
    psnr = 10 * np.log10(target.max() ** 2 / error)
    return {"ssim": np.array(maps)[region].mean(), "psnr": psnr, "nmse": error / (target[region] ** 2).mean()}


def test_every_metric_is_scored_printed_and_given_for_each_slice(run, scans, capsys):
    out = run(*ZERO_FILLED, "DATA.TEST", scans, "TEST.METRICS=PSNR,hfen,VIF,my_lab.largest_error,my_lab.Features")
    image, target = pair(out, scans)
    found = helpers.scores(out)["volumes"]["a.h5"]
    assert list(found) == ["ssim", "psnr", "nmse", "hfen", "vif", "largest_error", "Features"]
    assert found["largest_error"] == pytest.approx(abs(image - target).max() / target.max())
    torch.manual_seed(0)
    features = my_lab.Features().eval()(*(torch.tensor(x / target.max()).float()[:, None] for x in (image, target)))
    assert found["Features"] == pytest.approx(features.mean().item(), rel=1e-4)
    head = next(line for line in capsys.readouterr().out.splitlines() if line.startswith("set "))
    assert head.split()[4:] == ["SSIM", "PSNR", "NMSE", "HFEN", "VIF", "largest_error", "Features", "s/slice"]

    with (out / "test/data_4x/slices.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["volume"] == "a.h5"]
    assert [row["slice"] for row in rows] == ["0", "1"]
    for row, x, t in zip(rows, image / target.max(), target / target.max(), strict=True):
        assert float(row["ssim"]) == pytest.approx(structural_similarity(t, x, data_range=1))
        assert float(row["psnr"]) == pytest.approx(-10 * np.log10(((x - t) ** 2).mean()))
        assert float(row["largest_error"]) == pytest.approx(abs(x - t).max())


def test_vif_is_the_same_from_python_and_from_score(tool, tmp_path):
    target = helpers.rss(kspace(3, 2, 48, 50)) * np.array([1, 0, 3])[:, None, None]
    image = abs(target + 2e-5 * helpers.noise(*target.shape).real)
    expected = np.mean([reference_vif(image[n] / target[n].max(), target[n] / target[n].max()) for n in (0, 2)])
    found = recon.metrics.score(image, target, ["vif", my_lab.largest_error, my_lab.Features()])
    assert found["vif"] == pytest.approx(expected)
    assert {"largest_error", "Features"} < set(found)
    files = write(tmp_path / "x.h5", reconstruction=image), write(tmp_path / "t.h5", reconstruction_rss=target)
    assert f"vif {expected:.4f}" in tool("score", *files, "--metrics", "vif,my_lab.largest_error")
    assert "of its own" in tool("score", *files, "--metrics=vif", "--protocol=calgary", fails=True)


def test_a_metric_and_a_loss_may_be_modules(run):
    """The loss has random weights and dropout, and the run still resumes exactly."""
    words = [*RIM, "LOSS.NAMES=l1,my_lab.FeatureLoss", "VAL.BEST_METRIC=my_lab.Features", "SOLVER.LR_POLICY=constant"]
    whole = run(*words, "TEST.ENABLE=False")
    run(*words, "TEST.ENABLE=False", "SOLVER.MAX_EPOCH=1", out="parts")
    parts = run(*words, "TEST.ENABLE=False", out="parts")
    losses = [[record["loss_my_lab.FeatureLoss"] for record in helpers.records(out)] for out in (whole, parts)]
    assert losses[0] == pytest.approx(losses[1], rel=1e-5)
    assert min(losses[0]) > 0
    assert helpers.stored(whole)["best_score"] == min(record["Features"] for record in helpers.records(whole, "val"))


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("LOSS.NAMES=my_lab.mean_of_the_batch", "returned the shape (), but must return a tensor [iterate, batch]"),
        ("LOSS.NAMES=my_lab.mean_of_each_iterate", "here (2, 2)"),
        ("LOSS.NAMES=torch.nn.L1Loss", "must take (images, target, data_range)"),
        ("TEST.METRICS=my_lab.error_map", "one for each of its 2 images"),
        ("TEST.METRICS=torch.nn.Conv2d", "its class needs arguments"),
        ("TEST.METRICS=my_lab.nothing", "cannot import the metric"),
        ("TEST.METRICS=vfi", "did you mean vif"),
        ("VAL.BEST_METRIC=my_lab.largest_error", "set VAL.BEST_DIRECTION"),
        ("TEST.REGIONS=nowhere", "no such file or folder"),
    ],
)
def test_a_wrong_metric_or_loss_is_told_so(refused, words, expected):
    assert expected in refused(*RIM, words)


def test_a_checkpoint_names_no_metric_to_import(run, tmp_path):
    path = run(*RIM, "TEST.ENABLE=False", "SOLVER.MAX_STEPS=1") / "checkpoints/best.pyth"
    content = torch.load(path, weights_only=True)
    content["cfg"]["TEST"]["METRICS"] = content["pipeline"]["TEST.METRICS"] = ["nowhere.evil"]
    torch.save(content, path)
    assert "evil" not in helpers.scores(run("TRAIN.ENABLE=False", "TEST.CHECKPOINT_FILE_PATH", path, out="b"))["mean"]


def test_costs_are_recorded_apart_from_the_scores(run):
    out = run(*RIM, "SOLVER.MAX_STEPS=1")
    details = json.loads((out / "test/simulated_4x/details.json").read_text())
    assert details["parameters"] == sum(x.numel() for x in recon.load_model(out / "checkpoints/best.pyth").parameters())
    assert details["seconds_per_slice"] > 0
    assert details["peak_memory_mib"] > 0
    assert "seconds" not in (out / "test/simulated_4x/scores.json").read_text()


def test_what_is_saved_on_request(run, refused, scans):
    out = run(*CG_SENSE, "DATA.TEST", scans, "TEST.SAVE=Phase,complex,mask,maps,target")
    with h5py.File(out / "test/data_4x/reconstructions/a.h5") as file:
        saved = {name: data[()] for name, data in file.items()}
    assert set(saved) == {"reconstruction", "phase", "complex", "mask", "maps", "target"}
    assert helpers.relative_error(saved["reconstruction"] * np.exp(1j * saved["phase"]), saved["complex"]) < 1e-5
    assert np.array_equal(saved["mask"][0, :1], recon.masks.draw("random", (24, 32), 4, 0.2, seed="a.h5"))
    centre = torch.from_numpy(read(scans / "a.h5", "kspace") * helpers.line_mask(32, step=32, centre=6))
    centre[..., 0] = 0
    assert (
        helpers.relative_error(saved["maps"], recon.coils.espirit(centre[:, :, None], 2, soft=True)[:, :, :, 0]) < 1e-3
    )

    words = ["MODEL.MODEL_NAME=my_lab.WithExtras", "SOLVER.MAX_STEPS=1", "LOSS.NAMES=l1", "DATA.TEST", scans]
    for asked, expected in {"extras": {"attention", "other"}, "attention": {"attention"}, "": set()}.items():
        with h5py.File(run(*words, "TEST.SAVE", asked, out="own") / "test/data_4x/reconstructions/a.h5") as file:
            assert set(file) == {"reconstruction", *expected}
    assert "did you mean attention" in refused(*words, "TEST.SAVE=atention", out="own")


@pytest.mark.parametrize("crop", ["header", "none", "17x23"])
def test_label_volumes_of_each_kind_mark_the_same_pixels_under_any_crop(run, scans, tmp_path, capsys, crop):
    labels = np.zeros((2, 20, 28), np.uint8)
    labels[0, 6:9, 7:15] = 1
    labels[:, 10:14, 12:17] = 7
    (tmp_path / "nifti").mkdir()
    nibabel.save(nibabel.Nifti1Image(labels.T.astype("f4"), np.eye(4)), tmp_path / "nifti/A_seg.nii.gz")
    write(tmp_path / "hdf5/a.h5", Segmentation=np.pad(labels, ((0, 0), (2, 2), (2, 2))))
    out = run(
        *ZERO_FILLED, "DATA.TEST", scans, f"TEST.REGIONS={tmp_path}/nifti,{tmp_path}/hdf5", "DATA.OUTPUT_CROP", crop
    )
    assert "has no labels for b.h5" in capsys.readouterr().out
    regions = helpers.scores(out)["regions"]
    assert list(regions) == ["nifti: label 1", "nifti: label 7", "hdf5: label 1", "hdf5: label 7"]
    target = read(scans / "a.h5", "reconstruction_rss").astype(float)
    mask = recon.masks.draw("random", (24, 32), 4, seed="a.h5")
    image = helpers.crop(helpers.rss(read(scans / "a.h5", "kspace") * mask), 20, 28).astype(float)
    for name, block in regions.items():
        expected = within(labels == int(name[-1]), image, target)
        compared = ["nmse"] if crop == "17x23" else expected  # That crop may cut the target's maximum off.
        assert all(block["volumes"]["a.h5"][m] == pytest.approx(expected[m], rel=1e-4) for m in compared)


def test_changed_labels_make_another_test(run, scans, capsys):
    for value in (1, 2):
        for name in ("a.h5", "b.h5"):
            with h5py.File(scans / name, "a") as file:
                file.require_dataset("labels", (2, 20, 28), "u1")[...] = value
        scores = helpers.scores(run(*ZERO_FILLED, "DATA.TEST", scans, "TEST.REGIONS=[file,foreground]"))
        assert list(scores["regions"]) == ["foreground", f"label {value}"]
    assert scores["regions"]["label 2"]["mean"]["psnr"] == pytest.approx(scores["mean"]["psnr"])


@pytest.mark.parametrize(
    ("labels", "expected"),
    [(np.zeros((2, 28, 20)), "but the image of a.h5 is (2, 20, 28)"), (np.full((2, 20, 28), 0.5), "whole numbers")],
)
def test_wrong_labels_are_refused_before_training(refused, scans, tmp_path, labels, expected):
    write(tmp_path / "labels/a.h5", labels=labels)
    assert expected in refused(*RIM, "DATA.TEST", scans, "TEST.REGIONS", tmp_path / "labels")
    assert not (tmp_path / "out/checkpoints").exists()


def test_labels_that_a_viewer_has_turned_are_turned_back(tmp_path):
    labels = np.arange(24, dtype=np.int16).reshape(2, 3, 4)
    affine = np.array([[0, 0, -1.5, 9], [0, -1.5, 0, 4], [5, 0, 0, -3], [0, 0, 0, 1]])
    image = nibabel.Nifti1Image(labels.T, affine[:, [2, 1, 0, 3]])
    nibabel.save(nibabel.as_closest_canonical(image), tmp_path / "a.nii")
    assert not np.array_equal(nifti.read(tmp_path / "a.nii"), labels)
    assert np.array_equal(nifti.read(tmp_path / "a.nii", affine), labels)
    with pytest.raises(ReconError, match="lie elsewhere"):
        nifti.read(tmp_path / "a.nii", affine * [1, 2, 1, 1])


def test_boxes_were_drawn_upside_down(run, refused, scans, tmp_path):
    (tmp_path / "knee.csv").write_text(BOXES.replace("4,2,10", "4,3,10"))
    out = run(*ZERO_FILLED, "DATA.TEST", scans, "TEST.REGIONS", tmp_path / "knee.csv")
    regions = helpers.scores(out)["regions"]
    assert list(regions) == ["all boxes", "Tear", "Oedema"]
    assert list(regions["Tear"]["volumes"]) == ["a.h5"]
    drawn = np.zeros((2, 20, 28), bool)
    drawn[1, 3:9, 4:14] = True
    assert regions["Tear"]["mean"] == pytest.approx(within(drawn[:, ::-1], *pair(out, scans)))
    (tmp_path / "knee.csv").write_text(BOXES.replace("a,1", "a,2"))
    assert "box on line 2 lies outside" in refused(
        *ZERO_FILLED, "DATA.TEST", scans, "TEST.REGIONS", tmp_path / "knee.csv"
    )


def test_the_real_boxes_lie_where_fastmri_puts_them(real_data):
    """Its AnnotatedSliceDataset gives the first of these the row 320 − y − height."""
    table = boxes.read(real_data / "foreign/fastmri_plus_rows.csv")
    assert len(table["file1000001"]) == 11
    assert table["file1001022"] == []
    assert table["file1000001"][0].window(36, 320, 320) == (slice(137, 147), slice(90, 125))


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + BOXES.replace("\n", "\r\n"),
        BOXES.replace(",", ";").replace("file;", "FILE ; "),
        BOXES.replace(",", "\t").replace("\n", "\r"),
        BOXES.replace("\na,", "\n,,,\n./A.H5,").replace(",4,", ",4.0,"),
        "Knee findings,,\n\n" + BOXES.replace("Tear", '" Tear "'),
    ],
)
def test_a_table_of_boxes_as_people_save_it(tmp_path, text):
    (tmp_path / "a.csv").write_bytes(text.encode())
    found = {
        name.lower(): [(b.label, b.slice, b.x, b.y) for b in each]
        for name, each in boxes.read(tmp_path / "a.csv").items()
    }
    assert found == {"a": [("Tear", 1, 4, 2), ("Oedema", 0, 9, 9)], "b": []}


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [(",4,", ",4.5,", "line 2: x"), ("Tear", "Tear, medial", "line 2 has 9 cells"), ("width", "w", "no header")],
)
def test_a_damaged_table_of_boxes(tmp_path, old, new, expected):
    (tmp_path / "a.csv").write_text(BOXES.replace(old, new))
    with pytest.raises(ReconError, match=expected):
        boxes.read(tmp_path / "a.csv")


@pytest.mark.parametrize("floor", [0, 0.3])
def test_the_foreground_has_dark_tissue_and_no_noise(floor):
    radius = np.hypot(*np.mgrid[-32:32, -32:32])
    image = np.hypot((radius < 22) * (radius > 8), floor * (1 + 0.15 * helpers.noise(64, 64).real))
    body = foreground(image)
    assert body[radius < 22].all()
    assert not body[radius > 26].any()


@given(st.integers(0, 99))
def test_the_errors_of_two_regions_add_up(seed):
    image, target = torch.from_numpy(abs(helpers.noise(2, 2, 1, 9, 12, seed=seed)))
    region = target > 1
    scores = score_regions([image], target, [("in", region), ("out", ~region)])
    share = region.double().mean().item()
    error = share * 10 ** (-scores["in"][0]["psnr"] / 10) + (1 - share) * 10 ** (-scores["out"][0]["psnr"] / 10)
    assert -10 * np.log10(error) == pytest.approx(recon.metrics.psnr(image, target))
