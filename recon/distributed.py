"""Everything that touches torch.distributed. Without a process group, each function does the obvious."""

import gc
import os
import re
import socket
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from datetime import timedelta
from pathlib import Path
from typing import Any, TypeVar

import torch
import torch.distributed as dist

# Imported later, it would keep the group in its default arguments, whose threads can then abort Python as it exits.
import torch.distributed.nn
from torch import Tensor, nn
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import fp16_compress_hook
from torch.nn.parallel import DistributedDataParallel

from recon.errors import ReconError, summarise
from recon.files.local import write_text
from recon.hardware import devices, network

T = TypeVar("T")
START_TIMEOUT = timedelta(minutes=10)
SHARING_SECONDS = 10  # A network file system may take this long to show a new file to another node.
SHARING_POLL_SECONDS = 0.1
MAX_BACKEND_MESSAGE = 1000
# So gloo, NCCL and the store say that another rank has gone, or has stopped answering.
LOST_CONTACT = re.compile(
    "connection (was likely )?(closed|reset|refused)|broken pipe|remote process exit|timed out|timeout", re.IGNORECASE
)
_host_group: list[Any] = []  # Beside NCCL, a gloo group carries what lies on the host.


def torchrun_options(processes: int) -> list[str]:
    """What makes `python` start this many ranks on this node."""
    return ["-m", "torch.distributed.run", "--standalone", f"--nproc_per_node={processes}"]


def rank() -> int:
    return dist.get_rank() if dist.is_initialized() else 0


def world_size() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


def node() -> int:
    return int(os.environ.get("GROUP_RANK", 0))


def is_main() -> bool:
    return rank() == 0


def describe(device: torch.device) -> str:
    processes = f"{world_size()} process(es) on {device.type}"
    return f"{processes}, joined by {dist.get_backend()}" if dist.is_initialized() else processes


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
    """Joins the processes that torchrun started, unless the caller has done so.

    A single process needs no group. It gets one if it names a backend, so that NCCL can be tried on one GPU.
    """
    devices.use(device)
    own_backend = dist.Backend.default_device_backend_map[device.type]
    if backend == "nccl" != own_backend:
        raise ReconError("DIST_BACKEND nccl needs a GPU; use auto or gloo")
    has_company = int(os.environ.get("WORLD_SIZE", 1)) > 1
    wants_backend = backend != "auto" and dist.is_torchelastic_launched()
    if not (has_company or wants_backend) or dist.is_initialized():
        yield
        return
    store, own_rank, size = next(dist.rendezvous("env://", timeout=START_TIMEOUT))
    store = dist.PrefixStore(_agree_on_attempt(store, own_rank, size), store)
    network.choose_interface(store, own_rank, size)
    joins_devices = devices.is_accelerator(device) and backend != "gloo"
    dist.init_process_group(
        own_backend if joins_devices else "gloo",
        store=store,
        rank=own_rank,
        world_size=size,
        timeout=timedelta(minutes=minutes),
    )
    try:
        with host_group(timedelta(minutes=minutes)) if joins_devices else nullcontext():
            yield
    except SystemExit:  # The ranks leave together. After an error, waiting for them could hang.
        _leave_group()
        raise
    _leave_group()


def _leave_group() -> None:
    """Its threads end with the last reference to it, which a model that awaits collection may hold."""
    gc.collect()
    dist.destroy_process_group()


@contextmanager
def host_group(timeout: timedelta) -> Iterator[None]:
    """Within the block, Python objects travel through gloo. NCCL would take them through the GPU's memory."""
    _host_group.append(dist.new_group(backend="gloo", timeout=timeout))
    try:
        yield
    finally:
        _host_group.clear()


def _group_for_objects() -> Any:
    """None is the default group."""
    return _host_group[0] if _host_group else None


def backend_message(error: BaseException) -> str:
    """The error of gloo, NCCL or the store on one line, for NCCL names the cause last. Any other error gives ""."""
    text = " ".join(str(error).split("Exception raised from")[0].split())  # A C++ stack may follow.
    is_gloos = isinstance(error, RuntimeError) and "gloo" in text.lower()
    return text[:MAX_BACKEND_MESSAGE] if is_gloos or isinstance(error, dist.DistError) else ""


