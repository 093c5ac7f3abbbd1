// A validated attention call, as every back end's kernels take it.
#pragma once

#include <algorithm>
#include <cstdint>
#include <type_traits>

#include "base/divisor.hpp"
#include "base/kernel.hpp"
#include "formats/traits.hpp"
#include "problem/attention_tensors.hpp"
#include "problem/seeded_dropout.hpp"

namespace quantkernels::inline problem {

inline constexpr int max_head_size = 512;
/// MLA, whose values are the first columns of its keys, may have larger heads.
inline constexpr int max_mla_head_size = 576;
/// The most queries, keys, heads or batches. The sum of two still fits an int.
inline constexpr int max_attention_extent = 1 << 29;
inline constexpr int unbounded_window = 2 * max_attention_extent;
/// A sequence with at most this many queries is decoding. On a GPU, a batch that may hold both
/// kinds becomes two Problems, each with its own instance.
inline constexpr int max_decode_queries = 16;

/// K has the narrower of Q's type and V's.
template <class Config>
using KeyTypeOf = std::conditional_t<is_quantized<typename Config::Input>, typename Config::Input,
                                     typename Config::Value>;

struct KeyRange {
  int begin;
  int end;  ///< Never below `begin`.
};

/// One entry of the batch. Its queries and keys are counted from its own start.
struct Sequence {
  int index;
  int queries;       ///< 0 if this Problem leaves the sequence to another.
  int keys;          ///< 0 if it is not valid.
  int padding;       ///< So many of them, from the first, are masked.
  int diagonal;      ///< Query i is aligned with key i + diagonal.
  int query_offset;  ///< Where it starts in a varlen batch.
  int key_offset;
  int q_scale_row;
  int k_scale_row;
  int v_scale_row;
  /// Whether its lengths and offsets are in range. If not, a GPU writes NaN to its `queries` rows.
  bool is_valid;
};

/// Where a key lies in k and v.
struct KeyPlace {
  int batch;  ///< Or its page, which is −1 if the table's entry is out of range.
  int token;
};

/// The sizes that `cost` and split-KV use.
struct TypicalSizes {
  int batches;
  int queries;
  int keys;
};

struct AttentionProblem {
  static constexpr const char* operation = "attention";

  int batches;
  int queries;  ///< Of each sequence, or an upper bound if lengths are given.
  int keys;     ///< Likewise. May be 0, and then every row is fully masked.
  int heads;
  int kv_heads;
  int head_size;   ///< Of q and k
  int value_size;  ///< Of v and out

  DType input_type;  ///< Q's
  DType value_type;
  DType out_type;  ///< fp32, fp16, bf16, e4m3, e4m3fnuz or int8
  AttentionQuantScale scale_mode;

  HeadTensor q, k, v, out;
  HeadTensor lse;  ///< One float per row; `data` is null when it is not wanted.
  HeadScales q_scales, k_scales, v_scales;
  PerHead out_scales;  ///< An 8-bit output is cast(value × (1 / scale)). Its batch stride is 0.

  Indices cu_seqlens_q, cu_seqlens_k, q_lengths, kv_lengths, left_padding, page_table;
  int query_tokens;  ///< The length of q's token axis
  int key_tokens;    ///< The length of k's, which in a paged KV cache is the page size
  int pages;
  DivisorOf<std::int32_t> page_size;
  /// Sequences whose number of queries lies outside these are left to another Problem.
  int fewest_queries;
  int most_queries;

  bool is_top_left;
  int window_left;   ///< From 0 to `unbounded_window`
  int window_right;  ///< 0 under a causal mask
  bool has_chunks;
  DivisorOf<std::int32_t> chunk_size;  ///< At most `max_attention_extent`

  float softmax_scale;  ///< Finite; may be zero or negative.
  float softcap;        ///< 0 for none
  LogitBias bias;
  PerHead alibi_slopes;
  PerHead sinks;
  PerHead k_mean;  ///< By KV head; `head_size` contiguous numbers each.

  bool batch_invariant;
  bool fast_accumulate;
  SeededDropout dropout;

