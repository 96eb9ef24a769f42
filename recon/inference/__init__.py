"""Runs a model on scans.

`pipeline` prepares a volume and predicts a batch, and the `reconstructor` takes whole volumes through that, a few
`frames` at a time where it can. `views`, `resampling` and `adaptation` wrap or change the model first. `named_images`
are what can be kept of a result, and `phase` keeps its phase comparable between echoes. `objective` is a model with its
loss.
"""
