"""Which weights a test takes."""

from recon import checkpoint
from recon.builders import overlap
from recon.builders.components import build_model
from recon.builders.sources import index_sources
from recon.builders.testing import TestSubject
from recon.checkpoint import Checkpoint
from recon.config.keywords import pipeline_of_config
from recon.config.node import Config, is_set, resolve_model
from recon.errors import ReconError
from recon.job import Job, read_on_main
from recon.models.base import needs_of
from recon.runtime.logs import logger
from recon.weights.loading import bundled_checkpoint, model_from, named_for, read_checkpoint


def subject_of_test(given: Config, job: Job) -> TestSubject:
    """The run's best checkpoint has seen its validation data. If the test has any of that, it takes the last one."""
    has_no_weights = not given.TEST.CHECKPOINT_FILE_PATH and _has_no_parameters(given)
    source = None if has_no_weights else read_on_main(lambda: _checkpoint_to_test(given, job))
    cfg, model = model_from(given, source)
    if source:
        _refuse_simulator_by_default(cfg, source)
    splits = ["TEST", "VAL"] if cfg.TEST.ERROR_COVERAGE else ["TEST"]
    indexed = index_sources(cfg, splits, pipeline_of_config(cfg), needs_of(model))
    lineage = overlap.lineage_of(source)

    folder = checkpoint.folder_of(job.folder)
    is_the_best = source and source.origin == str(folder / checkpoint.BEST) and not cfg.TEST.CHECKPOINT_FILE_PATH
    if is_the_best and overlap.has_chosen(cfg, indexed["TEST"], lineage):
        logger.info("The test data helped to choose %s, so the test takes the last checkpoint", checkpoint.BEST)
        source = read_on_main(lambda: checkpoint.last(folder))
        cfg, model = model_from(given, source)
        lineage = overlap.lineage_of(source)
    if source and source.content.get("step") == 0:
        logger.info("No epoch has beaten the starting weights in validation, so those are still the best")
    return TestSubject(cfg=cfg, model=model, source=source, lineage=lineage, indexed=indexed)


def _refuse_simulator_by_default(cfg: Config, source: Checkpoint) -> None:
    is_a_peers = cfg.TEST.CHECKPOINT_FILE_PATH and cfg.TEST.CHECKPOINT_TYPE != "recon"
    if not is_set(cfg, "DATA.TEST") and (is_a_peers or overlap.was_trained_on_files(source)):
        raise ReconError(
            f"{source.origin}: was not trained on the simulator, so name the data to test on in DATA.TEST; "
            "`DATA.TEST simulated` tests on phantoms"
        )


def _has_no_parameters(cfg: Config) -> bool:
    try:
        return not list(build_model(resolve_model(cfg)).parameters())
    except ReconError:  # The options may be meant for a checkpoint's model, and not for the one that the config names.
        return False


def _checkpoint_to_test(cfg: Config, job: Job) -> Checkpoint:
    """The given one, else the run's best, else its last, else the starting weights, else the model's bundled one."""

    def given_in(section: str) -> Checkpoint | None:
        path = cfg[section].CHECKPOINT_FILE_PATH
        with cfg.blame(f"{section}.CHECKPOINT_FILE_PATH"):
            return read_checkpoint(path, cfg[section].CHECKPOINT_TYPE) if path else None

    if given := given_in("TEST"):
        return given
    folder = checkpoint.folder_of(job.folder)
    has_no_validation = cfg.TRAIN.ENABLE and not cfg.DATA.VAL  # Any best checkpoint is then from other settings.
    found = (checkpoint.last if has_no_validation else checkpoint.best_or_last)(folder) or given_in("TRAIN")
    bundled = bundled_checkpoint(cfg.MODEL.MODEL_NAME)
    # A name with weights of its own gives way to a fine-tuning of them, but not to the run of another model.
    if bundled and (found is None or found.model_name not in ("", named_for(cfg, found).MODEL.MODEL_NAME)):
        return bundled
    if found is None:
        raise ReconError(
            f"no weights to test: {folder} holds no checkpoint; train first, or set TEST.CHECKPOINT_FILE_PATH"
        )
    return found
