"""Maps of relaxation times, the field and diffusion, fitted to each pixel of a series of contrasts.

`maps` has the kinds of map and decides which pixels have one. `signals` fits each model by `least_squares`.
`series` takes the contrasts and their times from a scan.
"""

from recon.fitting.maps import fit as fit
