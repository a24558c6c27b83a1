"""`seqsmith embed`, against BERT's own hidden states and the definitions of the poolings."""

import json
import shutil

import numpy as np
import pytest
import tensorflow as tf

from seqsmith import pipeline
from seqsmith.data.errors import InputError
from seqsmith.model_fns.tasks.embedding import pool
from tests.support import PAIRS, hub_folder, read_jsonl, results, shared, write_jsonl

pytestmark = pytest.mark.newest_tensorflow

EAGER = {"runtime.name": "distribute", "runtime.eager": True}
TEXTS = ["The cat sleeps.", "Un café, s'il vous plaît, et deux croissants pour la table."]


@pytest.mark.parametrize(
    ("pooling", "expected"),
    [
        ("first", [1, -2]),
        ("last", [4, -8]),
        ("max", [4, -2]),
        ("mean", [2.5, -5]),
        ("mean_sqrt_len", [5 / 2**0.5, -10 / 2**0.5]),
        ("weighted_mean", [3, -6]),
    ],
)
def test_each_pooling_leaves_padding_out(pooling, expected):
    states = tf.constant([[[1.0, -2], [4, -8], [100, 100]]])
    np.testing.assert_allclose(pool(states, tf.constant([[1, 1, 0]]), pooling), [expected], 1e-6)


def test_the_default_is_the_mean_of_berts_own_hidden_states():
    bert = shared("reference/upstream/bert")
    arrays = np.load(bert / "outputs.npz")
    names = ("input_ids", "input_mask", "segment_ids")
    rows = [{name: arrays[name][row].tolist() for name in names} for row in range(5)]
    found = [x["embedding"] for x in pipeline.predict(bert, rows, task="embedding", settings=EAGER)]
    mask = arrays["input_mask"][:5, :, None]
    expected = (arrays["sequence_output"][:5] * mask).sum(1) / mask.sum(1)
    np.testing.assert_allclose(found, expected, atol=1e-5)


def sentence_folder(folder, modules=("Pooling", "Normalize"), pooling=None, **options):
    shutil.copytree(hub_folder("google/bert_uncased_L-2_H-128_A-2"), folder)
    listed = [{"path": "", "type": "sentence_transformers.models.Transformer"}]
    listed += [{"path": f"1_{x}", "type": f"sentence_transformers.models.{x}"} for x in modules]
    listed = [module | {"name": str(number)} for number, module in enumerate(listed)]
    (folder / "modules.json").write_text(json.dumps(listed))
    (folder / "1_Pooling").mkdir()
    (folder / "1_Pooling/config.json").write_text(json.dumps(pooling or {}))
    (folder / "sentence_bert_config.json").write_text(json.dumps({"max_seq_length": 8}))
    (folder / "config_sentence_transformers.json").write_text(json.dumps(options))
    return folder


@pytest.mark.parametrize(
    "pooling",
    [{"pooling_mode": "cls"}, {"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}],
)
def test_a_sentence_transformers_folder_gives_that_librarys_vectors(tmp_path, pooling):
    prompts = {"prompts": {"query": "query: "}, "default_prompt_name": "query"}
    folder = sentence_folder(tmp_path / "model", pooling=pooling, **prompts)
    rows = [{"inputs": text} for text in TEXTS]
    found = np.array([x["embedding"] for x in pipeline.predict(folder, rows, settings=EAGER)])
    # Recorded from `SentenceTransformer(folder).encode(TEXTS)[:, :3]`, in version 6.3.
    expected = [[-0.095339, 0.01147, -0.238322], [-0.127821, 0.019646, -0.241882]]
    np.testing.assert_allclose(found[:, :3], expected, atol=1e-5)
    np.testing.assert_allclose(np.linalg.norm(found, axis=1), 1, atol=1e-5)


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ({"modules": ("Pooling", "Dense")}, "Dense"),
        ({"pooling": {"pooling_mode": ["cls", "mean"]}}, "cls and mean"),
        ({"truncate_dim": 64}, "truncate_dim"),
    ],
)
def test_what_would_change_the_vectors_is_refused_for_embed_alone(tmp_path, arguments, named):
    folder = sentence_folder(tmp_path / "model", **arguments)
    with pytest.raises(InputError, match=named):
        pipeline.load_task(folder, task="embedding")
    assert pipeline.load_task(folder, task="regression")[0].data.max_input_len == 512


def test_lines_and_arrays_hold_the_same_vectors_in_the_rows_order(trained, tmp_path):
    rows = [{"id": 7, **PAIRS[4]}, {"id": 8}, {"id": 9, **PAIRS[0]}]
    words = ["embed", "--checkpoint", trained, "--skip_bad_rows"]
    words += ["--data", write_jsonl(tmp_path / "rows.jsonl", rows)]
    lines, array = tmp_path / "out/vectors.jsonl", tmp_path / "vectors.npy"
    printed = results(*words, "--output", lines, "--keep_columns", "id", settings=EAGER)
    assert printed == [{"output": str(lines), "rows": 3}]
    first, skipped, last = read_jsonl(lines)
    assert (first["id"], last["id"], "skipped" in skipped) == (7, 9, True)
    assert results(*words, "--output", array, settings=EAGER)[0]["width"] == 16
    expected = np.float32([first["embedding"], [np.nan] * 16, last["embedding"]])
    np.testing.assert_array_equal(np.load(array), expected)
    alone = pipeline.Predictor(trained, task="embedding").predict([PAIRS[0]["inputs"]])
    assert alone[0]["embedding"] == pytest.approx(last["embedding"], abs=1e-5)
    for flags, problem in [
        (["--output", lines], "never overwritten"),
        (["--output", tmp_path / "vectors.csv"], "JSON Lines"),
        (["--output", tmp_path / "new.npy", "--keep_columns", "id"], "no place"),
    ]:
        with pytest.raises(InputError, match=problem):
            results(*words, *flags)
