import re
import subprocess
import sys

import pytest
import torch
import yaml
from helpers import ROOT, ZERO_FILLED
from hypothesis import given
from hypothesis import strategies as st

import recon
from recon import cli, defaults
from recon.config.checks import masking
from recon.config.node import flatten, resolve, resolve_model
from recon.config.parsing import read_layers
from recon.errors import ReconError
from recon.hardware import devices
from recon.models.base import MODELS
from recon.optimizer import OPTIMIZERS
from recon.stages.augment import TRANSFORMS


def load(path=None, *words):
    cfg = recon.get_cfg()
    if path:
        cfg.merge_from_file(path)
    cfg.merge_from_list(words)
    return resolve_model(resolve(cfg))


def saved(tmp_path, text, name="x.yaml"):
    (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return tmp_path / name


@pytest.mark.parametrize(
    ("key", "text", "value"),
    [
        ("SOLVER.BASE_LR", "1", 1.0),
        ("SOLVER.BASE_LR", "1e-4", 1e-4),
        ("SOLVER.MAX_EPOCH", "1e2", 100),
        ("TRAIN.ENABLE", "false", False),
        ("TRAIN.ENABLE", "No", False),
        ("OUTPUT_DIR", "007", "007"),
        ("OUTPUT_DIR", "2026-01-01", "2026-01-01"),
        ("DEVICE", "CPU", "cpu"),
        ("INPUT.SCALING", "None", "none"),
        ("TEST.CHECKPOINT_FILE_PATH", "null", ""),
        ("DATA.TRAIN", "my scans, new", ["my scans, new"]),
        ("DATA.TRAIN", "[a,b]", ["a", "b"]),
        ("DATA.VAL", "[]", []),
        ("DATA.OUTPUT_CROP", "[320, 256]", "320x256"),
        ("MASK.ACCELERATIONS", "4", [4.0]),
        ("MASK.ACCELERATIONS", "(4, 8)", [4.0, 8.0]),
        ("MASK.ACCELERATIONS", "4,8", [4.0, 8.0]),
        ("MASK.CENTER_FRACTIONS", "[1e-2]", [0.01]),
        ("MODEL.ARGS.steps", "3", 3),
        ("MODEL.ARGS.shared", "no", False),
    ],
)
def test_values_as_people_type_them(tmp_path, key, text, value):
    nested = "".join(f"\n{'  ' * depth}{part}:" for depth, part in enumerate(key.split(".")))
    for cfg in (load(None, key, text), load(None, f"{key.lower()}={text}"), load(saved(tmp_path, f"{nested} {text}"))):
        assert repr(flatten(cfg)[key]) == repr(value)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffSOLVER:\r\n  BASE_LR: 0.5\r\n\r\n  GAMMA: '0.3'  # why\r\n",
        "---\nsolver: {base_lr: .5, gamma: 3e-1}\nTRAIN:\n",
        "SOLVER:\n  BASE_LR: 0.5\nSOLVER:\n  GAMMA: 0.3\n",
        "SOLVER.BASE_LR: 0.5\nSOLVER.GAMMA: 0.3",
        "SOLVER:\n  <<: {BASE_LR: 9, GAMMA: 0.3}\n  BASE_LR: 0.5",
    ],
)
def test_files_as_people_save_them(tmp_path, text):
    assert load(saved(tmp_path, text)) == load(None, "SOLVER.BASE_LR", 0.5, "SOLVER.GAMMA", 0.3)


