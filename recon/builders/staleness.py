"""Stamps of all that a test's result depends on. A saved result counts for as long as its stamp holds."""

import hashlib
import inspect
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from torch import nn

from recon.builders.sets import EvaluationSet
from recon.checkpoint import Checkpoint
from recon.config.node import Config, flatten, masking
from recon.errors import about
from recon.files import watch
from recon.masks.masking import evaluation_seed, mask_function
from recon.registry import definition_of, imported, is_import_path
from recon.runtime.digests import digest
from recon.runtime.logs import git_hash
from recon.structures import Volume
from recon.version import __version__

# Every key counts, a new one too, unless it starts with one of these.
OF_TRAINING = ("TRAIN.", "VAL.", "SOLVER.", "LOSS.", "SSDU.", "AUG.", "MULTIGRID.", "BN.", "DATA.TRAIN", "DATA.VAL")
OF_THE_JOB = (
    *("OUTPUT_DIR", "DEVICE", "DEBUG", "LOG_", "PROFILE_STEPS", "PATH_HANDLERS", "TENSORBOARD.", "WANDB."),
    *("DIST_BACKEND", "DDP.", "CUDNN.", "DATA_LOADER.", "TEST.ENABLE", "TEST.BATCH_SIZE", "TEST.MAX_VOLUMES"),
    *("MODEL.COMPILE", "MODEL.LOW_MEMORY", "MODEL.FP16_ALLREDUCE", "SIMULATED.VOLUMES", "DATA.SKIP_BAD_FILES"),
    "DATA.STRICT",
)
OF_TRAINING_JOB = tuple(key for key in OF_THE_JOB if key != "SIMULATED.VOLUMES")
# For these, the weights, the files, the masks and the names of the sets count.
STAMPED_BY_CONTENT = ("TEST.CHECKPOINT_", "DATA.TEST", "MASK.", "TEST.MASK.", "TEST.ROBUSTNESS.")


def stamp_of_test(cfg: Config, model: nn.Module) -> str:
    """What all volumes share: the settings, the weights and the code."""
    ignored = OF_TRAINING + OF_THE_JOB + STAMPED_BY_CONTENT
    settings = {key: value for key, value in flatten(cfg.to_dict()).items() if not key.startswith(ignored)}
    code = [type(module) for module in model.modules()] + [mask_function(masking(cfg, "TEST").type)]
    if cfg.DATA.READER:
        code.append(imported(cfg.DATA.READER, "reader"))
    code += [definition_of(imported(name, "metric")) for name in cfg.TEST.METRICS if is_import_path(name)]
    return digest(settings, of_weights(model.state_dict()), _of_source_files(code), __version__, git_hash())


def stamp_of_setting(cfg: Config, source: Checkpoint | None) -> str:
    """What the runs of one experiment share if they differ in their seed alone: how each was trained and tested."""

    def settings(config: Mapping[str, Any], ignored: tuple[str, ...]) -> list[tuple[str, Any]]:
        return sorted(item for item in flatten(config).items() if not item[0].startswith(("RNG_SEED", *ignored)))

    tested = settings(cfg.to_dict(), (*OF_TRAINING, *OF_THE_JOB, "TEST.CHECKPOINT_"))
    if source is None:
        return digest(tested)
    if "RNG_SEED" not in source.config:  # Nothing tells how these weights were trained.
        return digest(tested, of_weights(source.weights))
    return digest(tested, settings(source.config, (*OF_TRAINING_JOB, "TEST.", "DATA.TEST")))


def stamp_of_volume(subset: EvaluationSet, volume: Volume) -> str:
    """Its files, those of its labels, and the very mask that it gets."""
    dataset = subset.dataset
    masks = []
    if dataset.masking:
        with about(volume.path or volume.name):
            seed = evaluation_seed(volume.name)
            if dataset.masking.is_off_grid:
                drawn = tuple(dataset.masking.draw_trajectory(seed, volume.plane, volume.frames))
            else:
                drawn = dataset.masking.of_volume(volume, seed, volume.plane)
        masks = [hashlib.sha256(mask.tobytes()).hexdigest() for mask in drawn]
    return digest(
        volume.name, volume.shape, watch.stamps([*volume.files, *subset.regions.files_of(volume)]), dataset.crop, masks
    )


def of_weights(weights: Mapping[str, Any]) -> str:
    result = hashlib.sha256()
    for value in weights.values():
        if isinstance(value, torch.Tensor):
            result.update(value.cpu().contiguous().flatten().view(torch.uint8).numpy().data)
    return result.hexdigest()


def _of_source_files(definitions: Iterable[object]) -> list[str]:
    digests = set()
    for definition in set(definitions):
        with suppress(TypeError, OSError):  # What a notebook defines has no file.
            content = Path(inspect.getfile(definition)).read_bytes()  # type: ignore[arg-type]
            digests.add(hashlib.sha256(content).hexdigest())
    return sorted(digests)
