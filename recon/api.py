"""Reconstruction from Python, with no config and no files."""

import os
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from recon import checkpoint, peer_weights
from recon.build import build_model
from recon.config import ARGS, NAME, adopt, get_cfg, resolve, resolve_model
from recon.errors import ReconError
from recon.files import storage
from recon.inference import Reconstructor
from recon.masks.sampling import simplify
from recon.models import MODELS
from recon.registry import canonical
from recon.structures import Slice, Volume

Array = TypeVar("Array", np.ndarray, Tensor)
CHECKPOINT_SUFFIXES = (".pyth", ".pt", ".pth", ".ckpt")


def load_model(
    name_or_path: str | os.PathLike[str],
    checkpoint_type: str = "recon",
    *,
    model_name: str | None = None,
    **model_args: Any,
) -> nn.Module:
    """A model on the CPU and in eval mode: from a checkpoint, or by name or import path with fresh weights.

    The name `pretrained` gives the model that ships with recon, with its weights.

    `checkpoint_type` is recon, fastmri or direct. `model_args` override the checkpoint's options. A checkpoint never
    imports code, so one of your own model needs that model's import path as `model_name`.
    """
    text = os.fspath(name_or_path)
    looks_like_file = os.path.isfile(text) or os.sep in text or text.lower().endswith(CHECKPOINT_SUFFIXES)
    is_file = not isinstance(name_or_path, str) or (looks_like_file and canonical(text) not in MODELS.entries)
    settings = {"TEST.CHECKPOINT_TYPE": checkpoint_type, **{f"{ARGS}.{k}": v for k, v in model_args.items()}}
    if name := model_name if is_file else text:
        settings[NAME] = name
    cfg = get_cfg()
    cfg.merge_from_list([word for setting in settings.items() for word in setting])
    try:
        if not is_file:
            return build_model(resolve_model(resolve(cfg))).eval()
        content = peer_weights.load(storage.local(text), cfg.TEST.CHECKPOINT_TYPE)
        model = build_model(adopt(resolve(cfg), content["cfg"], text))
    except ReconError as error:
        raise ReconError(str(error).removeprefix("command line: ")) from None
    checkpoint.load_weights(model, content["model_state"], text)
    return model.eval()


def _numpy(x: Any) -> np.ndarray:
    return x.numpy(force=True) if isinstance(x, Tensor) else np.asarray(x)


def _complex(name: str, x: Any) -> np.ndarray:
    array = _numpy(x)
    if array.ndim != 4 or array.size == 0 or (name == "kspace" and not np.iscomplexobj(array)):
        raise ReconError(f"{name} must be complex and shaped (slices, coils, H, W), not {array.dtype} {array.shape}")
    return array


def _slice_of(array: np.ndarray, index: int) -> np.ndarray:
    """[coil, time, readout, phase], copied only if torch could not use it as it is."""
    return np.require(array[index], np.complex64, ["C", "W"])[:, None]


def reconstruct(
    kspace: Array,
    model: nn.Module,
    mask: np.ndarray | Tensor | None = None,
    maps: np.ndarray | Tensor | None = None,
    *,
    crop: tuple[int, int] | None = None,
) -> Array:
    """The (slices, H, W) magnitude, at the input's scale, of centred (slices, coils, H, W) k-space.

    `mask` is (W,) or (H, W); without one, the samples that are not zero count as acquired. `maps` are shaped like
    `kspace`; without them, they come from the calibration region. `crop` keeps the centre (rows, columns).
    The model runs on its own device. NumPy in gives NumPy out, and a tensor gives a tensor on the same device.
    """
    if not isinstance(model, nn.Module):
        raise ReconError(f"model must be a torch.nn.Module, not a {type(model).__name__}; see recon.load_model")
    data = _complex("kspace", kspace)
    slices, coils, rows, columns = data.shape
    sampling = None if mask is None else _numpy(mask)
    if sampling is not None:
        if sampling.shape not in ((columns,), (1, columns), (rows, columns)) or not sampling.any():
            raise ReconError(f"mask must be ({columns},) or ({rows}, {columns}) and not empty; it is {sampling.shape}")
        sampling = simplify(sampling.reshape(1, -1, columns))
    given = None if maps is None else _complex("maps", maps)
    if given is not None and given.shape != data.shape:
        raise ReconError(f"maps must be shaped like kspace, {data.shape}, not {given.shape}")

    volume = Volume(
        "kspace",
        None,
        (slices, coils, 1, rows, columns),
        crop or (rows, columns),
        lambda index: Slice(_slice_of(data, index), mask=sampling),
        None if given is None else lambda index: _slice_of(given, index)[None],
    )
    home = kspace.device if isinstance(kspace, Tensor) else torch.device("cpu")
    device = next((parameter.device for parameter in model.parameters()), home)
    image = Reconstructor(model, device).as_acquired(volume).image[:, 0]
    return image.to(home) if isinstance(kspace, Tensor) else image.numpy()
