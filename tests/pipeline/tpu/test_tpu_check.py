import json
import pathlib
import sys

import pytest
import tensorflow as tf
from tensorflow.compiler.tf2xla.python import xla

from seqsmith.data import Feature, InputError
from seqsmith.launch.accelerators import parse_accelerator
from seqsmith.model_fns import Loss, Mean, Task, Weight
from seqsmith.pipeline.tpu import compiler
from seqsmith.pipeline.tpu.check import check_job
from tests.support import Line, run, unavailable

pytestmark = pytest.mark.every_tensorflow

V3, V5E = parse_accelerator("v3-8"), parse_accelerator("v5litepod-1")


def check(settings, task, accelerator):
    findings, problem = check_job(settings, task, accelerator)
    assert problem is None
    return findings


@pytest.fixture
def real_compiler(tmp_path, monkeypatch):
    """`make test` installs it beside the environment. Each test has its own kept answers."""
    installed = pathlib.Path(sys.prefix, "cache/tpu-compiler")
    if not (installed / "installed").exists():
        if pathlib.Path(sys.prefix, "libtpu-is-not-offered").exists():
            pytest.skip("the TPU compiler was NOT tested: the package index offers no libtpu")
        unavailable("the TPU compiler is not installed: `make test` does that on Linux x86-64")
    (tmp_path / "tpu-compiler").mkdir()
    for name in ("installed", "bin", "lib", "pyvenv.cfg"):
        (tmp_path / "tpu-compiler" / name).symlink_to(installed / name)
    monkeypatch.setenv("SEQSMITH_CACHE_DIR", str(tmp_path))


class ScalarMetric(Line):
    def measure(self, context, batch):
        return {**super().measure(context, batch), "mean_y": Mean(tf.reduce_mean(batch["y"]))}


class ScalarOutput(Line):
    def predict(self, context, batch):
        return {**super().predict(context, batch), "mean_x": tf.reduce_mean(batch["x"])}


class Masked(Line):
    def measure(self, context, batch):
        positive = tf.boolean_mask(batch["y"], batch["y"] > 0, name="positives")
        return {"l": Loss(self.predict(context, batch)["y"] * tf.reduce_sum(positive))}


class Counted(Line):
    def predict(self, context, batch):
        ones = tf.random.stateless_normal([tf.cast(batch["x"][0, 0], tf.int32)], [0, 0])
        return {"y": super().predict(context, batch)["y"] + tf.reduce_sum(ones)}


class CallsPython(Line):
    def measure(self, context, batch):
        y = tf.py_function(lambda y: y, [batch["y"]], tf.float32, name="clean_up")
        return super().measure(context, batch | {"y": tf.ensure_shape(y, batch["y"].shape)})


class Strings(Line):
    def predict(self, context, batch):
        digits = tf.cast(tf.strings.length(tf.strings.as_string(batch["x"][:, 0])), tf.float32)
        return {"y": super().predict(context, batch)["y"] + digits}


@pytest.mark.parametrize(
    ("task", "message"),
    [
        (ScalarMetric, r"'mean_y' has the shape \(\), but needs a batch axis"),
        (ScalarOutput, r"'mean_x' has the shape \(\): no batch axis"),
        (Masked, r"shape of the op 'positives/.*test_tpu_check.py:\d+\) depends on the data"),
        (Counted, r"shape of the op 'stateless_random_normal.* depends on the data"),
        (CallsPython, r"'clean_up' \(EagerPyFunc, made at .*test_tpu_check.py:\d+\) calls Python"),
        (Strings, r"no kernel for the op '\w+' \((AsString|StringLength)"),
    ],
)
def test_planted_faults_are_named(task, message):
    with pytest.raises(InputError, match=message):
        check({}, task(), V3)


def test_without_the_compiler_it_says_what_is_left(tmp_path):
    findings = check({"train.model_dir": str(tmp_path / "run")}, Line(), V3)
    assert findings["fits"] is None
    assert list(findings["steps"]) == ["train", "eval", "predict"]
    unchecked = " ".join(findings["not_checked"])
    assert all(word in unchecked for word in ("--install_compiler", "all-reduce", "--train_data"))
    assert not (tmp_path / "run").exists()


def test_what_cannot_work_is_refused(tmp_path, tiny):
    with pytest.raises(InputError, match="multiple of 8"):
        check({"train.batch_size": 12}, Line(), V3)
    with pytest.raises(InputError, match="Leave out --num_shards"):
        check({"runtime.num_shards": 4}, Line(), V3)
    (tmp_path / "bad.tsv").write_text("inputs\ttargets\n" + "a\tb\n" * 35 + "c\n")
    with pytest.raises(InputError, match=r"bad\.tsv, line 37"):
        check(tiny | {"train.data": str(tmp_path / "bad.tsv")}, None, V3)


def test_the_real_compiler_takes_training_evaluation_and_decoding(real_compiler, tiny):
    settings = tiny | {"decode.beam_size": 2, "train.precision": "bfloat16"}
    findings = check(settings, None, parse_accelerator("v6e-4"))
    assert (findings["fits"], findings["runtime"]) == (True, "distribute")
    for mode in ("train", "eval", "predict"):
        step = findings["steps"][mode]
        assert 10**4 < step["bytes_needed"] < 10**9
        assert step["bytes_available"] == pytest.approx(32 * 2**30, rel=0.05)


class Wide(Task):
    """In training, each row needs a float32 array of 1 GiB that cannot be fused away."""

    def features(self):
        return {"x": Feature("float32", (2**14,))}

    def weights(self):
        return {"scale": Weight((), mean=1.0)}

    def measure(self, context, batch):
        x = batch["x"]
        if context.training:
            (outer,) = xla.optimization_barrier(x[:, :, None] * x[:, None, :])
            x = outer[:, 0]
        return {"loss": Loss(tf.reduce_mean(x, 1) * context.weight("scale"))}


def test_a_step_that_does_not_fit_gets_the_largest_micro_batch_that_does(real_compiler):
    flags = ["--accelerator_type", "v5litepod-1", "--task", f"{__name__}:Wide", "--batch_size", 40]
    done = run("tpu", "check", *flags)
    assert done.returncode == 2, done.stderr
    findings = json.loads(done.stdout)
    step = findings["steps"]["train"]
    assert step["bytes_needed"] >= 40 * 2**30 > 16 * 2**30 > step["bytes_available"] > 15 * 2**30
    assert (findings["fits"], findings["micro_batch_size"]) == (False, 15)
    assert "--micro_batch_size 15, and the update stays the same. With 14 " in done.stderr
    assert check({"train.batch_size": 40, "train.micro_batch_size": 15}, Wide(), V5E)["fits"]


@pytest.mark.parametrize("limit", [0, 1, 37, 500, 1023])
@pytest.mark.parametrize("curve", [lambda n: 900 + 10 * n, lambda n: n**3, lambda n: 10**6 + n])
def test_the_search_finds_the_boundary_in_few_compiles(limit, curve):
    tried = []

    def memory_at(size):
        tried.append(size)
        return compiler.Memory(size <= limit, curve(size), curve(limit))

    assert compiler.largest_that_fits(memory_at, 1024, memory_at(1024)) == limit
    assert len(tried) <= 15
