"""Draws the masks of a scan, of any type."""

import inspect
import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import PurePosixPath
from typing import Any

import numpy as np
from numpy.random import RandomState

from recon.errors import ReconError
from recon.masks import kt, points  # noqa: F401  (Importing them registers their masks.)
from recon.masks.banks import banks_near, files_of, from_files
from recon.masks.lines import MASKS, MaskFunction, Pattern
from recon.registry import path_of

CENTRE_SHARE = 0.32  # fastMRI's masks spend this share of their lines on the centre: 8% of all at 4×, and 4% at 8×.
TRIAL_SHAPE = (16, 96)


def default_centre_fraction(acceleration: float) -> float:
    return CENTRE_SHARE / acceleration


def is_mask_file(kind: str) -> bool:
    return kind.lower().endswith(".npy") or "/" in kind or (kind not in MASKS and os.path.isdir(kind))


def mask_function(kind: str) -> MaskFunction:
    return partial(from_files, kind) if is_mask_file(kind) else MASKS.get(kind)


@dataclass(frozen=True)
class Masking:
    """A type of mask, and the (acceleration, centre fraction) pairs to draw from."""

    type: str
    pairs: tuple[tuple[float, float], ...]
    per_frame: bool = False

    def check(self) -> None:
        """Finds now what would otherwise fail at the first sample."""
        files_of.cache_clear()
        for rate, fraction in self.pairs:
            if rate > 1 and rate * fraction >= 1:
                raise ReconError(
                    f"{rate:g}x acquires {1 / rate:.3g} of the lines, too few for a centre of {fraction:g}"
                )
            if rate > 1 and is_mask_file(self.type):
                banks_near(self.type, rate)
            else:
                Masking(self.type, ((rate, fraction),)).draw(0, TRIAL_SHAPE)

    def draw_frames(self, seed: int | list[int], shape: tuple[int, int], frames: int) -> Pattern:
        """The masks [1 or frames, 1 or readout, phase], and their one calibration region."""
        rng = RandomState(seed)  # fastMRI's bits come from the legacy generator.
        acceleration, fraction = self.pairs[rng.randint(len(self.pairs))]
        function: Any = partial(mask_function(self.type), rng, shape, acceleration, fraction)
        if "frames" in inspect.signature(function).parameters:
            masks, region = function(frames=frames)
        else:
            patterns = [function() for _ in range(frames if self.per_frame else 1)]
            masks = np.stack(np.broadcast_arrays(*(mask for mask, _ in patterns)))
            _, region = patterns[0]
        return masks | region if acceleration > 1 else np.ones_like(masks), region

    def draw(self, seed: int | list[int], shape: tuple[int, int]) -> Pattern:
        masks, region = self.draw_frames(seed, shape, 1)
        return masks[0], region


def evaluation_seed(name: str) -> list[int]:
    """fastMRI's seed: the code points of the file's base name."""
    return [ord(character) for character in PurePosixPath(name).name]


def names() -> list[str]:
    """The names of the built-in masks, for `draw` and MASK.TYPE."""
    return sorted(MASKS.names)


def draw(
    kind: str | os.PathLike[str] | MaskFunction,
    shape: Sequence[int],
    acceleration: float = 4,
    centre_fraction: float | None = None,
    *,
    seed: int | str = 0,
    frames: int | None = None,
) -> np.ndarray:
    """A bool mask for k-space whose `shape` ends in (H, W): (1, W) for whole lines, and else (H, W).

    `kind` is one of `names()`, a file of masks, or a function of your own. The fully sampled `centre_fraction` is by
    default 0.32 / `acceleration`. With a file's name as the `seed`, it is the mask that a test gives that file. With
    `frames`, it is (frames, 1 or H, W), and each frame has a draw of its own.
    """
    if len(shape) < 2 or acceleration < 1:
        raise ReconError(
            f"a mask needs a shape (H, W) and an acceleration of 1 or more, not {shape} and {acceleration}"
        )
    fraction = default_centre_fraction(acceleration) if centre_fraction is None else centre_fraction
    if not 0 <= fraction <= 1:
        raise ReconError(f"centre_fraction must be from 0 to 1, not {fraction}")
    masking = Masking(path_of(kind) if callable(kind) else os.fspath(kind), ((acceleration, fraction),), per_frame=True)
    masking.check()
    masks, _ = masking.draw_frames(
        seed=evaluation_seed(seed) if isinstance(seed, str) else seed, shape=(shape[-2], shape[-1]), frames=frames or 1
    )
    return masks if frames else masks[0]
