// The matrix instruction that the portable kernels are written over. Each implementation has:
//
//   Element, m, n, k, wave_size, has_matrix_unit
//   A, B, C: a lane's share of an m × k, an n × k and an m × n tile, each with its Layout.
//   mma(c, a, b): c += a bᵀ, in SumOf<Element>.
//   load<A or B>(corner, pitch, lane): reads a tile of shared memory with rows aligned to 16 bytes.
//   load_slice<A or B>(lane, place): reads the Slice<A or B> of the next few instructions from a
//     tile of any layout, in which `place(row, chunk)` points to a row's chunk of 16 bytes.
//
// Element is Fp16, Bf16, int8, Tf32Word (on NVIDIA and gfx942), float, double, or a format for
// which `multiplies_fp8` holds; B may then have the other such format. The first two add:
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

namespace quantkernels::gpu::inline arch {

/// What the DL kernels use.
template <class Target, class T>
using DotInstruction = DotProducts<T, Target::wave_size>;

/// Whether a target's matrix units take this FP8 format as it is. sm_90 makes fp16 instructions of
/// it. Those of sm_89 keep few bits of their sums, so add at most 128 products in one C.
template <class Target, class T>
inline constexpr bool multiplies_fp8 =
    Target::name == "gfx942" ? std::is_same_v<T, E4M3Fnuz> || std::is_same_v<T, E5M2Fnuz>
                             : (std::is_same_v<T, E4M3> || std::is_same_v<T, E5M2>) &&
                                   (Target::name == "gfx950" || Target::name.starts_with("gfx12") ||
                                    (Target::name.starts_with("sm_") && Target::name != "sm_80"));

/// Whether `MatrixInstruction` may be given this type.
template <class Target, class T>
inline constexpr bool multiplies = !is_fp8<T> || multiplies_fp8<Target, T>;

#if defined(QK_HIP)

/// The instruction of a target's matrix units, or dot products for a type that they lack.
template <class Target, class T, class TB = T>
  requires(Target::name != "gfx1030" && multiplies<Target, T> && multiplies<Target, TB>)
using MatrixInstruction = std::conditional_t<
    Target::name.starts_with("gfx9"),
    Mfma<T, Target::name == "gfx90a" && sizeof(T) == 1 ? 16 : mfma_depth<T>, TB>,
    std::conditional_t<std::is_floating_point_v<T>, DotInstruction<Target, T>,
                       Wmma<T, Target::name.starts_with("gfx11") ? 11 : 12, TB>>>;

/// The fastest one. On gfx950 it is too deep for `as_operand`.
template <class Target, class T, class TB = T>
using DeepInstruction =
    std::conditional_t<Target::name == "gfx950", Mfma<T, deep_mfma_depth<T>, TB>,
                       MatrixInstruction<Target, T, TB>>;

#else

template <class Target, class T, class TB = T>
  requires(multiplies<Target, T> && multiplies<Target, TB>)
using MatrixInstruction =
    std::conditional_t<std::is_same_v<T, float>, DotInstruction<Target, T>, MmaSync<T, TB>>;

template <class Target, class T, class TB = T>
using DeepInstruction = MatrixInstruction<Target, T, TB>;

#endif

/// The chunks that a slice takes from each row.
template <class Instruction>
inline constexpr int slice_chunks = Instruction::template Slice<typename Instruction::A>::parts *
                                    Instruction::k * sizeof(typename Instruction::Element) / 16;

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

}  // namespace quantkernels::gpu::inline arch
