"""Masks from .npy files, such as the banks of the Calgary-Campinas challenge."""

from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.random import RandomState

from recon.errors import ReconError, first_line, summarise
from recon.files.sources import find_files
from recon.files.watch import Stamp, stamps
from recon.masks.lines import Pattern
from recon.masks.sampling import find_calibration, simplify

TOLERANCE = 1.3  # A bank serves accelerations within this factor of its own.
MAX_POINTS = 2**28
CENTRE = ".centre.npy"  # A file that ends so holds the calibration region of the masks in the file of its name.


class Bank(NamedTuple):
    acceleration: float
    masks: np.ndarray  # bool [mask, 1 or readout, phase]
    centre: np.ndarray | None


@lru_cache(maxsize=8)
def files_of(source: str) -> tuple[Path, ...]:
    """A listing for every sample would be slow. `Masking.check` clears this, at the start of each job."""
    files = list(find_files(source, (".npy",)).values())
    return tuple(dict.fromkeys([*files, *filter(Path.exists, map(centre_of, files))]))


def centre_of(path: Path) -> Path:
    return path.with_suffix(CENTRE)


def _read(path: Path) -> np.ndarray:
    try:
        masks = np.lib.format.open_memmap(path, "r").squeeze()
    except Exception as error:  # NumPy parses the header as Python, and so may raise any of its errors.
        raise ReconError(f"{path}: not a .npy file of masks ({first_line(error)})") from None
    if not 1 <= masks.ndim <= 3 or masks.size > MAX_POINTS or masks.dtype.kind not in "biufc" or not masks.any():
        raise ReconError(
            f"{path}: masks must be (W,), (H, W) or (count, H, W), not all zero, and at most {MAX_POINTS:,} "
            f"points; these are {masks.dtype} {masks.shape}"
        )
    return simplify(np.array(masks, bool, ndmin=3))


@lru_cache(maxsize=8)
def _banks(files: tuple[Path, ...], versions: tuple[Stamp, ...]) -> list[Bank]:
    centres = {centre_of(path) for path in files} & set(files)
    banks = []
    for path in (path for path in files if path not in centres):
        masks = _read(path)
        centre = _read(centre_of(path))[0] if centre_of(path) in centres else None
        if centre is not None and (centre.shape[1] != masks.shape[2] or len(centre) not in (1, masks.shape[1])):
            raise ReconError(f"{centre_of(path)}: is {centre.shape}, which does not fit the masks of {path.name}")
        banks.append(Bank(1 / masks.mean(), masks, centre))
    return banks


def banks_near(source: str, rate: float) -> list[Bank]:
    files = files_of(source)
    banks = _banks(files, tuple(stamps(files)))
    if near := [bank for bank in banks if 1 / TOLERANCE <= bank.acceleration / rate <= TOLERANCE]:
        return near
    found = summarise(f"{bank.acceleration:.1f}x" for bank in banks)
    raise ReconError(f"{source}: has no masks near {rate:g}x, only at {found}")


def from_files(source: str, rng: RandomState, shape: tuple[int, int], rate: float, fraction: float) -> Pattern:
    """One mask of the bank that fits the scan and is nearest the acceleration. It has its own calibration region."""
    if rate == 1:
        return np.ones((1, shape[1]), bool), find_calibration(np.ones((1, shape[1]), bool))
    banks = banks_near(source, rate)
    fitting = [bank for bank in banks if bank.masks.shape[1:] in (shape, (1, shape[1]))]
    if not fitting:
        found = summarise(str(bank.masks.shape[1:]) for bank in banks)
        raise ReconError(f"{source}: has no masks of size {shape}, only {found}")
    bank = min(fitting, key=lambda bank: abs(bank.acceleration - rate))
    mask = bank.masks[rng.randint(len(bank.masks))]
    return mask, find_calibration(mask) if bank.centre is None else bank.centre & mask
