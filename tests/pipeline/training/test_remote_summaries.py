"""A bucket takes one write of an object a second. A `file://` URL stands for one here."""

from seqsmith import pipeline
from seqsmith.pipeline.training.loop import TrainingLoop
from tests.support import POINTS, Line, summaries


def test_summaries_are_stored_at_each_save_and_not_at_each_step(tmp_path, runtime, monkeypatch):
    stored = []

    def watch(loop, chunk):
        must_stop = after_chunk(loop, chunk)
        stored.append(len(summaries(tmp_path).get("loss", ())))
        return must_stop

    after_chunk = TrainingLoop._after_chunk
    monkeypatch.setattr(TrainingLoop, "_after_chunk", watch)
    settings = {"runtime.name": runtime, "train": {"steps": 7, "save_checkpoints_steps": 4}}
    pipeline.train(f"file://{tmp_path}", POINTS, task=Line(), settings=settings)
    assert stored == [0, 0, 0, 4, 4, 4, 7]
