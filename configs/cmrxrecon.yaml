# The CMRxRecon multi-coil cine data.
DATA:
  TRAIN: data/cmrxrecon/train/FullSample
  VAL: data/cmrxrecon/val/FullSample
  TEST: data/cmrxrecon/val/FullSample
MASK:
  TYPE: equispaced
  ACCELERATIONS: [4, 8, 10]
  CENTER_FRACTIONS: [0.098]  # 24 of 246 lines
LOG_PERIOD: 100
DATA_LOADER:
  NUM_WORKERS: 4
