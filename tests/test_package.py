"""The layout: which way imports run, and what a wheel holds."""

import os
import re
import shutil
import subprocess
import sys
import zipfile

import pytest
import tensorflow as tf

from tests.support import ROOT

pytestmark = pytest.mark.every_tensorflow

MAY_IMPORT = {
    "data": set(),
    "optimizers": set(),
    "launch": set(),
    "model_fns": {"data", "optimizers"},
    "pipeline": {"data", "optimizers", "model_fns", "launch"},
}


@pytest.mark.parametrize("package", MAY_IMPORT)
def test_imports_run_one_way(package):
    source = "".join(path.read_text() for path in (ROOT / package).rglob("*.py"))
    imported = set(re.findall(r"(?:from|import) seqsmith(?:\.| import )(\w+)", source))
    assert imported - {package} <= MAY_IMPORT[package]
    assert package != "launch" or not re.search("(from|import) tensorflow", source)


def test_the_wheel_holds_every_module_and_the_template_and_trains_and_reports(
    tmp_path, tiny, pairs
):
    junk = shutil.ignore_patterns(".*", "build", "runs", "*.egg-info", "__pycache__")
    source = shutil.copytree(ROOT, tmp_path / "source", ignore=junk)
    subprocess.run([sys.executable, "-m", "build", "--wheel", "-o", tmp_path, source], check=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
        packed = {name for name in wheel.namelist() if ".dist-info/" not in name}
    modules = (path for package in MAY_IMPORT for path in (ROOT / package).rglob("*.py"))
    templates = [ROOT / "pipeline/report/page.html", ROOT / "launch/startup.sh"]
    assert packed == {f"seqsmith/{path.relative_to(ROOT)}" for path in [*modules, *templates]}

    settings = tiny | {"train.steps": 1, "model.dropout": 0}
    call = f"pipeline.train('run', {pairs!r}, settings={settings})"
    program = (
        f"from seqsmith import pipeline; print(pipeline.__file__, {call})\n"
        "from seqsmith.pipeline.report import page, run\n"
        "print(ascii(page.render_page(run.read_runs(['run']))))"
    )
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    output = subprocess.check_output(
        [sys.executable, "-c", program], cwd=tmp_path, env=environment, text=True
    )
    assert output.startswith(str(tmp_path / "site"))
    assert "'updates': 1" in output
    assert "<h1>Seqsmith report</h1>" in output


def files_that_match(pattern):
    paths = (path for package in MAY_IMPORT for path in (ROOT / package).rglob("*.py"))
    return {str(path.relative_to(ROOT)) for path in paths if re.search(pattern, path.read_text())}


def test_one_file_imports_tensorflows_private_modules():
    found = files_that_match(r"(from|import) tensorflow\.|_internal_ctx")
    assert found == {"data/tensorflow_internals.py"}


def test_only_the_tasks_ask_which_class_a_task_is():
    found = files_that_match(r"is(instance|subclass)\([^,]+, (\w+Task|Distillation|Rewarded)\b")
    assert {os.path.dirname(path) for path in found} == {"model_fns/tasks"}


def test_setup_caps_tensorflow_above_the_version_that_is_tested():
    cap = re.search(r'"tensorflow>=[\d.]+,<2\.(\d+)"', (ROOT / "setup.py").read_text())
    assert int(tf.__version__.split(".")[1]) < int(cap[1])
