"""The non-uniform FFT, by Kaiser-Bessel interpolation (Beatty et al., IEEE Trans Med Imaging 24(6), 2005).

y_j = Σ_p x_p exp(−2πi k_j·p / N) / √(H W), with p = index − N // 2 and k in cycles per field of view.
"""

import math
from functools import reduce
from itertools import product

import torch
from torch import Tensor
from torch.nn import functional as F

from recon.errors import ReconError
from recon.physics import tiling
from recon.physics.encoding.fourier import PLANE

LEAST_RUN = 1024  # points


class Transform:
    """Between [group, channel, H, W] images and their [group, channel, point] samples, at [group, point, 2] points.

    It is accurate to about 1e-5 with the default `width` of the kernel and `oversampling` of the grid.
    """

    def __init__(self, points: Tensor, shape: tuple[int, int], width: int = 6, oversampling: float = 2) -> None:
        self.shape = shape
        self.width = width
        self.grid = tuple(max(math.ceil(oversampling * size / 8) * 8, 2 * width) for size in shape)
        self.beta = math.pi * math.sqrt((width / oversampling * (oversampling - 0.5)) ** 2 - 0.8)
        self.groups, self.points = points.shape[:2]

        rows, self.row_weights = self._taps(points[..., 0], axis=0)
        self.columns, self.column_weights = self._taps(points[..., 1], axis=1)
        group = torch.arange(self.groups, device=points.device).repeat_interleave(self.points)[:, None]
        self.row_starts = (group * self.grid[0] + rows) * self.grid[1]
        self.correction = torch.outer(*(self._correction(axis, like=points) for axis in (0, 1)))

    def _taps(self, k: Tensor, axis: int) -> tuple[Tensor, Tensor]:
        """The [point, width] cells of the grid around each point, and their weights."""
        position = k.reshape(-1, 1) * (self.grid[axis] / self.shape[axis])
        cells = (position.detach() - self.width / 2).floor() + 1 + torch.arange(self.width, device=k.device)
        inside = (1 - ((position - cells) * (2 / self.width)).square()).clamp(min=1e-12)
        return cells.long() % self.grid[axis], torch.i0(self.beta * inside.sqrt()) * math.exp(-self.beta)

    def _correction(self, axis: int, like: Tensor) -> Tensor:
        """The reciprocal of the kernel's transform at each pixel, with the transform's own scale."""
        size = self.shape[axis]
        pixels = torch.arange(size, dtype=like.dtype, device=like.device) - size // 2
        q = (self.beta**2 - (math.pi * self.width / self.grid[axis] * pixels).square()).sqrt()
        return q / q.sinh() * (math.exp(self.beta) / self.width / size**0.5)

    def forward(self, images: Tensor) -> Tensor:
        (height, width), (rows, columns) = self.shape, self.grid
        padded = F.pad(images * self.correction, (0, columns - width, 0, rows - height))
        spectrum = torch.fft.fft2(padded.roll((-(height // 2), -(width // 2)), PLANE))

        # With the channels last and as reals, each cell is one row of a table.
        table = torch.view_as_real(spectrum.movedim(1, -1).contiguous()).flatten(3).flatten(0, 2)
        samples = tiling.join((self._gathered(table, run) for run in self._runs(table)), 0)
        return torch.view_as_complex(samples.reshape(self.groups, self.points, -1, 2)).movedim(-1, 1)

    def adjoint(self, samples: Tensor) -> Tensor:
        (height, width), (rows, columns) = self.shape, self.grid
        values = torch.view_as_real(samples.resolve_conj().movedim(1, -1).contiguous()).flatten(2).flatten(0, 1)
        table = values.new_zeros(self.groups * rows * columns, values.shape[1])
        for run, tap in product(self._runs(values), range(self.width)):
            table.index_add_(0, self._cells(run, tap), (values[run, None] * self._weights(run, tap)).flatten(0, 1))

        spectrum = torch.view_as_complex(table.reshape(self.groups, rows, columns, -1, 2)).movedim(-1, 1)
        padded = torch.fft.ifft2(spectrum, norm="forward").roll((height // 2, width // 2), PLANE)
        return (padded[..., :height, :width] * self.correction).contiguous()

    def _runs(self, data: Tensor) -> list[slice]:
        """Of the points, so that their temporaries stay in cache. Each run would have a gradient for all of `data`."""
        if data.requires_grad or self.row_weights.requires_grad or not tiling.is_tuned_for(data):
            return [slice(None)]
        length = max(tiling.TILE_BYTES // (self.width * data.shape[1] * data.element_size()), LEAST_RUN)
        return [slice(start, start + length) for start in range(0, max(len(self.columns), 1), length)]

    def _gathered(self, table: Tensor, run: slice) -> Tensor:
        def of_row(tap: int) -> Tensor:
            cells = table.index_select(0, self._cells(run, tap)).unflatten(0, (-1, self.width))
            return (cells * self._weights(run, tap)).sum(1)

        return reduce(torch.add, map(of_row, range(self.width)))

    def _cells(self, run: slice, tap: int) -> Tensor:
        return (self.row_starts[run, tap, None] + self.columns[run]).flatten()

    def _weights(self, run: slice, tap: int) -> Tensor:
        return (self.row_weights[run, tap, None] * self.column_weights[run])[..., None]


def _transform(trajectory: Tensor, shape: tuple[int, int], like: Tensor) -> Transform:
    if trajectory.shape[-1] != 2 or not like.is_complex():
        raise ReconError(
            f"it takes complex data and a trajectory (..., 2), not {like.dtype} and {tuple(trajectory.shape)}"
        )
    return Transform(trajectory.to(like.real).reshape(1, -1, 2), shape)


def nufft(images: Tensor, trajectory: Tensor) -> Tensor:
    """The samples [..., shots, samples] of complex [..., H, W] images, along a trajectory (shots, samples, 2).

    The trajectory is in cycles per field of view, and its component d belongs to image axis d. At whole numbers this
    is `fftc`. It is accurate to about 1e-5, and gradients flow to both arguments.
    """
    height, width = images.shape[-2:]
    samples = _transform(trajectory, (height, width), images).forward(images.reshape(1, -1, height, width))
    return samples.reshape(*images.shape[:-2], *trajectory.shape[:-1])


def nufft_adjoint(samples: Tensor, trajectory: Tensor, shape: tuple[int, int]) -> Tensor:
    """The adjoint of `nufft`: from [..., shots, samples] to [..., H, W] images of that `shape`."""
    points = trajectory.shape[:-1]
    if samples.shape[-len(points) :] != points:
        raise ReconError(
            f"samples of the shape {tuple(samples.shape)} do not end like their trajectory, {tuple(points)}"
        )
    images = _transform(trajectory, shape, samples).adjoint(samples.reshape(1, -1, points.numel()))
    return images.reshape(*samples.shape[: -len(points)], *shape)
