"""BERT, PEGASUS and BigBird, as they were published, under `seqsmith run`."""

import json
import pathlib
import subprocess

import numpy as np
import pytest
import sentencepiece
import tensorflow as tf

from tests.pipeline.programs import published
from tests.support import command, results, shared, tensors, write_jsonl

pytestmark = pytest.mark.every_tensorflow

ORIGINALS = json.loads(pathlib.Path(__file__).with_name("originals.json").read_text())
EAGER = {"runtime.name": "distribute", "runtime.eager": True}


@pytest.fixture(scope="module")
def reference():
    return shared("reference/upstream").resolve().parent


@pytest.fixture(scope="module")
def folder(tmp_path_factory, reference):
    folder = tmp_path_factory.mktemp("published")
    published.unpack(reference, folder)
    return folder


def run(folder, *words):
    line = command("run", *words)
    done = subprocess.run(line, capture_output=True, text=True, timeout=600, cwd=folder)
    assert done.returncode == 0, done.stderr[-4000:]
    assert "deprecated" not in done.stderr
    return done


def test_berts_classifier_writes_a_model_that_seqsmith_opens(folder, reference):
    source = reference / "upstream/bert"
    pairs = json.loads((source / "expected.json").read_text())["rows"]
    pairs = [[" ".join(row[key].split()) for key in ("text_a", "text_b")] for row in pairs]
    lines = [f"{n % 2}\t0\t0\t{first}\t{second}\n" for n, (first, second) in enumerate(pairs)]
    for split in ("train", "dev", "test"):
        (folder / f"{split}.tsv").write_text("".join(["header\n", *lines]))
    done = run(
        folder,
        *("bert/run_classifier.py", *published.bert_flags(reference), "--task_name=MRPC"),
        *("--data_dir=.", "--output_dir=mrpc", "--do_train", "--do_eval", "--do_predict"),
        *("--train_batch_size=5", "--num_train_epochs=4", "--learning_rate=3e-3"),
    )
    assert done.stderr.count("***** Eval results *****") == 1
    assert published.bert_results(folder / "mrpc")["global_step"] == 4

    model = ["--checkpoint", folder / "mrpc", "--vocab", source / "vocab.txt"]
    model += ["--model_config", source / "bert_config.json"]
    data = write_jsonl(folder / "pairs.jsonl", [{"inputs": a, "second": b} for a, b in pairs])
    flags = ["--data", data, "--pair_column=second", "--max_input_len=56"]
    rows = results("predict", *model, *flags, settings=EAGER)
    ours = [list(row["probabilities"].values()) for row in rows]
    np.testing.assert_allclose(ours, np.loadtxt(folder / "mrpc/test_results.tsv"), atol=1e-5)
    results("export", *model, "--format=huggingface", "--output", folder / "exported")
    assert "ForSequenceClassification" in (folder / "exported/config.json").read_text()
    [inspected] = results("checkpoint", "inspect", *model[:2])
    assert (inspected["format"], inspected["warm_start"]["unused"]) == ("bert", [])


def test_berts_question_answering(folder, reference):
    question = {"id": "q", "question": "what?", "answers": [{"text": "model", "answer_start": 7}]}
    paragraph = {"context": "We use model training for this task.", "qas": [question]}
    (folder / "squad.json").write_text(json.dumps({"data": [{"paragraphs": [paragraph]}]}))
    run(
        folder,
        *("bert/run_squad.py", *published.bert_flags(reference), "--output_dir=squad"),
        *("--do_train", "--train_file=squad.json", "--do_predict", "--predict_file=squad.json"),
        *("--max_query_length=8", "--train_batch_size=1", "--num_train_epochs=2"),
        "--n_best_size=56",  # With fewer than all positions, none of them may be in the context.
    )
    # The program sets no seed, so the span differs from run to run.
    answer = json.loads((folder / "squad/predictions.json").read_text())["q"]
    assert answer and answer in paragraph["context"]
    assert "cls/squad/output_weights" in tensors(folder / "squad/model.ckpt-2")


