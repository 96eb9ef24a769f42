#!/usr/bin/env python3
"""Describe scans and find their faults: python tools/check.py --help"""

import sys

from recon.cli import main

if __name__ == "__main__":
    main(["check", *sys.argv[1:]])
