# The Calgary-Campinas 12-coil data. For the challenge's own masks, set MASK.TYPE to their folder.
DATA:
  TRAIN: data/calgary/train
  VAL: data/calgary/val
  TEST: data/calgary/val
MASK:
  TYPE: poisson
  ACCELERATIONS: [5, 10]
  CENTER_FRACTIONS: [0.029]  # a disc of radius 18
LOG_PERIOD: 100
DATA_LOADER:
  NUM_WORKERS: 4
