"""Time and memory of a BigBird encoder's forward pass, by input length. Run it on an idle machine.

python benchmarks/bigbird_lengths.py
"""

import multiprocessing
import os
import statistics
import time

os.environ |= {"TF_CPP_MIN_LOG_LEVEL": "3", "NO_GCE_CHECK": "true", "TF_ENABLE_ONEDNN_OPTS": "1"}

import tensorflow as tf

from seqsmith.model_fns.core.context import Context, PassOptions
from seqsmith.model_fns.core.weights import create_variables
from seqsmith.model_fns.networks.config import PRESETS, ModelConfig
from seqsmith.model_fns.networks.layout import transformer_weights
from seqsmith.model_fns.networks.transformer import Tokens, Transformer

SIZES = {"num_encoder_layers": 2, "num_decoder_layers": 1, "vocab_size": 1000}


def measure(attention: str, length: int) -> tuple[float, float]:
    """The median seconds of 7 passes, and the most MiB allocated beyond the weights."""
    # This makes TensorFlow's allocator keep statistics on a CPU.
    os.environ["TF_CPU_ALLOCATOR_USE_BFC"] = "true"
    config = ModelConfig(**PRESETS["bigbird-large"]["model"] | SIZES | {"attention": attention})
    variables = create_variables(transformer_weights(config), seed=0)

    @tf.function(autograph=False)
    def encode(ids: tf.Tensor) -> tf.Tensor:
        network = Transformer(Context(variables, PassOptions()), config, length)
        return network.encode(Tokens.padded(ids)).values

    ids, seconds = tf.random.uniform([1, length], 3, 1000, tf.int32), []
    encode(ids)
    tf.config.experimental.reset_memory_stats("CPU:0")
    before = tf.config.experimental.get_memory_info("CPU:0")["current"]
    for _ in range(7):
        start = time.perf_counter()
        encode(ids).numpy()
        seconds.append(time.perf_counter() - start)
    peak = tf.config.experimental.get_memory_info("CPU:0")["peak"]
    return statistics.median(seconds), (peak - before) / 2**20


if __name__ == "__main__":
    print("| Attention | 1,024 tokens | 4,096 tokens | Ratio of time, of memory |\n|-|-|-|-|")
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as fresh:
        for kind in ("block_sparse", "full"):
            short, long = (fresh.apply(measure, (kind, length)) for length in (1024, 4096))
            cells = [f"{seconds:.2f} s, {memory:.0f} MiB" for seconds, memory in (short, long)]
            ratios = f"{long[0] / short[0]:.1f}, {long[1] / short[1]:.1f}"
            print(f"| {kind} | {' | '.join(cells)} | {ratios} |")
