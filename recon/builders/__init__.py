"""From the config to what a run works with.

`components` builds the pipeline, the model and the solver. `sources` finds and checks the files, and `sets` makes of
them the sets to train, validate and test on. `staleness` says what a run's results depend on.
"""
