"""The error that users see as one line, and the wording that all such errors share."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

MAX_QUOTED = 200  # This many characters of another's text go into a message.
OUT_OF_MEMORY = "out of memory; for a scan with many coils, try --compress"


class ReconError(ValueError):
    """A fault in the user's config, data or machine. The message is one line that says where it is and what to do."""


@contextmanager
def about(subject: object) -> Iterator[None]:
    """Names a file, a slice or a key in front of any ReconError of the block."""
    try:
        yield
    except ReconError as error:
        if str(error).startswith((f"{subject}: ", f"{subject}, ")):
            raise
        raise ReconError(f"{subject}: {error}") from None


def suggest(name: str, valid: Iterable[str]) -> str:
    """The end of a message about the unknown `name`: the nearest valid name, or else all of them."""
    by_lower = {choice.lower(): choice for choice in valid}
    close = difflib.get_close_matches(name.lower()[:MAX_QUOTED], by_lower, n=1)
    if close:
        return f"did you mean {by_lower[close[0]]}?"
    return f"choose from {', '.join(by_lower.values())}" if by_lower else "there are none to choose from"


def summarise(items: Iterable[str], most: int = 3) -> str:
    """The first few items, and a count of the rest."""
    items = list(items)
    rest = f" and {len(items) - most} more" if len(items) > most else ""
    return ", ".join(items[:most]) + rest


def listed(title: str, items: Iterable[str]) -> str:
    """A title, and below it an indented line for each item."""
    return "\n  ".join([title, *items])


def printable(text: str) -> str:
    """A file's name need not be UTF-8. Its other bytes become escapes, which any stream or library takes."""
    return text.encode("utf-8", "backslashreplace").decode("utf-8")


def first_line(error: BaseException) -> str:
    """A library's error, cut down to fit inside one of ours."""
    lines = str(error).strip().splitlines()
    return lines[0][:MAX_QUOTED] if lines else type(error).__name__


def is_out_of_memory(error: BaseException) -> bool:
    """As Python, CUDA and torch's CPU allocator each say it."""
    if isinstance(error, MemoryError):
        return True
    text = str(error).lower()
    return isinstance(error, RuntimeError) and ("out of memory" in text or "can't allocate memory" in text)
