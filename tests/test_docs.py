"""The manual against the code."""

import re
import runpy
import shlex

import pytest

from seqsmith.pipeline.cli.arguments import Arguments
from seqsmith.pipeline.cli.commands.programs import split_words
from seqsmith.pipeline.cli.entry import COMMANDS, parse_flags
from seqsmith.pipeline.config.parsing import build_config, settings_of
from seqsmith.pipeline.config.sections import SECTIONS
from seqsmith.pipeline.jobs.precedence import Layer
from tests.support import ROOT, RUNTIMES

pytestmark = pytest.mark.every_tensorflow

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def test_the_settings_page_is_current():
    written = runpy.run_path(str(ROOT / "docs/write_settings.py"))["page"]()
    assert (ROOT / "docs/settings.md").read_text() == written, "run make docs"


def test_every_command_line_is_accepted():
    text = "".join(block for page in PAGES for block in blocks(page, "sh")).replace("\\\n", "")
    lines = [shlex.split(line, comments=True) for line in re.findall("^seqsmith (.*)", text, re.M)]
    assert len(lines) > 10
    for words in lines:
        name = next(name for name in COMMANDS if name.split() == words[: len(name.split())])
        rest = words[len(name.split()) :]
        if name == "run":
            rest, _ = split_words(rest)
        Arguments.of(COMMANDS[name], parse_flags(COMMANDS[name], rest))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        text = (page.parent / path if path else page).read_text().lower()
        headings = [re.sub(r"[^\w -]", "", h) for h in re.findall("^#+ (.*)", text, re.M)]
        assert not anchor or anchor in [heading.replace(" ", "-") for heading in headings]


def test_the_readme_lists_every_page():
    assert all(f"](docs/{page.name})" in PAGES[0].read_text() for page in PAGES[1:])


def test_the_equivalents_of_other_projects_flags_exist():
    rows = re.findall(r"^\| .*? \| (.*) \|$", (ROOT / "docs/moving.md").read_text(), re.M)
    ours = " ".join(re.findall("`(.*?)`", " ".join(rows)))
    flags = {flag for command in COMMANDS.values() for flag in command.flags}
    assert set(re.findall(r"--(\w+)", ours)) <= flags
    keys = re.findall(rf"\b(?:{'|'.join(SECTIONS)})\.\w+", ours)
    assert len(keys) > 10 and set(keys) <= settings_of(build_config({})).keys()


def test_the_sources_of_settings_are_listed_from_the_strongest():
    page = (ROOT / "docs/fine-tuning.md").read_text()
    section = page.partition("### Which value wins")[2].partition("\n## ")[0]
    assert re.findall(r"^\| `(.*?)` \|", section, re.M) == [x.value for x in reversed(Layer)]


def test_the_stated_tensorflow_versions_are_those_required():
    required = re.search(r"tensorflow>=([\d.]+),<2\.(\d+)", (ROOT / "setup.py").read_text())
    stated = f"TensorFlow {required[1]} to 2.{int(required[2]) - 1}"
    assert stated in (ROOT / "docs/install.md").read_text()


def test_the_python_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "example"}
    for block in blocks(ROOT / "docs/python.md", "python"):
        if "estimator" in RUNTIMES or "TPUEstimator" not in block:
            exec(block, names)
    assert (tmp_path / "runs/line/seqsmith.json").exists()