@pytest.mark.parametrize("text", ["", "# nothing yet\n", "---\n"])
def test_empty_file(tmp_path, text):
    assert load(saved(tmp_path, text)) == load()


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("SOLVER:\n  BASE_RL: 1", ["line 2", "SOLVER.BASE_RL", "SOLVER.BASE_LR"]),
        ("BASE_LR: 1", ["SOLVER.BASE_LR"]),
        ("SOLVER:\n  BASE_LR:", ["SOLVER.BASE_LR", "empty"]),
        ("SOLVER:\n  BASE_LR: None", ["SOLVER.BASE_LR", "number"]),
        ("SOLVER:\n  BASE_LR: 0,5", ["'0,5'"]),
        ("SOLVER:\n  BASE_LR: .nan", ["SOLVER.BASE_LR"]),
        ("SOLVER:\n  BASE_LR:0.5", ["SOLVER", "space"]),
        ("SOLVER:\n\tBASE_LR: 1", ["line 2", "tab"]),
        ("SOLVER:\n  GAMMA: 1\n  GAMMA: 2", ["line 2", "line 3", "twice"]),
        ("SOLVER: {LR_POLICY: cosin}", ["cosine"]),
        ("SOLVER: {LR_POLICY: multistep, STEPS: []}", ["SOLVER.STEPS"]),
        ("TRAIN: {BATCH_SIZE: 0}", ["TRAIN.BATCH_SIZE", "at least 1"]),
        ("TRAIN: {BATCH_SIZE: 2.5}", ["whole"]),
        ("MASK: {TYPE: equispace}", ["MASK.TYPE", "equispaced?"]),
        ("MASK: {ACCELERATIONS: 4, CENTER_FRACTIONS: 0.37}", ["MASK.ACCELERATIONS", "MASK.CENTER_FRACTIONS"]),
        ("MASK: {ACCELERATIONS: 4, CENTER_FRACTIONS: [0.1, 0.2]}", ["pair up"]),
        ("MASK: {TYPE: magic, ACCELERATIONS: 2.5}", ["whole"]),
        ("TEST: {MASK: {TYPE: randum}}", ["TEST.MASK.TYPE", "random?"]),
        ("LOSS: {NAMES: [l1, sim]}", ["LOSS.NAMES", "ssim?"]),
        ("LOSS: {WEIGHTS: [1, 2, 3]}", ["LOSS.WEIGHTS"]),
        ("MODEL: {MODEL_NAME: varnett}", ["varnet?"]),
        ("MODEL: {MODEL_NAME: no_such_lab.Net}", ["no_such_lab"]),
        ("MODEL: {ARGS: {hiden_channels: 4}}", ["hidden_channels?"]),
        ("MODEL: {ARGS: {steps: many}}", ["MODEL.ARGS.steps", "whole"]),
        ("MODEL: {ARGS: {start: adjoin}}", ["adjoint?"]),
        ("OUTPUT_DIR: !!python/object/apply:os.getcwd []", ["tag"]),
        ("_BASE_: x.yaml", ["own base"]),
        ("_BASE_: nowhere.yaml", ["nowhere.yaml"]),
        ("- a\n- b", ["KEY: value"]),
        ("DEVICE: cpu".encode("utf-16"), ["UTF-8"]),
    ],
)
def test_mistakes_get_one_line_that_names_them(tmp_path, text, words):
    with pytest.raises(ReconError) as error:
        load(saved(tmp_path, text))
    message = str(error.value)
    assert "\n" not in message, message
    assert all(word in message for word in ["x.yaml", *words]), message


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["--cfg", "demmo.yaml"], "demo.yaml?"),
        (["--config", "x"], "--config"),
        (["SOLVER.BASE_LR"], "no value"),
        (["MODEL.ARGS.steps", "0"], "steps must be positive"),
        (["DATA.TEST", "nowhere"], "DATA.TEST: nowhere"),
        (["DATA.MAPS", "nowhere"], "DATA.MAPS: nowhere"),
        (["DATA.OUTPUT_CROP", "train"], "TRAIN_CROP_SIZE"),
        (["TEST.CHECKPOINT_FILE_PATH", "nowhere.pyth"], "nowhere.pyth"),
        (["TRAIN.CHECKPOINT_FILE_PATH", "nowhere.pyth"], "nowhere.pyth"),
        (["TRAIN.ENABLE", "False"], "no weights to test"),
        (["MODEL.MODEL_NAME", "unet", "MODEL.MAP_NET.ENABLE", "True"], "MAP_NET"),
        (["OUTPUT_DIR", "/dev/null/x"], "OUTPUT_DIR"),
    ],
)
def test_mistakes_stop_the_run_before_it_trains(refused, tmp_path, words, expected):
    message = refused(*words)
    assert expected in message
    assert "\n" not in message
    assert not (tmp_path / "out/metrics.jsonl").exists()


def test_python_configs_are_never_run(tmp_path):
    with pytest.raises(ReconError, match="never run"):
        load(saved(tmp_path, f"open({str(tmp_path / 'ran')!r}, 'w')", "x.py"))
    assert not (tmp_path / "ran").exists()


def test_bases_and_model_options(tmp_path):
    saved(tmp_path, "_BASE_: demo.yaml\nMODEL: {ARGS: {steps: 3}}", "base.yaml")
    same = load(saved(tmp_path, "_BASE_: base.yaml\nMODEL: {MODEL_NAME: RIM}"))
    assert (same.MODEL.ARGS.steps, same.MODEL.ARGS.hidden_channels) == (3, load("demo.yaml").MODEL.ARGS.hidden_channels)
    child = load(saved(tmp_path, "_BASE_: base.yaml\nMODEL: {ARGS: {pools: 2}, MODEL_NAME: unet}"))
    typed = load(tmp_path / "base.yaml", "MODEL.ARGS.pools", "2", "MODEL.MODEL_NAME", "unet")
    assert child.MODEL.ARGS == typed.MODEL.ARGS == {"channels": 32, "pools": 2, "dropout": 0.0}


