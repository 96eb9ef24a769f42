"""Loading a part of a checkpoint, freezing, and inflating 2-D kernels."""

import helpers
import pytest
import torch
from helpers import named, relative_error, stored

ONLY_TRAIN = ["TEST.ENABLE=False", "DATA.VAL=[]"]


def weights(folder, name=None, key="model_state"):
    return torch.cat([x.flatten().float() for x in stored(folder, name)[key].values()])


def test_partial_loading_and_frozen_parts(run, refused):
    maps = ["MODEL.MAP_NET.ENABLE=True", "MODEL.MAP_NET.CHANNELS=2", "MODEL.MAP_NET.POOLS=1"]
    source = run(*named("modl"), *maps, *ONLY_TRAIN, out="source")
    words = [
        *named("modl"),
        *ONLY_TRAIN,
        "TRAIN.CHECKPOINT_FILE_PATH",
        source / "checkpoints/checkpoint_epoch_00002.pyth",
    ]
    assert "another architecture" in refused(*words)
    words += ["TRAIN.CHECKPOINT_CLEAR_NAME_PATTERN=wrapped.", "TRAIN.CHECKPOINT_SKIP=map_net,*.4.*"]
    assert "matches no weight" in refused(*words, "TRAIN.FREEZE=nett")
    out = run(*words, "TRAIN.FREEZE=net.[01]")
    before, after = stored(source)["model_state"], stored(out)["model_state"]
    assert all(
        torch.equal(x, before[f"wrapped.{name}"]) == name.startswith(("net.0", "net.1"))
        for name, x in after.items()
        if x.ndim
    )
    assert "\n  map_net.head.bias\n" in (log := (out / "stdout.log").read_text())
    assert "\n  net.4.weight\n" in log


@pytest.mark.matrix
@pytest.mark.parametrize(("name", "denoiser"), [("varnet", "temporal_norm_unet"), ("vsharp", "temporal_unet")])
def test_an_inflated_network_first_equals_the_flat_one(run, name, denoiser):
    words = ["SIMULATED.KIND=cine", "SIMULATED.FRAMES=3", "SIMULATED.SIZES=27", "SOLVER.MAX_STEPS=1", "DATA.VAL=[]"]
    flat = run(*named(name), *words, out="flat")
    words += ["TRAIN.CHECKPOINT_FILE_PATH", flat / "checkpoints/checkpoint_epoch_00001.pyth", "SOLVER.BASE_LR=0"]
    inflated = run(*named(name, denoiser=denoiser), *words, "TRAIN.CHECKPOINT_INFLATE=True")
    assert len(weights(inflated)) > len(weights(flat))
    assert relative_error(*(helpers.reconstruction(out, "test_0000.h5") for out in (inflated, flat))) < 1e-5
