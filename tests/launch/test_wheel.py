"""What the TPU's wheel requires and carries, whatever metadata is installed here."""

import email
import importlib.metadata
import importlib.util
import io
import re
import runpy
import subprocess
import sys
import types
import zipfile

import pytest

from seqsmith.launch.wheel import build_wheel
from tests.launch.cloud.harness import MODEL_DIR, cloud_fixture  # noqa: F401
from tests.support import ROOT


@pytest.fixture
def declared(tmp_path, monkeypatch):
    """Makes the installed metadata that of today's setup.py, and returns its requirements."""
    # setup.py is run against a stand-in, since not every environment has setuptools.
    given = {}
    setuptools = types.SimpleNamespace(setup=given.update, find_packages=lambda include: [])
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "setuptools", setuptools)
        runpy.run_path(str(ROOT / "setup.py"))
    requirements = list(given["install_requires"])
    for extra, needs in given["extras_require"].items():
        for need in needs:
            requirements.append(f'{need}{" and" if ";" in need else ";"} extra == "{extra}"')
    headers = ["Name: seqsmith", "Version: 1.0", f"Requires-Python: {given['python_requires']}"]
    headers += [f"Requires-Dist: {requirement}" for requirement in requirements]
    (tmp_path / "METADATA").write_text("\n".join(headers))
    distribution = importlib.metadata.PathDistribution(tmp_path)
    monkeypatch.setattr(importlib.metadata, "distribution", lambda name: distribution)
    return set(given["install_requires"])


def open_wheel(**options):
    return zipfile.ZipFile(io.BytesIO(build_wheel(**options)[1]))


def project_names(requirements):
    return {re.match(r"[\w-]+", requirement)[0] for requirement in requirements}


@pytest.mark.parametrize("extras", [[], ["estimator"]])
@pytest.mark.parametrize("tfds", [False, True])
def test_tensorflow_and_the_libraries_of_reports_are_left_out(declared, tfds, extras):
    with open_wheel(tfds=tfds, extras=extras) as wheel:
        metadata = email.message_from_bytes(wheel.read("seqsmith-1.0.dist-info/METADATA"))
    required = set(metadata.get_all("Requires-Dist"))
    left_out = {"tensorflow", "jinja2", "matplotlib"}
    if not tfds:
        left_out |= {"tensorflow-datasets", "tensorflow-metadata", "importlib_resources"}
    assert project_names(declared - required) == left_out
    for_estimator = {
        "pyarrow<23; python_version < '3.12'",
        "tensorflow-estimator==2.15.*; python_version >= '3.12'",
        "tf-keras; python_version >= '3.12'",
    }
    assert required - declared == (for_estimator if extras else set())


def test_a_template_is_carried_but_no_hidden_or_compiled_file(tmp_path, monkeypatch):
    files = ["__init__.py", "report/page.html", "report/.page.html.swp", "__pycache__/a.pyc"]
    for name in files:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(name)
    spec = importlib.util.spec_from_file_location("seqsmith.pipeline", tmp_path / "__init__.py")
    monkeypatch.setitem(sys.modules, spec.name, importlib.util.module_from_spec(spec))
    with open_wheel(tfds=False) as wheel:
        carried = [name for name in wheel.namelist() if name.startswith("seqsmith/pipeline/")]
        assert carried == [f"seqsmith/pipeline/{name}" for name in files[:2]]
        assert wheel.read("seqsmith/pipeline/report/page.html") == b"report/page.html"


def test_an_installed_copy_makes_the_same_wheel_without_a_checkout(tmp_path):
    name, content = build_wheel(tfds=True)
    (tmp_path / name).write_bytes(content)
    with zipfile.ZipFile(tmp_path / name) as wheel:
        wheel.extractall(tmp_path / "site")
        names = set(wheel.namelist())
    assert "seqsmith/pipeline/cli/commands/tpu_launch.py" in names
    assert "seqsmith/model_fns/networks/layers.py" in names
    program = (
        "import sys; sys.path.insert(0, 'site'); from seqsmith.launch.wheel import build_wheel; "
        "sys.stdout.buffer.write(build_wheel(tfds=True)[1])"
    )
    again = subprocess.check_output([sys.executable, "-I", "-S", "-c", program], cwd=tmp_path)
    assert again == content


@pytest.mark.parametrize(
    ("tfds", "estimator", "wanted"),
    [
        (False, True, []),
        (True, False, ["tensorflow-datasets", "tensorflow-metadata<1.18"]),
        (True, True, ["tensorflow-datasets", "tensorflow-metadata<1.18"]),
    ],
)
def test_the_wheel_never_asks_for_another_tensorflow(tmp_path, tfds, estimator, wanted):
    name, content = build_wheel(tfds=tfds, extras=["estimator"] * estimator)
    (tmp_path / name).write_bytes(content)
    with zipfile.ZipFile(tmp_path / name) as wheel:
        text = wheel.read(next(n for n in wheel.namelist() if n.endswith("METADATA"))).decode()
    required = [line.split()[1].split("=")[0] for line in text.splitlines() if "-Dist" in line]
    found = [name for name in required if name.startswith("tensorflow")]
    assert [name for name in found if name != "tensorflow-estimator"] == wanted
    assert "safetensors" in required
    assert "pytest" not in required


@pytest.mark.parametrize(
    ("data", "needed"),
    [("gs://bucket/a.XLSX", True), ("xlsx:gs://bucket/a", True), ("gs://bucket/a.csv", False)],
)
def test_the_tpu_installs_what_reads_its_data(cloud, data, needed):
    assert cloud.submit("--eval_data", data)[0] == 0
    (path,) = cloud.path(MODEL_DIR).rglob("*.whl")
    with zipfile.ZipFile(path) as wheel:
        text = wheel.read(next(n for n in wheel.namelist() if n.endswith("METADATA"))).decode()
    assert ("Requires-Dist: openpyxl\n" in text) == needed
