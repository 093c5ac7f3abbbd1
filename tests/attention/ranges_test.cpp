// A length, an offset or a live page that is out of range. The CPU refuses the call and writes
// nothing. A GPU reports it, and gives NaN for that sequence and the right answer for the others.
#include <algorithm>
#include <cmath>

#include "attention/each_feature.hpp"
#include "support/index_error.hpp"
#include "support/refusals.hpp"

namespace quantkernels::test {
namespace {

constexpr std::int64_t far = 1 << 30;
/// Cut to an int, this would be in range.
constexpr std::int64_t wraps = (std::int64_t{1} << 32) + 1;

struct Fault {
  HostTensor AttentionInputs::* list;
  Dims position;
  std::int64_t value;
  std::int64_t sequence;
  const char* message;
};

void expect_refusal(const AttentionSubject& subject, const AttentionTensors& tensors,
                    const std::string& message) {
  expect_error([&] { subject.run(tensors.args()); }, Status::invalid, {message});
  EXPECT_TRUE(tensors.out.is_unchanged() && tensors.lse.is_unchanged());
}

AttentionResult run_reporting(const AttentionSubject& subject, const AttentionCase& problem,
                              const AttentionInputs& inputs, IndexError error) {
  const IndexErrorWord word(subject.context.device);
  AttentionResult result = word.watching(subject).run(problem, inputs);
  EXPECT_EQ(word.read(), error);
  return result;
}

/// Expects NaN in a sequence's rows of a packed result, and then copies them from a right one.
void expect_nan_and_mend(AttentionResult& result, const AttentionResult& right,
                         reference::Tokens tokens) {
  const std::int64_t row = result.out.size() / result.out.shape()[0];
  for (std::int64_t index = tokens.begin * row; index < tokens.end * row; ++index) {
    ASSERT_TRUE(std::isnan(result.out.get(index))) << "token " << index / row;
    ASSERT_NE(std::ranges::count(result.out.bytes().subspan(4 * index, 4), poison), 4)
        << "token " << index / row << " was not written";
    result.out.set(index, static_cast<float>(right.out.get(index)));
  }
  for (std::int64_t head = 0; head < result.lse.shape()[0]; ++head) {
    for (std::int64_t token = tokens.begin; token < tokens.end; ++token) {
      ASSERT_TRUE(std::isnan(result.lse.at({head, token}))) << "the LSE of token " << token;
      result.lse.set_at({head, token}, static_cast<float>(right.lse.at({head, token})));
    }
  }
}

void check_faults(const AttentionSubject& subject, const AttentionCase& problem,
                  std::initializer_list<Fault> faults) {
  SCOPED_TRACE(testing::Message() << subject.complete(problem));
  const AttentionInputs valid = subject.inputs(problem);
  const IndexErrorWord word(subject.context.device);
  const AttentionResult right = word.watching(subject).run(problem, valid);
  EXPECT_EQ(word.read(), IndexError::none);
  for (const Fault& fault : faults) {
    SCOPED_TRACE(fault.message);
    AttentionInputs inputs = valid;
    HostTensor& list = inputs.*fault.list;
    if (!list.is_present()) continue;  // A 16-bit operand has no block offsets.
    list.set_integer(list.index_of(fault.position), fault.value);
    if (subject.context.device.kind == DeviceKind::cpu) {
      expect_refusal(subject, subject.tensors(problem, inputs), fault.message);
      continue;
    }
    AttentionResult result = run_reporting(
        subject, problem, inputs,
        fault.list == &AttentionInputs::page_table ? IndexError::page : IndexError::sequence);
    ASSERT_NO_FATAL_FAILURE(
        expect_nan_and_mend(result, right, valid.sequence(fault.sequence).queries));
    subject.verify(valid, result);
  }
}

/// Three sequences, for prefill and for decode, with nothing mapped after any tensor.
std::vector<AttentionCase> tight_calls(const AttentionCase& keys) {
  std::vector<AttentionCase> calls(2, keys);
  calls[0].query_lengths = {20, 35, 18};
  calls[1].query_lengths = {2, 3, 1};
  calls[1].heads = 8;
  for (AttentionCase& call : calls) {
    call.key_lengths = {40, 150, 70};
    call.placement = Placement::tight;
  }
  return calls;
}

using Inputs = AttentionInputs;

TEST_P(AttentionFeature, PagesOutOfRange) {
  for (const AttentionCase& problem : tight_calls({.page_size = 16, .index_type = DType::int64})) {
    if (!takes(problem)) continue;
    check_faults(subject(), problem,
                 {{&Inputs::page_table, {1, 0}, -1, 1, "page_table[1, 0] is -1"},
                  {&Inputs::page_table, {1, 9}, 18, 1, "page_table[1, 9] is 18"},
                  {&Inputs::page_table, {0, 1}, far, 0, "one of k's 18 pages"},
                  {&Inputs::page_table, {2, 3}, wraps, 2, "page_table[2, 3] is 4294967297"}});
  }
}

TEST_P(AttentionFeature, LengthsOutOfRange) {
  for (const std::int64_t page_size : {0, 16}) {
    for (const AttentionCase& problem :
         tight_calls({.page_size = page_size, .index_type = DType::int64})) {
      if (!takes(problem)) continue;
      check_faults(subject(), problem,
                   {{&Inputs::kv_lengths, {0}, -1, 0, "kv_lengths[0] is -1; use 0 to 150"},
                    {&Inputs::kv_lengths, {1}, 151, 1, "kv_lengths[1] is 151"},
                    {&Inputs::kv_lengths, {2}, wraps, 2, "kv_lengths[2] is 4294967297"}});
    }
  }
}

TEST_P(AttentionFeature, PaddingAndUsedQueriesOutOfRange) {
  for (AttentionCase problem :
       tight_calls({.left_padding = {3, 0, 70}, .index_type = DType::int64})) {
    problem.packs_queries = problem.pads_queries = true;
    if (!takes(problem)) continue;
    check_faults(subject(), problem,
                 {{&Inputs::left_padding, {0}, 41, 0, "left_padding[0] is 41; use 0 to 40"},
                  {&Inputs::left_padding, {1}, -1, 1, "left_padding[1] is -1"},
                  {&Inputs::left_padding, {2}, wraps, 2, "left_padding[2] is 4294967297"},
                  {&Inputs::q_lengths, {0}, 21, 0, "q_lengths[0] is 21"},
                  {&Inputs::q_lengths, {1}, -1, 1, "q_lengths[1] is -1"},
                  {&Inputs::q_lengths, {2}, wraps, 2, "q_lengths[2] is 4294967297"}});
  }
}

TEST_P(AttentionFeature, StartsOutOfRange) {
  for (const AttentionCase& problem : tight_calls({.packs_keys = true})) {
    if (!takes(problem)) continue;
    check_faults(subject(), problem,
                 {{&Inputs::cu_seqlens_q, {0}, -far, 0, "cu_seqlens_q[0] is -1073741824"},
                  {&Inputs::cu_seqlens_q, {3}, far, 2, "cu_seqlens_q[3] is 1073741824"},
                  {&Inputs::cu_seqlens_k, {0}, -1, 0, "cu_seqlens_k[0] is -1"},
                  {&Inputs::cu_seqlens_k, {3}, 261, 2, "cu_seqlens_k[3] is 261; use 190 to 260"},
                  {&Inputs::cu_seqlens_k, {3}, 189, 2, "cu_seqlens_k[3] is 189"}});
  }
}

TEST_P(AttentionFeature, BlockOffsetsOutOfRange) {
  if (subject().scaling != Scaling::block) skip("these operands have no blocks");
  for (const AttentionCase& problem :
       tight_calls({.packs_keys = true, .has_block_offsets = true})) {
    if (!takes(problem)) continue;
    check_faults(subject(), problem,
                 {{&Inputs::q_block_offsets, {0}, -1, 0, "q.block_offsets[0] is -1"},
                  {&Inputs::k_block_offsets, {1}, 4, 1, "k.block_offsets[1] is 4"},
                  {&Inputs::v_block_offsets, {2}, far, 2, "v.block_offsets[2] is 1073741824"}});
  }
}

TEST_P(AttentionFeature, SequencesLongerThanTheirBounds) {
  for (const AttentionCase& problem : tight_calls({.packs_keys = true})) {
    if (!takes(problem)) continue;
    const AttentionInputs valid = subject().inputs(problem);
    for (const bool is_query : {true, false}) {
      SCOPED_TRACE(testing::Message() << subject().complete(problem) << ", " << is_query);
      AttentionInputs inputs = valid;
      --(is_query ? inputs.max_seqlen_q : inputs.max_seqlen_k);
      if (is_on_cpu()) {
        expect_refusal(subject(), subject().tensors(problem, inputs),
                       is_query ? "but max_seqlen_q is" : "length of 150, but max_seqlen_k is 149");
        continue;
      }
      AttentionResult result = run_reporting(subject(), problem, inputs, IndexError::sequence);
      ASSERT_NO_FATAL_FAILURE(
          expect_nan_and_mend(result, subject().run(problem, valid), valid.sequence(1).queries));
      subject().verify(valid, result);
    }
  }
}

// Whole tiles of rows lie past the bound, which may even make the call look like decode.
TEST_P(AttentionFeature, ASequenceFarPastItsBoundIsWhollyNan) {
  AttentionCase problem = tight_calls({.packs_keys = true})[0];
  problem.query_lengths = {3, 300, 5};
  if (is_on_cpu() || !takes(problem)) skip("only a GPU runs such a call");
  const AttentionInputs valid = subject().inputs(problem);
  const AttentionResult right = subject().run(problem, valid);
  for (const std::int64_t bound : {5, 40}) {
    AttentionInputs inputs = valid;
    inputs.max_seqlen_q = bound;
    AttentionResult result = run_reporting(subject(), problem, inputs, IndexError::sequence);
    ASSERT_NO_FATAL_FAILURE(expect_nan_and_mend(result, right, valid.sequence(1).queries));
    subject().verify(valid, result);
  }
}

// The sequence that falls is empty, so no row is left to be NaN.
TEST_P(AttentionFeature, StartsThatFallAreReported) {
  const AttentionCase problem = tight_calls({.packs_keys = true})[0];
  if (is_on_cpu() || !takes(problem)) skip("only a GPU runs such a call");
  AttentionInputs inputs = subject().inputs(problem);
  inputs.cu_seqlens_q.set_integer(3, 30);
  run_reporting(subject(), problem, inputs, IndexError::sequence);
}

}  // namespace
}  // namespace quantkernels::test
