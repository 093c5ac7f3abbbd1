#include "attention_work.hpp"

#include <algorithm>
#include <utility>

namespace quantkernels::profiler {
namespace {

Visible visible_in_chunks(const AttentionArgs& args, std::int64_t queries, std::int64_t keys) {
  const reference::AttentionInputs mask{.causal = args.causal,
                                        .alignment = args.mask_alignment,
                                        .window = args.window,
                                        .chunk_size = args.chunk_size};
  const reference::SequenceTokens sequence{0, {0, queries}, {0, keys}};
  Visible all{};
  for (std::int64_t query = 0, end = 0; query < queries; ++query) {
    const reference::Tokens seen = mask.visible_keys(sequence, query);
    all.pairs += seen.size();
    all.keys += seen.end - std::max(seen.begin, std::exchange(end, seen.end));
  }
  return all;
}

Visible visible_in_band(const AttentionArgs& args, double queries, double keys) {
  const auto area_before = [&](double shift) {
    const auto integral = [&](double end) {
      const double rising = std::clamp(end, 0.0, keys);
      return rising * rising / 2 + std::max(end - keys, 0.0) * keys;
    };
    return integral(queries + shift) - integral(shift);
  };
  const Window window = args.window.value_or(Window{});
  const double diagonal = args.mask_alignment == MaskAlignment::top_left ? 0 : keys - queries;
  const double right = args.causal ? 0 : window.right;
  const double first = window.left < 0 ? -queries : std::max(diagonal - window.left, -queries);
  const double last = right < 0 ? keys : std::min(diagonal + right, keys);
  const double span = std::clamp(last + queries, 0.0, keys) - std::clamp(first, 0.0, keys);
  return {area_before(last) - area_before(first - 1), queries == 0 ? 0 : span};
}

}  // namespace

Visible visible_part(const reference::AttentionCase& problem) {
  const AttentionArgs args = reference::describe(problem);
  const bool is_even = problem.query_lengths.empty() && problem.key_lengths.empty();
  const double copies = is_even ? problem.batches : 1;
  Visible all{};
  for (std::int64_t index = 0; index < (is_even ? 1 : problem.sequences()); ++index) {
    const std::int64_t queries = problem.queries_of(index);
    const std::int64_t keys = problem.keys_of(index);
    const Visible own = args.chunk_size != 0 ? visible_in_chunks(args, queries, keys)
                                             : visible_in_band(args, queries, keys);
    all.pairs += copies * own.pairs;
    all.keys += copies * own.keys;
  }
  return all;
}

}  // namespace quantkernels::profiler
