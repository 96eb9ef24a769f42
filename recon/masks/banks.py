"""Masks from .npy files, such as the banks of the Calgary-Campinas challenge."""

from functools import lru_cache
from pathlib import Path

import numpy as np
from numpy.random import RandomState

from recon.errors import ReconError, first_line, summarise
from recon.files.sources import find_files
from recon.files.watch import Stamp, stamps
from recon.masks.lines import Pattern
from recon.masks.sampling import find_calibration, simplify

TOLERANCE = 1.3  # A bank serves accelerations within this factor of its own.
MAX_POINTS = 2**28


@lru_cache(maxsize=8)
def files_of(source: str) -> tuple[Path, ...]:
    """A listing for every sample would be slow. `Masking.check` clears this, at the start of each job."""
    return tuple(find_files(source, (".npy",)).values())


@lru_cache(maxsize=8)
def _banks(files: tuple[Path, ...], versions: tuple[Stamp, ...]) -> list[tuple[float, np.ndarray]]:
    """Each file's acceleration, and its masks as bool [mask, 1 or readout, phase]."""
    banks = []
    for path in files:
        try:
            masks = np.lib.format.open_memmap(path, "r").squeeze()
        except (OSError, ValueError, EOFError) as error:
            raise ReconError(f"{path}: not a .npy file of masks ({first_line(error)})") from None
        if not 1 <= masks.ndim <= 3 or masks.size > MAX_POINTS or masks.dtype.kind not in "biufc" or not masks.any():
            raise ReconError(
                f"{path}: masks must be (W,), (H, W) or (count, H, W), not all zero, and at most {MAX_POINTS:,} "
                f"points; these are {masks.dtype} {masks.shape}"
            )
        bank = simplify(np.array(masks, bool, ndmin=3))
        banks.append((1 / bank.mean(), bank))
    return banks


def banks_near(source: str, rate: float) -> list[tuple[float, np.ndarray]]:
    files = files_of(source)
    banks = _banks(files, tuple(stamps(files)))
    if near := [(own, bank) for own, bank in banks if 1 / TOLERANCE <= own / rate <= TOLERANCE]:
        return near
    raise ReconError(f"{source}: has no masks near {rate:g}x, only at {summarise(f'{own:.1f}x' for own, _ in banks)}")


def from_files(source: str, rng: RandomState, shape: tuple[int, int], rate: float, fraction: float) -> Pattern:
    """One mask of the bank that fits the scan and is nearest the acceleration. It has its own calibration region."""
    if rate == 1:
        return np.ones((1, shape[1]), bool), find_calibration(np.ones((1, shape[1]), bool))
    banks = banks_near(source, rate)
    fitting = [(own, bank) for own, bank in banks if bank.shape[1:] in (shape, (1, shape[1]))]
    if not fitting:
        raise ReconError(
            f"{source}: has no masks of size {shape}, only {summarise(str(b.shape[1:]) for _, b in banks)}"
        )
    bank = min(fitting, key=lambda entry: abs(entry[0] - rate))[1]
    mask = bank[rng.randint(len(bank))]
    return mask, find_calibration(mask)
