"""What a test writes for a set: each volume with a preview, and then the scores and a picture."""

import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from recon.datasets.dataset import Dataset
from recon.errors import summarise
from recon.files.local import write_json, write_text
from recon.files.sources import output_stems
from recon.formats import outputs
from recon.logs import logger
from recon.metrics import pictures
from recon.metrics.scores import VolumeScores, describe
from recon.structures import Reconstruction, Volume, digest

SCORES = "scores.json"
CONFIG = "config.yaml"


class SavedVolumes:
    """Each reconstruction carries its scores and a stamp of what made it, so that a stopped test can go on."""

    def __init__(self, folder: Path, dataset: Dataset, stamps: dict[str, str], send: Callable[[Path], None]) -> None:
        """`stamps` are by the volumes' names. `send` is called with each volume's files."""
        self.folder = folder
        self.dataset = dataset
        self.stamps = stamps
        self.test_name = ""
        self.send = send
        self.stems = output_stems(volume.name for volume in dataset.volumes)
        self.paths = {name: folder / "reconstructions" / f"{stem}.h5" for name, stem in self.stems.items()}

    def _stamp(self, volume: Volume) -> str:
        return digest(self.test_name, self.stamps[volume.name])

    def _heading(self) -> str:
        """The first line of the set's config.yaml, by which a later test knows whether it repeats this one."""
        return f"# The test with the stamp {digest(self.stamps)}\n"

    def holds_another_test(self) -> bool:
        """Whether there are scores that this test would not give again."""
        with suppress(OSError), (self.folder / CONFIG).open(encoding="utf-8", errors="replace") as file:
            if file.readline() == self._heading():
                return False
        return (self.folder / SCORES).exists()

    def withdraw_scores(self) -> None:
        (self.folder / SCORES).unlink(missing_ok=True)

    def finished(self, volume: Volume) -> VolumeScores | None:
        """The scores of a volume that this very test has saved already."""
        try:
            with h5py.File(self.paths[volume.name], "r", locking=False) as file:
                is_current = file.attrs["recon_stamp"] == self._stamp(volume)
                return VolumeScores(**json.loads(file.attrs["recon_scores"])) if is_current else None
        except (OSError, KeyError):
            return None

    def save(self, result: Reconstruction, values: VolumeScores) -> None:
        volume = result.volume
        if self.finished(volume):
            return
        preview = self.folder / "previews" / f"{self.stems[volume.name]}.png"
        pictures.save_preview(preview, pictures.panels(result))
        masking = self.dataset.masking
        attributes = {
            "acceleration": masking.pairs[0][0] if masking else volume.acceleration,
            "acquisition": volume.acquisition,
            "recon_stamp": self._stamp(volume),
            "recon_scores": json.dumps(asdict(values)),
        }
        outputs.write_h5(self.paths[volume.name], result, attributes)
        self.send(preview)
        self.send(self.paths[volume.name])

    def save_summary(self, summary: dict[str, Any], panels: Mapping[str, np.ndarray], config: str) -> None:
        """`panels` are those of the set's first volume."""
        first = self.dataset.volumes[0].name
        notes = {
            "zero_filled": describe(summary["zero_filled"]["volumes"].get(first, {})),
            "output": describe(summary["volumes"].get(first, {})),
            "mask": f"{summary['acceleration']['volumes'][first]:.2f}x",
        }
        pictures.save_comparison(self.folder / "comparison.png", panels, notes)
        write_text(self.folder / CONFIG, self._heading() + config)
        write_json(self.folder / SCORES, summary)
        others = set((self.folder / "reconstructions").rglob("*.h5")) - set(self.paths.values())
        if others:
            names = summarise(path.name for path in sorted(others))
            logger.warning("%s also holds %s from an earlier test", self.folder, names)
