"""The error that users see as one line, and the wording that all such errors share."""

import difflib
from collections.abc import Iterable


class ReconError(ValueError):
    """A fault in the user's config, data or machine. The message says where it is and what to do."""


def suggest(name: str, valid: Iterable[str]) -> str:
    """The end of a message about the unknown `name`: the nearest valid name, or else all of them."""
    by_lower = {choice.lower(): choice for choice in valid}
    close = difflib.get_close_matches(name.lower()[:200], by_lower, n=1)
    if close:
        return f"did you mean {by_lower[close[0]]}?"
    return f"choose from {', '.join(by_lower.values())}" if by_lower else "there are none to choose from"


def summarise(items: Iterable[str], most: int = 3) -> str:
    """The first few items, and a count of the rest."""
    items = list(items)
    return ", ".join(items[:most]) + (f" and {len(items) - most} more" if len(items) > most else "")


def first_line(error: BaseException) -> str:
    """A library's error, cut down to fit inside one of ours."""
    return next(iter(str(error).strip().splitlines()), type(error).__name__)[:200]


def is_out_of_memory(error: BaseException) -> bool:
    """As Python, CUDA and torch's CPU allocator each say it."""
    text = str(error).lower()
    return isinstance(error, MemoryError) or (
        isinstance(error, RuntimeError) and ("out of memory" in text or "can't allocate memory" in text)
    )
