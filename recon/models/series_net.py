"""`espirit_net_2` for frames or echoes, which it reconstructs together: `pretrained_series`.

Each stage sees a frame beside its neighbours. It proposes an image, and says for every pixel how firmly that is linked
to the next frame, along the motion. A few CG steps then fit all frames to their data at once. The parts that it shares
with `espirit_net_2` have the same names, so that training can go on from those weights.
"""

from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn

from recon import coils, stages
from recon.errors import ReconError
from recon.models.base import MODELS, require_positive
from recon.models.blocks.channels import to_channels
from recon.models.blocks.error_net import ErrorNet, on_log_scale
from recon.models.blocks.filters import local_mean
from recon.models.blocks.flow import FRAMES, Change, ChangeAlongFlow, following
from recon.models.blocks.links import Belief, carrier, from_parts, innovation, to_parts
from recon.models.blocks.resnet import conv
from recon.models.blocks.runs import Run, runs_of
from recon.models.espirit_net import (
    CORRECTED_STAGES,
    FINAL_GAIN,
    LEAST_STIFFNESS,
    MEMORY,
    SETS,
    UPDATE_GAIN,
    Proposer,
    Unrolled,
    context_of,
    corrected_maps,
    misfit_level,
    stiffness_for,
    strengths_of,
    with_acquired,
    with_two_sets,
)
from recon.models.espirit_net_2 import (
    ERROR_FEATURES,
    HINTS,
    SIGNS,
    Bottom,
    evidence,
    fully_sampled,
    grain_of,
    hints_of,
    missing_share,
    silence,
)
from recon.physics import Measurement, fftc, rss
from recon.physics.algebra import nonzero
from recon.physics.encoding.fourier import PLANE, TIME
from recon.physics.measurement import in_frames
from recon.physics.padding import with_padding_acquired
from recon.physics.tiling import join
from recon.structures import Estimate, Needs
from recon.structures.names import ERROR

WINDOW = 32  # frames. A heartbeat mostly fits into one.
PARTS = 2 * SETS  # The channels of an image: along and across the phase, for each set of maps.
NEIGHBOURS = 5 * PARTS + 2 + 3 + 2 * MEMORY  # the channels of `View.neighbourhood`
LINK_OUTPUTS = 5  # images, in the order of `_propose`
START_RIDGE = 0.002
START_STRENGTH = 0.03
# Before the network has its say, a link has the strength LINK_SCALE / (local change + LEAST_CHANGE).
LINK_SCALE = 0.005
LEAST_CHANGE = 0.01
MOST_LOG_STRENGTH = 5.0  # The network scales that by the exponential of at most this.
LEAST_FREEDOM = 0.1
FIRST_WITH_FLOW = 2  # The image of an earlier stage is too poor to show the motion.
NON_CARTESIAN_STEPS = 2  # times as many
CHANGE_GAIN = 8  # It brings the differences between frames to a size near 1.


