"""Tries a pod's devices and then runs a command, over one connection to the pod.

    python -m seqsmith.pipeline.cli.on_pod DEVICES POD_NAME COMMAND [FLAGS]

A pod is reported to serve only the first process that connects to it.
"""

import faulthandler
import sys
from typing import NoReturn

from seqsmith.launch.script import DEADLINES
from seqsmith.pipeline.cli import entry, startup
from seqsmith.pipeline.tpu import first_minute

_STDERR = 2


def main(devices: str, pod: str, *words: str) -> NoReturn:
    # The stage `train` has no deadline, and a pod that never answers must not be paid for forever.
    faulthandler.dump_traceback_later(DEADLINES["check"], exit=True, file=_STDERR)
    status = first_minute.try_devices(int(devices), pod)
    faulthandler.cancel_dump_traceback_later()
    if status:
        startup.leave(status)
    entry.main(words)


if __name__ == "__main__":
    main(*sys.argv[1:])
