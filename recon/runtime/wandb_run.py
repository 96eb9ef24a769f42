"""The curves in Weights & Biases. No fault of that service ends a training."""

import importlib
import secrets
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from recon.errors import ReconError, first_line
from recon.runtime.logs import logger

SETTINGS = {"console": "off", "x_disable_meta": True, "disable_git": True, "silent": True}


def require_wandb() -> Any:
    try:
        return importlib.import_module("wandb")
    except ImportError:
        raise ReconError('WANDB.ENABLE needs an extra: pip install "recon-mri[wandb]"') from None


class WandbRun:
    """It gets the curves and the settings, but no picture and no line of the log."""

    def __init__(self, run_id: str, project: str, mode: str, folder: Path, settings: Mapping[str, Any]) -> None:
        self.id = run_id
        self._options = {"project": project, "dir": str(folder), "config": dict(settings), "settings": SETTINGS}
        self._run: Any = None
        fault = self._start(mode)
        if "deleted" in fault:  # The service never takes such an ID again.
            self.id = secrets.token_hex(8)
            fault = self._start(mode)
        if fault and mode == "online" and not self._start("offline"):
            logger.warning(
                "W&B cannot be reached (%s), so the curves wait in %s for `wandb sync`", fault, folder / "wandb"
            )
        elif fault:
            logger.warning("W&B failed (%s), so this attempt goes on without it", fault)

    def _start(self, mode: str) -> str:
        """Returns its fault, if there is one."""
        try:
            resume = "allow" if mode == "online" else None
            self._run = require_wandb().init(id=self.id, mode=mode, resume=resume, **self._options)
            self._run.define_metric("*", step_metric="step")  # Its own counter cannot go back after a resume.
        except Exception as error:
            with suppress(Exception):
                require_wandb().teardown()  # Its service would keep the ID for the run that failed to start.
            return first_line(error)
        return ""

    @contextmanager
    def _given_up_on_a_fault(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            logger.warning("W&B failed (%s), so this attempt goes on without it", first_line(error))
            self._run = None

    def log(self, values: Mapping[str, float]) -> None:
        if self._run:
            with self._given_up_on_a_fault():
                self._run.log(dict(values))

    def finish(self, has_failed: bool) -> None:
        if self._run:
            with self._given_up_on_a_fault():
                self._run.finish(exit_code=int(has_failed))
