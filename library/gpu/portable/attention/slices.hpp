// Readers of K and V in shared memory, which give the MMAs' B operands a slice at a time.
#pragma once

#include "gpu/portable/attention/tiles.hpp"

namespace quantkernels::gpu::portable::attention {

/// QK takes them by slice of the head, then by MMA across the keys.
template <class Shape, class Tile>
QK_DEVICE auto key_slices(Tile& keys) {
  using Instruction = Shape::LogitInstruction;
  return [&keys](int slice, int across) QK_INLINED {
    return read_slice<Instruction, typename Instruction::B>(
        keys, 0, {across * Instruction::n, slice * slice_k<Instruction>});
  };
}

/// PV takes them by MMA across the head, then by slice of the keys.
template <class Shape, class Tile>
QK_DEVICE auto value_slices(Tile& values) {
  using Instruction = Shape::ValueInstruction;
  using B = Instruction::B;
  return [&values](int across, int slice) QK_INLINED {
    const int column = across * Instruction::n;
    const int key = slice * slice_k<Instruction>;
    if constexpr (Shape::transposes_values) {
      return read_slice<Instruction, B>(values, 0, {column, key});
    } else {
      return SingleOperand<B>{Instruction::template load_transposed<B>(
          &values.at[key][column], values.pitch, lane_index<Instruction>())};
    }
  };
}

}  // namespace quantkernels::gpu::portable::attention
