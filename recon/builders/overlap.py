"""Keeps what a model has learned from out of its scores, and marks the scores that may still be too good."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from recon import checkpoint
from recon.builders.sets import EvaluationSet
from recon.builders.sources import Source, person_rule, volumes_of
from recon.checkpoint import Checkpoint
from recon.config.node import KEYS, Config, are_simulated, flatten, is_set
from recon.errors import ReconError, summarise
from recon.files import storage
from recon.formats import opening, search
from recon.formats.checks.use import Use
from recon.formats.options import ReadOptions
from recon.formats.persons import with_person
from recon.job import read_on_main
from recon.provenance.lineage import Lineage, Tokens, with_own_token
from recon.results import caveats
from recon.structures import Volume


def tokens_of(sources: Sequence[Source]) -> Tokens:
    return Tokens.of(volumes_of(sources), patterns=[source.person_pattern for source in sources])


def lineage_of(source: Checkpoint | None) -> Lineage:
    """A checkpoint of format 1 has none of its own. Its config names its data, which may still be there."""
    if source is None:
        return Lineage()
    if source.lineage:
        return source.lineage
    values = KEYS | flatten(source.config)
    chosen_on = ["VAL"] if Path(source.origin).name == checkpoint.BEST else []
    return read_on_main(lambda: Lineage(_named_in(values, ["TRAIN", "TRAIN_SUPERVISED"]), _named_in(values, chosen_on)))


def _named_in(values: Mapping[str, Any], splits: Iterable[str]) -> Tokens:
    """Only local files are read, and with none of the code that the config names."""
    options = ReadOptions(variable=str(values["DATA.ARRAY.VARIABLE"]), axes=str(values["DATA.ARRAY.AXES"]))
    pattern = str(values["DATA.PERSON_PATTERN"])
    volumes = []
    for split in splits:
        limit = values[f"{split.removesuffix('_SUPERVISED')}.MAX_VOLUMES"] or None
        for source in map(str, values[f"DATA.{split}"]):
            files: dict[str, Path] = {}
            with suppress(ReconError, OSError):
                is_local = not are_simulated([source]) and not storage.is_remote(source)
                files = search.scans_in([source], options) if is_local else {}
            for name, path in list(files.items())[:limit]:
                with suppress(ReconError):
                    volume = with_own_token(opening.open_scan(path, name, options, Use(in_part=True))[0])
                    volumes.append(with_person(volume, person_rule(pattern, source)))
    return Tokens.of(volumes, patterns=[pattern])


def was_trained_on_files(source: Checkpoint) -> bool:
    values = KEYS | flatten(source.config)
    is_named = not are_simulated([*map(str, values["DATA.TRAIN"]), *map(str, values["DATA.TRAIN_SUPERVISED"])])
    return is_named or bool(source.lineage and source.lineage.trained_on.scans)


def as_seen_by(cfg: Config, lineage: Lineage) -> Lineage:
    """Where the user says how to tell people, no pattern of an earlier run has a say."""
    if not cfg.DATA.PERSON_PATTERN:
        return lineage
    return Lineage(*(replace(tokens, patterns=frozenset()) for tokens in (lineage.trained_on, lineage.chosen_on)))


def refuse(cfg: Config, split: str, sources: Sequence[Source], lineage: Lineage, run: Checkpoint | None) -> None:
    """`run` is a checkpoint of the run in OUTPUT_DIR. One that began before this check goes on with the data it had."""
    key = f"DATA.{split}"
    if cfg.DATA.ALLOW_OVERLAP or (
        run and run.content.get("began_unchecked") and flatten(run.config).get(key) == cfg.DATA[split]
    ):
        return
    trained = as_seen_by(cfg, lineage).trained_on
    volumes = volumes_of(sources)
    scored = _scored(volumes, split)
    for found, fault in (
        (list(filter(trained.has_scan, scored)), "in the training data too"),
        (list(filter(trained.has_person, scored)), "of people who are in the training data too"),
    ):
        with cfg.blame(key):
            if found:
                raise ReconError(
                    f"{len(found)} of its {len(volumes)} volumes are {fault} ({summarise(v.name for v in found)}), "
                    "so their scores would be too good. Split the data with `recon prepare split`, "
                    "or set DATA.ALLOW_OVERLAP True to get scores that are marked"
                )


def _scored(volumes: Iterable[Volume], split: str) -> list[Volume]:
    """In a test, a scan without a target or labels gets an image, but no score that could be too good."""
    return [volume for volume in volumes if split == "VAL" or volume.has_reference or volume.reader.labels]


def has_chosen(cfg: Config, sources: Sequence[Source], best: Lineage) -> bool:
    """Whether any of these volumes had a say in which checkpoint is the best."""
    return any(map(as_seen_by(cfg, best).chosen_on.has, _scored(volumes_of(sources), "TEST")))


def check_calibration(cfg: Config, validation: Sequence[Source], tested: Sequence[Source]) -> None:
    """A bound that is fitted to the test's own scans covers them too well, and one from phantoms holds for no scan."""
    if not cfg.TEST.ERROR_COVERAGE:
        return
    with cfg.blame("TEST.ERROR_COVERAGE"):
        if not is_set(cfg, "DATA.VAL") and not are_simulated(cfg.DATA.TEST):
            raise ReconError("calibrates on DATA.VAL, which is the simulator by default; name scans like those tested")
        shared = [volume.name for volume in filter(tokens_of(validation).has, volumes_of(tested))]
        if shared and not cfg.DATA.ALLOW_OVERLAP:
            raise ReconError(
                f"calibrates on DATA.VAL, which shares scans or people with DATA.TEST ({summarise(shared)}); "
                "keep them apart, or set DATA.ALLOW_OVERLAP True to get scores that are marked"
            )


def marked(
    cfg: Config, split: str, sets: Iterable[EvaluationSet], lineage: Lineage, calibration: Sequence[Source] = ()
) -> list[EvaluationSet]:
    """The sets with their caveats. `calibration` is what any bound on the error is fitted to."""
    lineage = as_seen_by(cfg, lineage)
    calibrated_on = tokens_of(calibration)

    def caveats_of(subset: EvaluationSet) -> dict[str, str]:
        volumes = subset.dataset.volumes
        scored = _scored(volumes, split)
        found = {}
        if trained := sum(map(lineage.trained_on.has, scored)):
            found[caveats.OVERLAP] = caveats.of_overlap(trained, len(volumes))
        elif lineage.chosen_on.meet(lineage.trained_on):
            found[caveats.VALIDATION_OVERLAP] = caveats.OF_VALIDATION_OVERLAP
        if chosen := sum(map(lineage.chosen_on.has, scored)):
            found[caveats.CHOSEN] = caveats.of_choice(chosen, len(volumes))
        if any(map(calibrated_on.has, scored)):
            found[caveats.CALIBRATION_OVERLAP] = caveats.OF_CALIBRATION_OVERLAP
        if subset.dataset.masking and any(volume.reader.maps for volume in volumes):
            found[caveats.STORED_MAPS] = caveats.OF_STORED_MAPS
        return found

    return [replace(subset, caveats=caveats_of(subset)) for subset in sets]
