"""fastMRI's image-domain baseline."""

import torch
from torch import nn

from recon.models.base import MODELS
from recon.models.blocks.unet import UNet
from recon.physics import Measurement, rss
from recon.structures import Estimate, Needs

# Both are fastMRI's, which its weights expect.
EPSILON = 1e-11
CLIP = 6  # in standard deviations


@MODELS.register("unet")
class ImageUNet(nn.Module):
    """Cleans the cropped zero-filled magnitude (Zbontar et al., 2018, arXiv:1811.08839)."""

    needs = Needs(input="kspace")

    def __init__(self, channels: int = 32, pools: int = 4, dropout: float = 0.0) -> None:
        super().__init__()
        self.unet = UNet(1, 1, channels, pools, dropout)

    def forward(self, y: Measurement) -> Estimate:
        image = rss(y.coil_images)
        planes = y.crop(image).flatten(0, 1)[:, None]
        std, mean = torch.std_mean(planes, (2, 3), keepdim=True)
        standardised = ((planes - mean) / (std + EPSILON)).clamp(-CLIP, CLIP)
        planes = self.unet(standardised) * std + mean
        result = torch.zeros_like(image)
        y.crop(result).copy_(planes.reshape(y.crop(image).shape))
        return Estimate((result[:, None],))
