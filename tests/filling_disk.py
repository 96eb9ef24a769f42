"""Runs a job again and again in the working folder, with more and more room on its disk, and prints how each ended."""

import io
import json
import shutil
import sys
from contextlib import redirect_stderr, redirect_stdout, suppress
from pathlib import Path

from recon import cli

BLOCK = 4096

if __name__ == "__main__":
    out, ballast = Path.cwd() / "out", Path("ballast")
    for blocks in [*range(1, 12), *range(12, 250, 5)]:
        shutil.rmtree(out, ignore_errors=True)
        ballast.unlink(missing_ok=True)
        ballast.write_bytes(bytes(shutil.disk_usage(".").free - blocks * BLOCK))
        with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()) as printed, suppress(SystemExit):
            cli.main([*sys.argv[1:], "OUTPUT_DIR", str(out)])
        ending = json.loads((out / "outcome.json").read_text())
        print(json.dumps({**ending, "printed": printed.getvalue()}))
        if ending["outcome"] == "finished":
            break
