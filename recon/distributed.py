"""Everything that touches torch.distributed. With one process, each function does the obvious."""

import os
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import fp16_compress_hook
from torch.nn.parallel import DistributedDataParallel

from recon.errors import ReconError

T = TypeVar("T")
START_TIMEOUT = timedelta(minutes=10)


def rank() -> int:
    return dist.get_rank() if dist.is_initialized() else 0


def world_size() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


def is_main() -> bool:
    return rank() == 0


def pick_device(choice: str) -> torch.device:
    """The local rank picks the GPU. The global rank only picks the share of the data."""
    gpus = torch.cuda.device_count() if choice != "cpu" and torch.cuda.is_available() else 0
    if choice != "cuda" and gpus == 0:
        return torch.device("cpu")
    processes = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    if processes > gpus:
        advice = f"use --nproc_per_node={gpus} or DEVICE cpu" if gpus else "use DEVICE cpu"
        raise ReconError(f"DEVICE {choice}: {processes} process(es) on this node, but {gpus} GPU(s); {advice}")
    return torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))


def _agree_on_attempt(store: dist.Store, own_rank: int, size: int) -> str:
    """A name that all ranks of this attempt share, and no earlier attempt had.

    After a restart, torchrun's store still holds the last attempt's addresses, and its restart count can differ
    between nodes. So each rank asks under a fresh name, and rank 0 answers until all have heard.
    """
    fresh = uuid.uuid4().hex
    if own_rank > 0:
        store.set(f"recon/ask/{own_rank}", fresh)
        attempt = store.get(f"recon/answer/{fresh}").decode()
        store.set(f"recon/{attempt}/heard/{own_rank}", "")
        return attempt
    deadline = time.monotonic() + START_TIMEOUT.total_seconds()
    while waiting := [r for r in range(1, size) if not store.check([f"recon/{fresh}/heard/{r}"])]:
        if time.monotonic() > deadline:
            raise ReconError(f"rank {waiting[0]} did not start within {START_TIMEOUT}")
        for other in waiting:
            store.set(f"recon/answer/{store.get(f'recon/ask/{other}').decode()}", fresh)
        time.sleep(0.02)
    return fresh


@contextmanager
def process_group(device: torch.device, backend: str = "auto", minutes: float = 120) -> Iterator[None]:
    """Joins the processes that torchrun started, unless the caller has done so."""
    if device.type == "cuda":
        torch.cuda.set_device(device)
    elif backend == "nccl":
        raise ReconError("DIST_BACKEND nccl needs a GPU; use auto or gloo")
    if int(os.environ.get("WORLD_SIZE", 1)) == 1 or dist.is_initialized():
        yield
        return
    store, own_rank, size = next(dist.rendezvous("env://", timeout=START_TIMEOUT))
    dist.init_process_group(
        "nccl" if device.type == "cuda" and backend != "gloo" else "gloo",
        store=dist.PrefixStore(_agree_on_attempt(store, own_rank, size), store),
        rank=own_rank,
        world_size=size,
        timeout=timedelta(minutes=minutes),
    )
    try:
        yield
    except SystemExit:  # the ranks leave together; after an error, waiting for them could hang
        dist.destroy_process_group()
        raise
    dist.destroy_process_group()


def is_lost_contact(error: BaseException) -> bool:
    """Whether an error only says that another rank has gone."""
    return isinstance(error, dist.DistError) or (isinstance(error, RuntimeError) and "gloo" in str(error).lower())


def gather(item: T) -> list[T]:
    """Every rank's item, on every rank."""
    if world_size() == 1:
        return [item]
    items: list[Any] = [None] * world_size()
    dist.all_gather_object(items, item)
    return items


def on_main(function: Callable[[], T]) -> T:
    """Runs `function` on rank 0 alone. All ranks get its result, or raise its ReconError."""
    if world_size() == 1:
        return function()
    box: list[Any] = [None]
    if is_main():
        try:
            box[0] = function()
        except ReconError as error:
            box[0] = error
    dist.broadcast_object_list(box)
    if isinstance(box[0], ReconError):
        raise box[0]
    return box[0]


def shared_map(function: Callable[..., T], arguments: Sequence[Sequence[Any]]) -> list[T]:
    """`[function(*a) for a in arguments]` on every rank, with each rank doing its share."""
    shares = gather([function(*a) for a in arguments[rank() :: world_size()]])
    return [shares[index % len(shares)][index // len(shares)] for index in range(len(arguments))]


def total(values: Tensor) -> Tensor:
    """The sum over the ranks, in place."""
    if world_size() > 1:
        dist.all_reduce(values)
    return values


class _Total(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, values: Tensor) -> Tensor:
        return total(values.clone())

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        return total(gradient.clone(memory_format=torch.contiguous_format))


def differentiable_total(values: Tensor) -> Tensor:
    return _Total.apply(values)


def share_buffers(model: nn.Module) -> None:
    """Gives every rank the running statistics of rank 0, which are the ones that get saved."""
    if world_size() > 1:
        for buffer in model.buffers():
            dist.broadcast(buffer, 0)


def parallel(module: nn.Module, device: torch.device, bucket_mb: int = 25, fp16: bool = False) -> nn.Module:
    if world_size() == 1:
        return module
    devices = [device] if device.type == "cuda" else None
    wrapper = DistributedDataParallel(module, device_ids=devices, bucket_cap_mb=bucket_mb)
    if fp16:
        wrapper.register_comm_hook(None, fp16_compress_hook)
    return wrapper


def accumulating(module: nn.Module, active: bool) -> AbstractContextManager[object]:
    """While active, gradients add up on this rank without being exchanged."""
    return module.no_sync() if active and isinstance(module, DistributedDataParallel) else nullcontext()
