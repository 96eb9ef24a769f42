"""`recon score`: saved reconstructions against their targets."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from recon.commands.options import SOURCE, Parser, add_read_options, for_each, heed, read_options
from recon.cropping import align, cut
from recon.errors import ReconError, about, printable, summarise
from recon.files.local import write_json
from recon.files.sources import find_files, output_names
from recon.formats import fastmri, hdf5, opening
from recon.formats.options import ReadOptions
from recon.formats.scans import check_allocation, target_of
from recon.metrics.protocols import PROTOCOLS, centre_square
from recon.metrics.quality import Scores, mean_scores
from recon.metrics.scores import aligned
from recon.plausibility import examined


@dataclass(frozen=True)
class Images:
    pixels: Tensor  # [slice, time, rows, columns]
    acquisition: str = ""
    acceleration: float | None = None
    cropped_from: tuple[int, int] | None = None


def main(words: Sequence[str]) -> None:
    parser = Parser("recon score", description="Score saved reconstructions against their targets.")
    parser.add_argument("reconstructions", help="a folder of .h5 files with a dataset `reconstruction`, or one of them")
    parser.add_argument("targets", help=SOURCE)
    parser.add_argument("--protocol", type=str.lower, choices=PROTOCOLS, default="default")
    parser.add_argument("-o", "--output", type=Path, help="a .json file for all the scores")
    add_read_options(parser)
    args = parser.parse_args(words)
    options = read_options(args)
    targets, saved = _pair(args.reconstructions, args.targets, options)
    if args.output and args.output.suffix.lower() != ".json":
        raise ReconError(f"{args.output}: the scores are written as JSON, so its name must end in .json")

    volumes: dict[str, Scores] = {}
    groups: dict[str, list[Scores]] = defaultdict(list)

    def score(name: str, path: Path) -> str:
        target = _read_target(path, options, args.strict)
        with about(f"its reconstruction {saved[name]}"):
            image = _read_images(saved[name], "reconstruction")
        volumes[name] = _score(image, target, args.protocol)
        groups[_group_of(image, target)].append(volumes[name])
        return f"{name}: " + "  ".join(f"{metric} {value:.4f}" for metric, value in volumes[name].items())

    for_each(targets, score)
    rows = {**dict(sorted(groups.items())), "all": list(volumes.values())}
    print("\n" + printable(_table(args.protocol, rows)))
    if args.output:
        content = {
            "protocol": args.protocol,
            "mean": mean_scores(volumes.values()),
            "groups": {label: mean_scores(group) for label, group in groups.items()},
            "volumes": volumes,
        }
        write_json(args.output, content)


def _pair(reconstructions: str, targets: str, options: ReadOptions) -> tuple[dict[str, Path], dict[str, Path]]:
    """The targets and their reconstructions. One that is missing on either side is an error: it bends the mean."""
    saved = find_files(reconstructions, (".h5",))
    files = opening.find_scans([targets], options)
    if Path(reconstructions).is_file() and Path(targets).is_file() and len(saved) == len(files) == 1:
        return files, dict(zip(files, saved.values(), strict=True))
    names = output_names(files)
    advice = "to score a part, list its targets"
    if missing := [name for name in files if names[name] not in saved]:
        raise ReconError(f"{reconstructions}: has no reconstruction of {summarise(missing)}; {advice}")
    if Path(targets).is_dir() and (extra := sorted(set(saved) - set(names.values()))):
        raise ReconError(f"{targets}: has no target for {summarise(extra)}; {advice}")
    return files, {name: saved[names[name]] for name in files}


def _read_images(path: Path, name: str) -> Images:
    with hdf5.opened(path) as file:
        data = hdf5.dataset(file, name, "real")
        check_allocation(data.shape, path)
        if data.ndim not in (3, 4):
            raise ReconError(f"{name} has the shape {data.shape}; expected (slices, rows, columns)")
        return Images(
            pixels=torch.from_numpy(data[()].astype(np.float32)).reshape(len(data), -1, *data.shape[-2:]),
            acquisition=hdf5.text(file, "acquisition"),
            acceleration=hdf5.number(file, "acceleration"),
        )


def _target_without_kspace(path: Path, options: ReadOptions) -> str | None:
    """The name of the target in a file that holds nothing else."""
    if not path.is_file() or opening.identify(path, options) != "fastmri":
        return None
    with hdf5.opened(path) as file:
        return None if "kspace" in file else next((name for name in fastmri.TARGETS if name in file), None)


def _read_target(path: Path, options: ReadOptions, strict: bool) -> Images:
    if name := _target_without_kspace(path, options):
        return _read_images(path, name)
    volume = opening.open_volume(path, path.name, options)
    heed(volume if volume.stores_target else examined(volume, options, in_part=True, has_maps=True), strict)
    if not volume.has_reference:
        raise ReconError("is undersampled and stores no target, so there is nothing to score against")
    pixels = np.stack([target_of(volume, index) for index in range(volume.slices)])
    return Images(pixels=torch.from_numpy(pixels), acquisition=volume.acquisition, cropped_from=volume.plane)


def _covers(outer: Sequence[int], inner: Sequence[int]) -> bool:
    return outer[-2] >= inner[-2] and outer[-1] >= inner[-1]


def _score(reconstruction: Images, reference: Images, protocol: str) -> Scores:
    image = reconstruction.pixels
    target = reference.pixels
    full: Sequence[int] | None = reference.cropped_from
    if protocol == "fastmri":  # The leaderboard asks no more of a reconstruction than this square.
        target = centre_square(target)
        full = None
    if image.shape[:2] != target.shape[:2] or not _covers(image.shape, target.shape):
        raise ReconError(f"its reconstruction {tuple(image.shape)} does not cover its target {tuple(target.shape)}")
    if not image.isfinite().all() or not target.isfinite().all() or target.max() <= 0:
        raise ReconError("its target is empty, or that or its reconstruction holds NaN or infinity")
    if full is None or not _covers(full, image.shape):
        full = image.shape
    scored, _ = align(full, image.shape, target.shape)
    return PROTOCOLS[protocol](cut(image, scored), target)


def _group_of(reconstruction: Images, target: Images) -> str:
    rate = f"{reconstruction.acceleration:g}x" if reconstruction.acceleration else ""
    return f"{target.acquisition} {rate}".strip() or "unlabelled"


def _table(protocol: str, groups: dict[str, list[Scores]]) -> str:
    rows = [[f"{protocol} protocol", "volumes", *map(str.upper, groups["all"][0])]]
    for label, group in groups.items():
        rows.append([label, str(len(group)), *(f"{value:.4f}" for value in mean_scores(group).values())])
    return aligned(rows)
