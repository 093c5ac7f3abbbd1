// A validated call of quantize_heads, and the steps that its back ends share.
#pragma once

#include <cstddef>
#include <cstdint>

#include "base/integers.hpp"
#include "base/kernel.hpp"
#include "numerics/hadamard.hpp"
#include "problem/attention.hpp"
#include "problem/head_output.hpp"

namespace quantkernels::inline problem {

/// Up to 128 tokens of one sequence. With a head, it is a unit of work.
struct TokenTile {
  int sequence;
  int first;   ///< Along the token axis.
  int tokens;  ///< 0 for a tile that a varlen batch leaves unused.
};

/// How many tokens share a scale.
enum class ScaleReach : std::uint8_t { token, tile, sequence };

/// A pass over the input. The first two leave one result per unit in scratch memory.
enum class HeadPass : std::uint8_t { sum_columns, find_amax, write_codes };

struct QuantizeHeadsProblem {
  static constexpr const char* operation = "quantize_heads";
  static constexpr int tile_tokens = attention_scale_block;
  static constexpr int max_size = max_mla_head_size;

  DType input_type;
  DType codes_type;
  int batches;
  int tokens;  ///< The length of the token axis
  int heads;
  int size;
  HeadTensor input;
  ChannelFactors factors;
  HeadOutput output;  ///< It computes only those scales that one unit can.
  Indices cu_seqlens;
  Hadamard hadamard;

  PerHead mean;
  bool computes_mean;
  ScaleReach reach;
  bool computes_wide_scales;
  int scale_batches;  ///< Of the scales wider than a tile: `batches` or 1
  int scale_heads;

  QK_HOST_DEVICE std::int64_t tiles() const {
    return cu_seqlens.is_present() ? tokens / tile_tokens + batches
                                   : std::int64_t{batches} * ceil_div(tokens, tile_tokens);
  }
  QK_HOST_DEVICE std::int64_t units() const { return tiles() * heads; }

  /// A varlen batch numbers its tiles as it does its rows of scales.
  QK_HOST_DEVICE TokenTile tile(std::int64_t index) const {
    int sequence = 0;
    for (int end = batches; end - sequence > 1;) {
      const int middle = (sequence + end) / 2;
      (first_tile(middle) <= index ? sequence : end) = middle;
    }
    const TokenSpan span = span_of(sequence);
    const std::int64_t skipped = (index - first_tile(sequence)) * tile_tokens;
    if (skipped < 0 || skipped >= span.length) return {sequence, 0, 0};
    const int left = span.length - static_cast<int>(skipped);
    return {sequence, span.first + span.length - left, left < tile_tokens ? left : tile_tokens};
  }

  /// What a token of the tile is multiplied by. `amax` is the token's or the tile's.
  QK_HOST_DEVICE float multiplier(std::int64_t tile_index, const TokenTile& tile, int token,
                                  int head, MagnitudeBits amax, bool records) const {
    if (!cu_seqlens.is_present() || reach == ScaleReach::sequence) {
      return output.multiplier(tile.sequence, token, head, amax, records);
    }
    const int row = reach == ScaleReach::token ? token : static_cast<int>(tile_index);
    return output.multiplier(row, 0, head, amax, records);
  }

  QK_HOST_DEVICE std::int64_t mean_count() const { return std::int64_t{batches} * heads * size; }

  /// Adds up one column's sums, in a fixed order. An empty sequence has mean 0.
  QK_HOST_DEVICE void finish_mean(std::int64_t index, const float* sums) const {
    const int column = static_cast<int>(index % size);
    const int head = static_cast<int>(index / size % heads);
    const int sequence = static_cast<int>(index / size / heads);
    const int length = span_of(sequence).length;
    const std::int64_t first = (first_tile(sequence) * heads + head) * size + column;
    float total = 0;
    for (std::int64_t tile = 0; tile * tile_tokens < length; ++tile) {
      total += sums[first + tile * heads * size];
    }
    const_cast<float*>(mean.address(sequence, head))[column] =
        length > 0 ? total / static_cast<float>(length) : 0.0F;
  }

  QK_HOST_DEVICE std::int64_t wide_scale_count() const {
    return std::int64_t{scale_batches} * scale_heads;
  }

  /// One of `workers` reduces its part of the units that a wide scale covers.
  QK_HOST_DEVICE MagnitudeBits wide_amax(std::int64_t index, const MagnitudeBits* by_unit,
                                         int worker, int workers) const {
    const int sequence = static_cast<int>(index / scale_heads);
    const bool spans_batch = scale_batches != batches;
    const std::int64_t first = spans_batch ? 0 : first_tile(sequence) * heads;
    const std::int64_t tile_count =
        spans_batch ? tiles() : ceil_div(span_of(sequence).length, tile_tokens);
    MagnitudeBits amax = 0;
    for (std::int64_t unit = index % scale_heads + std::int64_t{worker} * scale_heads;
         unit < tile_count * heads; unit += std::int64_t{workers} * scale_heads) {
      amax = by_unit[first + unit] > amax ? by_unit[first + unit] : amax;
    }
    return amax;
  }

  QK_HOST_DEVICE void finish_wide_scale(std::int64_t index, MagnitudeBits amax) const {
    const float* scale = output.scales.address(static_cast<int>(index / scale_heads), 0,
                                               static_cast<int>(index % scale_heads));
    *const_cast<float*>(scale) = ScaleRule{output.largest_code, false}.scale_for(amax);
  }

  /// The passes use it one after the other.
  std::size_t scratch_words() const {
    return units() * (computes_mean ? size : computes_wide_scales ? 1 : 0);
  }

  InstanceKey key() const { return InstanceKey({input_type, codes_type}); }
  /// Scales and means are written even where there are no tokens.
  bool is_empty() const { return heads == 0 && !computes_wide_scales; }

 private:
  QK_HOST_DEVICE TokenSpan span_of(int sequence) const {
    if (!cu_seqlens.is_present()) return {0, tokens, true};
    return sequence < batches ? varlen_span(cu_seqlens, sequence, tokens) : TokenSpan{};
  }
  QK_HOST_DEVICE std::int64_t first_tile(int sequence) const {
    return cu_seqlens.is_present() ? span_of(sequence).first / tile_tokens + sequence
                                   : std::int64_t{sequence} * ceil_div(tokens, tile_tokens);
  }
};

}  // namespace quantkernels::inline problem
