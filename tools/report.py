#!/usr/bin/env python3
"""Compare runs in a web page: python tools/report.py --help"""

import sys

from recon.cli import main

if __name__ == "__main__":
    main(["report", *sys.argv[1:]])
