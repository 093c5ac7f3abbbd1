#include "reference/attention_inputs.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "reference/philox.hpp"

namespace quantkernels::reference {
namespace {

/// Counted from the last axis, so that packed tensors need no other names.
enum Axis : std::uint8_t { element_axis = 1, head_axis, token_axis };

std::int64_t extent(const HostOperand& operand, Axis axis) {
  const Dims& shape = operand.values.shape();
  return shape[shape.size() - axis];
}

std::int64_t index_at(const HostTensor& indices, std::int64_t place) {
  return static_cast<std::int64_t>(indices.get(place));
}

struct TokenPlace {
  std::int64_t sequence;
  std::int64_t first_slot;  ///< The sequence's, if it is packed.
  std::int64_t slot;
  std::int64_t head;
};

double scale_of(const HostOperand& operand, const HostTensor& block_offsets, TokenPlace place) {
  if (!operand.scales.is_present()) return 1;
  if (operand.values.shape().size() == 4) {
    const std::int64_t row = place.slot * extent(operand, head_axis) + place.head;
    return operand.scales.get(operand.scale_index(row * extent(operand, element_axis)));
  }
  const std::int64_t block = operand.block[0];
  if (block == 0) return broadcast_at(operand.scales, {place.sequence, place.head, 0});
  const bool is_gapless = block == 1 && operand.scales.shape()[0] == extent(operand, token_axis);
  const std::int64_t first_row = block_offsets.is_present()
                                     ? index_at(block_offsets, place.sequence)
                                     : place.first_slot / block + (is_gapless ? 0 : place.sequence);
  return broadcast_at(operand.scales,
                      {first_row + (place.slot - place.first_slot) / block, place.head, 0});
}

void read_token(const HostOperand& operand, const HostTensor& block_offsets, TokenPlace place,
                std::span<double> real) {
  const std::int64_t row = place.slot * extent(operand, head_axis) + place.head;
  operand.values.read(row * extent(operand, element_axis), real);
  const double scale = scale_of(operand, block_offsets, place);
  for (double& value : real) value *= scale;
}

}  // namespace

std::int64_t AttentionInputs::batches() const {
  return cu_seqlens_q.is_present() ? cu_seqlens_q.size() - 1 : q.values.shape()[0];
}

std::int64_t AttentionInputs::heads() const { return extent(q, head_axis); }
std::int64_t AttentionInputs::kv_heads() const { return extent(k, head_axis); }
std::int64_t AttentionInputs::head_size() const { return extent(q, element_axis); }

std::int64_t AttentionInputs::value_size() const {
  return latent_size != 0 ? latent_size : extent(v, element_axis);
}

Dims AttentionInputs::out_shape() const {
  Dims shape = q.values.shape();
  shape[shape.size() - 1] = value_size();
  return shape;
}

Dims AttentionInputs::lse_shape() const {
  if (cu_seqlens_q.is_present()) return {heads(), extent(q, token_axis)};
  return {batches(), heads(), extent(q, token_axis)};
}

SequenceTokens AttentionInputs::sequence(std::int64_t index) const {
  const auto tokens = [&](const HostOperand& operand, const HostTensor& starts) {
    return starts.is_present() ? Tokens{index_at(starts, index), index_at(starts, index + 1)}
                               : Tokens{0, extent(operand, token_axis)};
  };
  Tokens keys = tokens(k, cu_seqlens_k);
  if (kv_lengths.is_present()) keys.end = keys.begin + index_at(kv_lengths, index);
  Tokens queries = tokens(q, cu_seqlens_q);
  if (q_lengths.is_present()) queries.end = queries.begin + index_at(q_lengths, index);
  return {index, queries, keys, left_padding.is_present() ? index_at(left_padding, index) : 0};
}

std::vector<bool> AttentionInputs::used_queries() const {
  const std::int64_t tokens = extent(q, token_axis);
  const std::int64_t batch_stride = cu_seqlens_q.is_present() ? 0 : tokens;
  std::vector<bool> is_used(cu_seqlens_q.is_present() ? tokens : batches() * tokens);
  for (std::int64_t index = 0; index < batches(); ++index) {
    const Tokens own = sequence(index).queries;
    std::fill_n(is_used.begin() + index * batch_stride + own.begin, own.size(), true);
  }
  return is_used;
}

std::int64_t AttentionInputs::diagonal_key(const SequenceTokens& sequence,
                                           std::int64_t query) const {
  if (alignment == MaskAlignment::top_left) return sequence.padding + query;
  return query + sequence.keys.size() - sequence.queries.size();
}

Tokens AttentionInputs::visible_keys(const SequenceTokens& sequence, std::int64_t query) const {
  const std::int64_t diagonal = diagonal_key(sequence, query);
  const std::int64_t left = window.value_or(Window{}).left;
  const std::int64_t right = causal ? 0 : window.value_or(Window{}).right;
  Tokens seen{sequence.padding, sequence.keys.size()};
  if (chunk_size != 0) {
    if (diagonal < seen.begin) return {seen.begin, seen.begin};
    seen.begin = std::min(diagonal - (diagonal - seen.begin) % chunk_size, seen.end);
    seen.end = seen.begin + std::min(chunk_size, seen.size());
  }
  if (right >= 0 && right < seen.end - diagonal)
    seen.end = std::max(diagonal + right + 1, seen.begin);
  if (left >= 0 && left < diagonal - seen.begin) seen.begin = std::min(diagonal - left, seen.end);
  return seen;
}

double AttentionInputs::bias_at(const Dims& position) const {
  if (!bias.is_present()) return 0;
  const double value = broadcast_at(bias, position);
  if (bias.dtype() != DType::boolean) return value;
  return value != 0 ? 0 : -std::numeric_limits<double>::infinity();
}

std::int64_t AttentionInputs::slot_of(const SequenceTokens& sequence, std::int64_t key) const {
  if (cu_seqlens_k.is_present()) return sequence.keys.begin + key;
  const std::int64_t tokens = extent(k, token_axis);
  if (!page_table.is_present()) return sequence.index * tokens + key;
  const std::int64_t entry = page_table.index_of({sequence.index, key / tokens});
  return index_at(page_table, entry) * tokens + key % tokens;
}

void AttentionInputs::read_query(const SequenceTokens& sequence, std::int64_t query,
                                 std::int64_t head, std::span<double> real) const {
  const std::int64_t first =
      cu_seqlens_q.is_present() ? sequence.queries.begin : sequence.index * extent(q, token_axis);
  read_token(q, q_block_offsets, {sequence.index, first, first + query, head}, real);
}

void AttentionInputs::read_key(const SequenceTokens& sequence, std::int64_t key,
                               std::int64_t kv_head, std::span<double> real) const {
  read_token(k, k_block_offsets,
             {sequence.index, sequence.keys.begin, slot_of(sequence, key), kv_head}, real);
  if (!k_mean.is_present()) return;
  const std::int64_t batch = k_mean.shape()[0] == 1 ? 0 : sequence.index;
  std::int64_t element = k_mean.index_of({batch, 0, kv_head, 0});
  for (double& value : real) value += k_mean.get(element++);
}

void AttentionInputs::read_value(const SequenceTokens& sequence, std::int64_t key,
                                 std::int64_t kv_head, std::span<double> real) const {
  const bool is_latent = latent_size != 0;
  read_token(is_latent ? k : v, is_latent ? k_block_offsets : v_block_offsets,
             {sequence.index, sequence.keys.begin, slot_of(sequence, key), kv_head}, real);
}

AttentionArgs AttentionInputs::options(
    const std::function<Tensor(const HostTensor&)>& place) const {
  Dims out_block;
  for (const std::int64_t scales : out_scales.shape()) out_block.push_back(scales == 1 ? 0 : 1);
  return {.q = {.block_offsets = place(q_block_offsets)},
          .k = {.block_offsets = place(k_block_offsets)},
          .v = {.block_offsets = place(v_block_offsets)},
          .out = {.scales = place(out_scales), .block = out_block},
          .cu_seqlens_q = place(cu_seqlens_q),
          .cu_seqlens_k = place(cu_seqlens_k),
          .kv_lengths = place(kv_lengths),
          .page_table = place(page_table),
          .max_seqlen_q = max_seqlen_q,
          .max_seqlen_k = max_seqlen_k,
          .causal = causal,
          .mask_alignment = alignment,
          .window = window,
          .softmax_scale = softmax_scale,
          .softcap = softcap,
          .bias = place(bias),
          .alibi_slopes = place(alibi_slopes),
          .sinks = place(sinks),
          .k_mean = place(k_mean),
          .batch_invariant = batch_invariant,
          .q_lengths = place(q_lengths),
          .left_padding = place(left_padding),
          .chunk_size = chunk_size,
          .dropout = dropout};
}

double AttentionInputs::scale() const {
  return softmax_scale ? *softmax_scale : 1 / std::sqrt(head_size());
}

double AttentionInputs::dropout_factor(const Dims& position) const {
  if (dropout.probability == 0) return 1;
  const bool is_kept =
      attention_dropout_bits(dropout.seed, dropout.offset, position[0], position[1], position[2],
                             position[3]) >= std::round(dropout.probability * 65536);
  return is_kept ? 1 / (1 - dropout.probability) : 0;
}

Operand first_columns(const Operand& k, std::int64_t size) {
  Dims shape = k.values.shape();
  shape[shape.size() - 1] = size;
  Operand v = k;
  v.values = {k.values.data(), k.values.dtype(), shape, k.values.strides()};
  return v;
}

double broadcast_at(const HostTensor& tensor, const Dims& position) {
  const Dims& shape = tensor.shape();
  std::int64_t index = 0;
  for (int axis = 0; axis < shape.size(); ++axis) {
    const std::int64_t along = position[position.size() - shape.size() + axis];
    index = index * shape[axis] + (shape[axis] == 1 ? 0 : along);
  }
  return tensor.get(index);
}

}  // namespace quantkernels::reference
