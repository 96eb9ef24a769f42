"""Deep reconstruction of accelerated multi-coil MRI. For research, not for clinical use.

The names in `__all__` are the public interface. The modules behind them are not.
"""

from recon import stopping as _stopping  # noqa: F401  (first: it notes the launcher before the slow imports)
from recon.api import load_model, reconstruct
from recon.config import get_cfg
from recon.evaluation import test
from recon.physics import Measurement
from recon.structures import Estimate
from recon.training import train
from recon.version import __version__ as __version__

__all__ = ["Estimate", "Measurement", "get_cfg", "load_model", "reconstruct", "test", "train"]
