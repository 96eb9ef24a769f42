"""Drives DIRECT 2.2.0 and fastMRI 0.3.0, for the tests and the benchmarks. `make peers` installs them.

The peers hold complex numbers as a last axis of two: k-space is [batch, coil, H, W, 2].
"""

import sys
from functools import cache
from pathlib import Path
from unittest.mock import MagicMock

import torch

sys.path.append(str(Path(__file__).parent.parent / ".peers"))


@cache
def direct_transforms():
    # Its transforms import a compiled module for self-supervision, which loads only on Python 3.12.
    sys.modules.setdefault("direct.ssl._gaussian_fill", MagicMock())
    from direct.data import mri_transforms

    return mri_transforms


def direct_rim(steps=8, hidden_channels=64, **options):
    from direct.data import transforms
    from direct.nn.rim.rim import RIM

    options = {"depth": 2, "no_parameter_sharing": False, "image_initialization": "sense", **options}
    return RIM(transforms.fft2, transforms.ifft2, hidden_channels, length=steps, **options)


def direct_map_net(channels=8, pools=4):
    from direct.nn.unet.unet_2d import UnetModel2d

    return UnetModel2d(2, 2, channels, pools, 0.0)


def pairs(x):
    return torch.view_as_real(torch.as_tensor(x))


def five_axes(mask):
    """A (W,) or (H, W) mask as the peers shape it."""
    mask = torch.as_tensor(mask)
    return mask.reshape(1, 1, -1, mask.shape[-1], 1)


def direct_reconstruct(rim, kspace, mask, calibration=None, maps=None, map_net=None):
    """The magnitudes of the iterates at DIRECT's working scale, and that scale, for complex [batch, coil, H, W]."""
    from direct.data import transforms

    pipeline = direct_transforms()
    mask = five_axes(mask)
    sample = pipeline.ComputeScalingFactorModule()({"masked_kspace": pairs(kspace) * mask})
    sample = pipeline.NormalizeModule()(sample)
    if maps is None:
        # Its window is built on the default device.
        with torch.device(kspace.device):
            estimator = pipeline.EstimateSensitivityMapModule("masked_kspace", gaussian_sigma=0.7)
            maps = estimator({**sample, "acs_mask": five_axes(calibration)})["sensitivity_map"]
    else:
        maps = pairs(maps)
    if map_net is not None:
        maps = torch.stack([map_net(coil.permute(0, 3, 1, 2)).permute(0, 2, 3, 1) for coil in maps.unbind(1)], 1)
        maps = transforms.safe_divide(maps, transforms.root_sum_of_squares(maps, dim=1)[:, None, ..., None])
    iterates, _ = rim(None, sample["masked_kspace"], mask, maps)
    return [transforms.modulus(x.permute(0, 2, 3, 1)) for x in iterates], sample["scaling_factor"][:, None, None]


def direct_loss(iterates, target):
    """L1 + (1 − SSIM), averaged over the iterates, as DIRECT's RIM trains."""
    from direct.functionals import SSIMLoss

    ssim, data_range = SSIMLoss().to(target.device), target.max()[None]
    losses = [(x - target).abs().mean() + ssim(x[:, None], target[:, None], data_range) for x in iterates]
    return sum(losses) / len(losses)
