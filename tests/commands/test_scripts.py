"""The scripts in tools/."""

import subprocess
import sys

import pytest
from helpers import ROOT


@pytest.mark.slow
def test_a_thin_script():
    result = subprocess.run([sys.executable, ROOT / "tools/check.py", "nowhere"], capture_output=True, text=True)
    assert result.returncode == 1
    assert result.stderr == "error: nowhere: no such file or folder\n"
