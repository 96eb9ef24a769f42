"""How a series changes from each frame to the next, at a fixed place or along its motion. The last leads to the first.

Images are real [batch, set, time, readout, phase, 2].
"""

import torch
from torch import Tensor

from recon.models.blocks.filters import local_mean
from recon.physics.algebra import nonzero
from recon.physics.encoding.fourier import PLANE

FRAMES = 2  # The axes are counted from the front.
ROWS = 3
COLUMNS = 4
SLOPE = (0.8, -0.17)  # The weights of the first and second neighbours, which keep a derivative true for fine detail.
SMOOTHINGS = 3  # of `local_mean`, over which the motion is taken to be the same
MOST_GROWTH = 0.025  # A frame whose brightness changes by twice this has another contrast, which is no motion.
FLATTEST = 5e-5  # Where the squared slope of the image is below this, it shows no motion.


def following(x: Tensor) -> Tensor:
    return x.roll(-1, FRAMES)


def preceding(x: Tensor) -> Tensor:
    return x.roll(1, FRAMES)


def _slope(x: Tensor, dim: int) -> Tensor:
    near, far = SLOPE
    return torch.add(near * (x.roll(-1, dim) - x.roll(1, dim)), x.roll(-2, dim) - x.roll(2, dim), alpha=far)


class Change:
    """vₜ₊₁ − vₜ."""

    def of(self, v: Tensor) -> Tensor:
        return following(v) - v

    def adjoint(self, change: Tensor) -> Tensor:
        return preceding(change) - change


class ChangeAlongFlow(Change):
    """vₜ₊₁ − vₜ + u · ∇(vₜ₊₁ + vₜ) / 2, which is zero for tissue that only moves by the flow u.

    The flow is that of the magnitude of `like`, by local least squares (Lucas and Kanade, 1981).
    """

    def __init__(self, like: Tensor) -> None:
        power = like.detach().square().sum(1, keepdim=True)
        image = (power[..., 0] + power[..., 1]).sqrt()
        change = following(image) - image
        middle = image + change / 2
        growth = (change * middle).sum(PLANE, keepdim=True) / nonzero(middle.square().sum(PLANE, keepdim=True))
        change = change * (2 - growth.abs() / MOST_GROWTH).clamp(0, 1)
        down, across = (_slope(middle, dim) for dim in (ROWS, COLUMNS))
        products = torch.stack([down * down, across * across, down * across, down * change, across * change])
        for _ in range(SMOOTHINGS):
            products = local_mean(products)
        a, b, mixed, pull_down, pull_across = products
        a, b = a + FLATTEST, b + FLATTEST
        divisor = -2 * (a * b - mixed.square()).clamp(min=FLATTEST**2)
        halves = (b * pull_down - mixed * pull_across) / divisor, (a * pull_across - mixed * pull_down) / divisor
        self.half_down, self.half_across = (torch.stack([half, half], -1) for half in halves)

    def of(self, v: Tensor) -> Tensor:
        later = following(v)
        both = later + v
        change = torch.addcmul(later - v, self.half_down, _slope(both, ROWS))
        return torch.addcmul(change, self.half_across, _slope(both, COLUMNS))

    def adjoint(self, change: Tensor) -> Tensor:
        carried = _slope(self.half_down * change, ROWS) + _slope(self.half_across * change, COLUMNS)
        return preceding(change - carried) - change - carried
