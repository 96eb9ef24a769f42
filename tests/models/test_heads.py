"""Heads, their labels and their scores."""

import csv
import json
from dataclasses import replace

import h5py
import helpers
import nibabel
import numpy as np
import pytest
import torch
from helpers import RIM, fft, scores, stored, write, write_scan
from hypothesis import given
from hypothesis import strategies as st
from internals import make, objective, sample
from PIL import Image
from sklearn import metrics as sklearn

import recon
from recon.datasets.dataset import Dataset
from recon.datasets.labels import findings
from recon.datasets.labels.targets import with_labels
from recon.losses.criterion import Criterion
from recon.masks.masking import Masking
from recon.metrics import tasks
from recon.physics.cropping import cut
from recon.simulation.volumes import simulated_volumes
from recon.stages.augment import Augmentation
from recon.stages.examples import make_example
from recon.structures import Header, Needs, Origin, Pipeline, Reader, Slice, Volume

CLASSES = ["normal", "lesion", "bleed", "tumour"]
SEGMENT = [
    "MODEL.SEGMENTATION.CLASSES=background,grey,white",
    "MODEL.SEGMENTATION.CHANNELS=2",
    "MODEL.SEGMENTATION.POOLS=1",
]
CLASSIFY = [
    f"MODEL.CLASSIFICATION.CLASSES={','.join(CLASSES)}",
    "MODEL.CLASSIFICATION.CHANNELS=2",
    "MODEL.CLASSIFICATION.POOLS=1",
]
BOTH = [*RIM, *SEGMENT, *CLASSIFY, "SIMULATED.KIND=lesions", "SIMULATED.VOLUMES=[3,6,10]", "SOLVER.MAX_EPOCH=1"]


def serial(function, items):
    return list(map(function, items))


def on_files(folder):
    return [f"DATA.{split}={folder}" for split in ("TRAIN", "VAL", "TEST")] + [helpers.OVERLAP]


@given(st.integers(0, 2**31), st.integers(3, 5), st.integers(1, 2))
def test_the_scores_are_scikit_learns(seed, classes, k):
    rng = np.random.default_rng(seed)
    truth = np.r_[np.arange(classes), rng.integers(classes, size=30)]
    chances = rng.integers(6, size=(len(truth), classes)) / 6  # with many ties
    flags = np.eye(classes, dtype=bool)[truth]
    assert tasks.top_k(chances, flags, k) == pytest.approx(sklearn.top_k_accuracy_score(truth, chances, k=k))
    assert tasks.auc(chances, flags) == pytest.approx(sklearn.roc_auc_score(flags, chances, average=None))
    predicted = chances.argmax(1)
    overlap = tasks.overlap_scores(sklearn.confusion_matrix(truth, predicted))
    assert overlap["iou"] == pytest.approx(sklearn.jaccard_score(truth, predicted, average=None))
    assert overlap["dice"] == pytest.approx(sklearn.f1_score(truth, predicted, average=None))


def test_the_losses_are_torchs_and_pass_over_what_is_unknown():
    torch.manual_seed(0)
    logits, labels = torch.randn(2, 1, 3, 6, 7, requires_grad=True), torch.randint(-1, 3, (2, 1, 6, 7))
    outputs, targets = {"segmentation": logits}, {"segmentation": labels}
    expected = [torch.nn.functional.cross_entropy(x, t, ignore_index=-1) for x, t in zip(logits, labels, strict=True)]
    torch.testing.assert_close(recon.losses.cross_entropy(outputs, targets), torch.stack(expected))
    (gradient,) = torch.autograd.grad(recon.losses.dice(outputs, targets).sum(), logits)
    assert torch.equal(gradient.any(2), labels >= 0)
    certain = 100.0 * torch.nn.functional.one_hot(labels.clamp(min=0)).movedim(-1, 2)
    assert recon.losses.dice({"segmentation": certain}, targets).abs().max() < 1e-6
    for term in (recon.losses.cross_entropy, recon.losses.dice, recon.losses.class_entropy):
        assert not term({**outputs, "classification": logits[..., 0, 0]}, {}).any()


