"""Every task, family and rule of decoding on ONNX Runtime, with TensorFlow as the oracle."""

from unittest import mock

import numpy as np
import onnx
import pytest

from seqsmith import pipeline
from seqsmith.data import InputError
from seqsmith.model_fns.networks import grouping
from seqsmith.model_fns.networks.config import T5_V1_1
from seqsmith.pipeline.checkpoints.model_dir import ModelDir
from seqsmith.pipeline.checkpoints.tensors import read_tensors
from seqsmith.pipeline.config.catalog import TASK_CLASSES
from seqsmith.pipeline.onnx import cache, quantization, tracing
from tests.pipeline.checkpoints import tiny_models
from tests.pipeline.onnx.models import EAGER, INT8, ROWS, SMALL, assert_close, on_onnx, write_model
from tests.support import PAIRS, results, write_jsonl
from tests.task_cases import ASKED, DOCUMENTS, LABELLED, MANY_LABELS, TAGGED

SEQ2SEQ = SMALL | {"vocab.sentinels": 3, "data.max_target_len": 8, "decode.max_decode_len": 5}
T5 = SEQ2SEQ | {"warm_start.preset": "tiny"}
PEGASUS = SEQ2SEQ | {"warm_start.preset": "pegasus-tiny", "vocab.sentinels": 0}
BERT = SMALL | {"warm_start.preset": "bert-tiny"}
FAMILIES = {
    "t5": T5,
    "gated t5": T5 | {f"model.{key}": x for key, x in T5_V1_1.items()} | {"model.head_size": 5},
    "pegasus": PEGASUS,
    "tensor2tensor": PEGASUS
    | {"vocab.layout": "t5", "model.target_space": 3, "model.activation": "silu"}
    | {"model.share_embeddings": False, "model.tie_embeddings": False},
    "bigbird": PEGASUS | {"warm_start.preset": "bigbird-tiny"},
}
WITH_EMPTY = [LABELLED[0] | {"inputs": ""}, *LABELLED[:8]]
MASKED = [{"inputs": row["inputs"] + " [MASK]" * (n % 3)} for n, row in enumerate(ROWS)]
TWO_HEADS = {"data.pair_column": "other", "heads.regression_column": "words"}
TWO_HEADS |= {"data.weight_column": "trust"}
NEXT_SENTENCE = {"masking.next_sentence": True, "data.pair_column": "other"}
SENTENCES = [row | {"other": "cat", "next_sentence_labels": n % 2} for n, row in enumerate(MASKED)]
SMOOTHED = {"loss.label_smoothing": 0.1}
POOLINGS = ("mean", "first", "last", "max", "mean_sqrt_len", "weighted_mean")
# By name: the task, its settings and its rows.
TASKS = {
    **{name: ("seq2seq", settings, ROWS) for name, settings in FAMILIES.items()},
    "smoothed": ("seq2seq", T5 | SMOOTHED, ROWS),
    "smoothed over others": ("seq2seq", T5 | SMOOTHED | {"loss.smoothing_over": "others"}, ROWS),
    "gap_sentences": ("gap_sentences", PEGASUS, DOCUMENTS[:5]),
    "span_corruption": ("span_corruption", T5, DOCUMENTS[:5]),
    "classification": ("classification", BERT, WITH_EMPTY),
    "two heads": ("classification", BERT | TWO_HEADS | {"heads.pooling": "mean"}, WITH_EMPTY),
    "one logit": (
        "classification",
        BERT | {"heads.one_logit": True, "heads.per_class": True},
        WITH_EMPTY,
    ),
    "t5 classifier": ("classification", SMALL | {"warm_start.preset": "tiny"}, WITH_EMPTY),
    "regression": ("regression", BERT | {"data.targets_column": "words"}, WITH_EMPTY),
    "multi_label": ("multi_label", BERT, MANY_LABELS[:8]),
    "tagging": ("tagging", BERT | {"data.max_input_len": 7}, TAGGED[:8]),
    "question_answering": ("question_answering", BERT | {"data.max_input_len": 8}, ASKED[:5]),
    "masked_lm": ("masked_lm", BERT, MASKED),
    "next sentence": ("masked_lm", BERT | NEXT_SENTENCE, SENTENCES),
    "masked by chance": ("masked_lm", BERT | {"masking.selection": "independent"}, MASKED),
    "masked beside targets": ("seq2seq", T5 | {"masking.weight": 0.5}, ROWS),
    "t5 masked_lm": ("masked_lm", SMALL | {"warm_start.preset": "tiny"}, MASKED),
    "causal_lm": ("causal_lm", BERT | {"decode.max_decode_len": 4}, ROWS),
    "t5 causal_lm": (
        "causal_lm",
        SMALL | {"warm_start.preset": "tiny", "decode.max_decode_len": 4},
        ROWS,
    ),
}
USUAL_TASKS = ["pegasus", "two heads", "multi_label", "tagging", "question_answering", "masked_lm"]
BEAMS = {"beam_size": 3}
SAMPLING = {"temperature": 1.5}
RULES = {"repetition_penalty": 1.7, "no_repeat_ngram_size": 2, "min_decode_len": 2}
RULES |= {"forced_first_id": 5, "forced_last_id": 1}
SEARCHES = {
    "greedy with rules": RULES,
    "beams": BEAMS | {"num_candidates": 2, "beam_min": 2, "beam_max": 4},
    "beams with rules": BEAMS | RULES | {"early_stopping": "true"},
    "beams that may stop": BEAMS | {"early_stopping": "false", "beam_start": 0},
    "beams that wait": BEAMS | {"early_stopping": "never", "num_candidates": 3},
    "beams of negative alpha": BEAMS | {"beam_alpha": -1.0},
    "sampling": SAMPLING,
    "top-k and top-p": SAMPLING | {"top_k": 6, "top_p": 0.9, "num_candidates": 3},
    "top-p with rules": SAMPLING | RULES | {"top_p": 0.8},
    "past a chunk of the cache": {"max_decode_len": 19, "min_decode_len": 17, "beam_size": 2},
    "one token": {"max_decode_len": 1},
}


