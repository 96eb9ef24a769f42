"""The choices that surround a model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch

from recon.defaults import PIPELINE_OPTIONS

DEFAULT = {name: option.default for name, option in PIPELINE_OPTIONS.items()}


@dataclass(frozen=True)
class Pipeline:
    """All that surrounds a model, from a scan to its image. Tests, `recon reconstruct` and Python share it.

    Each field is the `keyword` of an option, which `defaults` describes.
    """

    whiten: bool = DEFAULT["whiten"]
    compress: int = DEFAULT["compress"]
    compression: str = DEFAULT["compression"]
    maps: str = ""  # As DATA.MAPS. Where nobody has said, a file's own maps are used if it stores any.
    espirit: int = DEFAULT["espirit"]
    calibration: str = DEFAULT["calibration"]
    map_taper: float = DEFAULT["map_taper"]
    scaling: str = DEFAULT["scaling"]
    scaling_quantile: float = DEFAULT["scaling_quantile"]
    remove_oversampling: bool = DEFAULT["remove_oversampling"]
    joint: str = DEFAULT["joint"]
    slab_planes: int = DEFAULT["slab_planes"]
    precision: str = DEFAULT["precision"]
    windows: int = DEFAULT["windows"]
    overlap_frames: int = DEFAULT["overlap_frames"]
    strips: int = DEFAULT["strips"]
    overlap_rows: int = DEFAULT["overlap_rows"]
    blend: str = DEFAULT["blend"]
    augment: bool = DEFAULT["augment"]
    adapt_steps: int = DEFAULT["adapt_steps"]
    estimate_error: bool = DEFAULT["estimate_error"]
    error_factor: float = DEFAULT["error_factor"]
    shortcuts: Sequence[str] = tuple(DEFAULT["shortcuts"])

    # What the user asks for must hold. What only a checkpoint asks for gives way where a scan does not allow it.
    inherited: frozenset[str] = frozenset()
    trained_on: str = ""  # the checkpoint's kind of device

    def for_training(self) -> "Pipeline":
        """Training and validation take one view and no shortcut, and adapt nothing."""
        return replace(self, windows=1, strips=1, augment=False, adapt_steps=0, estimate_error=False, shortcuts=())

    def precision_on(self, device: torch.device) -> str:
        """Half precision that paid on a GPU can be many times slower on a laptop, so it is not inherited there."""
        return "fp32" if "precision" in self.inherited and device.type != self.trained_on else self.precision
