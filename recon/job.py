"""What surrounds training and testing: the processes, the locked output folder, the log, and the outcome."""

import errno
import fcntl
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import torch

from recon import distributed
from recon.config import Config
from recon.errors import ReconError, first_line, is_out_of_memory
from recon.files import storage
from recon.files.local import remove_partial_files
from recon.logs import logger, logging_to, versions
from recon.stopping import Outcome, StopRequest, Suspended

LOCK_SECONDS = 2  # the ranks of the last attempt may still be on their way out
OUT_OF_MEMORY = (
    "out of memory. For training, set MODEL.LOW_MEMORY True, lower TRAIN.MICRO_BATCH_SIZE, or set "
    "DATA.TRAIN_STRIP_ROWS; for evaluation, lower TEST.BATCH_SIZE or raise TEST.NUM_SPATIAL_CROPS; for both, try "
    "INPUT.REMOVE_OVERSAMPLING True or PRECISION bf16"
)


@dataclass(frozen=True)
class Job:
    folder: Path
    device: torch.device
    stop: StopRequest
    mirror: storage.Mirror


_current: list[Job] = []


@contextmanager
def running(cfg: Config) -> Iterator[Job]:
    """Sets a job up, and records how it ends. Inside another `running`, it is part of that job."""
    if _current:
        yield _current[0]
        return
    with cfg.blame("OUTPUT_DIR"):
        mirror = storage.Mirror(cfg.OUTPUT_DIR)
    folder = mirror.folder
    job = Job(folder, distributed.pick_device(cfg.DEVICE), StopRequest(folder), mirror)
    torch.backends.cudnn.benchmark = cfg.CUDNN.BENCHMARK
    torch.backends.cudnn.deterministic = cfg.CUDNN.DETERMINISTIC
    with ExitStack() as stack:
        stack.enter_context(job.stop.watching())
        stack.enter_context(distributed.process_group(job.device, cfg.DIST_BACKEND, cfg.DDP.TIMEOUT_MINUTES))
        with cfg.blame("OUTPUT_DIR"):
            outcome = distributed.on_main(lambda: _claim(job, stack))
        stack.enter_context(logging_to(folder, cfg.DEBUG))
        stack.enter_context(job.stop.listening(outcome))
        _current.append(job)
        stack.callback(_current.clear)
        logger.info("%s; %d process(es) on %s", versions(), distributed.world_size(), job.device.type)
        try:
            try:
                yield job
            except Suspended:
                reason = next(filter(None, distributed.gather(job.stop.reason)), "a request")
                _end(job, outcome, "suspended", f"Suspended on {reason}. The same command continues the run.")
                raise
            _end(job, outcome, "finished")
        except (Exception, KeyboardInterrupt) as error:
            explained = _fail(outcome, error)
            if distributed.is_main():
                with suppress(ReconError):
                    mirror.synchronise()
            if explained is not error:
                raise explained from error
            raise


def _claim(job: Job, stack: ExitStack) -> Outcome:
    """Locks the folder. The system releases the lock when this process ends, however it ends."""
    try:
        job.folder.mkdir(parents=True, exist_ok=True)
        lock = stack.enter_context((job.folder / ".lock").open("a"))
    except OSError as error:
        raise ReconError(f"cannot write to {job.folder} ({error.strerror})") from None
    deadline = time.monotonic() + LOCK_SECONDS
    while True:
        try:
            fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)  # unlike flock, loader workers do not inherit it
            break
        except OSError as error:
            if error.errno not in (errno.EACCES, errno.EAGAIN):
                logger.warning(
                    "%s cannot be locked (%s), so a second job would go unnoticed", job.folder, error.strerror
                )
                break
            if time.monotonic() > deadline:
                raise ReconError(f"another job is running in {job.folder}; stop it, or use another folder") from None
            time.sleep(0.1)
    job.mirror.fetch()
    job.stop.file.unlink(missing_ok=True)
    for folder in ("checkpoints", "test"):
        remove_partial_files(job.folder / folder)
    outcome = Outcome(job.folder, uuid.uuid4().hex)
    outcome.write("running")
    return outcome


def _end(job: Job, outcome: Outcome, state: str, message: str = "") -> None:
    distributed.gather(None)  # no rank is still at work when the outcome is written
    distributed.on_main(lambda: outcome.write(state, message))
    job.stop.file.unlink(missing_ok=True)
    if message:
        logger.info(message)
    distributed.on_main(job.mirror.synchronise)


def _fail(outcome: Outcome, error: BaseException) -> BaseException:
    """Records the first failure of the attempt, and returns the error that the user should see."""
    earlier = outcome.failure()
    if distributed.is_lost_contact(error):
        error = ReconError(
            earlier or f"lost contact with another rank, which may have been killed ({first_line(error)})"
        )
    elif is_out_of_memory(error):
        error = ReconError(OUT_OF_MEMORY)
    logger.debug("the failure on this rank", exc_info=error)
    if earlier is None:
        is_plain = isinstance(error, ReconError)
        message = (
            str(error) if is_plain else f"{type(error).__name__} on rank {distributed.rank()}: {first_line(error)}"
        )
        logger.error(message, exc_info=None if is_plain else error)
        with suppress(ReconError):  # the disk may be full
            outcome.write("failed", message)
    return error
