"""Reads fastMRI's and DIRECT's checkpoints as ours: the weights renamed, with the config that they imply."""

import re
import zipfile
from collections import OrderedDict
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from recon import checkpoint
from recon.checkpoint import Checkpoint
from recon.errors import ReconError, summarise

State = dict[str, Tensor]
Options = dict[str, Any]

# The inputs of the head that predicts the first state tell how many feature maps it sees.
_STATE_SCALES = {64: 1, 128: 2, 160: 3, 192: 4}

# Applied in order. They cover fastMRI's U-Net, which DIRECT shared up to 2.1, and that of DIRECT 2.2.
_UNET = (
    (r"\blayer_1\.conv\b", "first"),
    (r"\blayer_2\.conv\b", "second"),
    (r"\bup_transpose_conv\.(\d+)\.(layers\.0|conv)\b", r"upsample.\1"),
    (r"\bup_conv\.\d+\.1\b|\bconv_out(\.conv)?\b", "head"),
    (r"\bup_conv\.(\d+)(\.0)?\b", r"up.\1"),
    (r"\bdown_sample_layers\b", "down"),
    (r"\blayers\.0\b", "first"),
    (r"\blayers\.4\b", "second"),
    (r"\bconv\.(first|second)\b", r"bottom.\1"),
)
_VARNET = (
    (r"^sens_net\.norm_unet\.unet\b", "map_net"),
    (r"\bmodel\.unet\b", "net"),
    (r"\bdc_weight$", "eta"),
    *_UNET,
)
_RECURRENT = (
    (r"^cell_list\b", "cells"),
    (r"^block_list\.(\d+)\.regularizer\b", r"steps.\1.cell"),
    (r"^block_list\.(\d+)\.learning_rate$", r"steps.\1.alpha"),
    (r"^initializer\.out_blocks\.(\d+)\.0\b", r"initial_states.heads.\1"),
    (r"^initializer\b", "initial_states"),
    (r"\bconv_blocks\.(\d+)\.1(\.conv)?\b", r"convs.\1"),
    (r"\b(update|reset|out)_gates\.(\d+)\.0(\.conv)?\b", r"grus.\2.\1"),
)
_VSHARP = (
    (r"^denoiser_blocks\b", "nets"),
    (r"^learning_rate_eta$", "descent.sizes"),
    *((rf"^initializer\.conv_blocks\.{layer}\.1(\.conv)?\b", f"multiplier.{2 * layer}") for layer in range(4)),
    (r"^initializer\.out_block(\.0|\.conv)?\b", "multiplier.8"),
    (r"^initializer\.activation\b", "multiplier.9"),
    *_UNET,
)


