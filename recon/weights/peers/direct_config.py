"""DIRECT's config.yaml, which tells what its tensors do not: the FFT, the scaling, the maps and a model's options."""

import re
import reprlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import yaml

from recon.errors import ReconError, first_line
from recon.weights.peers.names import Options

# What we compute under each setting, where the first value is DIRECT's default. Any other value is refused.
Supported = Mapping[str, tuple[Any, ...]]
TRANSFORMS: Supported = {
    "estimate_sensitivity_maps": (True,),
    "sensitivity_maps_type": ("rss_estimate",),
    "scaling_key": ("masked_kspace",),
    "compress_coils": (None,),
    "pad_coils": (None,),
    "rescale": (None,),
    "pad": (None,),
    "use_acs_as_mask": (False,),
}
MAP_NET: Supported = {"model_name": ("unet.unet_2d.unetmodel2d",), "modulation": ("none",), "cwn_conv": (False,)}


def _section(parent: Mapping[str, Any], name: str) -> Mapping[str, Any]:
    section = parent.get(name)
    return section if isinstance(section, Mapping) else {}


def _plain(value: Any) -> Any:
    """DIRECT takes its names in any letter case, and saves some of them as InitType.SENSE."""
    if isinstance(value, str):
        return re.sub(r"^[A-Z]\w*\.(?=[A-Z_]+$)", "", value).lower()
    return tuple(value) if isinstance(value, list) else value


def require(section: Mapping[str, Any], supported: Supported, prefix: str) -> None:
    for key, values in supported.items():
        if _plain(section.get(key, values[0])) not in values:
            raise ReconError(f"its config's {prefix}.{key} of {reprlib.repr(section[key])} is not supported")


def number(section: Mapping[str, Any], key: str, default: float) -> float:
    """YAML takes 1e-8 for text."""
    value = section.get(key, default)
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        raise ReconError(f"its config's {key} of {reprlib.repr(value)} is not supported") from None


@dataclass(frozen=True)
class DirectConfig:
    """An empty one gives what is assumed without a config."""

    content: Mapping[str, Any] = field(default_factory=dict)

    @staticmethod
    def parse(text: str) -> "DirectConfig | None":
        """None if there is none, or it is another program's."""
        try:
            content = yaml.safe_load(text)
        except (yaml.YAMLError, RecursionError) as error:
            raise ReconError(f"is not plain YAML ({first_line(error)})") from None
        is_directs = isinstance(content, Mapping) and isinstance(_section(content, "model").get("model_name"), str)
        return DirectConfig(content) if is_directs else None

    @property
    def model(self) -> Mapping[str, Any]:
        return _section(self.content, "model")

    @property
    def network(self) -> str:
        """The name of its class."""
        return self.model.get("model_name", "").rpartition(".")[2][:60]

    def choice(self, key: str, default: str) -> str:
        return _plain(self.model.get(key, default))

    def has_map_net(self) -> bool:
        others = _section(self.content, "additional_models")
        if unknown := [name for name in others if name != "sensitivity_model"]:
            raise ReconError(f"its config's additional_models.{str(unknown[0])[:60]} is not supported")
        require(_section(others, "sensitivity_model"), MAP_NET, "sensitivity_model")
        return bool(others)

    def inputs(self) -> Options:
        """Our INPUT keys."""
        dataset, is_for_training = self._dataset()
        transforms = _section(dataset, "transforms")
        # Since version 2.0 they lie in groups.
        transforms = {key: x for group in transforms for key, x in _section(transforms, group).items()} | dict(
            transforms
        )
        require(transforms, TRANSFORMS, "transforms")
        require(transforms, {} if is_for_training else {"crop": (None,)}, "transforms")
        has_taper = transforms.get("sensitivity_maps_gaussian", True) is not None
        return {
            "SCALING": "kspace",
            "SCALING_QUANTILE": number(transforms, "scale_percentile", 0.99),
            "MAP_TAPER": number(transforms, "sensitivity_maps_gaussian", 0.7) if has_taper else 0.0,
            "CALIBRATION": "calgary" if dataset.get("name") == "CalgaryCampinas" else "widest",
            "FFT": self._fft(),
        }

    def _dataset(self) -> tuple[Mapping[str, Any], bool]:
        """The one for inference, else the first for validation or training, and whether it is the last kind."""
        inference = _section(_section(self.content, "inference"), "dataset")
        if inference.get("name", "???") != "???":  # OmegaConf saves this for a value that was never set.
            return inference, False
        for name in ("validation", "training"):
            datasets = _section(self.content, name).get("datasets")
            if isinstance(datasets, list) and datasets and isinstance(datasets[0], Mapping):
                return datasets[0], name == "training"
        return {}, False

    def _fft(self) -> str:
        physics = _section(self.content, "physics")
        require(physics, {"use_noise_matrix": (False,)}, "physics")
        kinds = set()
        for key, function in {"forward_operator": "fft2", "backward_operator": "ifft2"}.items():
            call = physics.get(key, function)
            pattern = rf"{function}(\((centered=(?P<centred>True|False),?|normalized=True,?)*\))?"
            found = re.fullmatch(pattern, call.replace(" ", "")) if isinstance(call, str) else None
            if found is None:
                raise ReconError(f"its config's physics.{key} of {reprlib.repr(call)} is not supported")
            kinds.add("unshifted" if found["centred"] == "False" else "centred")
        if len(kinds) > 1:
            raise ReconError("its config's physics has one FFT centred and the other not, which is not supported")
        return kinds.pop()
