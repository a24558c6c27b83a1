"""Classifies with ONNX Runtime and what export_classifier.py wrote, in batches sorted by length."""

import concurrent.futures
import json
import os
import pathlib

import numpy as np
import onnxruntime
import tokenizers
from serving import batches_by_length, make_parser, serve


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--converted", required=True, help="The exported model's folder.")
    parser.add_argument("--in_flight", type=int, default=1, help="Batches that share the cores.")
    options = parser.parse_args()

    labels = json.loads(pathlib.Path(options.model, "config.json").read_text())["id2label"]
    tokenizer = tokenizers.Tokenizer.from_file(f"{options.converted}/tokenizer.json")
    tokenizer.enable_truncation(options.max_input_len)
    tokenizer.no_padding()
    session_options = onnxruntime.SessionOptions()
    session_options.intra_op_num_threads = len(os.sched_getaffinity(0)) // options.in_flight
    session = onnxruntime.InferenceSession(f"{options.converted}/model.onnx", session_options)
    threads = concurrent.futures.ThreadPoolExecutor(options.in_flight)

    def predict_batch(rows: list[list[int]]) -> list[str]:
        ids = np.zeros([len(rows), max(map(len, rows))], np.int64)
        for padded, row in zip(ids, rows, strict=True):
            padded[: len(row)] = row
        mask = (ids != 0).astype(np.int64)
        [logits] = session.run(None, {"input_ids": ids, "attention_mask": mask})
        return [labels[str(index)] for index in logits.argmax(-1)]

    def predict(texts: list[str]) -> list[str]:
        rows = [row.ids for row in tokenizer.encode_batch(texts)]
        batches = batches_by_length(rows, options.batch_size)
        outputs = threads.map(predict_batch, [[rows[i] for i in indices] for indices in batches])
        results = {}
        for indices, predictions in zip(batches, outputs, strict=True):
            results.update(zip(indices, predictions, strict=True))
        return [results[index] for index in range(len(rows))]

    serve(predict, options.data)


if __name__ == "__main__":
    main()
