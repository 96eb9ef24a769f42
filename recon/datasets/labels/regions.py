"""The parts of each volume that get scores of their own."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from recon.datasets.labels import boxes, matching, tables, volumes
from recon.errors import about, summarise
from recon.files import storage
from recon.files.sources import source_names
from recon.physics.cropping import centre, cut
from recon.runtime.logs import logger
from recon.structures import Reconstruction, Volume

FOREGROUND = "foreground"
ALL_BOXES = "all boxes"
SMOOTHING = 5  # pixels; the noise of single ones must not decide.
BACKGROUND_QUANTILE = 0.05
BRIGHT_QUANTILE = 0.99
FOREGROUND_LEVEL = 0.1  # of the way from the background to bright tissue

Named = Iterator[tuple[str, np.ndarray]]


def foreground(target: np.ndarray) -> np.ndarray:
    """Where [..., rows, columns] images stand out from their noise floor, with the holes filled."""
    from scipy import ndimage  # It is slow to import.

    planes = ndimage.uniform_filter(target.reshape(-1, *target.shape[-2:]), (1, SMOOTHING, SMOOTHING))
    floor, bright = np.quantile(planes, [BACKGROUND_QUANTILE, BRIGHT_QUANTILE])
    is_bright = planes > floor + FOREGROUND_LEVEL * (bright - floor)
    return np.stack([ndimage.binary_fill_holes(plane) for plane in is_bright]).reshape(target.shape)


@dataclass(frozen=True)
class LabelFiles:
    paths: dict[Path, Path]  # by the place of the volume
    prefix: str = ""

    def file_of(self, volume: Volume) -> Path | None:
        return self.paths.get(volume.place)

    def masks(self, volume: Volume) -> Named:
        labels = volumes.read(self.paths[volume.place], volume)
        for value in np.unique(labels[labels > 0]):
            yield f"{self.prefix}label {int(value)}", labels == value


@dataclass(frozen=True)
class BoxTable:
    path: Path
    rows: dict[Path, list[boxes.Box]]  # by the place of the volume
    prefix: str = ""

    def file_of(self, volume: Volume) -> Path | None:
        return self.path if volume.place in self.rows else None

    def masks(self, volume: Volume) -> Named:
        own = self.rows[volume.place]
        for label in dict.fromkeys([ALL_BOXES, *(box.label for box in own)]):
            mask = np.zeros((volume.slices, 1, *volume.crop), bool)
            for box in own:
                if label in (ALL_BOXES, box.label):
                    with about(self.path):
                        cut(mask[:, 0], box.window(volume.slices, *volume.crop))[box.slice] = True
            yield f"{self.prefix}{label}", mask


@dataclass(frozen=True)
class Regions:
    has_foreground: bool = False
    sources: list[LabelFiles | BoxTable] = field(default_factory=list)

    def files_of(self, volume: Volume) -> list[Path]:
        return [path for source in self.sources if (path := source.file_of(volume))]

    def marked(self, volume: Volume) -> Named:
        """Bool [slice, 1 or time, rows, columns] by name, each a centre crop of the volume's image."""
        with about(volume.path or volume.name):
            for source in self.sources:
                if source.file_of(volume):
                    yield from source.masks(volume)

    def check(self, volume: Volume) -> None:
        for _ in self.marked(volume):
            pass

    def of(self, result: Reconstruction) -> Iterator[tuple[str, Tensor]]:
        """Those that have pixels in the target, each of its shape."""
        target = result.images["target"]
        if self.has_foreground and (mask := foreground(target.numpy())).any():
            yield FOREGROUND, torch.from_numpy(mask)
        volume = result.volume
        for name, mask in self.marked(volume):
            whole = np.zeros((*mask.shape[:2], *volume.plane), bool)
            cut(whole, centre(volume.plane, volume.crop if mask.shape[2:] == volume.crop else volume.plane))[:] = mask
            scored = cut(cut(whole, result.window), result.scored)
            if scored.any():
                yield name, torch.from_numpy(scored).expand_as(target)


def find_regions(given: Sequence[str], tested: Sequence[Volume]) -> Regions:
    """Each of `given` is `foreground`, `file`, a table of boxes, or a source of label volumes."""
    marked = [text for text in dict.fromkeys(given) if text.lower() != FOREGROUND]
    prefixes = [f"{name}: " for name in source_names(marked)] if len(marked) > 1 else [""] * len(marked)
    sources = [_source(text, prefix, tested) for text, prefix in zip(marked, prefixes, strict=True)]
    return Regions(has_foreground=len(marked) < len(set(given)), sources=sources)


def _source(text: str, prefix: str, tested: Sequence[Volume]) -> LabelFiles | BoxTable:
    if tables.is_table(text):
        path = storage.local(text)
        rows = boxes.read(path)
        with about(path):
            names = matching.in_table(rows, [volume.place for volume in tested])
        table = BoxTable(path, {place: rows[name] for place, name in names.items()}, prefix)
        if not any(map(table.file_of, tested)):  # It is usual for some to have no finding.
            logger.warning("%s names none of %s", text, summarise(volume.name for volume in tested))
        return table

    if text.lower() == volumes.OWN:
        paths = {volume.place: volume.path for volume in tested if volume.path}
    else:
        paths = volumes.find(text, [volume.place for volume in tested])
    if missing := [volume.name for volume in tested if volume.place not in paths]:
        logger.warning("%s has no labels for %s; the scores of its regions leave those out", text, summarise(missing))
    return LabelFiles(paths, prefix)
