"""What needs PyTorch: the Python blocks, and the shell blocks' Python programs."""

import argparse
import importlib.util
import inspect
import re
import runpy
import sys
from pathlib import Path

import pytest
import quantkernels as qk
import torch
from manual import PAGES, ROOT, Page, blocks
from shell import commands, python_program

# test_shell.py runs the generator.
CHECKED_ELSEWHERE = {"codegen", "pip", "pytest", "venv"}
PROGRAMS = sorted(
    {
        tuple(program)
        for block in blocks("sh")
        for words in commands(block.code)
        if (program := python_program(words)) and program[0] not in CHECKED_ELSEWHERE
    }
)


def run_blocks(page):
    namespace = {"__name__": "__main__"}
    for block in page.blocks("python"):
        # The blank lines make a traceback point into the page.
        code = "\n" * (block.line - 1) + block.code
        exec(compile(code, ROOT / page.name, "exec"), namespace)


@pytest.mark.parametrize("page", [page for page in PAGES if page.blocks("python")], ids=str)
def test_python_blocks_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    setup = Path(__file__).with_name("setup") / f"{Path(page.name).stem}.py"
    if setup.exists():
        runpy.run_path(str(setup))["prepare"](monkeypatch)
    run_blocks(page)


@pytest.mark.parametrize("name", [n for n in qk.__all__ if inspect.isfunction(getattr(qk, n))])
def test_the_table_of_functions_has_the_keywords(name):
    text = (ROOT / "docs/python.md").read_text(encoding="utf-8")
    keywords = re.search(rf"(?m)^\|[^|]*`{name}\(.*\|(.*)\|$", text)[1]
    listed = set(re.findall(r"`(\w+)`", re.sub(r"without `\w+`", "", keywords)))
    parameters = inspect.signature(getattr(qk, name)).parameters.values()
    actual = {each.name for each in parameters if each.kind is each.KEYWORD_ONLY}
    assert listed <= actual if "The same" in keywords else listed == actual


class Parsed(BaseException):
    """Stops a program once it has accepted its arguments."""


@pytest.fixture
def start(monkeypatch):
    """Runs a module or script until it has parsed its arguments, or imports one that takes none."""
    parse_args = argparse.ArgumentParser.parse_args

    def parse_and_stop(*arguments):
        parse_args(*arguments)
        raise Parsed

    def start_program(program, *arguments):
        is_script = program.endswith(".py")
        run = runpy.run_path if is_script else runpy.run_module
        if is_script:
            monkeypatch.syspath_prepend((ROOT / program).parent)
        if not arguments and "argparse" not in source_of(program).read_text():
            run(program, run_name="imported")
            return
        monkeypatch.setattr(sys, "argv", [program, *arguments])
        with pytest.raises(Parsed):
            run(program, run_name="__main__")

    monkeypatch.chdir(ROOT)
    monkeypatch.setattr(argparse.ArgumentParser, "parse_args", parse_and_stop)
    return start_program


def source_of(program):
    if program.endswith(".py"):
        return ROOT / program
    path = Path(importlib.util.find_spec(program).origin)
    return path.with_name("__main__.py") if path.name == "__init__.py" else path


@pytest.mark.parametrize("words", PROGRAMS, ids=" ".join)
def test_program_takes_its_arguments(words, start):
    start(*words)


def test_a_rotten_block_is_reported_at_its_line():
    text = "```python\nimport quantkernels as qk\n```\n\n```python\nqk.gone()\n```\n"
    with pytest.raises(AttributeError, match="gone") as failure:
        run_blocks(Page("docs/new.md", text))
    assert failure.traceback[-1].lineno + 1 == 6


def test_a_rotten_option_fails(start, capsys):
    with pytest.raises(SystemExit):
        start("benchmarks", "--gone")
    assert "--gone" in capsys.readouterr().err
