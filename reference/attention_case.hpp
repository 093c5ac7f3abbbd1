// Describes an attention problem in a line, for the tests and the profiler to draw inputs from.
#pragma once

#include <cstdint>
#include <iosfwd>
#include <optional>
#include <string>
#include <vector>

#include "reference/attention_inputs.hpp"
#include "reference/random.hpp"

namespace quantkernels::reference {

/// What one number covers, from the coarsest to the finest. In a paged cache, a page is a batch.
enum class Scaling : std::uint8_t { none, tensor, head, batch_and_head, block, token };

enum class Mask : std::uint8_t { none, bottom_right, top_left };

/// Where the tensors lie in memory.
enum class Placement : std::uint8_t {
  dense,
  padded,       ///< Poison follows each row. Pointers and strides are multiples of 16 bytes.
  heads_first,  ///< [batch, heads, tokens, size], padded likewise; the other tensors transposed.
  unaligned,    ///< Odd pointers and strides.
  tight,        ///< Dense, and with nothing mapped after the last element.
};

struct AttentionCase {
  std::int64_t batches = 1;
  std::int64_t queries = 130;
  std::int64_t keys = 200;
  std::vector<std::int64_t> query_lengths{};  ///< In place of `batches` and `queries`. Packs q.
  std::vector<std::int64_t> key_lengths{};    ///< In place of `batches` and `keys`.
  std::int64_t heads = 2;
  std::int64_t kv_heads = 1;
  std::int64_t head_size = 0;
  std::int64_t value_size = 0;  ///< 0 takes the head size.
  bool is_latent = false;       ///< v is a view of k.

  bool packs_queries = false;
  bool pads_queries = false;  ///< q stays dense, whatever its lengths. Brings q_lengths.
  bool packs_keys = false;
  std::int64_t page_size = 0;      ///< If not 0, the keys lie in shuffled pages.
  std::int64_t spare_queries = 0;  ///< Dead rows after each sequence's queries. Brings q_lengths.
  std::int64_t spare_keys = 0;     ///< Dead room after each sequence's keys. Brings kv_lengths.
  std::int64_t spare_tokens = 0;   ///< Dead tokens before and after a packed batch, or dead pages.
  std::optional<std::int64_t> max_seqlen_q{};  ///< These two are exact unless given.
  std::optional<std::int64_t> max_seqlen_k{};
  std::vector<std::int64_t> left_padding{};  ///< Of each sequence, among its keys.
  DType index_type = DType::int32;

  Mask mask = Mask::none;
  std::optional<Window> window{};
  std::int64_t chunk_size = 0;
  bool is_top_left = false;  ///< For a window or ALiBi without a causal mask.
  std::optional<float> softmax_scale{};
  float softcap = 0;
  std::string bias_axes{};  ///< Those of "bhqk" along which a bias varies; empty for no bias.
  DType bias_type = DType::fp32;
  bool bias_hides = false;        ///< A third of the bias, and some whole rows, are −∞ or false.
  Scaling alibi = Scaling::none;  ///< This and the next are by head, or by batch and head.
  Scaling k_mean = Scaling::none;
  bool has_sinks = false;
  std::int64_t dropout_percent = 0;
  bool batch_invariant = false;

  DType type = DType::none;        ///< Q's
  DType value_type = DType::none;  ///< Q's unless given. K has the narrower.
  DType out_type = DType::fp32;
  Scaling out_scaling = Scaling::none;
  bool has_lse = true;
  std::optional<Placement> placement{};
  std::optional<Scaling> q_scaling{};  ///< Of mixed types, the 16-bit one ignores these.
  std::optional<Scaling> k_scaling{};
  std::optional<Scaling> v_scaling{};
  bool has_block_offsets = false;   ///< Packed scales lie in the sequences' reverse order.
  bool has_gapless_scales = false;  ///< Else, packed scales per token have no spare rows.
  Distribution q{.headroom_octaves = 5};
  Distribution k{.headroom_octaves = 5};
  Distribution v{.headroom_octaves = 5};
  std::uint64_t seed = 0;

  std::int64_t sequences() const;
  std::int64_t queries_of(std::int64_t sequence) const;
  std::int64_t keys_of(std::int64_t sequence) const;
  bool has_packed_queries() const {
    return packs_queries || (!query_lengths.empty() && !pads_queries);
  }
  bool has_q_lengths() const { return pads_queries || spare_queries != 0; }
  bool has_kv_lengths() const {
    return page_size != 0 || spare_keys != 0 || (!key_lengths.empty() && !packs_keys);
  }
};

/// Every field that is not at its default.
std::ostream& operator<<(std::ostream& stream, const AttentionCase& problem);

/// The call, with null pointers.
AttentionArgs describe(const AttentionCase& problem);

/// Whatever must have no effect is NaN, or else far out of range.
AttentionInputs draw_inputs(const AttentionCase& problem);

}  // namespace quantkernels::reference
