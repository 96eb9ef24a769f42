"""OUTPUT_DIR/test: which of the results that lie there still hold, and where the others go."""

import json
import uuid
from contextlib import suppress
from functools import partial
from pathlib import Path

import yaml

from recon import checkpoint, distributed
from recon.builders import staleness
from recon.builders.sets import EvaluationSet
from recon.builders.testing import TestPlan
from recon.config import saved as saved_config
from recon.errors import summarise
from recon.files.local import write_json, write_text
from recon.job import Job, shared_map
from recon.results.saved_volumes import DETAILS, SCORES, SavedVolumes
from recon.runtime.digests import digest
from recon.runtime.logs import logger

UNFINISHED = ".test_unfinished"  # This file holds a random name for the test that is under way.
LATEST = ".test_sets"  # This one lists the sets of the last test that finished.


def saved_sets_of(plan: TestPlan, job: Job) -> list[SavedVolumes]:
    def stamps_of(subset: EvaluationSet) -> list[str]:
        return shared_map(partial(staleness.stamp_of_volume, subset), subset.dataset.volumes, "hashing")

    of_test = distributed.on_main(lambda: staleness.stamp_of_test(plan.cfg, plan.model))
    of_calibration = list(map(stamps_of, plan.calibration_sets))
    shared = digest(of_test, plan.pipeline.espirit, plan.pipeline.error_gain, of_calibration)
    return [
        SavedVolumes(
            folder=job.folder / "test" / subset.name,
            dataset=subset.dataset,
            stamps={
                volume.name: digest(shared, subset.caveats, own)
                for volume, own in zip(subset.dataset.volumes, stamps_of(subset), strict=True)
            },
            config=_config_text(plan),
            expected={"skipped": subset.skipped, **plan.about_model},
            caveats=subset.caveats,
            send=job.mirror.send,
            asked=plan.asked_images,
        )
        for subset in plan.sets
    ]


def _config_text(plan: TestPlan) -> str:
    """It has the solver that the run's weights were trained with, whatever the test was given."""
    config = plan.cfg.to_dict()
    if plan.run:
        config["SOLVER"] |= plan.run.config["SOLVER"]
        config["SSDU"]["ENABLE"] = plan.run.config["SSDU"]["ENABLE"]
    return yaml.safe_dump(config, sort_keys=False, allow_unicode=True)


def begin_test(plan: TestPlan, job: Job, sets: list[SavedVolumes]) -> str:
    """Makes way for the results, and saves the config. Returns the name that a kept volume must bear."""
    folders = [saved.folder for saved in sets if saved.holds_another_test()]
    folders += [
        path.parent for path in sorted(job.folder.glob(f"test/*/{DETAILS}")) if _is_of_other_weights(path, plan)
    ]
    if others := [f"test/{folder.name}" for folder in dict.fromkeys(folders)]:
        aside = job.mirror.set_aside(others, "earlier_test")
        logger.warning(
            "%s held a test with other weights, settings, data or code; those results are now in %s",
            summarise(others),
            aside,
        )
    for saved in sets:
        if not saved.stored():
            saved.withdraw_scores()
    has_trained = checkpoint.folder_of(job.folder).exists()
    names = saved_config.OF_THE_TEST if has_trained else saved_config.OF_THE_RUN
    saved_config.write(job.folder, names, _config_text(plan))

    marker = job.folder / UNFINISHED
    if not marker.exists():
        write_text(marker, uuid.uuid4().hex)
    return marker.read_text(encoding="utf-8")


def _is_of_other_weights(details: Path, plan: TestPlan) -> bool:
    with suppress(OSError, ValueError, KeyError, TypeError):
        content = json.loads(details.read_bytes())
        return any(content[name] != plan.about_model[name] for name in ("model", "weights"))
    return False


def end_test(job: Job, sets: list[SavedVolumes]) -> None:
    write_json(job.folder / LATEST, [saved.folder.name for saved in sets])
    (job.folder / UNFINISHED).unlink()


def _latest_sets(folder: Path) -> list[str]:
    return json.loads((folder / LATEST).read_bytes())


def has_its_scores(folder: Path) -> bool:
    """Whether a run's folder holds the sets of its last test, and no others."""
    return {path.parent.name for path in folder.glob(f"test/*/{SCORES}")} == set(_latest_sets(folder))


def sets_of_earlier_tests(folder: Path) -> list[str]:
    """Those in a run's folder that its last test did not have, as paths below that folder."""
    names = {path.name for path in folder.glob("test/*") if path.is_dir()} - set(_latest_sets(folder))
    return [f"test/{name}" for name in sorted(names)]
