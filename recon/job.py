"""What surrounds training and testing: the processes, the locked output folder, the log, and the outcome."""

import errno
import fcntl
import os
import re
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, TypeVar, cast

import torch

from recon import distributed
from recon.config.node import Config
from recon.errors import ReconError, first_line, is_out_of_memory
from recon.files.local import remove_partial_files
from recon.files.mirror import Mirror
from recon.hardware import devices
from recon.physics import numerics
from recon.runtime.logs import logger, logging_to, versions
from recon.runtime.progress import counted
from recon.runtime.stopping import BY_FILE, Interrupted, Outcome, StopRequest, Suspended, waiting

T = TypeVar("T")
LOCK_SECONDS = 2  # The ranks of the last attempt may still be on their way out.
LOCK_POLL_SECONDS = 0.1
LOCK_FILE = ".lock"
TRY_AGAIN = os.EX_TEMPFAIL
LESS_MEMORY = (
    "For training, set MODEL.LOW_MEMORY True, lower TRAIN.MICRO_BATCH_SIZE, or set DATA.TRAIN_STRIP_ROWS; "
    "for evaluation, lower TEST.BATCH_SIZE or raise TEST.NUM_SPATIAL_CROPS; "
    "for both, try INPUT.REMOVE_OVERSAMPLING True or PRECISION bf16"
)


@dataclass(frozen=True)
class Job:
    folder: Path
    device: torch.device
    stop: StopRequest
    mirror: Mirror


_current: list[Job] = []


@contextmanager
def running(cfg: Config) -> Iterator[Job]:
    """Sets a job up, and records how it ends. Inside another `running`, it is part of that job."""
    if _current:
        yield _current[0]
        return
    with cfg.blame("OUTPUT_DIR"):
        mirror = Mirror(cfg.OUTPUT_DIR)
    job = Job(mirror.folder, devices.pick(cfg.DEVICE), StopRequest(mirror.folder), mirror)
    torch.backends.cudnn.benchmark = cfg.CUDNN.BENCHMARK
    torch.backends.cudnn.deterministic = cfg.CUDNN.DETERMINISTIC
    with ExitStack() as stack:
        stack.enter_context(numerics.tf32(cfg.TF32))
        stack.enter_context(job.stop.watching())
        stack.enter_context(distributed.process_group(job.device, cfg.DIST_BACKEND, cfg.DDP.TIMEOUT_MINUTES))
        with cfg.blame("OUTPUT_DIR"):
            outcome = distributed.on_main(lambda: _claim(job, stack))
        stack.enter_context(job.stop.listening(outcome))
        _current.append(job)
        stack.callback(_current.clear)
        with _recording_failure(job, outcome):
            if not mirror.remote:
                with cfg.blame("OUTPUT_DIR"):
                    distributed.check_shared(job.folder)
            stack.enter_context(logging_to(job.folder, cfg.DEBUG))
            logger.info("%s; %s", versions(), distributed.describe(job.device))
            try:
                yield job
            except Suspended:
                reasons = distributed.gather((distributed.node(), job.stop.reason))
                leaving = {node: reason for node, reason in reasons if reason and reason != BY_FILE}
                reason = next(filter(None, [*leaving.values(), *(reason for _, reason in reasons)]), "a request")
                _end(job, outcome, "suspended", f"Suspended on {reason}. The same command continues the run.")
                if leaving and distributed.node() not in leaving:
                    raise Suspended(TRY_AGAIN) from None  # Its launcher then goes on with the nodes that remain.
                raise
            _end(job, outcome, "finished")


def unless_stopped(work: Callable[[], T]) -> T:
    """Every rank does some slow work, such as fetching files, that a request to stop may break off.

    Then all ranks suspend. Likewise, all raise the ReconError of any one. The work itself must not meet other ranks.
    """
    results: list[T] = []
    fault = None
    try:
        with suppress(Interrupted), waiting():
            results.append(work())
    except ReconError as error:
        fault = error
    reports = distributed.gather((fault, bool(results)))
    for fault, _ in reports:
        if fault:
            raise fault
    if not all(is_done for _, is_done in reports):
        raise Suspended
    return results[0]


