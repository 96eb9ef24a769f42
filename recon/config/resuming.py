"""Whether a run may go on under another config, and what the user is told about that."""

from recon.checkpoint import Checkpoint
from recon.config.node import ARGS, KEYS, TIED_TO_WEIGHTS, Config, default_options, flatten
from recon.errors import ReconError, listed
from recon.runtime.logs import git_hash, logger

# With any of these changed, the saved weights, optimiser state or data position would mean something else.
FIXED_FOR_A_RUN = (*TIED_TO_WEIGHTS, "RNG_SEED", "TRAIN.BATCH_SIZE", "TRAIN.FREEZE", "SOLVER.OPTIMIZING_METHOD")
ONLY_FOR_TRAINING = ("SOLVER.", "LOSS.", "SSDU.", "AUG.", "MULTIGRID.", "BN.", "VAL.", "DATA.TRAIN_", "DATA.VAL")
START_AFRESH = "restore it, or start a new run in another OUTPUT_DIR with TRAIN.CHECKPOINT_FILE_PATH for the weights"


def _changes_since(saved: Checkpoint, cfg: Config) -> dict[str, str]:
    """A line for each key that has changed. A key or an option that the checkpoint lacks had its default."""
    defaults = KEYS | flatten({ARGS: default_options(cfg.MODEL.MODEL_NAME)})
    before = defaults | flatten(saved.config)
    now = flatten(cfg)
    changed = [key for key in before | now if before.get(key) != now.get(key)]
    return {key: f"{key} {before.get(key)} -> {now.get(key)}" for key in changed}


def check_config(cfg: Config, saved: Checkpoint) -> None:
    changes = _changes_since(saved, cfg)
    if refused := [change for key, change in changes.items() if key.startswith(FIXED_FOR_A_RUN)]:
        raise ReconError(f"{saved.origin}: cannot resume with a changed {'; '.join(refused)}; {START_AFRESH}")


def check_data(saved: Checkpoint, fingerprint: int) -> None:
    if saved.content["train_data"] != fingerprint:
        raise ReconError(f"{saved.origin}: cannot resume, for DATA.TRAIN now holds other volumes; {START_AFRESH}")


def report_changes(cfg: Config, saved: Checkpoint) -> None:
    logger.info("Resuming from %s", saved.origin)
    changes = _changes_since(saved, cfg)
    if changes:
        logger.info(listed("The config has changed since the checkpoint:", changes.values()))
    if "PRECISION" in changes:
        logger.warning("the precision has changed, so the run will not equal an unbroken one")
    if saved.content["git_hash"] != git_hash():
        logger.warning("the code has changed from git %s to %s", saved.content["git_hash"], git_hash())


def report_finished(cfg: Config, saved: Checkpoint) -> None:
    logger.info(
        "Training has already finished, at step %d. To go on, raise SOLVER.%s; for a new run, use another OUTPUT_DIR.",
        saved.content["step"],
        "MAX_STEPS" if cfg.SOLVER.MAX_STEPS else "MAX_EPOCH",
    )
    if unused := [change for key, change in _changes_since(saved, cfg).items() if key.startswith(ONLY_FOR_TRAINING)]:
        logger.warning(listed("training has already finished, so these changes have no effect:", unused))