def test_evaluation_masks_inherit():
    cfg = load(
        None, "MASK.ACCELERATIONS", "[4,8]", "MASK.CENTER_FRACTIONS", "[.1,.05]", "TEST.MASK.ACCELERATIONS", "8,2"
    )
    assert masking(cfg, "VAL") == masking(cfg)
    assert masking(cfg, "TEST").pairs == ((8, 0.05), (2, 0.16))


def test_assigned_values_are_checked_too(tmp_path):
    cfg = recon.get_cfg()
    cfg.DATA.TEST = tmp_path
    assert list(resolve(cfg).DATA.TEST) == [str(tmp_path)]
    assert resolve(cfg).is_frozen()
    assert not cfg.is_frozen()
    cfg.SOLVER.BASE_RL = 1
    with pytest.raises(ReconError, match="SOLVER.BASE_LR"):
        recon.train(cfg)


@given(st.text(st.characters(codec="utf-8", exclude_categories=["C", "Z"]), min_size=1, max_size=12), st.floats(0, 9))
def test_a_saved_config_loads_as_itself(tmp_path_factory, folder, rate):
    cfg = recon.get_cfg()
    cfg.OUTPUT_DIR, cfg.DATA.TRAIN, cfg.SOLVER.BASE_LR = f"{folder}_", [f"{folder}_"], rate
    cfg = resolve_model(resolve(cfg))
    assert load(saved(tmp_path_factory.mktemp("config"), cfg.dump())) == cfg


def test_print_config(capsys):
    cli.main(["--cfg", "fastmri_knee_varnet.yaml", "--print-config", "MASK.ACCELERATIONS", "[2,", "4]"])
    printed = yaml.safe_load(capsys.readouterr().out)
    assert printed["MODEL"]["ARGS"]["map_pools"] == 4
    assert printed["MASK"]["ACCELERATIONS"] == [2, 4]


def test_more_processes_than_gpus(refused, monkeypatch):
    monkeypatch.setattr("torch.accelerator.current_accelerator", lambda **_: torch.device("cuda"))
    monkeypatch.setattr("torch.cuda.device_count", lambda: 2)
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "8")
    message = refused(*ZERO_FILLED, "DEVICE", "auto")
    assert "8 process(es)" in message
    assert "2 GPU(s)" in message
    assert "\n" not in message


def test_the_local_rank_picks_the_gpu(monkeypatch):
    monkeypatch.setattr("torch.accelerator.current_accelerator", lambda **_: torch.device("cuda"))
    monkeypatch.setattr("torch.cuda.device_count", lambda: 2)
    for name, value in {"LOCAL_WORLD_SIZE": "2", "LOCAL_RANK": "1", "RANK": "3"}.items():
        monkeypatch.setenv(name, value)
    assert str(devices.pick("auto")) == "cuda:1"


def test_the_reference_is_current():
    generated = subprocess.run([sys.executable, ROOT / "docs/config_reference.py"], capture_output=True, text=True)
    page = (ROOT / "docs/config-reference.md").read_text()
    assert generated.stdout == page, "run: python docs/config_reference.py > docs/config-reference.md"
    assert all(f"`{key}`" in page for key in flatten(recon.get_cfg()))


def test_every_key_is_set_by_a_test_or_a_shipped_config():
    used = {s.key.upper() for path in (ROOT / "configs").glob("*.yaml") for layer in read_layers(path) for s in layer}
    text = "".join(path.read_text() for path in [*(ROOT / "tests").rglob("*.py"), ROOT / "docs/extending.md"])
    words = set(re.findall(r"[A-Z][A-Z0-9_.]*[A-Z0-9]", text))
    assert [key for key in flatten(recon.get_cfg()) if key not in used | words] == []


def test_the_declared_choices_are_those_that_exist():
    assert defaults.OPTIONS["SOLVER.OPTIMIZING_METHOD"].choices == tuple(OPTIMIZERS)
    assert defaults.OPTIONS["AUG.TRANSFORMS"].choices == tuple(TRANSFORMS)


def test_a_key_a_flag_and_a_keyword_have_the_same_limits(refused, tool):
    with pytest.raises(ReconError, match="must be at least 2, not 0"):
        recon.read("a.npy", matrix=(0, 8))
    assert "must be at least 2, not 0" in refused("DATA.MATRIX=[0,8]")
    assert "must be at least 2, not 0" in tool("check", "a.npy", "--matrix", 0, 8, fails=True)


def test_a_name_is_registered_once():
    with pytest.raises(ReconError, match="already a model called RIM"):
        MODELS.register("RIM")(object)
    assert MODELS.get("rim").__name__ == "RIM"
