"""Input past a stated limit is refused, in a process that has too little memory to do otherwise."""

import subprocess
import sys

import h5py
import helpers
import nibabel
import numpy as np
import pytest
from helpers import ZERO_FILLED, kspace, write

CAPPED = """
import resource, sys, psutil
from recon import api, cli  # The first loads torch, which must come before the cap.
cap = psutil.Process().memory_info().vms + 300 * 2**20
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
resource.setrlimit(resource.RLIMIT_CPU, (120, 120))
for line in sys.stdin:
    try:
        cli.main(line.rstrip().split("\\t"))
    except SystemExit:
        pass
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the memory cap")
def test_refusals_under_a_memory_cap(tmp_path):
    laughs = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [{f'*a{n - 1},' * 9}]\n" for n in range(1, 13))
    merges = "a0: &a0 {x: 1}\n" + "".join(f"a{n}: &a{n} {{<<: [{f'*a{n - 1},' * 9}]}}\n" for n in range(1, 13))
    configs = {
        "big": "#" * 2**21,
        "laughs": laughs,
        "merges": merges,
        "long_alias": f"a: &a {'x' * 500_000}\nb: [{'*a,' * 10_000}]",
        "loop": "a: &a [*a]",
        "deep": "a: " + "[" * 100_000,
        **{f"chain{n}": f"_BASE_: chain{n + 1}.yaml" for n in range(40)},
        **{f"fan{n}": f"_BASE_: [{f'fan{n + 1}.yaml,' * 9}]" if n < 12 else "" for n in range(13)},
    }
    for name, text in configs.items():
        (tmp_path / f"{name}.yaml").write_text(text)
    names = ["big", "laughs", "merges", "long_alias", "loop", "deep", "chain0", "fan0"]
    jobs = [(["--cfg", f"{name}.yaml"], "limit") for name in names]

    for name, shape in {
        "wide": (1, 64, 10**5, 10**5),
        "long": (10**9, 1, 8, 8),
        "bulky": (10**4, 1, 9000, 9000),
    }.items():
        with h5py.File(tmp_path / f"{name}.h5", "w") as file:
            file.create_dataset("kspace", shape, "complex64", chunks=(1, 1, 8, 8))
    with h5py.File(write(tmp_path / "declared.h5", kspace=kspace()), "a") as file:
        file.create_dataset("ismrmrd_header", (10**11,), "S1", chunks=(64,))
    write(tmp_path / "header.h5", kspace=kspace(), ismrmrd_header="<a>" + " " * 2**21 + "</a>")
    entities = "".join(f'<!ENTITY e{n} "{f"&e{n - 1};" * 9}">' for n in range(1, 12))
    write(tmp_path / "xml.h5", kspace=kspace(), ismrmrd_header=f'<!DOCTYPE a [<!ENTITY e0 "x">{entities}]><a>&e11;</a>')
    with (tmp_path / "list.txt").open("wb") as file:
        file.truncate(2**33)
    sources = ["wide.h5", "long.h5", "bulky.h5", "declared.h5", "header.h5", "list.txt", "xml.h5"]
    jobs += [([*ZERO_FILLED, "DEVICE=cpu", "DATA.TEST", s], "XML" if s == "xml.h5" else "limit") for s in sources]

    lines = "".join("\t".join(words) + "\n" for words, _ in jobs)
    result = subprocess.run([sys.executable, "-c", CAPPED], input=lines, cwd=tmp_path, capture_output=True, text=True)
    messages = result.stderr.splitlines()
    assert len(messages) == len(jobs), result.stderr
    assert all(expected in message for (_, expected), message in zip(jobs, messages, strict=True)), result.stderr


def test_labels_and_heads_have_limits(refused, tmp_path):
    helpers.write_scan(tmp_path / "scans/a.h5", kspace())
    (tmp_path / "labels").mkdir()
    nibabel.save(nibabel.Nifti1Image(np.zeros((200, 200, 20), "u1"), np.eye(4)), tmp_path / "labels/a.nii.gz")
    words = [*helpers.RIM, "MODEL.SEGMENTATION.CLASSES=a,b", "DATA.TRAIN", tmp_path / "scans"]
    assert "at most 12,288 voxels" in refused(*words, "LABELS.SEGMENTATION", tmp_path / "labels")
    wide = ["MODEL.SEGMENTATION.CHANNELS=512", "MODEL.SEGMENTATION.POOLS=8"]
    assert "past the limit" in refused(*helpers.RIM, "MODEL.SEGMENTATION.CLASSES=a,b", *wide, out="wide")


def test_a_damaged_file_of_masks_takes_one_line(refused, tmp_path):
    (tmp_path / "masks.npy").write_bytes(b"\x93NUMPY\x01\x00\x10\x00{'shape': (2,   \n")
    assert "not a .npy file of masks" in refused("MASK.TYPE", tmp_path / "masks.npy")