@given(st.integers(0, 2**31), st.sampled_from([0, 5]), st.sampled_from([None, (21, 18)]), st.sampled_from([1, 3]))
def test_labels_follow_every_crop_strip_and_warp(seed, strip_rows, training_crop, adjacent):
    """The image is its own labels, so they must stay equal. Flips, turns and shifts leave the pixels whole."""
    labels = np.random.default_rng(seed).integers(3, size=(4, 33, 26)).astype(np.int16)
    labels[:, 20:] = labels[:, 20:].clip(max=1)
    reader = Reader(lambda _: Slice(fft(labels[None]).astype("F")), tissues=lambda _: labels)
    volume = Volume((1, 1, 4, 33, 26), reader, Origin("a"), Header(crop=(24, 21)))
    for task in ("segmentation", "classification"):
        (volume,) = with_labels([volume], task, ["background", "scalp", "skull"], "file", False, serial)
    needs = Needs(input="kspace", adjacent=adjacent)
    augmentation = Augmentation(("flip", "quarter_turn", "shift"), probability=1, schedule="constant")
    dataset = Dataset(
        [volume],
        Masking("random", ((2, 0.1),)),
        needs,
        crop=training_crop,
        seed=seed,
        strip_rows=strip_rows,
        frames=2,
        augmentation=augmentation,
    )
    example = make_example(dataset.training_sample(volume, 0, epoch=0), Pipeline(), needs)
    image = example.target.round().long()
    assert (example.target - image).abs().max() < 0.01
    assert torch.equal(cut(example.targets["segmentation"], example.scored), image)
    in_sight = torch.stack([(example.targets["segmentation"] == number).any((2, 3)) for number in (1, 2)], -1)
    assert torch.equal(example.targets["classification"][..., 1:], in_sight)


def test_labels_follow_a_rotation_a_shear_and_a_zoom():
    (volume,) = simulated_volumes("a", 1, 1, [64], [4], kind="lesions")
    (volume,) = with_labels([volume], "segmentation", ["background", "grey", "white"], "file", False, serial)
    dataset = Dataset(
        [volume], Masking("random", ((2, 0.1),)), augmentation=Augmentation(probability=1, schedule="constant")
    )
    for epoch in range(4):
        example = make_example(dataset.training_sample(volume, 0, epoch), Pipeline(), Needs())
        brain = example.targets["segmentation"] > 0
        assert (example.target[brain] > 0.1 * example.target.max()).float().mean() > 0.99


def test_a_finding_that_a_strip_cuts_away_does_not_count(tmp_path):
    (tmp_path / "a.csv").write_text("file,slice,x,y,width,height,label\na_0000,0,4,1,5,3,tear\n")
    (volume,) = simulated_volumes("a", 1, 1, [32], [2])
    (volume,) = with_labels([volume], "classification", ["normal", "Tear"], str(tmp_path / "a.csv"), False, serial)
    sample = Dataset([volume], Masking("random", ((2, 0.1),)), strip_rows=8).training_sample(volume, 0, epoch=0)
    strips = [replace(sample, strip_position=torch.tensor([position])) for position in (0.0, 0.99)]
    top, bottom = (
        make_example(each, Pipeline(), Needs()).targets["classification"].flatten().tolist() for each in strips
    )
    assert top == [True, False]
    assert bottom == [False, True]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("heads")
    recon.cli.main([*helpers.TINY, *BOTH, "TENSORBOARD.ENABLE=True", "LABELS.TOP_K=3", f"OUTPUT_DIR={folder}"])
    return folder