def test_berts_pretraining_on_its_own_records(folder, reference):
    run(folder, *published.bert_data_command(reference, folder))
    run(
        folder,
        *("bert/run_pretraining.py", *published.bert_flags(reference, vocabulary=False)),
        *("--input_file=masked.tfrecord", "--max_predictions_per_seq=8", "--output_dir=masked"),
        *("--do_train", "--train_batch_size=4", "--num_train_steps=3", "--num_warmup_steps=1"),
    )
    before = tensors(reference / "upstream/bert/model.ckpt-100")
    after = tensors(folder / "masked/model.ckpt-3")
    assert after.keys() == before.keys()
    name = "bert/encoder/layer_0/output/dense/kernel"
    assert 0 < np.abs(after[name] - before[name]).max() < 0.01


def test_berts_evaluation_is_that_of_tensorflow_1(folder, reference):
    run(folder, *published.bert_evaluation_command(reference, folder))
    found = published.bert_results(folder / "evaluated")
    assert found == pytest.approx(ORIGINALS["bert"], abs=1e-5, rel=0)


def test_berts_features_are_those_of_tensorflow_1(folder, reference):
    row = json.loads((reference / "upstream/bert/expected.json").read_text())["rows"][0]
    (folder / "pair.txt").write_text(f"{row['text_a']} ||| {row['text_b']}\n")
    flags = ["--input_file=pair.txt", "--output_file=features.jsonl", "--layers=-1"]
    run(folder, "bert/extract_features.py", *published.bert_flags(reference), *flags)
    tokens = published.read_rows(folder / "features.jsonl")[0]["features"]
    expected = np.load(reference / "upstream/bert/outputs.npz")["sequence_output"][0]
    found = [token["layers"][0]["values"] for token in tokens]
    np.testing.assert_allclose(found, expected[: len(row["tokens"])], atol=1e-5)


@pytest.mark.parametrize("name", ["modeling", "optimization", "tokenization"])
def test_berts_own_tests(folder, name):
    assert "[       OK ]" in run(folder, f"bert/{name}_test.py").stderr


def test_pegasus_evaluation_is_that_of_tensorflow_1(folder, reference):
    model = folder / "reference"
    published.copy_checkpoint(reference / "upstream/pegasus", 700, model)
    run(folder / "pegasus", *published.pegasus_command(reference, folder, "evaluate", model))
    assert published.pegasus_predictions(model, 700) == ORIGINALS["pegasus_predictions"]
    assert "rouge1-F" in (model / "text_metrics-700-.dev.txt").read_text()
    done = run(folder / "pegasus", *published.pegasus_command(reference, folder, "loss", model))
    assert json.loads(done.stdout) == pytest.approx(ORIGINALS["pegasus"], abs=1e-5, rel=0)


def test_pegasus_training_writes_a_model_that_seqsmith_opens(folder, reference):
    source, model = reference / "upstream/pegasus", folder / "tuned"
    words = published.pegasus_command(reference, folder, "train", model)
    run(folder / "pegasus", *words, f"--train_init_checkpoint={source}/model.ckpt-700")
    before, after = tensors(source / "model.ckpt-700"), tensors(model / "model.ckpt-2")
    assert after.keys() == before.keys()
    assert np.any(after["embeddings/weights"] != before["embeddings/weights"])
    assert any(b"learning_rate" in path.read_bytes() for path in model.glob("events.*.v2"))

    # The two steps are early in the warm-up, and so change no prediction.
    flags = ["--vocab", source / "vocab.model", "--model_config", source / "config.json"]
    flags += ["--data", source / "examples.jsonl"]
    rows = results("predict", "--checkpoint", model, *flags, settings=EAGER)
    assert [row["prediction"] for row in rows] == ORIGINALS["pegasus_predictions"]


