"""Whether a scan is what it seems. Where its data shows what is right it is mended, and where that is unclear, refused.

`examination` runs it all, for a `use`. A `survey` of the samples comes first, and finds `spikes`. `refusals` tell what
is no Cartesian k-space. The `diagnosis` decides on mends, with `swaps` for where the image's edges lie, and `mending`
applies them. `doubts` are the warnings about an image that is right but poor.
"""
