"""The records that pass between the layers, a file each.

Data meets them in this order: `Volume`, `Slice`, `Sample`, `Example`, `Estimate` and `Reconstruction`. A model's
`Needs` and the `Pipeline` steer that way. `header` has what is known of a volume beforehand, and `geometry` says where
a pixel lies in the patient. `names` and `tasks` are the keys of images, outputs and labels.
"""

from recon.structures.estimate import Estimate
from recon.structures.example import Example
from recon.structures.header import Header, Origin, Sampling, Stack
from recon.structures.needs import Needs
from recon.structures.pipeline import Pipeline
from recon.structures.reconstruction import Reconstruction
from recon.structures.sample import Sample
from recon.structures.volume import Reader, Slice, Volume

__all__ = [
    "Estimate",
    "Example",
    "Header",
    "Needs",
    "Origin",
    "Pipeline",
    "Reader",
    "Reconstruction",
    "Sample",
    "Sampling",
    "Slice",
    "Stack",
    "Volume",
]
