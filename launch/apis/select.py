"""Lists the APIs that create TPUs, and puts one question to all of them."""

import logging
from collections.abc import Callable, Iterator
from typing import TypeVar

from seqsmith.launch.apis.cloud_tpu import CloudTpu
from seqsmith.launch.apis.compute_engine import ComputeEngine
from seqsmith.launch.apis.protocol import Api
from seqsmith.launch.errors import ApiOff, Denied

log = logging.getLogger(__name__)

Answer = TypeVar("Answer")

APIS: dict[str, Api] = {api.name: api for api in (CloudTpu(), ComputeEngine())}


def ask_each(question: Callable[[Api], Answer]) -> Iterator[Answer]:
    """Yields the answers of the APIs, and raises only if all of them refuse.

    Many projects enable only one of the APIs, and many accounts may use only one.
    """
    refusals: dict[Api, Denied] = {}
    for api in APIS.values():
        try:
            yield question(api)
        except Denied as error:
            refusals[api] = error
    if len(refusals) == len(APIS):
        raise next(iter(refusals.values()))
    for api, refusal in refusals.items():
        if not isinstance(refusal, ApiOff):
            log.warning("Your account may not see the TPUs of %s, if there are any.", api.title)
