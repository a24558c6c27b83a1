"""Runs `seqsmith export`, which writes a SavedModel or a folder for transformers."""

from seqsmith.data.errors import InputError
from seqsmith.pipeline.cli.arguments import Arguments, Results
from seqsmith.pipeline.export import for_transformers
from seqsmith.pipeline.export.graph_splitting import TEXT_PACKAGE
from seqsmith.pipeline.export.saved_model import write_saved_model
from seqsmith.pipeline.jobs.loading import open_model


def export(arguments: Arguments) -> Results:
    options = arguments.options
    output = arguments.new_output()
    kind, text = options.get("format", "savedmodel"), options.get("text", False)
    if kind not in ("savedmodel", "huggingface"):
        raise InputError(f"--format is {kind!r}, but must be savedmodel or huggingface.")
    if text and kind == "huggingface":
        raise InputError("--text is for a SavedModel. A Hugging Face folder has its tokenizer.")
    model = open_model(options["checkpoint"], options.get("task"), arguments.settings)
    result = {"output": output, "format": kind, "checkpoint": model.name, "step": model.step or 0}
    if kind == "huggingface":
        for_transformers.write(model, output)
    else:
        result["signatures"] = write_saved_model(model, output, text=text)
        result["needs"] = ["tensorflow", TEXT_PACKAGE] if text else ["tensorflow"]
    yield result
