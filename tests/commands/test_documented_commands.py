"""The commands of the docs, and the scripts in tools/."""

import re
import shlex
import subprocess
import sys

import helpers
import numpy as np
import pytest
import scipy.signal
import scipy.stats
from helpers import ROOT, kspace, line_mask
from raw_files import lines_of, write_twix


@pytest.mark.slow
def test_the_commands_of_the_own_data_page(tool, tmp_path):
    data = kspace(2, 6, 48, 48)
    noise = [(1e-6 * helpers.noise(6, 48, seed=seed), {"flag": "NOISE_MEASUREMENT"}) for seed in range(4)]
    (tmp_path / "scans").mkdir()
    for seed in range(3):
        lines = noise + lines_of(kspace(1, 6, 48, 48, seed)[0])
        write_twix(tmp_path / f"scans/patient{seed}.dat", lines, (48, 48, 1), (24, 48, 1))
    write_twix(
        tmp_path / "scan.dat", noise + lines_of(data[1], np.flatnonzero(line_mask(48, 2, 12))), (48, 48, 1), (24, 48, 1)
    )
    scipy.io.savemat(tmp_path / "scan.mat", {"raw": data.transpose(2, 3, 1, 0)})
    commands = re.findall(r"^recon (.*)", (ROOT / "docs/own-data.md").read_text().replace("\\\n", ""), re.MULTILINE)
    for command in commands:
        words = shlex.split(command, comments=True)
        tool(*words, *([*helpers.TINY, "SOLVER.MAX_EPOCH=1"] if words[0].startswith("-") else []))
    assert len(commands) >= 8
    assert (tmp_path / "report.html").exists()


@pytest.mark.slow
def test_a_thin_script():
    result = subprocess.run([sys.executable, ROOT / "tools/check.py", "nowhere"], capture_output=True, text=True)
    assert result.returncode == 1
    assert result.stderr == "error: nowhere: no such file or folder\n"
