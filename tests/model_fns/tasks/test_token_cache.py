import dataclasses

import pytest

from seqsmith import pipeline
from seqsmith.data.examples import encode_cached, log_summary
from seqsmith.pipeline.config.parsing import nest_by_section
from seqsmith.pipeline.jobs.build import new_job
from tests.task_cases import CASES

pytestmark = pytest.mark.newest_tensorflow

# No task's examples depend on these.
FOR_THE_GRAPH = {"decode.beam_size": 4, "loss.label_smoothing": 0.2, "masking.mask_share": 0.5}
FOR_THE_GRAPH |= {"metrics.bleu_tokenizer": "zh", "heads.classification_weight": 2.0}
FOR_THE_GRAPH |= {"lm.span_penalty": 0.1, "lm.eval_streams": 3}


def test_another_beam_size_reuses_the_encoded_file(tiny, pairs):
    def folder(**settings):
        task = pipeline.load_task(settings=tiny | settings)[0]
        return encode_cached(task, pairs, training=True).folder

    assert folder() == folder(decode={"beam_size": 4}) != folder(data={"max_target_len": 3})


@pytest.mark.parametrize("case", CASES)
def test_the_key_follows_only_the_settings_that_change_the_examples(case):
    name, settings, rows = CASES[case]
    task = new_job(settings, name, rows).built_in

    def key_with(settings):
        changes = nest_by_section({k: x for k, x in settings.items() if k not in task.refused_keys})
        sections = {
            field: dataclasses.replace(getattr(task, field), **changes.get(kind.section, {}))
            for field, kind in task.sections().items()
        }
        return dataclasses.replace(task, **sections).data_traits().cache_key

    assert key_with(FOR_THE_GRAPH) == key_with({})
    assert key_with({"data.inputs_column": "text"}) != key_with({})


def test_encoding_names_the_characters_of_targets_that_cannot_be_written(tiny, caplog):
    rows = [{"inputs": "red % cat", "targets": "{cat"}]
    log_summary(encode_cached(pipeline.load_task(settings=tiny)[0], rows, training=True), rows)
    assert "lacks: '{'. The model can never write" in caplog.text
