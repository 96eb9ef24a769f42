"""From the config to data sets: finds and checks the files, and says how each is to be sampled."""

from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

from torch import nn

from recon import distributed
from recon.config import Config, masking
from recon.datasets.augment import Augmentation
from recon.datasets.dataset import Dataset, index_file
from recon.datasets.ssdu import HoldOut
from recon.errors import ReconError
from recon.files import storage
from recon.files.sources import find_files, output_names, source_names
from recon.formats import opening
from recon.formats.arrays import ArrayOptions, parse_axes
from recon.logs import logger
from recon.models.base import adjacent, needs
from recon.simulation.volumes import simulated_volumes
from recon.structures import Volume

SPLITS = ("TRAIN", "VAL", "TEST")
WHOLE = (2**30, 2**30)  # a crop that is larger than any image keeps all of it


@dataclass(frozen=True)
class Source:
    name: str
    volumes: list[Volume]
    faults: list[str]


def _index_source(cfg: Config, split: str, source: str) -> list[Volume | ReconError]:
    section = split.removesuffix("_SUPERVISED")
    limit = cfg[section].MAX_VOLUMES or None
    if source.lower() == "simulated":
        s = cfg.SIMULATED
        count = min(s.VOLUMES[SPLITS.index(section)], limit or 2**30)
        return [*simulated_volumes(split.lower(), count, s.SLICES, s.SIZES, s.COILS, s.KIND, s.FRAMES, s.MAX_ROWS)]
    options = ArrayOptions(cfg.DATA.ARRAY.VARIABLE, cfg.DATA.ARRAY.AXES, cfg.DATA.ARRAY.CONTENT, cfg.DATA.READER)
    files = dict(list(find_files(source, opening.suffixes(options)).items())[:limit])
    outputs, choice = output_names(files), cfg.DATA.MAPS

    def maps_path(name: str) -> Path | None:
        own = {"calibration": None, "file": files[name]}
        return own[choice.lower()] if choice.lower() in own else storage.local(f"{choice.rstrip('/')}/{outputs[name]}")

    results = distributed.shared_map(
        index_file, [(name, path, maps_path(name), options) for name, path in files.items()]
    )
    needs_target = split == "TRAIN_SUPERVISED" or (split != "TEST" and not cfg.SSDU.ENABLE)
    return [
        ReconError(f"{result.path}: is undersampled and has no target, so it can only be used in DATA.TEST or for SSDU")
        if needs_target and isinstance(result, Volume) and not result.has_reference
        else result
        for result in results
    ]


def index_sources(cfg: Config, *splits: str) -> dict[str, list[Source]]:
    """Checks every file of these splits, and lists all the bad ones at once."""
    with cfg.blame("DATA.MAPS"):
        if cfg.DATA.MAPS.lower() not in ("calibration", "file") and not storage.is_folder(cfg.DATA.MAPS):
            raise ReconError(f"{cfg.DATA.MAPS} is neither calibration, file nor a folder")
    with cfg.blame("DATA.ARRAY.AXES"):
        parse_axes(cfg.DATA.ARRAY.AXES)
    indexed: dict[str, list[Source]] = {split: [] for split in splits}
    for split in splits:
        given = list(dict.fromkeys(cfg.DATA[split]))
        for source, name in zip(given, source_names(given), strict=True):
            with cfg.blame(f"DATA.{split}"):
                results = _index_source(cfg, split, source)
            faults = [str(result) for result in results if isinstance(result, ReconError)]
            indexed[split].append(Source(name, [result for result in results if isinstance(result, Volume)], faults))

    sources = [source for split in splits for source in indexed[split]]
    faults = list(dict.fromkeys(fault for source in sources for fault in source.faults))
    if faults and not (cfg.DATA.SKIP_BAD_FILES and all(source.volumes for source in sources)):
        advice = "a source has no good file left" if cfg.DATA.SKIP_BAD_FILES else "DATA.SKIP_BAD_FILES True skips them"
        raise ReconError(
            faults[0] if len(faults) == 1 else "\n  ".join([f"{len(faults)} bad files ({advice}):", *faults])
        )
    if faults:
        logger.warning("\n  ".join([f"skipping {len(faults)} bad file(s):", *faults]))
    for message in dict.fromkeys(f"{v.path}: {v.assumption}" for s in sources for v in s.volumes if v.assumption):
        logger.warning(message)
    return indexed


