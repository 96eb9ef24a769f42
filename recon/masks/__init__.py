"""Draws sampling patterns, and finds those of data that is undersampled already."""
