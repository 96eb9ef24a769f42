"""The non-uniform FFT, by Kaiser-Bessel interpolation (Beatty et al., IEEE Trans Med Imaging 24(6), 2005).

y_j = Σ_p x_p exp(−2πi k_j·p / N) / √(number of pixels), with p = index − N // 2 and k in cycles per field of view.
"""

import math
from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import product
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from recon.errors import ReconError
from recon.physics import numerics, tiling
from recon.physics.encoding.fourier import PLANE

LEAST_RUN = 1024  # points
PLANES_AT_ONCE = 16  # of a volume's grid. With fewer, the matrix product along the depth is slow.


class Axis:
    """The oversampled grid along one axis of the image, and the kernel that interpolates on it."""

    def __init__(self, size: int, width: int, oversampling: float) -> None:
        self.size = size
        self.width = width
        self.cells = max(math.ceil(oversampling * size / 8) * 8, 2 * width)
        self.beta = math.pi * math.sqrt((width / oversampling * (oversampling - 0.5)) ** 2 - 0.8)

    def position(self, k: Tensor) -> Tensor:
        return k * (self.cells / self.size)

    def first_cell(self, position: Tensor) -> Tensor:
        return (position.detach() - self.width / 2).floor() + 1

    def kernel(self, distance: Tensor) -> Tensor:
        inside = (1 - (distance * (2 / self.width)).square()).clamp(min=1e-12)
        return torch.i0(self.beta * inside.sqrt()) * math.exp(-self.beta)

    def taps(self, k: Tensor) -> tuple[Tensor, Tensor]:
        """The [point, width] cells of the grid around each point, and their weights."""
        position = self.position(k.reshape(-1, 1))
        cells = self.first_cell(position) + torch.arange(self.width, device=k.device)
        return cells.long() % self.cells, self.kernel(position - cells)

    def correction(self, like: Tensor) -> Tensor:
        """The reciprocal of the kernel's transform at each pixel, with the transform's own scale."""
        pixels = torch.arange(self.size, dtype=like.dtype, device=like.device) - self.size // 2
        q = (self.beta**2 - (math.pi * self.width / self.cells * pixels).square()).sqrt()
        return q / q.sinh() * (math.exp(self.beta) / self.width / self.size**0.5)


class Transform:
    """Between [group, channel, H, W] images and their [group, channel, point] samples, at [group, point, 2] points.

    It is accurate to about 1e-5 with the default `width` of the kernel and `oversampling` of the grid.
    """

    def __init__(self, points: Tensor, shape: Sequence[int], width: int = 6, oversampling: float = 2) -> None:
        down, across = (Axis(size, width, oversampling) for size in shape)
        self.shape = shape
        self.width = width
        self.grid = down.cells, across.cells
        self.groups, self.points = points.shape[:2]

        rows, self.row_weights = down.taps(points[..., 0])
        self.columns, self.column_weights = across.taps(points[..., 1])
        group = torch.arange(self.groups, device=points.device).repeat_interleave(self.points)[:, None]
        self.row_starts = (group * down.cells + rows) * across.cells
        self.correction = torch.outer(down.correction(points), across.correction(points))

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


class _Plane(NamedTuple):
    """One of a volume's grid, and the run of sorted points that its kernel reaches."""

    run: slice
    weights: Tensor
    transform: Transform