def test_a_test_counts_over_the_whole_set(trained):
    volumes = simulated_volumes("test", 10, 2, [32], [2], kind="lesions")
    volumes = with_labels(volumes, "segmentation", ["background", "grey", "white"], "file", False, serial)
    labels = np.concatenate([volume.reader.labels["segmentation"](index) for volume in volumes for index in (0, 1)])
    folder = trained / "test/simulated_4x"
    predicted = np.concatenate([helpers.read(folder / "reconstructions" / v.name, "segmentation") for v in volumes])
    block = scores(trained)["tasks"]["segmentation"]
    iou = sklearn.jaccard_score(labels.ravel(), predicted.ravel(), average=None)
    assert [each["iou"] for each in block["classes"].values()] == pytest.approx(iou)
    assert block["mean"]["iou"] == pytest.approx(iou[1:].mean())

    rows = list(csv.DictReader((folder / "predictions.csv").read_text().splitlines()))
    truth = np.array([CLASSES.index(row["labels"]) for row in rows])
    chances = np.array([[float(row[name]) for name in CLASSES] for row in rows])
    saved = np.concatenate([helpers.read(folder / "reconstructions" / v.name, "classification") for v in volumes])
    assert saved == pytest.approx(chances, rel=1e-5)
    assert len(set(truth)) == 4
    by_volume = np.c_[chances.reshape(10, 2, 4).min(1)[:, :1], chances.reshape(10, 2, 4).max(1)[:, 1:]]
    mean = scores(trained)["tasks"]["classification"]["mean"]
    for prefix, classes, values in (("", truth, chances), ("volume_", truth.reshape(10, 2).max(1), by_volume)):
        assert mean[f"{prefix}auc"] == pytest.approx(sklearn.roc_auc_score(np.eye(4)[classes][:, 1:], values[:, 1:]))
        for name, k in (("top_1", 1), ("top_k", 3)):
            assert mean[prefix + name] == pytest.approx(
                sklearn.top_k_accuracy_score(classes, values, k=k, labels=range(4))
            )


@pytest.mark.slow
def test_the_score_on_the_fully_sampled_image_is_that_of_a_full_scan(trained, run):
    path = trained / "checkpoints/best.pyth"
    words = [
        "TRAIN.ENABLE=False",
        "SIMULATED.KIND=lesions",
        "SIMULATED.VOLUMES=[3,6,10]",
        "TEST.CHECKPOINT_FILE_PATH",
        path,
    ]
    cfg = ["MODEL.MODEL_NAME=zero_filled", "MASK.ACCELERATIONS=1", "LABELS.TOP_K=3", "TEST.BATCH_SIZE=2"]
    heads = {name: x for name, x in stored(trained, "best.pyth")["model_state"].items() if name.startswith("heads.")}
    torch.save(heads, trained / "heads.pt")
    full = scores(run(*words, *cfg, *SEGMENT, *CLASSIFY, "TEST.CHECKPOINT_FILE_PATH", trained / "heads.pt"))["tasks"]
    for task, block in scores(trained)["tasks"].items():
        assert block["fully_sampled"]["mean"] == pytest.approx(full[task]["mean"], abs=1e-3)
    assert "tasks" in scores(
        run(*words, "TEST.AUGMENT_TEST=True", "TEST.NUM_SPATIAL_CROPS=2", "LABELS.POOLING=mean", out="views")
    )


def test_nothing_of_a_step_waits_for_the_device():
    meta = torch.device("meta")
    model = make("rim", *SEGMENT, *CLASSIFY).to(meta)
    targets = {
        "segmentation": torch.zeros(2, 1, 24, 32, dtype=torch.int16),
        "classification": torch.zeros(2, 3, 1, 24, 32, dtype=torch.bool),
    }
    batch = replace(sample(helpers.kspace()), targets=targets, strip_rows=8, warp=torch.eye(3)[:2].expand(2, 2, 3))
    objective(model, Criterion(dict(model.needs.losses)))(batch.to(meta)).total.backward()
    assert all(weight.grad.is_meta for weight in model.parameters())


def test_the_head_picks_the_best_checkpoint_and_is_shown(trained, tool, tmp_path):
    assert stored(trained, "best.pyth")["best_score"] == helpers.records(trained, "val")[0]["dice"]
    assert {"loss_dice", "loss_cross_entropy", "loss_class_entropy"} < helpers.records(trained)[0].keys()
    for name in ("comparison.png", "previews/test_0000.segmentation.png"):
        pixels = np.asarray(Image.open(trained / "test/simulated_4x" / name))
        assert (pixels[..., 0] != pixels[..., 2]).any()
    tool("report", trained, "-o", "tables.md", "-o", "tables.csv")
    assert "segmentation of the fully sampled image" in (tmp_path / "tables.md").read_text()
    (row,) = (
        row
        for row in csv.DictReader((tmp_path / "tables.csv").read_text().splitlines())
        if (row["task"], row["metric"]) == ("classification", "top_3")
    )
    assert float(row["mean"]) == scores(trained)["tasks"]["classification"]["mean"]["top_k"]


