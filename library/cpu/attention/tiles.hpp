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
        depth_(round_up(head_size_, 4)),
        widened_{
            arena.take<float>(std::size_t{lanes} * round_up(head_size_, std::max(pair_width, 4))),
            round_up(head_size_, std::max(pair_width, 4))},
        keys_(arena.take<float>(std::size_t{max_tile_keys} * depth_)),
        values_(arena.take<float>(std::size_t{max_tile_keys} * round_up(value_size_, panel_width))),
        fetch_step_(
            ceil_div(max_tile_keys * panel_width,
                     ceil_div(block_rows, max_rows) * std::min(value_size_, max_tile_keys))) {}

  void load(const TileSource& source) {
    pack_keys(source.keys, source.count);
    pack_values(source.values, source.count);
  }

  HWY_NOINLINE void score(GroupShape group, Rows<float> queries, Rows<float> scores,
                          Lookahead& ahead) {
    with_constant<max_rows>(group.rows, [&](auto rows) HWY_ATTR {
      for (int key = 0; key < group.keys; key += panel_width) {
        ahead.fetch(fetch_step_);
        store_grid(multiply<rows, panel_vectors>(queries, key_panel(key), head_size_),
                   scores.from(0, key));
      }
    });
  }

  HWY_NOINLINE void accumulate(GroupShape group, Rows<float> probs, PvAccumulator output,
                               Lookahead& ahead) {
    with_constant<max_rows>(group.rows, [&](auto rows) HWY_ATTR {
      for (int column = 0; column < value_size_; column += panel_width) {
        ahead.fetch(fetch_step_);
        output.add(multiply<rows, panel_vectors>(probs, value_panel(column), group.keys), column);
      }
    });
  }

 private:
  /// [element, key], for the keys from this one.
  Rows<float> key_panel(std::int64_t key) const { return {keys_ + key * depth_, panel_width}; }

  /// [key, element], for the elements from this one.
  Rows<float> value_panel(std::int64_t column) const {
    return {values_ + column * max_tile_keys, panel_width};
  }

  HWY_NOINLINE void pack_keys(ScatteredRows keys, int count) {
    for (int first = 0; first < round_up(count, panel_width); first += lanes) {
      // Zeros fill the panel; their scores are masked.
      const int present = std::clamp(count - first, 0, lanes);
      formats_.k.widen({keys.head, keys.offsets + first}, present, head_size_, widened_);
      std::fill(widened_[present], widened_[lanes], 0.0F);
      const Rows<float> panel = key_panel(first - first % panel_width).from(0, first % panel_width);
      for (int element = 0; element < depth_; element += 4) {
        const FourVectors columns = load_columns(widened_[0] + element, widened_.stride);
        QK_UNROLL for (int index = 0; index < 4; ++index) {
          store(columns[index], panel[element + index]);
        }
      }
    }
  }

  void pack_values(ScatteredRows values, int count) {
    for (int column = 0; column < value_size_; column += panel_width) {
      const int width = std::min(panel_width, value_size_ - column);
      const Rows<float> panel = value_panel(column);
      if (width <= panel_width - pair_width) std::fill(panel[0], panel[count], 0.0F);
      formats_.v.widen(values.moved(std::int64_t{column} * formats_.v.bytes), count, width, panel);
    }
  }

  const Formats& formats_;
  int head_size_;
  int value_size_;
  int depth_;
  Rows<float> widened_;
  float* keys_;
  float* values_;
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
