"""Finds out what hardware this machine has, and how much memory this process may use."""

import math
import os
import pathlib
import re
from typing import NamedTuple

from seqsmith.data.lazy_tensorflow import tf
from seqsmith.data.tensorflow_internals import uses_onednn
from seqsmith.pipeline.config.sections import RuntimeConfig

_BFLOAT16_FLAGS = {"avx512_bf16", "amx_bf16"}
_PCI_NVIDIA, _PCI_DISPLAY_CONTROLLER = "0x10de", "0x03"


def runs_on_cpu(runtime: RuntimeConfig) -> bool:
    if runtime.use_tpu:
        return False
    return runtime.cpu_devices > 1 or not tf.config.get_visible_devices("GPU")


def cores(root: pathlib.Path = pathlib.Path("/")) -> int:
    """Returns how many processors this process may run on, within any quota of its cgroup (v2)."""
    has_affinity = hasattr(os, "sched_getaffinity")
    count = len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1
    for group in _control_groups(root):
        if quota := re.fullmatch(r"(\d+) (\d+)\s*", _read(group / "cpu.max")):
            count = min(count, math.ceil(int(quota[1]) / int(quota[2])))
    return count


def has_nvidia_card(root: pathlib.Path = pathlib.Path("/")) -> bool:
    """Returns whether the PCI bus has one, with or without a driver."""
    return any(
        _read(device / "vendor").strip() == _PCI_NVIDIA
        and _read(device / "class").startswith(_PCI_DISPLAY_CONTROLLER)
        for device in root.glob("sys/bus/pci/devices/*")
    )


def cpu_has_bfloat16() -> bool:
    """Returns whether bfloat16 is faster than float32 here. It needs CPU support and oneDNN."""
    flags = set(_read(pathlib.Path("/proc/cpuinfo")).split())
    return bool(flags & _BFLOAT16_FLAGS) and uses_onednn()


class HostMemory(NamedTuple):
    """Holds sizes in bytes. No process can use more than `ram` and `swap` together."""

    ram: int
    swap: int = 0


def memory(root: pathlib.Path = pathlib.Path("/")) -> HostMemory | None:
    """Returns the machine's memory within any cgroup limits, or None if it is unknown."""
    sizes = dict(re.findall(r"(\w+): +(\d+) kB", _read(root / "proc/meminfo")))
    if "MemTotal" not in sizes:
        try:
            ram = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        except (AttributeError, ValueError, OSError):
            return None
        # macOS compresses memory, and adds swap files as it needs them.
        return HostMemory(ram, 2 * ram) if ram > 0 else None
    groups = _control_groups(root)

    def limit(most: int, *names: str) -> int:
        texts = (_read(group / name).strip() for group in groups for name in names)
        return min([most, *(int(text) for text in texts if text.isdecimal())])

    ram = limit(1024 * int(sizes["MemTotal"]), "memory.max", "memory.limit_in_bytes")
    swap = limit(1024 * int(sizes.get("SwapTotal", 0)), "memory.swap.max")
    return HostMemory(ram, max(limit(ram + swap, "memory.memsw.limit_in_bytes") - ram, 0))


def _control_groups(root: pathlib.Path) -> list[pathlib.Path]:
    """Returns this process's cgroups (v1, v2) and their parents. A container sees only the top."""
    folders = []
    for kinds, path in re.findall(r"^\d+:(.*?):/(.*)$", _read(root / "proc/self/cgroup"), re.M):
        if not kinds or "memory" in kinds.split(","):
            own = pathlib.PurePath(path)
            folders += [root / "sys/fs/cgroup" / kinds / part for part in (own, *own.parents)]
    return folders


def _read(path: pathlib.Path) -> str:
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""
