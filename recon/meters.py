"""What the log reports: running means of the loss and the timings, memory, parameters and FLOPs."""

import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from datetime import timedelta
from pathlib import Path
from typing import Any

import torch
from fvcore.common.timer import Timer
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from recon.hardware import devices


def parameter_table(model: nn.Module) -> str:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*torch.jit.script")  # Importing fvcore.nn scripts losses that we never use.
        from fvcore.nn import parameter_count_table

    return parameter_count_table(model, max_depth=1)


def count_flops(work: Callable[[], object], has_backward: bool = False) -> int:
    """Those of convolutions and matrix products. A multiplication and an addition count as two."""

    def in_place_product(total: torch.Size, a: torch.Size, b: torch.Size, **others: object) -> int:
        return 2 * a.numel() * b[1]

    counter = FlopCounterMode(display=False, custom_mapping={torch.ops.aten.addmm_: in_place_product})
    # Under no_grad the counter fails on a view of a weight. Saving nothing keeps the memory just as low.
    saving_nothing = torch.autograd.graph.saved_tensors_hooks(lambda tensor: None, lambda nothing: nothing)
    with torch.compiler.set_stance("force_eager"), nullcontext() if has_backward else saving_nothing, counter:
        work()
    return counter.get_total_flops()


class TrainMeter:
    """Means since the last line of the log. Losses are averaged over samples, and times over steps."""

    def __init__(self) -> None:
        self.sums: dict[str, float] = {}
        self.counts: Counter[str] = Counter()
        self.profiler: torch.profiler.profile | None = None

    def _add(self, name: str, value: float, weight: int = 1) -> None:
        self.sums[name] = self.sums.get(name, 0.0) + value * weight
        self.counts[name] += weight

    @contextmanager
    def timing(self, name: str) -> Iterator[None]:
        timer = Timer()
        yield
        self._add(name, timer.seconds())

    @contextmanager
    def tracing(self, path: Path, steps: int) -> Iterator[None]:
        """Within the block, two steps warm up, and the next `steps` go into a trace."""
        if not steps:
            yield
            return
        with torch.profiler.profile(
            schedule=torch.profiler.schedule(wait=1, warmup=1, active=steps, repeat=1),
            on_trace_ready=lambda profiler: profiler.export_chrome_trace(str(path)),
            record_shapes=True,
            acc_events=True,
        ) as self.profiler:
            yield

    def add_losses(self, terms: dict[str, float], samples: int) -> None:
        self._add("loss", sum(terms.values()), samples)
        for name, value in terms.items():
            self._add(f"loss_{name}", value, samples)

    def end_step(self) -> None:
        if self.profiler:
            self.profiler.step()

    def flush(self, lr: float, steps_left: int, device: torch.device) -> dict[str, float]:
        """The means since the last flush, with the rate, the memory and the seconds of training that remain."""
        means = {name: total / self.counts[name] for name, total in self.sums.items()}
        self.sums.clear()
        self.counts.clear()
        eta = steps_left * (means["data_time"] + means["step_time"])
        return {**means, "lr": lr, "memory_mib": devices.peak_memory_mib(device), "eta": eta}

    def state_dict(self) -> dict[str, Any]:
        return {"sums": dict(self.sums), "counts": dict(self.counts)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.sums = dict(state["sums"])
        self.counts = Counter(state["counts"])


def describe(stats: dict[str, float]) -> str:
    line = "loss {loss:.4f}  lr {lr:.2e}  data {data_time:.3f}s  step {step_time:.3f}s  memory {memory_mib:.0f} MiB"
    return f"{line.format(**stats)}  eta {timedelta(seconds=round(stats['eta']))}"
