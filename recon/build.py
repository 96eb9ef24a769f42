"""From the config to objects: the model, the data sets, the loss and the solver."""

from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from torch import nn

from recon import distributed, formats
from recon.config import ARGS, NAME, Config, masking
from recon.dataset import Dataset, index_file
from recon.errors import ReconError, first_line
from recon.format_arrays import ArrayOptions, parse_axes
from recon.logs import logger
from recon.losses import Criterion
from recon.masks import Masking
from recon.models import MODELS
from recon.models.base import compile_networks, needs, save_memory
from recon.models.learned_maps import LearnedMaps
from recon.registry import canonical
from recon.simulate import simulated_volumes
from recon.solver import Objective, Schedule, Solver, build_optimizer
from recon.sources import find_files, output_names, source_names
from recon.structures import Volume
from recon.transforms import Preprocessing

SPLITS = ("TRAIN", "VAL", "TEST")
WHOLE = (2**30, 2**30)  # a crop that is larger than any image keeps all of it


def build_model(cfg: Config) -> nn.Module:
    """The model of a config that has been through `resolve_model`, with its preprocessing attached."""
    name, args = cfg.MODEL.MODEL_NAME, cfg.to_dict()["MODEL"]["ARGS"]
    with cfg.blame(ARGS):
        try:
            model = MODELS.get(name)(**args)
        except (TypeError, ValueError) as error:
            raise ReconError(f"cannot build {name}: {first_line(error)}") from None
    with cfg.blame(NAME):
        if not isinstance(model, nn.Module):
            raise ReconError(f"{name} gives a {type(model).__name__}, not a torch.nn.Module")
    if cfg.MODEL.MAP_NET.ENABLE:
        with cfg.blame("MODEL.MAP_NET.ENABLE"):
            if needs(model) != "maps":
                raise ReconError(f"{name} takes no coil maps to refine; set it to False")
        model = LearnedMaps(model, cfg.MODEL.MAP_NET.CHANNELS, cfg.MODEL.MAP_NET.POOLS)
    if cfg.MODEL.LOW_MEMORY:
        save_memory(model)
    if cfg.MODEL.COMPILE:
        compile_networks(model)
    model.preprocessing = Preprocessing(**{key.lower(): value for key, value in cfg.INPUT.items()})  # type: ignore[assignment]
    return model


def build_solver(cfg: Config, model: nn.Module, device: torch.device) -> Solver:
    names = [canonical(name) for name in cfg.LOSS.NAMES]
    criterion = Criterion(dict(zip(names, cfg.LOSS.WEIGHTS or [1.0] * len(names), strict=True)), cfg.LOSS.ITERATES)
    objective = Objective(model, criterion, cfg.PRECISION, cfg.DATA.TRAIN_STRIP_ROWS)
    optimizer = build_optimizer(model, cfg.SOLVER.OPTIMIZING_METHOD, cfg.SOLVER.WEIGHT_DECAY, cfg.SOLVER.MOMENTUM)
    return Solver(objective, optimizer, device, cfg.TRAIN.MICRO_BATCH_SIZE, cfg.SOLVER.CLIP_GRAD_L2NORM)


def build_schedule(cfg: Config, steps_per_epoch: int) -> Schedule:
    s = cfg.SOLVER
    return Schedule(
        s.BASE_LR, s.LR_POLICY, s.MAX_EPOCH, steps_per_epoch, s.WARMUP_EPOCHS, s.GAMMA, s.STEP_SIZE, s.STEPS
    )


@dataclass(frozen=True)
class Source:
    name: str
    volumes: list[Volume]
    faults: list[str]


def _index_source(cfg: Config, split: str, source: str) -> list[Volume | ReconError]:
    limit = cfg[split].MAX_VOLUMES or None
    if source.lower() == "simulated":
        s = cfg.SIMULATED
        return [*simulated_volumes(split.lower(), s.VOLUMES[SPLITS.index(split)], s.SLICES, s.SIZES, s.COILS)[:limit]]
    files = dict(list(find_files(source, formats.SUFFIXES).items())[:limit])
    outputs, choice = output_names(files), cfg.DATA.MAPS

    def maps_path(name: str) -> Path | None:
        return {"calibration": None, "file": files[name]}.get(choice.lower(), Path(choice).expanduser() / outputs[name])

    options = ArrayOptions(cfg.DATA.ARRAY.VARIABLE, cfg.DATA.ARRAY.AXES, cfg.DATA.ARRAY.CONTENT)
    results = distributed.shared_map(
        index_file, [(name, path, maps_path(name), options) for name, path in files.items()]
    )
    return [
        ReconError(f"{result.path}: is undersampled and has no target, so it can only be used in DATA.TEST")
        if split != "TEST" and isinstance(result, Volume) and not result.has_reference
        else result
        for result in results
    ]


def index_sources(cfg: Config, *splits: str) -> dict[str, list[Source]]:
    """Checks every file of these splits, and lists all the bad ones at once."""
    with cfg.blame("DATA.MAPS"):
        if cfg.DATA.MAPS.lower() not in ("calibration", "file") and not Path(cfg.DATA.MAPS).expanduser().is_dir():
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


def training_set(cfg: Config, sources: list[Source], model: nn.Module) -> Dataset:
    volumes = [volume for source in sources for volume in source.volumes]
    return Dataset(
        volumes, masking(cfg), cfg.INPUT.CALIBRATION, needs(model) != "kspace", _train_crop(cfg), cfg.RNG_SEED
    )


@dataclass(frozen=True)
class EvaluationSet:
    name: str
    dataset: Dataset
    skipped: list[str]


def evaluation_sets(cfg: Config, split: str, sources: list[Source], model: nn.Module) -> list[EvaluationSet]:
    """A set for each source and acceleration. Files that are undersampled already make one of their own."""
    masks = masking(cfg, f"{split}.")
    pairs = list(dict.fromkeys(masks.pairs))
    uses = Counter(rate for rate, _ in pairs)
    empty = Dataset([], None, cfg.INPUT.CALIBRATION, needs(model) != "kspace", _output_crop(cfg))
    sets = []
    for source in sources:
        full = [volume for volume in source.volumes if not volume.undersampled]
        for rate, fraction in pairs if full else []:
            name = f"{source.name}_{rate:g}x" + (f"_{fraction:g}" if uses[rate] > 1 else "")
            dataset = replace(empty, volumes=full, masking=Masking(masks.type, ((rate, fraction),)))
            sets.append(EvaluationSet(name, dataset, source.faults))
        if as_acquired := [volume for volume in source.volumes if volume.undersampled]:
            sets.append(EvaluationSet(f"{source.name}_acquired", replace(empty, volumes=as_acquired), source.faults))
    return sets
