"""What the log reports: running means of the loss and the timings, memory and FLOPs."""

import resource
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from typing import Any

import torch
from torch.utils.flop_counter import FlopCounterMode


def peak_memory_mib(device: torch.device) -> float:
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device) / 2**20
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def count_flops(work: Callable[[], object]) -> int:
    """Of convolutions and matrix products. A multiplication and an addition count as two."""

    def product(total: torch.Size, a: torch.Size, b: torch.Size, **others: object) -> int:
        return 2 * a.numel() * b[1]

    counter = FlopCounterMode(display=False, custom_mapping={torch.ops.aten.addmm_: product})
    with torch.compiler.set_stance("force_eager"), counter:
        work()
    return counter.get_total_flops()


@contextmanager
def tracing(path: Path, steps: int) -> Iterator[Callable[[], None]]:
    """Yields a function to call after each step. The first two warm up, and the next `steps` go into a trace."""
    if not steps:
        yield lambda: None
        return
    with torch.profiler.profile(
        schedule=torch.profiler.schedule(wait=1, warmup=1, active=steps, repeat=1),
        on_trace_ready=lambda profiler: profiler.export_chrome_trace(str(path)),
        record_shapes=True,
        acc_events=True,
    ) as profiler:
        yield profiler.step


class TrainMeter:
    def __init__(self) -> None:
        self.sums: dict[str, float] = {}
        self.counts: Counter[str] = Counter()

    def add(self, terms: dict[str, float], samples: int, data_time: float, step_time: float) -> None:
        """Losses are averaged over samples, and times over steps."""
        losses = {"loss": sum(terms.values()), **{f"loss_{name}": value for name, value in terms.items()}}
        for values, weight in ((losses, samples), ({"data_time": data_time, "step_time": step_time}, 1)):
            for name, value in values.items():
                self.sums[name] = self.sums.get(name, 0.0) + value * weight
                self.counts[name] += weight

    def means(self) -> dict[str, float]:
        return {name: total / self.counts[name] for name, total in self.sums.items()}

    def flush(self, lr: float, steps_left: int, device: torch.device) -> dict[str, float]:
        """The means since the last flush, with the rate, the memory and the seconds of training that remain."""
        means = self.means()
        self.sums, self.counts = {}, Counter()
        eta = steps_left * (means["data_time"] + means["step_time"])
        return {**means, "lr": lr, "memory_mib": peak_memory_mib(device), "eta": eta}

    def state_dict(self) -> dict[str, Any]:
        return {"sums": dict(self.sums), "counts": dict(self.counts)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.sums, self.counts = dict(state["sums"]), Counter(state["counts"])


def describe(stats: dict[str, float]) -> str:
    line = "loss {loss:.4f}  lr {lr:.2e}  data {data_time:.3f}s  step {step_time:.3f}s  memory {memory_mib:.0f} MiB"
    return f"{line.format(**stats)}  eta {timedelta(seconds=round(stats['eta']))}"
