"""Reads fastMRI's and DIRECT's checkpoints as ours: the weights renamed, with the config that they imply.

`files` opens them, alone or in DIRECT's archives. `fastmri` and `direct` know each peer's networks, by the rules in
`names`, and `direct_config` what DIRECT's tensors do not show.
"""

from collections.abc import Mapping
from typing import Any

from recon.checkpoint import Checkpoint
from recon.errors import ReconError, about, summarise
from recon.weights.peers import direct, fastmri, files
from recon.weights.peers.direct_config import DirectConfig


def load(path: str, kind: str) -> Checkpoint:
    """Of the type fastmri or direct."""
    found = files.open_weights(path, with_config=kind == "direct")
    with about(found.config_origin):
        config = DirectConfig.parse(found.config)
    return convert(found.content, kind, found.origin, config)


def convert(content: Any, kind: str, origin: str, config: DirectConfig | None = None) -> Checkpoint:
    try:
        with about(origin):
            return Checkpoint(
                origin, fastmri.convert(content) if kind == "fastmri" else direct.convert(content, config, origin)
            )
    except (KeyError, AttributeError, TypeError):
        expected = "fastMRI's U-Net or VarNet" if kind == "fastmri" else f"DIRECT's {direct.describe(config)}"
        found = summarise(map(str, content)) if isinstance(content, Mapping) else type(content).__name__
        raise ReconError(f"{origin}: not a checkpoint of {expected}; it holds {found}") from None
