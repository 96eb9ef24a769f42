"""Norms, scales and solvers for batches of images and k-space."""

from collections.abc import Callable
from functools import partial, reduce

import torch
from torch import Tensor

from recon.physics import numerics
from recon.physics.cropping import Window, cut
from recon.physics.encoding.fourier import ifftc
from recon.physics.tiling import is_large, split


def nonzero(x: Tensor) -> Tensor:
    """`x` with 1 in place of 0: a divisor that makes 0 / 0 = 0, and keeps NaN."""
    return torch.where(x == 0, 1, x)


def per_sample(values: Tensor, like: Tensor) -> Tensor:
    """One value for each sample of a batch, shaped to broadcast against `like`."""
    return values.reshape(-1, *[1] * (like.ndim - 1))


def peak_of(magnitudes: Tensor) -> Tensor:
    """Each sample's largest value, as a divisor that broadcasts against them."""
    return per_sample(nonzero(magnitudes.flatten(1).amax(1)), magnitudes)


def rss(x: Tensor, dim: int = 1) -> Tensor:
    """The root sum of squares over `dim`, as from [batch, coil, ...] to a real [batch, ...].

    Its gradient at zero is zero, where that of a plain square root is NaN.
    """
    # This is several times faster than linalg.vector_norm, which takes the modulus of every entry.
    if is_large(x) and x.shape[dim] > 1:
        power = reduce(torch.add, (rss(each, dim).square() for each in x.split(1, dim)))
    elif x.is_complex():
        parts = torch.view_as_real(x.resolve_conj()).square().sum(dim % x.ndim)
        power = parts[..., 0] + parts[..., 1]
    else:
        power = x.square().sum(dim)
    return torch.where(power == 0, 0, nonzero(power).sqrt())


def reference_image(kspace: Tensor, window: Window, dim: int = 1) -> Tensor:
    """The RSS image that fully sampled k-space is scored against. It is right at any scale of the data."""
    return rss(cut(ifftc(kspace), window).to(torch.complex128), dim).float()


def image_scale(kspace: Tensor) -> Tensor:
    """The RMS brightness [batch] of the zero-filled image, with each pixel weighted by its energy.

    It ignores the empty part of the field of view, the matrix size and the number of coils.
    """
    return brightness_of_images(kspace, to_images=partial(torch.fft.ifft2, norm="ortho"))


def brightness_of_images(x: Tensor, to_images: Callable[[Tensor], Tensor] = lambda x: x) -> Tensor:
    """The same of coil images, or of what a linear function takes to those."""
    parts = torch.view_as_real(x).flatten(1)
    peak = parts.amax(1).maximum(-parts.amin(1))
    factor = per_sample(nonzero(peak).reciprocal(), x)  # This keeps the fourth powers within float32.
    images = (to_images(some_coils * factor) for some_coils in split(x, 1))
    energy = reduce(torch.add, (rss(each).flatten(1).square() for each in images))
    return peak * (energy.square().sum(1) / nonzero(energy.sum(1))).sqrt()


def principal_components(covariance: Tensor, count: int) -> Tensor:
    """The strongest combinations of coils, as the rows [..., count, coil], from their covariance [..., coil, coil]."""
    # The decomposition would fail on NaN. The caller reports such data, with the name of its slice.
    _, vectors = numerics.eigh(covariance.nan_to_num(0, 0, 0))
    return vectors.flip(-1)[..., :count].mH


def coil_covariance(kspace: Tensor) -> Tensor:
    """[batch, coil, coil] in double precision, over all samples of [batch, coil, ...] data."""
    samples = kspace.flatten(2).to(torch.complex128)
    return samples @ samples.mH


def conjugate_gradient(
    operator: Callable[[Tensor], Tensor],
    b: Tensor,
    steps: int,
    preconditioner: Callable[[Tensor], Tensor] = lambda residual: residual,
) -> Tensor:
    """Solves `operator(x) = b` for each sample of a [batch, ...] tensor, starting from zero.

    The operator must be Hermitian and positive, as `lambda x: y.normal(x) + 0.01 * x` is. The number of steps is
    fixed, so the solver never waits for the device, and gradients flow through it. A `preconditioner` is a cheap,
    rough inverse of the operator, with which fewer steps are enough.
    """

    def dot(u: Tensor, v: Tensor) -> Tensor:
        products = torch.view_as_real(u) * torch.view_as_real(v) if u.is_complex() else u * v
        return per_sample(products.flatten(1).sum(1), u)

    x = 0 * b
    residual = b
    direction = preconditioner(residual)
    squared_norm = dot(residual, direction)
    # Past the rounding of b there is nothing to solve, and the gradients of the ratios would overflow.
    precision = torch.finfo(b.dtype)
    solved = (squared_norm.detach() * precision.eps**2).clamp(min=precision.tiny**0.75)

    def ratio(a: Tensor, b: Tensor, is_wanted: Tensor) -> Tensor:
        return torch.where(is_wanted, a, 0) / nonzero(torch.where(is_wanted, b, 1))

    for _ in range(steps):
        is_open = ~(squared_norm <= solved)
        product = operator(direction)
        alpha = ratio(squared_norm, dot(direction, product), is_open)
        x = x + alpha * direction
        residual = residual - alpha * product
        previous = squared_norm
        descent = preconditioner(residual)
        squared_norm = dot(residual, descent)
        beta = ratio(squared_norm, previous, is_open)
        direction = descent + beta * direction
    return x
