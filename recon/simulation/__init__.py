"""Simulated scans, which need no download.

`phantom` and `anatomy` draw bodies, and `receiver` and `coil_rings` the coils around them. `volumes` makes the
`simulated` source from them.
`varied` and `scanner` make the far wider range of scans that `pretrained` learned from, the latter under the
sampling `protocols`. `series` does so for frames and echoes, from `motion`, `contrasts` and `series_protocols`.
The ranges of the random draws were chosen by eye.
"""
