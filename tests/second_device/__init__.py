"""`torch.device("gpu")` on any machine: the CPU's kernels under CUDA's rules, as device.cpp has them.

It refuses mixed devices, a CPU generator and `.numpy()`, takes CUDA's lists for autocast, and carries DDP over gloo. It
has no asynchrony, NCCL, cuDNN, cuSOLVER or Inductor. Once installed, it is the accelerator for the rest of the process.
"""

import ctypes
import fcntl
import hashlib
import os
import subprocess
import types
from functools import cache
from pathlib import Path

import torch

HERE = Path(__file__).parent
SOURCE = HERE / "device.cpp"
BUILDS = Path.home() / ".cache/recon/second_device"
DEVICES = 2  # Each process takes its own for the first.


def _built():
    """The library for this source and this torch. Building it takes half a minute."""
    version = hashlib.sha256(SOURCE.read_bytes() + torch.__version__.encode()).hexdigest()[:16]
    library = BUILDS / f"{version}.so"
    BUILDS.mkdir(parents=True, exist_ok=True)
    with library.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not library.exists():
            root = Path(torch.__file__).parent
            flags = ["-std=c++20", "-shared", "-fPIC", f"-D_GLIBCXX_USE_CXX11_ABI={torch.compiled_with_cxx11_abi():d}"]
            against_torch = [f"-I{root}/include", f"-L{root}/lib", "-lc10", "-ltorch_cpu"]
            subprocess.run(["g++", *flags, SOURCE, *against_torch, "-o", library.with_suffix(".part")], check=True)
            library.with_suffix(".part").rename(library)
    return library


def _module():
    """What torch.cuda is to CUDA. Its generator is the CPU's."""
    module = types.ModuleType("torch.gpu")
    vars(module).update(
        device=torch.accelerator.device_index,
        is_available=lambda: True,
        is_initialized=lambda: True,
        _is_in_bad_fork=lambda: False,
        device_count=lambda: DEVICES,
        current_device=lambda: 0,
        set_device=lambda device: None,
        synchronize=lambda device=None: None,
        get_device_name=lambda device=None: "the second device",
        get_amp_supported_dtype=lambda: [torch.float16, torch.bfloat16],
        max_memory_allocated=lambda device=None: 2**20,
        reset_peak_memory_stats=lambda device=None: None,
        manual_seed_all=lambda seed: None,
        get_rng_state=lambda device=None: torch.get_rng_state(),
        set_rng_state=lambda state, device=None: None,
    )
    return module


@cache
def install():
    """For this process, and for the Python programs that it starts. Returns the library."""
    library = ctypes.PyDLL(str(_built()))
    library.install()
    torch.utils.rename_privateuse1_backend("gpu")
    torch._register_device_module("gpu", _module())
    torch.distributed.Backend.default_device_backend_map["gpu"] = "gloo"
    torch.compiler.set_default_backend("eager")  # The other backends would guess this device's strides, and wrongly.
    os.environ["PYTHONPATH"] = os.pathsep.join([str(HERE / "site"), str(HERE.parent), os.getenv("PYTHONPATH", "")])
    return library
