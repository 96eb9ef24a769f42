"""Finds, fetches and safely writes files."""
