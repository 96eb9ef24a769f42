"""What a test gives: its `scores`, `pictures` and `saved_volumes`, a calibrated `error_bound`, and `reporting/`."""
