"""Radial and spiral scans, from any source.

`files` reads k-space and a trajectory, `arrays` pairs them, and `units` tells what the numbers mean. `shots` makes a
scan of them: it cuts frames, and asks `centre` for the gradient delays and for a grid that holds the whole object.
"""
