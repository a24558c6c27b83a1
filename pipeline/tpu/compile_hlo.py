"""Runs in the TPU compiler's own environment, which has JAX but not Seqsmith or TensorFlow.

    python compile_hlo.py GENERATION FOLDER whole|plan

Compiles the serialized HLO module FOLDER/step.hlo for one device, and writes FOLDER/answer.json:
the bytes `available`, and either the bytes `needed` or the compiler's `error`.

The compiler plans its buffers in the first tenth of its time, then generates code. With `plan`,
or if the plan is too large already, the script stops there and `needed` leaves the code out.
"""

import concurrent.futures
import json
import os
import pathlib
import re
import sys
from typing import Any

# These are the smallest slices. A v4's two cores act as one device, as a v5p's do by default.
_TOPOLOGIES: dict[str, tuple[str, dict[str, str]]] = {
    "v2": ("v2:2x2", {}),
    "v3": ("v3:2x2", {}),
    "v4": ("v4:2x2x1", {"chip_config_name": "megacore"}),
    "v5e": ("v5e:2x2", {}),
    "v5p": ("v5p:2x2x1", {}),
    "v6e": ("v6e:2x2", {}),
}


def measure(generation: str, folder: pathlib.Path, *, whole: bool) -> dict[str, Any]:
    os.environ["XLA_FLAGS"] = "--xla_dump_to=."
    os.chdir(folder)
    from jax.experimental import topologies

    name, options = _TOPOLOGIES[generation]
    device = topologies.get_topology_desc(name, "tpu", **options).devices[0]
    available = device.device_memory_bytes_limit
    compiling = concurrent.futures.ThreadPoolExecutor(1).submit(_compile, device, folder)
    while concurrent.futures.wait([compiling], timeout=0.2).not_done:
        planned = _planned_bytes(folder)
        if planned and (planned > available or not whole):
            return {"available": available, "needed": planned}
    outcome = compiling.result()
    if not whole and "needed" in outcome:
        outcome["needed"] = _planned_bytes(folder) or outcome["needed"]
    return {"available": available, **outcome}


def _planned_bytes(folder: pathlib.Path) -> int | None:
    for report in folder.glob("*memory-usage-report.txt"):
        if total := re.search(r"^Total bytes: (\d+) ", report.read_text(), re.MULTILINE):
            return int(total[1])
    return None


def _compile(device: Any, folder: pathlib.Path) -> dict[str, Any]:
    from jax._src.interpreters import mlir
    from jaxlib import _jax

    try:
        with mlir.make_ir_context() as context:
            context.allow_unregistered_dialects = True
            stable = _jax.mlir.hlo_to_stablehlo((folder / "step.hlo").read_bytes())
            module = mlir.ir.Module.parse(stable)
            _drop_copies(module, mlir.ir)
            program = device.client.compile(
                module, _jax.DeviceList((device,)), _jax.CompileOptions()
            )
    except _jax.JaxRuntimeError as error:
        return {"error": str(error)}
    used = program.get_compiled_memory_stats()
    data = used.argument_size_in_bytes + used.output_size_in_bytes - used.alias_size_in_bytes
    return {"needed": data + used.temp_size_in_bytes + used.generated_code_size_in_bytes}


def _drop_copies(module: Any, ir: Any) -> None:
    """Removes each `mhlo.copy`, an identity op that the compiler's front end does not accept."""
    copies = []

    def collect(op: Any) -> Any:
        if op.name == "mhlo.copy":
            copies.append(op)
        return ir.WalkResult.ADVANCE

    module.operation.walk(collect)
    for op in copies:
        op.results[0].replace_all_uses_with(op.operands[0])
        op.erase()


if __name__ == "__main__":
    place = pathlib.Path(sys.argv[2]).absolute()
    answer = measure(sys.argv[1], place, whole=sys.argv[3] == "whole")
    (place / "answer.json").write_text(json.dumps(answer))
    os._exit(0)  # The compiler may still be at work, and cannot be asked to stop.
