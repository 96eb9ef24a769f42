"""Reads every file format into a Volume, and writes images.

`search` finds the scans of a source. `opening` tells a file's format and calls its reader, of which each has a file
here or, for scanners' raw data, in `raw/`, and for public data sets in `public/`. `off_grid/` makes scans of spokes and
spirals. `foreign` names the formats that are refused. `options` is what a user says of a file, `axes` reads or infers
the axes of an array, and `plausibility` judges what a `survey` of its samples shows. `corrections` mends what a warning
has named. Readers that index a file as a whole share `scans` and `mapped`, and those in HDF5 share `hdf5` and
`xml_header`. `origin` is what a prepared file keeps of its source, `sameness` compares two such files, and `persons`
tells whose a file is. `in_memory` takes arrays from Python, and `nifti` reads images and labels. `outputs`, `dicom` and
`overlays` write what was reconstructed.

Only a reader knows its file's axes and FFT convention.
"""
