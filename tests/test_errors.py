"""What the user is told when memory runs out or a backend fails."""

import pytest
import torch
from my_lab import Failing
from torch.distributed import DistBackendError


def test_out_of_memory_keeps_its_size_and_with_debug_its_traceback(refused, tmp_path):
    assert f"out of memory for another {2**60} bytes" in refused("MODEL.MODEL_NAME=my_lab.Hungry", "DEBUG=True")
    assert 'my_lab.py", line' in (tmp_path / "out/rank_0.log").read_text()


NCCL = "NCCL error in: ProcessGroupNCCL.cpp:3356, {}, NCCL version 2.27.3\n{}\nLast error:\n{}"


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        (torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.50 GiB. GPU 0 has"), "another 2.50 GiB"),
        (
            DistBackendError(NCCL.format("invalid usage", "ncclInvalidUsage", "Duplicate GPU detected : rank 1")),
            "cannot exchange data: NCCL error in: ProcessGroupNCCL.cpp:3356, invalid usage, NCCL version 2.27.3 "
            "ncclInvalidUsage Last error: Duplicate GPU detected",
        ),
        (DistBackendError(NCCL.format("remote process exited or there was a network error", "", "")), "lost contact"),
        (RuntimeError("[gloo/transport/tcp/pair.cc:534] Connection closed by peer [10.0.0.2]:1"), "lost contact"),
    ],
)
def test_a_backend_is_quoted(refused, monkeypatch, error, expected):
    monkeypatch.setattr(Failing, "error", error)
    message = refused("MODEL.MODEL_NAME=my_lab.Failing")
    assert expected in message
    assert ("lost contact" in message) == (expected == "lost contact")
