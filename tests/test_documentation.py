"""The examples in the README, the manual and the docstrings all run."""

import doctest
import importlib
import re
import shlex
import shutil
import typing
from pathlib import Path

import pytest

import langevin_ppl
from langevin_ppl.cli import main
from langevin_ppl.diagnostics.problem import Code
from langevin_ppl.regression.formula import group_design
from langevin_ppl.regression.model.families import FAMILIES
from langevin_ppl.regression.multilevel.checks import MOST_EFFECTS

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
INDEXES = [
    ROOT / "CHANGELOG.md",
    *(ROOT / x / "README.md" for x in ("models", "diagnostics", "benchmarks")),
]
PACKAGE = Path(langevin_ppl.__file__).parent
WITH_EXAMPLES = sorted(path for path in PACKAGE.rglob("*.py") if ">>> " in path.read_text("utf-8"))


def blocks(page):
    return re.findall(r"^```(python|sh)\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)


def run_commands(code, monkeypatch):
    for line in code.replace("\\\n", " ").splitlines():
        if command := re.search(r"(?:^|\.venv/bin/)(langevin-ppl .*)", line):
            monkeypatch.setattr("sys.argv", shlex.split(command[1], comments=True))
            try:
                main()
            except SystemExit as stop:
                assert not stop.code, line


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda p: p.name)
@pytest.mark.slow
def test_page_examples(page, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "models", tmp_path / "models")
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    for language, code in blocks(page):
        if language == "python":
            exec(compile(code, str(page), "exec"), namespace)
        else:
            run_commands(code, monkeypatch)


@pytest.mark.parametrize("path", WITH_EXAMPLES, ids=lambda path: str(path.relative_to(PACKAGE)))
def test_docstring_examples(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    name = ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts)
    results = doctest.testmod(importlib.import_module(name.removesuffix(".__init__")))
    assert results.attempted
    assert not results.failed


@pytest.mark.parametrize("page", PAGES + INDEXES, ids=lambda path: str(path.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


def test_the_architecture_page_names_real_files():
    paths = re.findall(
        r"`(\w+/[\w/]+\.py)`", (ROOT / "docs" / "architecture.md").read_text("utf-8")
    )
    assert len(paths) > 20
    assert not [
        path for path in paths if not (PACKAGE / path).exists() and not (ROOT / path).exists()
    ]


def test_every_code_of_a_problem_is_documented():
    page = (ROOT / "docs" / "diagnostics.md").read_text("utf-8")
    assert not [code for code in typing.get_args(Code) if f"`{code}`" not in page]


def test_every_family_is_documented():
    page = (ROOT / "docs" / "regression.md").read_text("utf-8")
    assert not [name for name in FAMILIES if f"`{name}`" not in page]


def test_the_limits_of_group_terms_are_the_real_ones():
    page = (ROOT / "docs" / "limits.md").read_text("utf-8")
    varying, correlated = group_design.MOST_VARYING_COLUMNS, group_design.MOST_CORRELATED_COLUMNS
    assert f"| Groupings in a formula | {group_design.MOST_GROUPINGS} |" in page
    assert f"| {varying}, and {correlated} in one correlated term |" in page
    assert f"varying columns | {MOST_EFFECTS:,} |" in page
