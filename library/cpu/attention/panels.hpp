// A tile of keys or values in 32-bit words, in the order in which a product reads it.
#pragma once

#include <algorithm>
#include <cstdint>

#include "cpu/attention/formats.hpp"
#include "cpu/scratch.hpp"

HWY_BEFORE_NAMESPACE();
namespace quantkernels::cpu::attention {
inline namespace HWY_NAMESPACE {

/// How fp32 elements become words, in place. Here each is its own.
struct Fp32Words {
  static constexpr int per_word = 1;
  /// A product's depth is padded with zeros to a multiple of this many words.
  static constexpr int word_step = 4;

  static void join_columns(float* /*row*/, int /*count*/) {}
  static void join_rows(Rows<float> /*panel*/, int /*count*/) {}
};

/// For a product that sums along the tile's rows, as QK does.
template <class Words = Fp32Words>
class TransposedPanels {
 public:
  TransposedPanels(int size, Arena& arena)
      : size_(size),
        depth_(round_up(ceil_div(size, Words::per_word), Words::word_step)),
        widened_{arena.take<float>(std::size_t{lanes} * round_up(size, std::max(pair_width, 4))),
                 round_up(size, std::max(pair_width, 4))},
        data_(arena.take<float>(std::size_t{max_tile_keys} * depth_)) {}

  /// [word, key], for the keys from this one.
  Rows<float> from(std::int64_t key) const { return {data_ + key * depth_, panel_width}; }

  HWY_NOINLINE void pack(const StoredFormat& format, ScatteredRows keys, int count) {
    for (int first = 0; first < round_up(count, panel_width); first += lanes) {
      // Zeros fill the panel; their scores are masked.
      const int present = std::clamp(count - first, 0, lanes);
      format.widen({keys.head, keys.offsets + first}, present, size_, widened_);
      for (int key = 0; key < present; ++key) Words::join_columns(widened_[key], size_);
      std::fill(widened_[present], widened_[lanes], 0.0F);
      const Rows<float> panel = from(first - first % panel_width).from(0, first % panel_width);
      for (int word = 0; word < depth_; word += 4) {
        const FourVectors columns = load_columns(widened_[0] + word, widened_.stride);
        QK_UNROLL for (int index = 0; index < 4; ++index) {
          store(columns[index], panel[word + index]);
        }
      }
    }
  }

 private:
  int size_;
  int depth_;
  Rows<float> widened_;
  float* data_;
};

/// For a product that sums over the tile's keys, as PV does.
template <class Words = Fp32Words>
class RowPanels {
 public:
  RowPanels(int size, Arena& arena)
      : size_(size),
        data_(arena.take<float>(std::size_t{max_tile_keys} * round_up(size, panel_width))) {}

  /// [word of keys, element], for the elements from this one.
  Rows<float> from(std::int64_t column) const {
    return {data_ + column * max_tile_keys, panel_width};
  }

  void pack(const StoredFormat& format, ScatteredRows values, int count) const {
    for (int column = 0; column < size_; column += panel_width) {
      const int width = std::min(panel_width, size_ - column);
      const Rows<float> panel = from(column);
      if (width <= panel_width - pair_width) std::fill(panel[0], panel[count], 0.0F);
      format.widen(values.moved(std::int64_t{column} * format.bytes), count, width, panel);
      Words::join_rows(panel, count);
    }
  }

 private:
  int size_;
  float* data_;
};

}  // namespace HWY_NAMESPACE
}  // namespace quantkernels::cpu::attention
HWY_AFTER_NAMESPACE();
