"""How much of its contrast a small lesion would keep.

The samples of a lesion simply add to those of the scan. So discs are added to the scan's own samples, many at a time,
and what the model then shows of each is measured. That needs no truth.
"""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional as F

from recon.inference.trust.resampling import coil_images_for
from recon.physics import Measurement, rss
from recon.physics.algebra import nonzero, peak_of
from recon.physics.measurement import derived
from recon.structures import Estimate

ROUNDS = 5  # Each takes one more reconstruction.
CONTRAST = 0.5  # A disc is so much brighter or darker than its tissue.
TISSUE = 0.1  # Discs go where the image has at least this share of its maximum.
GAP = 9  # diameters from one disc to the next in its row. Nearer ones would fold onto each other.
PULL = 1  # Far from any disc, the map tends to their trend, which counts as so many discs.
DARK = 0.05  # Below this share of the maximum, tissue counts as no darker.
FLAT = 0.02  # Tissue that varies by less than this share of the maximum counts as no flatter.
SLOPE_RIDGE = 5  # It keeps a few discs from telling of a trend.

Run = Callable[[Measurement], Estimate]


def contrast_kept(run: Run, y: Measurement, estimate: Estimate, diameter: int) -> Tensor:
    """[batch, time, readout, phase]: the share that a disc of this diameter in pixels would keep at each place."""
    image = estimate.magnitude()
    coil_images = coil_images_for(estimate, y)
    tissue = rss(coil_images)
    disc = _disc(diameter).to(image)
    brightness = _spread(image, disc)
    brightness = brightness / peak_of(brightness)
    generator = torch.Generator().manual_seed(0)
    counts = torch.zeros_like(image)
    shares = torch.zeros_like(image)
    for number in range(ROUNDS):
        planes = [_centres(y, diameter, number, generator) for _ in range(y.frames if y.is_slab else 1)]
        signs = torch.stack(planes).to(image) * (brightness > TISSUE)
        change = CONTRAST * _spread(signs, disc)
        with_discs = derived(y, kspace=y.kspace + y.encoding.forward(coil_images * change[:, None]) * y.mask)
        shown = _spread(run(with_discs).magnitude() - image, disc)
        shares += signs.abs() * shown / nonzero(_spread(tissue * change, disc))
        counts += signs.abs()
    texture = _texture(image, 2 * diameter + 1)
    traits = torch.stack([brightness + DARK, texture + FLAT], -1).log()
    trend = _trend(shares, counts, traits)
    return (trend + _between(shares - counts * trend, counts, diameter)).clamp(min=0)


def _disc(diameter: int) -> Tensor:
    offsets = torch.arange(-(diameter // 2), diameter // 2 + 1.0)
    return torch.hypot(offsets[:, None], offsets) <= diameter / 2


def _centres(y: Measurement, diameter: int, number: int, generator: torch.Generator) -> Tensor:
    """A plane with 1 for each bright disc, and −1 for each dark one.

    They lie in bands of rows, and each band starts at a random column, so that they share no period with a mask.
    """
    rows, columns = y.image_shape
    band = diameter + 2
    centres = torch.zeros(rows, columns)
    gap = min(GAP * diameter, columns)
    for row in range(number * band // ROUNDS, rows, band):
        start = int(torch.randint(gap, (), generator=generator))
        places = centres[row, start::gap]
        places += 2 * torch.randint(2, places.shape, generator=generator) - 1
    return centres


def _spread(x: Tensor, kernel: Tensor) -> Tensor:
    """Each plane convolved with a symmetric kernel of odd sides."""
    return F.conv2d(x.flatten(0, 1)[:, None], kernel[None, None], padding="same").reshape(x.shape)


def _texture(image: Tensor, diameter: int) -> Tensor:
    """The standard deviation around each pixel, as a share of the image's maximum."""
    window = _disc(diameter).to(image)
    window = window / window.sum()
    image = image / peak_of(image)
    return (_spread(image.square(), window) - _spread(image, window).square()).clamp(min=0).sqrt()


def _trend(shares: Tensor, counts: Tensor, traits: Tensor) -> Tensor:
    """The linear fit of the discs' shares to the [..., trait] of their places, such as the tissue's brightness."""
    shape = shares.shape
    shares = shares.flatten(1)[..., None]  # [batch, pixel, 1]
    counts = counts.flatten(1)[..., None]
    traits = traits.flatten(1, -2)  # [batch, pixel, trait]
    count = nonzero(counts.sum(1, keepdim=True))
    centred = traits - (counts * traits).sum(1, keepdim=True) / count
    ridge = SLOPE_RIDGE * torch.eye(traits.shape[-1], device=traits.device)
    slopes = torch.linalg.solve(centred.mT @ (counts * centred) + ridge, centred.mT @ shares)
    return (shares.sum(1, keepdim=True) / count + centred @ slopes).reshape(shape)


def _between(values: Tensor, counts: Tensor, reach: float) -> Tensor:
    """From the sums of the discs' values, and their counts, to a mean around every pixel."""
    offsets = torch.arange(-round(3 * reach), round(3 * reach) + 1, device=values.device)
    gaussian = torch.exp(-((offsets / reach) ** 2) / 2)

    def blurred(x: Tensor) -> Tensor:
        return _spread(_spread(x, gaussian[None]), gaussian[:, None])

    return blurred(values) / (blurred(counts) + PULL)