  QK_HOST_DEVICE int kv_head(int head) const { return head / (heads / kv_heads); }
  QK_HOST_DEVICE bool is_paged() const { return page_table.is_present(); }
  /// Whether only the device knows the sequences' lengths.
  QK_HOST_DEVICE bool has_lengths() const { return has_query_lengths() || has_key_lengths(); }
  QK_HOST_DEVICE bool has_query_lengths() const {
    return cu_seqlens_q.is_present() || q_lengths.is_present();
  }
  QK_HOST_DEVICE bool has_key_lengths() const {
    return cu_seqlens_k.is_present() || kv_lengths.is_present() || left_padding.is_present();
  }
  /// Whether nothing else decides a sequence's live keys, beside the window.
  bool has_only_kv_lengths() const {
    return kv_lengths.is_present() && !has_query_lengths() && !cu_seqlens_k.is_present() &&
           !left_padding.is_present() && !has_chunks;
  }
  QK_HOST_DEVICE bool has_score_modifiers() const {
    return softcap != 0 || bias.is_present() || alibi_slopes.is_present;
  }
  /// Softmax ignores a shift of a whole row, but these depend on it.
  QK_HOST_DEVICE bool restores_mean() const {
    return k_mean.is_present && (softcap != 0 || sinks.is_present || lse.data != nullptr);
  }
  /// Whether a scale of K or V may change along a sequence. It goes by the scale mode, since the
  /// strides of a short cache's blocks are 0.
  bool has_fine_scales() const {
    return scale_mode == AttentionQuantScale::BLOCKSCALE &&
           (k_scales.data != nullptr || v_scales.data != nullptr);
  }
  bool values_are_keys() const {
    return v.data == k.data && v.batch_stride == k.batch_stride &&
           v.token_stride == k.token_stride && v.head_stride == k.head_stride &&
           value_size <= head_size;
  }

  /// Reads the lengths, so it runs where the tensors are.
  QK_HOST_DEVICE Sequence sequence(int index) const {
    const TokenSpan rows = query_span(index);
    const TokenSpan columns = key_span(index);
    Sequence found{.index = index,
                   .queries = rows.length,
                   .keys = columns.length,
                   .padding = 0,
                   .diagonal = is_top_left ? 0 : columns.length - rows.length,
                   .query_offset = rows.first,
                   .key_offset = columns.first,
                   .q_scale_row = q_scales.first_row(index, rows.first, rows.length),
                   .k_scale_row = k_scales.first_row(index, columns.first, columns.length),
                   .v_scale_row = v_scales.first_row(index, columns.first, columns.length),
                   .is_valid = rows.is_valid && columns.is_valid};
    if (found.q_scale_row < 0 || found.k_scale_row < 0 || found.v_scale_row < 0) {
      found.is_valid = false;
    }
    if (left_padding.is_present()) {
      const std::int64_t padding = left_padding.at(index);
      found.padding = clamped(padding, 0, found.keys);
      found.is_valid &= found.padding == padding;
      if (is_top_left) found.diagonal = found.padding;
    }
    if (!found.is_valid) found.keys = found.padding = 0;
    return found;
  }

  /// The same in far fewer instructions, if it `has_only_kv_lengths`.
  QK_HOST_DEVICE Sequence sequence_by_kv_length(int index) const {
    const std::int64_t length = kv_lengths.at(index);
    const bool is_valid = length >= 0 && length <= keys;
    Sequence found = sequence_like(queries, is_valid ? static_cast<int>(length) : 0);
    found.index = found.q_scale_row = found.k_scale_row = found.v_scale_row = index;
    found.is_valid = is_valid;
    return found;
  }

  /// One of these lengths, for estimates.
  QK_HOST_DEVICE Sequence sequence_like(int query_count, int key_count) const {
    Sequence like{};
    like.queries = query_count;
    like.keys = key_count;
    like.diagonal = is_top_left ? 0 : key_count - query_count;
    return like;
  }

  /// The rows that a sequence was given, whatever the bounds are.
  QK_HOST_DEVICE TokenSpan given_queries(int index) const {
    const TokenSpan room = cu_seqlens_q.is_present()
                               ? varlen_span(cu_seqlens_q, index, query_tokens)
                               : TokenSpan{0, query_tokens, true};
    if (!q_lengths.is_present()) return room;
    const std::int64_t length = q_lengths.at(index);
    if (length < 0 || length > room.length) return {room.first, room.length, false};
    return {room.first, static_cast<int>(length), room.is_valid};
  }

