"""Prints config-reference.md from the comments and the values in recon/defaults.py."""

import json
import re
from functools import reduce
from operator import getitem
from pathlib import Path

from recon import defaults

print("# Config reference\n\nGenerated from `recon/defaults.py` by `python docs/config_reference.py`.")
print("[Configuration](config.md) says how to set these keys.")
source = Path(defaults.__file__).read_text(encoding="utf-8")
section = None
for comment, key in re.findall(r"((?:^# .*\n)+)_C\.([\w.]+) = ", source, re.MULTILINE):
    text = " ".join(line[2:] for line in comment.splitlines())
    default = reduce(getitem, key.split("."), defaults._C)
    is_group = isinstance(default, dict)
    is_section = is_group and "." not in key
    if (name := key.partition(".")[0] if "." in key or is_section else "General") != section:
        section = name
        print(f"\n## {section}\n" + (f"\n{text}\n" if is_section else ""))
        print("| Key | Default | Meaning |\n|---|---|---|")
    if not is_section:
        shown = default if isinstance(default, bool) else json.dumps({} if is_group else default)
        print(f"| `{key}` | `{shown}` | {text} |")
