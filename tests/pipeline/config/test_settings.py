import json
import pathlib
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from seqsmith.data import InputError
from seqsmith.optimizers.config import DEFAULT_RATES, SCHEDULES
from seqsmith.pipeline.cli.arguments import Arguments
from seqsmith.pipeline.cli.entry import parse_flags
from seqsmith.pipeline.cli.flags import COMMANDS
from seqsmith.pipeline.config.parsing import (
    SETTING_TYPES,
    build_config,
    parse_assignments,
    parse_settings,
    read_settings_file,
)
from seqsmith.pipeline.config.sections import TASKS

pytestmark = pytest.mark.newest_tensorflow


def test_yaml_scalars_take_the_type_of_their_key(tmp_path):
    path = tmp_path / "run.yaml"
    text = (
        "optimizer:\n  learning_rate: 1e-3\n  freeze: [a, 'b{1,2}']\n  clip_norm: null\n"
        "train:\n  steps: 1e5\n  recompute: yes\ndata:\n  prefix: no\n  inputs_column: 007\neval:\n"
    )
    path.write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    assert read_settings_file(str(path)) == {
        "optimizer.learning_rate": 0.001,
        "optimizer.freeze": ("a", "b{1,2}"),
        "optimizer.clip_norm": None,
        "train.steps": 100_000,
        "train.recompute": True,
        "data.prefix": "no",
        "data.inputs_column": "007",
    }


def test_null_empties_a_setting_and_json_is_read_as_it_is_written(tmp_path):
    path = tmp_path / "run.yaml"
    path.write_text("data: {prefix: null}\noptimizer: {freeze: ~}\nheads: {labels: [null, a]}")
    assert [*read_settings_file(str(path)).values()] == ["", (), ("null", "a")]
    path.write_text(json.dumps({"data": {"prefix": "😀\t", "inputs_column": "null"}}, indent="\t"))
    assert [*read_settings_file(str(path)).values()] == ["😀\t", "null"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("train:\n  steps: 1\n  steps: 2\n", "steps is repeated"),
        ("- a\n", "must hold sections"),
        ("train:\n  steps:5\n", "train is a section"),
        ("train:\n  seed: 1\n  steps:\xa01\n", "no-break space"),
        pytest.param("\n" * 1_000_001, "over 1,000,000 characters", id="long"),
        ("train:\n\tsteps: 1\n", "not valid YAML"),
        ("train:\n  steps: !!python/object/apply:os.getpid []\n", "must be a whole number"),
    ],
)
def test_a_bad_config_file_says_why(tmp_path, text, message):
    (tmp_path / "run.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        read_settings_file(str(tmp_path / "run.yaml"))


def test_flags_override_the_file_and_set_overrides_flags(tmp_path):
    (tmp_path / "run.yaml").write_text("train: {epochs: 2, seed: 1, batch_size: 2}")
    words = ["--config", str(tmp_path / "run.yaml"), "--train_steps=9", "--seed", "2"]
    words += ["--set", "train.seed=3", "--set=optimizer.freeze=a", "--set", "optimizer.freeze=b"]
    command = COMMANDS["train"]
    config = build_config(Arguments.of(command, parse_flags(command, words)).settings)
    assert (config.train.steps, config.train.epochs, config.train.seed) == (9, None, 3)
    assert (config.train.batch_size, config.optimizer.freeze) == (2, ("a", "b"))


def test_every_flag_stands_for_a_real_setting():
    keys = {flag.key for command in COMMANDS.values() for flag in command.flags.values()}
    assert keys - {None} <= SETTING_TYPES.keys()


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("optimizer.learning_rat=1", "Did you mean 'optimizer.learning_rate'"),
        ("train.beam_size=1", "Did you mean 'decode.beam_size'"),
        ("train.steps", "section.key=value"),
        ("train.steps=1.5", "must be a whole number"),
        ("train.batch_size=0", "at least 1"),
        ("model.dropout=nan", "finite"),
        ("model.num_heads=7", "does not divide"),
        ("optimizer.name=lamb", "Unknown optimizer"),
        ("warm_start.preset=t5-smal", "Did you mean 't5-small'"),
    ],
)
def test_a_bad_setting_names_the_cause_and_the_fix(assignment, message):
    with pytest.raises(InputError, match=message):
        build_config(parse_assignments([assignment]))


@given(
    st.sampled_from(sorted(SETTING_TYPES)),
    st.text() | st.floats().map(str) | st.integers().map(str),
)
def test_any_value_is_taken_or_refused_and_never_crashes(key, value):
    try:
        assert key in parse_assignments([f"{key}={value}"])
        build_config(parse_assignments([f"{key}={value}"]))
    except InputError as error:
        assert str(error)


def test_the_help_lists_every_optimizer_schedule_and_task():
    flags = COMMANDS["train"].flags
    for flag, names in (("optimizer", DEFAULT_RATES), ("schedule", SCHEDULES), ("task", TASKS)):
        assert set(names) <= set(re.findall(r"\w+", flags[flag].help))


@pytest.mark.parametrize(
    ("key", "value", "wanted"),
    [
        ("train.seed", str(2**63 - 1), 2**63 - 1),
        ("train.steps", np.int64(3), 3),
        ("train.steps", 1e3, 1000),
        ("model.dropout", np.float32(0.5), 0.5),
        ("model.gated", "No", False),
        ("vocab.file", pathlib.PurePosixPath("a/b"), "a/b"),
        ("eval.rows", "~", None),
        ("optimizer.freeze", "a,b", ("a,b",)),
    ],
)
def test_a_value_takes_its_keys_type(key, value, wanted):
    (found,) = parse_settings({key: value}).values()
    assert (found, type(found)) == (wanted, type(wanted))


@pytest.mark.parametrize(
    ("key", "value"),
    [("data.prefix", "\ud83d"), ("data.prefix", 7), ("train.steps", "inf"), ("train.steps", True)],
)
def test_a_value_of_another_type_is_refused(key, value):
    with pytest.raises(InputError, match=f"{key} is .*, but must be"):
        parse_settings({key: value})
