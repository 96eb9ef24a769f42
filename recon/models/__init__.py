"""Reconstruction methods, a file each, and the parts to build your own from.

A method is an `nn.Module` with `forward(y: Measurement) -> Estimate`, which `recon.load_model` gives by name.
`extended` puts any of them between a sampler, such as `loupe`, and `heads`.
"""

import importlib
import pkgutil

from recon.models.blocks.channels import to_channels, to_complex
from recon.models.blocks.denoisers import denoise, denoiser
from recon.models.classical import Classical
from recon.structures import Needs

__all__ = ["Classical", "Needs", "denoise", "denoiser", "to_channels", "to_complex"]

# Importing a file registers its method.
for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
