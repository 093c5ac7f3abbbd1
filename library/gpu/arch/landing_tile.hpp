// A tile of 16-bit elements in shared memory, laid out for copies at the full speed of memory.
#pragma once

#include "gpu/arch/async_copy.hpp"
#include "gpu/arch/matrix.hpp"

namespace quantkernels::gpu::inline arch {

/// The same column of eight rows must lie in different banks. Padding does that, but slows cp.async
/// by 6%, so NVIDIA swizzles each row's 16-byte chunks instead.
template <class Instruction, int rows, int columns>
class alignas(has_async_copy ? 128 : 16) LandingTile {
  using Element = Instruction::Element;
  using B = Instruction::B;

 public:
  /// The rest of its chunk follows it. A constant `rows_down` costs less than adding it to `row`.
  QK_DEVICE Element& at(unsigned row, unsigned column, unsigned rows_down = 0) {
    if constexpr (!is_padded) {
      const unsigned phase = (row + rows_down % 8) % 8;
      column ^= (columns % 64 == 0 ? phase : phase / 2) * chunk_columns;
    }
    return elements_[row * pitch + column + rows_down * pitch];
  }

  /// As Instruction's functions do, from a corner at multiples of 16.
  QK_DEVICE B load(int row, int column, int lane) {
    if constexpr (is_padded) {
      return Instruction::template load<B>(&at(row, column), pitch, lane);
    } else {
      return Instruction::template load_slice<B>(lane, chunks_from(row, column)).part(0);
    }
  }
  QK_DEVICE B load_transposed(int row, int column, int lane) {
    if constexpr (is_padded) {
      return Instruction::template load_transposed<B>(&at(row, column), pitch, lane);
    } else {
      return Instruction::template load_transposed<B>(lane, chunks_from(row, column));
    }
  }

 private:
  static constexpr int chunk_columns = 8;
  static constexpr bool is_padded = !has_async_copy || !Instruction::has_matrix_unit;
  static constexpr int pitch = columns + (is_padded ? chunk_columns : 0);
  static_assert(is_half<Element> && columns % 32 == 0);

  QK_DEVICE auto chunks_from(int first_row, int column) {
    return [this, first_row, column](int row, int chunk) {
      return &at(row, column + chunk * chunk_columns, first_row);
    };
  }

  Element elements_[rows * pitch];
};

}  // namespace quantkernels::gpu::inline arch
