// Turns append_kv's arguments into an AppendKvProblem.
#include "quantkernels/append_kv.h"

#include <array>
#include <span>

#include "api/core/operation.hpp"
#include "api/heads/output.hpp"
#include "base/messages.hpp"
#include "problem/append_kv.hpp"
#include "problem/attention.hpp"

namespace quantkernels::api::heads {
namespace {

using Part = AppendKvProblem::Part;

/// A tensor of new rows, beside the keys that every call has.
HeadArgument new_rows(const Argument& rows, const Argument& k) {
  rows.require_present();
  const HeadArgument heads(rows, true, "[tokens, heads, head size]");
  rows.require_type(accepted::append_kv::input);
  if (rows.dtype() != k.dtype()) {
    fail(Status::unsupported, "{} is {}, but k is {}; give them one type", rows.name(),
         rows.dtype(), k.dtype());
  }
  require_equal("length", rows, heads.tokens(), k, k.size(0));
  if (heads.head_size() < 1 || heads.head_size() > max_mla_head_size) {
    fail(Status::unsupported, "{} has head size {}; use 1 to {}", rows.described(),
         heads.head_size(), max_mla_head_size);
  }
  return heads;
}

void note_type(const Argument& output, AppendKvProblem& problem) {
  output.require_type(problem.input_type, accepted::append_kv::codes);
  if (output.dtype() == problem.input_type) return;
  if (problem.codes_type != DType::none && problem.codes_type != output.dtype()) {
    fail(Status::unsupported, "{} is {}, but k_cache or v_cache is {}; use one 8-bit type",
         output.name(), output.dtype(), problem.codes_type);
  }
  problem.codes_type = output.dtype();
}

Part part_of(const HeadArgument& input, const OperandArgument& output, const HeadArgument& values,
             bool token_scales_given, MemoryUse& memory) {
  const Argument& rows = input.tensor();
  require_equal("head count", output.values, values.heads(), rows, input.heads());
  require_equal("head size", output.values, values.head_size(), rows, input.head_size());
  Part part{input.view(),
            head_output(output, values, !values.is_varlen()),
            input.heads(),
            input.head_size(),
            {}};
  part.output.computes_scales = !token_scales_given && output.block[values.token_axis()] == 1;
  if (part.output.computes_scales && !has_own_scales(output, values, 1)) {
    fail(Status::unsupported,
         "{}.block is {}; use {} to compute a scale per token and head, or set token_scales_given",
         output.values.name(), listed(output.block),
         values.is_varlen() ? "[1, 1, 0]" : "[1, 1, 1, 0]");
  }
  memory.writes({output.values});
  memory.uses(output.scales, part.output.computes_scales);
  return part;
}

void add_cache(const qk_append_kv_args& args, const Argument& k, AppendKvProblem& problem,
               MemoryUse& memory) {
  constexpr std::string_view axes = "[pages, page size, kv heads, head size]";
  const bool scales_given = args.token_scales_given != 0;
  const HeadArgument keys = new_rows(k, k);
  const OperandArgument k_cache("k_cache", args.k_cache);
  const HeadArgument key_pages(k_cache.values, false, axes);
  problem.input_type = k.dtype();
  problem.tokens = keys.tokens();
  problem.slot_count = std::int64_t{key_pages.batches()} * key_pages.tokens();
  if (key_pages.tokens() > 0) problem.page_size = Divisor(key_pages.tokens());
  note_type(k_cache.values, problem);
  problem.parts[AppendKvProblem::keys] = part_of(keys, k_cache, key_pages, scales_given, memory);

  const Argument v("v", args.v);
  memory.reads({k, v});
  if (!v.is_present() && !is_given("v_cache", args.v_cache)) return;
  const HeadArgument values = new_rows(v, k);
  const OperandArgument v_cache("v_cache", args.v_cache);
  const HeadArgument value_pages(v_cache.values, false, axes);
  require_equal("page count", v_cache.values, value_pages.batches(), k_cache.values,
                key_pages.batches());
  require_equal("page size", v_cache.values, value_pages.tokens(), k_cache.values,
                key_pages.tokens());
  note_type(v_cache.values, problem);
  problem.parts[AppendKvProblem::values] =
      part_of(values, v_cache, value_pages, scales_given, memory);
}

void add_queries(const qk_append_kv_args& args, const Argument& k, AppendKvProblem& problem,
                 MemoryUse& memory) {
  const Argument q("q", args.q);
  if (!q.is_present() && !is_given("q_out", args.q_out)) return;
  const HeadArgument queries = new_rows(q, k);
  const OperandArgument q_out("q_out", args.q_out);
  require_equal("head size", q, queries.head_size(), k, k.size(2));
  q_out.values.require_shape(q.shape(), "q");
  if (q_out.block[0] > 1) {
    fail(Status::unsupported, "q_out.block is {}; use [0, 0, 0], [0, 1, 0] or [1, 1, 0]",
         listed(q_out.block));
  }
  note_type(q_out.values, problem);
  Part& part = problem.parts[AppendKvProblem::queries];
  part = part_of(queries, q_out, HeadArgument(q_out.values, true, ""), args.token_scales_given != 0,
                 memory);
  // Each token is written as a batch entry of its own.
  part.output.values.batch_stride = part.output.values.token_stride;
  if (!q.is_same_view(q_out.values)) memory.reads({q});
}

Indices one_per_token(const Argument& indices, const Argument& k, std::string_view axes) {
  indices.require_present();
  const Indices view = indices_of(indices, 1, axes);
  indices.require_shape(k.shape().first(1), k.described());
  return view;
}

Indices positions_of(const Argument& positions, const Argument& axes, const Argument& k) {
  if (!axes.is_present()) {
    const Indices row = one_per_token(positions, k, "[tokens], or [axes, tokens] with rotary_axes");
    return {row.data, 0, row.stride, row.type};
  }
  positions.require_present();
  const Indices rows = indices_of(positions, 2, "[axes, tokens], since rotary_axes is given");
  require_equal("length", positions, positions.size(1), k, k.size(0));
  return rows;
}

Rope rotary_of(const qk_append_kv_args& args, const Argument& k, MemoryUse& memory) {
  const Argument positions("positions", args.positions);
  const Argument cos("cos", args.cos);
  const Argument sin("sin", args.sin);
  const Argument axes("rotary_axes", args.rotary_axes);
  if (args.rotary_layout != QK_ROTARY_HALF_SPLIT && args.rotary_layout != QK_ROTARY_INTERLEAVED) {
    fail(Status::invalid, "rotary_layout is {}; use QK_ROTARY_HALF_SPLIT or QK_ROTARY_INTERLEAVED",
         args.rotary_layout);
  }
  if (!positions.is_present() && !cos.is_present() && !sin.is_present() && !axes.is_present())
    return {};
  memory.reads({positions, cos, sin, axes});
  for (const Argument* table : {&cos, &sin}) {
    table->require_present();
    table->require_rank(2, "[positions, pairs]");
    table->require_adjacent_last_axis();
  }
  if (cos.dtype() != k.dtype()) cos.require_type({DType::fp32});
  sin.require_type({cos.dtype()});
  sin.require_shape(cos.shape(), "cos");
  const std::int64_t offset = args.rotary_offset;
  if (offset < 0 || offset % 2 != 0) {
    fail(Status::invalid, "rotary_offset is {}; use an even column", offset);
  }
  if (offset > k.size(2) - 2 * cos.size(1)) {
    fail(Status::invalid,
         "{} turns {} columns from column {}, but {} has {}; give one entry for each pair",
         cos.described(), 2 * cos.size(1), offset, k.described(), k.size(2));
  }
  if (axes.is_present()) axes.require_shape(cos.shape().last(1), cos.described());
  return {.positions = positions_of(positions, axes, k),
          .pair_axes = indices_of(axes, 1, "[pairs]"),
          .axes = axes.is_present() ? static_cast<int>(positions.size(0)) : 1,
          .cos = {cos.data(), cos.stride(0)},
          .sin = {sin.data(), sin.stride(0)},
          .is_fp32 = cos.dtype() == DType::fp32,
          .table_rows = cos.size(0),
          .first_column = static_cast<int>(offset),
          .pairs = static_cast<int>(cos.size(1)),
          .is_interleaved = args.rotary_layout == QK_ROTARY_INTERLEAVED};
}

struct AppendKv {
  using Args = qk_append_kv_args;
  using Problem = AppendKvProblem;

