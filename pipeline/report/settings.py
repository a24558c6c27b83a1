"""Describes in words how a run was trained."""

import datetime

from seqsmith.pipeline.config.sections import TASKS
from seqsmith.pipeline.report.run import Run


def describe_settings(run: Run) -> dict[str, str | None]:
    """Returns a text for each heading, or None where the model directory does not say."""
    train, optimizer = run.config.train, run.config.optimizer
    if train.steps is None:
        return {"Lengths": _lengths(run)}
    batch = f"{train.batch_size:,} {'packed rows' if train.pack else 'examples'}"
    if train.micro_batch_size:
        batch += f", {train.micro_batch_size:,} at once"
    rate = f"{optimizer.schedule} schedule"
    if optimizer.learning_rate is not None:
        rate = f"{optimizer.learning_rate:g}, {rate}"
    if optimizer.warmup_steps:
        rate += f", {optimizer.warmup_steps:,} warm-up steps"
    duration = run.seconds and str(datetime.timedelta(seconds=max(round(run.seconds), 1)))
    return {
        "Batch": batch,
        "Optimizer": optimizer.name,
        "Learning rate": rate,
        "Lengths": _lengths(run),
        "Precision": train.precision,
        "Duration": duration or None,
        "Command": run.command,
    }


def _lengths(run: Run) -> str | None:
    task, data = TASKS.get(run.task), run.config.data
    if task is None or not task.truncates:
        return None
    inputs = f"{data.max_input_len:,} input tokens"
    return f"{inputs}, {data.max_target_len:,} target tokens" if task.is_text_to_text else inputs
