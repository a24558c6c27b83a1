"""Measurements that need TensorFlow in their own process. Each prints one line of JSON.

python probes.py peak PRECISION... | prepare MODEL FILE
"""

import json
import os
import sys
import tempfile
import time
import timeit

os.environ["TF_ENABLE_ONEDNN_OPTS"] = "1"

import tensorflow as tf

from seqsmith.data import make_input_fn
from seqsmith.pipeline import load_task


def peak(*precisions: str) -> dict[str, float]:
    """Floating-point operations in a second, in the fastest of 20 products of 2048-squares."""
    results = {}
    for precision in precisions:
        x = tf.cast(tf.random.normal([2048, 2048]), precision)
        seconds = min(timeit.repeat(lambda x=x: x @ x, number=1, repeat=20))
        results[precision] = 2 * 2048**3 / seconds
    return results


def prepare(model: str, path: str) -> dict[str, float]:
    """Reads, tokenises and shards a training file into an empty cache."""
    task, _ = load_task(model)
    with tempfile.TemporaryDirectory() as os.environ["SEQSMITH_CACHE_DIR"]:
        start = time.perf_counter()
        make_input_fn(task, path, "train")
        return {"seconds": time.perf_counter() - start}


if __name__ == "__main__":
    print(json.dumps({"peak": peak, "prepare": prepare}[sys.argv[1]](*sys.argv[2:])))
