"""`seqsmith run --check`."""

import ast
import json

import pytest

from seqsmith.pipeline.programs.uses import find_uses
from tests.pipeline.programs import published
from tests.support import run, shared

pytestmark = pytest.mark.every_tensorflow

PROGRAM = """import tensorflow as tf
from tensorflow.contrib import lite, training
open(__file__ + ".ran", "w")
flags = tf.flags
flags.DEFINE_nothing(flags.FLAGS.anything)
lite.reported_above
training.HParams, tf.placeholder, tf.estimator.ModeKeys.NOTHING
from tensorflow.python.tools import freeze_graph
"""


@pytest.mark.parametrize(
    ("source", "paths"),
    [
        (
            "import tensorflow.compat.v1 as v1; v1.a.b(v1.c).d",
            "compat.v1 compat.v1.a.b compat.v1.c",
        ),
        ("import tensorflow.a; tensorflow.b", "a b"),
        ("from tensorflow.a import b as c, d; c.e", "a.b a.b.e a.d"),
        ("from tensorflow.a import *", "a"),
        ("from .tensorflow import a; import tensorflow_hub as hub; hub.b", ""),
        ("def f(): return later.b\nlater = tf.a", "a a.b"),
        ("def f(tf): tf.a\ndef g(): tf = {}; tf.b\n[tf.c for tf in ()]\ntf.d", "d"),
        ("try: import tensorflow.a\nexcept ImportError: tf = None\ntf.b", "b"),
        ("try: tf.a; tf.b\nexcept Exception: pass", "a b"),
        ("if hasattr(tf, 'a'): tf.a\nif tf.b: tf.c", "b c"),
        ("tf.a.b = 1; tf.a.b.c", "a"),
    ],
)
def test_uses_follow_aliases_scopes_and_guards(source, paths):
    uses = find_uses(ast.parse(f"import tensorflow as tf\n{source}"))
    assert sorted(use.path for use in uses) == paths.split()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("check")
    published.unpack(shared("reference/scripts").parent, folder)
    (folder / "bigbird/old.py").write_text('\nprint "Python 2"')
    (folder / "bigbird/program.py").write_text(PROGRAM)
    return folder


def check(*words):
    done = run("run", *words)
    assert done.returncode == 1
    python_2, *missing = map(json.loads, done.stdout.splitlines())
    assert python_2["file"].endswith("old.py") and python_2["line"] == 2
    assert "Python 3" in python_2["error"]
    assert all(row["file"].endswith("program.py") for row in missing)
    return {(row["line"], row["name"]): row["replacement"] for row in missing}


def test_only_what_is_missing_is_listed_and_nothing_runs(folder):
    found = check("--check", folder)
    assert list(found) == [
        (2, "tf.contrib.lite"),
        (5, "tf.flags.DEFINE_nothing"),
        (7, "tf.estimator.ModeKeys.NOTHING"),
    ]
    assert "tf.lite" in found[2, "tf.contrib.lite"]
    assert not list(folder.rglob("*.ran"))


def test_tensorflow_2_lacks_the_names_of_tensorflow_1(folder):
    found = check("--check", folder / "bigbird", "--tf2")
    assert [line for line, _ in found] == [2, 2, 4, 7, 7]
    assert "without --tf2" in found[7, "tf.placeholder"]
