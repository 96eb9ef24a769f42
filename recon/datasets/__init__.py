"""From volumes to the samples that a model is trained and tested on.

`dataset` reads a slice and makes its random draws, in a loader worker. `ssdu` holds samples out for self-supervision,
`robustness` degrades a scan for a test, and `labels/` reads what people have marked. `series` and `slabs` show a
model several echoes or planes as its frames.
"""
