"""The shell blocks, the rows of instance tables, and tuning files."""

import os
import re
import shutil

import pytest
from commands import check, require_whole_build
from manual import ROOT, Block, blocks
from shell import commands

from codegen.errors import GeneratorError
from codegen.operations import OPERATIONS
from codegen.tables import expand_tables
from tests.package.package_tools import BUILD, run


def compiles_a_client(block):
    return any(words[0] == "cc" for words in commands(block.code))


def check_block(block):
    run("bash", "-n", input=block.code)
    for words in commands(block.code):
        check(words)


@pytest.mark.parametrize("block", [b for b in blocks("sh") if not compiles_a_client(b)], ids=str)
def test_commands_pass_their_rules(block):
    check_block(block)


@pytest.mark.parametrize("block", [b for b in blocks("sh") if compiles_a_client(b)], ids=str)
def test_a_compile_line_gives_a_program(block, prefix, tmp_path):
    require_whole_build()
    shutil.copy(ROOT / "client_example/minimal.c", tmp_path / "engine.c")
    run("bash", "-ec", block.code, cwd=tmp_path, env={**os.environ, "HOME": str(prefix.parent)})
    assert "attention_e4m3" in run(tmp_path / "a.out")


@pytest.mark.parametrize("block", blocks("toml"), ids=str)
def test_rows_add_legal_instances(block, tmp_path):
    name = re.match(r"# instances/(\w+)\.toml\n", block.code)[1]
    operation = [operation for operation in OPERATIONS if operation.name == name]
    table = (ROOT / f"instances/{name}.toml").read_text()

    def count_legal(text):
        (tmp_path / f"{name}.toml").write_text(text)
        return sum(not instance.broken_rule for instance in expand_tables(operation, tmp_path))

    assert count_legal(f"{table}\n{block.code}") > count_legal(table)


@pytest.mark.parametrize("block", blocks("json"), ids=str)
def test_a_tuning_file_loads(block, tmp_path):
    require_whole_build()
    (tmp_path / "tuning.json").write_text(block.code)
    environment = {**os.environ, "QK_TUNING_FILE": str(tmp_path / "tuning.json")}
    assert run(BUILD / "bin/qk-profile", "norm", "--list", "--device", "cpu", env=environment)


@pytest.mark.parametrize(
    ("code", "fault"),
    [
        ("frobnicate", "no rule"),
        ("cmake --build build && frobnicate", "no rule"),
        ('pip install "$(frobnicate)"', "no rule"),
        ("cmake --install build --prefix <prefix>", "syntax error"),
        ("scripts/gone", "scripts/gone"),
        ("A=1 scripts/simulate \\\n  --al", "no option --al"),
        ("scripts/quickstart -DTYPES=fp8", "no option TYPES"),
        ("pip install . -C cmake.define.DTYPES=fp9", "fp9"),
        ("pip install -r tests/gone.txt", "tests/gone.txt"),
        ("cmake -B build -DINSTANCE_FILTER='cover;*_gone'", "no instance"),
        ("ninja -C build gone", "no target gone"),
        ("ctest -R gone", "no test matches"),
        ("python3 -m codegen --list --gone", "--gone"),
        ("build/client_example/attention --gone", "no option --gone"),
        ("build/bin/qk-tests --gtest_filter='Gone.*'", "no test is named"),
        ("qk-profile gemm --gone", "--gone"),
        ("qk-profile gemm --instance '*_gone_*'", "no instance"),
    ],
)
def test_a_rotten_command_fails(code, fault):
    with pytest.raises((AssertionError, GeneratorError), match=fault):
        check_block(Block("docs/new.md", 1, "sh", code))
