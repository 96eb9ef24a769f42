"""Refuses data that an inverse FFT makes no image of."""

import numpy as np
import torch

from recon.errors import ReconError
from recon.formats.axes import LEAST_SIDE, central_share
from recon.formats.checks.survey import CORNER, Survey, breadth, some
from recon.formats.options import ReadOptions
from recon.options import RAW
from recon.physics import fftc, rss
from recon.physics.encoding.fourier import PLANE
from recon.structures import Volume

NARROW = 0.35  # This is the breadth of a peak, at most. In Cartesian k-space both axes have one.
FLAT = 0.75  # Across spokes, the breadth is at least this.
SHOT_SAMPLES = 64  # An axis of this many samples, beside a very short one, may be a shot beside its few fellows.
EVEN = 4  # Lines are equally strong if the quartiles of their energies lie within this factor.
ALIKE = 0.8  # They are alike if one line explains this share of all.
COMPARED_LINES = 32
MARKER_PIXELS = 3  # The projection of a marker is about this wide,
MARKER_SHARE = 0.7  # and holds this share of the energy of the lines.
BLANK = 0.5  # A point's k-space has its faintest samples above this share of its strong ones. No image has.
ONE_SIDED = 20  # A peak is an end of k-space if its inner side is this many times as strong as that beyond the edge.
COMPACT = 0.3  # Few images have this share of their energy in the central fifth of both axes.
SURELY_KSPACE = 0.9  # of `_concentration`
INSIST = "if it is Cartesian k-space after all, give --content kspace (DATA.ARRAY.CONTENT)"


def refuse_broken_slices(found: Survey) -> None:
    if found.broken_slices:
        raise ReconError(f"NaN or infinity in slices {some(found.broken_slices)}")
    if not found.largest:
        raise ReconError("all zero")


def refuse_other_data(volume: Volume, found: Survey, options: ReadOptions) -> None:
    is_bare = volume.origin.format not in RAW and not volume.header.stores_target
    is_large = min(volume.plane) >= LEAST_SIDE
    may_be_shots = is_bare and not volume.header.is_3d and min(volume.plane) > 1 and max(volume.plane) >= SHOT_SAMPLES
    if options.content != "kspace" and (is_large or may_be_shots):
        for axis in (1, 0):
            _refuse_other_lines(found, axis)
    if options.content == "auto" and is_bare and is_large:
        _refuse_images(found)


def _refuse_other_lines(found: Survey, axis: int) -> None:
    """Along each axis of k-space the lines differ, and fall off on both sides of a peak."""
    profile = found.energy.sum(1 - axis)
    acquired = np.flatnonzero(profile)
    if len(acquired) < 2:
        return
    is_one_sided = len(profile) >= LEAST_SIDE and _is_one_sided(profile)
    if len(acquired) < LEAST_SIDE:
        is_even = is_flat = len(profile) < LEAST_SIDE and profile.max() < EVEN / 2 * profile[acquired].min()
    else:
        lower, upper = np.quantile(profile[acquired], (0.25, 0.75))
        is_even = upper < EVEN * lower
        is_flat = breadth(found.energy, axis) > FLAT
    if (is_even or is_flat or is_one_sided) and _lack_encoding(_some_lines(found, axis, acquired)):
        missing = "phase encoding" if axis else "readout gradient"
        raise ReconError(
            f"its lines are all alike, so it has no {missing} and no image, or it is non-Cartesian and needs its "
            f"--trajectory; {INSIST}"
        )
    if is_flat and breadth(found.energy, 1 - axis) < NARROW:
        raise ReconError(
            "its lines are all about equally strong, so it is non-Cartesian and needs its --trajectory, "
            f"or is already transformed along one axis, or needs --axes; {INSIST}"
        )
    if is_one_sided:
        raise ReconError(
            f"its signal is strongest at one end of its {('rows', 'columns')[axis]}, so it is a spiral or half spokes "
            f"and needs its --trajectory, or has its lines in the order of their acquisition; {INSIST}"
        )


def _is_one_sided(profile: np.ndarray) -> bool:
    """A peak that an FFT without a shift has left at the edge goes on at the other edge."""
    size = len(profile)
    if abs(profile.argmax() - size // 2) < CORNER * size:
        return False
    profile = profile if profile.argmax() < size // 2 else profile[::-1]
    peak = int(profile.argmax())
    distances = peak + 2 + np.arange(max(size // 10, 3))
    inner, outer = (side[side > 0] for side in (profile[peak + distances], profile[peak - distances]))
    return bool(len(inner) and len(outer) and np.median(inner) > ONE_SIDED * np.median(outer))


def _some_lines(found: Survey, axis: int, acquired: np.ndarray) -> torch.Tensor:
    """[line, coil, sample], spread over the axis and each at unit norm."""
    chosen = np.unique(acquired[np.linspace(0, len(acquired) - 1, COMPARED_LINES).astype(int)])
    lines = found.first_frame.movedim(axis + 1, 0)[chosen.tolist()].to(torch.complex128)
    norms = rss(lines.flatten(1))
    return lines[norms > 0] / norms[norms > 0][:, None, None]


def _lack_encoding(lines: torch.Tensor) -> bool:
    """Whether they differ by a factor alone, and not because a small bright marker outshines all else."""
    if len(lines) < LEAST_SIDE:
        return False
    likeness = (lines.flatten(1) @ lines.flatten(1).mH).numpy(force=True)
    projection = rss(torch.fft.ifft(lines).flatten(0, 1), 0).square().numpy(force=True)
    is_marker = np.sort(projection)[-MARKER_PIXELS:].sum() > MARKER_SHARE * projection.sum()
    return np.linalg.eigvalsh(likeness)[-1] > ALIKE * len(lines) and not is_marker


def _concentration(energy: np.ndarray) -> float:
    """The share of the energy in the strongest 2% of the points. In k-space it is most, and in an image little."""
    count = max(energy.size // 50, 1)
    return float(np.partition(energy, -count, None)[-count:].sum() / energy.sum())


def _refuse_images(found: Survey) -> None:
    """Images have a peak when they are transformed. So has the k-space of a small object."""
    darkest, bright = np.quantile(found.energy, (0.02, 0.9))
    if _concentration(found.energy) > SURELY_KSPACE or darkest > BLANK * bright:
        return
    coils = found.first_frame.to(torch.complex128)
    energy, transformed_energy = (rss(x, 0).square().numpy(force=True) for x in (coils, fftc(coils)))
    if not energy.any() or _concentration(transformed_energy) < max(0.5, _concentration(energy)):
        return
    advice = "give --content images or --content kspace (DATA.ARRAY.CONTENT)"
    if central_share(energy**0.5, PLANE) > COMPACT:
        raise ReconError(f"may be images, or the k-space of a very small object; {advice}")
    raise ReconError(f"looks like images, not k-space; {advice}")
