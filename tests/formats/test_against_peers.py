"""formats.hpp against other implementations. ctest sets QK_SCALAR_FORMATS."""

import ctypes
import importlib
import os

import pytest

if "QK_SCALAR_FORMATS" not in os.environ:
    pytest.skip("QK_SCALAR_FORMATS does not name the built module", allow_module_level=True)
np = pytest.importorskip("numpy")
ml_dtypes = pytest.importorskip("ml_dtypes")
pytest.importorskip("en_dtypes")

LIBRARY = ctypes.CDLL(os.environ["QK_SCALAR_FORMATS"])
PEERS = {
    "fp16": ("numpy", "float16"),
    "bf16": ("ml_dtypes", "bfloat16"),
    "e4m3": ("ml_dtypes", "float8_e4m3fn"),
    "e5m2": ("ml_dtypes", "float8_e5m2"),
    "e4m3fnuz": ("ml_dtypes", "float8_e4m3fnuz"),
    "e5m2fnuz": ("ml_dtypes", "float8_e5m2fnuz"),
    "hif8": ("en_dtypes", "hifloat8"),
}
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def peer_type(name):
    module, attribute = PEERS[name]
    return np.dtype(getattr(importlib.import_module(module), attribute))


def call(function, name, source, dtype):
    result = np.zeros(source.size, dtype)
    function(name.encode(), source.ctypes, source.size, result.ctypes)
    return result


def every_code(name):
    size = peer_type(name).itemsize
    return np.arange(256**size, dtype=f"u{size}")


@pytest.fixture(scope="module")
def values():
    """Every pattern of the top 20 bits, exact and one place to either side, and random ones."""
    high = np.arange(2**20, dtype=np.uint32) << 12
    drawn = np.random.default_rng(0).integers(0, 2**32, 2**20, dtype=np.uint32)
    return np.concatenate([high, high + 1, high - 1, drawn]).view(np.float32)


@pytest.mark.parametrize("name", PEERS)
def test_every_code_has_the_same_value(name):
    codes = every_code(name)
    got = call(LIBRARY.decode, name, codes, np.float32)
    want = codes.view(peer_type(name)).astype(np.float32)
    np.testing.assert_array_equal(got, want)
    np.testing.assert_array_equal(np.signbit(got[want == 0]), np.signbit(want[want == 0]))


@pytest.mark.parametrize("name", PEERS)
def test_casts_give_the_same_code(name, values):
    peer, codes = peer_type(name), every_code(name)
    limited = values
    if peer.itemsize == 1:
        # The peers' casts overflow where ours saturate.
        table = codes.view(peer).astype(np.float32)
        largest = table[np.isfinite(table)].max()
        limited = np.clip(values, -largest, largest)
    got = call(LIBRARY.encode, name, values, codes.dtype)
    is_nan = np.isnan(values)
    np.testing.assert_array_equal(got[~is_nan], limited[~is_nan].astype(peer).view(codes.dtype))
    assert np.isnan(got[is_nan].view(peer).astype(np.float32)).all()


@pytest.mark.parametrize(
    ("name", "peer", "count"),
    [("int4", "int4", 16), ("e2m1", "float4_e2m1fn", 16), ("e8m0", "float8_e8m0fnu", 256)],
)
def test_every_nibble_and_exponent_has_the_same_value(name, peer, count):
    codes = np.arange(count, dtype=np.uint8)
    got = call(LIBRARY.decode, name, codes, np.float32)
    want = codes.view(getattr(ml_dtypes, peer)).astype(np.float32)
    np.testing.assert_array_equal(got, want)
    np.testing.assert_array_equal(np.signbit(got[want == 0]), np.signbit(want[want == 0]))


@pytest.mark.parametrize("name", ["int4", "e2m1"])
def test_four_bit_casts_give_the_same_code(name, values):
    numbers = np.where(np.isnan(values), np.float32(0), values)
    if name == "int4":  # ml_dtypes truncates and wraps, like C.
        want = np.rint(numbers).clip(-8, 7).astype(np.int8).astype(ml_dtypes.int4)
    else:
        want = numbers.astype(ml_dtypes.float4_e2m1fn)
    got = call(LIBRARY.encode, name, values, np.uint8)
    np.testing.assert_array_equal(got, want.view(np.uint8) & 0xF)


def test_an_e8m0_is_the_least_power_of_two_that_covers_the_value(values):
    powers = np.arange(255, dtype=np.uint8).view(ml_dtypes.float8_e8m0fnu).astype(np.float32)
    want = np.where(np.isfinite(values), np.searchsorted(powers, np.abs(values)).clip(max=254), 255)
    np.testing.assert_array_equal(call(LIBRARY.encode, "e8m0", values, np.uint8), want)
