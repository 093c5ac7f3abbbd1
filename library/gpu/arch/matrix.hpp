// The matrix instruction that the portable kernels are written over. Each implementation has:
//
//   Element, m, n, k, wave_size, has_matrix_unit
//   A, B, C: a lane's share of an m × k, an n × k and an m × n tile, each with its Layout.
//   mma(c, a, b): c += a bᵀ, in SumOf<Element>.
//   load<A or B>(corner, pitch, lane): reads a tile of shared memory with rows aligned to 16 bytes.
//
// Element is Fp16, Bf16, int8, Tf32Word (on NVIDIA and gfx942), float or double. The first two add:
//
//   load_transposed<A or B>(corner, pitch, lane)
//   as_operand(c): the A that holds a C, once that is rounded to Element.
//
// The whole wave calls each function.
#pragma once

#include <type_traits>

#include "gpu/arch/matrix_dot.hpp"
#if defined(QK_HIP)
#include "gpu/arch/matrix_mfma.hpp"
#include "gpu/arch/matrix_wmma.hpp"
#else
#include "gpu/arch/matrix_mma_sync.hpp"
#endif

namespace quantkernels::gpu {

/// What the DL kernels use.
template <class Target, class T>
using DotInstruction = DotProducts<T, Target::wave_size>;

/// The instruction of a target's matrix units, or dot products for a type that they lack.
#if defined(QK_HIP)
template <class Target, class T>
  requires(Target::name != "gfx1030")
using MatrixInstruction =
    std::conditional_t<Target::name.starts_with("gfx9"),
                       Mfma<T, Target::name == "gfx90a" && sizeof(T) == 1 ? 16 : mfma_depth<T>>,
                       std::conditional_t<std::is_floating_point_v<T>, DotInstruction<Target, T>,
                                          Wmma<T, Target::name.starts_with("gfx11") ? 11 : 12>>>;
#else
template <class Target, class T>
using MatrixInstruction =
    std::conditional_t<std::is_same_v<T, float>, DotInstruction<Target, T>, MmaSync<T>>;
#endif

/// Combines a value across the lanes that hold parts of the same rows of C.
template <class Instruction, int mask = 1, class Combine>
QK_DEVICE float reduce_across_row(float value, Combine combine) {
  using Layout = Instruction::C::Layout;
  if constexpr (mask == Instruction::wave_size) {
    return value;
  } else {
    if constexpr (Layout::row(mask, 0) == Layout::row(0, 0)) {
      value = combine(value, shuffle_xor(value, mask));
    }
    return reduce_across_row<Instruction, 2 * mask>(value, combine);
  }
}

}  // namespace quantkernels::gpu
