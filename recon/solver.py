"""Optimisers, and one optimiser step over all ranks."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from recon import distributed
from recon.batch_norm import SyncNorm
from recon.errors import ReconError, summarise
from recon.inference import non_finite, predict
from recon.loader import group_by_shape, to_device
from recon.losses.criterion import Criterion
from recon.structures import Sample


class Objective(nn.Module):
    """The model with its loss, as the one module that DDP wraps."""

    def __init__(self, model: nn.Module, criterion: Criterion, precision: str) -> None:
        super().__init__()
        self.model, self.criterion, self.precision = model, criterion, precision

    def forward(self, sample: Sample | None) -> tuple[Tensor, Tensor, Tensor]:
        """The summed loss, its terms [term, batch], and whether each sample is finite [batch]."""
        # A zero that depends on every weight gives each a gradient on every rank. So DDP needs no search for
        # unused weights, and a rank with an empty share still takes part.
        zero = torch.stack([p.as_strided((0,), (1,)).real.sum() for p in self.parameters() if p.requires_grad]).sum()
        if sample is None:
            return zero, zero.new_zeros(len(self.criterion.names), 0), zero.new_ones(0, dtype=torch.bool)
        example, estimate = predict(self.model, sample, self.precision, self.criterion.needs_kspace)
        terms = self.criterion(estimate, example)
        return terms.sum() + zero, terms.detach(), example.finite


@dataclass(frozen=True)
class StepResult:
    terms: dict[str, float]  # weighted, and averaged over the global batch
    votes: list[bool]  # whether any rank cast each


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
        self.objective, self.optimizer, self.device = objective, optimizer, device
        self.micro_batch_size, self.clip_norm, self.clip_value = micro_batch_size, clip_norm, clip_value
        self.names = objective.criterion.names
        self.sync_norms = [module for module in objective.modules() if isinstance(module, SyncNorm)]
        self.scaler = torch.amp.GradScaler(device.type, enabled=objective.precision == "fp16")
        self.parallel = distributed.parallel(objective, device, bucket_mb, fp16_exchange)
        # DDP sorts its buckets by the first backward pass, which changes the rounding from then on. With an empty
        # pass first, the first step after a resume rounds like any other.
        self.parallel(None)[0].backward()
        self.optimizer.zero_grad()

    def _backward(self, groups: list[list[Sample]], batch_size: int) -> tuple[Tensor, Tensor]:
        """Adds up the gradients of these groups. Returns the terms [name, sample], and which samples are finite."""
        # Synchronised layers wait for every rank in every pass, so a rank with fewer groups runs blank ones.
        passes = max(distributed.gather(len(groups))) if self.sync_norms else max(len(groups), 1)
        parts = [self.objective(None)[1:]] if not groups else []
        for number in range(passes):
            is_real = number < len(groups)
            for norm in self.sync_norms:
                norm.muted = not is_real
            group = (
                groups[number]
                if is_real
                else [_blank(held_out=not self.objective.criterion.weights)]
                if self.sync_norms
                else []
            )
            with distributed.accumulating(self.parallel, number + 1 < passes):
                loss, *details = self.parallel(to_device(group, self.device) if group else None)
                # DDP takes the mean over the ranks, but each sample must count the same whichever rank has it.
                self.scaler.scale(loss * (is_real * distributed.world_size() / batch_size)).backward()
            parts += [details] * is_real
        terms, finite = (torch.cat(tensors, -1) for tensors in zip(*parts, strict=True))
        return terms, finite

    def step(
        self, share: Sequence[Sample], batch_size: int, lr: float, vote: Callable[[], Sequence[bool]], growth: int = 1
    ) -> StepResult:
        """Trains on this rank's share of a global batch. The weights change only if all is finite on all ranks.

        `vote` is asked as late as possible, and its answers travel with the loss. Samples that are `growth` times
        smaller than usual run in micro-batches that are as much larger.
        """
        groups = group_by_shape(share, self.micro_batch_size * growth)
        terms, finite = self._backward(groups, batch_size)
        self.scaler.unscale_(self.optimizer)
        parameters = self.optimizer.param_groups[0]["params"]
        norm = nn.utils.get_total_norm([parameter.grad for parameter in parameters])

        ballot = torch.tensor(vote(), dtype=torch.float32).to(self.device, non_blocking=True)
        tally = torch.cat([terms.sum(1) / batch_size, ballot, torch.stack([(~finite).sum(), norm])])
        *shared, bad_samples, norm_sum = distributed.total(tally).tolist()  # the step's one host sync
        means, counts = shared[: len(self.names)], shared[len(self.names) :]

        overflow = not math.isfinite(norm_sum)
        # fp16 overflows now and then, and the scaler answers with a smaller scale. Below 1, that is no cure.
        if bad_samples or not math.isfinite(sum(means)) or (overflow and self.scaler.get_scale() <= 1):
            raise _blame([label for group in groups for sample in group for label in sample.labels], terms, finite)
        if not overflow:
            if self.clip_value:
                nn.utils.clip_grad_value_(parameters, self.clip_value)
                norm = nn.utils.get_total_norm([parameter.grad for parameter in parameters])
            if self.clip_norm:
                nn.utils.clip_grads_with_norm_(parameters, self.clip_norm, norm)
            self.optimizer.param_groups[0]["lr"] = lr
            self.optimizer.step()
        self.scaler.update()
        self.optimizer.zero_grad()
        return StepResult(dict(zip(self.names, means, strict=True)), [count > 0 for count in counts])


def _blank(held_out: bool) -> Sample:
    """A stand-in that the loss applies to, so that its backward pass meets the other ranks too."""
    kspace, mask = torch.ones(1, 2, 1, 16, 16, dtype=torch.complex64), torch.ones(1, 1, 1, 1, 16, dtype=torch.bool)
    return Sample(("",), kspace, mask, mask, (16, 16), (16, 16), True, held_out=~mask if held_out else None)


def _blame(labels: list[str], terms: Tensor, finite: Tensor) -> ReconError:
    """The same error on every rank, naming the sample at fault."""
    own = list(zip(finite.tolist(), terms.sum(0).isfinite().tolist(), labels, strict=True))
    samples = sorted(sample for share in distributed.gather(own) for sample in share)
    data_is_finite, loss_is_finite, label = samples[0]
    if data_is_finite and loss_is_finite:
        return ReconError(f"the gradient is not finite, in the batch of {summarise((s[2] for s in samples), 8)}")
    return non_finite(label, data_is_finite, "the loss")


@torch.no_grad()
def update_average(average: nn.Module, model: nn.Module, decay: float, step: int) -> None:
    """An exponential moving average. It forgets faster at first, so the starting weights do not linger."""
    ours, theirs = ([x for x in (*m.parameters(), *m.buffers()) if x.is_floating_point()] for m in (average, model))
    torch._foreach_lerp_(ours, theirs, 1 - min(decay, step / (step + 9)))
