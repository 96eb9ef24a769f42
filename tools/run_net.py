#!/usr/bin/env python3
"""Train and test: torchrun --nproc_per_node=8 tools/run_net.py --cfg configs/demo.yaml KEY VALUE"""

from recon.cli import main

if __name__ == "__main__":
    main()
