"""Turns encoded examples into `tf.data` batches, with core ops only."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import tensorflow as tf

from seqsmith.data.errors import InputError
from seqsmith.data.examples import Examples, encode_cached, log_summary
from seqsmith.data.features import EXAMPLE_INDEX, EXAMPLE_WEIGHT, Batch, RowEncoder, parse
from seqsmith.data.readers import Data
from seqsmith.data.streams import STREAM_START, Places, ordered_places, training_places
from seqsmith.data.tensorflow_internals import global_batch_size

InputFn = Callable[..., tf.data.Dataset]
_FOREVER = 2**62
# AutoGraph's rewriting of each function would take longer than building the whole pipeline.
_no_autograph = tf.autograph.experimental.do_not_convert


@dataclass(frozen=True)
class Feed:
    """How one input pipeline's batches relate to the global batch.

    The global batch is cut into `replicas` slices of consecutive rows. For each step, pipeline
    number `pipeline` of `pipelines` yields its slices in turn. `static` pads to the full length.
    """

    batch_size: int
    replicas: int = 1
    pipelines: int = 1
    pipeline: int = 0
    static: bool = False


def training_batches(
    examples: Examples, feed: Feed, *, seed: int, step: int, round_lengths: bool = False
) -> tf.data.Dataset:
    """Returns endless batches from `step` on. An epoch's order is a function of (seed, epoch).

    Batches run across the ends of epochs, so no row is dropped. Starting at a late step costs
    no more than reading one shard. `round_lengths` is `parse`'s. Dropout masks depend on the padded
    length, so it must not change within a run.
    """
    if examples.stream:
        places = functools.partial(training_places, rows=feed.batch_size, count=examples.count)
        return _stream_batches(examples, feed, tf.data.Dataset.range(step, _FOREVER), places)
    first_epoch, offset = divmod(step * feed.batch_size, examples.count)
    shards = len(examples.shard_sizes)

    def permutation(size: tf.Tensor | int, epoch: tf.Tensor, draw: tf.Tensor | int) -> tf.Tensor:
        key = tf.stack([tf.constant(seed, tf.int64), epoch * (shards + 1) + draw])
        return tf.argsort(
            tf.random.stateless_uniform([size], key, 0, 2**31 - 1, tf.int32), stable=True
        )

    @_no_autograph
    def shards_of(epoch: tf.Tensor) -> tf.data.Dataset:
        order = permutation(shards, epoch, shards)
        sizes = tf.gather(tf.constant(examples.shard_sizes, tf.int64), order)
        already_read = tf.cast(tf.equal(epoch, first_epoch), tf.int64) * offset
        skips = tf.maximum(already_read - tf.cumsum(sizes, exclusive=True), 0)
        plan = (tf.fill([shards], epoch), tf.cast(order, tf.int64), sizes, skips)
        is_left = _no_autograph(lambda epoch, shard, size, skip: skip < size)
        return tf.data.Dataset.from_tensor_slices(plan).filter(is_left)

    @_no_autograph
    def rows_of(
        epoch: tf.Tensor, shard: tf.Tensor, size: tf.Tensor, skip: tf.Tensor
    ) -> tf.data.Dataset:
        order = permutation(size, epoch, shard)[skip:]
        # Without the assertion, an empty shard would be read again in each of endless epochs.
        shard_rows = tf.data.TFRecordDataset(tf.gather(examples.paths, shard))
        whole = shard_rows.apply(tf.data.experimental.assert_cardinality(size)).batch(size)
        return whole.map(_no_autograph(lambda records: tf.gather(records, order))).unbatch()

    @_no_autograph
    def parsed(records: tf.Tensor) -> Batch:
        return parse(records, examples.features, static=feed.static, round_lengths=round_lengths)

    batches = (
        tf.data.Dataset.range(first_epoch, _FOREVER)
        .flat_map(shards_of)
        .flat_map(rows_of)
        .batch(feed.batch_size, drop_remainder=True)
        .map(parsed)
    )
    return _local_batches(batches, feed)


def ordered_batches(examples: Examples, feed: Feed) -> tf.data.Dataset:
    """Returns batches with every row once, in order. Rows of weight 0 fill the last batch."""
    if examples.stream:
        size, parts = feed.batch_size, examples.stream.parts
        places = functools.partial(ordered_places, rows=size, count=examples.count, parts=parts)
        return _stream_batches(examples, feed, tf.data.Dataset.range(examples.steps(size)), places)

    @_no_autograph
    def complete(number: tf.Tensor, records: tf.Tensor) -> Batch:
        rows, real = tf.range(feed.batch_size), tf.size(records)
        # Filler rows repeat a real row, so that they are valid input.
        records = tf.gather(records, tf.minimum(rows, real - 1))
        return {
            **parse(records, examples.features, static=feed.static),
            EXAMPLE_WEIGHT: tf.cast(rows < real, tf.float32),
            EXAMPLE_INDEX: tf.cast(number, tf.int32) * feed.batch_size + rows,
        }

    records = _all_records(examples).batch(feed.batch_size)
    return _local_batches(records.enumerate().map(complete), feed)


def _all_records(examples: Examples) -> tf.data.Dataset:
    """Returns the records in order. It fails, and does not just end, if a shard lacks some."""
    records = tf.data.TFRecordDataset(examples.paths)
    return records.apply(tf.data.experimental.assert_cardinality(examples.count))


def _stream_batches(
    examples: Examples, feed: Feed, steps: tf.data.Dataset, places: Callable[[tf.Tensor], Places]
) -> tf.data.Dataset:
    """Returns a stream's batches. Rows read all over the corpus, so it is held in memory."""

    def batch_at(records: tf.Tensor, step: tf.Tensor) -> Batch:
        blocks, starts, real = places(step)
        batch = parse(tf.gather(records, blocks), examples.features, static=True)
        return {**batch, STREAM_START: starts, EXAMPLE_WEIGHT: tf.cast(real, tf.float32)}

    @_no_autograph
    def batches(records: tf.Tensor) -> tf.data.Dataset:
        return steps.map(_no_autograph(lambda step: batch_at(records, step)))

    corpus = _all_records(examples).batch(examples.count)
    return _local_batches(corpus.flat_map(batches), replace(feed, static=True))


