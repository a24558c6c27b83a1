"""Evaluates the checkpoints of a run as it writes them."""

import logging
import os
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from seqsmith.data.errors import InputError
from seqsmith.data.lazy_tensorflow import tf
from seqsmith.pipeline.checkpoints import history
from seqsmith.pipeline.checkpoints.model_dir import EVALUATIONS, ModelDir
from seqsmith.pipeline.checkpoints.onnx_export import refuse_export
from seqsmith.pipeline.config.parsing import build_config, section_of
from seqsmith.pipeline.config.sections import RuntimeConfig
from seqsmith.pipeline.jobs.job import Path

log = logging.getLogger(__name__)

_POLL_SECONDS = 1.0


def follow(
    model_dir: Path, settings: Mapping[str, Any], evaluate_one: Callable[[str], dict[str, Any]]
) -> Iterator[dict[str, Any]]:
    """Evaluates a run's newest checkpoint and each later one, until the run has ended."""
    refuse_export(model_dir)
    folder = ModelDir(os.fspath(model_dir))
    limit = section_of(RuntimeConfig, settings).stall_seconds
    log.info("Waiting for checkpoints in %s.", folder.path)
    seen = max(folder.steps(), default=1) - 1
    since = time.monotonic()
    while True:
        if later := [step for step in folder.steps() if step > seen]:
            seen = later[0]
            try:
                yield evaluate_one(folder.checkpoint(seen))
            except (InputError, FileNotFoundError, tf.errors.NotFoundError, ValueError):
                if seen in folder.steps():
                    raise
                log.warning("Step %d was rotated away before it could be evaluated.", seen)
            since = time.monotonic()
        elif seen and _has_ended(folder, seen):
            return
        elif limit and time.monotonic() - since > limit:
            raise TimeoutError(f"No new checkpoint for {limit:g} seconds (runtime.stall_seconds).")
        else:
            time.sleep(_POLL_SECONDS)


def _has_ended(folder: ModelDir, step: int) -> bool:
    config = build_config(folder.manifest().settings)
    evaluations = folder.read_records(EVALUATIONS)
    stopped = history.out_of_patience(evaluations, config.eval) and step >= evaluations[-1]["step"]
    return stopped or step >= (config.train.steps or 0)
