"""Coil maps, noise whitening and coil compression."""
