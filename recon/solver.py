"""One optimiser step over all ranks: forward, loss, backward, the check that all is finite, and the update."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from recon import distributed
from recon.errors import ReconError, summarise
from recon.inference.pipeline import non_finite, overflow_hint, own_objective, predict
from recon.loader import group_by_shape, to_device
from recon.losses.criterion import Criterion
from recon.models.blocks.batch_norm import SyncNorm
from recon.structures import Example, Pipeline, Sample

# Gradients start near 1, for the input is scaled. From torch's 2**16, fp16 would overflow and skip the first steps.
FIRST_LOSS_SCALE = 2.0**12


class Losses(NamedTuple):
    total: Tensor  # summed over the terms and the samples
    terms: Tensor  # [term, sample], without gradients
    finite: Tensor  # bool [sample]: whether its data is


class Requests(NamedTuple):
    """What a rank wants after a step. If any rank wants one, all ranks do it."""

    stop: bool = False
    save: bool = False
    abandon: bool = False  # Its data never came, so the step must leave no trace.


@dataclass(frozen=True)
class StepResult:
    terms: dict[str, float]  # weighted, and averaged over the global batch
    must_stop: bool
    must_save: bool
    is_abandoned: bool


class _Zero(torch.autograd.Function):
    """A zero that depends on some weights, at no cost for each of them.

    DDP then hears of every weight in every pass. So it needs no search for unused ones, and a rank with an empty share
    still takes part.
    """

    @staticmethod
    def forward(context: Any, *weights: Tensor) -> Tensor:
        context.count = len(weights)
        return torch.zeros((), device=weights[0].device)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[None, ...]:
        return (None,) * context.count


class Objective(nn.Module):
    """The model with its loss, as the one module that DDP wraps."""

    def __init__(self, model: nn.Module, criterion: Criterion, pipeline: Pipeline) -> None:
        super().__init__()
        self.model = model
        self.criterion = criterion
        self.pipeline = pipeline
        self.sync_norms = [module for module in model.modules() if isinstance(module, SyncNorm)]

    def forward(self, sample: Sample | None) -> Losses:
        """A rank whose share of the batch is empty passes None."""
        if sample is None:
            zero = torch.stack([_Zero.apply(weight) for weight in self._weights_in_order_of_use()]).sum()
            return Losses(zero, zero.new_zeros(len(self.criterion.names), 0), zero.new_ones(0, dtype=torch.bool))

        # A gradient is ready, and DDP starts to send it, once the backward pass has met all uses of its weight. The
        # zero is such a use. Made last, it is met first, and so holds nothing up. But with synchronised layers it must
        # hold all gradients up, for ranks with other samples could otherwise meet in different orders.
        weights = [weight for weight in self.parameters() if weight.requires_grad]
        early_zero = _Zero.apply(*weights) if self.sync_norms else None
        example, terms = self._terms(sample)
        zero = _Zero.apply(*weights) if early_zero is None else early_zero
        return Losses(total=terms.sum() + zero, terms=terms.detach(), finite=example.finite)

    def _terms(self, sample: Sample) -> tuple[Example, Tensor]:
        if self.criterion.is_the_models_own:
            example, losses = own_objective(self.model, sample, self.pipeline)
            return example, losses[None]
        example, estimate = predict(self.model, sample, self.pipeline, with_kspace=self.criterion.needs_kspace)
        return example, self.criterion(estimate, example)

    def _weights_in_order_of_use(self) -> list[Tensor]:
        """DDP sorts its buckets by its first pass, which is an empty one. Coil maps are made before all else."""
        named = [(name, weight) for name, weight in self.named_parameters() if weight.requires_grad]
        return [weight for _, weight in sorted(named, key=lambda item: "map_net." not in item[0])]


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
        requests: Callable[[], Requests] = Requests,
        growth: int = 1,
    ) -> StepResult:
        """Trains on this rank's share of a global batch. The weights change only if all is finite on all ranks.

        `requests` is asked as late as possible, and its answers travel with the loss. Samples that are `growth` times
        smaller than usual run in micro-batches that are as much larger.
        """
        groups = group_by_shape(share, self.micro_batch_size * growth)
        buffers = distributed.changing_buffers(self.objective)
        buffers_before = [buffer.clone() for buffer in buffers]
        losses = self._forward_and_backward(groups, batch_size)
        self._complete_gradients()
        self.scaler.unscale_(self.optimizer)
        gradient_norm = self._gradient_norm()
        result, bad_samples, overflow = self._agree(losses, batch_size, gradient_norm, requests())
        if result.is_abandoned:
            for buffer, before in zip(buffers, buffers_before, strict=True):
                buffer.copy_(before)
            return result

        # fp16 overflows now and then, and the scaler answers with a smaller scale. Below 1, that is no cure.
        is_incurable = overflow and self.scaler.get_scale() <= 1
        if bad_samples or is_incurable or not math.isfinite(sum(result.terms.values())):
            self.check_weights()
            raise _blame(groups, losses, self.objective.pipeline.precision)
        if not overflow:
            self._clip(gradient_norm)
            for group in self.optimizer.param_groups:
                group["lr"] = lr * group.get("lr_factor", 1)
            self.optimizer.step()
        self.scaler.update()
        self.optimizer.zero_grad()
        return result

    def check_weights(self) -> None:
        """A finite gradient can still give weights that are not. It waits for the device."""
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

    def _agree(
        self, losses: Losses, batch_size: int, gradient_norm: Tensor, requests: Requests
    ) -> tuple[StepResult, bool, bool]:
        """The step's one collective and one wait for the device. Also tells if any data or gradient is not finite."""
        flags = torch.stack([~losses.finite.all(), ~gradient_norm.isfinite()])
        wishes = torch.tensor(requests).to(self.device, non_blocking=True)
        own = torch.cat([losses.terms.sum(1) / batch_size, flags, wishes])
        *means, bad_samples, overflow, stop, save, abandon = distributed.total(own).tolist()
        terms = dict(zip(self.objective.criterion.names, means, strict=True))
        result = StepResult(terms=terms, must_stop=stop > 0, must_save=save > 0, is_abandoned=abandon > 0)
        return result, bad_samples > 0, overflow > 0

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


def _blame(groups: list[list[Sample]], losses: Losses, precision: str) -> ReconError:
    """The same error on every rank, naming the sample at fault."""
    labels = [label for group in groups for sample in group for label in sample.labels]
    own = list(zip(losses.finite.tolist(), losses.terms.sum(0).isfinite().tolist(), labels, strict=True))
    worst_first = sorted(sample for share in distributed.gather(own) for sample in share)
    data_is_finite, loss_is_finite, label = worst_first[0]
    if data_is_finite and loss_is_finite:
        batch = summarise((label for _, _, label in worst_first), 8)
        return ReconError(f"the gradient is not finite, in the batch of {batch}{overflow_hint(precision)}")
    return non_finite(label, data_is_finite, "the loss", precision)
