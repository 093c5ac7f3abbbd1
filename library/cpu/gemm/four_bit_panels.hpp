// Widens a chunk of a 4-bit b into panels, which then multiply as a 16-bit b's do.
// Words are transposed before they are widened, which takes an eighth of the shuffles.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>

#include "cpu/gemm/nibbles.hpp"
#include "cpu/gemm/panel_scales.hpp"

HWY_BEFORE_NAMESPACE();
namespace quantkernels::cpu::gemm {
inline namespace HWY_NAMESPACE {

/// fp32 panels hold the scaled weights. bf16 would round those, so there the scales go on the sums.
template <class Arithmetic>
inline constexpr bool folds_scales = Arithmetic::per_word == 1;

/// Lays the window out as `Packer::pack_b` does, in panels whose `height` takes whole words of
/// codes. The last panel's spare columns are not cleared, as nothing reads their sums.
template <class Arithmetic, class B>
void pack_four_bit(const GemmProblem& problem, const Window& b, int height, int panel_columns,
                   float* packed) {
  constexpr int per_word = Arithmetic::per_word;
  LaneRows<chunk_words<float> * per_word / nibbles_per_word> words;
  LaneScales scales;
  LaneScales zero_points;
  const int word_count = ceil_div(b.depth, nibbles_per_word);

  const auto stage = [&](const Window& part) HWY_ATTR {
    for (int row = 0; row < part.rows; ++row) {
      const std::uint8_t* const codes =
          problem.b.nibbles_at(b.group, part.first_row + row, b.first_k);
      for (int byte = 0; byte < b.depth / 2; byte += cache_line_bytes) {
        prefetch(codes + byte, lanes * problem.b.row_stride / 2);
      }
      std::memcpy(words.rows()[row], codes, b.depth / 2);
    }
    words.transpose(word_count);
    if constexpr (folds_scales<Arithmetic>) scales.read(problem.b_scales, part);
    if (problem.has_zero_points()) zero_points.read(problem.b_zero_points, part);
  };

  for (int row = 0; row < round_up(b.rows, panel_columns); row += lanes) {
    if (row < b.rows) stage(b.rows_from(row, lanes));
    const Rows<float> panel{
        packed + row / panel_columns * panel_columns * height + row % panel_columns, panel_columns};
    int k = 0;
    for (; k < b.depth; k += nibbles_per_word) {
      const Ints codes = as_ints(words[k / nibbles_per_word]);
      const Floats zero_point = problem.has_zero_points() ? zero_points.at(k) : floats(0);
      const auto value = [&](int place) HWY_ATTR {
        return hn::Sub(widen_nibbles<B>(codes, place), zero_point);
      };
      QK_UNROLL for (int place = 0; place < nibbles_per_word; place += per_word) {
        float* const to = panel[(k + place) / per_word];
        if constexpr (folds_scales<Arithmetic>) {
          store(hn::Mul(value(place), scales.at(k)), to);
        } else {
          store(Arithmetic::pair(value(place), value(place + 1)), to);
        }
      }
    }
    for (int word = k / per_word; word < height; ++word) store(floats(0), panel[word]);
  }
}

}  // namespace HWY_NAMESPACE
}  // namespace quantkernels::cpu::gemm
HWY_AFTER_NAMESPACE();
