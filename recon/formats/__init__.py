"""Reads every file format into a Volume, and writes images.

`opening` tells a file's format and calls its reader, of which each has a file here. The raw formats share `raw_lines`,
those that are read whole share `scans`, and those in HDF5 share `hdf5`. `in_memory` takes arrays from Python, and
`outputs` writes what was reconstructed. Only a reader knows its file's axes and FFT convention.
"""