def bigbird_flags(reference, folder, output):
    return [
        *(f"--vocab_model_file={reference}/upstream/bigbird/vocab.model", f"--data_dir={folder}"),
        *(f"--output_dir={folder / output}", "--hidden_size=32", "--intermediate_size=64"),
        *("--num_attention_heads=2", "--num_hidden_layers=1", "--max_encoder_length=32"),
        *("--train_batch_size=2", "--eval_batch_size=1", "--num_train_steps=2"),
        "--num_warmup_steps=1",
    ]


def test_bigbirds_summarizer_writes_a_model_that_seqsmith_opens(folder, reference):
    rows = published.read_rows(reference / "upstream/pegasus/examples.jsonl")
    records = [{"document": row["inputs"], "summary": row["targets"]} for row in rows]
    published.write_records(folder / "train.tfrecord", records)
    # Its evaluation waits for new checkpoints for ever, so the predictions come from its export.
    run(
        folder / "bigbird",
        *("--tf2", "-m", "bigbird.summarization.run_summarization", "--do_export"),
        *bigbird_flags(reference, folder, "summarizer"),
        *("--max_decoder_length=6", "--beam_size=2", "--scope=pegasus", "--norm_type=prenorm"),
        # Starting from trained weights and barely moving them keeps the beams clear of ties.
        f"--init_checkpoint={reference}/upstream/bigbird/model.ckpt-810",
        *("--learning_rate=1e-6", "--nouse_bias", "--rescale_embedding", "--hidden_act=relu"),
    )
    data = write_jsonl(folder / "one.jsonl", rows[:1])
    [ours] = results(
        "predict", "--checkpoint", folder / "summarizer", "--data", data, settings=EAGER
    )
    theirs = serve(folder / "summarizer", rows[0]["inputs"])["pred_sent"]
    assert ours["prediction"].split() == theirs.decode().split() != []


def test_bigbirds_classifier_writes_a_model_that_seqsmith_opens(folder, reference):
    rows = published.read_rows(reference / "upstream/pegasus/examples.jsonl")[:4]
    records = [{"text": row["inputs"], "label": n % 2} for n, row in enumerate(rows)]
    # The program takes [CLS] and [SEP] to be 65 and 66, as in its released vocabulary.
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=(row["inputs"] for row in rows),
        model_prefix=folder / "marked",
        user_defined_symbols=[*(f"<unused{n}>" for n in range(3, 65)), "[CLS]", "[SEP]"],
        model_type="char",
        pad_id=0,
        eos_id=1,
        unk_id=2,
        bos_id=-1,
    )
    for split in ("train", "test"):
        published.write_records(folder / f"{split}.tfrecord", records)
    run(
        folder / "bigbird",
        *("--tf2", "-m", "bigbird.classifier.run_classifier", "--do_eval", "--learning_rate=0.1"),
        *bigbird_flags(reference, folder, "classifier"),
        f"--vocab_model_file={folder}/marked.model",
    )
    model = folder / "classifier"
    lines = (model / "eval_results_2.txt").read_text().splitlines()
    theirs = dict(line.split(" = ") for line in lines)
    data = write_jsonl(folder / "four.jsonl", rows)
    ours = results("predict", "--checkpoint", model, "--data", data, settings=EAGER)
    chances = [list(row["probabilities"].values())[n % 2] for n, row in enumerate(ours)]
    assert -np.log(chances).mean() == pytest.approx(float(theirs["loss"]), abs=1e-5)


def serve(model, text):
    """Returns the outputs of the SavedModel that a BigBird program has exported."""
    import tensorflow_text  # noqa: F401  It registers the tokenizer's ops.

    [path] = (model / "export").iterdir()
    with tf.compat.v1.Session(graph=tf.Graph()) as session:
        graph = tf.compat.v1.saved_model.load(session, ["serve"], str(path))
        signature = graph.signature_def["serving_default"]
        outputs = {name: output.name for name, output in signature.outputs.items()}
        found = session.run(outputs, {signature.inputs["input"].name: [text]})
    return {name: values[0] for name, values in found.items()}
