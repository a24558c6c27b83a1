"""Parses an accelerator type, such as v3-8, into its generation, devices and hosts."""

import re
from dataclasses import dataclass

from seqsmith.launch.errors import LaunchError

_GENERATIONS = {"v2": "v2", "v3": "v3", "v4": "v4", "v5litepod": "v5e", "v5p": "v5p", "v6e": "v6e"}
# These are sold by the core, but a chip's two cores act as one device.
_PAIRED_CORES = ("v4", "v5p")
# TPUEstimator needs the stream executor. Later generations have only PJRT.
WITH_STREAM_EXECUTOR = ("v2", "v3", "v4")


@dataclass(frozen=True)
class Accelerator:
    """A TPU type. `name` is gcloud's spelling; `replicas` counts the devices that share a batch."""

    name: str
    generation: str
    replicas: int
    hosts: int

    def runtime(self, wanted: str | None) -> str:
        """Returns `wanted`, or this TPU's default runtime. Refuses one that cannot work here."""
        reason = None
        if self.generation not in WITH_STREAM_EXECUTOR:
            reason = f"{self.generation} has only PJRT, on which TPUEstimator is not known to run"
        elif self.hosts > 1:
            reason = "TPUEstimator cannot predict on a pod"
        if reason and wanted == "estimator":
            raise LaunchError(f"On a {self.name}, use --runtime distribute: {reason}.")
        return wanted or ("distribute" if reason else "estimator")


def parse_accelerator(name: str) -> Accelerator:
    if name.lower().startswith("tpu7x"):
        raise LaunchError("TPU7x does not run TensorFlow. Choose v6e or an earlier TPU.")
    family, _, count = name.lower().replace("v5e-", "v5litepod-").partition("-")
    if family not in _GENERATIONS or not re.fullmatch(r"[1-9]\d{0,4}", count):
        raise LaunchError(
            f"{name!r} is no accelerator type. Write it like v3-8, v4-8, v5litepod-8 or v6e-8."
        )
    generation, size = _GENERATIONS[family], int(count)
    by_chip = generation in ("v5e", "v6e")
    if size % 8 and not (by_chip and size in (1, 4)):
        sizes = "1, 4 or a multiple of 8" if by_chip else "a multiple of 8"
        raise LaunchError(f"There is no {name}: the size of a {generation} is {sizes}.")
    hosts = 1 if size <= 8 else size // (4 if by_chip else 8)
    replicas = size // 2 if generation in _PAIRED_CORES else size
    return Accelerator(f"{family}-{size}", generation, replicas, hosts)
