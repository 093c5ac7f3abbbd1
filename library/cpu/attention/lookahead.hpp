// Software prefetching for keys and values, whose rows lie too far apart for the hardware's.
#pragma once

#include <cstdint>

#include "cpu/attention/keys.hpp"
#include "cpu/scratch.hpp"

namespace quantkernels::cpu::attention {

/// Asks for rows a few at a time, so that they arrive while the processor multiplies.
class Lookahead {
 public:
  Lookahead() = default;

  /// Covers some adjacent heads of a tile, each token's heads in turn.
  Lookahead(const TilePlaces& tile, int first_head, int heads, int row_bytes)
      : rows_(tile.rows(first_head)),
        head_bytes_(tile.head_bytes()),
        row_bytes_(row_bytes),
        tokens_(tile.count()),
        heads_(heads) {}

  void fetch(int rows) {
    for (; rows > 0 && token_ < tokens_; --rows) {
      const char* const row = rows_.row<char>(token_) + head_ * head_bytes_;
      for (int byte = 0; byte < row_bytes_; byte += cache_line_bytes) {
        __builtin_prefetch(row + byte, /*write=*/0, /*locality=*/2);
      }
      __builtin_prefetch(row + row_bytes_ - 1, /*write=*/0, /*locality=*/2);
      if (++head_ == heads_) {
        head_ = 0;
        ++token_;
      }
    }
  }

 private:
  ScatteredRows rows_{};
  std::int64_t head_bytes_ = 0;
  int row_bytes_ = 0;
  int tokens_ = 0;
  int heads_ = 0;
  int token_ = 0;
  int head_ = 0;
};

}  // namespace quantkernels::cpu::attention
