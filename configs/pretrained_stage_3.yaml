# The last stage of the recipe of `pretrained`. It goes on from the result of pretrained_stage_2.yaml.
_BASE_: pretrained_stage_2.yaml
OUTPUT_DIR: output/pretrained_stage_3
RNG_SEED: 3
SIMULATED:
  VOLUMES: [11200, 100, 100]
  SIZES: [128, 64, 216, 96, 160, 72, 112, 128, 256, 192, 81]
LOSS:
  WEIGHTS: [1, 1]
TRAIN:
  CHECKPOINT_FILE_PATH: output/pretrained_stage_2/checkpoints/best.pyth
  CHECKPOINT_SKIP: []
SOLVER:
  BASE_LR: 0.002
  EMA_DECAY: 0.995
