"""Reconstruction methods: each is an `nn.Module` with `forward(y: Measurement) -> Estimate`.

Importing a model's file registers it.
"""

from recon.models import cg_sense, grappa, rim, sparsity, unet, varnet, zero_filled  # noqa: F401
from recon.models.base import MODELS

__all__ = ["MODELS"]