@MODELS.register("series_net")
class SeriesNet(nn.Module):
    """Its image has no noise floor, for that would lay a haze over what the frames together show to be empty."""

    needs = Needs(input="espirit", series=True, window=WINDOW, shortcuts=True, losses={"error_nll": 0.05})

    def __init__(self, stages: int = 7, channels: int = 24, cg_steps: int = 5) -> None:
        super().__init__()
        require_positive(stages=stages, channels=channels, cg_steps=cg_steps)
        self.stages = stages
        self.cg_steps = cg_steps
        self.proposer = Proposer(2 * PARTS + SETS + 2 + MEMORY, 2 * PARTS + MEMORY, channels, stages)
        self.proposer.bottom = Bottom(3 * channels, 4 * channels)
        self.hints = nn.Sequential(nn.Conv2d(HINTS + 1, 32, 1), nn.ReLU(True), nn.Conv2d(32, channels, 1))
        self.neighbours = conv(NEIGHBOURS, channels)
        self.links = nn.Conv2d(channels, LINK_OUTPUTS * PARTS, 1)
        self.blend = nn.Sequential(conv(7 + MEMORY, channels), nn.ReLU(True), conv(channels, 2))
        self.error = ErrorNet(signs=SIGNS, features=ERROR_FEATURES)
        for layer in (self.hints[-1], self.neighbours, self.links, self.blend[-1]):
            silence(layer)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, y: Measurement) -> Estimate:
        if y.is_slab:
            raise ReconError("this model is for frames and echoes, and not for the planes of a volume; take pretrained")
        y, band = with_padding_acquired(y)
        if estimate := fully_sampled(y):
            return estimate
        missing = missing_share(y, band)
        acquired = (1 - missing).expand(len(y.kspace), 1, y.kspace.shape[FRAMES], 1, 1)
        with torch.no_grad():
            hints = hints_of(y, grain_of(y, acquired), acquired, band)

        unrolled = self._unroll(y, acquired, hints)
        modelled = rss(unrolled.y.expand(unrolled.images[-1]))[:, None]
        results = (self._finish(run, unrolled, modelled, acquired, hints) for run in runs_of(modelled))
        image, kspace, error = (join(each, FRAMES) for each in zip(*results, strict=True))
        return Estimate((image,), kspace=kspace, maps=unrolled.y.maps, extras={ERROR: error[:, 0]})

    def _unroll(self, y: Measurement, acquired: Tensor, hints: Tensor) -> Unrolled:
        y = with_two_sets(stages.maps(y, coils.soft_espirit))
        cg_steps = NON_CARTESIAN_STEPS * self.cg_steps if y.encoding.has_shots else self.cg_steps
        with torch.no_grad():
            x = proposal = _start(y, steps=2 * cg_steps)
            places = _places(y, x)
        memory = to_channels(x.real.new_zeros(len(x), *x.shape[2:], MEMORY), dim=-1)
        images = [x]

        for stage in range(self.stages):
            if stage in CORRECTED_STAGES:
                with torch.no_grad():
                    y = y.with_maps(corrected_maps(y, x, are_shared=True))
                    misfit = misfit_level(y.residual(y.expand(x)), acquired)
                    context = context_of(strengths_of(y), misfit, acquired)
                    known = torch.cat([hints, to_channels(on_log_scale(misfit))], 1)
            phase = carrier(x.detach())
            parts = to_parts(x, phase)
            view = View(
                parts=parts,
                mean=parts.mean(FRAMES, keepdim=True),
                news=innovation(parts, offset=3 * stage),
                moved=to_parts(x - proposal, phase),
                context=context,
                known=known,
                places=places,
                memory=memory,
                change=ChangeAlongFlow(parts) if stage >= FIRST_WITH_FLOW else Change(),
            )
            belief, freedom, memory = self._believe(y, phase, view, self.proposer.gains_of(stage))
            proposal = from_parts(belief.mean, phase)
            x = belief.fit(y, cg_steps)
            images.append(x)
        return Unrolled(y, images, proposal, freedom, features=torch.cat([context[:, SETS:], memory], 1))

    def _believe(
        self, y: Measurement, phase: Tensor, view: "View", gains: list[Tensor]
    ) -> tuple[Belief, Tensor, Tensor]:
        """Also returns the freedom and the memory as channels. With `links` at zero, frames are linked where alike."""
        proposals = zip(*(self._propose(view, run, gains) for run in runs_of(view.parts)), strict=True)
        mean, stiffness, factor, kept_change, kept_trend, freedom, memory = (join(x, FRAMES) for x in proposals)
        change = view.change.of(mean)
        expected = torch.addcmul(kept_change * change, kept_trend, _trend(mean, change))
        weight = stiffness_for(y)
        belief = Belief(
            phase=phase,
            mean=mean,
            stiffness=(weight + LEAST_STIFFNESS) * stiffness - weight,
            change=view.change,
            expected=expected,
            strength=factor * (LINK_SCALE / (_local_size(change - expected) + LEAST_CHANGE))[..., None],
        )
        return belief, to_channels(freedom[:, 0], dim=-1), to_channels(memory[:, 0], dim=-1)

    def _propose(self, view: "View", run: Run, gains: list[Tensor]) -> tuple[Tensor, ...]:
        """For some frames, with the time on the axis FRAMES of each result."""
        parts = run.of(view.parts)
        news = run.of(view.news)
        own = _as_channels(parts), _as_channels(UPDATE_GAIN * run.of(view.moved))
        inputs = torch.cat([*own, run.of_channels(view.context), run.of_channels(view.memory)], 1)
        bias = self.hints(run.of_channels(view.known)) + self.neighbours(view.neighbourhood(run))
        features = self.proposer.features(inputs, gains, bias)
        rows, columns = inputs.shape[-2:]
        outputs = torch.cat([self.proposer.head(features), self.links(features)], 1)[..., :rows, :columns].float()
        outputs = outputs.movedim(1, -1).unflatten(0, (len(parts), 1, -1))
        update, freedom, memory, links = outputs.split([PARTS, PARTS, MEMORY, LINK_OUTPUTS * PARTS], -1)
        from_others, from_neighbours, strength, kept_change, kept_trend = map(_as_parts, links.split(PARTS, -1))

        curvature = (run.of(view.parts, -1) + run.of(view.parts, 1)) / 2 - parts
        mean = parts + _as_parts(update) / UPDATE_GAIN - from_others.tanh() * news + from_neighbours.tanh() * curvature
        stiffness = (LEAST_FREEDOM + (1 - LEAST_FREEDOM) * (2 * _as_parts(freedom) + 1).sigmoid()) ** -2
        factor = (MOST_LOG_STRENGTH * (2 * strength / MOST_LOG_STRENGTH).tanh()).exp()
        return mean, stiffness, factor, kept_change.tanh(), (2 * kept_trend).tanh(), freedom.clone(), memory.clone()

    def _finish(
        self, run: Run, whole: Unrolled, modelled: Tensor, acquired: Tensor, hints: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The magnitude, the k-space and the error of some frames.

        The acquired samples bring back what the maps miss, but also their noise. So each pixel takes its share.
        """
        unrolled = Unrolled(
            y=in_frames(whole.y, partial(run.of, dim=TIME)),
            images=list(map(run.of, whole.images)),
            proposal=run.of(whole.proposal),
            freedom=run.of_channels(whole.freedom),
            features=run.of_channels(whole.features),
        )
        missing = 1 - run.of(acquired)
        coil_images, noise = with_acquired(unrolled, 1 - missing)
        filled = rss(coil_images)[:, None]
        before, own, after = (run.of(modelled, shift) for shift in (-1, 0, 1))
        differences = (FINAL_GAIN * x for x in (noise, filled - own, before - own, after - own))
        outputs = self.blend(torch.cat([to_channels(filled, *differences), unrolled.features], 1)).float()
        share, offset = (x.reshape(filled.shape) for x in outputs.unbind(1))
        image = (filled + missing * ((2 * share + 1).sigmoid() * (own - filled) + offset / FINAL_GAIN)).relu()

        features = torch.cat([run.of_channels(hints), unrolled.features], 1)
        error = self.error(*evidence(unrolled, coil_images, noise, features)).reshape(image.shape)
        return image, fftc(coil_images), missing.sqrt() * error


class View(NamedTuple):
    """What a stage sees of the whole series: four images as parts, and then channels."""

    parts: Tensor
    mean: Tensor  # over time
    news: Tensor  # the innovation
    moved: Tensor  # by the data, from the last proposal
    context: Tensor
    known: Tensor  # of the scan
    places: Tensor
    memory: Tensor
    change: Change  # that the links act on

    def neighbourhood(self, run: Run) -> Tensor:
        """What the other frames tell of these, as channels."""
        earlier, before, own, after, later = (run.of(self.parts, shift) for shift in range(-2, 3))
        news = run.of(self.news)
        differences = [other - own for other in (before, after, (earlier + later) / 2, self.mean)]
        changes = (_as_channels(CHANGE_GAIN * x) for x in (*differences, news))
        sizes = to_channels(on_log_scale(_local_size(after - own)), on_log_scale(_local_size(news)))
        memories = (run.of_channels(self.memory, shift) for shift in (-1, 1))
        return torch.cat([*changes, sizes, run.of_channels(self.places), *memories], 1)


def _as_channels(parts: Tensor) -> Tensor:
    return torch.cat(parts.unbind(1), -1).flatten(0, 1).movedim(-1, 1)


def _as_parts(channels: Tensor) -> Tensor:
    """From [batch, 1, time, readout, phase, PARTS]."""
    return torch.cat(channels.split(2, -1), 1)


def _start(y: Measurement, steps: int) -> Tensor:
    """CG-SENSE with equal links, which shares the samples among the frames."""
    x = y.adjoint(y.kspace)
    zeros = torch.zeros_like(torch.view_as_real(x))
    belief = Belief(
        phase=torch.ones_like(x),
        mean=zeros,
        stiffness=zeros + START_RIDGE,
        change=Change(),
        expected=zeros,
        strength=zeros + START_STRENGTH,
    )
    return belief.fit(y, steps)


def _places(y: Measurement, x: Tensor) -> Tensor:
    """As channels: whether a frame is the first or the last, and how much of its sampling the next one repeats."""
    like = x[:, :1]
    point = torch.zeros_like(like)
    point[..., x.shape[-2] // 2, x.shape[-1] // 2].fill_(1)
    spread = y.project(point)
    repeated = (spread.conj() * following(spread)).real.sum(PLANE, keepdim=True)
    repeated = repeated / nonzero(spread.abs().square().sum(PLANE, keepdim=True))
    numbers = torch.arange(x.shape[FRAMES], device=x.device)[:, None, None]
    is_first = (numbers == 0).float()
    return to_channels(*(each.expand(like.shape) for each in (is_first, is_first.flip(0), repeated)))


def _local_size(parts: Tensor) -> Tensor:
    """[batch, 1, time, readout, phase]: the root mean square around each pixel."""
    power = parts.detach().square().sum(1, keepdim=True)
    return local_mean(power[..., 0] + power[..., 1]).sqrt()


def _trend(parts: Tensor, change: Tensor) -> Tensor:
    """The part of the change that is in proportion to the image around each pixel, as under a decay."""
    middle = parts + change / 2
    along = middle.detach()[..., 0]
    rate = local_mean(along * change.detach()[..., 0]) / (local_mean(along.square()) + LEAST_CHANGE**2)
    return rate[..., None] * middle
