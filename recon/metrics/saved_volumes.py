"""What a test writes for each volume of a set."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path

import h5py

from recon.datasets.dataset import Dataset
from recon.files.sources import output_stems
from recon.formats import outputs
from recon.metrics.pictures import panels, save_preview
from recon.metrics.scores import VolumeScores
from recon.structures import Reconstruction, Volume


class SavedVolumes:
    """Each reconstruction carries its scores and a stamp of what made it, so that a stopped test can go on."""

    def __init__(self, folder: Path, dataset: Dataset, recipe: str, send: Callable[[Path], None]) -> None:
        """`send` is called with each file once it is written."""
        self.send = send
        self.folder, self.masking, self.recipe = folder, dataset.masking, (recipe, dataset.masking, dataset.crop)
        self.stems = output_stems(volume.name for volume in dataset.volumes)
        self.paths = {name: folder / "reconstructions" / f"{stem}.h5" for name, stem in self.stems.items()}

    def _stamp(self, volume: Volume) -> str:
        status = volume.path.stat() if volume.path else None
        identity = (self.recipe, volume.name, volume.shape, status and (status.st_size, status.st_mtime_ns))
        return hashlib.sha256(repr(identity).encode()).hexdigest()

    def save(self, result: Reconstruction, values: VolumeScores) -> None:
        volume = result.volume
        preview = self.folder / "previews" / f"{self.stems[volume.name]}.png"
        save_preview(preview, panels(result))
        attributes = {
            "acceleration": self.masking.pairs[0][0] if self.masking else volume.acceleration,
            "acquisition": volume.acquisition,
            "recon_stamp": self._stamp(volume),
            "recon_scores": json.dumps(asdict(values)),
        }
        spread = None if result.uncertainty is None else result.uncertainty.numpy()
        outputs.write_h5(self.paths[volume.name], result.image.numpy(), attributes, spread)
        self.send(preview)
        self.send(self.paths[volume.name])

    def finished(self, volume: Volume) -> VolumeScores | None:
        try:
            with h5py.File(self.paths[volume.name], "r", locking=False) as file:
                is_current = file.attrs["recon_stamp"] == self._stamp(volume)
                return VolumeScores(**json.loads(file.attrs["recon_scores"])) if is_current else None
        except (OSError, KeyError):
            return None
