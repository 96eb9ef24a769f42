"""A test, `recon reconstruct` and Python put the same things around a model, and a checkpoint carries them."""

import shutil

import helpers
import numpy as np
import pytest
import torch
from helpers import RIM, TINY, kspace, line_mask, noise, reconstruction, relative_error, write, write_scan
from raw_files import lines_of, write_twix
from release_runs import write_raw_scan

import recon
from recon import cli

ONE_STEP = [*RIM, "SOLVER.MAX_STEPS=1", "DATA.VAL=[]"]
LAST = "checkpoints/checkpoint_epoch_00001.pyth"


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A folder with a plain run, and one on data that was whitened, compressed and given maps. Tests only read it."""
    folder = tmp_path_factory.mktemp("trained")
    noise_scan = [(1e-6 * noise(4, 32, seed=seed), {"flag": "NOISE_MEASUREMENT"}) for seed in range(4)]
    write_twix(folder / "full.dat", noise_scan + lines_of(kspace(1, 4, 32, 28, seed=5)[0]), (32, 28, 1), (16, 28, 1))
    for scan in (folder / "full.dat", write_raw_scan(folder / "scan.dat")):
        cli.main(["prepare", "rewrite", str(scan), str(folder), "--whiten", "--compress", "3", "--espirit", "1"])
    common = [*TINY, *ONE_STEP, "TEST.ENABLE=False"]
    cli.main([*common, f"OUTPUT_DIR={folder}/plain"])
    cli.main([*common, f"OUTPUT_DIR={folder}/prepared", f"DATA.TRAIN={folder}/full.h5", "DATA.MAPS=file"])
    return folder


def only_test(checkpoint, path):
    return ["TRAIN.ENABLE=False", "TEST.CHECKPOINT_FILE_PATH", checkpoint, "DATA.TEST", path]


@pytest.mark.matrix
@pytest.mark.parametrize(
    ("keys", "flags", "options"),
    [
        ("INPUT.WHITEN=True", "--whiten", {"whiten": True}),
        ("INPUT.COMPRESS=2", "--compress 2", {"compress": 2}),
        (
            "INPUT.COMPRESS=2 INPUT.COMPRESSION=geometric",
            "--compress 2 --compression geometric",
            {"compress": 2, "compression": "geometric"},
        ),
        ("INPUT.ESPIRIT_SETS=1", "--espirit 1", {"espirit": 1}),
        ("PRECISION=bf16", "--precision bf16", {"precision": "bf16"}),
        ("TEST.AUGMENT_TEST=True", "--augment", {"augment": True}),
        ("TEST.ADAPT_STEPS=2", "--adapt-steps 2", {"adapt_steps": 2}),
    ],
)
def test_each_option_works_alike_in_all_three(trained, run, image_of, device, keys, flags, options):
    checkpoint, path = trained / "plain" / LAST, trained / "scan.dat"
    model = recon.load_model(checkpoint).to(device)
    expected = recon.reconstruct(recon.read(path), model, **options)
    assert relative_error(expected, recon.reconstruct(recon.read(path), model)) > 1e-4
    assert relative_error(image_of(path, "-m", checkpoint, *flags.split()), expected) < 1e-5
    assert relative_error(reconstruction(run(*only_test(checkpoint, path), *keys.split()), "scan.h5"), expected) < 1e-5


def test_what_prepare_did_travels_with_the_checkpoint(trained, run, tool, image_of):
    checkpoint = trained / "prepared" / LAST
    expected = reconstruction(run(*only_test(checkpoint, trained / "scan.h5"), "DATA.MAPS=file"), "scan.h5")
    for path in (trained / "scan.h5", trained / "scan.dat"):
        tested = reconstruction(run(*only_test(checkpoint, path), out=path.suffix[1:]), "scan.h5")
        from_python = recon.reconstruct(recon.read(path), recon.load_model(checkpoint))
        for image in (tested, image_of(path, "-m", checkpoint), from_python):
            assert relative_error(image, expected) < 1e-3
        assert "warning" not in tool("reconstruct", path, "-m", checkpoint, "--overwrite")
    for flags in (["--no-whiten"], ["--compress", 0], ["--maps", "calibration", "--espirit", 0]):
        assert relative_error(image_of(trained / "scan.dat", "-m", checkpoint, *flags), expected) > 0.01


def test_preparing_again_keeps_the_record(trained, tool, image_of):
    tool("prepare", "rewrite", trained / "scan.h5", "again")
    assert "warning" not in tool("reconstruct", "again/scan.h5", "-m", trained / "prepared" / LAST)


def test_a_scan_that_lacks_what_the_checkpoint_had_gets_a_warning(trained, run, tool, tmp_path):
    path = write(tmp_path / "a.h5", kspace=kspace() * line_mask(32))
    assert "no noise scan" in tool("reconstruct", path, "-m", trained / "prepared" / LAST)
    assert "no noise scan" in tool("reconstruct", path, "--whiten", "--overwrite", fails=True)

    write(tmp_path / "maps/full.h5", maps=noise(2, 3, 24, 32))
    words = ["DATA.TRAIN", write_scan(tmp_path / "full.h5"), "DATA.MAPS", tmp_path / "maps", "TEST.ENABLE=False"]
    checkpoint = run(*ONE_STEP, *words) / LAST
    assert "trained on stored ones" in tool("reconstruct", path, "-m", checkpoint, "--overwrite")
    assert "trained on stored ones" in (run(*only_test(checkpoint, path), out="b") / "stdout.log").read_text()
    shutil.copy(tmp_path / "maps/full.h5", tmp_path / "maps/a.h5")
    said = tool("reconstruct", path, "-m", checkpoint, "--overwrite", "--maps", "maps")
    assert "stored maps" in said
    assert "warning" not in said


def test_a_checkpoint_of_the_first_release_hands_on_its_maps_alone(trained, tmp_path, tool, image_of):
    content = helpers.stored(trained / "prepared")
    del content["pipeline"], content["device"]
    torch.save(content, tmp_path / "old.pyth")
    expected = image_of(trained / "scan.h5", "-m", trained / "prepared" / LAST)
    content["cfg"]["PRECISION"], content["cfg"]["TEST"]["AUGMENT_TEST"] = "bf16", True
    torch.save(content, tmp_path / "old.pyth")
    assert np.array_equal(image_of(trained / "scan.h5", "-m", "old.pyth"), expected)
    assert "trained on stored ones" in tool("reconstruct", trained / "scan.dat", "-m", "old.pyth")


@pytest.mark.parametrize("name", ["cg_sense", "pretrained"])
def test_stored_maps_reach_the_command(trained, tool, image_of, tmp_path, name):
    data, maps, model = kspace() * line_mask(32), noise(2, 3, 24, 32), recon.load_model(name)
    path = write(tmp_path / "a.h5", kspace=data, maps=maps)
    assert relative_error(image_of(path, "-m", name), recon.reconstruct(data, model, maps=maps)) < 1e-4
    assert relative_error(image_of(path, "-m", name, "--maps", "calibration"), recon.reconstruct(data, model)) < 1e-4
    assert "stored maps" not in tool("reconstruct", path, "-m", trained / "plain" / LAST)
    assert "do not fit" in tool("reconstruct", write(tmp_path / "b.h5", kspace=data, maps=maps[:, :2]), "-m", name)


def test_precision_and_views_travel_to_where_there_is_no_config(run, image_of, tmp_path):
    path = write(tmp_path / "a.h5", kspace=kspace() * line_mask(32))
    words = ["PRECISION=bf16", "TEST.AUGMENT_TEST=True", "TEST.NUM_SPATIAL_CROPS=2", "TEST.OVERLAP_ROWS=2"]
    out = run(*ONE_STEP, *words, "DATA.TEST", path)
    assert relative_error(image_of(path, "-m", out / LAST), reconstruction(out, "a.h5")) < 1e-6
    plain = reconstruction(run(*only_test(out / LAST, path), out="plain"), "a.h5")
    assert relative_error(plain, reconstruction(out, "a.h5")) > 1e-3
    one_view = ["--no-augment", "--strips", 1]
    assert relative_error(image_of(path, "-m", out / LAST, *one_view, "--precision", "fp32"), plain) < 1e-6

    torch.save({**helpers.stored(out), "device": "another kind"}, tmp_path / "elsewhere.pyth")
    assert relative_error(image_of(path, "-m", "elsewhere.pyth", *one_view), plain) < 1e-6
    points = recon.masks.draw("poisson", (24, 32), 2, 0.2)  # Such a mask allows no strips.
    assert np.isfinite(recon.reconstruct(kspace(), recon.load_model(out / LAST), points)).all()


@pytest.mark.parametrize("method", ["svd", "geometric"])
def test_compression_in_a_run_sees_no_unacquired_sample_and_spares_the_baseline(run, tmp_path, method):
    data, mask = kspace(coils=4), recon.masks.draw("random", (24, 32), 4, seed="a.h5")
    words = [*ONE_STEP, "INPUT.COMPRESS=2", f"INPUT.COMPRESSION={method}", "LOSS.NAMES=l1,kspace_l1", "AUG.ENABLE=True"]
    out = run(*words, "AUG.NOISE=0.1", "SIMULATED.COILS=4", "DATA.TEST", write_scan(tmp_path / "x/a.h5", data))
    changed = write_scan(tmp_path / "y/a.h5", np.where(mask, data, 1e-3 * noise(*data.shape)))
    assert (
        relative_error(
            reconstruction(run(*only_test(out / LAST, changed), out="y"), "a.h5"), reconstruction(out, "a.h5")
        )
        < 1e-6
    )
    baseline = helpers.reference_scores(helpers.rss(data * mask), helpers.rss(data))
    assert helpers.scores(out)["zero_filled"]["mean"] == pytest.approx(baseline, rel=1e-4)


def test_pretrained_is_a_checkpoint_like_any_other(run, tmp_path):
    words = ["MASK.CENTER_FRACTIONS=0.2", "SIMULATED.VOLUMES=1,1,1", "DATA.VAL=[]"]
    by_name = helpers.scores(run(*words, "TRAIN.ENABLE=False", "MODEL.MODEL_NAME=pretrained"))
    assert helpers.scores(run(*words, "TRAIN.ENABLE=False", "TEST.CHECKPOINT_FILE_PATH=pretrained", out="b")) == by_name
    words += ["MODEL.MODEL_NAME=espirit_net_2", "TRAIN.CHECKPOINT_FILE_PATH=pretrained", "SOLVER.BASE_LR=0"]
    del by_name["error"]  # No validation has calibrated that of the new run.
    assert helpers.scores(run(*words, "SOLVER.MAX_STEPS=1", out="c")) == by_name
    assert recon.load_model("pretrained", cg_steps=2).cg_steps == 2


def test_a_checkpoint_names_no_code_and_no_path_through_its_pipeline(trained, tmp_path):
    content = helpers.stored(trained / "plain")
    content["pipeline"] |= {"DATA.MAPS": "/elsewhere", "MASK.TYPE": "nowhere.mask", "MODEL.MODEL_NAME": "nowhere.Net"}
    torch.save(content, tmp_path / "a.pyth")
    assert recon.reconstruct(kspace(), recon.load_model(tmp_path / "a.pyth")).shape == (2, 24, 32)


def test_what_a_model_needs_passes_through_the_views():
    seen = set()

    class Model(torch.nn.Module):
        needs = recon.models.Needs(input="calibration", adjacent=3)

        def forward(self, y):
            seen.add((y.kspace.shape[2], y.neighbours, y.maps is None))
            return recon.Estimate((y.coil_images,))

    for options in ({}, {"augment": True, "strips": 2}):
        assert relative_error(recon.reconstruct(kspace(), Model(), **options), helpers.rss(kspace())) < 1e-5
    assert seen == {(3, True, True)}


def test_needs_that_are_no_record_are_refused():
    class Model(torch.nn.Module):
        needs = "calibration"

    with pytest.raises(recon.ReconError, match="Needs"):
        recon.reconstruct(kspace(), Model())
