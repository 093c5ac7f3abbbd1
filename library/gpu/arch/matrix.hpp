// The MMA that the portable kernels are written over. Each implementation has:
//
//   Element, m, n, k, wave_size, has_matrix_unit
//   A, B, C: a lane's fragment of an m × k, an n × k and an m × n tile, each with its Layout.
//   mma(c, a, b): c += a bᵀ, in SumOf<Element>.
//   load<A or B>(corner, pitch, lane): reads a tile of shared memory with rows aligned to 16 bytes.
//   load_slice<A or B>(lane, place): reads the Slice<A or B> of the next few instructions from a
//     tile of any layout, in which `place(row, chunk)` points to a row's chunk of 16 bytes.
//
// The generator chooses one for each instance. Element is Fp16, Bf16, int8, Tf32Word, float, double
// or an FP8 format, and B may then have the other one of its pair. sm_89 keeps few bits of FP8
// sums, so add at most 128 products in one C. With Fp16 and Bf16 there are also:
//
//   load_transposed<A or B>(corner, pitch, lane)
//   as_operand(c): the A that holds a C, once that is rounded to Element.
//
// The whole wave calls each function.
#pragma once

#include "gpu/arch/matrix_dot.hpp"
#if defined(QK_HIP)
#include "gpu/arch/matrix_mfma.hpp"
#include "gpu/arch/matrix_wmma.hpp"
#else
#include "gpu/arch/matrix_mma_sync.hpp"
#endif

namespace quantkernels::gpu::inline arch {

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
