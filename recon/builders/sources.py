"""From the config to volumes: finds the files of each source, and checks them."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path

from recon.builders.checking import Checker, index_of
from recon.config.keywords import read_options_of
from recon.config.node import Config, are_simulated
from recon.datasets.labels.tables import is_table
from recon.datasets.labels.targets import with_labels
from recon.defaults import READ_OPTIONS
from recon.errors import ReconError, about, listed, summarise
from recon.files.sources import output_names, source_names
from recon.formats import opening, search
from recon.formats.axes import parse_axes
from recon.formats.checks.use import Use
from recon.inference.pipeline import check_maps, fetch_maps, is_maps_folder, prepare_volume
from recon.job import shared_map, unless_stopped
from recon.provenance import people
from recon.provenance.index import Index
from recon.runtime.logs import logger, warn_about
from recon.simulation.volumes import simulated_volumes
from recon.structures import Needs, Pipeline, Volume
from recon.structures.tasks import TASK_METRICS, TASKS

SECTIONS = ("TRAIN", "VAL", "TEST")  # in the order of SIMULATED.VOLUMES


@dataclass(frozen=True)
class Source:
    name: str
    volumes: list[Volume]
    faults: list[str]
    person_pattern: str = ""  # by which the people of its volumes were found


def volumes_of(sources: Iterable[Source]) -> list[Volume]:
    return [volume for source in sources for volume in source.volumes]


def index_sources(
    cfg: Config, splits: list[str], pipeline: Pipeline, needs: Needs, keeps_index: bool = True
) -> dict[str, list[Source]]:
    """The sources of these keys of DATA. It checks every file, and lists all the bad ones at once.

    A test reads its files whole. Before training, a few slices stand for each file.
    """
    with cfg.blame("DATA.MAPS"):
        check_maps(pipeline.maps)
    with cfg.blame("DATA.ARRAY.AXES"):
        parse_axes(cfg.DATA.ARRAY.AXES)
    with cfg.blame("DATA.PERSON_PATTERN"):
        people.compiled(cfg.DATA.PERSON_PATTERN)
    prepare = partial(prepare_volume, pipeline=pipeline, needs=needs)
    indexed = {}
    with index_of(cfg.OUTPUT_DIR) if keeps_index else nullcontext(Index(Path(), {})) as index:
        for split in splits:
            given = list(dict.fromkeys(cfg.DATA[split]))
            of_source = partial(_index_source, cfg, split, prepare=prepare, index=index, trains="TRAIN" in splits)
            with cfg.blame(f"DATA.{split}"):
                indexed[split] = list(map(of_source, source_names(given), given))

    sources = [source for split in splits for source in indexed[split]]
    _report_faults(sources, cfg.DATA.SKIP_BAD_FILES)
    for task, classes in needs.classes.items():
        indexed = _labelled(cfg, indexed, task, classes)
    volumes = volumes_of(sources)
    warn_about(volumes)
    _report_unused_options(cfg, volumes)
    if inferred := dict.fromkeys(volume.origin.inferred_axes for volume in volumes if volume.origin.inferred_axes):
        logger.info("Taking the axes %s", summarise(inferred))
    return indexed


def _labelled(
    cfg: Config, indexed: dict[str, list[Source]], task: str, classes: Sequence[str]
) -> dict[str, list[Source]]:
    key = f"LABELS.{task.upper()}"
    given = cfg.LABELS[task.upper()]
    is_normal = cfg.LABELS.UNLISTED == "normal"

    def labelled(split: str, source: Source) -> Source:
        volumes = list(islice(all_labelled, len(source.volumes)))
        if missing := [volume.name for volume in volumes if task not in volume.reader.labels]:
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

    every = [volume for sources in indexed.values() for volume in volumes_of(sources)]
    with cfg.blame(key):  # The splits are labelled together, so that none takes the labels of a namesake in another.
        all_labelled = iter(with_labels(every, task, classes, given, is_normal, shared_map))
    return {split: [labelled(split, source) for source in sources] for split, sources in indexed.items()}


def check_labels(cfg: Config, sources: dict[str, list[Source]], needs: Needs) -> None:
    """Whether each head has anything to learn from, and the score that picks the best checkpoint can be had."""

    def has_labels(task: str, *splits: str) -> bool:
        return any(
            task in volume.reader.labels for split in splits for source in sources[split] for volume in source.volumes
        )

    for task in needs.classes:
        with cfg.blame(f"LABELS.{task.upper()}"):
            if not has_labels(task, "TRAIN", "TRAIN_SUPERVISED"):
                raise ReconError("has labels for none of the training volumes")
    with cfg.blame("VAL.BEST_METRIC"):
        scored = TASK_METRICS.get(cfg.VAL.BEST_METRIC)
        if scored and sources["VAL"] and not has_labels(scored, "VAL"):
            raise ReconError(f"needs MODEL.{scored.upper()}.CLASSES, and labels for DATA.VAL")


def _report_unused_options(cfg: Config, volumes: list[Volume]) -> None:
    """It is no error, for the same config may read other files for its test than for its training."""
    for name in read_options_of(cfg).unused_by({volume.origin.format for volume in volumes}):
        option = READ_OPTIONS[name]
        logger.warning("%s has no effect here: it is for %s", option.key, ", ".join(option.formats))


def files_of(cfg: Config, split: str, source: str) -> dict[str, Path]:
    """Those of a source that a run uses, by name."""
    others = [cfg.DATA.MAPS, cfg.MASK.TYPE, *(cfg.LABELS[task.upper()] for task in TASKS), *cfg.TEST.REGIONS]
    found = search.scans_in([source], read_options_of(cfg), others)
    limit = cfg[split.removesuffix("_SUPERVISED")].MAX_VOLUMES or None
    return dict(list(found.items())[:limit])


def person_rule(pattern: str, source: str) -> people.Rule:
    return people.Rule(pattern=pattern) if pattern else people.Rule.of_source(source)


def lacks_all_targets(cfg: Config) -> bool:
    """Whether each file of DATA.TRAIN is undersampled and has no target. Faults are left to `index_sources`."""
    if any(are_simulated([source]) for source in cfg.DATA.TRAIN):
        return False
    with suppress(ReconError):
        paths = (path for source in cfg.DATA.TRAIN for path in files_of(cfg, "TRAIN", source).values())
        return not any(opening.open_volume(path, path.name, read_options_of(cfg)).has_reference for path in paths)
    return False


def _index_source(
    cfg: Config, split: str, name: str, source: str, prepare: Callable[..., Volume], index: Index, trains: bool
) -> Source:
    if are_simulated([source]):
        section = split.removesuffix("_SUPERVISED")
        limit = cfg[section].MAX_VOLUMES
        count = cfg.SIMULATED.VOLUMES[SECTIONS.index(section)]
        with about(source):
            volumes = [prepare(volume) for volume in _simulated(cfg, split, min(count, limit or count))]
        return Source(name, volumes, faults=[])

    options = unless_stopped(lambda: read_options_of(cfg))
    files = unless_stopped(lambda: files_of(cfg, split, source))
    maps_names = output_names(files)
    unless_stopped(lambda: fetch_maps(cfg.DATA.MAPS, maps_names.values()))
    needs_target = split == "TRAIN_SUPERVISED" or (split != "TEST" and not cfg.SSDU.ENABLE)
    rule = unless_stopped(lambda: person_rule(cfg.DATA.PERSON_PATTERN, source))
    use = Use(
        in_part=(trains or split != "TEST") and not cfg.DATA.STRICT,
        must_be_whole=cfg.DATA.STRICT,
        will_be_masked=True,
        has_maps=is_maps_folder(cfg.DATA.MAPS),
    )
    check = Checker(index, options, use, rule, hashes=not trains or split != "TEST")

    def index_file(file_name: str) -> Volume | ReconError:
        """A fault is returned, not raised, so that all faults can be listed together."""
        path = files[file_name]
        try:
            with about(path):
                volume = opening.as_scored(check(path, file_name))
                if needs_target and not volume.has_reference:
                    raise ReconError(
                        "is undersampled and has no target, so it can only be used in DATA.TEST or for SSDU"
                    )
                volume = prepare(
                    volume, maps_name=maps_names[file_name], will_be_masked=not volume.sampling.undersampled
                )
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
        person_pattern=rule.pattern,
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
