"""Prints where a step's time goes, or what it takes with every graph optimiser on.

python profile_tensorflow.py shares|grappler train|predict TASK MODEL FILE [KEY=VALUE ...]
"""

import collections
import json
import os
import re
import statistics
import sys
import time

os.environ["TF_ENABLE_ONEDNN_OPTS"] = "1"

import tensorflow as tf

from seqsmith.data.batches import Feed, training_batches
from seqsmith.data.examples import encode_cached
from seqsmith.model_fns.core.weights import create_variables
from seqsmith.model_fns.step.shards import Shard
from seqsmith.model_fns.step.steps import Trainer, predict_batch
from seqsmith.pipeline.config.parsing import parse_assignments
from seqsmith.pipeline.jobs.build import new_job
from seqsmith.pipeline.jobs.job import Job
from seqsmith.pipeline.runtimes.grappler import session_config
from seqsmith.pipeline.training.prepare import finalize_settings

v1 = tf.compat.v1
_STEPS, _UNSTEADY_STEPS = 4, 1


def build(mode: str, job: Job, path: str) -> object:
    """What to fetch for one step, in the default graph."""
    train, plan = job.config.train, job.plan_warm_start()
    examples = encode_cached(job.task, path, training=True, packed=train.pack)
    batches = training_batches(examples, Feed(train.batch_size), seed=0, step=0)
    batch = v1.data.make_one_shot_iterator(batches).get_next()
    variables = create_variables(job.task.weights(), seed=0)
    names = plan.assignment_map
    v1.train.init_from_checkpoint(plan.checkpoint, {old: variables[names[old]] for old in names})
    if mode == "predict":
        return predict_batch(job.task, variables, batch, job.recipe(), score=False)
    trainer = Trainer(job.task, variables, v1.train.get_or_create_global_step(), job.recipe())
    return trainer.train(batch, Shard.of_strategy()).update


def part_of(node: v1.NodeDef) -> str:
    is_product = "MatMul" in node.timeline_label.partition("(")[0].partition(" = ")[2]
    if re.search("adafactor|adam", node.node_name, re.IGNORECASE):
        return "the optimizer"
    place = " for each new token" if "while" in node.node_name else ""
    return ("products" if is_product else "other ops") + place


def shares(step: object, job: Job) -> dict[str, float]:
    config = session_config(job.config.runtime)
    # One op at a time, so that their times add up.
    config.inter_op_parallelism_threads, config.use_per_session_threads = 1, True
    session = v1.Session(config=config)
    session.run(v1.global_variables_initializer())
    for _ in range(_UNSTEADY_STEPS):
        session.run(step)
    spent = collections.Counter()
    for _ in range(_STEPS - _UNSTEADY_STEPS):
        trace = v1.RunMetadata()
        session.run(step, options=v1.RunOptions(trace_level=1), run_metadata=trace)
        for node in trace.step_stats.dev_stats[0].node_stats:
            spent[part_of(node)] += node.all_end_rel_micros
    return {part: micros / spent.total() for part, micros in spent.most_common()}


def grappler(step: object, job: Job) -> dict[str, float]:
    """Compares a session with TensorFlow's default graph optimisers to one with our settings."""
    configs = (session_config(job.config.runtime), v1.ConfigProto())
    sessions = [v1.Session(config=config) for config in configs]
    start = v1.global_variables_initializer()
    for session in sessions:
        session.run(start)
    seconds = [[], []]
    for _ in range(_STEPS):
        for session, times in zip(sessions, seconds, strict=True):
            begin = time.perf_counter()
            session.run(step)
            times.append(time.perf_counter() - begin)
    ratios = [optimised / plain for plain, optimised in zip(*seconds, strict=True)]
    return {
        "first_step_delay": seconds[1][0] - seconds[0][0],
        "later_step_ratio": statistics.median(ratios[_UNSTEADY_STEPS:]),
    }


def main(measure: str, mode: str, task: str, model: str, path: str, *assignments: str) -> None:
    given = {"warm_start.checkpoint": model, **parse_assignments(assignments)}
    job = finalize_settings(new_job(given, task, path), 1)
    with tf.Graph().as_default():
        step = build(mode, job, path)
        print(json.dumps({"shares": shares, "grappler": grappler}[measure](step, job)))


if __name__ == "__main__":
    main(*sys.argv[1:])
