"""From a name or a path to a model with its weights.

`loading` does that, `inheritance` says what the config takes from a checkpoint, and `peers/` reads fastMRI's and
DIRECT's. `start` gives the weights that a training begins with, and `choice` those that a test takes.
"""
