"""The network for slices on a volume. It proposes on the planes across each axis, and CG steps fit their mean.

The three views gain almost 1 dB over one. It holds the network's features for a few planes at a time, and under a 3-D
trajectory works through the coils one by one.
"""

from functools import reduce
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from recon.models.blocks.filters import local_mean
from recon.models.blocks.runs import Run, runs_of
from recon.models.espirit_net import (
    CORRECTED_STAGES,
    MEMORY,
    SETS,
    Unrolled,
    cg_sense,
    context_of,
    corrected_maps,
    fit,
    freedom_of,
    misfit_level,
    with_two_sets,
)
from recon.models.espirit_net_2 import EspiritNet2, fully_sampled, grain_of, hints_of, missing_share
from recon.physics import Measurement, fftc, rss
from recon.physics.encoding.fourier import DEPTH, SPACE
from recon.physics.measurement import coil_images_of, maps_of, residuals
from recon.physics.padding import with_padding_acquired
from recon.physics.tiling import join
from recon.stages.basic import espirit_maps
from recon.structures import Estimate
from recon.structures.names import ERROR

FEW_SHOTS = 0.08  # Where a 3-D trajectory acquires less than this share of k-space, twice the CG steps pay.


class Known(NamedTuple):
    """What the stages know of the scan. Like all volumes here, each is [batch, channel, D, H, W]."""

    acquired: Tensor
    grain: Tensor
    hints: Tensor
    strengths: Tensor  # of the maps
    misfit: Tensor

    def context(self) -> Tensor:
        return context_of(self.strengths, self.misfit, self.acquired)


class Proposal(NamedTuple):
    image: Tensor
    phase: Tensor
    freedom: Tensor  # as the network gives it
    memory: Tensor


def reconstruct_volume(net: EspiritNet2, y: Measurement) -> Estimate:
    y, band = with_padding_acquired(y)
    if estimate := fully_sampled(y):
        return estimate
    y = espirit_maps(y)
    is_sparse = y.encoding.couples_planes and bool((y.acquired_share < FEW_SHOTS).any())
    cg_steps = 2 * net.cg_steps if is_sparse else net.cg_steps
    x = proposal = cg_sense(y, steps=2 * cg_steps)
    known = _known(y, x, band)
    memories = dict.fromkeys(SPACE, x.real.new_zeros(len(x), MEMORY, *x.shape[2:]))
    images = [x]

    for stage in range(net.stages):
        if stage in CORRECTED_STAGES:
            y, known = _corrected(y, x.detach(), known)
        total = freedom = torch.zeros((), device=x.device)
        for axis in reversed(SPACE):  # The planes themselves come last, and give the phase.
            view = _propose_across(axis, net, stage, x, proposal, memories[axis], known)
            memories[axis] = view.memory
            total = total + view.image
            freedom = freedom + freedom_of(_as_channels(view.freedom), _two_sets(x))[:, : x.shape[1]]
        proposal = total / len(SPACE)
        x = fit(y, proposal, view.phase, freedom / len(SPACE), cg_steps)
        images.append(x)
    # The last layers know no 3-D trajectory, and their expected error would be far too small. A loss still needs it.
    if y.encoding.couples_planes and not net.training:
        return Estimate((x * known.strengths[:, : x.shape[1]],), maps=y.maps)
    return _finish(net, y, images, view._replace(image=proposal), known)


@torch.no_grad()
def _known(y: Measurement, x: Tensor, band: Tensor) -> Known:
    """What holds for all stages. The first correction gives the rest."""
    share = 1 - missing_share(y, band)
    acquired = share.expand_as(x[:, :1])
    grain = join((grain_of(_planes(y, run), run.of(acquired)) for run in runs_of(x)), DEPTH)
    hints = _as_volume(hints_of(y, grain, share, band), len(x))
    return Known(acquired, grain, hints, strengths=torch.empty(0), misfit=torch.empty(0))


@torch.no_grad()
def _corrected(y: Measurement, x: Tensor, known: Known) -> tuple[Measurement, Known]:
    """A 3-D trajectory covers the centre so densely that its maps need no correction."""
    if not y.encoding.couples_planes:
        y = y.with_maps(corrected_maps(y, x))
    power = reduce(torch.add, (rss(part).square() for part in residuals(y, x)))
    misfit = local_mean(power.sqrt()[:, None]) / known.acquired.sqrt()
    return y, known._replace(strengths=_two_sets(rss(maps_of(y), 2)), misfit=misfit)


def _propose_across(
    axis: int, net: EspiritNet2, stage: int, x: Tensor, proposal: Tensor, memory: Tensor, known: Known
) -> Proposal:
    def propose(run: Run) -> Proposal:
        def planes(volume: Tensor) -> Tensor:
            return run.of(volume.transpose(DEPTH, axis))

        own = Known(*map(planes, known))
        inputs = torch.cat([own.context(), _as_channels(planes(memory))], 1)
        bias = net.bias_of(_as_channels(own.hints), own.misfit)
        image, phase, *channels = net.propose(stage, _two_sets(planes(x)), _two_sets(planes(proposal)), inputs, bias)
        sets = slice(x.shape[1])
        return Proposal(image[:, sets], phase[:, sets], *(_as_volume(each, len(x)) for each in channels))

    parts = zip(*map(propose, runs_of(x.transpose(DEPTH, axis))), strict=True)
    return Proposal(*(join((each.transpose(DEPTH, axis) for each in part), axis) for part in parts))


def _finish(net: EspiritNet2, y: Measurement, images: list[Tensor], last: Proposal, known: Known) -> Estimate:
    """With the acquired samples, the noise floor and the expected error, as for a single slice."""
    modelled = y.expand(images[-1])
    residual = y.residual(modelled)
    coil_images = modelled - residual

    def finish(run: Run) -> tuple[Tensor, Tensor]:
        own = Known(*map(run.of, known))
        unrolled = Unrolled(
            y=_planes(y, run),
            images=[_two_sets(run.of(image)) for image in images],
            proposal=_two_sets(run.of(last.image)),
            freedom=_as_channels(run.of(last.freedom)),
            features=torch.cat([own.context()[:, SETS:], _as_channels(run.of(last.memory))], 1),
        )
        misfit = misfit_level(run.of(residual).detach(), own.acquired)
        hints = _as_channels(own.hints)
        return net.image_and_error(unrolled, run.of(coil_images), misfit, own.grain, hints, 1 - own.acquired)

    image, error = (join(each, DEPTH) for each in zip(*map(finish, runs_of(residual)), strict=True))
    return Estimate((image,), kspace=fftc(coil_images), maps=y.maps, extras={ERROR: error[:, 0]})


def _planes(y: Measurement, run: Run) -> Measurement:
    """Some planes of the zero-filled coil images as a scan of their own, for what is computed within a plane."""
    kspace = fftc(run.of(coil_images_of(y)))
    mask = torch.ones_like(kspace[:1, :1, :1, :1], dtype=torch.bool)
    return with_two_sets(Measurement(kspace, mask, maps=run.of(maps_of(y), dim=3)))


def _two_sets(volume: Tensor) -> Tensor:
    return F.pad(volume, (0, 0) * 3 + (0, SETS - volume.shape[1]))


def _as_channels(volume: Tensor) -> Tensor:
    """As a network's [batch × D, channel, H, W], with the channels last in memory."""
    return volume.movedim(1, -1).flatten(0, 1).contiguous().movedim(-1, 1)


def _as_volume(channels: Tensor, batch: int) -> Tensor:
    return channels.unflatten(0, (batch, -1)).transpose(1, 2)
