"""What `seqsmith run` provides of `tf.contrib`, against values recorded from TensorFlow 1.15.5."""

import json
import pathlib
import re
import subprocess
import sys

import pytest
from google.protobuf import descriptor_pb2

from seqsmith.pipeline.programs.launcher import program_environment
from seqsmith.pipeline.programs.names import MOVED, REPLACEMENTS
from tests import support

pytestmark = pytest.mark.every_tensorflow

HERE = pathlib.Path(__file__).parent
RECORDED = json.loads((HERE / "contrib_recorded.json").read_text())

# One process does all that needs TensorFlow, since most of the time goes into starting it.
PROGRAM = """
import functools, json, runpy, sys
import tensorflow as tf
from seqsmith.pipeline.programs.names import MOVED

runpy.run_path(sys.argv[2], run_name="__main__")

def failure(path):
    try:
        functools.reduce(getattr, path.split("."), tf)
    except Exception as error:
        return repr(error)

paths = [*MOVED, "contrib.graph_editor.copy"]
print(json.dumps({path: failure(path) for path in paths if failure(path)}))
"""

# This needs only the finder. A package in the folder comes before any that is installed.
ADAFACTOR = """
import sys, types
from seqsmith.pipeline.programs import tensor2tensor_adafactor

sys.modules["seqsmith.optimizers"] = optimizers = types.ModuleType("optimizers")
optimizers.adafactor = types.SimpleNamespace(
    AdafactorOptimizer="ours", adafactor_decay_rate_adam=0, adafactor_decay_rate_pow=0
)
sys.path[:] = [sys.argv[1]]
tensor2tensor_adafactor.install()
from tensor2tensor.utils import adafactor
print(adafactor.AdafactorOptimizer, flush=True)
import tensor2tensor.layers
"""

OLD_GENERATED_FILE = """
from google.protobuf import descriptor as _descriptor
from google.protobuf import duration_pb2
_b = lambda text: text.encode("latin1")
DESCRIPTOR = _descriptor.FileDescriptor(name="old.proto", package="", serialized_pb={})
_LARGE = _descriptor.EnumValueDescriptor(name="LARGE", index=0, number=200)
"""


@pytest.fixture(scope="module")
def outcome(tmp_path_factory):
    """The result of each case, and the error of each name that could not be reached."""
    folder = tmp_path_factory.mktemp("contrib")
    (folder / "program.py").write_text(PROGRAM)
    words = [folder / "program.py", folder / "results.json", HERE / "contrib_cases.py"]
    command = [sys.executable, "-m", "seqsmith.pipeline", "run", *map(str, words)]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(words[1].read_text()), json.loads(done.stdout.splitlines()[-1])


def assert_close(found, expected, path):
    """Compares nested JSON. Only floats may differ, and only by rounding."""
    assert type(found) is type(expected), path
    if isinstance(expected, dict):
        assert found.keys() == expected.keys(), path
        for key in expected:
            assert_close(found[key], expected[key], f"{path}/{key}")
    elif isinstance(expected, list):
        assert len(found) == len(expected), path
        for index in range(len(expected)):
            assert_close(found[index], expected[index], f"{path}/{index}")
    elif isinstance(expected, float):
        assert found == pytest.approx(expected, rel=1e-5, abs=2e-6), path
    else:
        assert found == expected, path


@pytest.mark.parametrize("name", RECORDED)
def test_names_collections_and_numbers_are_those_of_tensorflow_1(outcome, name):
    result = outcome[0][name]
    assert "failure" not in result, result["failure"]
    assert_close(result, RECORDED[name], name)


def test_every_case_was_recorded(outcome):
    assert outcome[0].keys() == RECORDED.keys()


def test_every_listed_name_exists_and_an_empty_package_gives_advice(outcome):
    failures = dict(outcome[1])
    assert "Use tf.recompute_grad" in failures.pop("contrib.graph_editor.copy")
    assert failures == {}


@pytest.mark.parametrize(
    ("installed", "chosen", "message"),
    [
        (None, "ours", "provides only tensor2tensor.utils.adafactor"),
        ("import a_requirement", "ours", "fails to import: No module named 'a_requirement'"),
        ("AdafactorOptimizer = 'theirs'", "theirs", "No module named 'tensor2tensor.layers'\n"),
    ],
)
def test_adafactor_is_ours_unless_tensor2tensor_works(tmp_path, installed, chosen, message):
    if installed:
        (tmp_path / "tensor2tensor/utils").mkdir(parents=True)
        (tmp_path / "tensor2tensor/utils/adafactor.py").write_text(installed)
    command = [sys.executable, "-c", ADAFACTOR, str(tmp_path)]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.stdout.strip() == chosen, done.stderr
    assert message in done.stderr


@pytest.mark.parametrize("is_for_python_2", [False, True])
def test_an_old_generated_protocol_buffer_file_imports(tmp_path, is_for_python_2):
    schema = descriptor_pb2.FileDescriptorProto(
        name="old.proto", dependency=["google/protobuf/duration.proto"]
    )
    schema.enum_type.add(name="Kind").value.add(name="LARGE", number=200)
    schema.message_type.add(name="Wait").field.add(
        name="time", number=1, label="LABEL_OPTIONAL", type_name=".google.protobuf.Duration"
    )
    data = schema.SerializeToString()
    literal = f"_b({data.decode('latin-1')!a})" if is_for_python_2 else repr(data)
    (tmp_path / "old_pb2.py").write_text(OLD_GENERATED_FILE.format(literal))
    (tmp_path / "program.py").write_text(
        "import old_pb2; print(old_pb2.Wait(time={'seconds': 3}).time.seconds, old_pb2.LARGE)"
    )
    words = [str(tmp_path / "program.py")]
    environment = program_environment(words, tf2=False)
    done = subprocess.run([sys.executable, *words], env=environment, capture_output=True, text=True)
    assert done.stdout == "3 200\n", done.stderr


def documented(heading):
    """The rows of the table under a heading of the manual's page, as lists of cells."""
    page = (support.ROOT / "docs/programs-api.md").read_text()
    section = page.split(f"## {heading}\n")[1].split("\n## ")[0]
    return [line[2:-2].split(" | ") for line in section.splitlines() if line.startswith("| `")]


def test_the_manual_lists_the_provided_names():
    listed = {
        f"{package.strip('`')}.{name}"
        for package, names in documented("Provided")
        for name in re.findall(r"`(\w+)`", names)
    }
    assert listed == set(MOVED)


def test_the_manual_lists_the_replacements():
    listed = {name.strip("`"): advice for name, advice in documented("Not provided")}
    assert listed == REPLACEMENTS
