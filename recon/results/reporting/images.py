"""One slice of a set, as each method reconstructed it."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from recon.errors import ReconError, about, first_line, suggest
from recon.files.sources import output_stems
from recon.formats import hdf5
from recon.formats.scans import check_allocation
from recon.metrics.quality import Scores, ssim_map
from recon.results.reporting.comparison import ZERO_FILLED, SetReport
from recon.results.reporting.runs import TestedSet
from recon.results.saved_volumes import SCORED, STACKS, UNIT

RANKS = {"worst": 0.0, "median": 0.5, "best": 1.0}


@dataclass(frozen=True)
class Panel:
    name: str
    frames: np.ndarray  # [time, rows, columns], in units of the maximum of the target volume


@dataclass(frozen=True)
class Slices:
    set_name: str
    volume: str
    index: int
    count: int  # of the volume's slices
    target: Panel | None
    zero_filled: Panel
    methods: list[Panel]
    notes: list[str]

    @property
    def panels(self) -> list[Panel]:
        return [*filter(None, [self.target]), self.zero_filled, *self.methods]

    def scores_of(self, panel: Panel) -> Scores:
        """Of this slice alone, on the data range of its volume."""
        if self.target is None or panel is self.target:
            return {}
        image, target = (torch.from_numpy(each.frames).double() for each in (panel, self.target))
        return {
            "psnr": -10 * (image - target).square().mean().log10().item(),
            "ssim": ssim_map(image, target).mean().item(),
        }


def choose_volume(report: SetReport, wanted: str) -> str:
    """By its name, or as the `median`, `worst` or `best` in the baseline's SSIM."""
    volumes = next(iter(report.tests.values()))[0].volumes
    for name, stem in output_stems(volumes).items():
        if wanted.lower() in (name.lower(), stem.lower()):
            return name
    if wanted.lower() not in RANKS:
        raise ReconError(f"{report.name} has no volume {wanted}; {suggest(wanted, [*volumes[:1000], *RANKS])}")
    if not report.comparisons:
        return volumes[0]
    ssim = report.comparisons[0].methods[0].by_volume("ssim")
    ranked = sorted(ssim, key=lambda volume: ssim[volume])
    return ranked[min(int(RANKS[wanted.lower()] * len(ranked)), len(ranked) - 1)]


def file_of(tested: TestedSet, volume: str, kind: str, suffix: str) -> Path | None:
    """None if there is none, or if the volume's name would lead out of the run's folder."""
    if volume not in tested.volumes:
        return None
    stem = Path(output_stems(tested.volumes)[volume])
    path = tested.folder / kind / f"{stem}{suffix}"
    return path if not stem.is_absolute() and ".." not in stem.parts and path.is_file() else None


def read_slices(report: SetReport, volume: str, index: int | None) -> Slices | None:
    """From each method's first seed. None if no run has saved the baselines, as those of the first release did not."""
    firsts = {name: seeds[0] for name, seeds in report.tests.items()}
    for tested in firsts.values():
        baselines_path = file_of(tested, volume, "previews", ".npy")
        reference_path = file_of(tested, volume, "reconstructions", ".h5")
        if baselines_path and reference_path:
            break
    else:
        return None
    baselines = _open_baselines(baselines_path)
    count = baselines.shape[1]
    with about(reference_path), hdf5.opened(reference_path) as file:
        unit = hdf5.number(file, UNIT) or 1.0
        stacks = hdf5.number(file, STACKS) or 1
    index = int(count / stacks) // 2 if index is None else index
    if index >= count:
        raise ReconError(f"{volume} has the slices 0 to {count - 1}, and so no slice {index}")
    zero_filled, *target = np.array(baselines[:, index], np.float32)

    methods = []
    notes = []
    for name, tested in firsts.items():
        path = file_of(tested, volume, "reconstructions", ".h5")
        frames = _read_slice(path, index, count, unit) if path else None
        if frames is not None and frames.shape == zero_filled.shape:
            methods.append(Panel(name, frames))
        else:
            notes.append(f"{name} has no image of this volume and size, and is left out.")
    return Slices(
        set_name=report.name,
        volume=volume,
        index=index,
        count=count,
        target=Panel("target", target[0]) if target else None,
        zero_filled=Panel(ZERO_FILLED, zero_filled),
        methods=methods,
        notes=notes + [f"Warning: {warning}" for warning in report.warnings],
    )


def _open_baselines(path: Path) -> np.ndarray:
    try:
        baselines = np.load(path, mmap_mode="r")
    except (OSError, ValueError, EOFError) as error:
        raise ReconError(f"{path}: damaged, or not written by recon ({first_line(error)})") from None
    if getattr(baselines, "ndim", 0) != 5 or baselines.dtype.kind != "f" or not baselines.size:
        raise ReconError(f"{path}: damaged, or not written by recon")
    return baselines


def _read_slice(path: Path, index: int, count: int, usual_unit: float) -> np.ndarray | None:
    """The part that was scored. A run that whitened its scans has a unit of its own."""
    with about(path), hdf5.opened(path) as file:
        data = hdf5.dataset(file, "reconstruction", "real")
        check_allocation(data.shape, path)
        if data.ndim not in (3, 4) or len(data) != count:
            return None
        top, bottom, left, right = file.attrs.get(SCORED, [None] * 4)
        frames = data[index].reshape(-1, *data.shape[-2:])[:, top:bottom, left:right]
        return frames.astype(np.float32) / (hdf5.number(file, UNIT) or usual_unit)
