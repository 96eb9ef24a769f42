"""Nothing that a model has learned from gets into its scores unmarked."""

import json
import shutil

import h5py
import helpers
import nibabel
import numpy as np
import pytest
from helpers import OVERLAP, RIM, ZERO_FILLED, kspace, line_mask, records, scores, write, write_scan
from raw_files import lines_of, write_ismrmrd
from release_2_files import RUN, STORED

import recon

QUICK = [*RIM, "SOLVER.MAX_STEPS=1"]
TEST_ONLY = ["TRAIN.ENABLE=False", "TEST.CHECKPOINT_FILE_PATH"]


@pytest.fixture(autouse=True)
def in_its_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def scan(tmp_path):
    def scan(name, seed, person=""):
        with h5py.File(write_scan(tmp_path / name, coils=2, seed=2 * seed), "a") as file:
            file.attrs["patient_id"] = person
        return tmp_path / name

    return scan


def last_of(out):
    return max(out.glob("checkpoints/checkpoint_*"))


def test_real_training_data_is_not_validated_or_tested_on_phantoms(run, scan):
    out = run(*QUICK, "DATA.TRAIN", scan("a.h5", 0))
    assert records(out, "val") == []
    assert not (out / "checkpoints/best.pyth").exists()
    assert not (out / "test").exists()


def test_the_demo_config_brings_no_phantoms_to_real_data(run, scan):
    assert records(run("--cfg=demo.yaml", *QUICK, "DATA.TRAIN", scan("a.h5", 0)), "val") == []


def test_phantoms_can_be_asked_for(run, scan):
    assert scores(run(*QUICK, "DATA.TRAIN", scan("a.h5", 0), "DATA.TEST=simulated"), "simulated_4x")["mean"]


def test_a_later_test_takes_no_phantoms_by_default(run, refused, scan):
    out = run(*QUICK, "DATA.TRAIN", scan("a.h5", 0))
    assert "DATA.TEST" in refused(*TEST_ONLY, last_of(out), out="later")


def test_the_bound_on_the_error_is_not_calibrated_on_phantoms(refused, scan):
    words = ["MODEL.MODEL_NAME=my_lab.Hopeful", "TRAIN.ENABLE=False", "TEST.ERROR_COVERAGE=0.9"]
    assert "DATA.VAL" in refused(*words, "DATA.TEST", scan("a.h5", 0))


def test_the_bound_on_the_error_is_not_calibrated_on_the_test(refused, scan):
    words = ["MODEL.MODEL_NAME=my_lab.Hopeful", "TRAIN.ENABLE=False", "TEST.ERROR_COVERAGE=0.9"]
    assert "shares scans" in refused(*words, "DATA.TEST", scan("a.h5", 0), "DATA.VAL=a.h5")


def undersampled_copy(tool, original):
    data = helpers.read(original, "kspace")
    write(original.parent.parent / "held/x.h5", kspace=data * line_mask(32), reconstruction_rss=helpers.rss(data))


COPIES = {
    "renamed": lambda tool, original: write(
        original.parent.parent / "held/x.h5", kspace=helpers.read(original, "kspace")
    ),
    "undersampled": undersampled_copy,
    "prepared": lambda tool, original: tool("prepare", "rewrite", original, "held", "--compress=1"),
}


@pytest.mark.parametrize("split", ["VAL", "TEST"])
@pytest.mark.parametrize("copy", COPIES)
def test_a_copy_of_a_training_scan_is_refused(refused, tool, scan, copy, split):
    COPIES[copy](tool, scan("train/a.h5", 0))
    assert f"DATA.{split}: 1 of its 1 volumes are in the training data" in refused(
        *QUICK, "DATA.TRAIN=train", f"DATA.{split}=held"
    )


def test_another_scan_of_a_training_person_is_refused(refused, scan):
    message = refused(*QUICK, "DATA.TRAIN", scan("a.h5", 0, "Doe"), "DATA.TEST", scan("b.h5", 1, "DOE "))
    assert "of people who are in the training data too (b.h5)" in message


@pytest.mark.parametrize("people", [("Doe", "Roe"), ("xxxx", "xxxx"), ("", "")])
def test_namesakes_of_other_people_pass_unmarked(run, scan, people):
    out = run(*QUICK, "DATA.TRAIN", scan("tr/a.h5", 0, people[0]), "DATA.TEST", scan("te/a.h5", 1, people[1]))
    assert "caveats" not in scores(out)


