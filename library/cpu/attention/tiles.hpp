// A tile of keys and values, and attention's two products with it. Both kinds of tile offer:
//
//   load(source)                              moves to a tile
//   score(group, queries, scores, ahead)      scores = queries x keys^T
//   accumulate(group, probs, output, ahead)   output = output * decay + probs x values
//
// Each product spreads its share of the next tile's prefetches over its steps.
#pragma once

#include <algorithm>
#include <cstdint>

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

/// Converts keys and values once, into fp32 panels in the order in which the products read them.
class PackedTile {
 public:
  static constexpr int max_rows = rows_per_group;
  static constexpr int max_keys = max_tile_keys;

  PackedTile(const AttentionProblem& problem, const Formats& formats, int block_rows, Arena& arena)
      : formats_(formats),
        head_size_(problem.head_size),
        value_size_(problem.value_size),
        keys_(head_size_, arena),
        values_(value_size_, arena),
        fetch_step_(
            ceil_div(max_tile_keys * panel_width,
                     ceil_div(block_rows, max_rows) * std::min(value_size_, max_tile_keys))) {}

  void load(const TileSource& source) {
    keys_.pack(formats_.k, source.keys, source.count);
    values_.pack(formats_.v, source.values, source.count);
  }

  HWY_NOINLINE void score(GroupShape group, Rows<float> queries, Rows<float> scores,
                          Lookahead& ahead) {
    with_constant<max_rows>(group.rows, [&](auto rows) HWY_ATTR {
      for (int key = 0; key < group.keys; key += panel_width) {
        ahead.fetch(fetch_step_);
        store_grid(multiply<rows, panel_vectors>(queries, keys_.from(key), head_size_),
                   scores.from(0, key));
      }
    });
  }

  HWY_NOINLINE void accumulate(GroupShape group, Rows<float> probs, PvAccumulator output,
                               Lookahead& ahead) {
    with_constant<max_rows>(group.rows, [&](auto rows) HWY_ATTR {
      for (int column = 0; column < value_size_; column += panel_width) {
        ahead.fetch(fetch_step_);
        output.add(multiply<rows, panel_vectors>(probs, values_.from(column), group.keys), column);
      }
    });
  }

 private:
  const Formats& formats_;
  int head_size_;
  int value_size_;
  TransposedPanels keys_;
  RowPanels values_;
  int fetch_step_;
};

/// Reads keys and values in place. With few rows, as in decoding, packing would not pay.
class DirectTile {
 public:
  static constexpr int max_rows = direct_rows;
  /// Rows that lie a power of two apart compete for a few cache sets, so not many of them fit.
  static constexpr int max_keys = 32;

  static bool suits(const AttentionProblem& problem, const Task& task) {
    return std::int64_t{task.sequence.queries} * task.group <= 3 * max_rows &&
           problem.head_size % pair_width == 0 && problem.value_size % pair_width == 0;
  }

  DirectTile(const AttentionProblem& problem, const Formats& formats, int /*block_rows*/,
             Arena& /*arena*/)
      : formats_(formats), head_size_(problem.head_size), value_size_(problem.value_size) {}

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
