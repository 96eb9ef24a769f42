"""From volumes to what a model sees and a loss compares."""
