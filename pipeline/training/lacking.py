"""Warns before a run of the characters that its model will never be able to write."""

import itertools
import logging

from seqsmith.data.coverage import LackingCharacters
from seqsmith.data.examples import Examples
from seqsmith.data.readers import Data, map_rows
from seqsmith.data.row import Row
from seqsmith.pipeline.jobs.job import Job

log = logging.getLogger(__name__)

# A lost line break gives no unknown token, so the first rows are read even if there is none.
_ROWS_WITHOUT_UNKNOWN_TOKENS = 5000
_MOST_ROWS = 200_000


def warn_of_lacking_characters(job: Job, data: Data, examples: Examples) -> None:
    """Reads the targets of a task that writes text, or the texts of a language model."""
    task = job.built_in
    if task is None or "decoder" not in task.stacks:
        return
    target = task.target(job.config)
    has_targets = target is not None and target.kind == "text"
    has_unknown = bool(examples.rates.get("unknown tokens"))
    # A vocabulary that was built from this data lacks only what it was meant to.
    if not (has_targets or (has_unknown and job.config.vocab.file)):
        return

    def written(row: Row) -> list[object]:
        if target and has_targets:
            return [target.read(row, task.data.targets_in(row))]
        return list(task.texts(row, task.data))

    lacking = LackingCharacters(task.vocabulary, written=True)
    limit = _MOST_ROWS if has_unknown else _ROWS_WITHOUT_UNKNOWN_TOKENS
    for text in itertools.chain.from_iterable(itertools.islice(map_rows(written, data), limit)):
        if isinstance(text, str):
            lacking.add(text)
    if advice := lacking.advice("targets" if has_targets else "texts"):
        log.warning("%s", advice)
