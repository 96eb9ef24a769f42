"""Weights from another run: in part, under other names, or inflated through time. And parts that stay frozen."""

from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase

from torch import Tensor, nn
from torch.nn import functional as F

from recon import checkpoint
from recon.errors import ReconError, summarise
from recon.logs import logger


def matching(names: Iterable[str], patterns: Sequence[str]) -> list[str]:
    """The names that a shell pattern matches, or that lie under a module that it matches. Each must match some."""
    names, found = list(names), set()
    for pattern in patterns:
        matches = {name for name in names if fnmatchcase(name, pattern) or fnmatchcase(name, f"{pattern}.*")}
        if not matches:
            raise ReconError(f"{pattern} matches no weight; there are {summarise(names)}")
        found |= matches
    return [name for name in names if name in found]


def inflate(kernel: Tensor, like: Tensor) -> Tensor:
    """A 2-D kernel as the middle frame of a 3-D one, so that each frame is at first treated as before."""
    if kernel.ndim != 4 or like.ndim != 5:
        return kernel
    frames = like.shape[2]
    return F.pad(kernel[:, :, None], (0, 0, 0, 0, frames // 2, (frames - 1) // 2))


def load(
    model: nn.Module,
    state: Mapping[str, Tensor],
    origin: object,
    skip: Sequence[str] = (),
    clear: Sequence[str] = (),
    inflated: bool = False,
) -> None:
    """Weights that match `skip`, on either side, are left as they are. All others must fit."""
    own = model.state_dict()
    for text in clear:
        state = {name.replace(text, "", 1): value for name, value in state.items()}
    if inflated:
        if not any(name in own and own[name].ndim > value.ndim for name, value in state.items()):
            raise ReconError(f"{origin}: there is nothing to inflate; the model needs a temporal denoiser")
        state = {name: inflate(value, own.get(name, value)) for name, value in state.items()}
    skipped = set(matching({**state, **own}, skip))
    taken = {name: value for name, value in state.items() if name not in skipped}
    checkpoint.load_weights(model, taken | {name: own[name] for name in skipped & own.keys()}, origin)
    if skipped:
        logger.info("\n  ".join([f"Skipped {len(skipped)} of the starting weights:", *sorted(skipped)]))


def freeze(model: nn.Module, patterns: Sequence[str]) -> None:
    parameters = dict(model.named_parameters())
    frozen = matching(parameters, patterns)
    if frozen and len(frozen) == len(parameters):
        raise ReconError("leaves nothing to train")
    for name in frozen:
        parameters[name].requires_grad_(False)