def test_a_scan_without_a_target_may_be_reconstructed_by_a_model_that_learned_from_it(run, tmp_path):
    path = write(tmp_path / "a.h5", kspace=kspace() * line_mask(32))
    assert scores(run(*QUICK, "SSDU.ENABLE=True", "DATA.TRAIN", path, "DATA.TEST", path))["unscored"] == ["a.h5"]


@pytest.mark.parametrize("held", [("moved.h5", 0, ""), ("kin.h5", 1, "Doe")])
def test_a_later_test_is_refused_even_without_the_training_data(run, refused, scan, held):
    out = run(*QUICK, "DATA.TRAIN", scan("a.h5", 0, "Doe"))
    scan("a.h5", 0).unlink()
    assert "training data too" in refused(*TEST_ONLY, last_of(out), "DATA.TEST", scan(*held), out="later")


def test_a_fine_tuning_and_an_export_know_the_earlier_training_data(run, refused, tool, scan):
    first = run(*QUICK, "DATA.TRAIN", scan("a.h5", 0))
    tool(
        "export", run(*QUICK, "DATA.TRAIN", scan("b.h5", 1), "TRAIN.CHECKPOINT_FILE_PATH", last_of(first), out="tuned")
    )
    assert "training data too" in refused(*TEST_ONLY, "tuned.pyth", "DATA.TEST=a.h5", out="later")


@pytest.mark.slow
def test_an_allowed_overlap_shows_in_every_score_file_table_and_card(run, tool, scan, capsys):
    out = run(*QUICK, "DATA.TRAIN", scan("a.h5", 0), "DATA.VAL=a.h5", "DATA.TEST=a.h5", OVERLAP)
    printed = capsys.readouterr().out.partition("Test scores")[2]
    tool("report", out, "-o", "report")
    tool("score", out / "test/a_4x/reconstructions", "a.h5", "-o", "again.json")
    files = [out / "metrics.jsonl", *(out / "test/a_4x" / name for name in ("scores.json", "slices.csv"))]
    files += [
        out.parent / name for name in ("again.json", "report/report.html", "report/tables.csv", "report/tables.md")
    ]
    texts = {path.name: path.read_text() for path in [*files, out.parent / "report/tables.tex"]}
    texts |= {"table": printed, "card": tool("export", out, "--card")}
    assert [name for name, text in texts.items() if "overlap" not in text] == []


def test_a_stored_run_goes_on_with_its_overlap_marked(tool, tmp_path):
    shutil.copytree(STORED, tmp_path, dirs_exist_ok=True)
    for epochs in (2, 3, 4):
        tool(*RUN, "SOLVER.MAX_EPOCH", epochs)
        assert "overlap" in scores(tmp_path / "run")["caveats"]


def test_a_stored_checkpoint_is_not_tested_on_its_training_data(refused, tmp_path):
    shutil.copytree(STORED, tmp_path, dirs_exist_ok=True)
    assert "training data too" in refused(*TEST_ONLY, "run/checkpoints/best.pyth", "DATA.TEST=labelled")


def people_in(out):
    (path,) = out.glob("test/*/details.json")
    return json.loads(path.read_text())["people"]


def test_the_person_survives_prepare_and_reaches_no_output(run, refused, tool, scan, tmp_path):
    for seed, (name, person) in enumerate({"a": "Jane Doe", "b": "Jane Doe", "c": "John Roe"}.items()):
        scan(f"raw/{name}.h5", seed, person)
    tool("prepare", "rewrite", "raw", "prepared")
    assert people_in(run(*ZERO_FILLED, "DATA.TEST=prepared")) == {"a.h5": 1, "b.h5": 1, "c.h5": 2}
    assert "of people" in refused(*QUICK, "DATA.TRAIN=raw/a.h5", "DATA.TEST=prepared/b.h5", out="leaky")
    run(*QUICK, "DATA.TRAIN=prepared", out="trained")
    outputs = [path for path in tmp_path.rglob("*") if path.is_file() and path.parent.name != "raw"]
    assert [path for path in outputs if b"jane doe" in path.read_bytes().lower()] == []


def test_a_raw_file_tells_its_person(tool, tmp_path):
    (tmp_path / "raw").mkdir()
    for seed, person in enumerate((17, 17, 18, 19)):
        path = write_ismrmrd(tmp_path / f"raw/{seed}.h5", lines_of(kspace(1, seed=seed)[0]), (24, 32, 1), (24, 32, 1))
        with h5py.File(path, "a") as file:
            xml = file["dataset/xml"]
            xml[0] = xml[0].replace(b"</patientName>", b"</patientName><patientID>%d</patientID>" % person)
    assert "2 file(s) of 1 person" in tool("prepare", "split", "raw", "lists")


