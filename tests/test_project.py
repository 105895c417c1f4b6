"""The documentation's examples and links, and the coverage of the benchmarks."""

import doctest
import importlib
import inspect
import re
from pathlib import Path

import pytest

import tallygram as tg

ROOT = Path(__file__).parent.parent
PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("page", [p for p in PAGES if ">>>" in p.read_text("utf-8")], ids=str)
def test_examples_in_the_docs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = page.read_text("utf-8").replace("\n```", "\n\n```")
    example = doctest.DocTestParser().get_doctest(text, {}, page.name, str(page), 0)
    assert doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(example).failed == 0


@pytest.mark.parametrize(
    "path",
    [p for p in sorted((ROOT / "src").rglob("*.py")) if ">>> " in p.read_text("utf-8")],
    ids=lambda path: path.stem,
)
def test_examples_in_docstrings(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    name = ".".join(path.relative_to(ROOT / "src").with_suffix("").parts)
    results = doctest.testmod(importlib.import_module(name.removesuffix(".__init__")))
    assert (results.failed, results.attempted > 0) == (0, True)


def test_links_in_the_docs_name_existing_files():
    for page in PAGES:
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8")):
            assert (page.parent / target).exists(), (page, target)


def test_the_benchmark_has_every_command_and_call(cli):
    commands = re.findall(r"^    (\w+)\b", cli("--help").stdout, re.M)
    benchmarked_names = re.findall(
        r'"~?(\w+)', (ROOT / "benchmarks/every_command.py").read_text("utf-8")
    )
    assert len(commands) > 20
    assert set(commands) <= set(benchmarked_names)

    public = [getattr(tg, name) for name in tg.__all__]
    methods = [
        method
        for public_class in filter(inspect.isclass, public)
        for name, method in vars(public_class).items()
        if not name.startswith("_")
    ]
    calls = {call.__name__ for call in public + methods if inspect.isfunction(call)}
    benchmarked_names = re.findall(
        r"\.(\w+)\(", (ROOT / "benchmarks/every_call.py").read_text("utf-8")
    )
    assert {call for call in calls if not call.startswith("_")} <= set(benchmarked_names)


def test_every_public_name_resolves():
    assert all(getattr(tg, name).__name__ == name for name in tg.__all__)
