"""Simulated scans, which need no download.

`phantom` draws anatomy, and `receiver` the coils around it. `volumes` makes the `simulated` source from them, and
`varied` the far wider range of scans that `pretrained` learned from. The ranges of the random draws were chosen by eye.
"""
