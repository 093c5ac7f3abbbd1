// Attention with both products in bf16, on the instructions that extend AVX-512. Q, K and V are
// exact in it, and the probabilities are rounded, as on a GPU.
#pragma once

#include <algorithm>
#include <array>

#include "cpu/attention/attention.hpp"
#include "cpu/matmul/amx.hpp"
#include "cpu/matmul/bf16_pairs.hpp"

HWY_BEFORE_NAMESPACE();
namespace quantkernels::cpu::attention {
inline namespace HWY_NAMESPACE {

/// Two neighbours along a product's depth to a word.
struct Bf16Words {
  static constexpr int per_word = 2;
  static constexpr int word_step = lanes;

  HWY_INLINE static void join_columns(float* row, int count) {
    std::fill(row + count, row + round_up(count, pair_width), 0.0F);
    for (int column = 0; column < count; column += pair_width) {
      const auto [low, high] = load_pair(row + column);
      store(Bf16Pairs::round(low, high), row + column / 2);
    }
  }

  static void join_rows(Rows<float> panel, int count) {
    std::fill(panel[count], panel[round_up(count, pair_width)], 0.0F);
    for (int row = 0; row < round_up(count, pair_width); row += 2) {
      QK_UNROLL for (int column = 0; column < panel_width; column += lanes) {
        store(Bf16Pairs::pair(load(panel[row] + column), load(panel[row + 1] + column)),
              panel[row / 2] + column);
      }
    }
  }
};

/// As `VectorProducts`. It always multiplies whole squares, and leaves out the rows past `rows`.
class AmxProducts {
 public:
  using Words = Bf16Words;
  static constexpr int max_rows = amx::square_side;

  template <class Use>
  HWY_INLINE void multiply(Rows<float> left, int rows, Rows<float> panel, int columns, int words,
                           const Use& use) {
    const Rows<float> sums{sums_.data(), panel_width};
    const int width = std::min(columns, panel_width);
    // The first square's store is done by the time that the second's products are.
    for (int column = 0; column < width; column += amx::square_side) {
      amx::clear_square();
      amx::add_to_square(left, panel.from(0, column), words);
      amx::store_square(sums.from(0, column));
    }
    for (int column = 0; column < width; column += amx::square_side) {
      for (int row = 0; row < rows; ++row) {
        use(VectorGrid<1, 2>{load_pair(sums[row] + column)}, row, column);
      }
    }
  }

 private:
  alignas(cache_line_bytes) std::array<float, std::size_t{max_rows} * panel_width> sums_{};
  amx::Registers registers_;
};

}  // namespace HWY_NAMESPACE
}  // namespace quantkernels::cpu::attention
HWY_AFTER_NAMESPACE();

namespace quantkernels::cpu::attention {

template <class Config, class Products>
struct AttentionInBf16 : Attention<Config, PackedTile<Products>> {
  /// Only a bf16 result hides the probabilities' rounding.
  static Tier tier(const AttentionProblem& problem) {
    return problem.out_type == DType::bf16 ? Tier::ordinary : Tier::fallback;
  }
};

template <class Config>
using Bf16DotAttention = AttentionInBf16<Config, VectorProducts<Bf16Words, Bf16DotArithmetic>>;

template <class Config>
using AmxAttention = AttentionInBf16<Config, AmxProducts>;

}  // namespace quantkernels::cpu::attention
