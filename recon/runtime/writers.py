"""metrics.jsonl, TensorBoard and W&B. A resume winds the first two back, so that no step appears twice."""

import importlib
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from recon import distributed
from recon.errors import ReconError, printable
from recon.files.local import writing

METRICS = "metrics.jsonl"
TENSORBOARD = "tensorboard"


def require_wandb() -> Any:
    try:
        return importlib.import_module("wandb")
    except ImportError:
        raise ReconError('WANDB.ENABLE needs an extra: pip install "recon-mri[wandb]"') from None


class Writers:
    """Only rank 0 writes."""

    def __init__(self, folder: Path, tensorboard: bool, sizes: Mapping[str, int]) -> None:
        """`sizes` is what `sizes()` returned when the checkpoint was saved. It is empty for a new run."""
        self.folder = folder
        self.active = distributed.is_main()
        self.board = None
        self.wandb: Any = None
        for path in self._files():
            if path.name in sizes:
                os.truncate(path, min(sizes[path.name], path.stat().st_size))
            else:
                path.unlink()
        if self.active and tensorboard:
            from recon.runtime.event_file import EventFile  # It is slow to import.

            self.board = EventFile(folder / TENSORBOARD)

    def start_wandb(self, run_id: str, project: str, mode: str, settings: Mapping[str, Any]) -> None:
        """It gets the curves and these settings, but no picture and no line of the log."""
        if self.active:
            self.wandb = require_wandb().init(
                id=run_id,
                resume="allow" if mode == "online" else None,
                project=project,
                mode=mode,
                dir=str(self.folder),
                config=dict(settings),
                settings={"console": "off", "x_disable_meta": True, "disable_git": True, "silent": True},
            )
            self.wandb.define_metric("*", step_metric="step")  # Its own counter cannot go back after a resume.

    def _files(self) -> list[Path]:
        return [*self.folder.glob(METRICS), *self.folder.glob(f"{TENSORBOARD}/events.out.*")] if self.active else []

    def sizes(self) -> dict[str, int]:
        return {path.name: path.stat().st_size for path in self._files()}

    def scalars(
        self,
        split: str,
        step: int,
        epoch: float,
        values: Mapping[str, float],
        set_name: str = "",
        notes: Mapping[str, Any] | None = None,
    ) -> None:
        """`notes` go into metrics.jsonl alone."""
        if not self.active:
            return
        record: dict[str, Any] = {"split": split, **({"set": set_name} if set_name else {}), "step": step}
        path = self.folder / METRICS
        with writing(path), path.open("a", encoding="utf-8") as file:
            file.write(json.dumps({**record, "epoch": epoch, **values, **(notes or {})}) + "\n")
        curves = {_tag(split, set_name, name): value for name, value in values.items()}
        if self.board:
            self.board.scalars(curves, step)
        if self.wandb:
            self.wandb.log({**curves, "step": step})

    def images(self, prefix: str, step: int, images: Mapping[str, np.ndarray]) -> None:
        if self.board:
            self.board.images({_tag(prefix, name): image for name, image in images.items()}, step)

    def close(self) -> None:
        if self.wandb:
            self.wandb.finish()


def _tag(*parts: str) -> str:
    return printable("/".join(filter(None, parts)))
