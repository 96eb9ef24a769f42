"""Total variation over space and time, by gradient projection on its dual (Chambolle, 2004)."""

import torch
from torch import Tensor

from recon.physics.algebra import per_sample
from recon.physics.encoding.fourier import PLANE, TIME
from recon.priors.shrinking import TINY, power

MOST_GAP = 2  # A series is a cycle if its ends differ by at most this many of its largest steps.


class TotalVariation:
    """The proximal operator of `space` × the isotropic variation along `dims` + `time` × Σ |xₜ₊₁ − xₜ|.

    It takes a few `steps` that go on from those of the last call, so make a new one for each solve. The last frame is
    linked to the first where the two are alike: in a cine, but not after a contrast agent.
    """

    def __init__(self, space: float = 1, time: float = 0, steps: int = 4, dims: tuple[int, ...] = PLANE) -> None:
        self.terms = [(weight, axes) for weight, axes in ((space, dims), (time, (TIME,))) if weight]
        self.steps = steps
        self.duals: dict[int, Tensor] = {}

    def __call__(self, x: Tensor, strength: Tensor) -> Tensor:
        limits = [strength * weight * (_links(x) if dims == (TIME,) else 1) for weight, dims in self.terms]
        duals = self.duals = self.duals or {dim: torch.zeros_like(x) for _, dims in self.terms for dim in dims}
        rate = 1 / (2 * len(duals) + 1)  # The steps converge below 1 / (2 axes).
        for _ in range(self.steps):
            image = self._image(x)
            for limit, (_, dims) in zip(limits, self.terms, strict=True):
                moved = [torch.add(duals[dim], image.roll(-1, dim) - image, alpha=rate) for dim in dims]
                factor = (limit * sum(map(power, moved), x.real.new_full((), TINY)).rsqrt()).clamp(max=1)
                duals.update((dim, dual * factor) for dim, dual in zip(dims, moved, strict=True))
        return self._image(x)

    def _image(self, x: Tensor) -> Tensor:
        for dim, dual in self.duals.items():
            x = (x + dual).sub_(dual.roll(1, dim))
        return x


def _links(x: Tensor) -> Tensor:
    """[batch, 1, time, 1, 1]: 1 where a frame is linked to the next, and else 0."""
    steps = power(x.roll(-1, TIME) - x).sum((1, *PLANE))
    is_cycle = steps[:, -1] <= MOST_GAP**2 * steps[:, :-1].amax(1) if x.shape[TIME] > 2 else steps[:, -1] < 0
    is_inner = torch.arange(x.shape[TIME], device=x.device) < x.shape[TIME] - 1
    return (is_inner[:, None, None] | per_sample(is_cycle, x)).float()
