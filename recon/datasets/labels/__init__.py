"""What people have marked in the images.

`volumes` reads label volumes. `tables` reads a table, of `boxes` like fastMRI+'s or of `findings`. `matching` tells
whose they are. `regions` turns them into the pixels to score, and `targets` into what a head learns.
"""
