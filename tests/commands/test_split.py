"""Lists by person, and the contrast of simulated scans."""

import shutil

import h5py
import helpers
import nibabel
import numpy as np
import pytest
from helpers import ZERO_FILLED, write_scan
from hypothesis import given
from hypothesis import strategies as st

from recon.commands.split import apportion
from recon.files.sources import find_files

LISTS = ("train", "val", "test")


def scan_of(person, path, seed=0):
    with h5py.File(write_scan(path, slices=1, coils=2, seed=seed), "a") as file:
        file.attrs["patient_id"] = person
    return path


def listed(folder):
    return [sorted(path.name for path in find_files(f"{folder}/{name}.txt", (".h5",)).values()) for name in LISTS]


def test_a_split_keeps_people_together_and_depends_on_its_seed_alone(tool, tmp_path):
    for number in range(15):
        scan_of(f"Doe^{number % 10}", tmp_path / f"scans/#p{number % 10} #{number}.h5")
    printed = tool("prepare", "split", "scans", "lists", "--shares", "6", "1", "3")
    lists = listed("lists")
    people = [{name[2] for name in names} for names in lists]
    assert list(map(len, people)) == [6, 1, 3]
    assert len(set.union(*people)) == 10
    assert sum(map(len, lists)) == 15
    assert "Doe" not in printed + "".join(path.read_text() for path in (tmp_path / "lists").iterdir())

    shutil.move("scans", "moved")
    tool("prepare", "split", "moved", "moved", "--shares", "60", "10", "30")
    tool("prepare", "split", "moved", "moved", "--shares", "0.6", "0.1", "0.3")
    assert listed("moved") == lists
    assert "another split" in tool("prepare", "split", "moved", "moved", "--seed=1", fails=True)
    tool("prepare", "split", "moved", "other", "--seed=1", "--shares", "6", "1", "3")
    assert listed("moved") == lists != listed("other")


def test_a_split_by_a_pattern_or_by_file(tool, tmp_path):
    for name in ("P1/sax", "P1/lax", "P2/sax", "P3/sax"):
        scan_of("anonymous", tmp_path / f"scans/{name}.h5")
    assert "give --pattern" in tool("prepare", "split", "scans", "lists", fails=True)
    assert "finds nothing" in tool("prepare", "split", "scans", "lists", "--pattern=Q7", fails=True)
    assert "no regular expression" in tool("prepare", "split", "scans", "lists", "--pattern=(", fails=True)
    assert "2 people, too few" in tool("prepare", "split", "scans", "lists", "--pattern=[sl]ax", fails=True)
    tool("prepare", "split", "scans", "lists", r"--pattern=P(\d)/")
    assert ["lax.h5", "sax.h5"] in listed("lists")
    assert "2 file(s) of 2 people" in tool("prepare", "split", "scans", "files", "--by-file")


@given(st.integers(3, 500), st.lists(st.sampled_from([0, 0.01, 0.15, 0.7, 20]), min_size=3, max_size=3).filter(any))
def test_the_counts_follow_the_shares(total, shares):
    counts = np.array(apportion(total, shares))
    assert counts.sum() == total
    assert np.array_equal(counts > 0, np.array(shares) > 0)
    assert abs(counts - total * np.array(shares) / sum(shares)).max() < 2


@pytest.mark.parametrize(("words", "expected"), [(["--contrast=PD"], "PD PD"), (["--contrast-pattern=_(T.)"], "T1 T2")])
def test_simulated_scans_record_their_contrast(tool, run, tmp_path, words, expected):
    (tmp_path / "nifti").mkdir()
    for name in ("a_T1", "a_T2"):
        nibabel.save(nibabel.Nifti1Image(helpers.rss(helpers.kspace()).T, np.eye(4)), tmp_path / f"nifti/{name}.nii")
    tool("prepare", "simulate", "nifti", "scans", "--coils=2", *words)
    details = (run(*ZERO_FILLED, "DATA.TEST=scans") / "test/scans_4x/details.json").read_text()
    assert all(f'"a_T{n}.h5": "{contrast}"' in details for n, contrast in enumerate(expected.split(), 1))
