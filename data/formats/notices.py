"""Saying how a file was understood, once, though it is read several times."""

import functools
import logging

log = logging.getLogger(__name__)


@functools.lru_cache(1000)
def notice(message: str) -> None:
    log.warning("%s", message)
