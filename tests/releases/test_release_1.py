"""What the first release offered still works, and gives the results that it gave."""

import inspect
import json
import operator
import re
import shutil

import helpers
import numpy as np
import pytest
import release_runs
import torch
import yaml
from helpers import FIXTURES, ROOT, kspace, line_mask, records, relative_error
from internals import head
from release_runs import COMMANDS, RUNS, STORED

import recon
from recon import cli
from recon.config.node import flatten, resolve, resolve_model
from recon.provenance import contents

INTERFACE = json.loads((STORED / "interface.json").read_text())

# These recipes did not sample as their challenges do.
CORRECTED = {
    "calgary": {"MASK.TYPE": "calgary", "MASK.CENTER_FRACTIONS": [34]},
    "cmrxrecon": {"MASK.TYPE": "cmrxrecon_uniform", "MASK.CENTER_FRACTIONS": [24]},
}
# DIRECT's recipes took its batch for the global one, and lacked the flips of its vSHARP.
BY_THE_BATCH_OF_A_GPU = ("TRAIN.BATCH_SIZE", "SOLVER.WARMUP_STEPS", "SOLVER.STEP_SIZE", "SOLVER.MAX_STEPS", "AUG.")

# The release itself moves by up to 1e-5 under other vector instructions, or when its input is changed by rounding.
TOLERANCE = 2e-4
# In the U-Nets of these runs, rounding can carry a pixel across the kink of an activation. The release's own results
# then jump by up to 3e-3. Their first loss comes before any step, and keeps the tighter tolerance.
KINKED_TOLERANCE = 1e-2
KINKED = """unet varnet vsharp lpdnet kikinet joint_icnet iter_dual_net var_split_net conj_grad_net multi_domain_net
    learned_maps reconstruct_adapted"""


def assert_as_stored(name, result):
    with np.load(STORED / f"{name}.npz") as stored:
        errors = {key: relative_error(result[key], stored[key]) for key in stored}
        if "loss" in stored:
            assert result["loss"][0] == pytest.approx(stored["loss"][0], rel=TOLERANCE)
    assert result.keys() == errors.keys()
    assert max(errors.values()) < (KINKED_TOLERANCE if name in KINKED.split() else TOLERANCE), errors


def settings(*words, file=None):
    cfg = recon.get_cfg()
    if file:
        cfg.merge_from_file(file)
    cfg.merge_from_list(words)
    return flatten(resolve_model(resolve(cfg)).to_dict())


@pytest.mark.matrix
@pytest.mark.parametrize("name", RUNS)
def test_curves_and_images(tmp_path, device, name):
    """The same run also shows that a model's checkpoint gives the tested image with no config."""
    if name in ("vsharp", "var_split_net") and torch.__version__ < "2.13":
        pytest.skip("this torch draws other starting weights from a truncated normal distribution")
    words = [f"DEVICE={device.type}", f"LOG_MODEL_INFO={name in helpers.SMALL}"]
    words += ["MODEL.ARGS.focus=0"] if name == "grappa" else []  # The release's one kernel leaves fold-over.
    words += ["MODEL.MODEL_NAME=pretrained_v1"] if "MODEL.MODEL_NAME=pretrained" in RUNS[name] else []
    result = release_runs.run(name, tmp_path, *words)
    if name == "fine_tuning_on_strips":  # Starting weights are now validated too.
        result["validation"] = result["validation"][1:]
    assert_as_stored(name, result)
    if name in helpers.SMALL:
        mask = recon.masks.draw("random", (24, 24), 2.5, 0.25, seed="test_0000.h5")
        image = recon.reconstruct(
            head(24, 3, "test"), recon.load_model(tmp_path / "checkpoints/best.pyth").to(device), mask
        )
        assert relative_error(image, result["image"]) < 1e-5
        assert "GFLOPs" in (tmp_path / "stdout.log").read_text()


@pytest.mark.parametrize("name", COMMANDS)
def test_images_of_the_command(tmp_path, device, name):
    model = [] if "-m" in COMMANDS[name].split() else ["-m", "pretrained_v1"]
    assert_as_stored(name, release_runs.command(name, tmp_path, "--device", device.type, *model))


@pytest.mark.parametrize("name", INTERFACE["exports"])
def test_exports_keep_their_arguments(name):
    export, arguments = operator.attrgetter(name)(recon), INTERFACE["exports"][name]
    assert name.partition(".")[0] in recon.__all__
    if arguments is not None:
        assert list(inspect.signature(export).parameters)[: len(arguments)] == arguments


@pytest.mark.parametrize("command", INTERFACE["flags"])
def test_flags(capsys, command):
    with pytest.raises(SystemExit):
        cli.main([*command.split(), "--help"])
    assert set(re.findall(r"--?[a-z][a-z-]*", capsys.readouterr().out)) >= set(INTERFACE["flags"][command])