def test_an_exported_model_diagnoses_a_new_scan(trained, tool, tmp_path):
    tool("export", trained, "-o", "model.pyth")
    scan = write_scan(tmp_path / "a.h5", size=(20, 28))
    printed = tool("reconstruct", scan, "-m", "model.pyth", "-o", "out", "-f", "h5", "-f", "nii", "-f", "png")
    assert "bleed up to" in printed
    assert np.asarray(Image.open(tmp_path / "out/a.png")).ndim == 3
    images = recon.reconstruct_images(recon.read(scan), recon.load_model(tmp_path / "model.pyth"), [])
    with h5py.File(tmp_path / "out/a.h5") as file:
        assert list(file["classification"].attrs["classes"]) == CLASSES
        assert file["classification"][()] == pytest.approx(images["classification"], rel=1e-4)
        assert np.array_equal(nibabel.load(tmp_path / "out/a_segmentation.nii").get_fdata().T, file["segmentation"])
        assert images["segmentation"].shape == (2, 20, 28)


@pytest.mark.matrix
@pytest.mark.parametrize("model", [RIM, ["MODEL.MODEL_NAME=pretrained"]])
def test_a_head_trains_on_a_frozen_model(run, model):
    start = []
    if model is RIM:
        start = ["TRAIN.CHECKPOINT_FILE_PATH", run(*RIM, "TEST.ENABLE=False", out="first") / "checkpoints/best.pyth"]
    before = recon.load_model(start[1] if start else "pretrained").state_dict()
    out = run(*model, *start, *SEGMENT, "TRAIN.FREEZE=wrapped", "SOLVER.MAX_STEPS=2")
    after = stored(out)["model_state"]
    assert all(torch.equal(x, after[f"wrapped.{name}"]) for name, x in before.items())
    assert stored(out)["optimizer_state"]["state"]
    assert "tasks" in scores(out)
    if start:  # The way back, too.
        bare = run(*RIM, "TRAIN.CHECKPOINT_FILE_PATH", out / "checkpoints/best.pyth", "TEST.ENABLE=False", out="bare")
        assert "heads.segmentation of the starting weights is left out" in (bare / "stdout.log").read_text()


@pytest.mark.matrix
@pytest.mark.parametrize(
    "words",
    [
        [
            "SIMULATED.KIND=cine",
            "SIMULATED.FRAMES=3",
            "MODEL.SEGMENTATION.CLASSES=rest,blood",
            "MODEL.CLASSIFICATION.CLASSES=none,lung",
        ],
        ["SSDU.ENABLE=True", "VAL.BEST_METRIC=iou"],
        ["MASK.TYPE=golden_angle", "PRECISION=bf16", "AUG.ENABLE=True"],
        ["MULTIGRID.SHORT_CYCLE=True", "VAL.CENTRAL_SLICES=1", "DATA_LOADER.NUM_WORKERS=1", "SOLVER.EMA_DECAY=0.5"],
    ],
    ids=lambda words: words[0],
)
def test_heads_go_with_the_rest_of_the_trainer(run, words):
    out = run(*BOTH, "SIMULATED.VOLUMES=[3,2,2]", *words)
    assert helpers.records(out)[0]["loss_dice"] > 0
    assert scores(out)["tasks"].keys() == {
        "segmentation",
        "classification",
    }


@pytest.mark.slow
def test_labels_from_files_folders_and_tables(run, tmp_path, capsys):
    labels = np.zeros((2, 20, 28), np.uint8)
    labels[1, 4:9, 3:20] = 1
    (tmp_path / "nifti").mkdir()
    for name in "abc":
        with h5py.File(write_scan(tmp_path / f"scans/{name}.h5", size=(20, 28), seed=ord(name)), "a") as file:
            if name != "c":
                file["Labels"] = labels
                nibabel.save(nibabel.Nifti1Image(labels.T, None), tmp_path / f"nifti/{name}_seg.nii.gz")
    (tmp_path / "a.csv").write_text("Findings\r\nFile;Slice;Label\r\nA.h5;1;TEAR\r\n\r\nb;1; tear\r\n")
    words = [
        *BOTH,
        *on_files(tmp_path / "scans"),
        "MODEL.SEGMENTATION.CLASSES=none,tear",
        "MODEL.CLASSIFICATION.CLASSES=none,tear",
    ]
    own = scores(run(*words))["tasks"]
    assert "no labels for 1 of the 3 volumes of DATA.TEST (c.h5)" in capsys.readouterr().out
    others = ["LABELS.SEGMENTATION", tmp_path / "nifti", "LABELS.CLASSIFICATION", tmp_path / "a.csv"]
    assert json.dumps(scores(run(*words, *others, out="others"))["tasks"]) == json.dumps(own)
    assert scores(run(*words, *others, "LABELS.UNLISTED=normal", out="all"))["tasks"]["classification"]["volumes"] == 3


