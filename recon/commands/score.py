"""`recon score`: saved reconstructions against their targets."""

import argparse
from collections import defaultdict
from pathlib import Path
from statistics import fmean

import numpy as np
import torch
from torch import Tensor

from recon.commands.batch import for_each, read_options
from recon.commands.saved import Images, at_the_scale_of, cropped, pair, read_images
from recon.errors import ReconError, about, printable
from recon.files.local import as_json
from recon.formats import fastmri, hdf5, opening
from recon.formats.checks.use import Use
from recon.formats.kinds import identify
from recon.formats.options import ReadOptions
from recon.formats.scans import target_of
from recon.metrics.protocols import PROTOCOLS, centre_square
from recon.metrics.quality import Metrics, Scores, further_metrics, further_scores, mean_scores
from recon.provenance import ledger
from recon.results.scores import aligned
from recon.runtime.logs import heed
from recon.structures import Volume


def main(args: argparse.Namespace) -> None:
    options = read_options(args)
    targets, saved = pair(args.reconstructions, args.targets, options)
    if args.output and args.output.suffix.lower() != ".json":
        raise ReconError(f"{args.output}: the scores are written as JSON, so its name must end in .json")
    if args.output:
        ledger.check_replaceable(args.output)

    if args.metrics and args.protocol not in ("default", "fastmri"):
        raise ReconError(f"the {args.protocol} protocol has metrics of its own; --metrics is for default and fastmri")
    further = further_metrics(args.metrics, torch.device("cpu"))

    volumes: dict[str, Scores] = {}
    groups: dict[str, list[str]] = defaultdict(list)
    achieved: dict[str, float] = {}
    caveats: dict[str, None] = {}

    def score(name: str, path: Path) -> str:
        target, volume = _read_target(path, options, args.strict)
        with about(f"its reconstruction {saved[name]}"):
            image = read_images(saved[name], "reconstruction")
        volumes[name] = _score(image.pixels, target.pixels, volume, args.protocol, name, further)
        groups[_group_of(image, target)].append(name)
        achieved.update({name: image.achieved} if image.achieved else {})
        caveats.update({image.caveats: None} if image.caveats else {})
        return f"{name}: " + "  ".join(f"{metric} {value:.4f}" for metric, value in volumes[name].items())

    for_each(targets, score)
    rows = {**dict(sorted(groups.items())), "all": list(volumes)}
    print(printable("\n".join(["", _table(args.protocol, rows, volumes, achieved), *caveats])))
    if args.output:
        content = {
            "protocol": args.protocol,
            "mean": mean_scores(volumes.values()),
            "groups": {label: mean_scores(volumes[name] for name in names) for label, names in groups.items()},
            "volumes": volumes,
            "acceleration": achieved,
            **({"caveats": list(caveats)} if caveats else {}),
        }
        ledger.write(args.output, as_json(content).encode())


def _target_without_kspace(path: Path, options: ReadOptions) -> str | None:
    """The name of the target in a file that holds nothing else."""
    if not path.is_file() or identify(path, options) != "fastmri":
        return None
    with hdf5.opened(path) as file:
        return None if "kspace" in file else next((name for name in fastmri.TARGETS if name in file), None)


def _read_target(path: Path, options: ReadOptions, strict: bool) -> tuple[Images, Volume | None]:
    """With its scan, if the file holds one."""
    if name := _target_without_kspace(path, options):
        return read_images(path, name), None
    volume, _ = opening.open_scan(path, path.name, options, Use(in_part=True, for_its_target=True))
    heed(volume, strict)
    volume = opening.as_scored(volume)
    if not volume.has_reference:
        raise ReconError("is undersampled and stores no target, so there is nothing to score against")
    pixels = np.stack([target_of(volume, index) for index in range(volume.slices)])
    return Images(pixels=torch.from_numpy(pixels), acquisition=volume.header.acquisition), volume


def _score(image: Tensor, target: Tensor, volume: Volume | None, protocol: str, name: str, further: Metrics) -> Scores:
    if not target.isfinite().all() or target.max() <= 0:
        raise ReconError("its target is empty, or holds NaN or infinity")
    if protocol == "fastmri":  # The leaderboard asks no more of a reconstruction than this square.
        target = centre_square(target)
    if volume is None or protocol == "fastmri":
        image = cropped(image, target.shape[:2], target.shape[2:], plane=None)
    else:
        size = volume.crop if volume.crop == target.shape[2:] else target.shape[2:]
        image = cropped(image, target.shape[:2], size, volume.plane)
    image = at_the_scale_of(volume, image) if volume else image
    return PROTOCOLS[protocol](image, target, name) | further_scores(image, target, further, target.max().double())


def _group_of(reconstruction: Images, target: Images) -> str:
    rate = f"{reconstruction.acceleration:g}x" if reconstruction.acceleration else ""
    return f"{target.acquisition} {rate}".strip() or "unlabelled"


def _table(protocol: str, groups: dict[str, list[str]], volumes: dict[str, Scores], achieved: dict[str, float]) -> str:
    """Another program's reconstructions do not tell the acceleration that they achieved."""
    rows = [[f"{protocol} protocol", "volumes", *map(str.upper, next(iter(volumes.values()))), "achieved"]]
    for label, names in groups.items():
        means = mean_scores(volumes[name] for name in names)
        rate = f"{fmean(achieved[name] for name in names):.2f}x" if achieved.keys() >= set(names) else "unknown"
        rows.append([label, str(len(names)), *(f"{value:.4f}" for value in means.values()), rate])
    return aligned(rows)
