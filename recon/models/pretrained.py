"""The architectures of the checkpoints that ship, which lie beside this file under the same names."""

from functools import partial

from recon.models.base import MODELS
from recon.models.espirit_net import EspiritNet
from recon.models.espirit_net_2 import EspiritNet2

NEWEST = "pretrained"
FIRST = "pretrained_v1"

MODELS.register(NEWEST)(partial(EspiritNet2, stages=7, channels=24, cg_steps=5))
MODELS.register(FIRST)(partial(EspiritNet, stages=7, channels=24, cg_steps=4))
