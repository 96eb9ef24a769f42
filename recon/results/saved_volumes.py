"""What a test writes for a set: each volume with a preview, and then the scores and a picture."""

import json
import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from recon.datasets.dataset import Dataset
from recon.files.local import write_json, write_text
from recon.files.sources import output_stems
from recon.files.spreadsheets import as_csv
from recon.formats import outputs
from recon.masks.banks import centre_of
from recon.metrics.quality import Scores
from recon.metrics.tasks import prediction_rows
from recon.results import caveats, pictures
from recon.results.scores import VolumeScores, scored_part, target_of
from recon.runtime.digests import digest
from recon.structures import Reconstruction, Volume
from recon.structures.tasks import SEGMENTATION

SCORES = "scores.json"
CONFIG = "config.yaml"
SLICES = "slices.csv"
PREDICTIONS = "predictions.csv"
DETAILS = "details.json"
COMPARISON = "comparison.png"
BASELINES = ("zero_filled", "target")  # The report shows these beside any slice of a reconstruction.

# These are attributes of a reconstruction.
UNIT = "recon_unit"  # what its baselines were divided by
SCORED = "recon_scored"  # the rows and columns that they cover
CAVEATS = "caveats"  # why its scores may be too good
STACKS = "recon_stacks"  # the number of its echoes and repetitions


