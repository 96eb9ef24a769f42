_BASE_: promptmr.yaml
MODEL:
  ARGS: {wide_input: True, history: 11, joint_maps: True}
