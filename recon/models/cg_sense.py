"""CG-SENSE (Pruessmann et al., Magnetic Resonance in Medicine 46:638, 2001)."""

from torch import Tensor

from recon.models.base import MODELS
from recon.models.classical import Classical
from recon.physics import Measurement, conjugate_gradient


@MODELS.register("cg_sense")
class CGSense(Classical):
    """Solves (AᴴA + weight) x = Aᴴy."""

    def __init__(self, weight: float = 0.02, steps: int = 30, sets: int = 2) -> None:
        super().__init__(weight, steps, sets)

    def solve(self, y: Measurement) -> Tensor:
        return conjugate_gradient(lambda x: y.normal(x) + self.weight * x, y.adjoint(y.kspace), self.steps)
