"""formats.hpp against other implementations. ctest sets QK_SCALAR_FORMATS."""

import ctypes
import importlib
import os

import pytest

if "QK_SCALAR_FORMATS" not in os.environ:
    pytest.skip("QK_SCALAR_FORMATS does not name the built module", allow_module_level=True)
np = pytest.importorskip("numpy")
pytest.importorskip("ml_dtypes")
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
