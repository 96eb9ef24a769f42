# Self-supervision for line masks. In short runs this split came nearer to supervised training than the paper's.
SSDU:
  ENABLE: True
  WHOLE_LINES: True
  RATIOS: [0.1, 0.2, 0.3]
  NARROWNESS: 0