def test_keys_keep_their_defaults_and_choices():
    assert settings().items() >= INTERFACE["keys"].items()
    for key, names in INTERFACE["names"].items():
        assert all(name in settings(key, name)[key] for name in names)
    for name, options in INTERFACE["models"].items():
        found = settings("MODEL.MODEL_NAME", name)
        assert {option: found[f"MODEL.ARGS.{option}"] for option in options} == options


def lineage_of(name):
    bases = yaml.safe_load((ROOT / "configs" / name).read_text()).get("_BASE_", [])
    return [name, *(each for base in np.ravel(bases) for each in lineage_of(base))]


@pytest.mark.parametrize("name", INTERFACE["configs"])
def test_bundled_configs_say_what_they_said(name):
    corrected = next((changes for start, changes in CORRECTED.items() if name.startswith(start)), {})
    found, expected = settings(file=name), INTERFACE["keys"] | INTERFACE["configs"][name] | corrected
    if "direct_recipe.yaml" in lineage_of(name):
        expected = {key: value for key, value in expected.items() if not key.startswith(BY_THE_BATCH_OF_A_GPU)}
    if name == "promptmr.yaml":
        expected |= {"MODEL.ARGS.adjacent": 3, "MODEL.ARGS.attention": False}
    assert found.items() >= expected.items()


def test_a_checkpoint_opens_and_resumes(run, tmp_path):
    fixture = FIXTURES / "format_1"
    image = recon.reconstruct(kspace(1), recon.load_model(fixture / "checkpoint_epoch_00001.pyth"), line_mask(32))
    assert relative_error(image, np.load(fixture / "image.npy")) < 1e-4
    shutil.copytree(fixture, tmp_path / "out/checkpoints")
    out = run("--cfg", fixture / "config.yaml")
    assert [record["step"] for record in records(out)] == [4, 6]
    assert [record["step"] for record in records(out, "val")] == [6]


def test_a_fine_tuning_of_pretrained_opens_and_resumes(tool, tmp_path, device):
    out = shutil.copytree(FIXTURES / "fine_tuned_1", tmp_path / "fine_tuned")
    model = recon.load_model(out / "checkpoints/checkpoint_epoch_00001.pyth").to(device)
    tool("report", out)
    assert "simulated_2.5x" in (tmp_path / "report.html").read_text()
    tool("--cfg", out / "config.yaml", "SOLVER.MAX_EPOCH=3", f"DEVICE={device.type}")
    result = {
        "image": recon.reconstruct(kspace(1), model, line_mask(32)),
        "resumed_loss": [record["loss"] for record in records(out)],
        "resumed_image": helpers.reconstruction(out, "test_0000.h5"),
    }
    assert_as_stored("fine_tuned", result)


def test_the_first_pretrained_has_the_weights_of_the_release():
    digest = "1ef37c7944ac3e0d012c42f11bf71b5641e1a8a46a0fb55d27c4eed4bfe14d9f"
    assert contents.of_weights(recon.load_model("pretrained_v1").state_dict()) == digest


@pytest.mark.slow
def test_weights_of_the_first_pretrained_go_by_its_old_name_too(run, tmp_path):
    """As a checkpoint or a plain state dict, to test, to load and to start from."""
    path = FIXTURES / "fine_tuned_1/checkpoints/checkpoint_epoch_00001.pyth"
    expected = recon.reconstruct(kspace(1), recon.load_model(path), line_mask(32))
    torch.save(recon.load_model(path).state_dict(), tmp_path / "plain.pt")
    words = ["SIMULATED.VOLUMES=1,1,1", "DATA.VAL=[]", "MASK.CENTER_FRACTIONS=0.2"]
    for number, source in enumerate((path, tmp_path / "plain.pt")):
        name = "pretrained" if source == path else "pretrained_v1"  # A plain state dict does not tell what it was.
        words += [f"MODEL.MODEL_NAME={name}"]
        started = run(
            *words, "TRAIN.CHECKPOINT_FILE_PATH", source, "SOLVER.BASE_LR=0", "SOLVER.MAX_STEPS=1", out=f"{number}"
        )
        tested = run(*words, "TEST.CHECKPOINT_FILE_PATH", source, "TRAIN.ENABLE=False", out=f"tested_{number}")
        assert helpers.scores(started) == helpers.scores(tested)
        model = recon.load_model(source, model_name=name)
        assert np.array_equal(recon.reconstruct(kspace(1), model, line_mask(32)), expected)


def test_prepared_data_opens(run):
    """As a folder of maps, its stored ones are used even under a mask."""
    words = ["MODEL.MODEL_NAME=cg_sense", "TRAIN.ENABLE=False", "MASK.ACCELERATIONS=2"]
    words += ["DATA.MAPS", FIXTURES / "prepared_1"]
    out = run(*words, "DATA.TEST", FIXTURES / "prepared_1")
    assert_as_stored("prepared", {name: helpers.reconstruction(out, f"{name}.h5") for name in ("raw", "full")})
