import gc
import os
import tempfile
from contextlib import nullcontext
from functools import lru_cache
from pathlib import Path

os.environ["OMP_NUM_THREADS"] = "1"  # here and in every subprocess, so that runs round alike
os.environ["PYTHONPATH"] = os.pathsep.join(
    filter(
        None, [str(Path(__file__).parent), str(Path(__file__).parent.parent / "benchmarks"), os.getenv("PYTHONPATH")]
    )
)

os.environ.setdefault("FVCORE_CACHE", tempfile.mkdtemp(prefix="recon_cache_"))

import numpy as np  # noqa: E402
import pytest  # noqa: E402
import second_device  # noqa: E402
import torch  # noqa: E402
from helpers import TINY  # noqa: E402
from hypothesis import settings  # noqa: E402

from recon import cli
from recon.provenance import contents
from recon.runtime import progress
from recon.simulation import volumes

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    default = "cuda" if torch.cuda.is_available() else "cpu"
    parser.addoption("--device", choices=("cpu", "cuda", "gpu"), default=default, help="gpu is tests/second_device")


def pytest_configure(config):
    if config.getoption("--device") == "gpu":
        second_device.install()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    seen = set()
    for item in items:
        if item.get_closest_marker("matrix") and item.function in seen:
            item.add_marker("slow")
        seen.add(item.function)
        if "device" in item.fixturenames and not item.get_closest_marker("cpu"):
            item.add_marker("device")


def pytest_collection_finish():
    gc.freeze()  # Each collection of garbage would otherwise walk through all of torch.


@pytest.fixture
def device(request, monkeypatch):
    """The GPU where there is one. A test marked `cpu` compares bits or counts CPU processes, and stays on the CPU."""
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)  # The tolerances are those of float32.
    return torch.device("cpu" if request.node.get_closest_marker("cpu") else request.config.getoption("--device"))


@pytest.fixture(autouse=True)
def no_lines_of_progress(monkeypatch):
    """Whether they come depends on the machine's speed."""
    monkeypatch.setattr(progress, "FIRST_LINE_DELAY", float("inf"))


@pytest.fixture(autouse=True)
def files_settle_at_once(monkeypatch):
    """Otherwise the machine's speed would decide whether a run's index knows them."""
    monkeypatch.setattr(contents, "SETTLED_SECONDS", 0)


@pytest.fixture(autouse=True, scope="session")
def phantoms_painted_once():
    """Most tiny jobs run on the same few."""
    paint = lru_cache(maxsize=200)(volumes._painted)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(volumes, "_painted", lambda *key: tuple(x.copy() for x in paint(*key)))
        yield


@pytest.fixture
def real_data():
    if "RECON_TEST_DATA" not in os.environ:
        pytest.skip("RECON_TEST_DATA does not name the folder of real scans")
    return Path(os.environ["RECON_TEST_DATA"])


@pytest.fixture
def run(tmp_path, device):
    """Runs a tiny job through the command line, in this process, and returns its folder."""

    def run(*words, out="out"):
        cli.main([*TINY, f"DEVICE={device.type}", "TF32=False", "OUTPUT_DIR", str(tmp_path / out), *map(str, words)])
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
        assert stop.value.code == 1
        assert message.startswith("error: ")
        assert "Traceback" not in message
        return message.strip()

    return refused


@pytest.fixture
def tool(tmp_path, monkeypatch, capsys, device):
    """Runs a tool in the test's folder. Returns what it prints, or with `fails` its error."""
    monkeypatch.chdir(tmp_path)

    def tool(*words, fails=False):
        if words[0] == "reconstruct":
            words += ("--device", device.type)
        capsys.readouterr()
        with pytest.raises(SystemExit) if fails else nullcontext():
            cli.main([str(word) for word in words])
        printed = capsys.readouterr()
        return printed.err if fails else printed.out

    return tool


@pytest.fixture
def image_of(tool, tmp_path):
    """What `recon reconstruct` makes of a file."""

    def image_of(path, *words):
        tool("reconstruct", path, "-o", "image_of.npy", "--overwrite", *words)
        return np.load(tmp_path / "image_of.npy")

    return image_of
