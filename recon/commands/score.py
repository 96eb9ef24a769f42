"""The `score` tool: saved reconstructions against their targets."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from recon.commands.options import SOURCE, Parser, add_array_options, array_options, for_each
from recon.errors import ReconError, summarise
from recon.files.local import write_json
from recon.files.sources import find_files, output_names
from recon.formats import fastmri, hdf5, opening
from recon.formats.arrays import ArrayOptions
from recon.formats.scans import check_allocation
from recon.metrics.protocols import PROTOCOLS
from recon.metrics.quality import Scores, mean_scores
from recon.metrics.scores import aligned
from recon.physics import centre, cut, overlap, reference_image


def _read_images(path: Path, name: str) -> tuple[Tensor, str, float | None]:
    """[slice, time, rows, columns], with the file's acquisition and acceleration."""
    with hdf5.opened(path) as file:
        data = hdf5.dataset(file, name, "real")
        check_allocation(data.shape, path)
        if data.ndim not in (3, 4):
            raise ReconError(f"{name} has the shape {data.shape}; expected (slices, rows, columns)")
        images = torch.from_numpy(data[()].astype(np.float32)).reshape(len(data), -1, *data.shape[-2:])
        return images, hdf5.text(file, "acquisition"), hdf5.number(file, "acceleration")


def _read_target(path: Path, arrays: ArrayOptions) -> tuple[Tensor, tuple[int, ...] | None, str]:
    """The stored target or else the RSS image, the size that it was cropped from if known, and the acquisition."""
    if path.is_file() and opening.identify(path, arrays) == "fastmri":
        with hdf5.opened(path) as file:
            stored = None if "kspace" in file else next((key for key in fastmri.TARGETS if key in file), None)
        if stored:
            target, acquisition, _ = _read_images(path, stored)
            return target, None, acquisition
    volume = opening.open_aloud(path, path.name, arrays)
    if not volume.has_reference:
        raise ReconError("is undersampled and stores no target, so there is nothing to score against")
    window = centre(volume.shape, volume.crop)
    slices = [
        reference_image(torch.from_numpy(data.kspace), window, 0)
        if data.target is None
        else torch.from_numpy(data.target)
        for data in map(volume.read, range(volume.slices))
    ]
    return torch.stack(slices), volume.shape, volume.acquisition


def _pair(reconstructions: str, targets: str, arrays: ArrayOptions) -> tuple[dict[str, Path], dict[str, Path]]:
    """Every reconstruction's target. One that is missing on either side is an error, as it would bend the mean."""
    saved, files = find_files(reconstructions, (".h5",)), find_files(targets, opening.suffixes(arrays))
    if Path(reconstructions).is_file() and Path(targets).is_file() and len(saved) == len(files) == 1:
        return files, dict(zip(files, saved.values(), strict=True))
    names = output_names(files)
    if missing := [name for name in files if names[name] not in saved]:
        raise ReconError(
            f"{reconstructions}: has no reconstruction of {summarise(missing)}; to score a part, list its targets"
        )
    if Path(targets).is_dir() and (extra := sorted(set(saved) - set(names.values()))):
        raise ReconError(f"{targets}: has no target for {summarise(extra)}; to score a part, list its targets")
    return files, {name: saved[names[name]] for name in files}


def score_files(reconstructions: str, targets: str, protocol: str, arrays: ArrayOptions, output: Path | None) -> None:
    files, saved = _pair(reconstructions, targets, arrays)
    if output and output.suffix.lower() != ".json":
        raise ReconError(f"{output}: the scores are written as JSON, so its name must end in .json")
    volumes: dict[str, Scores] = {}
    groups: dict[str, list[Scores]] = defaultdict(list)

    def score(name: str, path: Path) -> str:
        target, full, acquisition = _read_target(path, arrays)
        try:
            image, _, rate = _read_images(saved[name], "reconstruction")
        except ReconError as error:
            raise ReconError(f"its reconstruction {saved[name]}: {error}") from None
        if protocol == "fastmri":  # which asks no more of a reconstruction than that square
            target = cut(target, centre(target.shape, (target.shape[-1],) * 2))
            full = None
        if image.shape[:2] != target.shape[:2] or any(a < b for a, b in zip(image.shape, target.shape, strict=True)):
            raise ReconError(f"its reconstruction {tuple(image.shape)} does not cover its target {tuple(target.shape)}")
        if not image.isfinite().all() or not target.isfinite().all() or target.max() <= 0:
            raise ReconError("its target is empty, or that or its reconstruction holds NaN or infinity")
        full = full if full and all(a >= b for a, b in zip(full[-2:], image.shape[-2:], strict=True)) else image.shape
        image = cut(image, overlap(centre(full, target.shape), centre(full, image.shape)))
        volumes[name] = PROTOCOLS[protocol](image, target)
        label = " ".join(filter(None, [acquisition, f"{rate:g}x" if rate else ""]))
        groups[label or "unlabelled"].append(volumes[name])
        return f"{name}: " + "  ".join(f"{metric} {value:.4f}" for metric, value in volumes[name].items())

    for_each(files, score)
    mean, members = mean_scores(volumes.values()), {**dict(sorted(groups.items())), "all": list(volumes.values())}
    rows = [
        [label, str(len(group)), *(f"{v:.4f}" for v in mean_scores(group).values())] for label, group in members.items()
    ]
    print("\n" + aligned([[f"{protocol} protocol", "volumes", *map(str.upper, mean)], *rows]))
    if output:
        by_group = {label: mean_scores(group) for label, group in groups.items()}
        write_json(output, {"protocol": protocol, "mean": mean, "groups": by_group, "volumes": volumes})


def main(words: Sequence[str]) -> None:
    parser = Parser("recon score", description="Score saved reconstructions against their targets.")
    parser.add_argument(
        "reconstructions", help="a folder of .h5 files with a dataset `reconstruction`, or one such file"
    )
    parser.add_argument("targets", help=SOURCE)
    parser.add_argument("--protocol", type=str.lower, choices=PROTOCOLS, default="default")
    parser.add_argument("-o", "--output", type=Path, help="a .json file for all the scores")
    add_array_options(parser)
    args = parser.parse_args(words)
    score_files(args.reconstructions, args.targets, args.protocol, array_options(args), args.output)
