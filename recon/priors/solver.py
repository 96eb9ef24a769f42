"""FISTA (Beck and Teboulle, SIAM Journal on Imaging Sciences 2(1), 2009)."""

from collections.abc import Callable

from torch import Tensor

from recon.physics import Measurement
from recon.physics.algebra import per_sample
from recon.physics.measurement import brightness

Prox = Callable[[Tensor, Tensor], Tensor]


def fista(y: Measurement, prox: Prox, weight: float | Tensor, steps: int, start: Tensor | None = None) -> Tensor:
    """The image that minimises ½‖Ax − y‖² + λ R(x), where `prox(x, λ)` is the proximal operator of λR.

    λ is `weight` times the image's brightness, so it holds at any scale. The weight may be a tensor [batch]. It works
    on any encoding, and begins at `start`, or else at the zero-filled image.
    """
    norm = y.encoding.norm()
    step = 1 / (norm.amax(2, keepdim=True) if isinstance(norm, Tensor) else norm)  # A prior may link the frames.
    strength = step * per_sample(weight * brightness(y), y.kspace)
    x = v = y.adjoint(y.kspace) if start is None else start
    t = 1.0
    for _ in range(steps):
        previous = x
        x = prox(v - step * y.gradient(v), strength)
        next_t = (1 + (1 + 4 * t * t) ** 0.5) / 2
        v = x + (t - 1) / next_t * (x - previous)
        t = next_t
    return x
