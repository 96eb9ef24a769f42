"""Simulated scans: procedural anatomy, coils and noise."""
