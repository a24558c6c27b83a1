"""Runs `seqsmith export`, which writes a model for TensorFlow, ONNX, transformers or PEFT."""

import dataclasses
import logging
import tempfile
from typing import Any

from seqsmith.data.errors import InputError
from seqsmith.data.readers import first_rows
from seqsmith.pipeline.checkpoints.onnx_export import refuse_export
from seqsmith.pipeline.cli.arguments import Arguments, Results
from seqsmith.pipeline.export import for_onnx, for_peft, for_transformers
from seqsmith.pipeline.export.agreement import agreement
from seqsmith.pipeline.export.graph_splitting import TEXT_PACKAGE
from seqsmith.pipeline.export.saved_model import write_saved_model
from seqsmith.pipeline.inference.session import Session
from seqsmith.pipeline.jobs.loading import Model, open_model
from seqsmith.pipeline.onnx.methods import require_convertible
from seqsmith.pipeline.runtimes.engine import Devices

log = logging.getLogger(__name__)

_ROWS_COMPARED = 64


def export(arguments: Arguments) -> Results:
    options = arguments.options
    output = arguments.new_output()
    kind, text = options.get("format", "savedmodel"), options.get("text", False)
    if kind not in ("savedmodel", "huggingface", "onnx", "peft"):
        raise InputError(
            f"--format is {kind!r}, but must be savedmodel, huggingface, onnx or peft."
        )
    if text and kind != "savedmodel":
        raise InputError("--text is for a SavedModel. The other formats come with a tokenizer.")
    precision = arguments.settings.get("eval.precision", "float32")
    if kind != "onnx" and (precision == "int8" or "data" in options):
        raise InputError("--precision int8 and --data are for an ONNX model: add --format onnx.")
    if kind == "onnx" and precision == "bfloat16":
        raise InputError("An ONNX model is float32 or int8. Give one of those as --precision.")
    refuse_export(options["checkpoint"])
    model = open_model(options["checkpoint"], options.get("task"), arguments.settings)
    result = {"output": output, "format": kind, "checkpoint": model.name, "step": model.step or 0}
    if kind == "huggingface":
        for_transformers.write(model, output)
    elif kind == "peft":
        result["base"] = for_peft.write(model, output)
    elif kind == "onnx":
        result |= _write_onnx(model, output, arguments)
    else:
        result["signatures"] = write_saved_model(model, output, text=text)
        result["needs"] = ["tensorflow", TEXT_PACKAGE] if text else ["tensorflow"]
    yield result


def _write_onnx(model: Model, output: str, arguments: Arguments) -> dict[str, Any]:
    """Writes the export, after comparing it with the original in float32 if there is `--data`."""
    require_convertible(model.job, "Export a SavedModel instead.")
    config, devices = model.job.config, Devices(None, is_serving=True)
    result: dict[str, Any] = {"precision": config.eval.precision, "needs": ["onnxruntime"]}
    if "data" in arguments.options:
        rows = config.eval.rows or _ROWS_COMPARED
        data = first_rows(config.files.read(arguments.options["data"]), rows)
        in_float32 = dataclasses.replace(config.eval, precision="float32")
        original = dataclasses.replace(model, job=model.job.with_sections(eval=in_float32))
        expected = list(Session(original, devices).results(data))
    with tempfile.TemporaryDirectory(prefix="seqsmith-") as folder:
        result["bytes"] = for_onnx.write_folder(model, folder)
        if "data" in arguments.options:
            exported = Session(open_model(folder, None, {}), devices)
            result["agreement"] = agreement(expected, list(exported.results(data)))
        else:
            log.info("To compare the export with the original on some rows, give --data.")
        for_onnx.publish(folder, output)
    return result