def is_lost_contact(error: BaseException) -> bool:
    """Whether an error only says that another rank has gone."""
    return bool(LOST_CONTACT.search(backend_message(error)))


def gather(item: T) -> list[T]:
    """Every rank's item, on every rank."""
    if not dist.is_initialized():
        return [item]
    items: list[Any] = [None] * world_size()
    dist.all_gather_object(items, item, group=_group_for_objects())
    return items


def collect(item: T) -> list[T]:
    """Every rank's item on rank 0, and nothing on the others."""
    items: list[Any] = [None] * world_size() if is_main() else []
    dist.gather_object(item, items or None, group=_group_for_objects())
    return items


def on_main(function: Callable[[], T]) -> T:
    """Runs `function` on rank 0 alone. All ranks get its result, or raise its ReconError."""
    if not dist.is_initialized():
        return function()
    result: Any = None
    if is_main():
        try:
            result = function()
        except ReconError as error:
            result = error
    box = [result]
    dist.broadcast_object_list(box, group=_group_for_objects())
    if isinstance(box[0], ReconError):
        raise box[0]
    return box[0]


def check_shared(folder: Path) -> None:
    """Refuses a folder that is not the same one for all ranks."""
    if world_size() == 1:
        return
    probe = folder / on_main(lambda: f".shared_{uuid.uuid4().hex}")
    on_main(lambda: write_text(probe, ""))
    deadline = time.monotonic() + SHARING_SECONDS
    while not probe.exists() and time.monotonic() < deadline:
        time.sleep(SHARING_POLL_SECONDS)
    hosts = gather(None if probe.exists() else f"rank {rank()} on {socket.gethostname()}")
    on_main(probe.unlink)
    if blind := list(filter(None, hosts)):
        raise ReconError(
            f"{folder}: is not the same folder on all nodes, for {summarise(blind)} cannot see what rank 0 wrote; "
            "use a shared file system"
        )


def total(values: Tensor) -> Tensor:
    """The sum over the ranks, in place."""
    if dist.is_initialized():
        dist.all_reduce(values)
    return values


@torch.library.custom_op("recon::differentiable_total", mutates_args=())
def differentiable_total(values: Tensor) -> Tensor:
    """An operator of its own, since a compiler that traced it would keep the group beyond its end."""
    return total(values.clone(memory_format=torch.contiguous_format))


differentiable_total.register_fake(lambda values: values.new_empty(values.shape))
differentiable_total.register_autograd(lambda _, gradient: differentiable_total(gradient))


def _constants(model: nn.Module) -> list[str]:
    """The names of the buffers that a module lists in its attribute `constant_buffers`."""
    names = []
    for prefix, module in model.named_modules():
        names += [f"{prefix}.{name}".lstrip(".") for name in getattr(module, "constant_buffers", ())]
    return names


def changing_buffers(model: nn.Module) -> list[Tensor]:
    """Those that a forward pass may change, such as running statistics."""
    constants = set(_constants(model))
    return [buffer for name, buffer in model.named_buffers() if name not in constants]


def share_buffers(model: nn.Module) -> None:
    """Gives every rank the running statistics of rank 0, which are the ones that get saved."""
    if dist.is_initialized():
        for buffer in changing_buffers(model):
            dist.broadcast(buffer, 0)


def parallel(module: nn.Module, device: torch.device, bucket_mb: int = 25, fp16: bool = False) -> nn.Module:
    if not dist.is_initialized():
        return module
    # DDP would send every buffer in every step. Constants need it only once.
    constants = _constants(module)
    for name in constants:
        dist.broadcast(module.get_buffer(name), 0)
    DistributedDataParallel._set_params_and_buffers_to_ignore_for_model(module, constants)
    device_ids = [device] if devices.is_accelerator(device) else None
    wrapper = DistributedDataParallel(module, device_ids=device_ids, bucket_cap_mb=bucket_mb)
    if fp16:
        wrapper.register_comm_hook(None, fp16_compress_hook)
    return wrapper


def accumulating(module: nn.Module, active: bool) -> AbstractContextManager[object]:
    """While active, gradients add up on this rank without being exchanged."""
    return module.no_sync() if active and isinstance(module, DistributedDataParallel) else nullcontext()
