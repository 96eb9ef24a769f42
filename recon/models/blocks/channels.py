"""Between complex images and the real channels that networks take. Channels lie last in memory, as complex parts do."""

import torch
from torch import Tensor

from recon.physics.tiling import join


def to_channels(*images: Tensor, dim: int | None = None, axes: int = 2) -> Tensor:
    """[..., H, W] images of one shape as a real [N, channels, H, W] tensor, where N runs over all the leading axes.

    A complex image gives two channels, and a real image one. The entries along `dim` become channels too, such as the
    sets of maps or the frames. With `axes=3`, [..., time, H, W] becomes [N, channels, time, H, W].
    """

    def channels_last(image: Tensor) -> Tensor:
        image = image[..., None] if dim is None else image.movedim(dim, -1)
        return torch.view_as_real(image.resolve_conj()).flatten(-2) if image.is_complex() else image

    channels = join(map(channels_last, images), -1)
    return channels.reshape(-1, *channels.shape[-1 - axes :]).movedim(-1, 1)


def to_complex(channels: Tensor, like: Tensor, dim: int | None = None) -> Tensor:
    """The inverse of `to_channels`: from [N, 2, H, W] to a complex image that is shaped `like` another.

    With `dim`, there may be many pairs of channels, which then lie along that axis. The result is never in half
    precision, whatever the network ran in.
    """
    real_type = torch.promote_types(like.real.dtype, torch.float32)
    pairs = channels.movedim(1, -1).to(real_type).contiguous().unflatten(-1, (-1, 2))
    images = torch.view_as_complex(pairs)
    if dim is None:
        return images.reshape(like.shape)
    return images.reshape(*like.movedim(dim, -1).shape[:-1], -1).movedim(-1, dim)
