"""One optimiser step over all ranks: forward, loss, backward, the check that all is finite, and the update."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn

from recon import distributed
from recon.errors import ReconError, summarise
from recon.hardware import devices
from recon.hardware.devices import Readback
from recon.inference.objective import Losses, Objective
from recon.inference.pipeline import non_finite, overflow_hint
from recon.loader import group_by_shape, to_device
from recon.optimizer import set_learning_rate
from recon.structures import Sample

# Gradients start near 1, for the input is scaled. From torch's 2**16, fp16 would overflow and skip the first steps.
FIRST_LOSS_SCALE = 2.0**12


class Requests(NamedTuple):
    """What a rank wants after a step. If any rank wants one, all ranks do it."""

    stop: bool = False
    save: bool = False
    abandon: bool = False  # Its data never came, so the step must leave no trace.


Record = Callable[[dict[str, float]], object]  # It takes a step's terms, weighted and averaged over the global batch.


@dataclass(frozen=True)
class _Unsettled:
    """A step whose numbers have not been looked at yet."""

    labels: list[str]
    losses: Losses
    numbers: Readback  # the terms, and then whether any data, gradient or weight was not finite
    record: Record


class Solver:
    def __init__(
        self,
        objective: Objective,
        optimizer: torch.optim.Optimizer,
        device: torch.device,
        micro_batch_size: int = 0,
        clip_norm: float = 0.0,
        clip_value: float = 0.0,
        bucket_mb: int = 25,
        fp16_exchange: bool = False,
    ) -> None:
        self.objective = objective
        self.optimizer = optimizer
        self.device = device
        self.micro_batch_size = micro_batch_size
        self.clip_norm = clip_norm
        self.clip_value = clip_value
        self.parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
        self.sync_norms = objective.sync_norms
        self._unsettled: _Unsettled | None = None
        is_fp16 = objective.pipeline.precision == "fp16"
        self.scaler = torch.amp.GradScaler(device.type, init_scale=FIRST_LOSS_SCALE, enabled=is_fp16)
        self.parallel = distributed.parallel(objective, device, bucket_mb=bucket_mb, fp16=fp16_exchange)
        # DDP sorts its buckets by the first backward pass, which changes the rounding from then on. With an empty
        # pass first, the first step after a resume rounds like any other.
        self.parallel(None).total.backward()
        self.optimizer.zero_grad()

    def step(
        self,
        share: Sequence[Sample],
        batch_size: int,
        lr: float,
        record: Record = lambda terms: None,
        requests: Callable[[], Requests] = Requests,
        growth: int = 1,
    ) -> Requests:
        """Trains on this rank's share of a global batch, and returns what any rank requests.

        On an accelerator, the loss is recorded and checked during the next step, or by `settle`. Samples that are
        `growth` times smaller than usual run in micro-batches that are as much larger.
        """
        groups = group_by_shape(share, self.micro_batch_size * growth)
        buffers = distributed.changing_buffers(self.objective)
        buffers_before = [buffer.clone() for buffer in buffers]
        losses = self._forward_and_backward(groups, batch_size)
        self.settle()  # The device has this step's work to do meanwhile.
        agreed = Requests(*map(any, zip(*distributed.gather(requests()), strict=True)))
        if agreed.abandon:
            for buffer, before in zip(buffers, buffers_before, strict=True):
                buffer.copy_(before)
            return agreed

        self._complete_gradients()
        self.scaler.unscale_(self.optimizer)
        gradient_norm = self._gradient_norm()
        labels = [label for group in groups for sample in group for label in sample.labels]
        self._unsettled = _Unsettled(labels, losses, self._numbers(losses, batch_size, gradient_norm), record)
        # Only fp16 goes on after a gradient that is not finite. Elsewhere that ends the job before anything is saved.
        must_wait = self.scaler.is_enabled() or not devices.is_accelerator(self.device)
        has_overflowed = must_wait and self.settle()
        if not has_overflowed:
            self._clip(gradient_norm)
            set_learning_rate(self.optimizer, lr)
            self.optimizer.step()
        self.scaler.update()
        self.optimizer.zero_grad()
        return agreed

    def settle(self) -> bool:
        """The last step's one wait: records its loss, or raises its fault. Returns whether fp16 has overflowed."""
        step, self._unsettled = self._unsettled, None
        if step is None:
            return False
        *means, bad_samples, overflow, bad_weights = step.numbers.numbers()
        # fp16 overflows now and then, and the scaler answers with a smaller scale. Below 1, that is no cure.
        is_incurable = overflow and self.scaler.get_scale() <= 1
        if bad_samples or is_incurable or not math.isfinite(sum(means)):
            if bad_weights:
                self.check_weights()
            raise _blame(step.labels, step.losses, self.objective.pipeline.precision)
        step.record(dict(zip(self.objective.criterion.names, means, strict=True)))
        return overflow > 0

    def check_weights(self) -> None:
        """A finite gradient can still give weights that are not. It waits for the device."""
        self.settle()
        names, weights = zip(*self.objective.model.named_parameters(), strict=True)
        are_finite = torch.stack([weight.isfinite().all() for weight in weights]).tolist()
        if not all(are_finite):
            raise ReconError(
                f"the optimiser made {names[are_finite.index(False)]} NaN or infinite, and no checkpoint holds that; "
                "lower SOLVER.BASE_LR, or check the other keys of SOLVER"
            )

    def _forward_and_backward(self, groups: list[list[Sample]], batch_size: int) -> Losses:
        """Adds up the gradients of the groups. The ranks exchange them in the last pass."""
        # DDP takes the mean over the ranks, but each sample must count the same whichever rank has it.
        weight = distributed.world_size() / batch_size
        idle_passes = self._passes(len(groups)) - len(groups)
        results = []
        for number, group in enumerate(groups, 1):
            with distributed.accumulating(self.parallel, number < len(groups) + idle_passes):
                losses = self.parallel(to_device(group, self.device))
                self.scaler.scale(losses.total * weight).backward()
            results.append(losses)
        for number in range(1, idle_passes + 1):
            with distributed.accumulating(self.parallel, number < idle_passes):
                self._idle_pass()
        return _joined(results or [self.objective(None)])

    def _passes(self, groups: int) -> int:
        """Synchronised layers wait for every rank in every pass, so then all ranks take the same number."""
        return max(distributed.gather(groups)) if self.sync_norms else max(groups, 1)

    def _idle_pass(self) -> None:
        """Meets the other ranks wherever they wait, and adds nothing to the statistics or the gradients."""
        sample = None
        if self.sync_norms:
            criterion = self.objective.criterion
            sample = _blank(self_supervised=bool(criterion.held_out_weights) and not criterion.weights).to(self.device)
        for norm in self.sync_norms:
            norm.muted = True
        self.scaler.scale(self.parallel(sample).total * 0).backward()
        for norm in self.sync_norms:
            norm.muted = False

    def _complete_gradients(self) -> None:
        """An unused weight gets a gradient of zero, as under DDP, so that the number of processes does not matter."""
        for parameter in self.parameters:
            if parameter.grad is None:
                parameter.grad = torch.zeros_like(parameter)

    def _gradient_norm(self) -> Tensor:
        return nn.utils.get_total_norm([parameter.grad for parameter in self.parameters])

    @torch.no_grad()
    def _numbers(self, losses: Losses, batch_size: int, gradient_norm: Tensor) -> Readback:
        """The step's one collective on the device, besides DDP's."""
        weight_norm = nn.utils.get_total_norm([parameter.detach() for parameter in self.parameters])
        are_finite = torch.stack([losses.finite.all(), gradient_norm.isfinite(), weight_norm.isfinite()])
        return Readback(distributed.total(torch.cat([losses.terms.sum(1) / batch_size, ~are_finite])))

    def _clip(self, gradient_norm: Tensor) -> None:
        if self.clip_value:
            nn.utils.clip_grad_value_(self.parameters, self.clip_value)
        if self.clip_norm:
            norm = self._gradient_norm() if self.clip_value else gradient_norm
            nn.utils.clip_grads_with_norm_(self.parameters, self.clip_norm, norm)


