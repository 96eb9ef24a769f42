"""Reconstruction as a service, over the MRD streaming protocol.

`server` takes connections, and gives each a `session` on a `channel`. There `gathering` finds the readouts of a slice
or a volume, the `service` reconstructs them as it would a file, and `images` turns the result into messages.
"""
