#!/usr/bin/env python3
"""Score saved reconstructions: python tools/score.py --help"""

import sys

from recon.cli import main

if __name__ == "__main__":
    main(["score", *sys.argv[1:]])
