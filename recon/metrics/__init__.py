"""Image quality, as fastMRI defines it and as scikit-image computes it.

The functions take real arrays or tensors of one shape, (rows, columns) or (slices, ..., rows, columns). They score a
volume as a whole, and its data range is the maximum of the target.

`quality` holds the metrics, `filters` their parts, `own` a user's, and `protocols` the challenges' ways to apply them.
`expected` deals with a model's own `error`, and `tasks` with its heads.
"""

from recon.metrics.expected import expected_psnr
from recon.metrics.quality import nmse, psnr, score, ssim

__all__ = ["expected_psnr", "nmse", "psnr", "score", "ssim"]
