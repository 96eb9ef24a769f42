"""From a peer's names of tensors to ours."""

import re
from collections.abc import Mapping
from typing import Any

from torch import Tensor

State = dict[str, Tensor]
Options = dict[str, Any]
Rules = tuple[tuple[str, str], ...]  # patterns with their replacements, which are applied in order

# These cover fastMRI's U-Net, which DIRECT shared up to 2.1, and that of DIRECT 2.2.
UNET: Rules = (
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


def renamed(state: Mapping[Any, Any], rules: Rules) -> State:
    result = {}
    for name, value in state.items():
        for pattern, replacement in rules:
            name = re.sub(pattern, replacement, str(name))
        if isinstance(value, Tensor):
            result[name] = value
    return result


def prefixed(state: State, prefix: str) -> State:
    return {prefix + name: value for name, value in state.items()}


def count(state: State, prefix: str) -> int:
    """The length of the module list at `prefix`."""
    return len({name[len(prefix) :].partition(".")[0] for name in state if name.startswith(prefix)})


def unet_size(state: State, prefix: str) -> tuple[int, int]:
    """Its channels and its poolings."""
    return len(state[f"{prefix}down.0.first.weight"]), count(state, f"{prefix}down.")


def as_content(state: State, name: str, args: Options, map_net: Options, inputs: Options) -> Options:
    """That of one of our checkpoints."""
    config = {
        "MODEL": {"MODEL_NAME": name, "ARGS": args, "MAP_NET": map_net},
        "INPUT": {"REMOVE_OVERSAMPLING": False, **inputs},
        "DATA": {"MAPS": "calibration"},
    }
    return {"model_state": state, "cfg": config}
