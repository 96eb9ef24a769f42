"""The choices that surround a model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch

from recon.defaults import PIPELINE_OPTIONS
from recon.structures.names import LESION_SIZE, NOISE_MAPS, contrast_names, diameter_of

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
    contrast_kept: bool = DEFAULT["contrast_kept"]
    lesion_sizes: Sequence[int] = tuple(DEFAULT["lesion_sizes"])
    noise: bool = DEFAULT["noise"]
    replicas: int = DEFAULT["replicas"]
    shortcuts: Sequence[str] = tuple(DEFAULT["shortcuts"])

    # What the user asks for must hold. What only a checkpoint asks for gives way where a scan does not allow it.
    inherited: frozenset[str] = frozenset()
    trained_on: str = ""  # the checkpoint's kind of device
    error_gain: float = 0.0  # what the checkpoint's validation found for the model's own error; 0 if it had none

    @property
    def diameters(self) -> list[int]:
        """Of the lesions whose contrast is to be mapped."""
        return sorted({*self.lesion_sizes, *([LESION_SIZE] if self.contrast_kept else [])})

    def for_training(self) -> "Pipeline":
        """Training and validation take one view and no shortcut, adapt nothing, and leave the error as it is."""
        once = replace(self, windows=1, strips=1, augment=False, estimate_error=False, adapt_steps=0, shortcuts=())
        return replace(once.without_probes(), error_gain=1.0)

    def without_probes(self) -> "Pipeline":
        return replace(self, contrast_kept=False, lesion_sizes=(), noise=False)

    def giving(self, names: Sequence[str]) -> "Pipeline":
        """With all that the images of these names need."""
        sizes = map(diameter_of, contrast_names(names))
        has_noise = self.noise or not set(NOISE_MAPS).isdisjoint(names)
        return replace(self, lesion_sizes=(*self.lesion_sizes, *sizes), noise=has_noise)

    def precision_on(self, device: torch.device) -> str:
        """Half precision that paid on a GPU can be many times slower on a laptop, so it is not inherited there."""
        return "fp32" if "precision" in self.inherited and device.type != self.trained_on else self.precision
