"""Prints config-reference.md from the options in recon/defaults.py."""

import json

from recon.defaults import DEFAULTS, OPTIONS, text_of


def row(key, default):
    option = OPTIONS.get(key)
    keyword = option and (option.reads or option.keyword)
    also = f"`{option.flag}`, `{keyword}=`" if keyword else ""
    return f"| `{key}` | `{default if isinstance(default, bool) else json.dumps(default)}` | {text_of(key)} | {also} |"


def rows(section, prefix):
    for name, entry in section.items():
        if isinstance(entry, dict) and entry:
            yield from rows(entry, f"{prefix}{name}.")
        else:
            yield row(prefix + name, entry)


print("# Config reference\n\nGenerated from `recon/defaults.py` by `python docs/config_reference.py`.")
print(
    "[Configuration](config.md) says how to set these keys. Some are also a flag of the tools and a keyword in Python."
)
sections = {name: entry for name, entry in DEFAULTS.items() if isinstance(entry, dict)}
general = {name: entry for name, entry in DEFAULTS.items() if name not in sections}
for title, section in {"General": general, **sections}.items():
    print(f"\n## {title}\n" + (f"\n{text_of(title)}\n" if text_of(title) else ""))
    print("| Key | Default | Meaning | Flag and keyword |\n|---|---|---|---|")
    print(*rows(section, "" if section is general else f"{title}."), sep="\n")
