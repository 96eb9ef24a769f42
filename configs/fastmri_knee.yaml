# The fastMRI multi-coil knee data. The recipes for each network build on this file.
DATA:
  TRAIN: data/fastmri/knee/multicoil_train
  VAL: data/fastmri/knee/multicoil_val
  TEST: data/fastmri/knee/multicoil_val
MASK:
  TYPE: random
  ACCELERATIONS: [4, 8]
  CENTER_FRACTIONS: [0.08, 0.04]
LOG_PERIOD: 100
DATA_LOADER:
  NUM_WORKERS: 4