class _Ignored:
    """Stands in for any object that a peer stored beside its weights, so that the object's code never runs."""

    def __init__(self, *args: object, **kwargs: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        pass


def read(path: Path) -> Any:
    """What a peer's file holds, without the objects of its own."""
    foreign: list[str] = []
    with suppress(Exception):  # Whatever is wrong with the file, `checkpoint.read` says it better.
        foreign = torch.serialization.get_unsafe_globals_in_checkpoint(path) if zipfile.is_zipfile(path) else []
    stand_ins: list[Any] = [(OrderedDict if name.endswith("Dict") else _Ignored, name) for name in foreign]
    with torch.serialization.safe_globals(stand_ins):
        return checkpoint.read(path)


def _renamed(state: Mapping[Any, Any], rules: tuple[tuple[str, str], ...]) -> State:
    result = {}
    for name, value in state.items():
        for pattern, replacement in rules:
            name = re.sub(pattern, replacement, str(name))
        if isinstance(value, Tensor):
            result[name] = value
    return result


def _prefixed(state: State, prefix: str) -> State:
    return {prefix + name: value for name, value in state.items()}


def _count(state: State, prefix: str) -> int:
    """The length of the module list at `prefix`."""
    return len({name[len(prefix) :].partition(".")[0] for name in state if name.startswith(prefix)})


def _unet_size(state: State, prefix: str) -> tuple[int, int]:
    """Its channels and its poolings."""
    return len(state[f"{prefix}down.0.first.weight"]), _count(state, f"{prefix}down.")


def _content(state: State, name: str, args: Options, map_net: Options, scaling: str, calibration: str) -> Options:
    config = {
        "MODEL": {"MODEL_NAME": name, "ARGS": args, "MAP_NET": map_net},
        "INPUT": {"SCALING": scaling, "CALIBRATION": calibration, "REMOVE_OVERSAMPLING": False},
        "DATA": {"MAPS": "calibration"},
    }
    return {"model_state": state, "cfg": config}


def _fastmri(content: Mapping[str, Any]) -> Options:
    state = _renamed(content.get("state_dict", content), ((r"^(module\.)?(varnet\.|unet\.)?", ""),))
    state = _renamed({name: x for name, x in state.items() if not name.startswith("loss.")}, _VARNET)
    if cascades := _count(state, "cascades."):
        name = "varnet"
        args = {"cascades": cascades}
        args["channels"], args["depth"] = _unet_size(state, "cascades.0.net.")
        args["map_channels"], args["map_pools"] = _unet_size(state, "map_net.")
    else:
        name = "unet"
        channels, pools = _unet_size(state, "")
        args = {"channels": channels, "pools": pools}
        state = _prefixed(state, "unet.")
    return _content(state, name, args, map_net={"ENABLE": False}, scaling="none", calibration="fastmri")


def _with_joined_gates(state: State) -> State:
    """DIRECT's GRU has three 1×1 convolutions, where ours has two matrices."""
    state = dict(state)
    for name in [name for name in state if ".update." in name]:
        update = state.pop(name)
        reset = state.pop(name.replace(".update.", ".reset."))
        candidate = state.pop(name.replace(".update.", ".out."))
        for layer, tensor in {".gates.": torch.cat([update, reset]), ".candidate.": candidate}.items():
            state[name.replace(".update.", layer)] = tensor.flatten(1) if tensor.ndim > 1 else tensor
    return state


def _direct_recurrent(state: State) -> tuple[str, Options, State]:
    state = _with_joined_gates(_renamed(state, _RECURRENT))
    cells = _count(state, "cells.")
    cell = "cells.0." if cells else "steps.0.cell."
    head = state.get("initial_states.heads.0.weight")
    args = {"hidden_channels": len(state[f"{cell}convs.0.weight"]), "layers": _count(state, f"{cell}grus.")}
    if not cells:
        args["steps"] = _count(state, "steps.")
        args["state_scales"] = 0 if head is None else _STATE_SCALES[head.shape[1]]
        return "recurrent_varnet", args, state
    args["shared"] = cells == 1
    args["learned_state"] = head is not None
    if cells > 1:  # A shared cell does not show how often it runs.
        args["steps"] = cells
    return "rim", args, state


def _direct_vsharp(state: State) -> tuple[str, Options, State]:
    denoiser = "norm_unet" if any(".unet2d." in name for name in state) else "unet"
    state = _renamed(state, ((r"\.unet2d\b", ""), *_VSHARP))
    for name in [name for name in state if name.endswith(".head.weight")]:  # DIRECT 2.2 leaves this bias out.
        state.setdefault(name.replace(".weight", ".bias"), torch.zeros(len(state[name])))
    if state["nets.0.head.weight"].ndim == 5:
        denoiser = "unet_3d"
    args: Options = {"steps": len(state["rho"]), "data_steps": len(state["descent.sizes"]), "denoiser": denoiser}
    args["channels"], args["depth"] = _unet_size(state, "nets.0.")
    return "vsharp", args, state


def _direct(content: Mapping[str, Any]) -> Options:
    unwrap = (r"^module\.", "")
    state = _renamed(content.get("model", content), (unwrap,))
    name, args, state = _direct_vsharp(state) if "rho" in state else _direct_recurrent(state)
    map_net: Options = {"ENABLE": False}
    if map_state := _renamed(content.get("sensitivity_model") or {}, (unwrap, *_UNET)):
        channels, pools = _unet_size(map_state, "")
        map_net = {"ENABLE": True, "CHANNELS": channels, "POOLS": pools}
        state = _prefixed(state, "wrapped.") | _prefixed(map_state, "map_net.")
    return _content(state, name, args, map_net=map_net, scaling="kspace", calibration="widest")


def convert(content: Any, kind: str, origin: str) -> Checkpoint:
    """What `read` returned, as a checkpoint of ours. `kind` is fastmri or direct."""
    try:
        return Checkpoint(origin, _fastmri(content) if kind == "fastmri" else _direct(content))
    except (KeyError, AttributeError, TypeError):
        expected = "fastMRI's U-Net or VarNet" if kind == "fastmri" else "DIRECT's RIM, RecurrentVarNet or vSHARP"
        found = summarise(map(str, content)) if isinstance(content, Mapping) else type(content).__name__
        raise ReconError(f"{origin}: not a checkpoint of {expected}; it holds {found}") from None