def cases(names, in_ci):
    """CI runs those `in_ci` on both versions of TensorFlow, whose ops differ."""
    assert set(in_ci) <= set(names)
    marks = {True: pytest.mark.every_tensorflow, False: pytest.mark.exhaustive}
    return [pytest.param(name, marks=marks[name in in_ci]) for name in names]


@pytest.fixture(scope="module")
def model_of(tmp_path_factory):
    root = tmp_path_factory.mktemp("models")

    def model(name):
        task, settings, rows = TASKS[name]
        if not (root / name).exists():
            write_model(root / name, task, settings, PAIRS if rows is ROWS else rows)
        return root / name

    return model


@pytest.fixture(autouse=True)
def _every_graph_is_valid(monkeypatch):
    model_file = cache.model_file

    def checked_file(model, method):
        onnx.checker.check_model(path := model_file(model, method), full_check=True)
        return path

    monkeypatch.setattr(cache, "model_file", checked_file)


def outcome(method, checkpoint, rows, settings, task=None):
    found = getattr(pipeline, method)(checkpoint, rows, task=task, settings=settings)
    return found if method == "evaluate" else list(found)


def assert_as_in_tensorflow(method, checkpoint, rows, settings=None, task=None):
    settings = settings or {}
    expected = outcome(method, checkpoint, rows, settings | EAGER, task)
    with on_onnx():
        for size in (1, 4):
            found = outcome(method, checkpoint, rows, settings | {"eval.batch_size": size}, task)
            assert_close(found, expected, 2e-5)
    return expected


def test_the_table_has_every_task_that_converts():
    assert {task for task, *_ in TASKS.values()} == TASK_CLASSES.keys() - {"lm", "embedding"}


@pytest.mark.parametrize("name", cases(TASKS, USUAL_TASKS))
@pytest.mark.parametrize("method", ["predict", "score", "evaluate"])
def test_float32_gives_tensorflows_results(model_of, name, method):
    assert_as_in_tensorflow(method, model_of(name), TASKS[name][2])


@pytest.mark.parametrize(
    "search", cases(SEARCHES, ["beams with rules", "top-k and top-p", "past a chunk of the cache"])
)
@pytest.mark.parametrize("name", ["t5", "causal_lm"])
def test_a_search_gives_tensorflows_tokens(model_of, name, search):
    settings = {f"decode.{key}": x for key, x in SEARCHES[search].items()}
    assert_as_in_tensorflow("predict", model_of(name), ROWS, settings)


