"""The choices that surround a model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch

SHORTCUTS = ("remove_oversampling", "compress", "whiten")  # Each is named after the option that overrides it.


@dataclass(frozen=True)
class Pipeline:
    """All that surrounds a model, from a scan to its image. Tests, `recon reconstruct` and Python share it.

    `build.PIPELINE_KEYS` pairs each field with the config key that describes it.
    """

    whiten: bool = False
    compress: int = 0
    compression: str = "svd"
    maps: str = ""  # As DATA.MAPS. Where nobody has said, a file's own maps are used if it stores any.
    espirit: int = 0
    calibration: str = "widest"
    map_taper: float = 0.7
    scaling: str = "image"
    scaling_quantile: float = 0.99
    remove_oversampling: bool = False
    precision: str = "fp32"
    windows: int = 1
    overlap_frames: int = 2
    strips: int = 1
    overlap_rows: int = 32
    blend: str = "sum"
    augment: bool = False
    adapt_steps: int = 0
    estimate_error: bool = False
    error_factor: float = 0.0
    shortcuts: Sequence[str] = SHORTCUTS

    # What the user asks for must hold. What only a checkpoint asks for gives way where a scan does not allow it.
    inherited: frozenset[str] = frozenset()
    trained_on: str = ""  # the checkpoint's kind of device

    def for_training(self) -> "Pipeline":
        """Training and validation take one view and no shortcut, and adapt nothing."""
        return replace(self, windows=1, strips=1, augment=False, adapt_steps=0, estimate_error=False, shortcuts=())

    def precision_on(self, device: torch.device) -> str:
        """Half precision that paid on a GPU can be many times slower on a laptop, so it is not inherited there."""
        return "fp32" if "precision" in self.inherited and device.type != self.trained_on else self.precision
