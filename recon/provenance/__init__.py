"""What each result was made from.

`stamps` says what an output depends on, from the `contents` of its inputs and the user's `code`. The `ledger` knows
which files recon wrote, and under which stamp. `lineage` knows the scans and the `people` that weights have learned
from, and `run_inputs` whether those have changed. The `index` keeps what a run has found in its files.
"""
