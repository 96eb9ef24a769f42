"""The model that ships with its weights. configs/pretrained.yaml trains them, on simulated data alone."""

from pathlib import Path

import torch

from recon.models.base import MODELS
from recon.models.espirit_net import EspiritNet

PRETRAINED = "pretrained"


@MODELS.register(PRETRAINED)
def pretrained() -> EspiritNet:
    model = EspiritNet()
    model.load_state_dict(torch.load(Path(__file__).with_suffix(".pyth"), map_location="cpu", weights_only=True))
    return model
