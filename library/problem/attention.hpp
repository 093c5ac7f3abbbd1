// A validated attention call, as every back end's kernels take it.
#pragma once

#include <cstdint>

#include "problem/kernel.hpp"
#include "quantkernels/attention_scale.hpp"
#include "quantkernels/formats.hpp"

namespace quantkernels {

inline constexpr int max_head_size = 256;
/// The most queries, keys, heads or batches. It leaves a sum of two of them room in an int.
inline constexpr int max_attention_extent = 1 << 29;

/// A [batch, token, head, element] tensor whose elements are adjacent. Strides count elements,
/// and are 0 along an axis of size 1.
struct HeadTensor {
  void* data;
  std::int64_t batch_stride;
  std::int64_t token_stride;
  std::int64_t head_stride;

  template <class T>
  QK_HOST_DEVICE T* row(int batch, int token, int head) const {
    return static_cast<T*>(data) + batch * batch_stride + token * token_stride + head * head_stride;
  }
};

/// An operand's scales. A stride is 0 where one scale spans the axis.
struct HeadScales {
  const float* data;  ///< Null for an operand without scales.
  std::int64_t batch_stride;
  std::int64_t block_stride;
  std::int64_t head_stride;

  /// The token must exist.
  QK_HOST_DEVICE float at(int batch, int token, int head) const {
    if (data == nullptr) return 1.0F;
    const int block = token / attention_scale_block;
    return data[batch * batch_stride + block * block_stride + head * head_stride];
  }
};

struct AttentionProblem {
  static constexpr const char* operation = "attention";

  int batches;
  int queries;
  int keys;  ///< May be 0, and then no row sees a key.
  int heads;
  int kv_heads;
  int head_size;   ///< Of q and k: 1 to `max_head_size`.
  int value_size;  ///< Of v and out: 1 to `max_head_size`.

  DType input_type;
  DType out_type;
  AttentionQuantScale scale_mode;

  HeadTensor q, k, v, out;
  HeadTensor lse;  ///< One float per row; `data` is null when it is not wanted.
  HeadScales q_scales, k_scales, v_scales;

  float softmax_scale;  ///< Finite; may be zero or negative.
  bool causal;
  int diagonal;  ///< Query i is level with key i + diagonal.

  QK_HOST_DEVICE int kv_head(int head) const { return head / (heads / kv_heads); }

  /// A query sees the keys before this one.
  QK_HOST_DEVICE int key_end(int query) const {
    const int end = causal ? query + diagonal + 1 : keys;
    return end < 0 ? 0 : end < keys ? end : keys;
  }

  InstanceKey key() const { return {{input_type}, scale_mode}; }
  bool is_empty() const { return batches == 0 || queries == 0 || heads == 0; }
};

}  // namespace quantkernels
