"""The model with its loss: the forward pass of training."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from recon.inference.pipeline import estimate_of, example_for, own_objective
from recon.losses.criterion import Criterion
from recon.models.blocks.batch_norm import SyncNorm
from recon.models.blocks.execution import compiled, is_compiled_whole
from recon.structures import Example, Pipeline, Sample


class Losses(NamedTuple):
    total: Tensor  # summed over the terms and the samples
    terms: Tensor  # [term, sample], without gradients
    finite: Tensor  # bool [sample]: whether its data is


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
        self._of_example = compiled(self._forward_and_loss) if is_compiled_whole(model) else self._forward_and_loss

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
        example = example_for(self.model, sample, self.pipeline, with_kspace=self.criterion.needs_kspace)
        self.criterion.prepare(example.finite.device)
        return example, self._of_example(example)

    def _forward_and_loss(self, example: Example) -> Tensor:
        return self.criterion(estimate_of(self.model, example, self.pipeline), example)

    def _weights_in_order_of_use(self) -> list[Tensor]:
        """DDP sorts its buckets by its first pass, which is an empty one. Coil maps are made before all else."""
        named = [(name, weight) for name, weight in self.named_parameters() if weight.requires_grad]
        return [weight for _, weight in sorted(named, key=lambda item: "map_net." not in item[0])]
