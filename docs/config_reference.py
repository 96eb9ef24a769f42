"""Prints config-reference.md from the comments in recon/defaults.py."""

import re
from pathlib import Path

print("# Config reference\n\nGenerated from `recon/defaults.py` by `python docs/config_reference.py`.")
print("[Configuration](config.md) says how to set these keys.")
source = (Path(__file__).parent.parent / "recon/defaults.py").read_text(encoding="utf-8")
section = None
for comment, key, default in re.findall(r"((?:^# .*\n)+)_C\.([\w.]+) = (.*)", source, re.MULTILINE):
    text = " ".join(line[2:] for line in comment.splitlines())
    is_section = default == "CfgNode()" and "." not in key
    if (name := key.partition(".")[0] if "." in key or is_section else "General") != section:
        section = name
        print(f"\n## {section}\n" + (f"\n{text}\n" if is_section else ""))
        print("| Key | Default | Meaning |\n|---|---|---|")
    if not is_section:
        print(f"| `{key}` | `{default.replace('CfgNode()', '{}')}` | {text} |")
