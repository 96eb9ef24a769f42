"""Draws the masks of a scan, of any type."""

import inspect
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import PurePosixPath
from typing import Any

import numpy as np
import torch
from numpy.random import RandomState

from recon.errors import ReconError, suggest, summarise
from recon.masks import challenges, kt, points  # noqa: F401  (Importing them registers their masks.)
from recon.masks.banks import banks_near, files_of, from_files
from recon.masks.lines import MASKS, MaskFunction, Pattern, centre_lines
from recon.masks.sampling import can_calibrate, find_calibration
from recon.masks.trajectories import SPOKES_3D, TRAJECTORIES, spokes_3d
from recon.physics.encoding.base import Encoding
from recon.physics.encoding.cartesian import CARTESIAN
from recon.physics.encoding.volumetric import along
from recon.registry import canonical, is_import_path, path_of
from recon.structures import Volume

CENTRE_SHARE = 0.32  # fastMRI's masks spend this share of their lines on the centre: 8% of all at 4×, and 4% at 8×.
DENSEST_SHOTS = 0.5  # Spokes cover the edge of k-space only below an acceleration of 2 / π.
TRIAL_SHAPE = (16, 96)
STORED = "file"  # the masks that each data file holds
LEARNED = "learned"  # the masks that a model's sampler chooses
OF_A_RUN = (STORED, LEARNED)
NON_CARTESIAN: dict[str, Callable[..., np.ndarray]] = {**TRAJECTORIES, SPOKES_3D: spokes_3d}
WITH_A_DISC = ("gaussian_2d", "poisson", "radial", "spiral", "kt_radial", "calgary", "skm_tea", "cmrxrecon_kt_radial")


def default_centre_fraction(acceleration: float) -> float:
    return CENTRE_SHARE / acceleration


def is_mask_file(kind: str) -> bool:
    return (
        kind.lower().endswith(".npy")
        or "/" in kind
        or (kind not in MASKS and kind not in (*NON_CARTESIAN, *OF_A_RUN) and os.path.isdir(kind))
    )


def mask_function(kind: str) -> Callable[..., Any]:
    if canonical(kind) in NON_CARTESIAN:
        return NON_CARTESIAN[canonical(kind)]
    if canonical(kind) == STORED:
        return _stored
    if canonical(kind) == LEARNED:
        return _centre_alone
    if is_mask_file(kind):
        return partial(from_files, kind)
    if not is_import_path(kind) and canonical(kind) not in MASKS:
        raise ReconError(f"unknown mask {kind!r}; {suggest(kind, [*MASKS.names, *NON_CARTESIAN, *OF_A_RUN])}")
    return MASKS.get(kind)


def _stored(volume: Volume, grid: tuple[int, int], rate: float) -> Pattern:
    if grid != volume.plane:
        raise ReconError("its stored masks do not fit DATA.TRAIN_CROP_SIZE")
    if rate not in volume.reader.masks:
        found = summarise(f"{own:g}x" for own in sorted(volume.reader.masks))
        raise ReconError(f"stores no mask for {rate:g}x, {f'only for {found}' if found else 'nor any other'}")
    mask = volume.reader.masks[rate]()
    return mask[None], find_calibration(mask)


def _centre_alone(shape: tuple[int, int], fraction: float, has_points: bool) -> Pattern:
    """What a learned mask starts from."""
    region = points.centre_disc(shape, fraction) if has_points else centre_lines(shape[1], round(shape[1] * fraction))
    return region[None], region


