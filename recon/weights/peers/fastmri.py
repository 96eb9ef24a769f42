"""fastMRI's U-Net and VarNet, bare or from Lightning."""

from collections.abc import Mapping
from typing import Any

from recon.weights.peers.names import UNET, Options, as_content, count, prefixed, renamed, unet_size

VARNET = (
    (r"^sens_net\.norm_unet\.unet\b", "map_net"),
    (r"\bmodel\.unet\b", "net"),
    (r"\bdc_weight$", "eta"),
    *UNET,
)


def convert(content: Mapping[str, Any]) -> Options:
    state = renamed(content.get("state_dict", content), ((r"^(module\.)?(varnet\.|unet\.)?", ""),))
    state = renamed({name: x for name, x in state.items() if not name.startswith("loss.")}, VARNET)
    if cascades := count(state, "cascades."):
        name = "varnet"
        args = {"cascades": cascades}
        args["channels"], args["depth"] = unet_size(state, "cascades.0.net.")
        args["map_channels"], args["map_pools"] = unet_size(state, "map_net.")
    else:
        name = "unet"
        channels, pools = unet_size(state, "")
        args = {"channels": channels, "pools": pools}
        state = prefixed(state, "unet.")
    return as_content(
        state, name, args, map_net={"ENABLE": False}, inputs={"SCALING": "none", "CALIBRATION": "fastmri"}
    )
