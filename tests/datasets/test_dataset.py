"""A data set can go to a loader worker."""

import multiprocessing

import helpers
import pytest
from helpers import RIM, records, scores


@pytest.mark.cpu
@pytest.mark.slow
def test_every_kind_of_data_set_can_go_to_a_spawned_worker(run, tmp_path, monkeypatch):
    path = helpers.write(tmp_path / "a.h5", kspace=helpers.kspace(3), maps=helpers.noise(3, 3, 24, 32))
    words = [*RIM, "SOLVER.MAX_STEPS=1", "VAL.CENTRAL_SLICES=1", "DATA.MAPS=file", "DATA.VAL", path]
    monkeypatch.setattr(multiprocessing, "Process", multiprocessing.get_context("spawn").Process)
    spawned, here = run(*words, "DATA_LOADER.NUM_WORKERS=1"), run(*words, out="here")
    assert records(spawned, "val") == records(here, "val")
    assert scores(spawned) == scores(here)
