import os
from pathlib import Path

os.environ["OMP_NUM_THREADS"] = "1"  # here and in every subprocess, so that runs round alike
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(Path(__file__).parent), os.environ.get("PYTHONPATH")]))

import pytest  # noqa: E402
from helpers import TINY  # noqa: E402
from hypothesis import settings  # noqa: E402

from recon import cli  # noqa: E402

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")


@pytest.fixture
def real_data():
    if "RECON_TEST_DATA" not in os.environ:
        pytest.skip("RECON_TEST_DATA does not name the folder of real scans")
    return Path(os.environ["RECON_TEST_DATA"])


@pytest.fixture
def run(tmp_path):
    """Runs a tiny job through the command line, in this process, and returns its folder."""

    def run(*words, out="out"):
        cli.main([*TINY, "OUTPUT_DIR", str(tmp_path / out), *map(str, words)])
        return tmp_path / out

    return run


@pytest.fixture
def refused(run, capsys):
    """Like `run`, for a job that must fail. Returns what the user is told."""

    def refused(*words, **options):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            run(*words, **options)
        message = capsys.readouterr().err
        assert stop.value.code == 1 and message.startswith("error: ") and "Traceback" not in message
        return message.strip()

    return refused
