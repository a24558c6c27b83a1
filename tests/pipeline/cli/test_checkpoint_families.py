"""`seqsmith checkpoint`, and staging for a TPU, on each family from the hub and each head."""

import json

import numpy as np
import pytest

from seqsmith import pipeline
from seqsmith.data import InputError
from seqsmith.launch.bundle import Bundle
from seqsmith.pipeline.jobs.loading import open_model
from seqsmith.pipeline.tpu.staging import Staging
from tests.pipeline.checkpoints import tiny_models
from tests.pipeline.checkpoints.tiny_models import POSITIONS, write_folder
from tests.support import results

pytestmark = pytest.mark.newest_tensorflow

# Maps a family and a head to the task, and to the file's name of one weight of that head.
CASES = {
    ("bart", "generator"): ("seq2seq", "final_logits_bias"),
    ("bart", "classifier"): ("classification", "classification_head.out_proj.bias"),
    ("roberta", "tagger"): ("tagging", "classifier.bias"),
    ("xlm-roberta", "multi_label"): ("multi_label", "classifier.out_proj.bias"),
    ("distilbert", "answer"): ("question_answering", "qa_outputs.bias"),
}
ROW = {"inputs": "the cat sat", "question": "the cat", "context": "it sat here"}
SETTINGS = {"runtime.eager": True}


def checkpoint(name, source, *flags):
    (result,) = results("checkpoint", name, "--checkpoint", source, *flags)
    return result


def weights(folder):
    return dict(open_model(folder, None, {}).weights())


def outputs(folder, task):
    if task == "seq2seq":
        return list(pipeline.score(folder, [ROW | {"targets": "a dog"}], settings=SETTINGS))
    return list(pipeline.predict(folder, [ROW], settings=SETTINGS))


@pytest.mark.parametrize(("family", "head"), CASES)
def test_a_copy_made_by_any_command_computes_the_same(family, head, tmp_path):
    folder, task = write_folder(tmp_path / "hub", family, head), CASES[family, head][0]
    plan = checkpoint("inspect", folder)["warm_start"]
    assert (plan["share_of_parameters_loaded"], plan["unused"]) == (1, [])

    checkpoint("convert", folder, "--output", tmp_path / "own")
    checkpoint("strip", tmp_path / "own", "--output", tmp_path / "stripped")
    assert checkpoint("inspect", tmp_path / "stripped")["task"] == task
    checkpoint("extend", tmp_path / "stripped", "--max_positions=50", "--output", tmp_path / "long")
    checkpoint("remap", tmp_path / "long", "--new_vocab", folder, "--output", tmp_path / "same")
    Staging({"warm_start.checkpoint": str(folder)}, Bundle(str(tmp_path / "tpu"), "gs://b/run"))
    (staged,) = tmp_path.glob("tpu/inputs/*")
    assert outputs(tmp_path / "same", task) == outputs(staged, task)


@pytest.mark.parametrize(("family", "head"), CASES)
def test_an_average_holds_the_mean_of_the_heads(family, head, tmp_path):
    one, other = (write_folder(tmp_path / name, family, head) for name in ("one", "other"))
    stored, name = tiny_models.load_tensors(other), CASES[family, head][1]
    tiny_models.save_tensors(other, stored | {name: stored[name] + 2})
    checkpoint("average", one, "--checkpoint", other, "--output", tmp_path / "mean")
    before, after = weights(one), weights(tmp_path / "mean")
    (changed,) = [name for name in before if not np.array_equal(before[name], after[name])]
    np.testing.assert_allclose(after[changed], before[changed] + 1, atol=1e-6)


def test_taggers_with_other_tags_are_not_averaged(tmp_path):
    one = write_folder(tmp_path / "one", "roberta", "tagger")
    tags = {0: "O", 1: "B-Y", 2: "I-Y"}
    other = write_folder(tmp_path / "other", "roberta", "tagger", id2label=tags)
    with pytest.raises(InputError, match=r"differ in heads\.labels"):
        checkpoint("average", one, "--checkpoint", other, "--output", tmp_path / "mean")


def test_extending_repeats_the_positions_that_follow_the_unused_rows(tmp_path):
    folder = write_folder(tmp_path / "hub", "bart", "generator")
    checkpoint("extend", folder, "--max_positions", POSITIONS + 3, "--output", tmp_path / "long")
    stored, extended = tiny_models.load_tensors(folder), weights(tmp_path / "long")
    for stack, scope in (("encoder", ""), ("decoder", "decoder/")):
        table = stored[f"model.{stack}.embed_positions.weight"]
        wanted = np.concatenate([table, table[2:5]])
        np.testing.assert_array_equal(extended[f"{scope}embeddings/positions"], wanted)


def test_remap_moves_the_bias_of_the_logits_and_a_forced_token(tmp_path):
    folder = write_folder(tmp_path / "hub", "bart", "generator")
    ids = json.loads((folder / "tokenizer.json").read_text())["model"]["vocab"]
    (folder / "generation_config.json").write_text(json.dumps({"forced_bos_token_id": ids["c"]}))
    new_vocab = write_folder(tmp_path / "other", "xlm-roberta", "masked_lm")
    checkpoint("remap", folder, "--new_vocab", new_vocab, "--output", tmp_path / "new")
    task = pipeline.load_task(tmp_path / "new")[0]
    new_id = task.vocabulary.tokens().index("c")
    assert task.decoding.forced_first_id == new_id != ids["c"]
    bias = tiny_models.load_tensors(folder)["final_logits_bias"][0]
    assert weights(tmp_path / "new")["logits/bias"][new_id] == bias[ids["c"]]


@pytest.mark.parametrize(
    ("head", "task", "keys", "message"),
    [
        ("tagger", "masked_lm", {}, "Its head is for tagging: give --task tagging"),
        ("multi_label", "regression", {}, "Its head is for multi_label"),
        ("base", None, {}, "It is a BertModel, and has no head"),
        (
            "regressor",
            None,
            {"architectures": ["BertForMultipleChoice"]},
            "is a BertForMultipleChoice, and has a head that is left unread: classifier.bias",
        ),
    ],
)
def test_the_head_that_a_checkpoint_has_is_named(head, task, keys, message, tmp_path):
    with pytest.raises(InputError, match=message):
        open_model(write_folder(tmp_path, "bert", head, **keys), task, {})
