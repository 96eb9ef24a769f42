"""`recon check`: reads every slice of every file, and says what it found."""

import argparse
from pathlib import Path

import numpy as np

from recon.commands.batch import for_each, read_options
from recon.formats import opening, search
from recon.formats.checks.survey import Survey
from recon.formats.checks.use import Use
from recon.masks.sampling import find_calibration, find_mask, own_sampling
from recon.runtime.logs import heed
from recon.structures import Slice, Volume

PLANES = ("sagittal", "coronal", "axial")
UPRIGHT = 0.9999  # A normal with a smaller cosine to its nearest axis is oblique.


def main(args: argparse.Namespace) -> None:
    """Warnings leave the exit status at 0 unless it is strict, and faults do not."""
    options = read_options(args)

    def check(name: str, path: Path) -> str:
        volume, found = opening.open_scan(path, name, options, Use(must_be_whole=True))
        heed(volume, args.strict)
        return "\n".join([str(path), *(f"  {label:12} {text}" for label, text in _facts(volume, found).items())])

    for_each(search.find_scans(args.paths, options), check)


def _facts(volume: Volume, found: Survey) -> dict[str, str]:
    """The sampling is that of the middle slice."""
    middle = volume.read(volume.central_slice)
    mask, region = own_sampling(volume, middle)
    facts = {
        "format": volume.origin.format,
        "shape": "{} slices, {} coils, {} frames, {} x {}; image {} x {}".format(*volume.shape, *volume.crop),
        "axes": volume.origin.inferred_axes and f"taking {volume.origin.inferred_axes}",
        "stacks": f"{volume.stacks} (echoes, sets or repetitions)" if volume.stacks > 1 else "",
        "voxel": " x ".join(f"{mm:.3g}" for mm in volume.voxel_size) + " mm" if volume.voxel_size else "unknown",
        "orientation": _orientation(volume),
        "sampling": _sampling(volume, mask),
        "calibration": _calibration(middle, region),
        "target": _target(volume),
        "coil maps": "stored" if volume.reader.open_maps else "none stored",
        "noise scan": "no" if volume.header.noise is None else "yes",
        "scale": f"largest sample {found.largest:.3g}",
        "peak offset": "{:+d}, {:+d} samples".format(*found.peak_offset),
    }
    if planes := volume.header.slab_planes:
        sizes = volume.stack_slices, volume.coils, *volume.shape[2:], planes, *volume.crop
        facts["shape"] = "{} frames, {} coils, {} x {} x {}; image {} x {} x {}".format(*sizes)
    if volume.sampling.shots:
        facts |= {"sampling": volume.sampling.shots, "calibration": "from the centre of the shots", "peak offset": ""}
    return {label: text for label, text in facts.items() if text}


def _orientation(volume: Volume) -> str:
    if volume.header.geometry is None or volume.header.geometry.directions is None:
        return "unknown"
    normals = np.abs(volume.header.geometry.directions[:, 0])
    names = (("" if normal.max() > UPRIGHT else "oblique ") + PLANES[normal.argmax()] for normal in normals)
    return ", ".join(dict.fromkeys(names))


def _sampling(volume: Volume, mask: np.ndarray) -> str:
    if not volume.sampling.undersampled:
        return "full" if mask.all() else "full, zero-padded"
    kind = "lines" if mask.shape[1] == 1 else "2-D"
    return f"{kind}, {1 / mask.mean():.2f}x"


def _calibration(data: Slice, region: np.ndarray) -> str:
    if data.calibration is not None:
        region = find_calibration(find_mask(data.calibration))
    rows = region.any(1).sum()
    columns = region.any(0).sum()
    size = f"{columns} lines" if len(region) == 1 else f"{rows} x {columns}"
    origin = "" if data.calibration is None else ", from a separate scan"
    return (size if columns else "none at the centre") + origin


def _target(volume: Volume) -> str:
    if volume.header.stores_target:
        return "stored"
    return "from k-space" if volume.has_reference else "none"
