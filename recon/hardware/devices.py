"""The CPU or an accelerator, through torch's common interface."""

import os
import resource
import sys
from contextlib import suppress
from pathlib import Path

import torch
from torch import Tensor

from recon.errors import ReconError

CPU = torch.device("cpu")
RESET_PEAK = "5"  # Linux takes this as the order to forget the peak of resident memory.


def pick(choice: str) -> torch.device:
    """The local rank picks the GPU. The global rank only picks the share of the data."""
    kind = None if choice == "cpu" else _accelerator()
    if choice == "cpu" or (choice == "auto" and kind is None):
        return CPU
    gpus = torch.get_device_module(kind).device_count() if kind and choice in ("auto", "gpu", kind) else 0
    processes = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    if processes > gpus:
        advice = f"use --nproc_per_node={gpus} or DEVICE cpu" if gpus else "use DEVICE cpu"
        raise ReconError(f"DEVICE {choice}: {processes} process(es) on this node, but {gpus} GPU(s); {advice}")
    return torch.device(str(kind), int(os.environ.get("LOCAL_RANK", 0)))


def _accelerator() -> str | None:
    """Its type, if it can compute scores and coil compression. Those need double precision, which Apple's lacks."""
    found = torch.accelerator.current_accelerator(check_available=True)
    return None if found is None or found.type == "mps" else found.type


def is_accelerator(device: torch.device) -> bool:
    """Whether it has a memory of its own, and works through a queue while the host goes on."""
    return device.type not in ("cpu", "meta")


def use(device: torch.device) -> None:
    if is_accelerator(device):
        torch.get_device_module(device).set_device(device)


def name_of(device: torch.device) -> str:
    if is_accelerator(device):
        return torch.get_device_module(device).get_device_name(device)
    return f"CPU, {torch.get_num_threads()} thread(s)"


def peak_memory_mib(device: torch.device) -> float:
    if is_accelerator(device):
        return torch.get_device_module(device).max_memory_allocated(device) / 2**20
    units_per_mib = 2**20 if sys.platform == "darwin" else 2**10
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / units_per_mib


def reset_peak_memory(device: torch.device) -> None:
    """On the CPU only Linux can. Elsewhere the peak remains that of the whole process."""
    if is_accelerator(device):
        torch.get_device_module(device).reset_peak_memory_stats(device)
        return
    with suppress(OSError):
        Path("/proc/self/clear_refs").write_text(RESET_PEAK)


def generator_states(device: torch.device) -> list[Tensor]:
    own = [torch.get_device_module(device).get_rng_state(device)] if is_accelerator(device) else []
    return [torch.get_rng_state(), *own]


def set_generator_states(device: torch.device, states: list[Tensor]) -> None:
    torch.set_rng_state(states[0])
    if is_accelerator(device):
        torch.get_device_module(device).set_rng_state(states[1], device)


class Readback:
    """Numbers on their way to the host. Reading them waits for the work before them, and for none that came later."""

    def __init__(self, values: Tensor) -> None:
        self._values = values.to(CPU, non_blocking=True)
        self._arrival = torch.Event(values.device) if is_accelerator(values.device) else None
        if self._arrival:
            self._arrival.record()

    def numbers(self) -> list[float]:
        if self._arrival:
            self._arrival.synchronize()
        return self._values.tolist()
