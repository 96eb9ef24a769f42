"""Writes a run's config into its folder, where a config that the user wrote may lie too."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from recon.config.parsing import MAX_MIB
from recon.errors import ReconError
from recon.files.local import read_text, write_text
from recon.runtime.digests import digest

OF_THE_RUN = ("config.yaml", "config_resolved.yaml")  # The second name serves where the first is the user's.
OF_THE_TEST = ("config_test.yaml", "config_test_resolved.yaml")


def _heading(body: str) -> str:
    return f"# Written by recon ({digest(body)[:16]}). Once this file is edited, recon never replaces it.\n"


def is_own(path: Path, stored: Mapping[str, Any] | None = None) -> bool:
    """Whether recon wrote it. One without the heading is known by being the config that a checkpoint has `stored`."""
    with suppress(ReconError):
        text = read_text(path, MAX_MIB)
        heading, newline, body = text.partition("\n")
        return heading + newline == _heading(body) or text == yaml.safe_dump(
            stored, sort_keys=False, allow_unicode=True
        )
    return False


def write(folder: Path, names: tuple[str, ...], body: str, stored: Mapping[str, Any] | None = None) -> None:
    """Under the first of these names that no file of the user's has."""
    for path in (folder / name for name in names):
        if not path.exists() or is_own(path, stored):
            write_text(path, _heading(body) + body)
            return
    raise ReconError(f"{folder}: holds your own {' and '.join(names)}, which are never replaced; move one of them")
