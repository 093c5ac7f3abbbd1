// A wave's QK and PV MMAs, over its slice of the columns of a tile in shared memory.
#pragma once

#include <cstdint>

#include "gpu/arch/widen.hpp"
#include "gpu/portable/decode/shape.hpp"

namespace quantkernels::gpu::portable::decode {

/// A wave's columns out of `size`. The block's waves take the loads round-robin.
template <class Shape, int size>
struct ColumnSlice {
  static constexpr int all_loads = size / Shape::load_columns;
  static constexpr int loads = ceil_div(all_loads, Shape::waves);

  QK_DEVICE static int first_column(int load) {
    return (load * Shape::waves + Shape::wave()) * Shape::load_columns;
  }
  QK_DEVICE static bool has(int load) {
    return (load + 1) * Shape::waves <= all_loads || first_column(load) < size;
  }
};

/// The operand of one of a load's `widening` instructions. `order` picks bytes as `pick_bytes`
/// does, and the first two go to the first instruction.
template <class Shape, std::uint32_t order, class Operand>
QK_DEVICE Operand widened(Operand loaded, int instruction) {
  if constexpr (Shape::widening == 2) {
    using Cache = Shape::Cache;
    QK_UNROLL for (auto& row : loaded.words) {
      QK_UNROLL for (std::uint32_t& word : row) {
        const std::uint32_t bytes = order == 0x3210 ? word : pick_bytes(word, 0, order);
        word = instruction == 0 ? widen_pair<Cache, Fp16, false>(bytes)
                                : widen_pair<Cache, Fp16, true>(bytes);
      }
    }
  }
  return loaded;
}

/// A wave's rows of Q, in registers.
template <class Shape>
class WaveQueries {
  using Instruction = Shape::Instruction;
  using Scores = Shape::Scores;
  using Slice = ColumnSlice<Shape, Shape::head_size>;

 public:
  QK_DEVICE explicit WaveQueries(const Shape::QueryTile& tile) {
    QK_UNROLL for (int load = 0; load < Slice::loads; ++load) {
      const int first = Slice::has(load) ? Slice::first_column(load) : 0;
      QK_UNROLL for (int half = 0; half < Shape::widening; ++half) {
        operands_[load][half] = Instruction::template load<typename Instruction::A>(
            &tile.at[0][first + half * Instruction::k], Shape::QueryTile::pitch, Shape::lane());
      }
    }
  }

  /// The QK scores, summed over all waves' slices. The whole block calls it.
  QK_DEVICE Scores times(Shape::KeyTile& keys, Shape::Shared& shared) const {
    Scores scores;
    QK_UNROLL for (int load = 0; load < Slice::loads; ++load) {
      if (!Slice::has(load)) continue;
      QK_UNROLL for (int across = 0; across < Scores::across; ++across) {
        const auto loaded = keys.load(across * Instruction::n,
                                      Slice::first_column(load) / Shape::widening, Shape::lane());
        QK_UNROLL for (int half = 0; half < Shape::widening; ++half) {
          Instruction::mma(scores.parts[0][across], operands_[load][half],
                           widened<Shape, 0x3210>(loaded, half));
        }
      }
    }
    if constexpr (Shape::waves > 1) add_slices(scores, shared);
    return scores;
  }

 private:
  /// Every wave adds in the same order, so that all get the same probabilities.
  QK_DEVICE static void add_slices(Scores& scores, Shape::Shared& shared) {
    const auto four_of = [&](int wave, int i, int j) -> auto& {
      return shared.slice_scores[wave][(i * Scores::lane_columns + j) / 4][Shape::lane()].at;
    };
    const auto for_each = [](auto visit) {
      QK_UNROLL for (int i = 0; i < Scores::lane_rows; ++i) {
        QK_UNROLL for (int j = 0; j < Scores::lane_columns; ++j) visit(i, j);
      }
    };
    for_each([&](int i, int j) { four_of(Shape::wave(), i, j)[j % 4] = scores(i, j); });
    block_barrier();
    scores = {};
#pragma unroll 4
    for (int wave = 0; wave < Shape::waves; ++wave) {
      for_each([&](int i, int j) { scores(i, j) += four_of(wave, i, j)[j % 4]; });
    }
  }

  typename Instruction::A operands_[Slice::loads][Shape::widening];
};

/// A wave's PV accumulator.
template <class Shape>
class Output {
  using Instruction = Shape::Instruction;
  using MmaColumn = WaveTile<Instruction, Shape::rows, Instruction::n>;
  using Slice = ColumnSlice<Shape, Shape::value_size>;

 public:
  /// Matrix units truncate as they accumulate, so each tile is summed apart and added in fp32.
  template <class Probabilities>
  QK_DEVICE void add(const Probabilities& probs, Shape::KeyTile& values) {
    QK_UNROLL for (int load = 0; load < Slice::loads; ++load) {
      if (!Slice::has(load)) continue;
      MmaColumn products[Shape::widening];
      QK_UNROLL for (int step = 0; step < Shape::Scores::across; ++step) {
        const auto loaded = values.load_transposed(
            step * Instruction::k, Slice::first_column(load) / Shape::widening, Shape::lane());
        // A word has two columns of two keys. One instruction takes the even columns.
        QK_UNROLL for (int half = 0; half < Shape::widening; ++half) {
          Instruction::mma(products[half].parts[0][0], probs.operands[step],
                           widened<Shape, 0x3120>(loaded, half));
        }
      }
      for_each([&](int half, int i, int j) {
        float& sum = acc_[load][half](i, j);
        sum = __builtin_fmaf(sum, probs.decay[i], products[half](i, j));
      });
    }
  }

  QK_DEVICE void store(Shape::Shared& shared) const {
    QK_UNROLL for (int load = 0; load < Slice::loads; ++load) {
      if (!Slice::has(load)) continue;
      for_each([&](int half, int i, int j) {
        const int column =
            (MmaColumn::first_column() + MmaColumn::column_offset(j)) * Shape::widening;
        shared.output.at[MmaColumn::row(i)][Slice::first_column(load) + column + half] =
            acc_[load][half](i, j);
      });
    }
  }

 private:
  template <class Visit>
  QK_DEVICE static void for_each(Visit visit) {
    QK_UNROLL for (int half = 0; half < Shape::widening; ++half) {
      QK_UNROLL for (int i = 0; i < MmaColumn::lane_rows; ++i) {
        QK_UNROLL for (int j = 0; j < MmaColumn::lane_columns; ++j) visit(half, i, j);
      }
    }
  }

  MmaColumn acc_[Slice::loads][Shape::widening];
};

}  // namespace quantkernels::gpu::portable::decode
