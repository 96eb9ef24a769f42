#!/usr/bin/env python3
"""Fit parameter maps: python tools/fit.py --help"""

import sys

from recon.cli import main

if __name__ == "__main__":
    main(["fit", *sys.argv[1:]])
