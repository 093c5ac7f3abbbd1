// Turns attention's arguments into an AttentionProblem.
#include "problem/attention.hpp"

#include <algorithm>
#include <array>
#include <optional>

#include "api/attention/forward.hpp"
#include "api/attention/logits.hpp"
#include "api/attention/options.hpp"
#include "api/core/head_operands.hpp"
#include "api/core/operation.hpp"
#include "base/messages.hpp"

namespace quantkernels::api::attention {
namespace {

/// The index tensors of varlen batches and KV caches.
struct Lengths {
  explicit Lengths(const qk_attention_args& args)
      : cu_seqlens_q("cu_seqlens_q", args.cu_seqlens_q),
        cu_seqlens_k("cu_seqlens_k", args.cu_seqlens_k),
        q_lengths("q_lengths", args.q_lengths),
        kv_lengths("kv_lengths", args.kv_lengths),
        left_padding("left_padding", args.left_padding),
        page_table("page_table", args.page_table) {
    if (page_table.is_present() && cu_seqlens_k.is_present()) {
      fail(Status::invalid, "page_table is given with cu_seqlens_k; give kv_lengths instead");
    }
    if (page_table.is_present() && !kv_lengths.is_present()) {
      fail(Status::invalid, "page_table is given without kv_lengths; give each sequence's length");
    }
  }

  std::string_view query_axes() const {
    return cu_seqlens_q.is_present() ? "[tokens, heads, head size] of a varlen batch"
                                     : "[batch, queries, heads, head size]";
  }
  std::string_view key_axes() const {
    if (cu_seqlens_k.is_present()) return "[tokens, kv heads, head size] of a varlen batch";
    return page_table.is_present() ? "[pages, page size, kv heads, head size]"
                                   : "[batch, keys, kv heads, head size]";
  }