def read_on_main(read: Callable[[], T]) -> T:
    """Like `distributed.on_main`, for work that a request to stop may break off."""
    result = unless_stopped(lambda: read() if distributed.is_main() else None)
    return distributed.on_main(lambda: cast(T, result))


def shared_map(function: Callable[[Any], T], items: Sequence[Any], subject: str = "checking") -> list[T]:
    """`list(map(function, items))` on every rank, for files or volumes, with each rank doing its share."""
    ranks = distributed.world_size()
    share = items[distributed.rank() :: ranks]
    own = unless_stopped(lambda: list(map(function, counted(share, subject, len(share), "file"))))
    shares = distributed.gather(own)
    return [shares[index % ranks][index // ranks] for index in range(len(items))]


def _claim(job: Job, stack: ExitStack) -> Outcome:
    """Locks the folder, and clears away what an earlier attempt left."""
    try:
        job.folder.mkdir(parents=True, exist_ok=True)
        lock = stack.enter_context((job.folder / LOCK_FILE).open("a"))
    except OSError as error:
        raise ReconError(f"cannot write to {job.folder} ({error.strerror})") from None
    _lock(lock, job.folder)
    job.mirror.fetch(keep=LOCK_FILE)
    job.stop.file.unlink(missing_ok=True)
    for folder in ("checkpoints", "test"):
        remove_partial_files(job.folder / folder)
    remove_partial_files(job.folder, below=False)
    outcome = Outcome(job.folder, uuid.uuid4().hex)
    outcome.write("running")
    return outcome


def _lock(file: IO[str], folder: Path) -> None:
    """The system releases the lock when this process ends, however it ends. Loader workers do not inherit it."""
    deadline = time.monotonic() + LOCK_SECONDS
    while time.monotonic() < deadline:
        try:
            fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return
        except OSError as error:
            if error.errno not in (errno.EACCES, errno.EAGAIN):
                logger.warning("%s cannot be locked (%s), so a second job would go unnoticed", folder, error.strerror)
                return
        time.sleep(LOCK_POLL_SECONDS)
    raise ReconError(f"another job is running in {folder}; stop it, or use another folder")


def _end(job: Job, outcome: Outcome, state: str, message: str = "") -> None:
    distributed.gather(None)  # No rank is still at work when the outcome is written.
    distributed.on_main(lambda: outcome.write(state, message))
    job.stop.file.unlink(missing_ok=True)
    if message:
        logger.info(message)
    try:
        distributed.on_main(job.mirror.synchronise)
    except ReconError as error:
        raise ReconError(
            f"{error}; the run is safe in {job.folder}, and the same command on this node sends it"
        ) from None


@contextmanager
def _recording_failure(job: Job, outcome: Outcome) -> Iterator[None]:
    """Records the first failure of the attempt, and raises the error that the user should see."""
    try:
        yield
    except (Exception, KeyboardInterrupt) as error:
        logger.debug("the failure on this rank", exc_info=error)
        earlier = outcome.failure()
        explained = _explained(error, earlier)
        if earlier is None:
            _record(outcome, explained)
        if distributed.is_main():
            with suppress(ReconError):
                job.mirror.synchronise()
        if explained is not error:
            raise explained from error
        raise


def _explained(error: BaseException, earlier_failure: str | None) -> BaseException:
    if is_out_of_memory(error):
        size = re.search(r"to allocate ([\d.]+ \w+)", str(error))
        return ReconError(f"out of memory{f' for another {size[1]}' if size else ''}. {LESS_MEMORY}")
    if distributed.is_lost_contact(error):
        lost = f"lost contact with another rank, which may have been killed ({first_line(error)})"
        return ReconError(earlier_failure or lost)
    if text := distributed.backend_message(error):
        return ReconError(f"the ranks cannot exchange data: {text}")
    return error


def _record(outcome: Outcome, error: BaseException) -> None:
    if isinstance(error, ReconError):
        message = str(error)
        logger.error(message)
    else:
        message = f"{type(error).__name__} on rank {distributed.rank()}: {first_line(error)}"
        logger.error(message, exc_info=error)
    with suppress(ReconError):  # The disk may have gone.
        outcome.write("failed", message)
