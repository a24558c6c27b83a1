"""Shows a bar for rows on stderr, if that is a terminal."""

import contextlib
import logging
import sys
from collections.abc import Callable, Iterator

log = logging.getLogger(__name__)


def shows_bars() -> bool:
    return log.isEnabledFor(logging.INFO) and sys.stderr.isatty()


@contextlib.contextmanager
def row_progress(label: str, total: int) -> Iterator[Callable[[int], None]]:
    """Shows a bar, and yields a function that advances it by a number of rows."""
    if not shows_bars():
        yield lambda rows: None
        return
    from tqdm import tqdm  # Slow to import.

    with tqdm(desc=label, total=total, unit=" rows", leave=False, dynamic_ncols=True) as bar:
        yield lambda rows: bar.update(min(rows, total - bar.n))
