"""Priors without weights as proximal operators, and the solver that the methods of compressed sensing share.

An operator is called as `prox(x, strength)`, with an image [batch, set, time, readout, phase] and a strength that
broadcasts against it. It returns the z that minimises ½‖z − x‖² + strength R(z).
"""

from recon.priors.low_rank import LocallyLowRank, decay_curves, in_subspace, principal_curves
from recon.priors.shrinking import shrink_wavelets, soft_threshold
from recon.priors.solver import fista
from recon.priors.total_variation import TotalVariation

__all__ = [
    "LocallyLowRank",
    "TotalVariation",
    "decay_curves",
    "fista",
    "in_subspace",
    "principal_curves",
    "shrink_wavelets",
    "soft_threshold",
]
