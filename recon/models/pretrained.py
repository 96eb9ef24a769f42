"""The architecture of pretrained.pyth, the checkpoint that ships. configs/pretrained.yaml trains it."""

from functools import partial

from recon.models.base import MODELS
from recon.models.espirit_net import EspiritNet

MODELS.register("pretrained")(partial(EspiritNet, stages=7, channels=24, cg_steps=4))
