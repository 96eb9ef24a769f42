"""How coil images become samples.

`base` is the interface. `cartesian` implements it with the FFT of `fourier`, and `non_cartesian` with the `nufft`.
`volumetric` extends that to 3-D trajectories.
"""
