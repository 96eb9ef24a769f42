"""Optimisers, learning-rate schedules, and one optimiser step over all ranks."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from recon import distributed
from recon.errors import ReconError, summarise
from recon.inference import non_finite, predict
from recon.loader import group_by_shape, to_device
from recon.losses import Criterion
from recon.structures import Sample


def build_optimizer(model: nn.Module, name: str, weight_decay: float, momentum: float) -> torch.optim.Optimizer:
    kind = next(getattr(torch.optim, known) for known in dir(torch.optim) if known.lower() == name and known != name)
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    return kind(parameters, weight_decay=weight_decay, **({"momentum": momentum} if name == "sgd" else {}))


@dataclass(frozen=True)
class Schedule:
    """The learning rate as a function of the step alone, so it has no state to save. Lengths are in epochs."""

    base_lr: float
    policy: str
    epochs: int
    steps_per_epoch: int
    warmup: float = 0.0
    gamma: float = 0.1
    step_size: float = 1.0
    milestones: Sequence[float] = ()

    def __call__(self, step: int) -> float:
        epoch = step / self.steps_per_epoch
        decay = {
            "cosine": (1 + math.cos(math.pi * epoch / self.epochs)) / 2,
            "step": self.gamma ** (epoch // self.step_size),
            "multistep": self.gamma ** sum(epoch >= milestone for milestone in self.milestones),
            "constant": 1.0,
        }[self.policy]
        return self.base_lr * decay * min(1.0, (step + 1) / max(self.warmup * self.steps_per_epoch, 1))


class Objective(nn.Module):
    """The model with its loss, as the one module that DDP wraps."""

    def __init__(self, model: nn.Module, criterion: Criterion, precision: str, strip_rows: int) -> None:
        super().__init__()
        self.model, self.criterion, self.precision, self.strip_rows = model, criterion, precision, strip_rows

    def forward(self, sample: Sample | None) -> tuple[Tensor, Tensor, Tensor]:
        """The summed loss, its terms [term, batch], and whether each sample is finite [batch]."""
        # A zero that depends on every weight gives each a gradient on every rank. So DDP needs no search for
        # unused weights, and a rank with an empty share still takes part.
        zero = torch.stack([p.as_strided((0,), (1,)).real.sum() for p in self.parameters() if p.requires_grad]).sum()
        if sample is None:
            return zero, zero.new_zeros(len(self.criterion.weights), 0), zero.new_ones(0, dtype=torch.bool)
        example, estimate = predict(self.model, sample, self.precision, self.strip_rows)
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
    ) -> None:
        self.optimizer, self.device, self.micro_batch_size, self.clip_norm = (
            optimizer,
            device,
            micro_batch_size,
            clip_norm,
        )
        self.names = list(objective.criterion.weights)
        self.scaler = torch.amp.GradScaler(device.type, enabled=objective.precision == "fp16")
        self.parallel = distributed.parallel(objective, device)
        # DDP sorts its buckets by the first backward pass, which changes the rounding from then on. With an empty
        # pass first, the first step after a resume rounds like any other.
        self.parallel(None)[0].backward()
        self.optimizer.zero_grad()

    def step(
        self, share: Sequence[Sample], batch_size: int, lr: float, vote: Callable[[], Sequence[bool]]
    ) -> StepResult:
        """Trains on this rank's share of a global batch. The weights change only if all is finite on all ranks.

        `vote` is asked as late as possible, and its answers travel with the loss.
        """
        groups = group_by_shape(share, self.micro_batch_size) or [[]]
        parts = []
        for group in groups:
            with distributed.accumulating(self.parallel, group is not groups[-1]):
                loss, *details = self.parallel(to_device(group, self.device) if group else None)
                # DDP takes the mean over the ranks, but each sample must count the same whichever rank has it.
                self.scaler.scale(loss * (distributed.world_size() / batch_size)).backward()
            parts.append(details)
        terms, finite = (torch.cat(tensors, -1) for tensors in zip(*parts, strict=True))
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
            if self.clip_norm:
                nn.utils.clip_grads_with_norm_(parameters, self.clip_norm, norm)
            self.optimizer.param_groups[0]["lr"] = lr
            self.optimizer.step()
        self.scaler.update()
        self.optimizer.zero_grad()
        return StepResult(dict(zip(self.names, means, strict=True)), [count > 0 for count in counts])


def _blame(labels: list[str], terms: Tensor, finite: Tensor) -> ReconError:
    """The same error on every rank, naming the sample at fault."""
    own = list(zip(finite.tolist(), terms.sum(0).isfinite().tolist(), labels, strict=True))
    samples = sorted(sample for share in distributed.gather(own) for sample in share)
    data_is_finite, loss_is_finite, label = samples[0]
    if data_is_finite and loss_is_finite:
        return ReconError(f"the gradient is not finite, in the batch of {summarise((s[2] for s in samples), 8)}")
    return non_finite(label, data_is_finite, "the loss")