def test_the_rows_of_fastmri_plus(real_data):
    table = findings.read(
        real_data / "foreign/fastmri_plus_rows.csv", ["normal", "bone- subchondral edema", "artifact"]
    )
    tears, artifacts = ([each for scan in table.values() for each in scan if each.flag == flag] for flag in (0, 1))
    assert tears
    assert all(each.box and each.slice == each.box.slice for each in tears)
    assert artifacts
    assert all(each.slice is None for each in artifacts)


def test_prepare_keeps_the_labels(tool, tmp_path):
    image = np.ones((32, 24, 2), np.float32)
    image[8:16, 4:10] = 3
    (tmp_path / "in").mkdir()
    nibabel.save(nibabel.Nifti1Image(image, np.eye(4)), tmp_path / "in/a_FLAIR.nii")
    mirrored = nibabel.Nifti1Image((image > 1).astype(np.uint8), np.eye(4)).slicer[::-1]
    nibabel.save(mirrored, tmp_path / "in/a_seg.nii")
    tool(
        "prepare",
        "simulate",
        "in",
        "scans",
        "--size",
        12,
        16,
        "--noise",
        0,
        "--coils",
        1,
        "--labels-named",
        "FLAIR",
        "seg",
    )
    tool("prepare", "rewrite", "scans", "short")
    (path,) = helpers.visible(tmp_path / "short")
    expected = np.zeros((2, 12, 16))
    expected[:, 2:5, 4:8] = 1
    assert np.array_equal(helpers.read(path, "labels"), expected)
    target = recon.read(path).target
    assert target[expected > 0].mean() > 2 * target[expected == 0].mean()
    assert "--labels-named" in tool("prepare", "simulate", "in/a_FLAIR.nii", "x", "--labels", "in", fails=True)
    assert "no label volumes" in tool("prepare", "simulate", "in", "x", "--labels-named", "T2", "seg", fails=True)


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["MODEL.SEGMENTATION.CLASSES=background,gray"], "grey?"),
        (["MODEL.SEGMENTATION.CLASSES=lesion"], "from 2 to 256"),
        (["SIMULATED.KIND=varied"], "labels for none of the training volumes"),
        (["MODEL.SEGMENTATION.HEAD=model"], "outputs['segmentation'] is missing"),
        (["MODEL.SEGMENTATION.CLASSES=[]", "VAL.BEST_METRIC=dice"], "needs MODEL.SEGMENTATION.CLASSES"),
        (["MODEL.SEGMENTATION.CLASSES=[]", "LOSS.NAMES=dice"], "name its classes"),
        (["MODEL.CLASSIFICATION.HEAD=unet"], "cnn"),
        (["LABELS.SEGMENTATION=a.csv"], "no segmentation"),
        (["LABELS.CLASSIFICATION=a.csv"], "no row of the class 'bleed'; did you mean bleeed?"),
        (["LABELS.CLASSIFICATION=a.csv", "MODEL.CLASSIFICATION.CLASSES=normal,lesion"], "slice 2, but there are 2"),
        (["DATA.TRAIN=a.h5"], "has the label 3, but the classes are named only from 0 to 2"),
    ],
)
def test_mistakes(refused, tmp_path, monkeypatch, words, expected):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.csv").write_text("file,slice,label\ntrain_0000,2,lesion\ntrain_0001,,bleeed\n")
    write(
        tmp_path / "a.h5",
        kspace=helpers.kspace(),
        labels=np.full((2, 24, 32), 3),
        ismrmrd_header=helpers.header((24, 32), (24, 32)),
    )
    assert expected in refused(*BOTH, *words)
