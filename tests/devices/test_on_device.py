"""The device beside the CPU. `make gpu-check` shows the figures that these tests record.

Where the device is the CPU itself, it takes the code paths of other devices.
"""

import shutil

import helpers
import numpy as np
import pytest
import torch
from helpers import CLASSICAL, line_mask, records, relative_error, stored, torchrun
from internals import VARIANTS, gradients, head, make, sample
from soak import outcome

import recon
from recon.physics import numerics, tiling

TRAINING = [
    *helpers.named("varnet", denoiser="bn_stack"),
    *("BN.NORM_TYPE=sync_batchnorm", "SOLVER.EMA_DECAY=0.5", "DATA_LOADER.NUM_WORKERS=1", "DDP.TIMEOUT_MINUTES=2"),
    *("SOLVER.OPTIMIZING_METHOD=sgd", "SOLVER.BASE_LR=0.01", "LOSS.NAMES=my_lab.l2_that_may_stop", "LOG_PERIOD=1"),
]


@pytest.fixture
def within(record_property):
    """Records a relative error, and holds it to its limit."""

    def within(limit, name, x, reference):
        error = relative_error(x, reference)
        record_property(name, f"{error:.0e}")
        assert error < limit

    return within


def joined(tensors):
    return torch.cat([x.flatten().float() for x in tensors])


def leave_the_cpus_paths(monkeypatch):
    monkeypatch.setattr(tiling, "is_tuned_for", lambda x: False)
    monkeypatch.setattr(numerics, "eigh", numerics.checked_eigh)


@pytest.mark.matrix
@pytest.mark.parametrize("variant", VARIANTS)
def test_a_network_equals_the_cpus(variant, device, monkeypatch, within):
    data = helpers.kspace(2, 2, 19, 27)

    def image_and_gradients(model):
        return recon.reconstruct(data, model, line_mask(27)), joined(gradients(model.train(), sample(data))[1])

    expected_image, expected_gradients = image_and_gradients(make(variant))
    leave_the_cpus_paths(monkeypatch)
    image, found_gradients = image_and_gradients(make(variant).to(device))
    within(1e-4, "image", image, expected_image)
    within(1e-2, "gradients", found_gradients, expected_gradients)  # Rounding can move an input across a ReLU's kink.


@pytest.mark.matrix
@pytest.mark.parametrize("name", ["zero_filled", *CLASSICAL, "pretrained"])
def test_a_ready_method_equals_the_cpus(name, device, monkeypatch, within):
    data, mask, model = torch.from_numpy(head(48, coils=18)), line_mask(48, 3, 14), recon.load_model(name)
    expected = recon.reconstruct(data, model, mask)
    leave_the_cpus_paths(monkeypatch)
    within(1e-3, "image", recon.reconstruct(data.to(device), model.to(device), mask), expected)
    with numerics.tf32(True):
        within(1e-2, "with TF32", recon.reconstruct(data.to(device), model, mask), expected)


def eigh_of_numpy(matrices):
    values, vectors = map(torch.from_numpy, np.linalg.eigh(matrices.numpy(force=True).astype(complex)))
    return values.to(matrices.real.dtype), vectors.to(matrices.dtype)


@pytest.mark.matrix
@pytest.mark.parametrize("coils", [16, 17, 32, 33])
def test_espirit_equals_that_with_numpys_eigenvectors(coils, device, monkeypatch, within):
    calibration = torch.from_numpy(head(32, coils))[:, :, None]
    monkeypatch.setattr(numerics, "eigh", eigh_of_numpy)
    expected = recon.coils.soft_espirit(calibration)[:, 0].abs()
    leave_the_cpus_paths(monkeypatch)
    within(1e-2, "maps", recon.coils.soft_espirit(calibration.to(device))[:, 0].abs(), expected)


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("g++"), reason="torch.compile needs a C++ compiler")
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("variant", "option"), [("rim", "steps"), ("promptmr", "adjacent")])
def test_compiled_gradients_equal_the_plain_ones(variant, option, device, within):
    """Each weight counts the same, for a compiler that loses gradients may lose only small ones."""
    words, batch = [f"MODEL.ARGS.{option}", 1, "MODEL.LOW_MEMORY", True], sample(helpers.kspace(1))
    compiled, plain = (
        gradients(make(variant, *words, "MODEL.COMPILE", choice).to(device), batch)[1] for choice in (True, False)
    )
    pairs = [(x / y.norm(), y / y.norm()) for x, y in zip(compiled, plain, strict=True) if y.norm() > 1e-6]
    within(1e-2, "gradients", *map(joined, zip(*pairs, strict=True)))


@pytest.fixture
def launch(device, tmp_path):
    """Trains under DDP, on two GPUs if there are two. A single process forms a group of its own."""
    processes = 1 if device.type == "cpu" else min(torch.get_device_module(device).device_count(), 2)
    backend = "nccl" if device.type == "cuda" else "gloo"

    def launch(*words):
        out = tmp_path / "launched"
        torchrun(
            processes,
            *TRAINING,
            f"DEVICE={device.type}",
            f"DIST_BACKEND={backend if processes == 1 else 'auto'}",
            *words,
            "OUTPUT_DIR",
            out,
        )
        assert f"on {device.type}, joined by {backend}" in (out / "stdout.log").read_text()
        return out

    return launch


@pytest.mark.slow
@pytest.mark.parametrize(("precision", "limit"), [("fp32", 1e-2), ("bf16", 0.1), ("fp16", 0.1)])
def test_training_follows_the_cpus(precision, limit, launch, run, within):
    out, expected = launch("PRECISION", precision), run(*TRAINING, "DEVICE=cpu")
    losses = (torch.tensor([record["loss"] for record in records(folder)]) for folder in (out, expected))
    within(limit, "losses", *losses)
    within(limit, "test image", *(helpers.reconstruction(folder, "test_0000.h5") for folder in (out, expected)))
    first = stored(out, "checkpoint_epoch_00001.pyth")["unaveraged_state"]
    assert all((x != first[name]).any() for name, x in stored(out)["unaveraged_state"].items() if "weight" in name)


@pytest.mark.slow
def test_a_stopped_run_resumes(launch, run, monkeypatch, within):
    with monkeypatch.context() as patch:
        patch.setenv("STOP_AT_CALL", "2")
        out = launch("TF32=False")
    assert outcome(out)["outcome"] == "suspended"
    assert stored(out)["step"] == 2
    runs = [stored(folder) for folder in (launch("TF32=False"), run(*TRAINING))]
    within(1e-4, "weights", *(joined(each["model_state"].values()) for each in runs))
    states = [each["optimizer_state"]["state"].values() for each in runs]
    within(1e-2, "momentum", *(joined(x["momentum_buffer"] for x in state) for state in states))