@dataclass(frozen=True)
class Masking:
    """A type of mask, and the (acceleration, centre fraction) pairs to draw from."""

    type: str
    pairs: tuple[tuple[float, float], ...]
    per_frame: bool = False
    shift: int = 0  # The lines of a volume's mask move by this many, around its calibration region.
    learns_points: bool = False  # whether a learned mask is of points, and not of lines

    @property
    def is_non_cartesian(self) -> bool:
        return canonical(self.type) in NON_CARTESIAN

    @property
    def is_volumetric(self) -> bool:
        return canonical(self.type) == SPOKES_3D

    @property
    def is_learned(self) -> bool:
        return canonical(self.type) == LEARNED

    def budget(self, seed: int | list[int], region: np.ndarray, padding: np.ndarray | None) -> int | None:
        """How many lines or points a learned mask adds to its centre. Zero padding does not count."""
        if not self.is_learned:
            return None
        acceleration, _ = self.pairs[RandomState(seed).randint(len(self.pairs))]
        size = region.size if padding is None else len(region) * int((~padding).sum())
        budget = round(size / acceleration) - int(region.sum())
        if budget < 0:
            raise ReconError(f"its centre alone has more samples than {acceleration:g}x allows; choose a smaller one")
        return budget

    def _share(self, centre: float, shape: tuple[int, int]) -> float:
        """From a share of k-space, or from a count of lines or of points across."""
        if centre <= 1:
            return centre
        if canonical(self.type) == "mixed":
            raise ReconError("mixed has lines and points, so its centre must be a share and not a count")
        has_disc = self.learns_points if self.is_learned else canonical(self.type) in WITH_A_DISC
        return min(points.disc_share(int(centre), shape) if has_disc else centre / shape[1], 1)

    def check(self) -> None:
        """Finds now what would otherwise fail at the first sample."""
        files_of.cache_clear()
        for rate, fraction in self.pairs:
            if fraction > 1 and fraction != int(fraction):
                raise ReconError(f"a centre of {fraction:g} is neither a share up to 1 nor a whole count")
            if rate > 1 and fraction <= 1 <= rate * fraction:
                raise ReconError(
                    f"{rate:g}x acquires {1 / rate:.3g} of the lines, too few for a centre of {fraction:g}"
                )
            if rate > 1 and is_mask_file(self.type):
                banks_near(self.type, rate)
            elif not self.is_non_cartesian and canonical(self.type) != STORED:
                Masking(self.type, ((rate, fraction),)).draw(0, TRIAL_SHAPE)

    def acquisition(self, volume: Volume, seed: Any, grid: tuple[int, int]) -> tuple[Encoding, np.ndarray, np.ndarray]:
        """How a fully sampled volume is scanned again: its encoding, its masks and their calibration region."""
        if not self.is_non_cartesian:
            return CARTESIAN, *self.of_volume(volume, seed, grid)
        shape = (volume.frames, *grid) if self.is_volumetric else grid
        points = torch.from_numpy(self.draw_trajectory(seed, shape, volume.frames))[None]
        masks = np.ones((1, points.shape[3], 1), bool)
        return along(points, shape), masks, ~masks[0]

    def of_volume(self, volume: Volume, seed: int | list[int], grid: tuple[int, int]) -> Pattern:
        """Like `draw_frames`, with the masks and the calibration region that a volume may bring."""
        masks, region = self._unshifted(volume, seed, grid)
        if self.shift:
            outer = np.flatnonzero(~region.any(0))
            masks = masks.copy()
            masks[..., outer] = np.roll(masks[..., outer], self.shift, -1)
        return masks, region

    def _unshifted(self, volume: Volume, seed: int | list[int], grid: tuple[int, int]) -> Pattern:
        if canonical(self.type) == STORED:
            rate, _ = self.pairs[RandomState(seed).randint(len(self.pairs))]
            return _stored(volume, grid, rate)
        masks, region = self.draw_frames(seed, grid, volume.frames)
        stated = volume.sampling.calibration_region
        if is_mask_file(self.type) and stated is not None and stated.shape == region.shape and len(stated) > 1:
            always = masks.min(0)
            return masks, stated & always if can_calibrate(stated, always) else region
        return masks, region

    def draw_frames(self, seed: int | list[int], shape: tuple[int, int], frames: int) -> Pattern:
        """The masks [1 or frames, 1 or readout, phase], and their one calibration region."""
        rng = RandomState(seed)  # fastMRI's bits come from the legacy generator.
        acceleration, fraction = self.pairs[rng.randint(len(self.pairs))]
        if self.is_learned:
            return _centre_alone(shape, self._share(fraction, shape), self.learns_points)
        function: Any = partial(mask_function(self.type), rng, shape, acceleration, self._share(fraction, shape))
        if "frames" in inspect.signature(function).parameters:
            masks, region = function(frames=frames)
        else:
            patterns = [function() for _ in range(frames if self.per_frame else 1)]
            masks = np.stack(np.broadcast_arrays(*(mask for mask, _ in patterns)))
            _, region = patterns[0]
        return masks | region if acceleration > 1 else np.ones_like(masks), region

    def draw_trajectory(self, seed: int | list[int], shape: tuple[int, ...], frames: int) -> np.ndarray:
        """[2, frames, shot, sample] in cycles per field of view, or for a volume [3, 1, shot, sample]."""
        rng = RandomState(seed)
        acceleration, fraction = self.pairs[rng.randint(len(self.pairs))]
        if self.is_volumetric:
            return (spokes_3d(rng, shape, acceleration).T * shape / 2).T[:, None].astype(np.float32)
        disc = mask_function(self.type)(rng, shape, acceleration, self._share(fraction, (shape[0], shape[1])), frames)
        return np.stack([disc.real * shape[0] / 2, disc.imag * shape[1] / 2]).astype(np.float32)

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
    default 0.32 / `acceleration`, and may be a count of lines. With a file's name as the `seed`, it is the mask that a
    test gives that file. With `frames`, it is (frames, 1 or H, W), and each frame has a draw of its own.
    """
    masking = _checked(path_of(kind) if callable(kind) else os.fspath(kind), shape, acceleration, centre_fraction)
    if masking.is_non_cartesian:
        raise ReconError(f"{kind} is no mask, but a trajectory; use draw_trajectory")
    masks, _ = masking.draw_frames(_seed(seed), shape=(shape[-2], shape[-1]), frames=frames or 1)
    return masks if frames else masks[0]


def draw_trajectory(
    kind: str,
    shape: Sequence[int],
    acceleration: float = 4,
    centre_fraction: float | None = None,
    *,
    seed: int | str = 0,
    frames: int | None = None,
) -> np.ndarray:
    """Like `draw`, for a trajectory (shots, samples, 2) in cycles per field of view, or (frames, shots, samples, 2).

    `kind` is golden_angle, uniform_spokes or spiral_arms. `spokes_3d` takes a `shape` that ends in (D, H, W), and gives
    (shots, samples, 3).
    """
    if canonical(kind) not in NON_CARTESIAN:
        raise ReconError(f"unknown trajectory {kind!r}; {suggest(kind, NON_CARTESIAN)}")
    masking = _checked(kind, shape, acceleration, centre_fraction)
    if masking.is_volumetric and (len(shape) < 3 or frames):
        raise ReconError(f"{kind} needs a shape (D, H, W), and takes no frames")
    space = tuple(shape[-3 if masking.is_volumetric else -2 :])
    trajectory = np.moveaxis(masking.draw_trajectory(_seed(seed), space, frames or 1), 0, -1)
    return np.ascontiguousarray(trajectory if frames else trajectory[0])


def _seed(seed: int | str) -> int | list[int]:
    return evaluation_seed(seed) if isinstance(seed, str) else seed


def _checked(kind: str, shape: Sequence[int], acceleration: float, centre_fraction: float | None) -> Masking:
    least = DENSEST_SHOTS if canonical(kind) in NON_CARTESIAN else 1
    if len(shape) < 2 or acceleration < least:
        raise ReconError(
            f"a mask needs a shape (H, W) and an acceleration of {least} or more, not {shape} and {acceleration}"
        )
    fraction = default_centre_fraction(acceleration) if centre_fraction is None else centre_fraction
    if not 0 <= fraction <= max(shape):
        raise ReconError(f"centre_fraction must be from 0 to 1, or a count of lines, not {fraction}")
    if canonical(kind) in OF_A_RUN:
        raise ReconError(f"{kind} stands for the masks of each data file or of a model, which only MASK.TYPE can take")
    masking = Masking(kind, ((acceleration, fraction),), per_frame=True)
    masking.check()
    return masking
