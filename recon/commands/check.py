"""`recon check`: reads every slice of every file, and says what it found."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from recon.commands.options import SOURCE, Parser, add_read_options, for_each, open_aloud, read_options
from recon.errors import ReconError, summarise
from recon.files.sources import find_all
from recon.formats import opening
from recon.masks.sampling import find_calibration, find_mask, own_sampling
from recon.structures import Volume

PEAK_TOLERANCE = 4  # With the peak more samples off centre than this, coil maps suffer.
MOST_LISTED = 10


def main(words: Sequence[str]) -> None:
    """Warnings leave the exit status at 0, and faults do not."""
    parser = Parser("recon check", description="Describe scans, and find their faults.")
    parser.add_argument("paths", nargs="+", metavar="PATH", help=SOURCE)
    add_read_options(parser)
    args = parser.parse_intermixed_args(words)
    options = read_options(args)

    def check(name: str, path: Path) -> str:
        volume = open_aloud(path, name, options)
        survey = _survey(volume)
        rows = list(_facts(volume, survey).items())
        rows += [("warning", warning) for warning in _warnings(volume, survey)]
        return "\n".join([str(path), *(f"  {label:12} {text}" for label, text in rows)])

    for_each(find_all(args.paths, opening.suffixes(options)), check)


@dataclass(frozen=True)
class Survey:
    """What the samples of a volume show. The sampling is that of its middle slice."""

    largest: float
    peak_offset: tuple[int, int]
    empty_slices: list[int]
    empty_coils: list[int]
    mask: np.ndarray
    calibration_region: np.ndarray
    has_separate_calibration: bool


def _survey(volume: Volume) -> Survey:
    energy = np.zeros(volume.plane)
    coil_energy = np.zeros(volume.coils)
    largest = 0.0
    broken, empty = [], []
    for index in range(volume.slices):
        data = volume.read(index)
        if not all(np.isfinite(x).all() for x in (data.kspace, data.target, data.calibration) if x is not None):
            broken.append(index)
            continue
        power = np.abs(data.kspace).astype(float) ** 2
        energy += power.sum((0, 1))
        coil_energy += power.sum((1, 2, 3))
        largest = max(largest, power.max() ** 0.5)
        if not power.any():
            empty.append(index)
    if broken:
        raise ReconError(f"NaN or infinity in slices {_some(broken)}")
    if not largest:
        raise ReconError("all zero")

    middle = volume.read(volume.slices // 2)
    mask, region = own_sampling(volume, middle)
    if middle.calibration is not None:
        region = find_calibration(find_mask(middle.calibration))
    row, column = np.unravel_index(energy.argmax(), energy.shape)
    return Survey(
        largest=largest,
        peak_offset=(int(row) - volume.plane[0] // 2, int(column) - volume.plane[1] // 2),
        empty_slices=empty,
        empty_coils=np.flatnonzero(coil_energy == 0).tolist(),
        mask=mask,
        calibration_region=region,
        has_separate_calibration=middle.calibration is not None,
    )


def _some(numbers: list[int]) -> str:
    return summarise(map(str, numbers), MOST_LISTED)


def _facts(volume: Volume, survey: Survey) -> dict[str, str]:
    return {
        "format": volume.format,
        "shape": "{} slices, {} coils, {} frames, {} x {}; image {} x {}".format(*volume.shape, *volume.crop),
        "voxel": " x ".join(f"{mm:.3g}" for mm in volume.voxel_size) + " mm" if volume.voxel_size else "unknown",
        "sampling": _sampling(volume, survey.mask),
        "calibration": _calibration(survey),
        "target": _target(volume),
        "coil maps": "stored" if volume.stores_maps else "none stored",
        "noise scan": "no" if volume.noise is None else "yes",
        "scale": f"largest sample {survey.largest:.3g}",
        "peak offset": "{:+d}, {:+d} samples".format(*survey.peak_offset),
    }


def _sampling(volume: Volume, mask: np.ndarray) -> str:
    if not volume.undersampled:
        return "full" if mask.all() else "full, zero-padded"
    kind = "lines" if mask.shape[1] == 1 else "2-D"
    return f"{kind}, {1 / mask.mean():.2f}x"


def _calibration(survey: Survey) -> str:
    region = survey.calibration_region
    rows = region.any(1).sum()
    columns = region.any(0).sum()
    size = f"{columns} lines" if len(region) == 1 else f"{rows} x {columns}"
    origin = ", from a separate scan" if survey.has_separate_calibration else ""
    return (size if columns else "none") + origin


def _target(volume: Volume) -> str:
    if volume.stores_target:
        return "stored"
    return "from k-space" if volume.has_reference else "none"


def _warnings(volume: Volume, survey: Survey) -> list[str]:
    warnings = []
    if max(map(abs, survey.peak_offset)) > PEAK_TOLERANCE:
        warnings.append("the k-space peak is off centre, which spoils coil maps")
    if not survey.calibration_region.any() and volume.coils > 1 and not volume.stores_maps:
        warnings.append("with no calibration region, only zero_filled and unet can run")
    if survey.empty_slices:
        warnings.append(f"empty slices: {_some(survey.empty_slices)}")
    if survey.empty_coils:
        warnings.append(f"empty coils: {_some(survey.empty_coils)}")
    return warnings