def _joined(parts: list[Losses]) -> Losses:
    terms = torch.cat([part.terms for part in parts], 1)
    return Losses(total=terms.sum(), terms=terms, finite=torch.cat([part.finite for part in parts]))


def _blank(self_supervised: bool) -> Sample:
    """A stand-in that the loss applies to, so that its backward pass meets the other ranks too."""
    size = (16, 16)
    mask = torch.ones(1, 1, 1, 1, size[1], dtype=torch.bool)
    return Sample(
        labels=("",),
        kspace=torch.ones(1, 2, 1, *size, dtype=torch.complex64),
        mask=mask,
        calibration_mask=mask,
        grid=size,
        crop=size,
        fully_sampled=True,
        held_out=~mask if self_supervised else None,
    )


def _blame(labels: list[str], losses: Losses, precision: str) -> ReconError:
    """The same error on every rank, naming the sample at fault."""
    own = list(zip(losses.finite.tolist(), losses.terms.sum(0).isfinite().tolist(), labels, strict=True))
    worst_first = sorted(sample for share in distributed.gather(own) for sample in share)
    data_is_finite, loss_is_finite, label = worst_first[0]
    if data_is_finite and loss_is_finite:
        batch = summarise((label for _, _, label in worst_first), 8)
        return ReconError(f"the gradient is not finite, in the batch of {batch}{overflow_hint(precision)}")
    return non_finite(label, data_is_finite, "the loss", precision)
