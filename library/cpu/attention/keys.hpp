// Finds a tile of keys and values in a dense, varlen or paged KV cache.
#pragma once

#include <array>
#include <cstdint>

#include "problem/attention.hpp"

namespace quantkernels::cpu::attention {

inline constexpr int max_tile_keys = 128;

template <class T>
using PerKey = std::array<T, max_tile_keys>;

/// One head's rows in a tile.
struct ScatteredRows {
  const char* head;
  const std::int64_t* offsets;  ///< In bytes

  template <class T>
  const T* row(std::int64_t key) const {
    return reinterpret_cast<const T*>(head + offsets[key]);
  }
  ScatteredRows moved(std::int64_t bytes) const { return {head + bytes, offsets}; }
};

/// Where a tile's rows and scales lie in k, or in v.
class TilePlaces {
 public:
  TilePlaces(const HeadTensor& tensor, const HeadScales& scales, int element_bytes)
      : tensor_(&tensor), scales_(&scales), element_bytes_(element_bytes) {}

  /// `scale_row` is the sequence's.
  void find(const AttentionProblem& problem, const Sequence& sequence, int scale_row,
            KeyRange keys);

  KeyRange keys() const { return keys_; }
  int count() const { return keys_.end - keys_.begin; }
  std::int64_t head_bytes() const { return tensor_->head_stride * element_bytes_; }
  ScatteredRows rows(int kv_head) const {
    return {static_cast<const char*>(tensor_->data) + kv_head * head_bytes(), offsets_.data()};
  }
  /// Gives each key's scale times `factor`.
  void read_scales(int kv_head, float factor, PerKey<float>& scales) const;

 private:
  const HeadTensor* tensor_;
  const HeadScales* scales_;
  int element_bytes_;
  KeyRange keys_{};
  bool shares_scale_ = false;
  PerKey<std::int64_t> offsets_{};
  PerKey<const float*> first_scales_{};  // Those of head 0.
};

}  // namespace quantkernels::cpu::attention