def _local_batches(batches: tf.data.Dataset, feed: Feed) -> tf.data.Dataset:
    """Returns this pipeline's parts of each global batch, all padded to the same length."""
    rows, local = feed.batch_size // feed.replicas, feed.replicas // feed.pipelines

    def part(batch: Batch, replica: tf.Tensor | int) -> Batch:
        return {
            name: tf.ensure_shape(
                x[replica * rows : (replica + 1) * rows],
                [rows if feed.static else None, *x.shape[1:]],
            )
            for name, x in batch.items()
        }

    @_no_autograph
    def parts(batch: Batch) -> tf.data.Dataset:
        replicas = tf.data.Dataset.range(feed.pipeline * local, (feed.pipeline + 1) * local)
        return replicas.map(_no_autograph(lambda replica: part(batch, replica)))

    # Nothing here is left to tune, and closing an iterator can wait out the tuning thread's sleep,
    # which grows to many seconds.
    options = tf.data.Options()
    options.autotune.enabled = False
    return batches.flat_map(parts).prefetch(2 * local).with_options(options)


@_no_autograph
def _without_filler(batch: Batch) -> Batch:
    real = tf.math.count_nonzero(batch[EXAMPLE_WEIGHT])
    return {name: x[:real] for name, x in batch.items()}


class EstimatorInput:
    """An Estimator `input_fn` over encoded examples."""

    def __init__(
        self,
        examples: Examples,
        mode: str,
        *,
        batch_size: int | None = None,
        seed: int = 0,
        round_lengths: bool = False,
    ) -> None:
        self._examples = examples
        self._mode = mode
        self._batch_size = batch_size
        self._seed = seed
        self._round_lengths = round_lengths

    def steps(self, batch_size: int) -> int:
        """Returns the number of batches in one pass, which `TPUEstimator.evaluate` needs."""
        return self._examples.steps(batch_size)

    def __call__(self, params: Mapping[str, Any], config: Any = None) -> tf.data.Dataset:
        feed = self._feed(params)
        if self._mode == "eval":
            return ordered_batches(self._examples, feed)
        if self._mode == "infer":
            # TPUEstimator pads a short batch itself, and keeps its own filler out of the results.
            has_real_rows = _no_autograph(lambda batch: batch[EXAMPLE_WEIGHT][0] > 0)
            return ordered_batches(self._examples, feed).filter(has_real_rows).map(_without_filler)
        latest = config and config.model_dir and tf.train.latest_checkpoint(config.model_dir)
        reader = latest and tf.compat.v1.train.NewCheckpointReader(latest)
        step = int(reader.get_tensor("global_step")) if reader else 0
        return training_batches(
            self._examples, feed, seed=self._seed, step=step, round_lengths=self._round_lengths
        )

    def _feed(self, params: Mapping[str, Any]) -> Feed:
        batch_size = params.get("batch_size", self._batch_size)
        if batch_size is None:
            raise InputError("No batch size: give one to make_input_fn or to the TPUEstimator.")
        if "context" not in params:
            return Feed(batch_size)
        # On a TPU, `batch_size` is what one call of the iterator must return.
        context = params["context"]
        _, pipeline, pipelines, replicas = context.current_input_fn_deployment()
        per_core = global_batch_size(context) // context.num_replicas
        parts = pipelines * (replicas if batch_size == per_core else 1)
        return Feed(batch_size * parts, parts, pipelines, pipeline, static=True)


def make_input_fn(
    task: RowEncoder,
    data: Data,
    mode: str,
    *,
    batch_size: int | None = None,
    seed: int = 0,
) -> EstimatorInput:
    """Encodes `data` now, and returns an `input_fn` for an Estimator or a TPUEstimator.

    Args:
        data: A path, as the commands take it, or a list of dicts.
        mode: "train" shuffles, repeats for ever and continues from the model directory's step.
            "eval" and "infer" (`tf.estimator.ModeKeys.PREDICT`) give every row once, in order;
            "eval" completes the last batch with rows whose `example_weight` is 0.
        batch_size: Used unless the Estimator passes `params["batch_size"]`.
    """
    if mode not in ("train", "eval", "infer"):
        raise InputError(f'mode must be "train", "eval" or "infer", not {mode!r}.')
    examples = encode_cached(task, data, training=mode == "train", targets=mode != "infer")
    log_summary(examples, data)
    return EstimatorInput(examples, mode, batch_size=batch_size, seed=seed)