  /// `sequence(index).queries`, with less to read.
  QK_HOST_DEVICE int queries_of(int index) const { return query_span(index).length; }

  /// A sequence's keys after its padding, without the checks, which could only take keys away.
  QK_HOST_DEVICE int most_keys_of(int index) const {
    auto length = static_cast<std::uint32_t>(keys);
    if (kv_lengths.is_present()) {
      length = static_cast<std::uint32_t>(kv_lengths.at(index));
    } else if (cu_seqlens_k.is_present()) {
      length = static_cast<std::uint32_t>(cu_seqlens_k.at(index + 1)) -
               static_cast<std::uint32_t>(cu_seqlens_k.at(index));
    }
    if (left_padding.is_present()) length -= static_cast<std::uint32_t>(left_padding.at(index));
    return clamped(std::int64_t{length}, 0, keys);
  }

  /// The keys that any of the queries from `first` to `last` attends to. A kernel that refuses
  /// chunks saves their code.
  template <bool takes_chunks = true>
  QK_HOST_DEVICE KeyRange visible_keys(const Sequence& sequence, int first, int last) const {
    int begin = first + sequence.diagonal - window_left;
    int end = last + sequence.diagonal + window_right + 1;
    if (takes_chunks && has_chunks) {
      begin = std::max(begin, chunk_start(sequence, first));
      end = std::min(end, chunk_start(sequence, last) + chunk_size.value());
    }
    end = clamped(end, sequence.padding, sequence.keys);
    return {clamped(begin, sequence.padding, end), end};
  }
  template <bool takes_chunks = true>
  QK_HOST_DEVICE KeyRange visible_keys(const Sequence& sequence, int query) const {
    return visible_keys<takes_chunks>(sequence, query, query);
  }
  /// Nothing of the other keys, nor of their pages, may affect the result.
  QK_HOST_DEVICE KeyRange live_keys(const Sequence& sequence) const {
    return visible_keys(sequence, 0, sequence.queries - 1);
  }

  /// −1 if the entry is out of range.
  QK_HOST_DEVICE int page_of(const Sequence& sequence, int entry) const {
    const std::int64_t page = page_table.at(sequence.index, entry);
    return page >= 0 && page < pages ? static_cast<int>(page) : -1;
  }
  QK_HOST_DEVICE KeyPlace place_of(const Sequence& sequence, int key) const {
    if (!is_paged()) return {sequence.index, sequence.key_offset + key};
    const auto [entry, token] = page_size.divide(key);
    return {page_of(sequence, entry), token};
  }
  /// The same, where any page has been looked up already.
  QK_HOST_DEVICE KeyPlace place_of(const Sequence& sequence, int key, int page) const {
    return is_paged() ? KeyPlace{page, page_size.divide(key).remainder}
                      : KeyPlace{sequence.index, sequence.key_offset + key};
  }
  /// One of `workers` checks its part of some live keys' pages. One bad page makes a sequence
  /// invalid.
  QK_HOST_DEVICE bool finds_bad_page(const Sequence& sequence, KeyRange live, int worker,
                                     int workers) const {
    if (!is_paged() || live.begin == live.end) return false;
    const int last = page_size.divide(live.end - 1).quotient;
    bool is_bad = false;
    for (int at = page_size.divide(live.begin).quotient + worker; at <= last; at += workers) {
      is_bad |= page_of(sequence, at) < 0;
    }
    return is_bad;
  }
  QK_HOST_DEVICE bool finds_bad_page(const Sequence& sequence, int worker, int workers) const {
    return finds_bad_page(sequence, live_keys(sequence), worker, workers);
  }

  /// A row of q, out or lse.
  template <class T>
  QK_HOST_DEVICE static T* query_row(const HeadTensor& tensor, const Sequence& sequence, int query,
                                     int head) {
    return tensor.row<T>(sequence.index, sequence.query_offset + query, head);
  }

