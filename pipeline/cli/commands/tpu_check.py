"""`seqsmith tpu check`."""

from collections.abc import Iterator
from typing import Any

from seqsmith.data.errors import InputError
from seqsmith.launch.accelerators import parse_accelerator
from seqsmith.pipeline.cli.arguments import Arguments
from seqsmith.pipeline.tpu import compiler
from seqsmith.pipeline.tpu.check import examine


def check(arguments: Arguments) -> Iterator[dict[str, Any]]:
    options = arguments.options
    if options.get("install_compiler"):
        if arguments.settings or options.keys() - {"install_compiler", "verbose"}:
            raise InputError("Give --install_compiler alone, then run the check.")
        yield {"compiler": compiler.install()}
        return
    if not options.get("accelerator_type"):
        raise InputError("Say which TPU to check for, such as --accelerator_type v3-8.")
    accelerator = parse_accelerator(options["accelerator_type"])
    findings, problem = examine(arguments.settings, options.get("task"), accelerator)
    yield findings
    if problem:
        raise InputError(problem)
