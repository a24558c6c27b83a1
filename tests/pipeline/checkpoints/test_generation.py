"""A transformers folder's generation settings: what is taken, overridden, refused and exported."""

import json
import shutil

import pytest
import tensorflow as tf

from seqsmith import pipeline
from seqsmith.data import InputError
from seqsmith.model_fns.decoding.config import DecodeConfig
from tests.support import PAIRS, results, write_jsonl

EAGER = {"runtime.name": "distribute", "runtime.eager": True}
SUMMARISER = {"num_beams": 4, "length_penalty": 2.0, "early_stopping": True, "max_length": 12}
SUMMARISER |= {"min_length": 9, "no_repeat_ngram_size": 2, "forced_eos_token_id": 1}
RULES = {"beam_alpha": 2.0, "beam_start": 0, "early_stopping": "true"}
RULES |= {"no_repeat_ngram_size": 2, "forced_last_id": 1}
# transformers' lengths count the decoder's start token, and ours do not.
AS_OURS = RULES | {"beam_size": 4, "max_decode_len": 11, "min_decode_len": 8}


@pytest.fixture(scope="module")
def exported(trained, tmp_path_factory):
    output = tmp_path_factory.mktemp("exported") / "t5"
    results("export", "--checkpoint", trained, "--output", output, "--format=huggingface")
    (output / "generation_config.json").unlink()
    return output


@pytest.fixture
def folder_with(exported, tmp_path):
    def make(generation=None, config=()):
        folder = shutil.copytree(exported, tmp_path / "folder")
        values = json.loads((folder / "config.json").read_text()) | dict(config)
        (folder / "config.json").write_text(json.dumps(values))
        if generation is not None:
            (folder / "generation_config.json").write_text(json.dumps(generation))
        return folder

    return make


def decoding_of(folder, **settings):
    return pipeline.load_task(folder, settings={"decode": settings})[0].decoding


def predict(folder, rows=PAIRS[:2], **settings):
    return list(pipeline.predict(folder, rows, settings=EAGER | {"decode": settings}))


@pytest.mark.parametrize(
    ("generation", "config", "expected"),
    [
        (SUMMARISER, {}, AS_OURS),
        (None, SUMMARISER, AS_OURS),
        ({"eos_token_id": [1], "use_cache": False}, SUMMARISER, {}),
        (None, {"num_beams": 1, "top_k": 50, "typical_p": 1.0, "bad_words_ids": None}, {}),
        ({"max_length": 9, "max_new_tokens": 5}, {}, {"max_decode_len": 5}),
        ({"min_length": 9, "min_new_tokens": 0}, {}, {}),
        ({"do_sample": True}, {}, {"temperature": 1.0, "top_k": 50, "top_p": 1.0}),
        ({"do_sample": False, "temperature": 0.7, "min_p": 0.1}, {}, {}),
    ],
)
def test_the_folder_supplies_the_defaults(folder_with, generation, config, expected):
    assert decoding_of(folder_with(generation, config)) == DecodeConfig(**expected)


def test_predict_follows_the_defaults_and_says_so(folder_with, exported, caplog):
    ours = predict(folder_with(SUMMARISER))
    assert "decode.beam_size=4" in caplog.text and "decode.min_decode_len=8" in caplog.text
    assert ours == predict(exported, **AS_OURS) != predict(exported)


@pytest.mark.parametrize(
    ("generation", "given", "expected"),
    [
        ({"num_beams": 4, "num_return_sequences": 3}, {"beam_size": 1}, (1, 0, 0, None)),
        ({"num_beams": 4, "num_return_sequences": 3}, {"beam_size": 2}, (2, 0, 0, 2)),
        ({"num_beams": 4, "num_return_sequences": 3}, {"temperature": 0.5}, (1, 0.5, 0, 3)),
        ({"do_sample": True, "top_k": 5}, {"beam_size": 3}, (3, 0, 0, None)),
        ({"do_sample": True, "num_return_sequences": 3}, {"temperature": 0}, (1, 0, 0, None)),
    ],
)
def test_the_users_choice_of_search_wins(folder_with, generation, given, expected):
    ours = decoding_of(folder_with(generation), **given)
    assert (ours.beam_size, ours.temperature, ours.top_k, ours.num_candidates) == expected


