"""The built-in heads. Each takes [N, 1, H, W] magnitudes whose bright tissue is near 1, and gives logits."""

import math
from itertools import pairwise

from torch import Tensor, nn

from recon.errors import ReconError
from recon.models.blocks.unet import UNet
from recon.models.extended import HEADS
from recon.structures.tasks import CLASSIFICATION, SEGMENTATION

MAX_WIDTH = 2048  # the channels of its deepest level
BACKGROUND_ODDS = 20  # Most pixels are of the first class. A head that starts so spends no steps on finding that out.


def _check_width(channels: int, pools: int) -> None:
    if channels * 2**pools > MAX_WIDTH:
        raise ReconError(f"a head of {channels} CHANNELS, doubled at {pools} POOLS, is past the limit of {MAX_WIDTH:,}")


@HEADS[SEGMENTATION].register("unet")
class Segmenter(UNet):
    """It gives [N, classes, H, W]."""

    def __init__(self, classes: int, channels: int, pools: int) -> None:
        _check_width(channels, pools)
        super().__init__(1, classes, channels, pools)
        nn.init.constant_(self.head.get_parameter("bias")[1:], -math.log(BACKGROUND_ODDS))


@HEADS[CLASSIFICATION].register("cnn")
class Classifier(nn.Module):
    """It gives [N, classes]. Each place has its own logits, and the highest count most, for a finding may be small."""

    real_valued = True

    def __init__(self, classes: int, channels: int, pools: int) -> None:
        super().__init__()
        _check_width(channels, pools)
        widths = [channels * 2**level for level in range(pools + 1)]
        self.features = nn.Sequential(*_layer(1, channels))
        for inputs, outputs in pairwise(widths):
            self.features.extend([nn.MaxPool2d(2, ceil_mode=True), *_layer(inputs, outputs), *_layer(outputs, outputs)])
        self.logits = nn.Conv2d(widths[-1], classes, 1)

    def forward(self, planes: Tensor) -> Tensor:
        logits = self.logits(self.features(planes)).flatten(2).float()
        return logits.logsumexp(2) - math.log(logits.shape[2])


def _layer(inputs: int, outputs: int) -> list[nn.Module]:
    """Batch norm takes away what all images share. Normalised image by image, that drowns the findings."""
    return [nn.Conv2d(inputs, outputs, 3, padding=1, bias=False), nn.BatchNorm2d(outputs), nn.LeakyReLU(0.2)]
