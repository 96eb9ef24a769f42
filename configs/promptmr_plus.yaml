_BASE_: promptmr.yaml
MODEL:
  ARGS: {adjacent: 5, attention: True, wide_input: True, history: 11, joint_maps: True}
