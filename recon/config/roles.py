"""What each key has a say in. A key has a say unless it starts with an entry of one of these lists."""

from collections.abc import Mapping
from typing import Any

from recon.config.node import flatten

# These change how the work is done, and no result.
OF_THE_JOB = (
    *("OUTPUT_DIR", "DEVICE", "DEBUG", "LOG_", "PROFILE_STEPS", "PATH_HANDLERS", "TENSORBOARD.", "WANDB."),
    *("DIST_BACKEND", "DDP.", "CUDNN.", "DATA_LOADER.", "TEST.ENABLE", "TEST.BATCH_SIZE", "TEST.MAX_VOLUMES"),
    *("MODEL.COMPILE", "MODEL.LOW_MEMORY", "MODEL.FP16_ALLREDUCE", "SIMULATED.VOLUMES", "DATA.SKIP_BAD_FILES"),
    *("DATA.STRICT", "DATA.ALLOW_OVERLAP", "DATA.PERSON_PATTERN", "TRAIN.ENABLE", "TRAIN.AUTO_RESUME"),
    *("TRAIN.MICRO_BATCH_SIZE", "TRAIN.CHECKPOINT_PERIOD", "TRAIN.CHECKPOINT_MINUTES", "TRAIN.CHECKPOINT_KEEP"),
    *("VAL.IMAGES", "VAL.LOSS", "VAL.BEFORE_TRAINING"),
)
OF_TRAINING = ("TRAIN.", "VAL.", "SOLVER.", "LOSS.", "SSDU.", "AUG.", "MULTIGRID.", "BN.", "DATA.TRAIN", "DATA.VAL")
OF_THE_TEST = ("TEST.", "DATA.TEST", "DATA.ENSEMBLE_METHOD", "TF32")
# These name data or weights. The content counts, wherever it lies.
NAME_INPUTS = (
    *("DATA.TRAIN", "DATA.TRAIN_SUPERVISED", "DATA.VAL", "DATA.TEST", "DATA.SEQ", "DATA.TRAJECTORY"),
    *("LABELS.SEGMENTATION", "LABELS.CLASSIFICATION", "TRAIN.CHECKPOINT_FILE_PATH", "TEST.CHECKPOINT_FILE_PATH"),
)


def affects_training(key: str) -> bool:
    return key not in NAME_INPUTS and not key.startswith((*OF_THE_JOB, *OF_THE_TEST, "SIMULATED."))


def training_settings(config: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in flatten(config).items() if affects_training(key)}


def testing_settings(config: Mapping[str, Any]) -> dict[str, Any]:
    values = flatten(config).items()
    return {key: x for key, x in values if key not in NAME_INPUTS and not key.startswith(OF_THE_JOB + OF_TRAINING)}
