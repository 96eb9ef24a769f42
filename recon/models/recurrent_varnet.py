"""The recurrent variational network (Yiasemis et al., CVPR 2022, arXiv:2111.09639)."""

import torch
from torch import Tensor, nn

from recon.models.base import MODELS, require_positive
from recon.models.blocks.channels import to_channels, to_complex
from recon.models.blocks.conv_gru import ConvGRU, InitialStates, States
from recon.physics import Measurement
from recon.physics.measurement import cascade_step
from recon.structures import Estimate


class Step(nn.Module):
    """k ← k − α M (k − y) + F S cell(Sᴴ F⁻¹ k), carried out on the coil images v = F⁻¹k."""

    def __init__(self, channels: int, layers: int) -> None:
        super().__init__()
        self.cell = ConvGRU(2, 2, channels, layers)
        self.alpha = nn.Parameter(torch.ones(1))

    def forward(self, v: Tensor, state: States | None, y: Measurement) -> tuple[Tensor, States]:
        x = y.combine(v)
        update, new_state = self.cell(to_channels(x), state)
        return cascade_step(v, y, self.alpha, to_complex(update, x)), new_state


@MODELS.register("recurrent_varnet")
class RecurrentVarNet(nn.Module):
    """`state_scales` feature maps of the image's k-space predict the first states. With 0 they start at zero.

    `clear_padding` keeps zero padding at zero in the result, as DIRECT's engine does.
    """

    def __init__(
        self,
        steps: int = 8,
        hidden_channels: int = 128,
        layers: int = 4,
        state_scales: int = 3,
        clear_padding: bool = False,
    ) -> None:
        super().__init__()
        require_positive(steps=steps)
        if not 0 <= state_scales <= 4:
            raise ValueError(f"state_scales must be from 0 to 4, not {state_scales}")
        self.clear_padding = clear_padding
        self.initial_states = InitialStates(hidden_channels, layers, state_scales) if state_scales else None
        self.steps = nn.ModuleList(Step(hidden_channels, layers) for _ in range(steps))

    def forward(self, y: Measurement) -> Estimate:
        v = y.coil_images
        state = self.initial_states(to_channels(y.fft(y.adjoint(y.kspace)))) if self.initial_states else None
        for step in self.steps:
            v, state = step(v, state, y)
        kspace = y.fft(v)
        if self.clear_padding and y.padding is not None:
            kspace = torch.where(y.padding, 0, kspace)
            v = y.ifft(kspace)
        return Estimate((v,), kspace=kspace)
