_BASE_: [fastmri_knee.yaml, rim.yaml]
OUTPUT_DIR: output/fastmri_knee_rim
