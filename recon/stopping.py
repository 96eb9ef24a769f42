"""How a job learns that it must stop, and how it tells the others and the user why."""

import json
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path
from types import FrameType

from recon.files.local import write_json

SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGUSR1, signal.SIGHUP)
STOP_FILE = "STOP"
OUTCOME_FILE = "outcome.json"
POLL_SECONDS = 0.25
ORPHAN_SECONDS = 20  # for a last save, once the launcher has gone
FAILURE_SECONDS = 3  # for a rank to find out by itself that another has failed
_LAUNCHER = os.getppid() if "TORCHELASTIC_RUN_ID" in os.environ else None


class Suspended(SystemExit):
    """The job saved its work and left on request. That is no failure, so the exit status is 0."""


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
        print(f"error: {message}", file=sys.stderr, flush=True)


class Outcome:
    """The file that says how an attempt ended. The launcher's exit status cannot: it is 1 after any signal."""

    def __init__(self, folder: Path, attempt: str) -> None:
        self.path = folder / OUTCOME_FILE
        self.attempt = attempt

    def write(self, outcome: str, message: str = "") -> None:
        now = datetime.now().astimezone().isoformat(timespec="seconds")
        write_json(self.path, {"outcome": outcome, "message": message, "time": now, "attempt": self.attempt})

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
        self._outcome: Outcome | None = None

    def __bool__(self) -> bool:
        return bool(self.reason)

    def _on_signal(self, number: int, frame: FrameType | None) -> None:
        if number == signal.SIGINT and self.reason == "SIGINT" and _LAUNCHER is None:
            raise KeyboardInterrupt  # a second Ctrl-C does not wait for the save
        self.reason = signal.Signals(number).name

    @contextmanager
    def listening(self, outcome: Outcome) -> Iterator[None]:
        """Turns signals into a request. Until then they kill, for there is nothing to save yet."""
        numbers = SIGNALS if threading.current_thread() is threading.main_thread() else ()
        under_nohup = signal.getsignal(signal.SIGHUP) is signal.SIG_IGN
        previous = {n: signal.signal(n, self._on_signal) for n in numbers if not (n == signal.SIGHUP and under_nohup)}
        self._outcome = outcome
        try:
            yield
        finally:
            self._outcome = None
            for number, handler in previous.items():
                signal.signal(number, handler)

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Runs the watch in a thread, which works even while the main thread is stuck in a collective."""
        done = threading.Event()
        thread = threading.Thread(target=self._watch, args=(done.wait,), daemon=True)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()

    def _watch(self, done_within: Callable[[float], bool]) -> None:
        told = False
        while not done_within(POLL_SECONDS):
            outcome = self._outcome
            if _LAUNCHER is not None and os.getppid() != _LAUNCHER:
                self.reason = self.reason or "the end of the launcher"
                if outcome is None or not done_within(ORPHAN_SECONDS):
                    os._exit(1)
            if outcome is None:
                continue
            if _LAUNCHER is not None and (message := outcome.failure()) and not done_within(FAILURE_SECONDS):
                report(message)
                os._exit(1)
            with suppress(OSError):
                if self.reason and not told and _LAUNCHER is not None:
                    told = True
                    self.file.touch()  # ranks that evaluate meet only at the end, so they learn of it this way
                elif not self.reason and self.file.exists():
                    self.reason = "the stop file"
