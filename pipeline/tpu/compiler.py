"""Installs Google's TPU compiler, which runs on a CPU, and measures a step's memory with it."""

import hashlib
import logging
import os
import platform
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable
from typing import NamedTuple

from seqsmith.data import files
from seqsmith.data.errors import InputError

log = logging.getLogger(__name__)

# compile_hlo.py makes private calls of jaxlib, so the range holds only versions that were tried.
_REQUIREMENT = "jax[tpu]>=0.10.2,<0.13"
_SCRIPT = os.path.join(os.path.dirname(__file__), "compile_hlo.py")
# Without these, libtpu asks the cloud about its host, and takes a machine-wide lock on the TPU.
_OFFLINE = {
    "TPU_SKIP_MDS_QUERY": "1",
    "JAX_PLATFORMS": "cpu",
    "ALLOW_MULTIPLE_LIBTPU_LOAD": "1",
    "TPU_LOG_DIR": "disabled",
}
_MAX_MISSES = 4
_UNITS = {"B": 1, "K": 2**10, "M": 2**20, "G": 2**30, "T": 2**40}


class Memory(NamedTuple):
    """Holds one device's memory in bytes. `needed` is None if the compiler gave no figure."""

    fits: bool
    needed: int | None
    available: int


def _path(*names: str) -> str:
    return os.path.join(files.absolute(files.cache_root()), "tpu-compiler", *names)


def is_installed() -> bool:
    return os.path.exists(_path("installed")) and os.path.exists(_path("bin", "python"))


def install() -> str:
    """Installs the compiler in its own environment: JAX needs a NumPy that TF 2.15 refuses."""
    if (sys.platform, platform.machine()) != ("linux", "x86_64") or sys.version_info < (3, 11):
        raise InputError("The TPU compiler needs Linux on x86-64, and Python 3.11 or later.")
    if not is_installed():
        log.info("Installing %s, about 1.3 GB, in %s.", _REQUIREMENT, _path())
        pip = [_path("bin", "python"), "-I", "-m", "pip", "install", "--quiet", _REQUIREMENT]
        for line in ([sys.executable, "-m", "venv", "--clear", _path()], pip):
            done = subprocess.run(line, capture_output=True, text=True)
            if done.returncode:
                raise OSError(f"Cannot install the TPU compiler:\n{_last_lines(done)}")
        files.write_atomically(_path("installed"), _REQUIREMENT)
    return _path()


def measure(hlo: bytes, generation: str, *, whole: bool = True) -> Memory:
    """Returns a step's memory on one device. The answer is cached: a compile takes minutes.

    Args:
        whole: If false, only plans the buffers, which is quick but omits the generated code.
    """
    extent = "whole" if whole else "plan"
    key = hashlib.sha256(files.read_bytes(_SCRIPT) + f"{generation} {extent}".encode() + hlo)
    cached = _path(f"{key.hexdigest()[:32]}.json")
    if not os.path.exists(cached):
        with tempfile.TemporaryDirectory() as scratch:
            files.write_atomically(os.path.join(scratch, "step.hlo"), hlo)
            line = [_path("bin", "python"), "-I", _SCRIPT, generation, scratch, extent]
            done = subprocess.run(line, capture_output=True, text=True, env=os.environ | _OFFLINE)
            if done.returncode:
                raise OSError(
                    f"The TPU compiler ended with status {done.returncode}:\n{_last_lines(done)}\n"
                    f"If this machine did not run out of memory, delete {_path()} and install it."
                )
            files.write_atomically(cached, files.read_bytes(os.path.join(scratch, "answer.json")))
    result = files.read_json_object(cached)
    available = result["available"]
    if "error" not in result:
        return Memory(result["needed"] <= available, result["needed"], available)
    if "RESOURCE_EXHAUSTED" not in result["error"]:
        raise InputError(f"The TPU compiler refuses the step: {result['error'][:500]}")
    used = re.search(r"(?:Used|temporaries \()\s*([\d.]+)([BKMGT])", result["error"])
    needed = int(float(used[1]) * _UNITS[used[2]]) if used else None
    return Memory(False, needed, available)


def _last_lines(done: subprocess.CompletedProcess[str]) -> str:
    return "\n".join((done.stderr or done.stdout).strip().splitlines()[-5:])


def largest_that_fits(memory_at: Callable[[int], Memory], too_large: int, memory: Memory) -> int:
    """Returns a size that fits while the next does not, or 0. `too_large` needs `memory`.

    Memory is nearly linear in the size, so interpolation finds the limit in a few compiles.
    """
    low, low_bytes = 0, 0
    high, high_bytes = too_large, memory.needed
    misses = 0
    while high - low > 1:
        gap, size = high - low, (low + high) // 2
        if misses < _MAX_MISSES and high_bytes and high_bytes > memory.available:
            size = low + gap * (memory.available - low_bytes) // (high_bytes - low_bytes)
        size = min(max(size, low + 1), high - 1)
        tried = memory_at(size)
        if tried.fits:
            low, low_bytes = size, tried.needed or 0
        else:
            high, high_bytes = size, tried.needed
        # Near the limit the compiler trades time for memory. If interpolation stalls, bisect.
        if 2 * (high - low) > gap:
            misses += 1
    return low
