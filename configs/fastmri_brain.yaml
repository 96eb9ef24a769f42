# The fastMRI multi-coil brain data. The recipes for each network build on this file.
DATA:
  TRAIN: data/fastmri/brain/multicoil_train
  VAL: data/fastmri/brain/multicoil_val
  TEST: data/fastmri/brain/multicoil_val
MASK:
  TYPE: equispaced_fraction
  ACCELERATIONS: [4, 8]
  CENTER_FRACTIONS: [0.08, 0.04]
LOG_PERIOD: 100
DATA_LOADER:
  NUM_WORKERS: 4
