"""What the examples print for good input."""

import math
import random
import re

import pytest
from package_tools import lay_out, run, safetensors

MODES = ["e4m3 NO_SCALE", "e4m3 PERTENSOR", "e4m3 BLOCKSCALE"]
# From PyTorch's e4m3 casts and float64 attention. A GPU that also rounds P adds a little.
SAMPLE_ERRORS = dict(zip(MODES, [6.509e-2, 6.550e-2, 6.944e-2], strict=True))


def rows_of(printed):
    """Each label's error and instance."""
    rows = re.findall(r"^(\S.*?) +\d+\.\d+ ms +(\S+)  (\w+)$", printed, re.M)
    return {label: (float(error), instance) for label, error, instance in rows}


def random_tensors(queries=70, keys=150):
    """Multiples of 1/32, which every type in a file holds exactly."""
    generator = random.Random(1)
    shapes = {"q": [2, queries, 4, 16], "k": [2, keys, 2, 16], "v": [2, keys, 2, 24]}
    return {
        name: (shape, [generator.randint(-64, 64) / 32 for _ in range(math.prod(shape))])
        for name, shape in shapes.items()
    }


@pytest.fixture
def attend(example, tmp_path):
    def on(layout, *options):
        (tmp_path / "own.safetensors").write_bytes(safetensors(*layout))
        return run(example("attention"), tmp_path / "own.safetensors", *options)

    return on


def assert_accurate(printed):
    """For `random_tensors`, which lose nothing in 16 bits, and about 3% each in e4m3."""
    rows = rows_of(printed)
    assert set(MODES) <= set(rows)
    for label, (error, _) in rows.items():
        assert 1e-2 < error < 8e-2 if label in MODES else error < 3e-3, label


def assert_as_in_pytorch(label, error, instance):
    on_gpu = re.search(r"_(sm|gfx)\w+$", instance)
    assert error == pytest.approx(SAMPLE_ERRORS[label], rel=0.15 if on_gpu else 2e-3)


def test_attention_on_the_sample(example, config):
    printed = run(example("attention"))
    assert "batch 1, 500 queries, 500 keys, 9/3 heads of size 64, causal" in printed
    assert "all 4500 rows" in printed
    rows = rows_of(printed)
    wide = [name for name in ("bf16", "fp16") if f"CK_ENABLE_{name.upper()}" in config]
    assert list(rows) == MODES + wide
    for label, infix in zip(MODES, ["", "pertensor_", "blockscale_"], strict=True):
        assert re.match(rf"attention_e4m3_{infix}d?\d", rows[label][1])
        assert_as_in_pytorch(label, *rows[label])
    for label in wide:
        assert rows[label][0] < 3e-3


def test_every_stored_type_gives_the_same_result(attend):
    printed = [attend(lay_out(random_tensors(), dtype)) for dtype in ("F32", "F16", "BF16")]
    assert_accurate(printed[0])
    assert rows_of(printed[0]) == rows_of(printed[1]) == rows_of(printed[2])


@pytest.mark.parametrize(
    ("queries", "metadata", "options", "mask"),
    [
        (70, {"causal": "True"}, [], ", causal"),
        (170, {}, ["--causal"], ", causal"),
        (70, {"causal": "true"}, ["--no-causal"], "not causal"),
    ],
)
def test_the_mask_comes_from_the_options_or_the_file(attend, queries, metadata, options, mask):
    printed = attend(lay_out(random_tensors(queries), **metadata), *options)
    assert mask in printed
    assert_accurate(printed)


def test_the_softmax_scale_comes_from_the_options_or_the_file(attend):
    from_file = attend(lay_out(random_tensors(), softmax_scale="0.125"))
    from_option = attend(lay_out(random_tensors(), softmax_scale="9"), "--softmax-scale=0.125")
    assert_accurate(from_file)
    assert rows_of(from_file) == rows_of(from_option) != rows_of(attend(lay_out(random_tensors())))


def test_other_names_with_heads_first(attend):
    swapped = {}
    for name, ([batch, tokens, heads, size], values) in random_tensors().items():
        starts = [
            ((b * tokens + t) * heads + h) * size
            for b in range(batch)
            for h in range(heads)
            for t in range(tokens)
        ]
        moved = [value for start in starts for value in values[start : start + size]]
        swapped[f"layer.{name}"] = ([batch, heads, tokens, size], moved)
    names = ["--q", "layer.q", "--k", "layer.k", "--v", "layer.v"]
    printed = attend(lay_out(swapped), *names, "--heads-first", "--device", "CPU")
    assert rows_of(printed) == rows_of(attend(lay_out(random_tensors()), "--device=cpu"))
    assert_accurate(printed)