def test_an_encoder_that_runs_in_groups_gives_tensorflows_tokens(model_of, monkeypatch):
    monkeypatch.setattr(grouping, "TOKENS_AT_ONCE", 30)
    assert_as_in_tensorflow("predict", model_of("t5"), ROWS, {"decode.max_decode_len": 3})


def test_large_gains_before_the_logits_cost_little_precision(tmp_path, monkeypatch):
    """T5 has such gains, on channels whose weights differ little between tokens."""
    folder = ModelDir(str(write_model(tmp_path / "model", "seq2seq", TASKS["t5"][1])))
    weights = dict(read_tensors(folder.checkpoint(1)))
    weights["decoder/LayerNorm/gamma"][0] = 100
    weights["embeddings/weights"][:, 0] *= 0.01
    folder.save(2, weights | {"global_step": np.int64(2)})

    def log_probs(settings):
        return np.array([x["log_prob"] for x in outcome("score", folder.path, PAIRS, settings)])

    exact, balanced = log_probs(EAGER), log_probs(INT8)
    monkeypatch.setenv("SEQSMITH_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(quantization, "balance", np.ones_like)
    assert np.abs(balanced - exact).mean() < np.abs(log_probs(INT8) - exact).mean() / 2


@pytest.mark.parametrize("pooling", cases(POOLINGS, ["max"]))
def test_embeddings_are_tensorflows(model_of, pooling):
    settings = {"embed.pooling": pooling, "embed.normalize": pooling in ("max", "last")}
    assert_as_in_tensorflow("predict", model_of("classification"), ROWS, settings, "embedding")


FOLDERS = [" ".join(case) for case in tiny_models.CASES if case[1] != "base"]


@pytest.mark.parametrize(
    "case", cases(FOLDERS, ["bart generator", "bart classifier", "distilbert regressor"])
)
def test_a_transformers_folder_gives_tensorflows_results(tmp_path, case):
    family, head = case.split()
    folder = tiny_models.write_folder(tmp_path, family, head)
    mask = "[MASK]" if family in ("bert", "distilbert") else "<mask>"
    texts = [f"{text} {mask}" if head == "masked_lm" else text for text in tiny_models.TEXTS]
    rows = [{"inputs": text, "question": "who", "context": text} for text in [*texts, "a"]]
    settings = {"decode.max_decode_len": 4} if head in ("generator", "untied") else {}
    assert_as_in_tensorflow("predict", folder, rows, settings)


@pytest.mark.parametrize("name", cases(TASKS, ["gated t5", "t5 masked_lm"]))
def test_int8_is_near_and_the_same_in_any_batch(model_of, name):
    checkpoint, rows = model_of(name), TASKS[name][2]
    for method in ("predict", "score"):
        alone = outcome(method, checkpoint, rows, INT8 | {"eval.batch_size": 1})
        assert_close(outcome(method, checkpoint, rows, INT8), alone, 1e-5)
    exact, rounded = (outcome("evaluate", checkpoint, rows, x)["loss"] for x in (EAGER, INT8))
    assert rounded == pytest.approx(exact, rel=0.03) and rounded != pytest.approx(exact, rel=1e-6)


@pytest.mark.parametrize("name", cases(TASKS, ["question_answering"]))
def test_an_export_predicts_with_its_own_graph_and_can_be_evaluated(model_of, name, tmp_path):
    checkpoint, rows = model_of(name), TASKS[name][2]
    flags = [
        "--format=onnx",
        "--precision=int8",
        f"--data={write_jsonl(tmp_path / 'a.jsonl', rows)}",
    ]
    results("export", "--checkpoint", checkpoint, "--output", tmp_path / "new", *flags)
    with mock.patch.object(tracing, "convert_graph", side_effect=AssertionError):
        unlabelled = [{k: x for k, x in row.items() if "labels" not in k} for row in rows]
        found = outcome("predict", tmp_path / "new", unlabelled, {})
    assert found == outcome("predict", checkpoint, unlabelled, INT8)
    if name in ("next sentence", "masked beside targets"):  # Their losses read other weights.
        with pytest.raises(InputError, match="which its predictions do not need"):
            outcome("evaluate", tmp_path / "new", rows, {})
    else:
        losses = [
            outcome("evaluate", x, rows, INT8)["loss"] for x in (checkpoint, tmp_path / "new")
        ]
        assert losses[0] == losses[1]
