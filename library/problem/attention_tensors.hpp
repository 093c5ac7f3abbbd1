// The tensor views of attention and its KV cache.
#pragma once

#include <cstdint>
#include <limits>

#include "base/divisor.hpp"
#include "base/integers.hpp"
#include "problem/indices.hpp"
#include "quantkernels/attention_scale.hpp"
#include "quantkernels/formats.hpp"

namespace quantkernels::inline problem {

/// A [batch, token, head, element] tensor with a last stride of 1. Strides count elements, and
/// are 0 along an axis of size 1. A varlen tensor is one batch, and a paged one has a batch per
/// page.
struct HeadTensor {
  void* data;
  std::int64_t batch_stride;
  std::int64_t token_stride;
  std::int64_t head_stride;

  template <class T>
  QK_HOST_DEVICE T* row(int batch, int token, int head) const {
    return static_cast<T*>(data) + batch * batch_stride + token * token_stride + head * head_stride;
  }

  /// Whether every row of `size` elements is whole, aligned vectors of `width`.
  bool has_aligned_vectors(DType type, int size, int width) const {
    const std::int64_t sizes = batch_stride | token_stride | head_stride | size;
    return is_aligned(data, width * size_of(type)) && sizes % width == 0;
  }
};

struct TokenSpan {
  int first;
  int length;
  bool is_valid;
};

/// One sequence of a varlen batch, clamped to the tensor's tokens.
QK_HOST_DEVICE inline TokenSpan varlen_span(const Indices& starts, int index, int tokens) {
  const std::int64_t given_begin = starts.at(index);
  const std::int64_t given_end = starts.at(index + 1);
  const int begin = clamped(given_begin, 0, tokens);
  const int end = clamped(given_end, begin, tokens);
  return {begin, end - begin, begin == given_begin && end == given_end};
}

/// An operand's scales. A stride is 0 where one scale spans the axis.
struct HeadScales {
  static constexpr int block_shift = 7;
  static_assert(1 << block_shift == attention_scale_block);

  const float* data;  ///< Null for an operand without scales.
  std::int64_t batch_stride;
  std::int64_t block_stride;
  std::int64_t head_stride;
  int token_shift;  ///< A scale covers 2^token_shift tokens: 1 or 128.

  // For a varlen operand.
  int rows;
  bool has_varlen_blocks;
  bool has_spare_rows;  ///< One for each sequence, so that its blocks can restart.
  Indices block_offsets;

  QK_HOST_DEVICE bool is_per_token() const { return token_shift == 0 && block_stride != 0; }

  /// `batch` may be a page, or a varlen sequence's first row. The token, counted from there, must
  /// exist.
  QK_HOST_DEVICE const float* address(int batch, int token, int head) const {
    return data + batch * batch_stride + (token >> token_shift) * block_stride + head * head_stride;
  }
  QK_HOST_DEVICE float at(int batch, int token, int head) const {
    return data == nullptr ? 1.0F : *address(batch, token, head);
  }

  /// What a sequence passes as `batch`, or −1 if its block offset is out of range.
  QK_HOST_DEVICE int first_row(int sequence, int first_token, int tokens) const {
    if (!has_varlen_blocks || tokens == 0) return sequence;
    if (!block_offsets.is_present()) {
      return (first_token >> token_shift) + (has_spare_rows ? sequence : 0);
    }
    const std::int64_t row = block_offsets.at(sequence);
    return row >= 0 && row < rows - ((tokens - 1) >> token_shift) ? static_cast<int>(row) : -1;
  }
};

/// fp32 numbers by batch and head.
struct PerHead {
  const float* data;  ///< Null in a plan.
  std::int64_t batch_stride;
  std::int64_t head_stride;
  bool is_present;

  QK_HOST_DEVICE const float* address(int batch, int head) const {
    return data + batch * batch_stride + head * head_stride;
  }
  QK_HOST_DEVICE float at(int batch, int head) const { return *address(batch, head); }
};

/// A row of fp32 numbers for each group of heads.
struct ChannelFactors {
  PerHead by_group;
  DivisorOf<int> group;

  QK_HOST_DEVICE bool is_present() const { return by_group.is_present; }
  QK_HOST_DEVICE const float* row(int head) const {
    return by_group.address(0, group.divide(head).quotient);
  }
};

/// An element of a boolean bias.
struct MaskByte {
  QK_HOST_DEVICE explicit operator float() const {
    return is_attended != 0 ? 0 : -std::numeric_limits<float>::infinity();
  }

  std::uint8_t is_attended;
};

/// [batch, head, query, key], with queries and keys counted within their sequence.
struct LogitBias {
  const void* data;
  std::int64_t batch_stride;
  std::int64_t head_stride;
  std::int64_t query_stride;
  std::int64_t key_stride;
  DType type;

  QK_HOST_DEVICE bool is_present() const { return type != DType::none; }

  template <class T>
  QK_HOST_DEVICE const T* row(int batch, int head, int query) const {
    return static_cast<const T*>(data) + batch * batch_stride + head * head_stride +
           query * query_stride;
  }
  QK_HOST_DEVICE float at(int batch, int head, int query, int key) const {
    const std::int64_t column = key * key_stride;
    if (type == DType::fp32) return row<float>(batch, head, query)[column];
    if (type == DType::fp16) return static_cast<float>(row<Fp16>(batch, head, query)[column]);
    if (type == DType::bf16) return static_cast<float>(row<Bf16>(batch, head, query)[column]);
    return static_cast<float>(row<MaskByte>(batch, head, query)[column]);
  }
};

}  // namespace quantkernels::inline problem
