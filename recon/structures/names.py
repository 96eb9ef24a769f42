"""The names under which images pass between the layers."""

# These images are at the scale of a result, and are saved beside it.
UNCERTAINTY = "uncertainty"  # the spread of several views
ERROR = "error"  # the expected root-mean-square difference from the fully sampled image
ERROR_BOUND = "error_bound"  # that, times a calibrated factor
ERROR_GAIN = 5  # Pictures show them so much brighter than the image.
