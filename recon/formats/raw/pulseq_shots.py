"""The shots of a Pulseq sequence that lie on no grid. Each ADC is one."""

import numpy as np

from recon.errors import ReconError
from recon.formats.raw.lines import Matrix
from recon.formats.raw.pulseq_file import Played
from recon.formats.raw.pulseq_grid import LEAST_ENCODING, OFF_LINE, Grid, NotCartesianError, Segment, phase_axis

SAME_PATH = 0.137  # in cycles. It divides no round number, where rounding errors would tell equal paths apart.
ROUND = 7 / 8  # An axis that the shots reach so far along is resolved like the best.


def shots_of(played: Played, adcs: list[int]) -> Grid:
    """The first offset of a segment numbers its path in the plane, so that a path that comes again is known."""
    starts = np.cumsum([0, *played.lengths])
    spans = {adc: slice(starts[adc], starts[adc + 1]) for adc in adcs}
    extents = {adc: np.ptp(played.k[:, span], axis=1) for adc, span in spans.items()}
    widest = np.max(list(extents.values()), 0)
    spans = {adc: span for adc, span in spans.items() if extents[adc].max() > widest.max() / 100}  # The rest are FIDs.
    overall = np.ptp(np.concatenate([played.k[:, span] for span in spans.values()], 1), axis=1)
    normal = min(
        (2, 1, 0), key=lambda axis: (round(widest[axis] / widest.max(), 2), round(overall[axis] / overall.max(), 1))
    )
    plane = [axis for axis in range(3) if axis != normal]
    lengths = played.field_of_view
    _check_defined(lengths[plane])
    heights = np.array([played.k[normal, span].mean() for span in spans.values()])
    is_flat = widest[normal] * lengths[plane].max() <= 1
    if not is_flat:
        return _volume(played, spans)

    partitions = np.zeros(len(spans), int)
    grid = image = 1
    thickness = played.thickness or lengths[normal] or 1e-3
    if np.ptp(heights) * (lengths[normal] or lengths.max()) > LEAST_ENCODING:
        try:
            stack = phase_axis(heights, lengths[normal], OFF_LINE / lengths.max(), pixel=np.inf)
        except NotCartesianError:
            return _volume(played, spans)
        partitions, grid, image, thickness = stack.offsets, stack.grid, stack.image, stack.voxel

    reach = max(np.linalg.norm(played.k[plane, span], axis=0).max() for span in spans.values())
    rows, columns = (2 * np.ceil(reach * lengths[plane] - 0.25)).astype(int).tolist()
    voxel_size = (1000 * lengths[plane[0]] / rows, 1000 * lengths[plane[1]] / columns, 1000 * thickness)
    matrix = Matrix(grid=(rows, columns, grid), image=(rows, columns, image), voxel_size=tuple(map(float, voxel_size)))
    return Grid(_segments(played, spans, plane, partitions), matrix, axes=(plane[0], plane[1], normal))


def _check_defined(field_of_view: np.ndarray) -> None:
    if not field_of_view.all():
        raise ReconError("is a radial or spiral Pulseq scan whose sequence does not define its FOV")


def _volume(played: Played, spans: dict[int, slice]) -> Grid:
    lengths = played.field_of_view
    _check_defined(lengths)
    k = np.concatenate([played.k[:, span] for span in spans.values()], 1)
    reach = np.abs(k).max(1)
    reach = np.where(reach > ROUND * reach.max(), reach.max(), reach)
    sides = tuple((2 * np.ceil(reach * lengths - 0.25)).clip(2).astype(int).tolist())
    matrix = Matrix(grid=sides, image=sides, voxel_size=tuple((1000 * lengths / sides).tolist()))
    return Grid(_segments(played, spans, [0, 1, 2], np.zeros(len(spans), int)), matrix, axes=(0, 1, 2))


def _segments(played: Played, spans: dict[int, slice], axes: list[int], partitions: np.ndarray) -> list[Segment]:
    paths: dict[bytes, int] = {}
    segments = []
    for (adc, span), partition in zip(spans.items(), partitions.tolist(), strict=True):
        trajectory = played.k[axes, span].T * played.field_of_view[axes]
        landmarks = (trajectory[[0, len(trajectory) // 2, -1]] / SAME_PATH).round().astype(int)
        path = paths.setdefault(landmarks.tobytes(), len(paths))
        from_the_echo = np.arange(len(trajectory)) - np.linalg.norm(trajectory, axis=1).argmin()
        segments.append(Segment(span, adc, from_the_echo, offset=(path, partition), trajectory=trajectory))
    return segments
