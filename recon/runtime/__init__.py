"""What any process needs, whatever it computes.

`logs` and `progress` talk to the user, and `writers` with `event_file` and `wandb_run` keep a run's curves.
`stopping` hears signals and the stop file. `workers` read ahead into an `arena` of shared memory, and a `team` of ranks
shares one file. `digests` gives hashes and seeds that are the same everywhere.
"""
