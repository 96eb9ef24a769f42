"""The terms of a loss, and their weighted sum."""
