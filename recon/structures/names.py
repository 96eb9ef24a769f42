"""The names under which images and tasks pass between the layers."""

from collections.abc import Mapping

# These images are at the scale of a result, and are saved beside it.
UNCERTAINTY = "uncertainty"  # the spread of several views
ERROR = "error"  # the expected root-mean-square difference from the fully sampled image
ERROR_BOUND = "error_bound"  # that, times a calibrated factor
ERROR_GAIN = 5  # Pictures show them so much brighter than the image.

# The tasks, by whose names both a model's outputs and their labels go. The first class of each stands for none.
SEGMENTATION = "segmentation"
CLASSIFICATION = "classification"
UNKNOWN = -1  # the class of a pixel that nobody has labelled
Classes = Mapping[str, tuple[str, ...]]  # their names, for each task
