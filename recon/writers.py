"""metrics.jsonl and TensorBoard. A resume winds both back to the checkpoint, so that no step appears twice."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from recon import distributed

METRICS, TENSORBOARD = "metrics.jsonl", "tensorboard"


class Writers:
    """Only rank 0 writes."""

    def __init__(self, folder: Path, tensorboard: bool, sizes: Mapping[str, int]) -> None:
        """`sizes` is what `sizes()` returned when the checkpoint was saved. It is empty for a new run."""
        self.folder, self.active, self.board = folder, distributed.is_main(), None
        for path in self._files():
            if path.name in sizes:
                os.truncate(path, min(sizes[path.name], path.stat().st_size))
            else:
                path.unlink()
        if self.active and tensorboard:
            from torch.utils.tensorboard import SummaryWriter  # slow to import

            self.board = SummaryWriter(str(folder / TENSORBOARD))

    def _files(self) -> list[Path]:
        return [*self.folder.glob(METRICS), *self.folder.glob(f"{TENSORBOARD}/events.out.*")] if self.active else []

    def sizes(self) -> dict[str, int]:
        if self.board:
            self.board.flush()
        return {path.name: path.stat().st_size for path in self._files()}

    def scalars(self, split: str, step: int, epoch: float, values: Mapping[str, float], set_name: str = "") -> None:
        if not self.active:
            return
        record: dict[str, Any] = {"split": split, **({"set": set_name} if set_name else {}), "step": step}
        with (self.folder / METRICS).open("a", encoding="utf-8") as file:
            file.write(json.dumps({**record, "epoch": epoch, **values}) + "\n")
        if self.board:
            for name, value in values.items():
                self.board.add_scalar("/".join(filter(None, (split, set_name, name))), value, step)

    def images(self, prefix: str, step: int, images: Mapping[str, np.ndarray]) -> None:
        if self.board:
            for name, image in images.items():
                self.board.add_image(f"{prefix}/{name}", image, step, dataformats="HW")

    def close(self) -> None:
        if self.board:
            self.board.close()
