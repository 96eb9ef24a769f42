"""Reconstruction methods: each is an `nn.Module` with `forward(y: Measurement) -> Estimate`.

Every file of this folder is imported, which registers its model.
"""

import importlib
import pkgutil

from recon.models.base import MODELS

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")

__all__ = ["MODELS"]