  Argument cu_seqlens_q, cu_seqlens_k, q_lengths, kv_lengths, left_padding, page_table;
};

void check_shapes(const HeadArgument& q, const HeadArgument& k, const HeadArgument& v) {
  require_equal("head size", k.tensor(), k.head_size(), q.tensor(), q.head_size());
  require_equal("batch size", v.tensor(), v.batches(), k.tensor(), k.batches());
  require_equal("length", v.tensor(), v.tokens(), k.tensor(), k.tokens());
  require_equal("head count", v.tensor(), v.heads(), k.tensor(), k.heads());
  if (k.heads() == 0 ? q.heads() != 0 : q.heads() % k.heads() != 0) {
    fail(Status::invalid, "q has {} heads, which is not a multiple of k's {}; the axes are {}",
         q.heads(), k.heads(), "[batch, tokens, heads, head size]");
  }
}

void check_head_sizes(const HeadArgument& q, const HeadArgument& v, bool is_mla) {
  if (q.head_size() < 1 || q.head_size() > (is_mla ? max_mla_head_size : max_head_size)) {
    fail(Status::unsupported,
         "{} has head size {}; use 1 to {}, or up to {} when v is a view of k's first columns",
         q.tensor().described(), q.head_size(), max_head_size, max_mla_head_size);
  }
  if (v.head_size() < 1 || v.head_size() > max_head_size) {
    fail(Status::unsupported, "{} has head size {}; use 1 to {}", v.tensor().described(),
         v.head_size(), max_head_size);
  }
}

void check_types(const Argument& q, const Argument& k, const Argument& v) {
  q.require_type(accepted::attention::input);
  k.require_type(accepted::attention::input);
  v.require_type(accepted::attention::value);
  const DType key_type = q.is_quantized() ? q.dtype() : v.dtype();
  if (accepted::attention::pair(q.dtype(), v.dtype()) && k.dtype() == key_type) return;
  fail(
      Status::unsupported,
      "q, k and v are {}, {} and {}; give them one type, or a 16-bit q with 8-bit k and v, or int8 "
      "q and k with an 8- or 16-bit v",
      q.dtype(), k.dtype(), v.dtype());
}

int bound_of(std::string_view name, std::int64_t given, std::int64_t room, bool is_needed) {
  if (given < 0) fail(Status::invalid, "{} is {}; use a bound, or 0 for none", name, given);
  if (!is_needed && given != 0 && given < room) {
    fail(Status::invalid, "{} is {}, but every sequence has {} tokens; raise it, or use 0", name,
         given, room);
  }
  const std::int64_t most = given == 0 ? room : std::min(given, room);
  return static_cast<int>(std::min<std::int64_t>(most, max_attention_extent));
}

void add_sequences(const qk_attention_args& args, const Lengths& lengths, const HeadArgument& q,
                   const HeadArgument& k, AttentionProblem& problem) {
  problem.cu_seqlens_q = indices_of(lengths.cu_seqlens_q, 1, "[batch + 1]");
  problem.cu_seqlens_k = indices_of(lengths.cu_seqlens_k, 1, "[batch + 1]");
  problem.q_lengths = indices_of(lengths.q_lengths, 1, "[batch]");
  problem.kv_lengths = indices_of(lengths.kv_lengths, 1, "[batch]");
  problem.left_padding = indices_of(lengths.left_padding, 1, "[batch]");
  problem.page_table = indices_of(lengths.page_table, 2, "[batch, pages of a sequence]");

  const Argument& counted = q.is_varlen() ? lengths.cu_seqlens_q : q.tensor();
  problem.batches = static_cast<int>(counted.size(0)) - (q.is_varlen() ? 1 : 0);
  const auto require_batches = [&](const Argument& tensor, int ends = 0) {
    if (!tensor.is_present()) return;
    require_equal("batch size", tensor, tensor.size(0) - ends, counted, problem.batches);
  };
  require_batches(lengths.cu_seqlens_k, 1);
  require_batches(lengths.q_lengths);
  require_batches(lengths.kv_lengths);
  require_batches(lengths.left_padding);
  require_batches(lengths.page_table);
  if (!k.is_varlen() && !problem.is_paged()) require_batches(k.tensor());

  problem.query_tokens = q.tokens();
  problem.key_tokens = k.tokens();
  std::int64_t key_room = k.tokens();
  if (problem.is_paged()) {
    if (k.tokens() == 0) {
      fail(Status::invalid, "{} has page size 0; use 1 or more", k.tensor().described());
    }
    problem.pages = k.batches();
    problem.page_size = DivisorOf<std::int32_t>(k.tokens());
    key_room *= lengths.page_table.size(1);
  }
  problem.queries =
      bound_of("max_seqlen_q", args.max_seqlen_q, q.tokens(), problem.has_query_lengths());
  problem.keys = bound_of("max_seqlen_k", args.max_seqlen_k, key_room,
                          k.is_varlen() || lengths.kv_lengths.is_present());
  problem.most_queries = max_attention_extent;
}

PerHead out_scales_of(const OperandArgument& out, const HeadArgument& values) {
  if (!out.scales.is_present()) return {};
  const auto [format, scales] = scales_of(out, values, false);
  if (format.rows != 0 || scales.batch_stride != 0) {
    fail(Status::unsupported, "out.block is {}; give out one scale, or one per head",
         listed(out.block));
  }
  return {scales.data, 0, scales.head_stride, true};
}

void add_outputs(const qk_attention_args& args, const Lengths& lengths, AttentionProblem& problem,
                 MemoryUse& memory) {
  const OperandArgument out("out", args.out, &lengths.cu_seqlens_q);
  const Argument lse("lse", args.lse);
  const bool is_varlen = lengths.cu_seqlens_q.is_present();
  const std::array<std::int64_t, 4> shape{problem.batches, problem.query_tokens, problem.heads,
                                          problem.value_size};
  out.values.require_shape(
      std::span(shape).subspan(is_varlen ? 1 : 0),
      is_varlen ? "[tokens, heads, value size]" : "[batch, queries, heads, value size]");
  out.values.require_type(accepted::attention::out);
  out.values.require_built_type();
  out.require_scales_if_integer();
  const HeadArgument values(out.values, is_varlen, lengths.query_axes());
  problem.out_type = out.values.dtype();
  problem.out = values.view();
  problem.out_scales = out_scales_of(out, values);
  problem.lse = lse_of(lse, is_varlen, problem.batches, problem.heads, problem.query_tokens);
  memory.reads({out.scales});
  memory.writes({out.values, lse});
}

struct Attention {
  using Args = qk_attention_args;
  using Problem = AttentionProblem;