def test_a_split_passes_its_pattern_on(run, refused, tool, scan):
    for number in range(6):
        scan(f"scans/p{number // 2}_{number % 2}.h5", number)
    tool("prepare", "split", "scans", "lists", r"--pattern=p\d")
    out = run(*QUICK, "DATA.TRAIN=lists/train.txt", "DATA.TEST=lists/test.txt")
    assert list(people_in(out).values()) == [1, 1]
    tool("prepare", "rewrite", "lists/test.txt", "prepared")
    assert list(people_in(run(*ZERO_FILLED, "DATA.TEST=prepared", out="plain")).values()) == [1, 1]
    trained = (out.parent / "lists/train.txt").read_text().rpartition("/")[2][:2]
    assert "of people" in refused(*TEST_ONLY, last_of(out), "DATA.TEST", scan(f"{trained}_new.h5", 9), out="later")


def test_a_pattern_in_the_config_tells_the_people(refused, scan):
    words = ["DATA.TRAIN", scan("p1_a.h5", 1), "DATA.TEST", scan("p1_b.h5", 2)]
    assert "of people" in refused(*QUICK, *words, r"DATA.PERSON_PATTERN=p\d")


def test_scans_that_are_simulated_from_one_image_are_one_scan(refused, tool):
    for name in "ab":
        nibabel.save(nibabel.Nifti1Image(helpers.rss(kspace()).T, np.eye(4)), f"{name}.nii")
        tool("prepare", "simulate", f"{name}.nii", name, "--coils=2")
    assert "training data too" in refused(*QUICK, "DATA.TRAIN=a", "DATA.TEST=b")


@pytest.fixture
def worst_first(run, scan):
    """A run whose best checkpoint is not its last."""
    words = [*RIM, "DATA.TRAIN", scan("a.h5", 0), "DATA.VAL", scan("b.h5", 1), "VAL.BEST_DIRECTION=min"]
    out = run(*words, "DATA.TEST=b.h5", "SOLVER.MAX_EPOCH=3")
    assert helpers.stored(out, "best.pyth")["epoch"] < 3
    return out


def test_a_test_on_the_validation_data_takes_the_last_checkpoint(worst_first):
    assert scores(worst_first)["mean"]["psnr"] == pytest.approx(records(worst_first, "val")[-1]["psnr"])
    assert "takes the last checkpoint" in (worst_first / "stdout.log").read_text()


def test_the_best_checkpoint_is_marked_on_the_data_that_chose_it(worst_first, run):
    out = run(*TEST_ONLY, worst_first / "checkpoints/best.pyth", "DATA.TEST=b.h5", out="later")
    assert list(scores(out)["caveats"]) == ["chosen"]


def test_prepared_maps_know_nothing_of_what_a_mask_takes_away(run, tool, scan):
    tool("prepare", "rewrite", scan("a.h5", 0), "prepared", "--espirit=1")
    words = ["MODEL.MODEL_NAME=cg_sense", "TRAIN.ENABLE=False", "MASK.ACCELERATIONS=2", "MASK.CENTER_FRACTIONS=0.3"]
    stored = scores(run(*words, "DATA.TEST=prepared", "DATA.MAPS=file"))
    estimated = scores(run(*words, "DATA.TEST=a.h5", "INPUT.ESPIRIT_SETS=1", out="estimated"))
    assert stored["mean"] == pytest.approx(estimated["mean"], rel=1e-4)


@pytest.mark.parametrize("prepared", [True, False])
def test_python_takes_no_stored_maps_under_a_mask(tool, scan, tmp_path, prepared):
    path = write(tmp_path / "maps/a.h5", kspace=kspace(coils=2), maps=helpers.noise(2, 2, 24, 32))
    if prepared:
        tool("prepare", "rewrite", scan("a.h5", 0), "prepared", "--espirit=1")
        path = "prepared/a.h5"
    model, mask, options = recon.load_model("cg_sense"), line_mask(32, 2, 10), {"espirit": 1} if prepared else {}
    expected = recon.reconstruct(kspace(coils=2), model, mask, **options)
    assert helpers.relative_error(recon.reconstruct(recon.read(path), model, mask), expected) < 1e-3


def test_a_benchmarks_own_maps_mark_the_scores(run, tmp_path):
    path = write(tmp_path / "a.h5", kspace=kspace(), maps=helpers.noise(2, 3, 24, 32))
    out = run("MODEL.MODEL_NAME=cg_sense", "DATA.TEST", path, "DATA.MAPS=file")
    assert list(scores(out)["caveats"]) == ["stored_maps"]
