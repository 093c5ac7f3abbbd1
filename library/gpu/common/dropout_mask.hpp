// Which of a tile's probabilities attention's dropout keeps. A block draws it together, in shared
// memory, so that no draw is repeated whatever the layout of the MMAs.
#pragma once

#include <cstdint>

#include "base/integers.hpp"
#include "gpu/common/logit_transform.hpp"

namespace quantkernels::gpu::inline common {

template <int rows, int keys>
class DropoutMask {
 public:
  /// The whole block calls this, and a barrier follows. `row_of(row)` gives a LogitRow.
  template <int threads, class RowOf>
  QK_DEVICE void draw(const SeededDropout& dropout, int batch, int first_key, RowOf row_of) {
    const DropoutStream stream = dropout.stream();
#pragma unroll 1
    for (int index = unhoisted_thread_index(); index < rows * row_words; index += threads) {
      const auto [query, head] = row_of(index / row_words);
      const int key = first_key + index % row_words * word_keys;
      words_[index] = stream.kept_keys(batch, head, query, key / word_keys) >> key % word_keys;
    }
  }

  /// Zeroes what is dropped from a wave's tile, whose rows begin at `first_row`.
  template <LogitTile Tile>
  QK_DEVICE void apply(Tile& tile, int first_row) const {
    for_each_logit(tile, [&](float& value, int i, int column) {
      const std::uint32_t word =
          words_[(first_row + Tile::row(i)) * row_words + column / word_keys];
      if ((word >> Tile::first_column() & 1U << column % word_keys) == 0) value = 0;
    });
  }

 private:
  static constexpr int word_keys = DropoutStream::word_keys;
  static constexpr int row_words = ceil_div(keys, word_keys);

  std::uint32_t words_[rows * row_words];
};

}  // namespace quantkernels::gpu::inline common
