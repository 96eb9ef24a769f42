"""The `check` tool: reads every slice of every file, and says what it found."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from recon.commands.options import SOURCE, Parser, add_array_options, array_options, for_each
from recon.errors import ReconError, summarise
from recon.files.sources import find_all
from recon.formats import opening
from recon.formats.arrays import ArrayOptions
from recon.masks.sampling import find_calibration, find_mask, own_sampling
from recon.structures import Volume

PEAK_TOLERANCE = 4  # samples off centre, beyond which coil maps suffer


def _size(region: np.ndarray) -> str:
    rows, columns = region.any(1).sum(), region.any(0).sum()
    return "none" if not columns else f"{columns} lines" if len(region) == 1 else f"{rows} x {columns}"


def _inspect(volume: Volume) -> tuple[dict[str, str], list[str], list[str]]:
    """The facts, the warnings and the faults."""
    energy, coil_energy = np.zeros(volume.shape[-2:]), np.zeros(volume.shape[1])
    largest, broken, empty = 0.0, [], []
    for index in range(volume.slices):
        data = volume.read(index)
        if not all(np.isfinite(x).all() for x in (data.kspace, data.target, data.calibration) if x is not None):
            broken.append(str(index))
            continue
        power = np.abs(data.kspace).astype(float) ** 2
        energy += power.sum((0, 1))
        coil_energy += power.sum((1, 2, 3))
        largest = max(largest, power.max() ** 0.5)
        if not power.any():
            empty.append(str(index))

    middle = volume.read(volume.slices // 2)
    mask, region = own_sampling(volume, middle)
    if middle.calibration is not None:
        region = find_calibration(find_mask(middle.calibration))
    offset = [
        int(at) - n // 2 for at, n in zip(np.unravel_index(energy.argmax(), energy.shape), energy.shape, strict=True)
    ]
    kind = "lines" if mask.shape[1] == 1 else "2-D"
    facts = {
        "format": volume.format,
        "shape": "{} slices, {} coils, {} frames, {} x {}; image {} x {}".format(*volume.shape, *volume.crop),
        "voxel": " x ".join(f"{mm:.3g}" for mm in volume.voxel_size) + " mm" if volume.voxel_size else "unknown",
        "sampling": f"{kind}, {1 / mask.mean():.2f}x"
        if volume.undersampled
        else "full"
        if mask.all()
        else "full, zero-padded",
        "calibration": _size(region) + (", from a separate scan" if middle.calibration is not None else ""),
        "target": "stored" if volume.stores_target else "from k-space" if volume.has_reference else "none",
        "noise scan": "no" if volume.noise is None else "yes",
        "scale": f"largest sample {largest:.3g}",
        "peak offset": f"{offset[0]:+d}, {offset[1]:+d} samples" if largest else "none",
    }
    dead = [str(coil) for coil in np.flatnonzero(coil_energy == 0)]
    warnings = {
        "the k-space peak is off centre, which spoils coil maps": largest and max(map(abs, offset)) > PEAK_TOLERANCE,
        "with no calibration region, only zero_filled and unet can run": not region.any() and volume.shape[1] > 1,
        f"empty slices: {summarise(empty, 10)}": empty and largest,
        f"empty coils: {summarise(dead, 10)}": dead and largest,
    }
    faults = {f"NaN or infinity in slices {summarise(broken, 10)}": broken, "all zero": len(empty) == volume.slices}
    return facts, [text for text, holds in warnings.items() if holds], [text for text, holds in faults.items() if holds]


def check_files(sources: Sequence[str], arrays: ArrayOptions) -> None:
    """Warnings leave the exit status at 0, and faults do not."""

    def check(name: str, path: Path) -> str:
        facts, warnings, faults = _inspect(opening.open_aloud(path, name, arrays))
        if faults:
            raise ReconError("; ".join(faults))
        rows = [*facts.items(), *(("warning", warning) for warning in warnings)]
        return "\n".join([str(path), *(f"  {label:12} {text}" for label, text in rows)])

    for_each(find_all(sources, opening.suffixes(arrays)), check)


def main(words: Sequence[str]) -> None:
    parser = Parser("recon check", description="Describe scans, and find their faults.")
    parser.add_argument("paths", nargs="+", metavar="PATH", help=SOURCE)
    add_array_options(parser)
    args = parser.parse_intermixed_args(words)
    check_files(args.paths, array_options(args))
