"""Bad input to the attention example ends with its cause, and no table."""

import math
import random
import struct

import pytest
from package_tools import SAMPLE, attempt, lay_out, safetensors

SHAPE = [1, 3, 2, 4]


def with_shapes(dtype="F32", metadata=(), **shapes):
    shapes = {"q": SHAPE, "k": SHAPE, "v": SHAPE} | shapes
    tensors = {name: (shape, [1] * math.prod(shape)) for name, shape in shapes.items() if shape}
    return safetensors(*lay_out(tensors, dtype, **dict(metadata)))


def with_k(values=(1,) * 24, **fields):
    header, data = lay_out({"q": (SHAPE, [1] * 24), "k": (SHAPE, values), "v": (SHAPE, [1] * 24)})
    header["k"] = {name: value for name, value in (header["k"] | fields).items() if value}
    return safetensors(header, data)


CASES = [
    (b"", "truncated: it has 0 bytes"),
    (SAMPLE.read_bytes()[:100], "truncated: it has 100 bytes, but its header ends"),
    (SAMPLE.read_bytes()[:-1], "truncated: its tensors take 960000 bytes, but 959999 follow"),
    (with_k() + b"\n", "damaged: its tensors take 288 bytes, but 289 follow"),
    (struct.pack("<Q", 2**64 - 1), "a header of 18446744073709551615 bytes"),
    (b"version https://git-lfs.github.com/spec/v1\n", "not a safetensors file"),
    (safetensors(b'{"q": '), "the header is not valid JSON"),
    (safetensors(b'{"\xff": 1}'), "the header is not valid JSON"),
    (safetensors(b"[" * 100_000 + b"]" * 100_000), "the header is a JSON array"),
    (safetensors({"q": 1}), 'gives tensor "q" no dtype'),
    (with_k(shape=None), 'gives tensor "k" no shape'),
    (with_k(dtype=32), 'the dtype of tensor "k" is not a string'),
    (with_k(shape=[1, -3, 2, 4]), 'the shape of tensor "k" is not a list of sizes'),
    (with_k(shape=[1, 3.5, 2, 4]), 'the shape of tensor "k" is not a list of sizes'),
    (with_k(shape=[1, 4, 2, 4]), "F32 [1, 4, 2, 4], which takes 128 bytes, but its data_offsets"),
    (with_k(shape=[2**62 + 1, 3, 2, 4]), "but its data_offsets span 96"),
    (with_k(data_offsets=[192, 96]), 'the data_offsets of tensor "k" are not [begin, end]'),
    (with_k(data_offsets=[96]), 'the data_offsets of tensor "k" are not [begin, end]'),
    (with_k(data_offsets=[48, 144]), 'tensor "k" begins at 48, but the data before it ends at 96'),
    (with_k(data_offsets=[96, 2**64 - 1]), "bad data_offsets"),
    (with_k([1] * 23 + [math.nan]), 'tensor "k" holds nan at element 23'),
    (with_k([-math.inf] * 24), 'tensor "k" holds -inf at element 0'),
    (with_shapes("F64"), 'tensor "q" is F64; save it as F32, F16 or BF16'),
    (with_shapes(v=None), 'no tensor "v"; choose with --q, --k and --v from the file\'s 2: ["k",'),
    (with_shapes(q=[3, 2, 4]), 'tensor "q" is [3, 2, 4], but must have 4 axes'),
    (with_shapes(q=[1] * 9), 'tensor "q" has 9 axes'),
    (with_shapes(q=[1, 0, 2, 4]), 'tensor "q" is [1, 0, 2, 4], which is empty'),
    (with_shapes(q=[2, 3, 2, 4]), "q, k and v must have one batch size"),
    (with_shapes(q=[1, 3, 2, 8]), "q and k must have one head size"),
    (with_shapes(v=[1, 2, 2, 4]), "k and v must have equally many tokens"),
    (with_shapes(v=[1, 3, 1, 4]), "k and v must have equally many heads"),
    (with_shapes(q=[1, 3, 3, 4]), "k's heads must divide q's"),
    (with_shapes(metadata={"causal": "maybe"}), '"causal" is "maybe", not true or false'),
    (with_shapes(metadata={"causal": True}), 'the metadata\'s "causal" is not a string'),
    (with_shapes(metadata={"softmax_scale": "0,125"}), '"softmax_scale" is "0,125", not a number'),
]


def complaint(example, *arguments):
    result = attempt(example("attention"), *arguments)
    assert (result.returncode, result.stdout) == (1, "")
    return result.stderr


@pytest.mark.parametrize(("content", "cause"), CASES, ids=[cause for _, cause in CASES])
def test_a_bad_file(example, tmp_path, content, cause):
    path = tmp_path / "bad.safetensors"
    path.write_bytes(content)
    message = complaint(example, path)
    assert message.startswith(f"{path}: ")
    assert cause in message


def test_a_path_that_is_no_file(example, tmp_path):
    assert "No such file" in complaint(example, tmp_path / "absent.safetensors")
    assert "Is a directory" in complaint(example, tmp_path)


@pytest.mark.parametrize(
    ("option", "cause"),
    [
        ("--device=tpu", '--device is "tpu"; use best, cpu, gpu or gpu:<index>'),
        ("--device=gpu:1x", '--device is "gpu:1x"'),
        ("--device=gpu:99", "asks for GPU 99"),
        ("--softmax-scale=inf", "--softmax-scale is inf"),
        ("--casual", "--casual"),
    ],
)
def test_a_bad_option(example, option, cause):
    assert cause in complaint(example, option)


def test_a_damaged_header_never_crashes(example, tmp_path):
    generator = random.Random(2)
    good = with_shapes()
    path = tmp_path / "damaged.safetensors"
    for _ in range(100):
        content = bytearray(good)
        content[generator.randrange(len(good) - 288)] = generator.choice(b'\x00\xff-9[]{}",:e')
        path.write_bytes(content)
        # A missing name stops even a file that is still valid, before any kernel runs.
        assert complaint(example, path, "--v=absent").startswith(f"{path}: "), bytes(content)
