"""PromptMR's U-Net of channel-attention blocks, whose decoder is conditioned on a mixture of fixed prompts."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from recon.models.blocks.resnet import conv
from recon.models.blocks.unet import pad_around
from recon.physics.algebra import nonzero

History = list[list[Tensor]]  # for each level, the decoder's inputs in earlier cascades, the newest first
PROMPTS = 5
PROMPT_SIZES = (64, 32, 16)
ENCODER_BLOCKS = (2, 3, 3)
DECODER_BLOCKS = (2, 2, 3)


def _mix(inputs: int, outputs: int) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, 1, bias=False)


class Doubling(nn.Module):
    """Bilinear upsampling by 2."""

    def forward(self, x: Tensor) -> Tensor:
        if not torch.compiler.is_compiling():
            return F.interpolate(x, scale_factor=2, mode="bilinear")
        # In this network, Inductor silently loses the gradient of that call.
        return _doubled(_doubled(x, 2), 3)


def _doubled(x: Tensor, dim: int) -> Tensor:
    size = x.shape[dim]
    before = torch.cat([x.narrow(dim, 0, 1), x.narrow(dim, 0, size - 1)], dim)
    after = torch.cat([x.narrow(dim, 1, size - 1), x.narrow(dim, size - 1, 1)], dim)
    return torch.stack([x.lerp(before, 0.25), x.lerp(after, 0.25)], dim + 1).flatten(dim, dim + 1)


class Block(nn.Module):
    def __init__(self, width: int, slope: nn.PReLU, attention: bool) -> None:
        super().__init__()
        self.body = nn.Sequential(conv(width, width, bias=False), slope, conv(width, width, bias=False))
        narrow = max(width // 4, 1)
        self.gate = (
            nn.Sequential(_mix(width, narrow), nn.ReLU(), _mix(narrow, width), nn.Sigmoid()) if attention else None
        )

    def forward(self, x: Tensor) -> Tensor:
        r = self.body(x)
        return x + (r * self.gate(r.mean((2, 3), keepdim=True)) if self.gate else r)


class Prompt(nn.Module):
    bank: Tensor
    constant_buffers = ("bank",)

    def __init__(self, inputs: int, width: int, size: int) -> None:
        super().__init__()
        self.register_buffer("bank", torch.rand(PROMPTS, width, size, size))
        self.choose = nn.Linear(inputs, PROMPTS)
        self.conv = conv(width, width, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        shares = self.choose(x.mean((2, 3))).softmax(1)
        mixture = (shares @ self.bank.flatten(1)).unflatten(1, self.bank.shape[1:])
        return self.conv(F.interpolate(mixture, x.shape[2:], mode="bilinear"))


class PromptUNet(nn.Module):
    """`channels` is the first of four widths, which grow by half of it. Its blocks share `slope`, but for the first."""

    real_valued = True

    def __init__(self, inputs: int, channels: int, slope: nn.PReLU, attention: bool, history: int = 0) -> None:
        super().__init__()
        widths = [channels * (2 + level) // 2 for level in range(4)]
        self.history = history

        def blocks(width: int, count: int = 1) -> list[nn.Module]:
            return [Block(width, slope, attention) for _ in range(count)]

        self.stem = nn.Sequential(conv(inputs, channels, bias=False), Block(channels, nn.PReLU(), attention))
        self.levels = nn.ModuleList()
        for level, (outer, inner) in enumerate(zip(widths, widths[1:], strict=False)):
            prompt = channels * (level + 1) // 2
            decode = [*blocks(inner + prompt, DECODER_BLOCKS[level]), _mix(inner + prompt, inner)]
            encoder_blocks = ENCODER_BLOCKS[level] - (1 if level == 0 else 0)  # The stem holds the very first.
            parts = {
                "encode": nn.Sequential(*blocks(outer, encoder_blocks)),
                "down": conv(outer, inner, stride=2),
                "prompt": Prompt(inner, prompt, PROMPT_SIZES[level]),
                # The paper narrows after the upsampling. Both are linear, and this order is four times cheaper.
                "decode": nn.Sequential(*decode, _mix(inner, outer), Doubling()),
                "skip": Block(outer, slope, attention),
                "merge": Block(outer, slope, attention),
            }
            if history:
                parts["recall"] = nn.Sequential(_mix((history + 1) * inner, inner), *blocks(inner))
            self.levels.append(nn.ModuleDict(parts))
        self.bottom = nn.Sequential(*blocks(widths[-1], 3))
        self.head = nn.Conv2d(channels, inputs, 5, padding=2, bias=False)

    def forward(self, x: Tensor, past: Sequence[Sequence[Tensor]] = ((), (), ())) -> tuple[Tensor, History]:
        std, mean = torch.std_mean(x, (1, 2, 3), keepdim=True)
        x, inside = pad_around((x - mean) / nonzero(std), [-n % 8 for n in x.shape[-2:]])
        x = self.stem(x)
        skips = []
        history = []
        levels: list = list(self.levels)
        for level in levels:
            skips.append(level.encode(x))
            x = level.down(skips[-1])
        x = self.bottom(x)
        for level, earlier in zip(reversed(levels), past, strict=True):
            prompt = level.prompt(x)
            recent = [x, *(earlier or [x] * self.history)]
            history.append(recent[:-1])
            x = level.recall(torch.cat(recent, 1)) if self.history else x
            x = level.merge(level.decode(torch.cat([x, prompt], 1)) + level.skip(skips.pop()))
        return self.head(x)[inside].float() * std + mean, history