@dataclass
class SavedVolumes:
    """Each reconstruction carries its scores and a stamp of what made it, so that a stopped test can go on."""

    folder: Path
    dataset: Dataset
    stamps: dict[str, str]  # by the volumes' names
    config: str
    expected: dict[str, Any]  # what scores.json and details.json must say for a stored set to count
    caveats: Mapping[str, str]
    send: Callable[[Path], None]  # It is called with each volume's files.
    asked: Sequence[str] = ()  # TEST.SAVE
    test_name: str = ""

    def __post_init__(self) -> None:
        self.unasked = set(BASELINES) - set(self.asked)
        self.stems = output_stems(volume.name for volume in self.dataset.volumes)
        self.paths = {name: self.folder / "reconstructions" / f"{stem}.h5" for name, stem in self.stems.items()}

    def _stamp(self, volume: Volume) -> str:
        return digest(self.test_name, self.stamps[volume.name])

    def _heading(self) -> str:
        """The first line of the set's config.yaml, by which a later test knows whether it repeats this one."""
        return f"# The test with the stamp {digest(self.stamps)}\n"

    def holds_another_test(self) -> bool:
        """Whether there are scores or volumes that this test would not give again."""
        if set((self.folder / "reconstructions").rglob("*.h5")) - set(self.paths.values()):
            return True
        with suppress(OSError), (self.folder / CONFIG).open(encoding="utf-8", errors="replace") as file:
            if file.readline() == self._heading():
                return False
        return (self.folder / SCORES).exists()

    def stored(self) -> tuple[dict[str, Any], dict[str, Any]] | None:
        """The content of scores.json and details.json, if this very test has left all its results here."""
        with suppress(OSError, ValueError, TypeError):
            summary, details = (json.loads((self.folder / name).read_bytes()) for name in (SCORES, DETAILS))
            is_the_same = (self.folder / CONFIG).read_text(encoding="utf-8") == self._heading() + self.config
            files = [*self.paths.values(), self.folder / SLICES, self.folder / COMPARISON]
            if is_the_same and self.expected.items() <= (summary | details).items() and all(map(Path.is_file, files)):
                return summary, details
        return None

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
        baselines = self.folder / "previews" / f"{self.stems[volume.name]}.npy"
        unit = _save_baselines(baselines, result)
        masking = self.dataset.masking
        attributes = {
            "acceleration": masking.pairs[0][0] if masking else volume.sampling.acceleration,
            "acquisition": volume.header.acquisition,
            CAVEATS: caveats.as_text(self.caveats),
            "recon_stamp": self._stamp(volume),
            "recon_scores": json.dumps(asdict(values)),
            UNIT: unit,
            STACKS: volume.stacks,
            SCORED: [
                edge
                for span, size in zip(result.scored, result.image.shape[2:], strict=True)
                for edge in span.indices(size)[:2]
            ],
        }
        outputs.write_h5(
            self.paths[volume.name], result, attributes, further=[n for n in result.images if n not in self.unasked]
        )
        for path in (preview, baselines, self.paths[volume.name]):
            self.send(path)
        if SEGMENTATION in result.images:
            overlay = preview.with_suffix(".segmentation.png")
            pictures.save_overlays(overlay, result)
            self.send(overlay)

    def save_slices(self, volumes: Mapping[str, VolumeScores]) -> None:
        """A score that a slice does not define, as an empty one has no NMSE, is left blank."""
        metrics = dict.fromkeys(metric for scores in volumes.values() for metric in scores.model)
        rows: list[list[object]] = [["volume", "slice", *metrics]]
        for name in sorted(volumes):
            for index, scores in enumerate(volumes[name].slices):
                values = (scores.get(metric, math.nan) for metric in metrics)
                rows.append([name, index, *(value if math.isfinite(value) else "" for value in values)])
        write_text(self.folder / SLICES, as_csv(self._with_caveats(rows)))
        if predictions := prediction_rows({name: scores.tasks for name, scores in volumes.items()}):
            write_text(self.folder / PREDICTIONS, as_csv(self._with_caveats(predictions)))

    def _with_caveats(self, rows: list[list[object]]) -> list[list[object]]:
        head, *body = rows
        return [[*head, "caveats"], *([*row, " ".join(self.caveats)] for row in body)] if self.caveats else rows

    def save_learned_masks(self, dataset: Dataset) -> None:
        """One for each size of scan, in a folder that MASK.TYPE takes. Any other kind of mask is not saved."""
        if dataset.sampler is None:
            return
        for volume in {(volume.plane, volume.sampling.columns): volume for volume in dataset.volumes}.values():
            sample = dataset.evaluation_sample(volume, 0)
            mask, centre = (each[0, 0, 0].numpy() for each in (sample.mask, sample.calibration_mask))
            padding = "" if sample.padding is None else "_columns_{}_to_{}".format(*volume.sampling.columns or ())
            path = self.folder / "masks" / f"{len(mask)}x{mask.shape[1]}{padding}.npy"
            outputs.write_npy(path, mask)
            if centre.any():
                outputs.write_npy(centre_of(path), centre)

    def save_summary(self, summary: dict[str, Any], details: dict[str, Any], panels: Mapping[str, np.ndarray]) -> None:
        """`panels` are those of the set's first volume."""
        first = self.dataset.volumes[0].name
        notes = {
            "zero_filled": _note(summary["zero_filled"]["volumes"].get(first)),
            "output": _note(summary["volumes"].get(first)),
            "target": f"caveats: {', '.join(self.caveats)}" if self.caveats else "",
            "mask": f"{summary['acceleration']['volumes'][first]:.2f}x",
        }
        pictures.save_comparison(self.folder / COMPARISON, panels, notes)
        write_text(self.folder / CONFIG, self._heading() + self.config)
        write_json(self.folder / DETAILS, details)
        write_json(self.folder / SCORES, summary)


def _note(scores: Scores | None) -> str:
    return f"volume: {scores['psnr']:.2f} dB, SSIM {scores['ssim']:.4f}" if scores else ""


def _save_baselines(path: Path, result: Reconstruction) -> float:
    """Zero-filled and any target, in half precision and in units of the last one's maximum, which it returns."""
    target = target_of(result)
    images = [scored_part(result, "zero_filled"), *([] if target is None else [target])]
    unit = images[-1].max().item() or 1.0
    outputs.write_npy(path, np.stack([(image / unit).half().numpy() for image in images]))
    return unit