  QK_HOST_DEVICE float q_scale(const Sequence& sequence, int query, int head) const {
    return q_scales.at(sequence.q_scale_row, query, head);
  }
  QK_HOST_DEVICE float k_scale(const Sequence& sequence, KeyPlace place, int kv_head) const {
    return k_scales.at(is_paged() ? place.batch : sequence.k_scale_row,
                       place.token - sequence.key_offset, kv_head);
  }
  QK_HOST_DEVICE float v_scale(const Sequence& sequence, KeyPlace place, int kv_head) const {
    return v_scales.at(is_paged() ? place.batch : sequence.v_scale_row,
                       place.token - sequence.key_offset, kv_head);
  }

  /// One worker's part of the shift in a row's logits that subtracting K's mean caused.
  template <class Input>
  QK_HOST_DEVICE float mean_logit(const Sequence& sequence, int query, int head, int worker = 0,
                                  int workers = 1) const {
    const Input* row = query_row<const Input>(q, sequence, query, head);
    const float* mean = k_mean.address(sequence.index, kv_head(head));
    float sum = 0;
#if defined(__CUDA_ARCH__)
#pragma unroll 4  // Left to itself, the compiler makes this a third of some kernels.
#endif
    for (int at = worker; at < head_size; at += workers) {
      sum += static_cast<float>(row[at]) * mean[at];
    }
    return sum * q_scale(sequence, query, head) * softmax_scale;
  }

  /// Under `batch_invariant` neither these, nor `check`, nor the order of a sum may depend on the
  /// batch's size or its bounds, beyond whether it is decoding.
  TypicalSizes typical() const {
    const bool is_decoding = queries <= max_decode_queries;
    if (batch_invariant) return {is_decoding ? 32 : 4, is_decoding ? 1 : 4096, 4096};
    if (!cu_seqlens_q.is_present() || batches == 0) return {batches, queries, busiest_keys()};
    // A bound says little of a varlen batch, so its tokens are taken to fill a few sequences.
    const int full = queries == 0 ? batches : clamped(query_tokens / queries, 1, batches);
    return {is_decoding ? batches : full,
            is_decoding ? clamped(query_tokens / batches, 1, max_decode_queries) : queries,
            busiest_keys()};
  }

  /// The length that takes the most work. With chunks, it fills its last.
  int busiest_keys() const {
    const bool may_fill = has_chunks && has_key_lengths() && keys > chunk_size.value();
    return may_fill ? keys - chunk_size.divide(keys).remainder : keys;
  }

  Refusal check_head_sizes(int most_head_size, int most_value_size) const {
    if (head_size <= most_head_size && value_size <= most_value_size) return {};
    return refuse("q and v have head sizes {} and {}, and this instance takes at most {} and {}",
                  head_size, value_size, most_head_size, most_value_size);
  }

  Refusal check_no_dropout() const {
    return dropout.is_on() ? refuse("dropout is set, which this instance does not take")
                           : Refusal{};
  }

  InstanceKey key() const {
    return {{input_type, value_type == input_type ? DType::none : value_type}, scale_mode};
  }
  bool is_empty() const { return batches == 0 || queries == 0 || heads == 0; }

 private:
  /// Chunks are counted from the end of the padding, and a query before that has an empty one.
  QK_HOST_DEVICE int chunk_start(const Sequence& sequence, int query) const {
    const int key = query + sequence.diagonal;
    if (key < sequence.padding) return -chunk_size.value();
    return key - chunk_size.divide(key - sequence.padding).remainder;
  }

  QK_HOST_DEVICE TokenSpan query_span(int index) const {
    if (!has_query_lengths()) return {0, queries, true};
    const TokenSpan span = given_queries(index);
    if (span.length < fewest_queries || span.length > most_queries) {
      return {span.first, 0, span.is_valid};
    }
    return span.length <= queries ? span : TokenSpan{span.first, queries, false};
  }

  QK_HOST_DEVICE TokenSpan key_span(int index) const {
    const TokenSpan room = cu_seqlens_k.is_present() ? varlen_span(cu_seqlens_k, index, key_tokens)
                                                     : TokenSpan{0, keys, true};
    const std::int64_t length = kv_lengths.is_present() ? kv_lengths.at(index) : room.length;
    const bool is_valid = room.is_valid && length >= 0 && length <= room.length && length <= keys;
    return {room.first, is_valid ? static_cast<int>(length) : 0, is_valid};
  }
};

}  // namespace quantkernels::inline problem
