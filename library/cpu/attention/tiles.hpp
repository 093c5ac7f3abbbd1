// A tile of keys and values, and attention's two products with it. Both kinds of tile offer:
//
//   prepare(queries, rows)                    puts a task's queries in the form that `score` takes
//   load(source)                              moves to a tile
//   score(group, queries, scores, ahead)      scores = queries x keys^T
//   accumulate(group, probs, output, ahead)   output = output * decay + probs x values
//
// Each product spreads its share of the next tile's prefetches over its steps.
#pragma once

#include <algorithm>
#include <cstdint>
#include <type_traits>

#include "cpu/attention/formats.hpp"
#include "cpu/attention/panels.hpp"
#include "cpu/attention/schedule.hpp"
#include "cpu/scratch.hpp"

HWY_BEFORE_NAMESPACE();
namespace quantkernels::cpu::attention {
inline namespace HWY_NAMESPACE {

struct TileSource {
  ScatteredRows keys;
  ScatteredRows values;
  int count;
};

/// Multiplies a group of rows with a panel, in vector registers.
template <class WordType, class Arithmetic>
struct VectorProducts {
  using Words = WordType;
  static constexpr int max_rows = rows_per_group;

  /// Calls `use(grid, row, column)` with each part of `left` [rows, words] times the first
  /// `columns` of `panel`. The parts may cover more columns.
  template <class Use>
  HWY_INLINE void multiply(Rows<float> left, int rows, Rows<float> panel, int /*columns*/,
                           int words, const Use& use) const {
    with_constant<max_rows>(rows, [&](auto count) HWY_ATTR {
      use(matmul::multiply<count, panel_vectors, Arithmetic>(left, panel, words), 0, 0);
    });
  }
};

using Fp32Products = VectorProducts<Fp32Words, FusedMultiplyAdd>;

/// Converts keys and values once, into panels in the order in which the products read them.
/// `ScoreProducts`, which compute QK, have no state if they differ from PV's.
template <class Products, class ScoreProducts = Products>
class PackedTile {
  using Words = typename Products::Words;
  using ScoreWords = typename ScoreProducts::Words;

 public:
  static constexpr int max_rows = Products::max_rows;
  static constexpr int max_keys = max_tile_keys;
  static constexpr bool rounds_probabilities = Words::per_word > 1;

  PackedTile(const AttentionProblem& problem, const Formats& formats, int block_rows, Arena& arena)
      : formats_(formats),
        head_size_(problem.head_size),
        value_size_(problem.value_size),
        keys_(head_size_, arena),
        values_(value_size_, arena),
        fetch_step_(
            ceil_div(max_tile_keys * panel_width,
                     ceil_div(block_rows, max_rows) * std::min(value_size_, max_tile_keys))) {}

  void prepare(Rows<float> queries, int rows) const {
    for (int row = 0; row < rows; ++row) ScoreWords::join_columns(queries[row], head_size_);
  }

  void load(const TileSource& source) {
    keys_.pack(formats_.k, source.keys, source.count);
    values_.pack(formats_.v, source.values, source.count);
  }

  HWY_NOINLINE void score(GroupShape group, Rows<float> queries, Rows<float> scores,
                          Lookahead& ahead) {
    const int words = ceil_div(head_size_, ScoreWords::per_word);
    for (int key = 0; key < group.keys; key += panel_width) {
      ahead.fetch(fetch_step_);
      score_products().multiply(queries, group.rows, keys_.from(key), group.keys - key, words,
                                [&](const auto& grid, int row, int column)
                                    HWY_ATTR { store_grid(grid, scores.from(row, key + column)); });
    }
  }

  /// Overwrites the probabilities.
  HWY_NOINLINE void accumulate(GroupShape group, Rows<float> probs, PvAccumulator output,
                               Lookahead& ahead) {
    for (int row = 0; row < group.rows; ++row) Words::join_columns(probs[row], group.keys);
    const int words = ceil_div(group.keys, Words::per_word);
    for (int first = 0; first < value_size_; first += panel_width) {
      ahead.fetch(fetch_step_);
      products_.multiply(probs, group.rows, values_.from(first), value_size_ - first, words,
                         [&](const auto& grid, int row, int column)
                             HWY_ATTR { output.from(row).add(grid, first + column); });
    }
  }

 private:
  HWY_INLINE decltype(auto) score_products() {
    if constexpr (std::is_same_v<ScoreProducts, Products>) {
      return (products_);
    } else {
      return ScoreProducts();
    }
  }

  const Formats& formats_;
  int head_size_;
  int value_size_;
  TransposedPanels<ScoreWords> keys_;
  RowPanels<Words> values_;
  int fetch_step_;
  Products products_;
};

/// Reads keys and values in place. With few rows, as in decoding, packing would not pay.
class DirectTile {
 public:
  static constexpr int max_rows = direct_rows;
  /// Rows that lie a power of two apart compete for a few cache sets, so not many of them fit.
  static constexpr int max_keys = 32;
  static constexpr bool rounds_probabilities = false;

  static bool suits(const AttentionProblem& problem, const Task& task) {
    return std::int64_t{task.sequence.queries} * task.group <= 3 * max_rows &&
           problem.head_size % pair_width == 0 && problem.value_size % pair_width == 0;
  }

  DirectTile(const AttentionProblem& problem, const Formats& formats, int /*block_rows*/,
             Arena& /*arena*/)
      : formats_(formats), head_size_(problem.head_size), value_size_(problem.value_size) {}

  void prepare(Rows<float> /*queries*/, int /*rows*/) const {}
  void load(const TileSource& source) { source_ = source; }

  void score(GroupShape group, Rows<float> queries, Rows<float> scores, Lookahead& ahead) const {
    formats_.k.score(group, queries, source_.keys, head_size_, scores, ahead);
  }

  void accumulate(GroupShape group, Rows<float> probs, PvAccumulator output,
                  Lookahead& ahead) const {
    formats_.v.accumulate(group, probs, source_.values, value_size_, output, ahead);
  }

 private:
  const Formats& formats_;
  int head_size_;
  int value_size_;
  TileSource source_{};
};

}  // namespace HWY_NAMESPACE
}  // namespace quantkernels::cpu::attention
HWY_AFTER_NAMESPACE();
