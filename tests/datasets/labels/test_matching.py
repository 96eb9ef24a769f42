"""Labels go to their own scan, and never to a namesake in another folder."""

import numpy as np
import pytest
from helpers import RIM, ZERO_FILLED, scores, write, write_scan

HEAD = [*RIM, "SOLVER.MAX_STEPS=1", "MODEL.CLASSIFICATION.CLASSES=none,tear", "DATA.TRAIN=tr", "DATA.TEST=te"]
BOX = "file,slice,x,y,width,height,label\n{},0,4,4,9,9,tear\n"


@pytest.fixture(autouse=True)
def namesakes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_scan(tmp_path / "tr/a.h5", seed=0)
    write_scan(tmp_path / "te/a.h5", seed=2)


def label(path, value):
    return write(path, labels=np.full((2, 24, 32), value, np.uint8))


def regions(out):
    return list(scores(out).get("regions", {}))


def test_a_row_of_another_folder_labels_nothing(run, tmp_path):
    (tmp_path / "t.csv").write_text("file,label\ntr/a.h5,tear\n")
    assert "tasks" not in scores(run(*HEAD, "LABELS.CLASSIFICATION=t.csv"))


def test_each_row_labels_its_own_scan(run, tmp_path):
    (tmp_path / "t.csv").write_text("file,label\ntr/a.h5,tear\nTE\\A.h5,none\n")
    predictions = run(*HEAD, "LABELS.CLASSIFICATION=t.csv") / "test/te_4x/predictions.csv"
    assert [line.split(",")[2] for line in predictions.read_text().splitlines()[1:]] == ["none", "none"]


def test_a_row_without_a_folder_cannot_serve_two_scans(refused, tmp_path):
    (tmp_path / "t.csv").write_text("file,label\na.h5,tear\n")
    assert "would serve several scans" in refused(*HEAD, "LABELS.CLASSIFICATION=t.csv")


@pytest.mark.parametrize(
    ("row", "expected"),
    [("tr/a.h5", False), ("te/a.h5", True), ("a", True), ("/old/disk/te/a.h5", True), ("C:\\data\\te\\a.h5", True)],
)
def test_boxes_in_a_test_alone(run, tmp_path, row, expected):
    (tmp_path / "t.csv").write_text(BOX.format(row))
    assert bool(regions(run(*ZERO_FILLED, "DATA.TEST=te", "TEST.REGIONS=t.csv"))) == expected


def test_a_row_of_an_unknown_folder_is_refused(refused, tmp_path):
    (tmp_path / "t.csv").write_text(BOX.format("elsewhere/a.h5"))
    assert "another folder" in refused(*ZERO_FILLED, "DATA.TEST=te", "TEST.REGIONS=t.csv")


def test_label_volumes_go_by_their_folders(run, tmp_path):
    label(tmp_path / "labels/tr/a.h5", 1)
    assert regions(run(*ZERO_FILLED, "DATA.TEST=te", "TEST.REGIONS=labels")) == []
    label(tmp_path / "labels/te/a_seg.h5", 2)
    assert regions(run(*ZERO_FILLED, "DATA.TEST=te", "TEST.REGIONS=labels")) == ["label 2"]


def test_a_label_volume_may_have_a_folder_of_its_own(run, tmp_path):
    label(tmp_path / "labels/a/a_seg.h5", 3)
    assert regions(run(*ZERO_FILLED, "DATA.TEST=te", "TEST.REGIONS=labels")) == ["label 3"]
