"""A restart opens only the files that have changed, and gives the run that a fresh check gives."""

import json

import helpers
import numpy as np
import pytest
from helpers import RIM, ZERO_FILLED, kspace, write_scan
from raw_files import lines_of, write_twix
from scipy.spatial.transform import Rotation
from soak import assert_same_run

from recon.formats import opening
from recon.formats.descriptions import description_of, volume_from
from recon.formats.options import ReadOptions

INDEX = ".recon/checked_files.json"


@pytest.fixture
def examined(monkeypatch):
    """The names of the files that are opened and examined."""
    names, open_scan = [], opening.open_scan
    monkeypatch.setattr(opening, "open_scan", lambda path, *rest: names.append(path.name) or open_scan(path, *rest))
    return names


@pytest.fixture
def words(tmp_path):
    for number, split in enumerate(["train", "train", "train", "val"]):
        write_scan(tmp_path / f"{split}/Doe_{number}.h5", seed=10 * number)
    return [*RIM, "DATA.TRAIN", tmp_path / "train", "DATA.VAL", tmp_path / "val", "SOLVER.LR_POLICY=constant"]


def test_a_restart_checks_no_file_again(run, words, examined):
    out = run(*words, "SOLVER.MAX_EPOCH=1")
    assert len(examined) == 4
    assert "Doe" not in (out / INDEX).read_text()
    examined.clear()
    run(*words)
    assert examined == []
    assert_same_run(out, run(*words, out="unbroken"))


def test_the_index_names_no_file_beside_a_scan(run, tmp_path, examined):
    path = helpers.write_cfl(tmp_path / "Doe", kspace(1)[0].transpose(1, 2, 0)[:, :, None])
    for _ in range(2):
        out = run(*ZERO_FILLED, "DATA.TEST", path)
    assert len(examined) == 1
    assert "Doe" not in (out / INDEX).read_text()


def test_a_replaced_file_is_noticed(run, refused, words, examined, tmp_path):
    run(*words, "SOLVER.MAX_EPOCH=1")
    examined.clear()
    write_scan(tmp_path / "train/Doe_1.h5", seed=99)
    assert "Doe_1.h5" in refused(*words)
    assert examined == ["Doe_1.h5"]


def test_other_options_check_again(run, words, examined):
    run(*words, "SOLVER.MAX_EPOCH=1")
    run(*words, "DATA.STRICT=True")
    assert len(examined) == 8


@pytest.mark.parametrize(
    "damage", [lambda text: text[:100], lambda text: "[]", lambda text: text.replace("versions", "x")]
)
def test_a_damaged_index_costs_only_time(run, words, examined, damage):
    index = run(*words, "SOLVER.MAX_EPOCH=1") / INDEX
    index.write_text(damage(index.read_text()))
    run(*words)
    assert len(examined) == 8


def test_a_warning_is_told_at_every_start(run, tmp_path, capsys):
    data = kspace(3)
    data[0] = 0
    path = write_scan(tmp_path / "a.h5", data)
    for _ in range(2):
        run(*ZERO_FILLED, "DATA.TEST", path)
        assert "empty slices: 0" in capsys.readouterr().out


def test_a_description_keeps_all_of_a_raw_scan(tmp_path):
    noise = [(helpers.noise(3, 64), {"flag": "NOISE_MEASUREMENT"})]
    lines = noise + lines_of(kspace(1)[0], range(0, 32, 2), rotation=Rotation.from_euler("x", 0.3))
    path = write_twix(tmp_path / "a.dat", lines, (24, 32, 1), (24, 32, 1), fields={"alTE[0]": 4000})
    volume = opening.open_volume(path, "a.dat")
    recalled = volume_from(json.loads(json.dumps(description_of(volume))), path, "a.dat", ReadOptions())
    for part in ("shape", "origin", "header", "sampling"):
        assert repr(getattr(recalled, part)) == repr(getattr(volume, part))
    assert np.array_equal(recalled.read(0).kspace, volume.read(0).kspace)
