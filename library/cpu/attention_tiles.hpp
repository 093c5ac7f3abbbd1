// A tile of keys and values, and attention's two products with it. Both kinds of tile offer:
//
//   load(source)                              moves to a tile
//   score(group, queries, scores, ahead)      scores = queries x keys^T
//   accumulate(group, weights, output, ahead) output = output * decay + weights x values * scale
//
// Each product spreads its share of the next tile's prefetches over its steps.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "cpu/attention_schedule.hpp"
#include "cpu/lookahead.hpp"
#include "cpu/products.hpp"
#include "cpu/scratch.hpp"
#include "problem/attention.hpp"

HWY_BEFORE_NAMESPACE();
namespace quantkernels::cpu {
inline namespace HWY_NAMESPACE {

/// A tile lies within one block of scales.
inline constexpr int max_tile_keys = attention_scale_block;

/// The columns of one product: as many as leave registers for its operands.
inline constexpr int panel_vectors = vector_registers / 8;
inline constexpr int panel_width = panel_vectors * lanes;

template <class T>
struct TileSource {
  Rows<const T> keys;
  Rows<const T> values;
  int count;
};

/// The part of a tile's products that one pass through the registers computes.
struct GroupShape {
  int rows;
  int keys;
};

/// Rows of running sums, each with room for whole panels.
struct WeightedSums {
  Rows<float> rows;
  const float* decay;
  float scale;

  template <std::size_t count, std::size_t vectors>
  HWY_INLINE void add(const VectorGrid<count, vectors>& sums, int column,
                      float factor = 1.0F) const {
    const Floats gain = hn::Set(FloatTag(), scale * factor);
    QK_UNROLL for (std::size_t row = 0; row < count; ++row) {
      const Floats kept = hn::Set(FloatTag(), decay[row]);
      float* const start = rows[row] + column;
      QK_UNROLL for (std::size_t vector = 0; vector < vectors; ++vector) {
        float* const sum = start + vector * lanes;
        store(hn::MulAdd(load(sum), kept, hn::Mul(sums[row][vector], gain)), sum);
      }
    }
  }
};

/// Converts keys and values once, into fp32 panels in the order in which the products read them.
class PackedTile {
 public:
  static constexpr int max_rows = rows_per_group;
  static constexpr int max_keys = max_tile_keys;

  PackedTile(const AttentionProblem& problem, int block_rows, Arena& arena)
      : head_size_(problem.head_size),
        value_size_(problem.value_size),
        depth_(round_up(head_size_, 4)),
        keys_(arena.take<float>(std::size_t{max_tile_keys} * depth_)),
        values_(arena.take<float>(std::size_t{max_tile_keys} * round_up(value_size_, panel_width))),
        fetch_step_(
            ceil_div(max_tile_keys * panel_width,
                     ceil_div(block_rows, max_rows) * std::min(value_size_, max_tile_keys))) {}

  template <class T>
  void load(const TileSource<T>& source) {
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

  HWY_NOINLINE void accumulate(GroupShape group, Rows<float> weights, WeightedSums output,
                               Lookahead& ahead) {
    with_constant<max_rows>(group.rows, [&](auto rows) HWY_ATTR {
      for (int column = 0; column < value_size_; column += panel_width) {
        ahead.fetch(fetch_step_);
        output.add(multiply<rows, panel_vectors>(weights, value_panel(column), group.keys), column);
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

  /// Reads zeros past the row's end.
  template <class T>
  static HWY_INLINE Floats load_padded(const T* row, int column, int size) {
    if (column + lanes <= size) return cpu::load(row + column);
    return column < size ? load_first(row + column, size - column) : hn::Zero(FloatTag());
  }

  template <class T>
  HWY_NOINLINE void pack_keys(Rows<const T> keys, int count) {
    HWY_ALIGN std::array<float, std::size_t{lanes} * max_head_size> buffer;
    const Rows<float> converted{buffer.data(), round_up(depth_, lanes)};
    for (int first = 0; first < round_up(count, panel_width); first += lanes) {
      for (int row = 0; row < lanes; ++row) {
        // The last key fills the panel; its extra scores are hidden.
        const T* const key = keys[std::min(first + row, count - 1)];
        for (int column = 0; column < depth_; column += lanes) {
          store(load_padded(key, column, head_size_), converted[row] + column);
        }
      }
      const Rows<float> panel = key_panel(first - first % panel_width).from(0, first % panel_width);
      for (int element = 0; element < depth_; element += 4) {
        const FourVectors columns = load_columns(converted[0] + element, converted.stride);
        QK_UNROLL for (int index = 0; index < 4; ++index) {
          store(columns[index], panel[element + index]);
        }
      }
    }
  }

  template <class T>
  HWY_NOINLINE void pack_values(Rows<const T> values, int count) {
    for (int key = 0; key < count; ++key) {
      for (int column = 0; column < value_size_; column += panel_width) {
        float* const row = value_panel(column)[key];
        QK_UNROLL for (int offset = 0; offset < panel_width; offset += lanes) {
          store(load_padded(values[key], column + offset, value_size_), row + offset);
        }
      }
    }
  }

  int head_size_;
  int value_size_;
  int depth_;
  float* keys_;
  float* values_;
  int fetch_step_;
};

/// Reads keys and values where they lie. With few rows, as in decoding, packing would not pay.
template <class T>
class DirectTile {
 public:
  static constexpr int max_rows = 4;
  /// Rows that lie a power of two apart compete for a few cache sets, so not many of them fit.
  static constexpr int max_keys = 32;

  static bool suits(const AttentionProblem& problem, std::int64_t rows) {
    return rows <= 3 * max_rows && problem.head_size % (2 * lanes) == 0 &&
           problem.value_size % (2 * lanes) == 0;
  }

  DirectTile(const AttentionProblem& problem, int /*block_rows*/, Arena& /*arena*/)
      : head_size_(problem.head_size),
        value_size_(problem.value_size),
        fetch_step_(ceil_div(max_keys * 2 * lanes, value_size_)) {}

  void load(const TileSource<T>& source) { source_ = source; }

  HWY_NOINLINE void score(GroupShape group, Rows<float> queries, Rows<float> scores,
                          Lookahead& ahead) {
    with_constant<max_rows>(group.rows, [&](auto rows) HWY_ATTR {
      for (int first = 0; first < group.keys; first += 4) {
        ahead.fetch(4);
        std::array<const T*, 4> keys{};
        QK_UNROLL for (int key = 0; key < 4; ++key) {
          keys[key] = source_.keys[std::min(first + key, group.keys - 1)];
        }
        dot_products<rows>(queries, keys, head_size_, scores.from(0, first));
      }
    });
  }

  HWY_NOINLINE void accumulate(GroupShape group, Rows<float> weights, WeightedSums output,
                               Lookahead& ahead) {
    with_constant<max_rows>(group.rows, [&](auto rows) HWY_ATTR {
      // Eight sums or more hide the latency of a multiply-add.
      constexpr int wide = rows == 1 ? 8 : rows == 2 ? 4 : panel_vectors;
      const int done = accumulate_from<rows, wide>(0, group.keys, weights, output, ahead);
      if constexpr (wide > 2) accumulate_from<rows, 2>(done, group.keys, weights, output, ahead);
    });
  }

 private:
  /// Goes on while `vectors` fit in a row, and returns the column at which it stopped.
  template <int rows, int vectors>
  HWY_INLINE int accumulate_from(int column, int keys, Rows<float> weights, WeightedSums output,
                                 Lookahead& ahead) {
    for (; column + vectors * lanes <= value_size_; column += vectors * lanes) {
      ahead.fetch(fetch_step_ * vectors / 2);
      output.add(multiply<rows, vectors>(weights, source_.values.from(0, column), keys), column,
                 pair_factor<T>);
    }
    return column;
  }

  int head_size_;
  int value_size_;
  int fetch_step_;
  TileSource<T> source_{};
};

}  // namespace HWY_NAMESPACE
}  // namespace quantkernels::cpu
HWY_AFTER_NAMESPACE();
