"""What a model asks of its input."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from recon.structures.tasks import Classes


@dataclass(frozen=True)
class Needs:
    """What a model reads of a Measurement. A model declares it as its attribute `needs`.

    - `input`: `maps` for one set of coil maps, `espirit` for two soft sets of ESPIRiT maps, `calibration` for the
      calibration data alone, or `kspace` for none of these. Stored maps take the place of estimated ones.
    - `adjacent`: how many neighbouring slices it sees at once, along the time axis. The middle one is kept.
    - `refines_maps`: its weights act on the maps. Under self-supervision, no held-out sample then goes into them.
    - `cartesian`: it reads `kspace` or `mask` as a grid, and so refuses radial and spiral scans.
    - `fits_kernels`: it fills k-space with weights from the calibration data, for which a few lines are too narrow.
    - `frame_by_frame`: it treats each frame on its own. Outside training it then gets one at a time, which bounds the
      memory, with calibration data from all of them.
    - `series`: it couples the frames. Its calibration data comes from all of them, and it gets echoes as frames.
    - `depth`: whether it looks across the planes of a slab, which then lie on the time axis. If that is `optional`, it
      gets slabs of 3-D scans outside training. If it is `required`, it gets those of any stack without frames, and
      never one plane.
    - `window`: outside training it gets at most N frames at a time, which overlap. That bounds the memory. 0 is all.
    - `losses`: terms of its own with their weights, which join LOSS.NAMES wherever there is a target.
    - `own_objective`: training calls its `objective(example)` for a loss [batch], and neither `forward` nor LOSS.NAMES.
    - `shortcuts`: it takes any number of coils and rows equally well, so outside training it may get fewer.
    - `classes`: for each task, the names of the classes in its outputs. The config sets this.
    """

    input: Literal["maps", "espirit", "calibration", "kspace"] = "maps"
    adjacent: int = 1
    refines_maps: bool = False
    cartesian: bool = False
    frame_by_frame: bool = False
    losses: Mapping[str, float] = field(default_factory=dict, hash=False)
    own_objective: bool = False
    classes: Classes = field(default_factory=dict, hash=False)
    shortcuts: bool = False
    series: bool = False
    window: int = 0
    depth: Literal["none", "optional", "required"] = "none"
    fits_kernels: bool = False
