"""metrics.jsonl, TensorBoard and W&B. A resume winds the first two back, so that no step appears twice."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from recon import distributed
from recon.errors import printable
from recon.files.local import writing
from recon.runtime.wandb_run import WandbRun

METRICS = "metrics.jsonl"
TENSORBOARD = "tensorboard"


class Writers:
    """Only rank 0 writes."""

    def __init__(self, folder: Path, tensorboard: bool, sizes: Mapping[str, int]) -> None:
        """`sizes` is what `sizes()` returned when the checkpoint was saved. It is empty for a new run."""
        self.folder = folder
        self.active = distributed.is_main()
        self.board = None
        self.wandb: WandbRun | None = None
        for path in self._files():
            if path.name in sizes:
                os.truncate(path, min(sizes[path.name], path.stat().st_size))
            else:
                path.unlink()
        if self.active and tensorboard:
            from recon.runtime.event_file import EventFile  # It is slow to import.

            self.board = EventFile(folder / TENSORBOARD)

    def start_wandb(self, run_id: str, project: str, mode: str, settings: Mapping[str, Any]) -> str:
        """Returns the ID under which the run goes on there."""
        if self.active:
            self.wandb = WandbRun(run_id, project, mode, self.folder, settings)
        return self.wandb.id if self.wandb else run_id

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

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if self.wandb:
            self.wandb.finish(has_failed=isinstance(error, Exception))


def _tag(*parts: str) -> str:
    return printable("/".join(filter(None, parts)))
