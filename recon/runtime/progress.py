"""How far slow work has come, and how long the rest will take. Quick work shows nothing."""

import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from tqdm import tqdm

from recon import distributed
from recon.errors import printable
from recon.runtime.logs import progress_logger

T = TypeVar("T")
BAR_DELAY = 1  # These three are in seconds.
FIRST_LINE_DELAY = 3
LONGEST_LINE_GAP = 30  # Up to this, each gap is as long as the work has taken so far.


def progress_bar(description: str, total: int, unit: str, initial: int = 0, delay: float = 0) -> tqdm:
    hidden = not (distributed.is_main() and sys.stdout.isatty())
    return tqdm(
        desc=printable(description),
        total=total,
        initial=initial,
        unit=unit,
        delay=delay,
        leave=False,
        disable=hidden,
        file=sys.stdout,
        dynamic_ncols=True,
    )


@contextmanager
def progress(subject: object, total: int, unit: str) -> Iterator[Callable[[int], None]]:
    """Yields what to call with the units just done. It draws a bar on a terminal, and logs a line now and then."""
    start = time.monotonic()
    next_line = FIRST_LINE_DELAY
    done = 0

    def advance(count: int) -> None:
        nonlocal done, next_line
        count = min(count, total - done)
        done += count
        bar.update(count)
        elapsed = round(time.monotonic() - start)
        if elapsed >= next_line and 0 < done < total:
            next_line = elapsed + min(elapsed, LONGEST_LINE_GAP)
            left = tqdm.format_interval(elapsed * (total - done) / done)
            progress_logger.info("%s: %d of %d %ss, %s left", printable(str(subject)), done, total, unit, left)

    with progress_bar(str(subject), total, unit, delay=BAR_DELAY) as bar:
        yield advance


def counted(items: Iterable[T], subject: object, total: int, unit: str) -> Iterator[T]:
    """The items, each of which counts as done once the next is asked for."""
    with progress(subject, total, unit) as advance:
        for item in items:
            yield item
            advance(1)
