"""Makes the runs of a JSON list in one launch, which spares each the start of its processes."""

import json
import sys
from pathlib import Path

from recon import cli, distributed
from recon.hardware import devices

if __name__ == "__main__":
    lines = json.loads(sys.argv[1])
    with distributed.process_group(devices.pick(cli.load_config(lines[0]).DEVICE)):
        for words in lines:
            cli.main(words)
    threads = [path.read_text() for path in Path("/proc/self/task").glob("*/comm")]
    assert not any("gloo" in name for name in threads), "a thread of gloo could abort Python as it exits"
