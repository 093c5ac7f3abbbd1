// The vector types in the builtins' signatures.
#pragma once

#include "engine/numbers.hpp"

namespace simulator {

using F16x2 = Vector<_Float16, 2>;
using F16x4 = Vector<_Float16, 4>;
using F16x8 = Vector<_Float16, 8>;
using F16x16 = Vector<_Float16, 16>;
using Bf16x2 = Vector<__bf16, 2>;
using Bf16x8 = Vector<__bf16, 8>;
using F32x2 = Vector<float, 2>;
using F32x4 = Vector<float, 4>;
using F32x8 = Vector<float, 8>;
using F32x16 = Vector<float, 16>;
using F64x4 = Vector<double, 4>;
using I16x2 = Vector<short, 2>;
using I16x4 = Vector<short, 4>;
using I16x8 = Vector<short, 8>;
using I16x16 = Vector<short, 16>;
using I32x2 = Vector<int, 2>;
using I32x4 = Vector<int, 4>;
using I32x8 = Vector<int, 8>;
using I32x16 = Vector<int, 16>;
using U32x4 = Vector<unsigned, 4>;

}  // namespace simulator
