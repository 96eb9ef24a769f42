# A small RIM on simulated golden-angle spokes, sized for two CPU cores. It needs no download.
_BASE_: demo.yaml
OUTPUT_DIR: output/radial_rim
DATA:
  TRAIN_STRIP_ROWS: 0  # every spoke crosses every row
SIMULATED:
  VOLUMES: [300, 4, 4]
  SIZES: [64]
  COILS: [4]
MASK:
  TYPE: golden_angle
  ACCELERATIONS: [5]
MODEL:
  ARGS:
    steps: 8
SOLVER:
  MAX_EPOCH: 3
