"""How a job learns that it must stop, and how it tells the others and the user why."""

import json
import math
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from datetime import datetime
from pathlib import Path
from types import FrameType

from recon.errors import ReconError, printable
from recon.files.local import write_json, writing

SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGUSR1, signal.SIGHUP)
STOP_FILE = "STOP"
BY_FILE = "the stop file"  # as the reason for a stop
OUTCOME_FILE = "outcome.json"
POLL_SECONDS = 0.25
ORPHAN_SECONDS = 20  # A last save may take so long once the launcher has gone.
FAILURE_SECONDS = 3  # A rank gets so long to find out by itself that another has failed.
GRACE_SECONDS = 2  # A wait for data may last so long once the job is asked to stop.
NUDGE = signal.SIGURG  # It breaks off such a wait. Where nobody listens for it, it does nothing.
MAX_MESSAGE_IN_PLACE = 600  # Even escaped, this many characters fit into one block of a disk.
_LAUNCHER = os.getppid() if "TORCHELASTIC_RUN_ID" in os.environ else None


class Suspended(SystemExit):
    """The job saved its work and left on request. That is no failure, so the exit status is 0 by default."""


class Interrupted(BaseException):
    """Breaks off a wait. It is no Exception, so that the readers' own handlers let it pass."""


def first_to_report(message: str) -> bool:
    """Whether this is the first rank of its node to fail. Only that one speaks, and torchrun names it as the cause."""
    error_file = os.environ.get("TORCHELASTIC_ERROR_FILE")
    if error_file:
        try:
            (Path(error_file).parent.parent / "reported").touch(exist_ok=False)
        except FileExistsError:
            return False
        except OSError:
            return True
        with suppress(OSError):
            details = {"py_callstack": message, "timestamp": str(int(time.time()) - 1)}
            Path(error_file).write_text(json.dumps({"message": {"message": message, "extraInfo": details}}))
    return True


def report(message: str) -> None:
    if first_to_report(message):
        print(printable(f"error: {message}"), file=sys.stderr, flush=True)


class Outcome:
    """The file that says how an attempt ended. The launcher's exit status cannot: it is 1 after any signal."""

    def __init__(self, folder: Path, attempt: str) -> None:
        self.path = folder / OUTCOME_FILE
        self.attempt = attempt

    def write(self, outcome: str, message: str = "") -> None:
        now = datetime.now().astimezone().isoformat(timespec="seconds")
        content = {"outcome": outcome, "message": message, "time": now, "attempt": self.attempt}
        try:
            write_json(self.path, content)
        except ReconError:
            if not self.path.is_file():
                raise
            self._overwrite({**content, "message": message[:MAX_MESSAGE_IN_PLACE]})

    def _overwrite(self, content: dict[str, str]) -> None:
        """A full disk has no room for a second file, but the block that the first one holds can be used again."""
        with writing(self.path), self.path.open("r+", encoding="utf-8") as file:
            file.write(json.dumps(content, indent=2) + "\n")
            file.truncate()

    def failure(self) -> str | None:
        """The message of a rank of this attempt that has failed."""
        with suppress(OSError, ValueError, KeyError):
            content = json.loads(self.path.read_text(encoding="utf-8"))
            if content["attempt"] == self.attempt and content["outcome"] == "failed":
                return content["message"]
        return None


class StopRequest:
    """Becomes true on a signal, on the stop file, or when the launcher has gone. Asking costs nothing."""

    def __init__(self, folder: Path) -> None:
        self.file = folder / STOP_FILE
        self.reason = ""
        self.waiting_since: float | None = None
        self._outcome: Outcome | None = None

    def __bool__(self) -> bool:
        return bool(self.reason)

    def _on_signal(self, number: int, frame: FrameType | None) -> None:
        if number == signal.SIGINT and self.reason == "SIGINT" and _LAUNCHER is None:
            raise KeyboardInterrupt  # A second Ctrl-C does not wait for the save.
        self.reason = signal.Signals(number).name

    def _is_overdue(self) -> bool:
        since = self.waiting_since
        return bool(self) and since is not None and time.monotonic() - since > GRACE_SECONDS

    def _on_nudge(self, number: int, frame: FrameType | None) -> None:
        if self._is_overdue():
            self.waiting_since = None
            raise Interrupted

    @contextmanager
    def listening(self, outcome: Outcome) -> Iterator[None]:
        """Turns signals into a request. Until then they kill, for there is nothing to save yet."""
        handlers = {NUDGE: self._on_nudge, **dict.fromkeys(SIGNALS, self._on_signal)}
        if signal.getsignal(signal.SIGHUP) is signal.SIG_IGN:  # The job runs under nohup.
            del handlers[signal.SIGHUP]
        if threading.current_thread() is not threading.main_thread():
            handlers = {}
        previous = {number: signal.signal(number, handler) for number, handler in handlers.items()}
        self._outcome = outcome
        token = _listening.set(self)
        try:
            yield
        finally:
            _listening.reset(token)
            self._outcome = None
            for number, handler in previous.items():
                signal.signal(number, handler)

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Runs the watch in a thread, which works even while the main thread is stuck in a collective."""
        done = threading.Event()
        thread = threading.Thread(target=self._watch, args=(done, threading.get_ident()), daemon=True)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()

    def _watch(self, done: threading.Event, job_thread: int) -> None:
        has_told_the_others = False
        orphaned_at = math.inf
        while not done.wait(POLL_SECONDS):
            outcome = self._outcome
            if _LAUNCHER is not None and os.getppid() != _LAUNCHER:
                self.reason = self.reason or "the end of the launcher"
                orphaned_at = min(orphaned_at, time.monotonic())
                if outcome is None or time.monotonic() - orphaned_at > ORPHAN_SECONDS:
                    os._exit(1)
            if outcome is None:
                continue
            if _LAUNCHER is not None and (message := outcome.failure()) and not done.wait(FAILURE_SECONDS):
                report(message)
                os._exit(1)

            with suppress(OSError):
                if not self and self.file.exists():
                    self.reason = BY_FILE
                    has_told_the_others = True
                elif self and not has_told_the_others and _LAUNCHER is not None:
                    has_told_the_others = True
                    self.file.touch()  # Ranks that evaluate meet only at the end, so they learn of it this way.
            if self._is_overdue():
                signal.pthread_kill(job_thread, NUDGE)


_listening: ContextVar[StopRequest | None] = ContextVar("listening", default=None)


@contextmanager
def waiting() -> Iterator[None]:
    """Marks a wait, or work that can be dropped. If it drags on while the job must stop, it raises Interrupted."""
    request = _listening.get()
    if request is None:
        yield
        return
    request.waiting_since = time.monotonic()
    try:
        yield
    finally:
        request.waiting_since = None


@contextmanager
def signals_blocked() -> Iterator[None]:
    before = signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
