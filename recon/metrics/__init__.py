"""Image quality, and the scores and pictures of a test."""