def test_minimal(example):
    instance, *rows = run(example("minimal")).splitlines()
    assert instance.startswith("attention_e4m3_pertensor_")
    # A token's logit is 2.5 with itself and 0.5 with each other token.
    own = math.exp(2)
    expected = [2, 0, 0, 1]
    expected += [2 / (own + 1), 2 * own / (own + 1), 0, 1]
    expected += [2 / (own + 2), 2 / (own + 2), 2 * own / (own + 2), 1]
    assert [float(word) for row in rows for word in row.split()] == pytest.approx(expected, 4e-2)


def test_gemm(example, config):
    # On normal data, e4m3 loses 2.65% of each operand. int8 loses a step over the root of 12, where
    # a step is 1/127 of a row's largest value, about 3.45; bf16 loses 0.17%.
    e4m3, int8 = 2.65e-2, 3.45 / 127 / math.sqrt(12)
    expected = {
        "e4m3 per tensor": (math.hypot(e4m3, e4m3), "e4m3_e4m3_pertensor"),
        "e4m3 1x128 by 128x128": (math.hypot(e4m3, e4m3), "e4m3_e4m3_blockscale"),
    }
    if "CK_ENABLE_INT8" in config:
        expected["int8 per row"] = (math.hypot(int8, int8), "int8_int8_rowwise")
        if "CK_ENABLE_BF16" in config:
            expected["bf16 by int8 per row"] = (math.hypot(1.7e-3, int8), "bf16_int8_rowwise")
    rows = rows_of(run(example("gemm")))
    assert list(rows) == list(expected)
    for label, (error, infix) in expected.items():
        assert rows[label][0] == pytest.approx(error, rel=0.05)
        assert rows[label][1].startswith(f"gemm_{infix}_")


def test_four_bit(example, config):
    if not {"CK_ENABLE_BF16", "CK_ENABLE_INT4", "CK_ENABLE_FP4"} <= set(config):
        pytest.skip("these rows need bf16, int4 and fp4 in DTYPES")
    # An integer's rounding error is its step over the root of 12. Of 128 normal values the largest
    # is about 2.77, and 32 of them span 4.2.
    expected = {
        "int4 per 128": (2.77 / 7 / math.sqrt(12), "int4"),
        "int4 per 32, asymmetric": (4.2 / 15 / math.sqrt(12), "int4"),
        "MXFP4": (0.115, "e2m1"),
        "NVFP4": (0.095, "e2m1"),
    }
    rows = rows_of(run(example("four_bit")))
    assert list(rows) == list(expected)
    for label, (error, element) in expected.items():
        assert rows[label][0] == pytest.approx(error, rel=0.05)
        assert rows[label][1].startswith(f"gemm_bf16_{element}_groupwise_")


def test_moe(example, config):
    if "CK_ENABLE_BF16" not in config:
        pytest.skip("this example needs bf16 in DTYPES")
    errors = {label: error for label, (error, _) in rows_of(run(example("moe"))).items()}
    assert 1e-3 < errors.pop("bf16") < 1e-2
    # Rounding each of the three matrices to e4m3 leaves 2.6%.
    fp8 = {"e4m3 per 128 x 128": pytest.approx(0.026 * math.sqrt(3), rel=0.1)}
    assert errors == (fp8 if "CK_ENABLE_FP8" in config else {})


def test_norm_gemm(example, config):
    if "CK_ENABLE_BF16" not in config:
        pytest.skip("this example needs bf16 in DTYPES")
    rows = rows_of(run(example("norm_gemm")))
    assert list(rows) == ["add + norm + quantise", "gemm"]
    (sum_error, norm), (product_error, gemm) = rows.values()
    assert sum_error == pytest.approx(1.7e-3, rel=0.15) and norm.startswith("norm_bf16_")
    assert product_error == pytest.approx(math.sqrt(2) * 2.65e-2, rel=0.1)
    assert gemm.startswith("gemm_e4m3_e4m3_blockscale_")


def test_serving(example, config):
    if "CK_ENABLE_BF16" not in config:
        pytest.skip("this example needs bf16 in DTYPES")
    rows = rows_of(run(example("serving")))
    assert list(rows) == ["prefill", "decode, worst of 40"]
    for error, instance in rows.values():
        # Rounding Q, K and V costs 2.65% each, and a GPU may round the weights too.
        assert 3e-2 < error < 7e-2 and instance.startswith("attention_e4m3_pertensor_")


def test_pick_fastest_pins_the_instance_that_it_timed_fastest(example):
    printed = run(example("pick_fastest"))
    times = {name: float(ms) for ms, name in re.findall(r"^ *(\S+) ms  (\w+)$", printed, re.M)}
    pinned, error = re.search(r"pinned: +(\w+), error (\S+)", printed).groups()
    assert times[pinned] == min(times.values())
    assert re.search(r"default: (\w+)", printed)[1] == next(iter(times))
    assert_as_in_pytorch("e4m3 BLOCKSCALE", float(error), pinned)
