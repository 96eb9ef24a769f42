"""Reads every file format into a Volume, and writes images.

Opening: `search` finds the scans of a source. `kinds` tells a file's format, and `opening` calls its reader. `foreign`
names the formats that are refused. `options` is what a user says of a file, and `axes` reads or infers an array's axes.

Readers: each has a file here, or in `raw/` for scanners' data, or in `public/` for public data sets. `non_cartesian/`
makes scans of spokes and spirals. `outside` calls a user's reader, `in_memory` takes arrays from Python, `nifti` reads
images and labels, and `contrasts` the images of a fit.
Readers share `scans`, `mapped`, `pairs`, `hdf5`, `hdf5_links` and `xml_header`.

Checks: `checks/` mends or refuses a scan, and `corrections/` applies a user's options to it. `origin` is what a
prepared file keeps of its source, and `sameness` compares two such files. `persons` tells whose a file is.
`descriptions` turns a checked volume into JSON and back.

Writers: `outputs`, `dicom`, `mosaics` and `overlays`.

Only a reader knows its file's axes and FFT convention.
"""
