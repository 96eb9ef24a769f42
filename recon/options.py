"""The words that a user can choose among, where a command line needs them. Importing it takes no time."""

DEVICES = ("auto", "cpu", "cuda")
PRECISIONS = ("fp32", "bf16", "fp16")
COMPRESSIONS = ("svd", "geometric")
CHECKPOINT_TYPES = ("recon", "fastmri", "direct")
ADAPT_STEPS = 100  # unless the user gives their number

AXES = ("slice", "coil", "time", "readout", "phase", "partition")
CONTENTS = ("auto", "kspace", "images")
TRAJECTORY_UNITS = ("cycles", "normalised", "radians", "per_metre")
PERSON_ATTRIBUTE = "patient_id"  # fastMRI's

IMAGE_FORMATS = ("h5", "nii.gz", "nii", "dcm", "cfl", "npy", "png")
REPORT_SUFFIXES = (".html", ".htm", ".csv", ".tex", ".md", ".pdf", ".png", ".gif")
PROTOCOLS = ("default", "fastmri", "calgary", "cmrxrecon", "cmrxrecon_percentile", "skm_tea")