class VolumeTransform:
    """The same for [group, channel, D, H, W] volumes and [group, point, 3] points.

    It goes through the planes of the grid, each with a 2-D transform, and so never holds the whole grid. It waits for
    the device, to learn which points each plane has.
    """

    def __init__(self, points: Tensor, shape: Sequence[int], width: int = 6, oversampling: float = 2) -> None:
        self.shape = shape
        self.oversampling = oversampling
        self.depth = Axis(shape[0], width, oversampling)
        self.orders = points[..., 0].argsort(stable=True)
        self.points = points.take_along_dim(self.orders[..., None], 1)

    @numerics.exact_products()
    def forward(self, images: Tensor) -> Tensor:
        samples = images.new_zeros(*images.shape[:2], self.points.shape[1])
        for group, volume in enumerate(images):
            for matrix, planes in self._planes(self.points[group]):
                spectra = (matrix @ volume.flatten(-2)).unflatten(-1, self.shape[1:])
                for plane, image in zip(planes, spectra.unbind(1), strict=True):
                    samples[group, :, plane.run] += plane.transform.forward(image[None])[0] * plane.weights
        return samples.take_along_dim(self.orders.argsort()[:, None], 2)

    @numerics.exact_products()
    def adjoint(self, samples: Tensor) -> Tensor:
        images = samples.new_zeros(*samples.shape[:2], self.shape[0], math.prod(self.shape[1:]))
        for group, (own, order) in enumerate(zip(samples, self.orders, strict=True)):
            for matrix, planes in self._planes(self.points[group]):
                spectra = torch.stack(
                    [x.transform.adjoint(own[None, :, order[x.run]] * x.weights)[0] for x in planes], 1
                )
                images[group].baddbmm_(matrix.mH.expand(len(own), -1, -1), spectra.flatten(-2))
        return images.unflatten(-1, self.shape[1:])

    def _planes(self, points: Tensor) -> Iterator[tuple[Tensor, Iterator[_Plane]]]:
        """A few at a time, with the matrix [plane, D] that takes a volume to them."""
        depth = self.depth
        position = depth.position(points[:, 0])
        first = depth.first_cell(position).long()
        cells = (first.unique()[:, None] + torch.arange(depth.width, device=first.device)).unique()
        starts = torch.searchsorted(first, cells - depth.width, right=True)
        stops = torch.searchsorted(first, cells, right=True)

        def plane(cell: int, start: int, stop: int) -> _Plane:
            transform = Transform(points[None, start:stop, 1:], self.shape[1:], depth.width, self.oversampling)
            return _Plane(slice(start, stop), depth.kernel(position[start:stop] - cell), transform)

        pixels = torch.arange(depth.size, device=points.device) - depth.size // 2
        turns = (torch.outer(cells, pixels) % depth.cells).to(points.dtype) / depth.cells
        matrix = torch.exp(-2j * math.pi * turns) * depth.correction(points)
        places = torch.stack([cells, starts, stops], 1).tolist()
        for start in range(0, len(places), PLANES_AT_ONCE):
            some = slice(start, start + PLANES_AT_ONCE)
            yield matrix[some], (plane(*place) for place in places[some])


TRANSFORMS: dict[int, type[Transform | VolumeTransform]] = {2: Transform, 3: VolumeTransform}  # by the axes of space


def _transform(trajectory: Tensor, shape: Sequence[int], like: Tensor) -> Transform | VolumeTransform:
    axes = trajectory.shape[-1]
    if axes not in TRANSFORMS or len(shape) != axes or not like.is_complex():
        raise ReconError(
            "it takes complex data, and a trajectory (..., 2) or (..., 3) with a component for each axis of the image; "
            f"not {like.dtype}, {tuple(trajectory.shape)} and {tuple(shape)}"
        )
    return TRANSFORMS[axes](trajectory.to(like.real).reshape(1, -1, axes), shape)


def nufft(images: Tensor, trajectory: Tensor) -> Tensor:
    """The samples [..., shots, samples] of complex [..., H, W] images, along a trajectory (shots, samples, 2).

    With three components, the images are [..., D, H, W]. The trajectory is in cycles per field of view, and its
    component d belongs to image axis d. At whole numbers this is `fftc`. It is accurate to about 1e-5, and gradients
    flow to both arguments.
    """
    shape = images.shape[-trajectory.shape[-1] :]
    samples = _transform(trajectory, shape, images).forward(images.reshape(1, -1, *shape))
    return samples.reshape(*images.shape[: -len(shape)], *trajectory.shape[:-1])


def nufft_adjoint(samples: Tensor, trajectory: Tensor, shape: Sequence[int]) -> Tensor:
    """The adjoint of `nufft`: from [..., shots, samples] to images of that `shape`, which is (H, W) or (D, H, W)."""
    points = trajectory.shape[:-1]
    if samples.shape[-len(points) :] != points:
        raise ReconError(
            f"samples of the shape {tuple(samples.shape)} do not end like their trajectory, {tuple(points)}"
        )
    images = _transform(trajectory, shape, samples).adjoint(samples.reshape(1, -1, points.numel()))
    return images.reshape(*samples.shape[: -len(points)], *shape)
