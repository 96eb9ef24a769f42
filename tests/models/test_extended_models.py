"""Heads, a learned mask, a prior and the transformer each learn, resume exactly, and run on two processes."""

import json
import signal
import subprocess
import sys

import helpers
import pytest
import torch
from helpers import RIM, ROOT, TINY, records, scores, stored
from soak import assert_same_run

import recon
from recon import training

pytestmark = pytest.mark.cpu

CASES = {
    "segmentation": ["--cfg", "segmentation.yaml", *RIM, "MODEL.SEGMENTATION.POOLS=1", "MASK.CENTER_FRACTIONS=2"],
    "classification": [
        "--cfg",
        "classification.yaml",
        *RIM,
        "MODEL.CLASSIFICATION.POOLS=1",
        "MASK.CENTER_FRACTIONS=2",
        "BN.NORM_TYPE=sync_batchnorm",
    ],
    "loupe": ["--cfg", "loupe.yaml", *RIM, "MODEL.SAMPLER.SIZE=32"],
    "diffusion": ["--cfg", "diffusion.yaml", "MODEL.ARGS={channels: 8, depth: 1, samples: 2, steps: 2}"],
    "transformer": helpers.named("modl", denoiser="transformer", channels=16),
}
OWN_TERM = {"segmentation": "loss_cross_entropy", "classification": "loss_class_entropy"}


@pytest.mark.matrix
@pytest.mark.parametrize("case", CASES)
def test_it_learns_and_resumes_exactly(run, monkeypatch, case):
    words = [*CASES[case], "SOLVER.MAX_EPOCH=8", "TRAIN.EVAL_PERIOD=8", "LOG_PERIOD=3"]
    log_step = training.log_step

    def stop_in_the_second_epoch(state, *arguments):
        log_step(state, *arguments)
        if state.progress.step == 3:
            signal.raise_signal(signal.SIGTERM)

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(training, "log_step", stop_in_the_second_epoch)
        run(*words)
    resumed, unbroken = run(*words), run(*words, out="unbroken")
    assert_same_run(resumed, unbroken)
    assert scores(resumed) == scores(unbroken)
    losses = [record[OWN_TERM.get(case, "loss")] for record in records(unbroken)]
    assert sum(losses[-3:]) < 0.9 * sum(losses[:3])


@pytest.mark.slow
def test_two_processes_give_the_run_and_the_scores_of_one(run, tmp_path):
    """Three slices leave the ranks with unequal shares. The second launch of each goes on from the first."""
    plain = [
        "SOLVER.OPTIMIZING_METHOD=sgd",
        "SOLVER.LR_POLICY=constant",
        "SOLVER.WARMUP_FRACTION=0",
        "SOLVER.BASE_LR=0.01",
    ]
    shared = [*plain, "TRAIN.BATCH_SIZE=3", "SIMULATED.VOLUMES=[3,2,7]"]
    launches = [
        [*TINY, *words, *shared, f"SOLVER.MAX_EPOCH={epochs}", f"OUTPUT_DIR={tmp_path / case / name}"]
        for case, words in CASES.items()
        for name, epochs in (("unbroken", 2), ("resumed", 1), ("resumed", 2))
    ]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc_per_node=2"]
    subprocess.run([*torchrun, ROOT / "tests/several_runs.py", json.dumps(launches)], check=True, timeout=400)
    for case, words in CASES.items():
        one, two, resumed = (
            run(*words, *shared, out=f"{case}/one"),
            tmp_path / case / "unbroken",
            tmp_path / case / "resumed",
        )
        torch.testing.assert_close(stored(resumed)["model_state"], stored(two)["model_state"], rtol=0, atol=0)
        torch.testing.assert_close(stored(two)["model_state"], stored(one)["model_state"], rtol=1e-3, atol=1e-5)
        on_two = scores(two)
        assert scores(run(*words, *shared, "TRAIN.ENABLE=False", out=f"{case}/unbroken")) == on_two


def test_a_checkpoint_imports_no_head_sampler_or_denoiser(run, refused, tool, tmp_path):
    own = {
        "MODEL.ARGS.denoiser": "my_lab.Linear",
        "MODEL.SEGMENTATION.HEAD": "my_lab.PixelHead",
        "MODEL.SAMPLER.NAME": "my_lab.FirstFree",
    }
    words = [
        *helpers.named("modl"),
        "MODEL.SEGMENTATION.CLASSES=none,grey",
        "MODEL.SAMPLER.SIZE=32",
        "MASK.TYPE=learned",
    ]
    path = run(*words, *(f"{key}={value}" for key, value in own.items())) / "checkpoints/best.pyth"
    for key, value in own.items():
        with pytest.raises(recon.ReconError, match=f"{value}.*never imports code.*{key}"):
            recon.load_model(path, trust=set(own.values()) - {value})
    assert "never imports code" in refused("TRAIN.ENABLE=False", "TEST.CHECKPOINT_FILE_PATH", path, out="test")
    trust = [word for value in own.values() for word in ("--trust", value)]
    tool("export", path, "-o", "small.pyth")
    tool("reconstruct", helpers.write_scan(tmp_path / "a.h5"), "-m", "small.pyth", *trust)
    assert helpers.read(tmp_path / "reconstructions/a.h5", "segmentation").shape == (2, 24, 32)
