"""Columns that are copied into results, and faults that are found before the model runs."""

import datetime
import decimal

import numpy as np
import pytest

from seqsmith import pipeline
from seqsmith.data import InputError
from seqsmith.pipeline.inference.session import Session
from tests.support import POINTS, Line, write_jsonl

EAGER = {"runtime.name": "distribute", "runtime.eager": True}
ROWS = [{"id": f"p{number}", "x": row["x"]} for number, row in enumerate(POINTS[:3])]


@pytest.fixture(scope="module")
def line(tmp_path_factory):
    folder = tmp_path_factory.mktemp("line")
    pipeline.train(folder, POINTS, task=Line(), settings=EAGER | {"train.steps": 1})
    return folder


def kept(line, data, *columns, skip=False):
    session = Session.open(line, data, Line(), EAGER | {"files.skip_bad_rows": skip})
    return session, session.results(data, keep=columns)


def test_kept_columns_come_before_each_result(line):
    plain = list(pipeline.predict(line, ROWS, task=Line(), settings=EAGER))
    found = list(kept(line, ROWS, "id", "x")[1])
    assert found == [row | result for row, result in zip(ROWS, plain, strict=True)]
    assert list(found[0]) == ["id", "x", "y"]


def test_skipped_rows_keep_their_columns_if_they_can_be_read(line, tmp_path):
    path = tmp_path / "rows.jsonl"
    write_jsonl(path, [{"id": "short", "x": [1]}, ROWS[0], {"x": [1, 2]}])
    path.write_text(path.read_text() + '{"id": \n{"id": "last", "x": [1, 2]}\n{"id"\n')
    found = list(kept(line, str(path), "id", skip=True)[1])
    assert [result.get("id") for result in found] == ["short", "p0", None, None, "last", None]
    assert ["skipped" in result for result in found] == [True, False, True, True, False, True]


def test_kept_values_become_json(line):
    values = [
        b"caf\xc3\xa9",
        datetime.date(2020, 1, 2),
        decimal.Decimal("1.10"),
        np.arange(2),
        None,
    ]
    (result,) = kept(line, [{"x": [0, 0], "cell": {"of": values}}], "cell")[1]
    assert result["cell"] == {"of": ["café", "2020-01-02", "1.10", [0, 1], None]}


def test_a_missing_column_is_refused_before_the_weights_are_loaded(line):
    session, results = kept(line, [*ROWS, {"x": [0, 0]}], "id")
    with pytest.raises(InputError, match="row 4: no column 'id', which"):
        next(results)
    assert "engine" not in vars(session)


def test_a_column_named_like_a_result_is_refused_before_any_result(line):
    _, results = kept(line, [{"x": [], "y": 1}, *POINTS], "y", skip=True)
    with pytest.raises(InputError, match="'y', but the results have a key of that name"):
        next(results)


@pytest.mark.parametrize(
    "content, problem", [(None, "rows.jsonl"), ("", "no rows"), ('{"x": 1}\n{"x\n', "line 2")]
)
def test_a_fault_of_the_file_is_found_before_the_model_is_opened(tmp_path, content, problem):
    path = tmp_path / "rows.jsonl"
    if content is not None:
        path.write_text(content)
    with pytest.raises(InputError, match=problem):
        pipeline.evaluate(tmp_path / "no model", str(path))
