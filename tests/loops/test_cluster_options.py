"""What helps on a cluster: dry runs, traces, W&B, and paths of other file systems."""

import json
import shutil
from unittest import mock

import helpers
import pytest
import torch
from helpers import RIM, TINY, records, scores, stored, write_scan
from my_lab import Bucket, Eventful, at_call
from soak import assert_same_run

import recon
from recon import cli

pytestmark = pytest.mark.cpu


def test_a_dry_run_does_one_of_everything_and_leaves_the_real_run_alone(run):
    out = run(*RIM, "DRY_RUN=True", "SOLVER.MAX_EPOCH=1000")
    assert [path.name for path in out.iterdir()] == ["dry_run"]
    dry = run(*RIM, "DRY_RUN=True") / "dry_run"
    assert stored(dry)["step"] == len(records(dry, "val")) == len(scores(dry)["volumes"]) == 1


def test_a_trace_of_a_few_steps_and_the_cudnn_switches(run):
    out = run(*RIM, "PROFILE_STEPS=2", "CUDNN.BENCHMARK=True", "CUDNN.DETERMINISTIC=True", "TEST.ENABLE=False")
    names = [event["name"] for event in json.loads((out / "trace_rank_0.json").read_text())["traceEvents"]]
    assert names.count("Optimizer.step#Adam.step") == 2
    assert torch.backends.cudnn.benchmark
    assert torch.backends.cudnn.deterministic


@pytest.mark.filterwarnings("ignore")
def test_wandb_keeps_its_run_across_a_resume(run, monkeypatch, tmp_path):
    wandb = pytest.importorskip("wandb", reason="the extra wandb is not installed")
    for name in ("WANDB_CACHE_DIR", "WANDB_CONFIG_DIR", "WANDB_DATA_DIR"):
        monkeypatch.setenv(name, str(tmp_path))
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    words = ["MODEL.MODEL_NAME=my_lab.MyNet", "WANDB.ENABLE=True", "WANDB.MODE=offline", "WANDB.PROJECT=knees"]
    words += ["DATA.TRAIN", write_scan(tmp_path / "Doe_Jane.h5"), "DATA.VAL=simulated"]
    for epochs in (1, 2):
        out = run(*words, "SOLVER.MAX_EPOCH", epochs)
    wandb.teardown()
    logs = list((out / "wandb").glob("offline-run-*/*.wandb"))
    content = b"".join(path.read_bytes() for path in logs)
    assert {path.name for path in logs} == {f"run-{stored(out)['run_id']}.wandb"}
    assert b"knees" in content
    assert repr(records(out, "val")[-1]["psnr"]).encode() in content
    assert b"Doe_Jane" not in content


@pytest.fixture
def bucket(tmp_path, monkeypatch):
    monkeypatch.setenv("FVCORE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(Bucket, "root", tmp_path / "bucket")
    for seed in range(2):
        write_scan(tmp_path / f"bucket/data/{seed}.h5", seed=seed)
    return tmp_path / "bucket"


def test_a_run_that_lives_on_another_file_system(run, bucket, tmp_path, monkeypatch):
    (bucket / "list.txt").write_text("data/0.h5\r\nbucket://data/1.h5\r\n")
    common = [
        "MODEL.MODEL_NAME=my_lab.Eventful",
        "SOLVER.MAX_EPOCH=4",
        "TRAIN.CHECKPOINT_KEEP=1",
        "DATA.VAL=simulated",
        helpers.OVERLAP,
    ]
    words = [*TINY, *common, "PATH_HANDLERS=my_lab.Bucket", "OUTPUT_DIR=bucket://run", "DATA.TRAIN=bucket://data"]
    words += ["DATA.TEST=bucket://list.txt"]
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(Eventful, "event", at_call(3, True))
        cli.main(words)
    shutil.rmtree(tmp_path / "cache")  # the job comes back on another node
    cli.main(words)
    here = run(*common, "DATA.TRAIN", bucket / "data", "DATA.TEST", bucket / "data")
    assert_same_run(bucket / "run", here)
    assert "Resuming" in (bucket / "run/stdout.log").read_text()
    assert scores(bucket / "run") == scores(here)
    assert len(list((bucket / "run/checkpoints").iterdir())) == 3
    assert helpers.reconstruction(bucket / "run", "1.h5").any()
    assert isinstance(recon.load_model("bucket://run/checkpoints/best.pyth", model_name="my_lab.Eventful"), Eventful)


def test_remote_mistakes(refused, bucket):
    assert "no iopath handler" in refused("DATA.TRAIN=nowhere://data")
    assert "bucket://none.h5" in refused("PATH_HANDLERS=my_lab.Bucket", "DATA.TRAIN=bucket://none.h5")
    assert "needs a GPU" in refused("DIST_BACKEND=nccl")


@pytest.fixture
def wandb(monkeypatch, tmp_path):
    """The real client, whose server is a port on which nobody listens."""
    client = pytest.importorskip("wandb", reason="the extra wandb is not installed")
    settings = dict.fromkeys(("CACHE_DIR", "CONFIG_DIR", "DATA_DIR"), tmp_path)
    settings |= {"ERROR_REPORTING": "false", "API_KEY": "0" * 40, "INIT_TIMEOUT": 2}
    for name, value in (settings | {"BASE_URL": f"http://127.0.0.1:{helpers.free_port()}"}).items():
        monkeypatch.setenv(f"WANDB_{name}", str(value))
    yield client
    client.teardown()


WITH_WANDB = ["MODEL.MODEL_NAME=my_lab.MyNet", "WANDB.ENABLE=True", "TEST.ENABLE=False"]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_without_its_server_wandb_keeps_the_curves_offline(run, wandb):
    out = run(*WITH_WANDB)
    assert "wandb sync" in (out / "stdout.log").read_text()
    assert list(out.glob("wandb/offline-run-*/*.wandb"))


def test_a_deleted_wandb_run_gets_a_new_id_and_a_failure_its_status(run, refused, wandb, monkeypatch, tmp_path):
    started = mock.Mock()
    deleted = wandb.errors.CommError("run x was previously created and deleted; try a new run id")
    monkeypatch.setattr(wandb, "init", init := mock.Mock(side_effect=[deleted, started, started]))
    out = run(*WITH_WANDB)
    first, second = (call.kwargs["id"] for call in init.call_args_list)
    assert first != second == stored(out)["run_id"]
    refused(*WITH_WANDB, "SOLVER.BASE_LR=1e30", out="diverges")
    assert started.finish.call_args_list == [mock.call(exit_code=0), mock.call(exit_code=1)]
