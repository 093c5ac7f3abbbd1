// Draws the inputs of an AttentionCase.
#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "quantkernels/formats.hpp"
#include "reference/attention_case.hpp"

namespace quantkernels::reference {
namespace {

HostTensor blank(const Tensor& like) {
  return like.dtype() == DType::none ? HostTensor() : HostTensor(like.dtype(), like.shape());
}

/// What would ruin a result: NaN, or in int8 the largest value.
float spoiler(DType type) { return type == DType::int8 ? 127 : NAN; }

void copy_rows(const HostTensor& from, HostTensor& to, std::int64_t first_row) {
  if (from.size() == 0 || to.size() == 0) return;
  const std::int64_t row_bytes = std::ssize(to.bytes()) / to.shape()[0];
  std::ranges::copy(from.bytes(), to.bytes().begin() + first_row * row_bytes);
}

void fill_lengths(const AttentionCase& problem, AttentionInputs& inputs) {
  std::int64_t query = problem.spare_tokens;
  std::int64_t key = problem.spare_tokens;
  for (std::int64_t index = 0; index <= problem.sequences(); ++index) {
    if (inputs.cu_seqlens_q.is_present()) inputs.cu_seqlens_q.set_integer(index, query);
    if (inputs.cu_seqlens_k.is_present()) inputs.cu_seqlens_k.set_integer(index, key);
    if (index == problem.sequences()) break;
    if (inputs.kv_lengths.is_present())
      inputs.kv_lengths.set_integer(index, problem.keys_of(index));
    if (inputs.q_lengths.is_present())
      inputs.q_lengths.set_integer(index, problem.queries_of(index));
    if (inputs.left_padding.is_present()) {
      inputs.left_padding.set_integer(index, problem.left_padding.at(index));
    }
    query += problem.queries_of(index) + problem.spare_queries;
    key += problem.keys_of(index) + problem.spare_keys;
  }
}

/// The keys whose contents are defined: those after the padding, on pages that some query sees.
Tokens kept_keys(const AttentionCase& problem, const AttentionInputs& inputs, std::int64_t index) {
  const std::int64_t padding = problem.left_padding.empty() ? 0 : problem.left_padding.at(index);
  const SequenceTokens sequence{
      index, {0, problem.queries_of(index)}, {0, problem.keys_of(index)}, padding};
  const std::int64_t page = problem.page_size;
  if (page == 0) return {padding, sequence.keys.end};
  const Tokens seen{inputs.visible_keys(sequence, 0).begin,
                    inputs.visible_keys(sequence, sequence.queries.end - 1).end};
  if (sequence.queries.size() == 0 || seen.size() <= 0) return {};
  return {std::max(seen.begin / page * page, padding),
          std::min((seen.end + page - 1) / page * page, sequence.keys.end)};
}

void fill_page_table(const AttentionCase& problem, std::int64_t page_count, Random& random,
                     AttentionInputs& inputs) {
  std::vector<std::int64_t> pages(page_count);
  std::iota(pages.begin(), pages.end(), 0);
  for (std::int64_t last = page_count - 1; last > 0; --last) {
    std::swap(pages[last], pages[random.between(0, last)]);
  }
  const std::int64_t far = std::int64_t{1} << (problem.index_type == DType::int64 ? 40 : 30);
  const std::array<std::int64_t, 4> garbage{-1, far, page_count, -far};
  HostTensor& table = inputs.page_table;
  for (std::int64_t index = 0; index < problem.sequences(); ++index) {
    const Tokens kept = kept_keys(problem, inputs, index);
    for (std::int64_t entry = 0; entry < table.shape()[1]; ++entry) {
      const std::int64_t first = entry * problem.page_size;
      const bool is_live =
          std::max(first, kept.begin) < std::min(first + problem.page_size, kept.end);
      table.set_integer(table.index_of({index, entry}),
                        is_live ? pages.back() : garbage.at(random.bits() % garbage.size()));
      if (is_live) pages.pop_back();
    }
  }
}

/// Gives each packed sequence scales of its own.
HostOperand draw_by_sequence(const Operand& like, std::span<const Tokens> sequences,
                             const Distribution& from, Random& random, HostTensor& offsets) {
  HostOperand packed{blank(like.values), blank(like.scales), like.block};
  packed.scales.fill(NAN);
  offsets = blank(like.block_offsets);
  const std::int64_t block = like.block[0];
  std::int64_t free_rows = like.scales.shape()[0];
  for (std::int64_t index = 0; index < std::ssize(sequences); ++index) {
    Dims shape = like.values.shape();
    shape[0] = sequences[index].size();
    const HostOperand own =
        random_operand(like.values.dtype(), shape, like.block, random.bits(), from);
    std::int64_t first_row = block == 0 ? index : sequences[index].begin / block + index;
    if (block == 1 && like.scales.shape()[0] == like.values.shape()[0]) first_row -= index;
    if (offsets.is_present()) {
      first_row = free_rows -= own.scales.shape()[0];
      offsets.set_integer(index, first_row);
    }
    copy_rows(own.values, packed.values, sequences[index].begin);
    copy_rows(own.scales, packed.scales, first_row);
  }
  return packed;
}

/// Spoils the tokens that are not live, and the scales of a batch or page that cover no other.
void spoil_dead_tokens(HostOperand& operand, const std::vector<bool>& is_live) {
  if (operand.values.size() == 0) return;
  const std::int64_t token_size = operand.values.size() / std::ssize(is_live);
  const std::vector<float> dead(token_size, spoiler(operand.values.dtype()));
  const bool has_own_scales = operand.block.size() == 4 && operand.block[0] == 1;
  const std::int64_t heads = has_own_scales ? operand.scales.shape()[2] : 1;
  std::vector<bool> is_used(has_own_scales ? operand.scales.size() / heads : 0);
  for (std::int64_t slot = 0; slot < std::ssize(is_live); ++slot) {
    if (!is_live[slot]) {
      operand.values.write(slot * token_size, dead);
    } else if (has_own_scales) {
      is_used[operand.scale_index(slot * token_size) / heads] = true;
    }
  }
  for (std::int64_t row = 0; row < std::ssize(is_used); ++row) {
    if (!is_used[row]) operand.scales.write(row * heads, std::vector<float>(heads, NAN));
  }
}

void draw_operands(const AttentionCase& problem, const AttentionArgs& args, Random& random,
                   AttentionInputs& inputs) {
  std::vector<Tokens> queries;
  std::vector<Tokens> keys;
  const auto draw = [&](const Operand& like, std::span<const Tokens> sequences,
                        const Distribution& from, HostTensor& offsets) {
    const bool has_rows =
        like.scales.rank() == 3 && (like.block[0] != 0 || like.scales.shape()[0] > 1);
    return has_rows ? draw_by_sequence(like, sequences, from, random, offsets)
                    : random_operand(like.values.dtype(), like.values.shape(), like.block,
                                     random.bits(), from);
  };
  for (std::int64_t index = 0; index < problem.sequences(); ++index) {
    const auto tokens = [&](const HostTensor& starts, std::int64_t length) {
      const auto first = starts.is_present() ? static_cast<std::int64_t>(starts.get(index)) : 0;
      return Tokens{first, first + length};
    };
    queries.push_back(tokens(inputs.cu_seqlens_q, problem.queries_of(index)));
    keys.push_back(tokens(inputs.cu_seqlens_k, problem.keys_of(index)));
  }
  inputs.q = draw(args.q, queries, problem.q, inputs.q_block_offsets);
  inputs.k = draw(args.k, keys, problem.k, inputs.k_block_offsets);
  if (!problem.is_latent) inputs.v = draw(args.v, keys, problem.v, inputs.v_block_offsets);
}

void spoil_dead_tokens(const AttentionCase& problem, AttentionInputs& inputs) {
  spoil_dead_tokens(inputs.q, inputs.used_queries());
  if (!problem.has_kv_lengths() && !problem.packs_keys && problem.left_padding.empty()) return;
  const Dims& shape = inputs.k.values.shape();
  std::vector<bool> is_live(problem.packs_keys ? shape[0] : shape[0] * shape[1]);
  for (std::int64_t index = 0; index < problem.sequences(); ++index) {
    const SequenceTokens sequence = inputs.sequence(index);
    const Tokens kept = kept_keys(problem, inputs, index);
    for (std::int64_t key = kept.begin; key < kept.end; ++key) {
      is_live[inputs.slot_of(sequence, key)] = true;
    }
  }
  spoil_dead_tokens(inputs.k, is_live);
  spoil_dead_tokens(inputs.v, is_live);
}

HostTensor draw_bias(const AttentionCase& problem, const Tensor& like, Random& random) {
  if (problem.bias_axes.empty()) return {};
  const bool is_mask = like.dtype() == DType::boolean;
  HostTensor bias =
      is_mask ? blank(like)
              : random_tensor(like.dtype(), like.shape(), random.bits(), {.spread = 1.5F});
  if (is_mask) bias.fill(2);  // Any byte but 0 is true.
  if (bias.size() == 0) return bias;
  const int rank = like.rank();
  const std::int64_t keys = bias.shape()[rank - 1];
  for (std::int64_t row = 0; row < bias.size() / keys; ++row) {
    const Dims at = bias.position_of(row * keys);
    // Only a sequence's own part of the bias can be dead past its lengths.
    std::int64_t live = keys;
    if (rank == 4 && keys > 1) live = std::min(keys, problem.keys_of(at[0]));
    if (rank == 4 && at[2] > 0 && at[2] >= problem.queries_of(at[0])) live = 0;
    for (std::int64_t key = live; key < keys && !is_mask; ++key) bias.set(row * keys + key, NAN);
    for (std::int64_t key = 0; problem.bias_hides && key < live; ++key) {
      // Whole rows, whole first tiles, and single keys.
      const bool hides =
          row % 11 == 10 || (row % 11 == 5 && key < 130) || (keys > 1 && random.bits() % 3 == 0);
      if (hides) bias.set(row * keys + key, is_mask ? 0 : -INFINITY);
    }
  }
  return bias;
}

/// Numbers from `least` to `most`, even in their logarithms.
HostTensor draw_positive(const Tensor& like, double least, double most, Random& random) {
  HostTensor numbers = blank(like);
  for (std::int64_t index = 0; index < numbers.size(); ++index) {
    numbers.set(index, static_cast<float>(least * std::pow(most / least, random.fraction())));
  }
  return numbers;
}

HostTensor draw_normal(const Tensor& like, const Distribution& from, Random& random) {
  if (like.dtype() == DType::none) return {};
  return random_tensor(like.dtype(), like.shape(), random.bits(), from);
}

}  // namespace

AttentionInputs draw_inputs(const AttentionCase& problem) {
  const AttentionArgs args = describe(problem);
  AttentionInputs inputs{.causal = args.causal,
                         .alignment = args.mask_alignment,
                         .softmax_scale = args.softmax_scale,
                         .window = args.window,
                         .chunk_size = args.chunk_size,
                         .softcap = args.softcap,
                         .dropout = args.dropout,
                         .cu_seqlens_q = blank(args.cu_seqlens_q),
                         .cu_seqlens_k = blank(args.cu_seqlens_k),
                         .q_lengths = blank(args.q_lengths),
                         .kv_lengths = blank(args.kv_lengths),
                         .left_padding = blank(args.left_padding),
                         .page_table = blank(args.page_table),
                         .max_seqlen_q = args.max_seqlen_q,
                         .max_seqlen_k = args.max_seqlen_k,
                         .batch_invariant = args.batch_invariant};
  if (problem.is_latent) inputs.latent_size = args.v.values.shape()[args.v.values.rank() - 1];
  Random random(problem.seed);
  fill_lengths(problem, inputs);
  draw_operands(problem, args, random, inputs);
  if (problem.page_size != 0) fill_page_table(problem, args.k.values.shape()[0], random, inputs);
  spoil_dead_tokens(problem, inputs);

  inputs.bias = draw_bias(problem, args.bias, random);
  inputs.alibi_slopes = draw_positive(args.alibi_slopes, 1.0 / 128, 1.0 / 8, random);
  // About as heavy as a hundred keys together.
  inputs.sinks = draw_normal(args.sinks, {.mean = 4, .spread = 1.5F}, random);
  inputs.k_mean = draw_normal(args.k_mean, {}, random);
  if (problem.out_scaling != Scaling::none) {
    // A row that sees few keys then saturates here and there.
    const double tight = (std::abs(problem.v.mean) + problem.v.spread) /
                         (size_of(problem.out_type) == 1 ? largest_value(problem.out_type) : 1);
    inputs.out_scales = draw_positive(args.out.scales, tight, 4 * tight, random);
  }
  return inputs;
}

}  // namespace quantkernels::reference
