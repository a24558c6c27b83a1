"""Command lines and inputs for the published programs, with tiny models.

The tests run them with `seqsmith run`. `record_originals.py` runs them on TensorFlow 1.15.5, so
this file must also work on Python 3.7, without Seqsmith.
"""

import json
import shutil
import tarfile

import numpy as np
import tensorflow as tf

SIZES = "hidden_size=32,filter_size=64,num_heads=4,num_encoder_layers=2,num_decoder_layers=2"


# PEGASUS's evaluate.py only decodes, and its continuous_eval.py never ends. This prints the loss
# and the metrics that the second would log.
PEGASUS_LOSS = """
import json
from pegasus.bin.evaluate import FLAGS, estimator_utils, infeed, registry, tf

def main(_):
    params = registry.get_params(FLAGS.params)(FLAGS.param_overrides)
    estimator = estimator_utils.create_estimator("", FLAGS.model_dir, False, 1, 1, params)
    results = estimator.evaluate(infeed.get_input_fn(params.parser, params.dev_pattern, "eval"))
    print(json.dumps({name: float(value) for name, value in results.items()}))

tf.app.run(main)
"""


def read_rows(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def unpack(reference, folder):
    for name in ("bert", "pegasus", "bigbird"):
        with tarfile.open(reference / f"scripts/{name}.tar.gz") as archive:
            archive.extractall(folder)
    (folder / "pegasus/pegasus/bin/loss.py").write_text(PEGASUS_LOSS)


def write_records(path, rows):
    with tf.io.TFRecordWriter(str(path)) as writer:
        for row in rows:
            example = tf.train.Example()
            for key, value in row.items():
                if isinstance(value, str):
                    example.features.feature[key].bytes_list.value.append(value.encode())
                else:
                    example.features.feature[key].int64_list.value.append(value)
            writer.write(example.SerializeToString())


def copy_checkpoint(source, step, folder):
    folder.mkdir()
    for path in source.glob(f"model.ckpt-{step}.*"):
        shutil.copyfile(path, folder / path.name)
    (folder / "checkpoint").write_text(f'model_checkpoint_path: "model.ckpt-{step}"\n')


def bert_flags(reference, vocabulary=True):
    source = reference / "upstream/bert"
    flags = [f"--bert_config_file={source}/bert_config.json", "--max_seq_length=56"]
    flags.append(f"--init_checkpoint={source}/model.ckpt-100")
    return flags + ([f"--vocab_file={source}/vocab.txt"] if vocabulary else [])


def bert_data_command(reference, folder):
    """Writes documents, and returns the command that makes pre-training records of them."""
    rows = read_rows(reference / "upstream/pegasus/examples.jsonl")
    documents = [[row["inputs"].replace("\n", " ") for row in rows[n::3]] for n in range(3)]
    (folder / "documents.txt").write_text("\n\n".join("\n".join(lines) for lines in documents))
    return [
        "bert/create_pretraining_data.py",
        "--input_file=documents.txt",
        "--output_file=masked.tfrecord",
        f"--vocab_file={reference}/upstream/bert/vocab.txt",
        "--max_seq_length=56",
        "--max_predictions_per_seq=8",
        "--dupe_factor=2",
    ]


def bert_evaluation_command(reference, folder):
    """Writes the reference's masked pairs, and returns the command that evaluates on them."""
    arrays = np.load(reference / "upstream/bert/outputs.npz")
    names = ["input_mask", "segment_ids", "masked_lm_positions", "masked_lm_ids"]
    columns = {name: arrays[name] for name in [*names, "next_sentence_labels"]}
    columns["input_ids"] = arrays["masked_input_ids"]
    with tf.io.TFRecordWriter(str(folder / "pairs.tfrecord")) as writer:
        for row, weights in enumerate(arrays["masked_lm_weights"]):
            example = tf.train.Example()
            example.features.feature["masked_lm_weights"].float_list.value.extend(weights)
            for name, values in columns.items():
                example.features.feature[name].int64_list.value.extend(values[row])
            writer.write(example.SerializeToString())
    return [
        *("bert/run_pretraining.py", *bert_flags(reference, vocabulary=False)),
        *("--input_file=pairs.tfrecord", "--max_predictions_per_seq=8", "--output_dir=evaluated"),
        *("--do_eval", "--eval_batch_size=5", "--max_eval_steps=1"),
    ]


def bert_results(folder):
    lines = (folder / "eval_results.txt").read_text().splitlines()
    return {name: float(value) for name, value in (line.split(" = ") for line in lines)}


def pegasus_command(reference, folder, program, model_dir):
    """Writes the reference's rows, and returns the command that runs `program` on them."""
    source = reference / "upstream/pegasus"
    write_records(folder / "rows.tfrecord", read_rows(source / "examples.jsonl"))
    overrides = [SIZES, f"vocab_filename={source}/vocab.model", "batch_size=13,beam_size=4"]
    overrides += ["max_input_len=48,max_target_len=20,max_decode_len=20,train_steps=2"]
    overrides += [f"{split}_pattern=tfrecord:{folder}/rows.tfrecord" for split in ("train", "dev")]
    return [
        *("-m", f"pegasus.bin.{program}", "--params=aeslc_transformer"),
        *(f"--model_dir={model_dir}", "--param_overrides=" + ",".join(overrides)),
    ]


def pegasus_predictions(folder, step):
    text = (folder / f"predictions-{step}-.dev.txt").read_text()
    return [part.partition("\n")[2].strip() for part in text.split("-----:")[1:]]
