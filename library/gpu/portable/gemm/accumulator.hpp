// A wave's part of the portable GEMM: its operands and its sums, in registers.
#pragma once

#include <type_traits>

#include "gpu/portable/gemm/shape.hpp"

namespace quantkernels::gpu::portable::gemm {

/// One slice of a wave's rows of an operand.
template <class Instruction, class Operand, int strips>
struct WaveSlice {
  template <class Tile>
  QK_DEVICE void load(const Tile& tile, int first_row, int slice, int strip) {
    at[strip] = Instruction::template load_slice<Operand>(
        lane_index<Instruction>(), [&](int row, int chunk) {
          return &tile.at(first_row + strip * Instruction::m, row,
                          slice * slice_chunks<Instruction> + chunk);
        });
  }

  template <class Tile>
  QK_DEVICE void load(const Tile& tile, int first_row, int slice) {
    QK_UNROLL for (int strip = 0; strip < strips; ++strip) load(tile, first_row, slice, strip);
  }

  Instruction::template Slice<Operand> at[strips]{};
};

template <class Shape>
class WaveSums {
  using Instruction = Shape::Instruction;
  using Sums = Shape::Sums;

 public:
  using A = WaveSlice<Instruction, typename Instruction::A, Sums::down>;
  using B = WaveSlice<Instruction, typename Instruction::B, Sums::across>;

  /// A lane's scales for one block of K.
  struct BlockScales {
    BlockScales() = default;
    QK_DEVICE explicit BlockScales(const typename Shape::Scales& scales) {
      const float* b = &scales.b[Shape::wave_column()];
      QK_UNROLL for (int i = 0; i < Sums::lane_rows; ++i) {
        rows[i] = scales.a[Shape::wave_row() + Sums::row(i)] * (Shape::scales_columns ? 1 : b[0]);
      }
      if constexpr (Shape::scales_columns) {
        QK_UNROLL for (int j = 0; j < Sums::lane_columns; ++j) {
          columns[j] = b[Sums::first_column() + Sums::column_offset(j)];
        }
      }
    }

    QK_DEVICE float operator()(int i, int j) const {
      return Shape::scales_columns ? rows[i] * columns[j] : rows[i];
    }

    float rows[Sums::lane_rows];
    float columns[Sums::lane_columns];
  };

  QK_DEVICE void multiply(const A& a, const B& b, int strip) {
    QK_UNROLL for (int part = 0; part < Shape::ASlice::parts; ++part) {
      QK_UNROLL for (int across = 0; across < Sums::across; ++across) {
        Instruction::mma(products_.parts[strip][across], a.at[strip].part(part),
                         b.at[across].part(part));
      }
    }
  }

  QK_DEVICE void multiply(const A& a, const B& b) {
    QK_UNROLL for (int strip = 0; strip < Shape::strips; ++strip) multiply(a, b, strip);
  }

  QK_DEVICE void end_block(const BlockScales& scales, int strip) {
    constexpr int strip_rows = Sums::Layout::rows;
    QK_UNROLL for (int i = strip * strip_rows; i < (strip + 1) * strip_rows; ++i) {
      QK_UNROLL for (int j = 0; j < Sums::lane_columns; ++j) {
        blocks_(i, j) =
            __builtin_fmaf(static_cast<float>(products_(i, j)), scales(i, j), blocks_(i, j));
        products_(i, j) = 0;
      }
    }
  }

  QK_DEVICE void end_block(const BlockScales& scales) {
    QK_UNROLL for (int strip = 0; strip < Shape::strips; ++strip) end_block(scales, strip);
  }

  QK_DEVICE Sums total() const {
    Sums sums;
    if constexpr (Shape::in_blocks) {
      sums = blocks_;
    } else {
      sums = products_;
    }
    if constexpr (Shape::ATile::is_halved) {
      static_assert(Shape::BTile::is_halved);
      QK_UNROLL for (int i = 0; i < Sums::lane_rows; ++i) {
        QK_UNROLL for (int j = 0; j < Sums::lane_columns; ++j) sums(i, j) *= 4;
      }
    }
    return sums;
  }

 private:
  Shape::Products products_;
  Sums blocks_;
};

}  // namespace quantkernels::gpu::portable::gemm
