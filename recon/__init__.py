"""Deep reconstruction of accelerated multi-coil MRI. For research, not for clinical use.

The names in `__all__` are the public interface, and the modules among them are public as far as their own `__all__`.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from recon.errors import ReconError
from recon.runtime import stopping as _stopping  # noqa: F401  (It notes the launcher, which must come before any slow import.)
from recon.version import __version__ as __version__

if TYPE_CHECKING:
    from recon import coils, interop, losses, masks, metrics, models, physics, priors, stages
    from recon.api import load_model, measure, reconstruct, reconstruct_images
    from recon.config.node import get_cfg
    from recon.evaluation import test
    from recon.examples import ExampleDataset
    from recon.fitting import fit
    from recon.physics import Measurement
    from recon.scan import Scan, read
    from recon.structures import Estimate, Example
    from recon.training import train

_HOMES = {
    **dict.fromkeys(("load_model", "measure", "reconstruct", "reconstruct_images"), "api"),
    **dict.fromkeys(("Scan", "read"), "scan"),
    "fit": "fitting",
    "get_cfg": "config.node",
    "test": "evaluation",
    "Measurement": "physics",
    "Estimate": "structures",
    "Example": "structures",
    "ExampleDataset": "examples",
    "train": "training",
}

__all__ = [
    "Estimate",
    "Example",
    "ExampleDataset",
    "Measurement",
    "ReconError",
    "Scan",
    "coils",
    "fit",
    "get_cfg",
    "interop",
    "load_model",
    "losses",
    "masks",
    "measure",
    "metrics",
    "models",
    "physics",
    "priors",
    "read",
    "reconstruct",
    "reconstruct_images",
    "stages",
    "test",
    "train",
]


def __getattr__(name: str) -> Any:
    """Imports a public name on its first use, so that the command line need not wait for torch."""
    if name not in __all__:
        raise AttributeError(f"module 'recon' has no attribute {name!r}")
    return getattr(import_module(f"recon.{_HOMES[name]}"), name) if name in _HOMES else import_module(f"recon.{name}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
