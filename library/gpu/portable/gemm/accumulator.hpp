// A warp tile of the portable GEMM: its operand fragments and its accumulator.
#pragma once

#include "gpu/portable/gemm/scales.hpp"

namespace quantkernels::gpu::portable::gemm {

/// One slice of a wave's rows of an operand.
template <class Instruction, class Operand, int mma_rows>
struct WaveSlice {
  template <class Tile>
  QK_DEVICE void load(const Tile& tile, int first_row, int slice, int mma_row) {
    at[mma_row] = Instruction::template load_slice<Operand>(
        lane_index<Instruction>(), [&](int row, int chunk) {
          return &tile.at(first_row + mma_row * Instruction::m, row,
                          slice * slice_chunks<Instruction> + chunk);
        });
  }

  template <class Tile>
  QK_DEVICE void load(const Tile& tile, int first_row, int slice) {
    QK_UNROLL for (int mma_row = 0; mma_row < mma_rows; ++mma_row)
        load(tile, first_row, slice, mma_row);
  }

  Instruction::template Slice<Operand> at[mma_rows]{};
};

template <class Shape>
class WaveAccumulator {
  using Instruction = Shape::Instruction;
  using AccTile = Shape::AccTile;

 public:
  using A = WaveSlice<Instruction, typename Instruction::A, AccTile::down>;
  using B = WaveSlice<Instruction, typename Instruction::B, AccTile::across>;

  /// A lane's scales for one block of K.
  struct BlockScales {
    BlockScales() = default;
    QK_DEVICE BlockScales(const ScaleExchange<Shape>& scales, int parity) {
      const float common = Shape::scales_columns ? 1 : scales.b(parity, 0);
      QK_UNROLL for (int i = 0; i < AccTile::lane_rows; ++i) {
        rows[i] = scales.a(parity, AccTile::row(i)) * common;
      }
      if constexpr (Shape::scales_columns) {
        QK_UNROLL for (int j = 0; j < AccTile::lane_columns; ++j) {
          columns[j] = scales.b(parity, AccTile::first_column() + AccTile::column_offset(j));
        }
      }
    }

    QK_DEVICE float operator()(int i, int j) const {
      return Shape::scales_columns ? rows[i] * columns[j] : rows[i];
    }

    float rows[AccTile::lane_rows];
    float columns[AccTile::lane_columns];
  };

  QK_DEVICE void multiply(const A& a, const B& b, int mma_row, int across, int part) {
    Instruction::mma(mma_acc_.parts[mma_row][across], a.at[mma_row].part(part),
                     b.at[across].part(part));
  }

  QK_DEVICE void multiply(const A& a, const B& b, int mma_row) {
    QK_UNROLL for (int part = 0; part < Shape::ASlice::parts; ++part) {
      QK_UNROLL for (int across = 0; across < AccTile::across; ++across)
          multiply(a, b, mma_row, across, part);
    }
  }

  QK_DEVICE void multiply(const A& a, const B& b) {
    QK_UNROLL for (int mma_row = 0; mma_row < Shape::mma_rows; ++mma_row) multiply(a, b, mma_row);
  }

  QK_DEVICE void promote(const BlockScales& scales, int mma_row) {
    constexpr int fragment_rows = AccTile::Layout::rows;
    QK_UNROLL for (int i = mma_row * fragment_rows; i < (mma_row + 1) * fragment_rows; ++i) {
      QK_UNROLL for (int j = 0; j < AccTile::lane_columns; ++j) {
        promoted_(i, j) =
            __builtin_fmaf(static_cast<float>(mma_acc_(i, j)), scales(i, j), promoted_(i, j));
        mma_acc_(i, j) = 0;
      }
    }
  }

  QK_DEVICE void promote(const BlockScales& scales) {
    QK_UNROLL for (int mma_row = 0; mma_row < Shape::mma_rows; ++mma_row) promote(scales, mma_row);
  }

  QK_DEVICE AccTile total() const {
    AccTile acc;
    if constexpr (Shape::promotes) {
      acc = promoted_;
    } else {
      acc = mma_acc_;
    }
    if constexpr (Shape::ATile::is_halved) {
      static_assert(Shape::BTile::is_halved);
      QK_UNROLL for (int i = 0; i < AccTile::lane_rows; ++i) {
        QK_UNROLL for (int j = 0; j < AccTile::lane_columns; ++j) acc(i, j) *= 4;
      }
    }
    return acc;
  }

 private:
  Shape::MmaTile mma_acc_;
  AccTile promoted_;
};

}  // namespace quantkernels::gpu::portable::gemm
