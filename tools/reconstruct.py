#!/usr/bin/env python3
"""Reconstruct scans: python tools/reconstruct.py --help"""

import sys

from recon.cli import main

if __name__ == "__main__":
    main(["reconstruct", *sys.argv[1:]])
