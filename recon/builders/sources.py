"""From the config to volumes: finds the files of each source, and checks them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from recon.config.node import Config, flatten
from recon.datasets import people
from recon.datasets.labels.tables import is_table
from recon.datasets.labels.targets import with_labels
from recon.errors import ReconError, about, listed, summarise
from recon.files import storage
from recon.files.sources import find_files, output_names, source_names
from recon.formats import opening
from recon.formats.axes import parse_axes
from recon.formats.options import ReadOptions
from recon.formats.plausibility import examined
from recon.inference.pipeline import check_maps, fetch_maps, is_maps_folder, prepare_volume
from recon.job import shared_map, unless_stopped
from recon.metrics.quality import TASK_METRICS
from recon.runtime.logs import logger, warn_about
from recon.simulation.volumes import simulated_volumes
from recon.structures import Needs, Pipeline, Volume

SECTIONS = ("TRAIN", "VAL", "TEST")  # in the order of SIMULATED.VOLUMES
READ_KEYS = {
    "variable": "DATA.ARRAY.VARIABLE",
    "axes": "DATA.ARRAY.AXES",
    "content": "DATA.ARRAY.CONTENT",
    "reader": "DATA.READER",
    "seq": "DATA.SEQ",
    "trajectory": "DATA.TRAJECTORY",
    "trajectory_units": "DATA.TRAJECTORY_UNITS",
    "matrix": "DATA.MATRIX",
    "shots_per_frame": "DATA.SHOTS_PER_FRAME",
    "delay_correction": "DATA.DELAY_CORRECTION",
    "centre_kspace": "DATA.CENTRE_KSPACE",
    "shift_rows": "DATA.SHIFT_ROWS",
    "shift_columns": "DATA.SHIFT_COLUMNS",
    "remove_spikes": "DATA.REMOVE_SPIKES",
}


@dataclass(frozen=True)
class Source:
    name: str
    volumes: list[Volume]
    faults: list[str]


def index_sources(cfg: Config, splits: list[str], pipeline: Pipeline, needs: Needs) -> dict[str, list[Source]]:
    """The sources of these keys of DATA. It checks every file, and lists all the bad ones at once."""
    with cfg.blame("DATA.MAPS"):
        check_maps(pipeline.maps)
    with cfg.blame("DATA.ARRAY.AXES"):
        parse_axes(cfg.DATA.ARRAY.AXES)
    with cfg.blame("DATA.PERSON_PATTERN"):
        people.compiled(cfg.DATA.PERSON_PATTERN)
    prepare = partial(prepare_volume, pipeline=pipeline, needs=needs)
    indexed = {}
    for split in splits:
        given = list(dict.fromkeys(cfg.DATA[split]))
        with cfg.blame(f"DATA.{split}"):
            named = zip(source_names(given), given, strict=True)
            indexed[split] = [_index_source(cfg, split, name, source, prepare) for name, source in named]

    sources = [source for split in splits for source in indexed[split]]
    _report_faults(sources, cfg.DATA.SKIP_BAD_FILES)
    for task, classes in needs.classes.items():
        indexed = _labelled(cfg, indexed, task, classes)
    volumes = [volume for source in sources for volume in source.volumes]
    warn_about(volumes)
    _report_unused_options(cfg, volumes)
    if inferred := dict.fromkeys(volume.inferred_axes for volume in volumes if volume.inferred_axes):
        logger.info("Taking the axes %s", summarise(inferred))
    return indexed


def _labelled(
    cfg: Config, indexed: dict[str, list[Source]], task: str, classes: Sequence[str]
) -> dict[str, list[Source]]:
    key = f"LABELS.{task.upper()}"
    given = cfg.LABELS[task.upper()]
    is_normal = cfg.LABELS.UNLISTED == "normal"

    def labelled(split: str, source: Source) -> Source:
        volumes = with_labels(source.volumes, task, classes, given, is_normal, shared_map)
        if missing := [volume.name for volume in volumes if task not in volume.targets]:
            hint = "; LABELS.UNLISTED normal gives them the first class" if is_table(given) else ""
            count = f"{len(missing)} of the {len(volumes)} volumes of DATA.{split}"
            logger.warning(
                "%s %s has no labels for %s (%s), which %s leaves out%s",
                key,
                given,
                count,
                summarise(missing),
                task,
                hint,
            )
        return replace(source, volumes=volumes)

    with cfg.blame(key):
        return {split: [labelled(split, source) for source in sources] for split, sources in indexed.items()}


def check_labels(cfg: Config, sources: dict[str, list[Source]], needs: Needs) -> None:
    """Whether each head has anything to learn from, and the score that picks the best checkpoint can be had."""

    def has_labels(task: str, *splits: str) -> bool:
        return any(task in volume.targets for split in splits for source in sources[split] for volume in source.volumes)

    for task in needs.classes:
        with cfg.blame(f"LABELS.{task.upper()}"):
            if not has_labels(task, "TRAIN", "TRAIN_SUPERVISED"):
                raise ReconError("has labels for none of the training volumes")
    with cfg.blame("VAL.BEST_METRIC"):
        scored = TASK_METRICS.get(cfg.VAL.BEST_METRIC)
        if scored and sources["VAL"] and not has_labels(scored, "VAL"):
            raise ReconError(f"needs MODEL.{scored.upper()}.CLASSES, and labels for DATA.VAL")


def _read_options(cfg: Config) -> ReadOptions:
    keys = flatten(cfg)
    values = {name: keys[key] for name, key in READ_KEYS.items()}
    values["matrix"] = tuple(values["matrix"])
    return ReadOptions(**values)


def _report_unused_options(cfg: Config, volumes: list[Volume]) -> None:
    """It is no error, for the same config may read other files for its test than for its training."""
    for name in opening.unused_options({volume.format for volume in volumes}, _read_options(cfg)):
        logger.warning("%s has no effect here: it is for %s", READ_KEYS[name], ", ".join(opening.TAKEN_BY[name]))


def _index_source(cfg: Config, split: str, name: str, source: str, prepare: Callable[..., Volume]) -> Source:
    section = split.removesuffix("_SUPERVISED")
    limit = cfg[section].MAX_VOLUMES or None
    if source.lower() == "simulated":
        count = cfg.SIMULATED.VOLUMES[SECTIONS.index(section)]
        with about(source):
            volumes = [prepare(volume) for volume in _simulated(cfg, split, min(count, limit or count))]
        return Source(name, volumes, faults=[])

    options = _read_options(cfg)
    if storage.is_remote(options.seq):
        options = replace(options, seq=str(unless_stopped(lambda: storage.local(cfg.DATA.SEQ))))
    found = unless_stopped(lambda: opening.without_masks(find_files(source, opening.suffixes(options))))
    files = dict(list(found.items())[:limit])
    maps_names = output_names(files)
    unless_stopped(lambda: fetch_maps(cfg.DATA.MAPS, maps_names.values()))
    needs_target = split == "TRAIN_SUPERVISED" or (split != "TEST" and not cfg.SSDU.ENABLE)
    person_pattern = cfg.DATA.PERSON_PATTERN and people.compiled(cfg.DATA.PERSON_PATTERN)
    has_maps = is_maps_folder(cfg.DATA.MAPS)
    examine = partial(examined, options=options, will_be_masked=True, in_part=split != "TEST", has_maps=has_maps)

    def index_file(file_name: str) -> Volume | ReconError:
        """A fault is returned, not raised, so that all faults can be listed together."""
        path = files[file_name]
        try:
            with about(path):
                volume = opening.open_volume(path, file_name, options)
                if needs_target and not volume.has_reference:
                    raise ReconError(
                        "is undersampled and has no target, so it can only be used in DATA.TEST or for SSDU"
                    )
                volume = examine(volume)
                if person_pattern:
                    volume = replace(volume, person=people.by_pattern(person_pattern, path))
                volume = prepare(volume, maps_name=maps_names[file_name])
                if cfg.DATA.STRICT:
                    volume.refuse_warnings()
                return volume
        except ReconError as error:
            return error

    results = shared_map(index_file, list(files), f"indexing {name}")
    return Source(
        name=name,
        volumes=[result for result in results if isinstance(result, Volume)],
        faults=[str(result) for result in results if isinstance(result, ReconError)],
    )


def _simulated(cfg: Config, split: str, count: int) -> list[Volume]:
    return simulated_volumes(
        split=split.lower(),
        count=count,
        slices=cfg.SIMULATED.SLICES,
        sizes=cfg.SIMULATED.SIZES,
        coils=cfg.SIMULATED.COILS,
        kind=cfg.SIMULATED.KIND,
        frames=cfg.SIMULATED.FRAMES,
        max_rows=cfg.SIMULATED.MAX_ROWS,
    )


def _report_faults(sources: list[Source], may_skip: bool) -> None:
    faults = list(dict.fromkeys(fault for source in sources for fault in source.faults))
    if not faults:
        return
    if may_skip and all(source.volumes for source in sources):
        logger.warning(listed(f"skipping {len(faults)} bad file(s):", faults))
        return
    advice = "a source has no good file left" if may_skip else "DATA.SKIP_BAD_FILES True skips them"
    raise ReconError(faults[0] if len(faults) == 1 else listed(f"{len(faults)} bad files ({advice}):", faults))


def warn_of_overlap(sources: dict[str, list[Source]]) -> None:
    """Scores on what a model was trained on flatter it."""

    def volumes_of(*splits: str) -> list[Volume]:
        return [volume for split in splits for source in sources.get(split, []) for volume in source.volumes]

    trained = volumes_of("TRAIN", "TRAIN_SUPERVISED")
    for split in ("VAL", "TEST"):
        held_out = volumes_of(split)
        same = people.same_scans(held_out, trained, shared_map)
        kin = [volume for volume in people.of_the_same_people(held_out, trained) if volume not in same]
        for found, fault in ((same, "in the training data too"), (kin, "of people who are in the training data too")):
            if found:
                names = summarise(volume.name for volume in found)
                count = f"{len(found)} of the {len(held_out)} volumes of DATA.{split}"
                logger.warning("%s are %s (%s), so their scores are too good", count, fault, names)
