// A wave's share of a k-block: it widens the weights in registers, multiplies, and scales the sums.
#pragma once

#include <cstdint>

#include "gpu/arch/widen_weights.hpp"
#include "gpu/portable/mixed_gemm/shape.hpp"

namespace quantkernels::gpu::portable::mixed_gemm {

/// A lane's elements of one 16-row operand, for the MMAs that cover `slice_k` of K. It takes
/// adjacent ones, whatever the instruction's layout. That permutes K, but alike in both operands.
template <class Shape, class Operand, int slice_k>
class Slice {
  using Layout = Operand::Layout;

 public:
  static constexpr int parts = slice_k / Shape::Instruction::k;
  static constexpr int elements = parts * Layout::columns;

  /// `widen(i, words, pairs)` converts the lane's row i, of elements that have so many bits.
  template <int bits, class Tile, class Widen>
  QK_DEVICE void load(const Tile& tile, int first_row, unsigned first_k, Widen widen) {
    constexpr int bytes = elements * bits / 8;
    const int lane = lane_index<typename Shape::Instruction>();
    const int first_byte = first_k / 8 * bits + Layout::column(lane, 0) / Layout::adjacent * bytes;
    QK_UNROLL for (int i = 0; i < Layout::rows; ++i) {
      const auto* row = reinterpret_cast<const char*>(&tile.at(first_row, Layout::row(lane, i), 0));
      widen(i, read<bytes>(row + first_byte).at, pairs_[i]);
    }
  }

  QK_DEVICE Operand part(int index) const {
    Operand operand;
    QK_UNROLL for (int i = 0; i < Layout::rows; ++i) {
      QK_UNROLL for (int word = 0; word < Operand::row_words; ++word) {
        operand.words[i][word] = pairs_[i][index * Operand::row_words + word];
      }
    }
    return operand;
  }

 private:
  template <int bytes>
  QK_DEVICE static auto read(const char* place) {
    if constexpr (bytes == 2) {
      return Words<1>{{*reinterpret_cast<const std::uint16_t*>(place)}};
    } else if constexpr (bytes < 16) {
      return *reinterpret_cast<const Words<bytes / 4>*>(place);
    } else {
      Words<bytes / 4> words;
      QK_UNROLL for (int first = 0; first < bytes / 4; first += 4) {
        const WholeChunk chunk = *reinterpret_cast<const WholeChunk*>(place + 4 * first);
        QK_UNROLL for (int word = 0; word < 4; ++word) words.at[first + word] =
            word_of(chunk, word);
      }
      return words;
    }
  }

  std::uint32_t pairs_[Layout::rows][elements / 2];
};

/// Codes less their zero points are exact in 16 bits, and every scale is applied in fp32. So scales
/// of any size and type lose nothing.
template <class Shape>
class WaveProduct {
  using Instruction = Shape::Instruction;
  using AccTile = Shape::AccTile;
  using Widener = WeightWidener<typename Shape::Weight, typename Shape::Element>;

 public:
  template <class Stage>
  QK_DEVICE void add(const Stage& stage) {
    // Long loops stay rolled, or the compiler would hoist their loads and spill. So do
    // gfx11's, whose fragments are twice as large.
    constexpr bool is_light = sizeof(AccTile) <= 64 && sizeof(typename Instruction::A) <= 16;
    constexpr int unrolled = Instruction::has_matrix_unit && is_light ? 4 : 1;
    constexpr int unrolled_steps = unrolled > 1 ? 2 : 1;
#pragma unroll unrolled_steps
    for (int step = 0; step < Stage::steps; ++step) {
      AccTile sums;
#pragma unroll unrolled
      for (int k = 0; k < Stage::scale_k; k += Stage::slice_k) multiply(sums, stage, step, k);
      promote(sums, stage, step);
    }
  }

  /// Calls `use(row, column, sum)` for each of a lane's sums, by its place in out's tile.
  template <class Use>
  QK_DEVICE void for_each_sum(Use use) const {
    QK_UNROLL for (int i = 0; i < AccTile::lane_rows; ++i) {
      QK_UNROLL for (int j = 0; j < AccTile::lane_columns; ++j)
          use(a_row(j), b_row(i), total_(i, j));
    }
  }

 private:
  QK_DEVICE static int b_row(int i) { return Shape::wave_column() + AccTile::row(i); }
  QK_DEVICE static int a_row(int j) {
    return Shape::wave_row() + AccTile::first_column() + AccTile::column_offset(j);
  }

  template <class Stage>
  QK_DEVICE static void multiply(AccTile& sums, const Stage& stage, int step, int k_in_step) {
    constexpr int slice_k = Stage::slice_k;
    const unsigned first_k = Shape::wave_depth() * wave_k + step * Stage::scale_k + k_in_step;
    using Weights = Slice<Shape, typename Instruction::A, slice_k>;
    Weights weights[AccTile::down];
    QK_UNROLL for (int down = 0; down < AccTile::down; ++down) {
      weights[down].template load<Shape::weight_bits>(
          stage.b, Shape::wave_column() + down * Instruction::m, first_k,
          [&](int i, const std::uint32_t* codes, std::uint32_t* pairs) {
            const int row = b_row(down * AccTile::Layout::rows + i);
            widen<Weights::elements>(codes, offset_of(stage, step, row), pairs);
          });
    }
    QK_UNROLL for (int across = 0; across < AccTile::across; ++across) {
      Slice<Shape, typename Instruction::B, slice_k> tokens;
      tokens.template load<16>(stage.a, Shape::wave_row() + across * Instruction::n, first_k,
                               [](int /*i*/, const std::uint32_t* words, std::uint32_t* pairs) {
                                 QK_UNROLL for (int pair = 0; pair < Weights::elements / 2; ++pair)
                                     pairs[pair] = words[pair];
                               });
      QK_UNROLL for (int part = 0; part < Weights::parts; ++part) {
        QK_UNROLL for (int down = 0; down < AccTile::down; ++down) {
          Instruction::mma(sums.parts[down][across], weights[down].part(part), tokens.part(part));
        }
      }
    }
  }

  template <class Stage>
  QK_DEVICE static std::uint32_t offset_of(const Stage& stage, int step, int row) {
    if constexpr (Shape::has_zero_points) return stage.b_offsets[Shape::wave_depth()][step][row];
    return 0;
  }

  template <int count>
  QK_DEVICE static void widen(const std::uint32_t* codes, std::uint32_t offset,
                              std::uint32_t* pairs) {
    constexpr int quads_per_word = 8 / Shape::weight_bits;
    const Widener widener(offset);
    QK_UNROLL for (int quad = 0; quad < count / 4; ++quad) {
      const Words<2> four = widener.four(codes[quad / quads_per_word], quad % quads_per_word);
      pairs[2 * quad] = four.at[0];
      pairs[2 * quad + 1] = four.at[1];
    }
  }

  template <class Stage>
  QK_DEVICE void promote(const AccTile& sums, const Stage& stage, int step) {
    QK_UNROLL for (int i = 0; i < AccTile::lane_rows; ++i) {
      const float b_scale = stage.b_scales[Shape::wave_depth()][step][b_row(i)];
      QK_UNROLL for (int j = 0; j < AccTile::lane_columns; ++j) {
        float sum = sums(i, j);
        if constexpr (Shape::scales_a) sum *= stage.a_scales[Shape::wave_depth()][step][a_row(j)];
        total_(i, j) = __builtin_fmaf(sum, b_scale, total_(i, j));
      }
    }
  }

  AccTile total_;
};

}  // namespace quantkernels::gpu::portable::mixed_gemm
