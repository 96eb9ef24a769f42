"""From the config to what a run works with.

`components` builds the pipeline, the model and the solver. `sources` finds the files, `checking` examines them, and
`sets` makes of them the sets to train, validate and test on. `training_data` and `testing` join all that for the two
loops, while `overlap` keeps the training data out of the scores. `staleness` says what a run's results depend on, and
`result_folder` which of a test's earlier ones still hold.
"""