  static Problem validate(const Args& args, MemoryUse& memory) {
    require_zero("reserved", args.reserved);
    const Argument k("k", args.k);
    const Argument slots("slots", args.slots);
    const Argument mean("k_mean", args.k_mean);
    Problem problem{};
    add_cache(args, k, problem, memory);
    add_queries(args, k, problem, memory);
    const Part& keys = problem.parts[Problem::keys];
    problem.slots = one_per_token(slots, k, "[tokens]");
    problem.rotary = rotary_of(args, k, memory);
    if (args.hadamard != 0) problem.hadamard = Hadamard::for_size(keys.size);
    problem.k_mean = mean_of(mean, "tokens", problem.tokens, keys.heads, keys.size);
    const Argument smoothing("smoothing", args.smoothing);
    if (smoothing.is_present()) smoothing.require_shape(k.shape().last(2), k.described());
    for (Part& part : std::span(problem.parts).first(Problem::values)) {
      part.smoothing = channel_factors_of(smoothing, part.heads, keys.size);
    }
    memory.reads({slots, mean, smoothing});
    return problem;
  }

  static std::string profile_options(const Args& /*args*/, const Problem& problem) {
    const auto& [queries, keys, values] = problem.parts;
    const Rope& rotary = problem.rotary;
    return formatted(
        "--tokens {} --heads {} --kv-heads {} --head-size {} --value-size {} --page-size {} "
        "--type {} --cache-type {} --rotary-pairs {}{}{}{}{}{}",
        problem.tokens, queries.heads, keys.heads, keys.size, values.size,
        problem.page_size.value(), problem.input_type,
        problem.codes_type != DType::none ? problem.codes_type : problem.input_type, rotary.pairs,
        rotary.is_interleaved ? " --interleaved" : "",
        problem.hadamard.rotates() ? " --hadamard" : "",
        keys.output.computes_scales ? " --token-scales" : "",
        rotary.pair_axes.is_present() ? formatted(" --rotary-axes {}", rotary.axes) : "",
        keys.smoothing.is_present() ? " --smoothing" : "");
  }
};

}  // namespace
}  // namespace quantkernels::api::heads

QK_DEFINE_ENTRY_POINTS(append_kv, heads::AppendKv)
