"""The axes of a plain array: as a user names them, or as its data shows them."""

import re

import numpy as np

from recon.errors import ReconError, suggest
from recon.masks.sampling import find_calibration, find_mask
from recon.options import AXES
from recon.physics import ifftc
from recon.physics.cropping import centre_crop

NON_CARTESIAN = {"sample": "readout", "shot": "phase", "spoke": "phase"}
ALIASES = {"s": "slice", "c": "coil", "t": "time", "frame": "time", "h": "readout", "w": "phase", "d": "partition"}
COMPLEX = "complex"  # an axis that holds the real and the imaginary part
MOST_COILS = 128
LEAST_SIDE = 16  # A shorter axis is not taken for one of k-space.
PEAKED = 0.6  # Along an axis of k-space, at least this share of the energy lies in the central fifth.
HOW = "--axes or DATA.ARRAY.AXES"
COIL_BLOCK = 64  # At most so much of the centre of k-space tells coils from slices.
PATCH = 4  # A coil's weight is about constant over this many pixels of that image.

# Of `unshared_detail`. Real coils have 0.01 to 0.16, two neighbouring slices from 0.12, and a stack from 0.28.
SURELY_COILS = 0.1
PERHAPS_COILS = 0.25


def parse_axes(text: str) -> list[str]:
    words = re.findall(r"\w+", text.lower())
    if len(words) == 1 and set(words[0]) <= set(ALIASES):
        words = list(words[0])
    singulars = [word if word in ALIASES else word.removesuffix("s") for word in words]
    axes = [(ALIASES | NON_CARTESIAN).get(word, word) for word in singulars]
    for axis in axes:
        if axis not in (*AXES, COMPLEX):
            raise ReconError(f"unknown axis {axis!r}; {suggest(axis, (*AXES, COMPLEX))}")
    if axes and (len(set(axes)) < len(axes) or not {"readout", "phase"} <= set(axes)):
        raise ReconError(f"the axes {text!r} must name readout and phase, and no axis twice")
    return axes


def central_share(array: np.ndarray, axes: tuple[int, ...]) -> float:
    """How much of the energy lies in the central fifth of these axes. In k-space that is most of it."""
    array = np.nan_to_num(array, posinf=0, neginf=0)
    energy = np.abs(array / (np.abs(array).max() or 1)) ** 2
    middle = [slice(None)] * array.ndim
    for axis in axes:
        size = array.shape[axis]
        middle[axis] = slice(size // 2 - size // 10, size // 2 + size // 10 + 1)
    return float(energy[tuple(middle)].sum() / (energy.sum() or 1))


def peaked_axes(array: np.ndarray) -> list[bool]:
    """Which axes have most of the energy in one fifth, as those of k-space do. That fifth may lie across the edge."""
    moduli = np.nan_to_num(np.abs(array), posinf=0)
    energy = np.square(moduli / (moduli.max() or 1))
    peaked = []
    for axis, size in enumerate(array.shape):
        profile = np.moveaxis(energy, axis, 0).reshape(size, -1).sum(1, float)
        around_the_peak = profile.take(profile.argmax() + np.arange(-(size // 10), size // 10 + 1), mode="wrap")
        peaked.append(size >= LEAST_SIDE and around_the_peak.sum() > PEAKED * profile.sum())
    return peaked


def infer_axes(array: np.ndarray) -> list[str]:
    """Only where the data shows it: two axes with the peak of k-space, and at most one other, of coils."""
    if array.ndim == 2:
        return ["readout", "phase"]
    peaked = peaked_axes(array) if array.ndim == 3 else []
    if sum(peaked) == 3:  # Compressed coils fall off too, but from the first one on.
        peaked = [central_share(array, (axis,)) > PEAKED for axis in range(3)]
    if sum(peaked) == 2 and array.shape[peaked.index(False)] <= MOST_COILS:
        third = peaked.index(False)
        if unshared_detail(np.moveaxis(array, third, 0)) > SURELY_COILS:
            raise coils_or_slices(array.shape, third)
        return _with_third("coil", third)
    example = {3: "coil", 4: "slice,coil"}.get(array.ndim, "slice,coil,time") + ",readout,phase"
    raise ReconError(f"cannot tell the axes of an array of shape {array.shape}; name them with {HOW}, as in {example}")


def _with_third(name: str, place: int) -> list[str]:
    axes = ["readout", "phase"]
    axes.insert(place, name)
    return axes


def coils_or_slices(shape: tuple[int, ...], axis: int, other: str = "slice") -> ReconError:
    as_coils, as_other = (",".join(_with_third(name, axis)) for name in ("coil", other))
    return ReconError(
        f"the axis of {shape[axis]} in its shape {shape} may hold coils or {other}s; "
        f"give --axes {as_coils} or --axes {as_other} (DATA.ARRAY.AXES)"
    )


def has_its_plane_elsewhere(part: np.ndarray) -> bool:
    """Whether [..., H, W] k-space has its peak along an earlier axis, and not along the last."""
    *earlier, _, last = peaked_axes(part)
    return any(earlier) and not last


def unshared_detail(channels: np.ndarray) -> float:
    """How far the fine detail differs between the channels of [channel, readout, phase] k-space, from 0 to 1.

    Coils see one image under smooth weights, so within a small patch they differ by a factor alone. Slices do not.
    Where the data cannot tell, it is 1.
    """
    energy = np.nan_to_num(np.abs(channels), posinf=0).sum(0)
    is_at_edge = np.abs(np.divide(np.unravel_index(energy.argmax(), energy.shape), energy.shape) - 0.5) > 0.4
    channels = np.roll(channels, is_at_edge * (np.array(energy.shape) // 2), (1, 2))
    region = find_calibration(find_mask(channels))
    rows = region.any(1).sum() if len(region) > 1 else channels.shape[1]
    size = [min(side, COIL_BLOCK) // PATCH * PATCH for side in (rows, region.any(0).sum())]
    block = centre_crop(channels, size).astype(complex)
    if min(size) < 2 * PATCH or not 1 < len(block) <= MOST_COILS or not 0 < np.abs(block).max() < np.inf:
        return 1

    u, v = (np.linspace(-1, 1, side) ** 2 for side in size)
    band = (u[:, None] + v) * np.exp(-2 * (u[:, None] + v))
    detail = ifftc(block * band).reshape(len(block), size[0] // PATCH, PATCH, size[1] // PATCH, PATCH)
    patches = detail.transpose(1, 3, 0, 2, 4).reshape(-1, len(block), PATCH**2)
    energy = np.linalg.svd(patches, compute_uv=False) ** 2
    return float(energy[:, 1:].sum() / energy.sum() / (1 - 1 / len(block)))
