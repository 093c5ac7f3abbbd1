"""What is written by hand agrees with the operations' argument tables."""

import ast
import json
import re
from dataclasses import replace
from pathlib import Path

import pytest

from codegen.arguments import Signature
from codegen.dtypes import FLAGS, FORMATS
from codegen.errors import GeneratorError
from codegen.operations import OPERATIONS
from codegen.operations.gemm import GEMM
from codegen.render_operations import c_fields, c_values, spell

ROOT = Path(__file__).parents[2]
# The members of 0.1.0's C++ structs, as "Type name", in order.
RELEASED = json.loads(Path(__file__).with_name("released_arguments.json").read_text())
# Later arguments that need no flag, since `profile_options` describes them or only the device can.
WITHOUT_A_FLAG = {
    "chunk_size",
    "dropout",
    "smoothing",
    "channel_factors",
    "q_lengths",
    "left_padding",
    "scale_rounding",
    "tensor_scale_given",
    "k_offsets",
}

every_operation = pytest.mark.parametrize("operation", OPERATIONS, ids=lambda each: each.name)


def code_in(*patterns):
    text = "".join(path.read_text() for pattern in patterns for path in sorted(ROOT.glob(pattern)))
    return re.sub(r"/\*.*?\*/|//[^\n]*", "", text, flags=re.S)


def c_constants():
    pairs = re.findall(r"(QK_\w+) = (\d+)", code_in("include/quantkernels/*.h"))
    return {name: int(value) for name, value in pairs}


def test_the_format_table_has_every_c_type():
    in_c = {name for name in c_constants() if name.startswith("QK_DTYPE_")} - {"QK_DTYPE_NONE"}
    assert {f"QK_DTYPE_{dtype.name.upper()}" for dtype in FORMATS} == in_c
    assert {dtype.flag for dtype in FORMATS} - {""} == set(FLAGS)


def test_every_c_operation_has_a_table():
    in_c = re.findall(r"struct qk_(\w+)_args", code_in("include/quantkernels/*.h"))
    assert sorted(in_c) == sorted(operation.name for operation in OPERATIONS)


def test_a_field_that_the_table_or_the_header_lacks_is_named():
    *kept, last = GEMM.signature.arguments
    longer = [*kept, last, replace(last, name="new")]
    for arguments, name in ((kept, last.name), (longer, "new")):
        with pytest.raises(GeneratorError, match=f"^{name} must be both in gemm.h"):
            c_values(replace(GEMM, signature=Signature(tuple(arguments))))


def test_enumerators_count_as_the_c_constants_do():
    enums = [each.kind.enum for one in OPERATIONS for each in one.signature.arguments]
    for enum in filter(None, enums):
        prefix = re.match(r"QK_[A-Z]+_", next(iter(enum.constants.values())))[0]
        in_c = {name: value for name, value in c_constants().items() if name.startswith(prefix)}
        assert {name: index for index, name in enumerate(enum.constants.values())} == in_c


@every_operation
def test_validation_reads_every_c_field(operation):
    (source,) = (
        path
        for path in ROOT.glob("library/api/*/*.cpp")
        if re.search(rf"QK_DEFINE_ENTRY_POINTS\w*\({operation.name},", path.read_text())
    )
    code = code_in(f"{source.parent.relative_to(ROOT)}/*.?pp")
    assert set(c_fields(operation)) - set(re.findall(r"\bargs\.(\w+)", code)) == set()


@every_operation
def test_released_members_keep_their_types_and_order(operation):
    members = [spell(each.kind.member, each) for each in operation.signature.arguments]
    released = RELEASED.get(operation.name, [])
    assert [member.removesuffix("{}") for member in members[: len(released)]] == released


@every_operation
def test_later_arguments_are_in_the_tuning_key_and_the_profiler(operation):
    arguments = operation.signature.arguments
    later = arguments[len(RELEASED.get(operation.name, arguments)) :]
    assert {each.name for each in later if not each.flag} <= WITHOUT_A_FLAG
    profiler = code_in("profiler/*.?pp")
    assert [each.flag for each in arguments if each.flag and f'"{each.flag}"' not in profiler] == []


def python_functions():
    for path in sorted(ROOT.glob("python/quantkernels/_ops/*.py")):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.FunctionDef):
                yield node


def test_python_ignores_no_parameter():
    exported = (ROOT / "python/quantkernels/__init__.py").read_text()
    for function in python_functions():
        if f'"{function.name}"' not in exported or function.decorator_list:
            continue
        names = [node for node in ast.walk(function) if isinstance(node, ast.Name)]
        read = {name.id for name in names if isinstance(name.ctx, ast.Load)}
        declared = {each.arg for each in (*function.args.args, *function.args.kwonlyargs)}
        assert declared - read == set(), function.name


@every_operation
def test_python_passes_every_argument_in_its_place(operation):
    """A call names them all, or else gives them by position, which is faster."""
    names = [each.python or each.name for each in operation.signature.arguments]
    names = ["call", *names, *["in_place"] * bool(operation.signature.in_place)]
    calls = [
        node
        for function in python_functions()
        for node in ast.walk(function)
        if isinstance(node, ast.Call) and ast.unparse(node.func) == f"_operators.{operation.name}"
    ]
    assert calls
    for call in calls:
        given = [ast.unparse(value) for value in call.args]
        placed = zip(given, names[:1] if call.keywords else names, strict=True)
        assert [text for text, name in placed if text != name and text in names] == []