def _train_crop(cfg: Config) -> tuple[int, int] | None:
    size = cfg.DATA.TRAIN_CROP_SIZE
    return (size[0], size[-1]) if size else None


def _output_crop(cfg: Config) -> tuple[int, int] | None:
    choice = cfg.DATA.OUTPUT_CROP
    with cfg.blame("DATA.OUTPUT_CROP"):
        if choice == "train" and not cfg.DATA.TRAIN_CROP_SIZE:
            raise ReconError("is train, but DATA.TRAIN_CROP_SIZE is empty")
    if choice[0].isdigit():
        rows, columns = choice.split("x")
        return int(rows), int(columns)
    return {"header": None, "train": _train_crop(cfg), "none": WHOLE}[choice]


def _dataset(cfg: Config, model: nn.Module, crop: tuple[int, int] | None) -> Dataset:
    hold_out = HoldOut(tuple(cfg.SSDU.RATIOS), cfg.SSDU.NARROWNESS, cfg.SSDU.WHOLE_LINES)
    return Dataset([], None, cfg.INPUT.CALIBRATION, needs(model) != "kspace", crop, adjacent(model), hold_out=hold_out)


def training_set(cfg: Config, sources: dict[str, list[Source]], model: nn.Module) -> Dataset:
    volumes = [replace(v, self_supervised=cfg.SSDU.ENABLE) for source in sources["TRAIN"] for v in source.volumes]
    a = cfg.AUG
    return replace(
        _dataset(cfg, model, _train_crop(cfg)),
        volumes=volumes + [volume for source in sources["TRAIN_SUPERVISED"] for volume in source.volumes],
        masking=masking(cfg),
        seed=cfg.RNG_SEED,
        strip_rows=cfg.DATA.TRAIN_STRIP_ROWS,
        frames=cfg.DATA.TRAIN_FRAMES,
        augmentation=Augmentation(tuple(a.TRANSFORMS), a.PROBABILITY, a.SCHEDULE, a.DELAY, a.NOISE)
        if a.ENABLE
        else None,
    )


@dataclass(frozen=True)
class EvaluationSet:
    name: str
    dataset: Dataset
    skipped: list[str]

    @property
    def has_targets(self) -> bool:
        return all(volume.has_reference for volume in self.dataset.volumes)


def _central(volume: Volume, count: int) -> Volume:
    if not 0 < count < volume.slices:
        return volume
    first, read, read_maps = (volume.slices - count) // 2, volume.read, volume.read_maps
    return replace(
        volume,
        shape=(count, *volume.shape[1:]),
        series=1,
        read=lambda index: read(first + index),
        read_maps=read_maps and (lambda index: read_maps(first + index)),
    )


def evaluation_sets(cfg: Config, split: str, sources: list[Source], model: nn.Module) -> list[EvaluationSet]:
    """A set for each source and acceleration. Files that are undersampled already make one of their own."""
    masks = masking(cfg, f"{split}.")
    pairs = list(dict.fromkeys(masks.pairs))
    uses = Counter(rate for rate, _ in pairs)
    empty = _dataset(cfg, model, _output_crop(cfg))
    limit = cfg.VAL.CENTRAL_SLICES if split == "VAL" else 0
    suffix = "_partial" if limit else ""
    sets = []
    for source in sources:
        volumes = [replace(_central(volume, limit), self_supervised=cfg.SSDU.ENABLE) for volume in source.volumes]
        full = [volume for volume in volumes if not volume.undersampled]
        for rate, fraction in pairs if full else []:
            name = f"{source.name}_{rate:g}x" + (f"_{fraction:g}" if uses[rate] > 1 else "")
            dataset = replace(empty, volumes=full, masking=replace(masks, pairs=((rate, fraction),)))
            sets.append(EvaluationSet(name + suffix, dataset, source.faults))
        if as_acquired := [volume for volume in volumes if volume.undersampled]:
            sets.append(
                EvaluationSet(f"{source.name}_acquired{suffix}", replace(empty, volumes=as_acquired), source.faults)
            )
    return sets
