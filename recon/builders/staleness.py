"""What the results of a run depend on, in terms of its config. A saved result counts for as long as its stamp holds."""

import glob
import hashlib
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from recon.builders import sources
from recon.builders.sets import EvaluationSet
from recon.checkpoint import Checkpoint
from recon.config import roles
from recon.config.keywords import read_options_of
from recon.config.node import ARGS, KEYS, NAME, Config, are_simulated, default_options, flatten, network_options
from recon.datasets.dataset import Dataset
from recon.datasets.labels import volumes as label_volumes
from recon.defaults import keys_with
from recon.errors import ReconError, about
from recon.files import storage
from recon.files.sources import find_files
from recon.formats import opening
from recon.job import shared_map, unless_stopped
from recon.masks import banks
from recon.masks.masking import MASKS, evaluation_seed, is_mask_file
from recon.models.base import MODELS
from recon.options import Role
from recon.provenance import code, contents, people
from recon.provenance.run_inputs import RunInputs
from recon.provenance.stamps import stamp
from recon.registry import canonical, imported, is_import_path
from recon.runtime.digests import derive_seed, digest
from recon.structures import Volume
from recon.structures.header import Mends

MASK_KEYS = keys_with(Role.MASK)
# For these, the very masks and the names of the sets count.
STAMPED_BY_VOLUME = ("MASK.", "TEST.MASK.", "TEST.ROBUSTNESS.")


def _words(values: Mapping[str, Any], keys: Sequence[str]) -> list[str]:
    """The text that these keys hold, alone or in lists."""
    lists = (value if isinstance(value, list) else [value] for key, value in values.items() if key in keys)
    return [word for words in lists for word in words if isinstance(word, str) and word]


def definitions_in(values: Mapping[str, Any]) -> list[Any]:
    """The classes and functions that these settings name. They must be the user's own words."""
    denoisers = [f"{ARGS}.{option}" for option in network_options(values[NAME])]
    masks = [word for word in _words(values, MASK_KEYS) if not is_mask_file(word)]
    others = _words(values, [key for key in (*keys_with(Role.CODE), *denoisers) if key not in MASK_KEYS])
    registered = [MASKS.get(word) for word in masks if canonical(word) in MASKS] + [MODELS.get(values[NAME])]
    return registered + [imported(word, "code") for word in masks + others if is_import_path(word)]


def _files_in(values: Mapping[str, Any]) -> list[Path]:
    """Those of stored masks, and any that an option of the model names."""
    options = _words(values, [key for key in values if key.startswith(ARGS)])
    masks = [path for word in _words(values, MASK_KEYS) if is_mask_file(word) for path in banks.files_of(word)]
    return masks + [Path(word) for word in options if os.path.isfile(word)]


def _content_of(volume: Volume, cfg: Config) -> str:
    """Of its samples as they are mended, its maps and its labels."""
    origin = [contents.of_file(path) for path in volume.origin.files] if volume.path else cfg.SIMULATED.KIND
    mends = [] if volume.origin.mends == Mends() else [volume.origin.mends]
    return digest(volume.name, volume.shape, origin, volume.origin.labels_stamp, *mends)[:16]


def _names_of(dataset: Dataset) -> int:
    return derive_seed(*(f"{volume.name}:{volume.slices}" for volume in dataset.volumes))


def other_inputs_of_training(cfg: Config) -> dict[str, str]:
    """All but the data. Starting weights that have been deleted since count as unchanged."""
    values = roles.training_settings(cfg)
    definitions = definitions_in(values)
    start = ""
    with suppress(ReconError):
        path = cfg.TRAIN.CHECKPOINT_FILE_PATH
        start = (path if canonical(path) in MODELS else contents.of_file(storage.local(path))) if path else "none"
    return {
        "your code": code.of_users(definitions),
        "the starting weights": start,
        "the files of the masks or the model": digest([contents.of_file(path) for path in _files_in(values)]),
    }


def inputs_of_training(cfg: Config, train_set: Dataset, val_sets: Sequence[EvaluationSet]) -> RunInputs:
    def contents_of(dataset: Dataset) -> list[str]:
        return shared_map(lambda volume: _content_of(volume, cfg), dataset.volumes, "hashing")

    datasets = [subset.dataset for subset in val_sets]
    maskings = [each.masking and (each.masking.type, each.masking.pairs, each.masking.per_frame) for each in datasets]
    sets = [(_names_of(each), each.crop, masks) for each, masks in zip(datasets, maskings, strict=True)]
    mask_files = _files_in({"VAL.MASK.TYPE": cfg.VAL.MASK.TYPE or cfg.MASK.TYPE})
    return RunInputs(
        train_names=_names_of(train_set),
        train_stamps=contents_of(train_set),
        val_names=derive_seed(repr(sets), cfg.VAL.BEST_METRIC, cfg.VAL.BEST_DIRECTION),
        val_stamp=digest(list(map(contents_of, datasets)), list(map(contents.of_file, mask_files))),
        others=unless_stopped(lambda: other_inputs_of_training(cfg)),
    )


