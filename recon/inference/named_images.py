"""What a model made of a batch, as images by name."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from recon.coils import mix_maps
from recon.errors import ReconError, about, suggest
from recon.physics import fftc, rss
from recon.physics.algebra import nonzero
from recon.physics.cropping import centre_crop
from recon.stages.examples import make_example
from recon.structures import Estimate, Example, Needs, Pipeline, Sample
from recon.structures.names import CONTRAST_KEPT, DOUBTS, ERROR, ERROR_BOUND, NOISE_MAPS
from recon.structures.tasks import TASKS

NAMES = (
    *("image", "complex", "phase", "zero_filled", "target", "mask", "maps", "iterates", "kspace", "extras"),
    *(CONTRAST_KEPT, *NOISE_MAPS),
)
SHOWN_COILS = 4
LOG_FLOOR = 1e-4  # This keeps the logarithm of k-space finite where it is zero.
NO_ERROR = "this model gives no calibrated error; --error, TEST.ESTIMATE_ERROR or estimate_error=True estimates one"


@dataclass(frozen=True)
class Output:
    sample: Sample
    example: Example
    estimate: Estimate
    pipeline: Pipeline
    coil_weights: Tensor | None = None  # [batch, coil, 1 or time, readout, phase], which the whole volume shares
    tasks: Sequence[str] = ()
    probed: Mapping[str, Tensor] = field(default_factory=dict)  # the maps that took further reconstructions

    @property
    def always_kept(self) -> list[str]:
        doubts = [name for name in DOUBTS if name in self.estimate.extras]
        return ["image", *doubts, *self.probed, *self.tasks, *([ERROR_BOUND] if self.pipeline.error_factor else [])]

    def images(self, names: Sequence[str]) -> dict[str, Tensor]:
        """[batch, time, rows, columns] by name. `iterates` and `extras` give several, and `target` may give none.

        `maps` is [batch, time, set, coil, readout, phase], and `classification` [batch, time, class].
        """
        return {key: x for name in dict.fromkeys(names) for key, x in self._named(name).items()}

    def pictures(self, names: Sequence[str], index: int, frame: int) -> dict[str, Tensor]:
        """A frame of one sample on the CPU, with its mask and a few of its maps."""
        y = self.example.y
        estimate = self.estimate
        images = self.images(["mask"])
        for name in names:
            if name in estimate.extras:
                images[name] = y.crop(estimate.extras[name])
            elif name != "maps" and (name != "phase" or estimate.has_phase):
                with about("VAL.IMAGES"):
                    images |= self._named(name)
        pictures = {name: x[index, frame % x.shape[1]] for name, x in images.items()}
        pictures = {name: x.abs() if x.is_complex() else x for name, x in pictures.items()}
        maps = y.maps if estimate.maps is None else estimate.maps
        if maps is not None:
            pictures["maps"] = y.crop(maps[index, 0, :SHOWN_COILS])[:, frame % maps.shape[3]].abs()
        return {name: x.to("cpu", torch.float32, copy=True) for name, x in pictures.items()}

    def _named(self, name: str) -> dict[str, Tensor]:
        y = self.example.y
        estimate = self.estimate

        def as_image(x: Tensor) -> Tensor:
            return y.unscale(y.crop(x))

        match name:
            case "image":
                return {name: as_image(estimate.magnitude())}
            case "zero_filled":
                return {name: self._zero_filled()}
            case "target":
                return {} if self.example.target is None else {name: self.example.target}
            case "mask":
                return {name: self._mask()}
            case "error" | "error_bound":
                if ERROR not in estimate.extras:
                    raise ReconError(NO_ERROR)
                factor = self.pipeline.error_factor if name == ERROR_BOUND else 1
                return {name: factor * as_image(estimate.extras[ERROR].float())}
            case _ if name in self.probed:
                return {name: self.probed[name]}
            case _ if name in self.tasks:
                logits = estimate.outputs[name].float()
                return {name: logits.argmax(2).to(torch.uint8) if TASKS[name].labels_pixels else logits.sigmoid()}
            case _ if name in estimate.extras:
                extra = estimate.extras[name]
                return {name: as_image(extra) if name in DOUBTS else y.crop(extra).float()}
            case "extras":
                return self.images(list(estimate.extras))
            case "maps":
                maps = y.maps if estimate.maps is None else estimate.maps
                if maps is None:
                    raise ReconError("this model uses no coil maps, so there are none to keep")
                return {name: maps.movedim(3, 1)}
            case "complex":
                return {name: y.unscale(self._complex())}
            case "phase":
                return {name: self._complex().angle()}
            case "iterates":
                return {f"iterate_{t + 1}": as_image(estimate.magnitude(t)) for t in range(len(estimate.iterates))}
            case "kspace":
                kspace = fftc(estimate.iterates[-1]) if estimate.kspace is None else estimate.kspace
                return {name: (rss(kspace) + LOG_FLOOR).log()}
        raise ReconError(f"the model has no {name!r}; {suggest(name, [*NAMES, *estimate.extras])}")

    def _complex(self) -> Tensor:
        """The cropped, coil-combined image."""
        y = self.example.y
        if self.coil_weights is None:
            return y.crop(self.estimate.image(y))
        weights = self.coil_weights
        if self.example.mixing is not None:
            weights = mix_maps(weights[:, None], self.example.mixing)[:, 0]
        combined = (centre_crop(weights, self.sample.crop).conj() * y.crop(self.estimate.coil_images(y))).sum(1)
        return y.crop(self.estimate.magnitude()) * nonzero(combined.sgn())

    def _mask(self) -> Tensor:
        """It has the size of k-space, not of the image."""
        sample = self.sample
        frames = self.example.y.frames
        mask = self.example.y.encoding.visited_cells(sample.mask).expand(-1, frames, *sample.grid)
        return mask.narrow(1, frames // 2, 1) if sample.neighbours else mask

    def _zero_filled(self) -> Tensor:
        """The baseline has all the coils and no filled centre, so that it is the same beside every model."""
        y = self.example.y
        if y.kspace.shape[1] < self.sample.kspace.shape[1] or self.sample.calibration is not None:
            y = make_example(self.sample, replace(self.pipeline, compress=0), Needs(input="kspace")).y
        return y.unscale(y.crop(rss(y.coil_images)))
