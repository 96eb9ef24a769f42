"""What a test gives.

It has `scores` with their `caveats`, `pictures`, `saved_volumes` and a calibrated `error_bound`. `reporting/` compares
runs.
"""
