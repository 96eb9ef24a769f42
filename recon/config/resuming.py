"""Whether a run may go on under another config, and what the user is told about that."""

from collections.abc import Sequence
from dataclasses import replace

from recon.checkpoint import Checkpoint
from recon.config.node import ARGS, KEYS, Config, default_options, flatten, keeps_acquired
from recon.config.roles import affects_training
from recon.defaults import has_role
from recon.errors import ReconError, listed, summarise
from recon.options import Role
from recon.provenance.run_inputs import History, RunInputs
from recon.runtime.logs import git_hash, logger

START_AFRESH = "restore it, or start a new run in another OUTPUT_DIR with TRAIN.CHECKPOINT_FILE_PATH for the weights"


def _changes_since(saved: Checkpoint, cfg: Config) -> dict[str, str]:
    """A line for each key that has changed. A key or an option that the checkpoint lacks had its default."""
    defaults = KEYS | flatten({ARGS: default_options(cfg.MODEL.MODEL_NAME)})
    before = defaults | flatten(saved.config)
    before["MODEL.KEEP_ACQUIRED"] = keeps_acquired(before)
    now = flatten(cfg)
    changed = [key for key in before | now if before.get(key) != now.get(key)]
    return {key: f"{key} {before.get(key)} -> {now.get(key)}" for key in changed}


def check_config(cfg: Config, saved: Checkpoint) -> None:
    changes = _changes_since(saved, cfg)
    if refused := [change for key, change in changes.items() if has_role(key, Role.FIXED)]:
        raise ReconError(f"{saved.origin}: cannot resume with a changed {'; '.join(refused)}; {START_AFRESH}")


def check_data(saved: Checkpoint, now: RunInputs, names: Sequence[str]) -> None:
    """`names` are those of the training volumes."""
    before = saved.inputs
    if before.train_names != now.train_names:
        raise ReconError(f"{saved.origin}: cannot resume, for DATA.TRAIN now holds other volumes; {START_AFRESH}")
    stamps = zip(names, before.train_stamps or now.train_stamps, now.train_stamps, strict=True)
    if changed := [name for name, earlier, stamp in stamps if earlier != stamp]:
        raise ReconError(
            f"{saved.origin}: cannot resume, for the data, maps or labels of {summarise(changed)} in DATA.TRAIN "
            f"have changed; {START_AFRESH}"
        )


def training_changes(cfg: Config, saved: Checkpoint, now: RunInputs) -> list[str]:
    """What would have made training end elsewhere."""
    of_keys = [change for key, change in _changes_since(saved, cfg).items() if affects_training(key)]
    return of_keys + now.others_changed_since(saved.inputs)


def report_changes(cfg: Config, saved: Checkpoint, now: RunInputs) -> None:
    logger.info("Resuming from %s", saved.origin)
    changes = _changes_since(saved, cfg)
    if lines := [*changes.values(), *now.others_changed_since(saved.inputs)]:
        logger.info(listed("The config has changed since the checkpoint:", lines))
    if "PRECISION" in changes:
        logger.warning("the precision has changed, so the run will not equal an unbroken one")
    if saved.content["git_hash"] != git_hash():
        logger.warning("the code has changed from git %s to %s", saved.content["git_hash"], git_hash())


def check_finished(cfg: Config, saved: Checkpoint, now: RunInputs) -> None:
    """Its weights must not pass for those of another config."""
    length = "MAX_STEPS" if cfg.SOLVER.MAX_STEPS else "MAX_EPOCH"
    changes = training_changes(cfg, saved, now)
    if cfg.DATA.VAL and not now.validates_as(saved.inputs):
        changes.append("the validation data, masks or labels")
    if changes:
        raise ReconError(
            f"{saved.origin}: training has already finished, without these changes: {'; '.join(changes)}. "
            f"Train with them in another OUTPUT_DIR, raise SOLVER.{length} to go on with them from here, "
            "or set TRAIN.ENABLE False to test the weights as they are"
        )
    logger.info(
        "Training has already finished, at step %d. To go on, raise SOLVER.%s; for a new run, use another OUTPUT_DIR.",
        saved.content["step"],
        length,
    )


def continued(history: History, cfg: Config, saved: Checkpoint) -> History:
    """A run that was changed on its way is no repeat of one that had its last config all along."""
    changes = [f"step {saved.content['step']}: {change}" for change in training_changes(cfg, saved, history.inputs)]
    return replace(
        history, changes=[*saved.content["changes"], *changes], began_unchecked=saved.content["began_unchecked"]
    )
