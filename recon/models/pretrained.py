"""The architectures of the checkpoints that ship, which lie beside this file under the same names."""

from dataclasses import replace
from functools import partial

from recon.models.base import MODELS
from recon.models.espirit_net import EspiritNet
from recon.models.espirit_net_2 import EspiritNet2
from recon.models.second_opinion import with_second_opinion
from recon.models.series_net import SeriesNet
from recon.models.volume_pass import reconstruct_volume
from recon.physics import Measurement
from recon.physics.encoding.fourier import TIME
from recon.structures import Estimate

NEWEST = "pretrained"
FIRST = "pretrained_v1"
FOR_SLICES = "pretrained_v2"
FOR_SERIES = "pretrained_series"
PARTS = {NEWEST: {"": FOR_SLICES, "series.": FOR_SERIES}}  # It has no file of its own, but these under these prefixes.
FEWEST_ALIKE = 4  # frames under one mask

MODELS.register(FIRST)(partial(EspiritNet, stages=7, channels=24, cg_steps=4))
MODELS.register(FOR_SLICES)(partial(EspiritNet2, stages=7, channels=24, cg_steps=5))
MODELS.register(FOR_SERIES)(partial(SeriesNet, stages=7, channels=24, cg_steps=5))


def weights_for(name: str, model_name: str) -> str:
    """As starting weights for one of its two networks, `pretrained` stands for those of that network."""
    parts = {"espirit_net_2": FOR_SLICES, "series_net": FOR_SERIES}
    return parts.get(model_name, name) if name == NEWEST else name


@MODELS.register(NEWEST)
class Pretrained(EspiritNet2):
    """The network for single slices, which also takes volumes, and hands frames and echoes on to the one for series."""

    needs = replace(SeriesNet.needs, depth="optional")

    def __init__(self, stages: int = 7, channels: int = 24, cg_steps: int = 5) -> None:
        super().__init__(stages, channels, cg_steps)
        self.series = SeriesNet(stages, channels, cg_steps)

    def forward(self, y: Measurement) -> Estimate:
        if y.is_slab:
            return with_second_opinion(y, reconstruct_volume(self, y))
        if _frames_help_each_other(y):
            return self.series(y)
        return with_second_opinion(y, super().forward(y))


def _frames_help_each_other(y: Measurement) -> bool:
    """A few that all have the same lines do not."""
    if y.frames == 1:
        return False
    return y.frames >= FEWEST_ALIKE or y.encoding.has_shots or bool(y.mask.diff(dim=TIME).any())
