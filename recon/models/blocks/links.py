"""The links between the frames of a series, and a fit to the data under them.

Frame t is linked to frame t + 1, and the last to the first. Images are taken apart into their `parts` along and across
a local phase: real [batch, set, time, readout, phase, 2].
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from recon.models.blocks.filters import local_mean
from recon.models.blocks.flow import FRAMES, Change
from recon.physics import Measurement, conjugate_gradient, numerics
from recon.physics.algebra import nonzero, per_sample

# The share of the energy that cancels in the mean over time. Below the first, as in a cine, all frames have one phase.
# From the second on, as with echoes, each has its own.
INCOHERENCE = (0.005, 0.025)
TYPICAL_SHARE = 0.1  # The preconditioner takes the data to weigh so much in each pixel.
BLOCK = 8  # pixels a side, over which a frame is predicted from the others
BLOCK_RIDGE = 1e-3  # relative to the block's energy
FAINTEST_BLOCK = 1e-4


def to_parts(x: Tensor, phase: Tensor) -> Tensor:
    return torch.view_as_real(x * phase.conj())


def from_parts(parts: Tensor, phase: Tensor) -> Tensor:
    return torch.view_as_complex(parts.contiguous()) * phase


def carrier(x: Tensor) -> Tensor:
    """The local phase of each frame, without which neighbouring frames look alike."""
    smooth = local_mean(x)
    mean = smooth.mean(FRAMES, keepdim=True)
    coherent = mean.abs().square().flatten(1).sum(1)
    total = smooth.abs().mean(FRAMES).square().flatten(1).sum(1)
    least, most = INCOHERENCE
    own_share = ((1 - coherent / nonzero(total) - least) / (most - least)).clamp(0, 1)
    return nonzero((mean + per_sample(own_share, x) * (smooth - mean)).sgn())


def innovation(parts: Tensor, offset: int) -> Tensor:
    """What no combination of the other frames explains of each frame, in blocks that start `offset` pixels early.

    That is a regression which leaves one out, in closed form. It follows a decay, a contrast agent and small motion.
    """
    rows, columns = parts.shape[3:5]
    offset %= BLOCK
    whole = F.pad(parts, (0, 0, offset, -(columns + offset) % BLOCK, offset, -(rows + offset) % BLOCK))
    blocks = whole.unflatten(4, (-1, BLOCK)).unflatten(3, (-1, BLOCK)).movedim((3, 5, FRAMES), (1, 2, 3))
    matrices = blocks.flatten(4)
    with numerics.without_autocast(parts), numerics.exact_products():
        gram = matrices.detach() @ matrices.detach().mT
        ridge = BLOCK_RIDGE * gram.diagonal(0, -2, -1).mean(-1) + FAINTEST_BLOCK
        identity = torch.eye(gram.shape[-1], device=gram.device)
        precision, _ = torch.linalg.inv_ex(gram + ridge[..., None, None] * identity)
        rest = (precision / precision.diagonal(0, -2, -1)[..., None]) @ matrices
    whole = rest.reshape(blocks.shape).movedim((1, 2, 3), (3, 5, FRAMES)).reshape(whole.shape)
    return whole[:, :, :, offset : offset + rows, offset : offset + columns]


@dataclass(frozen=True)
class Belief:
    """A normal law of the parts v of a series: stiffness (v − mean)² + strength (change of v − expected)²."""

    phase: Tensor
    mean: Tensor
    stiffness: Tensor
    change: Change
    expected: Tensor
    strength: Tensor  # of the link from each frame to the next

    def fit(self, y: Measurement, steps: int) -> Tensor:
        """The image that minimises that plus ‖Ax − y‖², by this many steps of CG from the mean."""
        conjugate_phase = self.phase.conj().resolve_conj()

        def operator(v: Tensor) -> Tensor:
            seen = torch.view_as_real(y.normal(from_parts(v, self.phase)) * conjugate_phase)
            return torch.addcmul(seen, self.stiffness, v) + self._tension(self.change.of(v))

        start = from_parts(self.mean, self.phase)
        stretch = self.change.of(self.mean) - self.expected
        descent = -to_parts(y.gradient(start), self.phase) - self._tension(stretch)
        ring = Ring(self.stiffness.detach() + TYPICAL_SHARE, self.strength.detach())
        return start + from_parts(conjugate_gradient(operator, descent, steps, ring.solve), self.phase)

    def _tension(self, stretch: Tensor) -> Tensor:
        return self.change.adjoint(self.strength * stretch)


class Ring:
    """Solves (diagonal + Dᵀ strength D) v = b for each pixel, where D takes the difference to the next frame.

    Thomas's algorithm solves the open chain, and the Sherman-Morrison formula closes it.
    """

    def __init__(self, diagonal: Tensor, strength: Tensor) -> None:
        *links, closing = strength.unbind(FRAMES)
        self.reciprocals: list[Tensor] = []
        self.ratios: list[Tensor] = []
        carried: Tensor | float = 0
        for own, link in zip(diagonal.unbind(FRAMES), [*links, 0 * closing], strict=True):
            held = own + carried
            self.reciprocals.append(1 / (held + link))
            self.ratios.append(link * self.reciprocals[-1])
            carried = held * self.ratios[-1]

        ends = torch.zeros_like(diagonal)
        ends[:, :, 0] += 1
        ends[:, :, -1] -= 1
        response = self._solve_chain(ends)
        self.closure = response * (closing[:, :, None] / (1 + closing[:, :, None] * _gap(response)))

    def solve(self, b: Tensor) -> Tensor:
        v = self._solve_chain(b)
        return torch.addcmul(v, self.closure, _gap(v), value=-1)

    def _solve_chain(self, b: Tensor) -> Tensor:
        swept = list(b.unbind(FRAMES))
        for t in range(1, len(swept)):
            swept[t] = torch.addcmul(swept[t], self.ratios[t - 1], swept[t - 1])
        v = [each * reciprocal for each, reciprocal in zip(swept, self.reciprocals, strict=True)]
        for t in reversed(range(len(v) - 1)):
            v[t] = torch.addcmul(v[t], self.ratios[t], v[t + 1])
        return torch.stack(v, FRAMES)


def _gap(v: Tensor) -> Tensor:
    return v[:, :, :1] - v[:, :, -1:]