def stamp_of_test(cfg: Config, model: nn.Module) -> str:
    """What all volumes share: the settings, the weights and the code."""
    values = roles.testing_settings(cfg)
    settings = roles.testing_settings(cfg.to_dict())
    options = {key: value for key, value in settings.items() if not key.startswith(STAMPED_BY_VOLUME)}
    files = _files_in({key: value for key, value in values.items() if key not in MASK_KEYS})
    return stamp(options, files, model, definitions_in(values))


def stamp_of_volume(subset: EvaluationSet, volume: Volume) -> str:
    """Its files, its labels and regions, its person, and the very mask that it gets."""
    dataset = subset.dataset
    origin = volume.origin
    masks = []
    if dataset.masking:
        with about(volume.path or volume.name):
            encoding, *drawn = dataset.masking.acquisition(volume, evaluation_seed(volume.name), volume.plane)
        drawn += [x.numpy() for x in vars(encoding).values() if isinstance(x, Tensor)]
        masks = [hashlib.sha256(mask.tobytes()).hexdigest() for mask in drawn]
    options = {"name": volume.name, "shape": volume.shape, "labels": origin.labels_stamp, "person": origin.person}
    return stamp(
        {**options, "crop": dataset.crop, "masks": masks}, [*volume.origin.files, *subset.regions.files_of(volume)]
    )


def stamp_of_setting(cfg: Config, source: Checkpoint | None) -> str:
    """What the runs of one experiment share if they differ in their seed alone: how each was trained and tested."""

    def but_the_seed(settings: Mapping[str, Any]) -> list[tuple[str, Any]]:
        return sorted(item for item in settings.items() if item[0] != "RNG_SEED")

    tested = but_the_seed(roles.testing_settings(cfg.to_dict()))
    if source is None:
        return digest(tested)
    if "RNG_SEED" not in source.config:  # Nothing tells how these weights were trained.
        return digest(tested, contents.of_weights(source.weights))
    defaults = KEYS | flatten({ARGS: default_options(cfg.MODEL.MODEL_NAME)})  # The checkpoint may predate a key.
    trained = roles.training_settings(defaults | flatten(source.config))
    return digest(
        tested, but_the_seed(trained), source.inputs.train_names, source.inputs.val_names, source.content.get("changes")
    )


def stamp_of_inputs(source: Checkpoint | None) -> str:
    """Of the content that it was trained and validated with. It is empty where that is not known."""
    inputs = source.inputs if source else RunInputs()
    return digest(inputs.train_stamps, inputs.val_stamp, sorted(inputs.others.items())) if inputs.train_stamps else ""


def stamp_of_run(cfg: Config) -> str:
    """Of all that a whole run depends on, without opening its data. It does not depend on where the run lies."""
    values = {key: value for key, value in flatten(cfg).items() if key != "OUTPUT_DIR"}
    options = read_options_of(cfg)
    files = _files_in(values)
    names: list[object] = []
    for split in ("TRAIN", "TRAIN_SUPERVISED", "VAL", "TEST"):
        for source in (source for source in cfg.DATA[split] if not are_simulated([source])):
            with suppress(ReconError):  # The run itself says what is wrong with a source.
                scans = sources.files_of(cfg, split, source)
                names += [split, people.Rule.of_source(source), *scans]
                files += [path for scan in scans.values() for path in opening.files_read_for(scan, options)]
    for word in _words(
        values, ["DATA.MAPS", "TEST.REGIONS", *(key for key in keys_with(Role.INPUT) if not key.startswith("DATA."))]
    ):
        with suppress(ReconError):
            files += _files_named_by(word)
    return stamp({**values, "files": names}, files, definitions=definitions_in(values))


def _files_named_by(word: str) -> list[Path]:
    """A file, a folder, or a source of label volumes."""
    if storage.is_remote(word) and storage.is_folder(word):
        return [storage.local(f"{word.rstrip('/')}/{name}") for name in storage.listing(word)]
    is_list = glob.has_magic(word) or word.lower().endswith((".txt", ".lst", ".list"))
    return list(find_files(word, label_volumes.SUFFIXES).values()) if is_list else [storage.local(word)]
