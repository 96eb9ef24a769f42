"""Reads every file format into a Volume, and writes images."""