  static Problem validate(const Args& args, MemoryUse& memory) {
    const Lengths lengths(args);
    const OperandArgument q("q", args.q, packing_of(args.q, lengths.cu_seqlens_q));
    const OperandArgument k("k", args.k, packing_of(args.k, lengths.cu_seqlens_k));
    const OperandArgument v("v", args.v, packing_of(args.v, lengths.cu_seqlens_k));
    const HeadArgument queries(q.values, lengths.cu_seqlens_q.is_present(), lengths.query_axes());
    const HeadArgument keys(k.values, lengths.cu_seqlens_k.is_present(), lengths.key_axes());
    const HeadArgument values(v.values, keys.is_varlen(), lengths.key_axes());
    memory.reads({q.values, q.scales, q.block_offsets, k.values, k.scales, k.block_offsets,
                  v.values, v.scales, v.block_offsets, lengths.cu_seqlens_q, lengths.cu_seqlens_k,
                  lengths.q_lengths, lengths.kv_lengths, lengths.left_padding, lengths.page_table});

    Problem problem{};
    problem.heads = queries.heads();
    problem.kv_heads = keys.heads();
    problem.head_size = queries.head_size();
    problem.value_size = values.head_size();
    problem.input_type = q.values.dtype();
    problem.value_type = v.values.dtype();
    problem.q = queries.view();
    problem.k = keys.view();
    problem.v = values.view();
    problem.batch_invariant = args.batch_invariant != 0;
    // fast_accumulate rescales neighbouring rows together, and those may be another sequence's.
    problem.fast_accumulate = args.fast_accumulate != 0 && !problem.batch_invariant;

    const bool is_mla = shows_mla_view(problem) && k.values.dtype() == v.values.dtype();
    check_head_sizes(queries, values, is_mla);
    add_sequences(args, lengths, queries, keys, problem);
    check_shapes(queries, keys, values);
    check_types(q.values, k.values, v.values);
    add_outputs(args, lengths, problem, memory);
    add_logit_options(args, problem, memory);

    const ScaledHeads of_q = scales_of(q, queries, false);
    const ScaledHeads of_k = scales_of(k, keys, problem.is_paged());
    const ScaledHeads of_v = scales_of(v, values, problem.is_paged());
    problem.q_scales = of_q.scales;
    problem.k_scales = of_k.scales;
    problem.v_scales = of_v.scales;
    problem.scale_mode =
        scale_mode_for<AttentionQuantScale>({of_q.format, of_v.format, of_k.format});
    return problem;
  }

  /// On a GPU, prefill and decode want different kernels.
  static std::optional<Problem> split_off(Problem& problem, const DeviceProperties& device) {
    const bool may_mix = problem.has_query_lengths() && problem.queries > max_decode_queries;
    if (!device.is_gpu || !may_mix) return std::nullopt;
    // Varlen keys mean prefill, where a short sequence costs less than another launch.
    if (!problem.batch_invariant && !problem.kv_lengths.is_present()) return std::nullopt;
    Problem decoding = problem;
    decoding.queries = decoding.most_queries = max_decode_queries;
    problem.fewest_queries = max_decode_queries + 1;
    return decoding;
  }

  static std::string profile_options(const Args& args, const Problem& problem) {
    return attention_profile_options(args, problem);
  }
};

}  // namespace

AttentionProblem validate_forward(const qk_attention_args& args, MemoryUse& memory) {
  return Attention::validate(args, memory);
}

}  // namespace quantkernels::api::attention

QK_DEFINE_ENTRY_POINTS(attention, attention::Attention)
