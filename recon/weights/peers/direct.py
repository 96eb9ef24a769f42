"""Those of DIRECT's networks that we compute as it does. Their sizes come from the tensors."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch

from recon.errors import ReconError
from recon.runtime.logs import logger
from recon.weights.peers.direct_config import DirectConfig, Supported, number, require
from recon.weights.peers.names import UNET, Options, Rules, State, as_content, count, prefixed, renamed, unet_size

# The inputs of the head that predicts the first state tell how many feature maps it sees.
STATE_SCALES = {64: 1, 128: 2, 160: 3, 192: 4}
MOST_CG_TOLERANCE = 1e-5  # DIRECT's CG may stop early, and ours never does. Up to this, that changes nothing.
DIFFERENT = {
    "Unet2d": "our unet is fastMRI's",
    "EndToEndVarNet": "our varnet is fastMRI's",
    "XPDNet": "it accumulates the k-space residual",
    "KIKINet": "it masks its own predictions away",
    "MultiDomainNet": "its second input is not the documented one",
    "CIRIM": "our cirim is ATOMMIC's",
}

UNWRAP: Rules = ((r"^module\.", ""),)
UNETS: Rules = ((r"\.unet[23]d\b", ""), *UNET)
RECURRENT: Rules = (
    (r"^cell_list\b", "cells"),
    (r"^block_list\.(\d+)\.regularizer\b", r"steps.\1.cell"),
    (r"^block_list\.(\d+)\.learning_rate$", r"steps.\1.alpha"),
    (r"^initializer\.out_blocks\.(\d+)\.0\b", r"initial_states.heads.\1"),
    (r"^initializer\b", "initial_states"),
    (r"\bconv_blocks\.(\d+)\.1(\.conv)?\b", r"convs.\1"),
    (r"\b(update|reset|out)_gates\.(\d+)\.0(\.conv)?\b", r"grus.\2.\1"),
)
VSHARP: Rules = (
    (r"^denoiser_blocks\b", "nets"),
    (r"^learning_rate_eta$", "descent.sizes"),
    *((rf"^initializer\.conv_blocks\.{layer}\.1(\.conv)?\b", f"multiplier.{2 * layer}") for layer in range(4)),
    (r"^initializer\.out_block(\.0|\.conv)?\b", "multiplier.8"),
    (r"^initializer\.activation\b", "multiplier.9"),
)
LPDNET: Rules = ((r"^primal_net\.\d+\.primal_block\b", "nets.0"), (r"^dual_net\.\d+\.dual_block\b", "kspace_nets.0"))
WEIGHTS: Rules = (("^reg_param_I$", "weight"), ("^reg_param_F$", "kspace_weight"))
ITER_DUAL_NET: Rules = (
    *WEIGHTS,
    ("^lr$", "rate"),
    (r"^image_block_list\b", "nets"),
    (r"^kspace_block_list\.0\b", "kspace_net"),
)
JOINT_ICNET: Rules = (
    *WEIGHTS,
    ("^reg_param_C$", "map_weight"),
    ("^lr_image$", "rate"),
    ("^lr_sens$", "map_rate"),
    (r"^image_model\b", "net"),
    (r"^kspace_model\b", "kspace_net"),
    (r"^sens_model\b", "map_net"),
)
CONJ_GRAD_NET: Rules = (("^learning_rate$", "alpha"), ("^mu$", "solve.weight"))

Converted = tuple[Options, State]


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


def _recurrent(state: State, cell: str) -> Converted:
    state = _with_joined_gates(renamed(state, RECURRENT))
    return {"hidden_channels": len(state[f"{cell}convs.0.weight"]), "layers": count(state, f"{cell}grus.")}, state


def _rim(state: State, config: DirectConfig) -> Converted:
    args, state = _recurrent(state, "cells.0.")
    cells = count(state, "cells.")
    args["shared"] = cells == 1
    args["learned_state"] = "initial_states.heads.0.weight" in state
    if cells > 1:
        args["steps"] = cells
    elif config.content:  # A shared cell does not show how often it runs.
        args["steps"] = int(number(config.model, "length", 8))
    if config.content:
        args["start"] = "adjoint" if config.choice("image_initialization", "zero_filled") == "sense" else "coil_sum"
    return args, state


def _recurrent_varnet(state: State, config: DirectConfig) -> Converted:
    args, state = _recurrent(state, "steps.0.cell.")
    head = state.get("initial_states.heads.0.weight")
    args["steps"] = count(state, "steps.")
    args["state_scales"] = 0 if head is None else STATE_SCALES[head.shape[1]]
    args["clear_padding"] = bool(config.content)
    return args, state


def _with_unets(state: State, rules: Rules, prefixes: Mapping[str, str]) -> Converted:
    """`prefixes` says where each U-Net lies, by the start of the names of its options."""
    state = renamed(state, rules)
    normalised = {start for start, prefix in prefixes.items() if count(state, f"{prefix}unet2d.")}
    state = renamed(state, UNETS)
    for name in [name for name in state if name.endswith(".head.weight")]:  # DIRECT 2.2 may leave this bias out.
        state.setdefault(name.replace(".weight", ".bias"), torch.zeros(len(state[name])))
    args: Options = {}
    for start, prefix in prefixes.items():
        args[f"{start}denoiser"] = "norm_unet" if start in normalised else "unet"
        args[f"{start}channels"], args[f"{start}depth"] = unet_size(state, prefix)
    return args, state


def _vsharp(state: State, config: DirectConfig) -> Converted:
    if any(".unet3d." in name for name in state):
        raise ReconError("its unet_norm is not supported")
    args, state = _with_unets(state, VSHARP, {"": "nets.0."})
    if state["nets.0.head.weight"].ndim == 5:
        args["denoiser"] = "unet_3d"
    return args | {"steps": len(state["rho"]), "data_steps": len(state["descent.sizes"])}, state


def _lpdnet(state: State, config: DirectConfig) -> Converted:
    steps = count(state, "primal_net.")  # Each step holds the same two networks.
    args, state = _with_unets(state, LPDNET, {"": "nets.0.", "kspace_": "kspace_nets.0."})
    primal, dual = (len(state[f"{name}.0.head.weight"]) // 2 for name in ("nets", "kspace_nets"))
    return args | {"steps": steps, "primal": primal, "dual": dual, "shared": True}, state


def _iter_dual_net(state: State, config: DirectConfig) -> Converted:
    args, state = _with_unets(state, ITER_DUAL_NET, {"": "nets.0.", "kspace_": "kspace_net."})
    return args | {"steps": len(state["rate"]), "per_coil": config.model.get("compute_per_coil", True)}, state


def _joint_icnet(state: State, config: DirectConfig) -> Converted:
    args, state = _with_unets(state, JOINT_ICNET, {"": "net.", "kspace_": "kspace_net.", "map_": "map_net."})
    if not args["depth"] == args["kspace_depth"] == args["map_depth"]:
        raise ReconError("its three U-Nets differ in num_pool_layers, which is not supported")
    kept = ("denoiser", "depth", "channels", "kspace_channels", "map_channels")
    return {name: args[name] for name in kept} | {"steps": len(state["rate"])}, state


def _conj_grad_net(state: State, config: DirectConfig) -> Converted:
    args, state = _with_unets(state, CONJ_GRAD_NET, {"": "nets.0."})
    if state["solve.weight"] < 0:
        raise ReconError("its mu is negative, which is not supported, for CG then has no positive operator")
    if number(config.model, "cg_tol", 0) > MOST_CG_TOLERANCE:
        raise ReconError(f"its config's cg_tol is not supported, for it is above {MOST_CG_TOLERANCE:g}")
    return args | {"steps": len(state["alpha"]), "cg_steps": int(number(config.model, "cg_iters", 10))}, state


class Network(NamedTuple):
    name: str  # ours
    mark: str  # Only its tensors have a name that starts so.
    convert: Callable[[State, DirectConfig], Converted]
    supported: Supported
    assumed: str = ""  # without a config


EVERY_NETWORK: Supported = {"engine_name": (None,), "conv_modulation": ("none",)}
INITIALISER: Supported = {"initializer_channels": ((32, 32, 64, 64),), "initializer_dilations": ((1, 1, 2, 4),)}
UNSHARED: Supported = {"no_parameter_sharing": (True,)}
ONLY_UNETS = ("unet", "normunet")
RIM_SETTINGS: Supported = {
    **INITIALISER,
    **dict.fromkeys(("instance_norm", "dense_connect", "normalized"), (False,)),
    **dict.fromkeys(("replication_padding", "skip_connections"), (True,)),
    "steps": (1,),
    "scale_loglikelihood": (None, 0),
    "image_initialization": ("zero_filled", "sense"),
    "initializer_multiscale": (1,),
}
RECURRENT_SETTINGS: Supported = {
    **INITIALISER,
    **UNSHARED,
    "normalized": (False,),
    "initializer_initialization": ("sense", None),
}
VSHARP_SETTINGS: Supported = {
    **INITIALISER,
    **UNSHARED,
    **dict.fromkeys(("unet_norm_type", "image_unet_norm_type"), ("instance",)),
    "image_init": ("sense",),
    "image_model_architecture": ONLY_UNETS,
    "initializer_multiscale": (1,),
    "initializer_activation": ("prelu",),
}
LPDNET_SETTINGS: Supported = dict.fromkeys(("primal_model_architecture", "dual_model_architecture"), ONLY_UNETS)
ITER_DUAL_SETTINGS: Supported = {"image_no_parameter_sharing": (True,), "kspace_no_parameter_sharing": (False,)}
CONJ_GRAD_SETTINGS: Supported = {
    **UNSHARED,
    "image_init": ("zeros",),
    "cg_param_update_type": ("fr",),
    "denoiser_architecture": ONLY_UNETS,
}
NETWORKS = {
    "RIM": Network("rim", "cell_list.", _rim, RIM_SETTINGS, "a start from SENSE and 8 steps of a shared cell, "),
    "RecurrentVarNet": Network("recurrent_varnet", "block_list.", _recurrent_varnet, RECURRENT_SETTINGS),
    "VSharpNet": Network("vsharp", "rho", _vsharp, VSHARP_SETTINGS),
    "VSharpNet3D": Network("vsharp", "rho", _vsharp, VSHARP_SETTINGS),
    "LPDNet": Network("lpdnet", "primal_net.", _lpdnet, LPDNET_SETTINGS),
    "IterDualNet": Network(
        "iter_dual_net", "image_block_list.", _iter_dual_net, ITER_DUAL_SETTINGS, "compute_per_coil, "
    ),
    "JointICNet": Network("joint_icnet", "reg_param_C", _joint_icnet, {}),
    "ConjGradNet": Network("conj_grad_net", "mu", _conj_grad_net, CONJ_GRAD_SETTINGS, "10 steps of CG, "),
}


def describe(config: DirectConfig | None) -> str:
    """What the weights were expected to be."""
    return f"{config.network}, which its config names" if config else f"supported networks ({', '.join(NETWORKS)})"


def _network_of(state: State, config: DirectConfig | None) -> Network:
    if config is None:
        found = [each for each in NETWORKS.values() if any(name.startswith(each.mark) for name in state)]
        if not found:
            raise KeyError
        return found[0]
    if config.network in DIFFERENT:
        raise ReconError(f"DIRECT's {config.network} is not computed as ours is: {DIFFERENT[config.network]}")
    if config.network not in NETWORKS:
        raise ReconError(f"DIRECT's {config.network} is not supported; these are: {', '.join(NETWORKS)}")
    network = NETWORKS[config.network]
    require(config.model, {**EVERY_NETWORK, **network.supported}, "model")
    return network


def convert(content: Mapping[str, Any], config: DirectConfig | None, origin: str) -> Options:
    state = renamed(content.get("model", content), UNWRAP)
    network = _network_of(state, config)
    settings = config or DirectConfig()
    args, state = network.convert(state, settings)
    map_state = renamed(content.get("sensitivity_model") or {}, (*UNWRAP, *UNET))
    if config and config.has_map_net() != bool(map_state):
        raise ReconError("has a sensitivity_model either in its config or in its weights, but not in both")
    map_net: Options = {"ENABLE": False}
    if map_state:
        channels, pools = unet_size(map_state, "")
        map_net = {"ENABLE": True, "CHANNELS": channels, "POOLS": pools}
        state = prefixed(state, "wrapped.") | prefixed(map_state, "map_net.")
    if config is None:
        logger.warning(
            "%s: has no config.yaml of DIRECT's beside it, so unless you set them, these are assumed: %sa centred FFT, "
            "the 0.99 quantile as the scale, and maps under a taper of 0.7. DIRECT's weights for Calgary-Campinas give "
            "wrong images that way",
            origin,
            network.assumed,
        )
    return as_content(state, network.name, args, map_net, settings.inputs())
