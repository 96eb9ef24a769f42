"""Draws the masks of a scan, of any type."""

import inspect
import os
from dataclasses import dataclass
from functools import partial
from pathlib import PurePosixPath

import numpy as np
from numpy.random import RandomState

from recon.masks import kt  # noqa: F401  (it registers its masks, and those of points)
from recon.masks.banks import from_files
from recon.masks.lines import MASKS, MaskFunction, Pattern


def is_mask_file(kind: str) -> bool:
    return kind.lower().endswith(".npy") or "/" in kind or (kind not in MASKS.entries and os.path.isdir(kind))


def mask_function(kind: str) -> MaskFunction:
    return partial(from_files, kind) if is_mask_file(kind) else MASKS.get(kind)


@dataclass(frozen=True)
class Masking:
    """A type of mask, and the (acceleration, centre fraction) pairs to draw from."""

    type: str
    pairs: tuple[tuple[float, float], ...]
    per_frame: bool = False

    def draw_frames(self, seed: int | list[int], shape: tuple[int, int], frames: int) -> Pattern:
        """The masks [1 or frames, 1 or readout, phase], and their one calibration region."""
        rng = RandomState(seed)  # fastMRI's bits come from the legacy generator
        acceleration, fraction = self.pairs[rng.randint(len(self.pairs))]
        function = partial(mask_function(self.type), rng, shape, acceleration, fraction)
        if "frames" in inspect.signature(function).parameters:
            masks, calibration = function(frames=frames)  # type: ignore[call-arg]
        else:
            drawn = [function() for _ in range(frames if self.per_frame else 1)]
            masks, calibration = np.stack(np.broadcast_arrays(*(mask for mask, _ in drawn))), drawn[0][1]
        return (masks | calibration if acceleration > 1 else np.ones_like(masks)), calibration

    def draw(self, seed: int | list[int], shape: tuple[int, int]) -> Pattern:
        masks, calibration = self.draw_frames(seed, shape, 1)
        return masks[0], calibration


def evaluation_seed(name: str) -> list[int]:
    """fastMRI's seed: the code points of the file's base name."""
    return [ord(character) for character in PurePosixPath(name).name]
