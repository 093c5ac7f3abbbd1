// Software prefetching for keys and values, whose rows lie too far apart for the hardware's.
#pragma once

#include <cstdint>

#include "cpu/scratch.hpp"
#include "problem/attention.hpp"

namespace quantkernels::cpu {

/// Asks for rows a few at a time, so that they arrive while the processor multiplies.
class Lookahead {
 public:
  struct Extent {
    int tokens;
    int heads;
    int elements;
  };

  Lookahead() = default;

  /// Covers the rows of `tensor` from `first` on, each token's heads in turn.
  template <class T>
  Lookahead(const HeadTensor& tensor, const T* first, Extent extent)
      : first_(reinterpret_cast<const char*>(first)),
        token_stride_(tensor.token_stride * std::int64_t{sizeof(T)}),
        head_stride_(tensor.head_stride * std::int64_t{sizeof(T)}),
        row_bytes_(extent.elements * int{sizeof(T)}),
        tokens_(extent.tokens),
        heads_(extent.heads) {}

  void fetch(int rows) {
    for (; rows > 0 && token_ < tokens_; --rows) {
      const char* const row = first_ + token_ * token_stride_ + head_ * head_stride_;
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
  const char* first_ = nullptr;
  std::int64_t token_stride_ = 0;
  std::int64_t head_stride_ = 0;
  int row_bytes_ = 0;
  int tokens_ = 0;
  int heads_ = 0;
  int token_ = 0;
  int head_ = 0;
};

}  // namespace quantkernels::cpu