def test_a_short_limit_wins_over_the_inherited_minimum_and_counts_as_cut_off(folder_with):
    for row in predict(folder_with(SUMMARISER), max_decode_len=3):
        assert row["cut_off"] and row["score"] > -100 and len(row["prediction"].split()) <= 2


@pytest.mark.parametrize(
    ("generation", "named"),
    [
        ({"bad_words_ids": [[5]]}, "bad_words_ids"),
        ({"encoder_no_repeat_ngram_size": 3}, "encoder_no_repeat_ngram_size"),
        ({"do_sample": True, "typical_p": 0.5}, "typical_p"),
        ({"do_sample": True, "num_beams": 2}, "do_sample"),
        ({"eos_token_id": [1, 5]}, "eos_token_id"),
        ({"decoder_start_token_id": 5}, "decoder_start_token_id"),
        ({"num_beams": "many"}, "num_beams"),
        ({"num_return_sequences": 2}, "num_return_sequences"),
        ({"a_future_rule": 2}, "a_future_rule"),
        ([], "generation_config.json"),
    ],
)
def test_a_key_that_is_not_followed_is_refused_by_name(folder_with, generation, named):
    with pytest.raises(InputError, match=f"{named}.*decode.unsupported"):
        decoding_of(folder_with(generation)).require_supported()


def test_the_refusal_stops_only_generation_and_can_be_lifted(folder_with, exported):
    folder = folder_with({"suppress_tokens": [5]})
    with pytest.raises(InputError, match="suppress_tokens"):
        predict(folder)
    assert next(pipeline.score(folder, PAIRS[:1], settings=EAGER))["log_prob"] < 0
    assert predict(folder, unsupported="[]") == predict(exported)


def test_the_export_writes_every_key_back(folder_with, tmp_path):
    given = SUMMARISER | {"repetition_penalty": 1.5, "forced_bos_token_id": 0}
    given |= {"num_return_sequences": 2, "bad_words_ids": [[5, 6]]}
    folder, output = folder_with(given), tmp_path / "again"
    results("export", "--checkpoint", folder, "--output", output, "--format=huggingface")
    del given["max_length"], given["min_length"]
    given |= {"max_new_tokens": 11, "min_new_tokens": 8}
    given |= {"pad_token_id": 0, "eos_token_id": 1, "decoder_start_token_id": 0}
    assert json.loads((output / "generation_config.json").read_text()) == given
    assert decoding_of(output) == decoding_of(folder)


def test_a_fine_tuned_run_keeps_the_search_but_not_the_lengths(folder_with, tmp_path, caplog):
    folder, run = folder_with(SUMMARISER | {"bad_words_ids": [[5]]}), tmp_path / "run"
    pipeline.train(run, PAIRS, init_checkpoint=folder, settings=EAGER | {"train.steps": 1})
    assert "bad_words_ids" in caplog.text and "decode.min_decode_len=8" in caplog.text
    (folder / "generation_config.json").write_text('{"num_beams": 7}')
    assert decoding_of(run) == DecodeConfig(beam_size=4, **RULES)


def test_candidates_are_printed_on_their_rows_line_and_exported(folder_with, tmp_path):
    flags = ["--checkpoint", folder_with(SUMMARISER), "--num_candidates=3"]
    data = write_jsonl(tmp_path / "rows.jsonl", PAIRS[:2])
    lines = results("predict", *flags, "--data", data, settings=EAGER)
    scores = [[candidate["score"] for candidate in line["candidates"]] for line in lines]
    assert [sorted(set(row), reverse=True) for row in scores] == scores
    assert [len(row) for row in scores] == [3, 3]
    assert all(line["candidates"][0].items() < line.items() for line in lines)

    results("export", *flags, "--output", tmp_path / "served")
    served = tf.saved_model.load(str(tmp_path / "served"))
    task = pipeline.load_task(flags[1])[0]
    ids = tf.ragged.constant(
        [task.framed(task.vocabulary.encode(x["inputs"]), "inputs") for x in PAIRS[:2]]
    )
    outputs = served.signatures["serving_default"](inputs=ids.to_tensor())
    assert outputs["candidate_ids"].shape == (2, 3, 11)
    assert outputs["candidate_scores"].numpy().tolist() == [pytest.approx(x, 1e-4) for x in scores]


def test_a_forced_id_outside_the_vocabulary_is_refused(exported):
    with pytest.raises(InputError, match="forced_first_id is 9999"):
        decoding_of(exported, forced_first_id=9999)
