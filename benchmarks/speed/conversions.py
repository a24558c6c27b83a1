"""Converts models for the peers, and exports ours. Each result is kept in the scratch folder."""

import pathlib
import shutil

from bench import PROGRAMS, Bench, Command
from models import Model
from watch import watch


def to_ctranslate2(bench: Bench, model: Model, precision: str) -> pathlib.Path:
    converter = pathlib.Path(bench.peers).with_name("ct2-transformers-converter")
    command = [converter, "--model", model.folder, "--quantization", precision, "--output_dir"]
    return _converted(bench.scratch / f"peers/{model.name}-ctranslate2-{precision}", command)


def to_onnxruntime(bench: Bench, model: Model) -> pathlib.Path:
    command = [bench.peers, PROGRAMS / "export_classifier.py", model.folder]
    return _converted(bench.scratch / f"peers/{model.name}-onnxruntime-int8", command)


def to_our_export(bench: Bench, model: Model, name: str, flags: list[str]) -> pathlib.Path:
    command = [*bench.seqsmith("export"), "--checkpoint", model.folder, "--format=onnx", *flags]
    return _converted(bench.scratch / f"seqsmith/{model.name}-{name}", [*command, "--output"])


def _converted(folder: pathlib.Path, command: Command) -> pathlib.Path:
    """Runs `command`, whose last argument is to be the output folder, unless that exists."""
    if not folder.exists():
        unfinished = folder.with_name(f"{folder.name}-unfinished")
        shutil.rmtree(unfinished, ignore_errors=True)
        folder.parent.mkdir(parents=True, exist_ok=True)
        watch([*command, unfinished])
        unfinished.rename(folder)
    return folder
