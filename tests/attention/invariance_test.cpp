// Under batch_invariant, a sequence has the same bits alone and in any batch.
#include <algorithm>

#include "attention/each_feature.hpp"

namespace quantkernels::test {
namespace {

using reference::Tokens;

void keep_rows(HostTensor& tensor, Tokens rows) {
  if (!tensor.is_present()) return;
  Dims shape = tensor.shape();
  const std::int64_t row_bytes = std::ssize(tensor.bytes()) / shape[0];
  shape[0] = rows.size();
  HostTensor kept(tensor.dtype(), shape);
  std::ranges::copy(tensor.bytes().subspan(rows.begin * row_bytes, rows.size() * row_bytes),
                    kept.bytes().begin());
  tensor = kept;
}

/// A call on some of the sequences, with bounds that fit them. Packed tokens stay where they are.
AttentionInputs part_of(AttentionInputs inputs, Tokens sequences) {
  for (HostTensor* starts : {&inputs.cu_seqlens_q, &inputs.cu_seqlens_k}) {
    keep_rows(*starts, {sequences.begin, sequences.end + 1});
  }
  for (HostTensor* list : {&inputs.kv_lengths, &inputs.page_table, &inputs.q_block_offsets,
                           &inputs.k_block_offsets, &inputs.v_block_offsets}) {
    keep_rows(*list, sequences);
  }
  for (HostOperand* operand : {&inputs.q, &inputs.k, &inputs.v}) {
    const bool is_paged = operand != &inputs.q && inputs.page_table.is_present();
    if (is_paged || operand->values.shape().size() != 4) continue;
    keep_rows(operand->values, sequences);
    if (operand->block[0] == 1) keep_rows(operand->scales, sequences);
  }
  inputs.max_seqlen_q = inputs.max_seqlen_k = 0;
  for (std::int64_t index = 0; index < sequences.size(); ++index) {
    inputs.max_seqlen_q = std::max(inputs.max_seqlen_q, inputs.sequence(index).queries.size());
    inputs.max_seqlen_k = std::max(inputs.max_seqlen_k, inputs.sequence(index).keys.size());
  }
  return inputs;
}

/// A tile of packed queries may reach past the last sequence, which must not notice what is there.
void fill_later_queries(AttentionInputs& inputs, std::byte filling) {
  if (!inputs.cu_seqlens_q.is_present()) return;
  const std::span bytes = inputs.q.values.bytes();
  const std::int64_t end = inputs.sequence(inputs.batches() - 1).queries.end;
  std::ranges::fill(bytes.subspan(bytes.size() / inputs.q.values.shape()[0] * end), filling);
}

/// Each row's output and then its LSE.
std::vector<double> numbers_of(const AttentionInputs& inputs, const AttentionResult& result,
                               std::int64_t index) {
  const Tokens queries = inputs.sequence(index).queries;
  std::vector<double> numbers;
  for (std::int64_t token = queries.begin; token < queries.end; ++token) {
    for (std::int64_t head = 0; head < inputs.heads(); ++head) {
      for (std::int64_t column = 0; column < inputs.value_size(); ++column) {
        numbers.push_back(reference::broadcast_at(result.out, {index, token, head, column}));
      }
      numbers.push_back(reference::broadcast_at(result.lse, {index, head, token}));
    }
  }
  return numbers;
}

void expect_invariant(const AttentionSubject& subject, AttentionCase problem) {
  problem.batch_invariant = problem.has_block_offsets = true;
  SCOPED_TRACE(testing::Message() << subject.complete(problem));
  const AttentionInputs whole = subject.inputs(problem);
  const AttentionResult together = subject.run(problem, whole);
  subject.verify(whole, together);

  const std::int64_t count = whole.batches();
  for (const Tokens sequences :
       {Tokens{0, 1}, {0, 2}, {1, 2}, {count - 1, count}, {1, 4}, {2, count}}) {
    AttentionInputs part = part_of(whole, sequences);
    // In most types, NaN or a huge number.
    fill_later_queries(part, sequences.begin == 0 ? std::byte{0xFF} : std::byte{0x7B});
    const AttentionResult apart = subject.run(problem, part);
    for (std::int64_t index = sequences.begin; index < sequences.end; ++index) {
      ASSERT_TRUE(numbers_of(part, apart, index - sequences.begin) ==
                  numbers_of(whole, together, index))
          << "sequence " << index << " differs in a batch of those from " << sequences.begin
          << " to " << sequences.end - 1;
    }
  }
}

TEST_P(AttentionServing, InvariantDecode) {
  AttentionCase problem{.queries = 1,
                        .key_lengths = {2500, 300, 0, 1100},
                        .heads = 8,
                        .kv_heads = 2,
                        .page_size = 16};
  problem.key_lengths.insert(problem.key_lengths.end(), 70, 40);
  if (takes(problem)) expect_invariant(subject(), problem);
}

TEST_P(AttentionServing, InvariantPrefillAndDecodeInOneCall) {
  const AttentionCase problem{.query_lengths = {1, 140, 4, 0, 17, 16, 1},
                              .key_lengths = {2100, 400, 700, 9, 1300, 16, 600},
                              .heads = 4,
                              .kv_heads = 2,
                              .page_size = 16,
                              .mask = Mask::bottom_right,
                              .window = Window{1500, 0},
                              .has_sinks = true};
  if (takes(problem)) expect_invariant(subject(), problem);
}

TEST_P(AttentionServing, InvariantPackedAndDenseBatches) {
  for (const AttentionCase& problem :
       {AttentionCase{.query_lengths = {200, 3, 0, 70, 20},
                      .key_lengths = {200, 1200, 4, 90, 700},
                      .packs_keys = true,
                      .mask = Mask::bottom_right},
        AttentionCase{.query_lengths = {20, 35, 21, 50, 20},
                      .key_lengths = {600, 700, 500, 400, 300},
                      .packs_keys = true},
        AttentionCase{.batches = 5, .queries = 40, .keys = 600},
        AttentionCase{.batches = 5, .queries = 2, .keys = 1200, .heads = 4}}) {
    if (takes(problem)) expect_invariant(subject(), problem);
  }
}

}  // namespace
}  // namespace quantkernels::test
