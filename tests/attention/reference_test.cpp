// The reference gives known answers, and its comparison notices each kind of fault.
#include <cmath>

#include "attention/harness.hpp"

namespace quantkernels::test {
namespace {

using reference::AttentionReference;
using reference::tensor_of;

AttentionResult rounded(const AttentionInputs& inputs, const AttentionReference& exact) {
  AttentionResult result{{DType::fp32, inputs.out_shape()}, {DType::fp32, inputs.lse_shape()}};
  for (const auto& [sequence, head, first_query, rows] : exact.runs()) {
    const std::int64_t batch = sequence.index;
    std::int64_t query = first_query;
    for (const AttentionReference::Row& row : rows) {
      const std::vector<float> out(row.out.begin(), row.out.end());
      result.out.write(result.out.index_of({batch, query, head, 0}), out);
      result.lse.set_at({batch, head, query++}, static_cast<float>(row.lse));
    }
  }
  return result;
}

TEST(AttentionReference, GivesAKnownAnswer) {
  const AttentionReference exact({.q = {tensor_of(DType::e4m3, {1, 3, 1, 1}, {9, 4, 4}),
                                        tensor_of(DType::fp32, {1, 1, 1, 1}, {0.5}),
                                        {0, 0, 0, 0}},
                                  .k = {tensor_of(DType::e4m3, {1, 2, 1, 1}, {1, 3})},
                                  .v = {tensor_of(DType::e4m3, {1, 2, 1, 1}, {10, -20})},
                                  .causal = true,
                                  .softmax_scale = 0.25F});
  const auto& rows = exact.runs().at(0).rows;
  EXPECT_EQ(rows.at(0).out.at(0), 0);
  EXPECT_EQ(rows.at(0).lse, -INFINITY);
  EXPECT_DOUBLE_EQ(rows.at(1).out.at(0), 10);
  EXPECT_DOUBLE_EQ(rows.at(1).lse, 0.5);
  const double sum = std::exp(0.5) + std::exp(1.5);
  EXPECT_DOUBLE_EQ(rows.at(2).out.at(0), (10 * std::exp(0.5) - 20 * std::exp(1.5)) / sum);
  EXPECT_DOUBLE_EQ(rows.at(2).lse, std::log(sum));
}

// Keys 1 and 2 of three are in the window. They lie in pages 2 and 0, and page 1 is dead.
TEST(AttentionReference, GivesAKnownAnswerWithEveryOption) {
  const AttentionReference exact({.q = {tensor_of(DType::fp32, {1, 1, 1, 1}, {2})},
                                  .k = {tensor_of(DType::fp32, {3, 1, 1, 1}, {3, NAN, 1})},
                                  .v = {tensor_of(DType::fp32, {3, 1, 1, 1}, {-20, NAN, 10})},
                                  .window = Window{1, 0},
                                  .softcap = 4,
                                  .bias = tensor_of(DType::fp32, {3}, {NAN, 0.5, -1}),
                                  .alibi_slopes = tensor_of(DType::fp32, {1}, {0.25}),
                                  .sinks = tensor_of(DType::fp32, {1}, {2}),
                                  .k_mean = tensor_of(DType::fp32, {1, 1, 1, 1}, {-0.5}),
                                  .kv_lengths = tensor_of(DType::int32, {1}, {3}),
                                  .page_table = tensor_of(DType::int64, {1, 4}, {-1, 2, 0, -1})});
  const double older = std::exp(4 * std::tanh(2 * 0.5 / 4) + 0.5 - 0.25);
  const double newer = std::exp(4 * std::tanh(2 * 2.5 / 4) - 1);
  const double sum = older + newer + std::exp(2);
  const AttentionReference::Row& row = exact.runs().at(0).rows.at(0);
  EXPECT_NEAR(row.out.at(0), (10 * older - 20 * newer) / sum, 1e-13);
  EXPECT_NEAR(row.lse, std::log(sum), 1e-13);
}

TEST(AttentionReference, ForgivesAByteOutputItsRoundingAlone) {
  const AttentionReference exact({.q = {tensor_of(DType::fp32, {1, 1, 1, 1}, {1})},
                                  .k = {tensor_of(DType::fp32, {1, 1, 1, 1}, {1})},
                                  .v = {tensor_of(DType::fp32, {1, 1, 1, 2}, {1.2F, -500})},
                                  .out_scales = tensor_of(DType::fp32, {1, 1, 1, 1}, {0.5})});
  const auto passes = [&](float first, float second) {
    return exact.compare(tensor_of(DType::int8, {1, 1, 1, 2}, {first, second})).passes();
  };
  EXPECT_TRUE(passes(2, -128));
  EXPECT_FALSE(passes(3, -128));
  EXPECT_FALSE(passes(2, -127));
}

TEST(AttentionReference, AllowsASubnormalOutputItsRoundingAndNoMore) {
  const HostTensor one = tensor_of(DType::fp32, {1, 1, 1, 1}, {1});
  const AttentionReference exact(
      {.q = {one}, .k = {one}, .v = {tensor_of(DType::fp32, {1, 1, 1, 1}, {1.4F * 0x1p-24F})}});
  const auto passes = [&](DType type, float steps) {
    return exact.compare(tensor_of(type, {1, 1, 1, 1}, {steps * 0x1p-24F})).passes();
  };
  EXPECT_TRUE(passes(DType::fp16, 1));
  EXPECT_FALSE(passes(DType::fp16, 0));
  EXPECT_FALSE(passes(DType::fp16, 2));
  EXPECT_FALSE(passes(DType::bf16, 1));
}

TEST(AttentionReference, NoticesEachKindOfFault) {
  const AttentionInputs inputs = AttentionSubject{.type = DType::e4m3}.inputs(
      {.queries = 1025, .keys = 1000, .mask = Mask::bottom_right});
  const AttentionReference exact(inputs);
  const AttentionResult right = rounded(inputs, exact);
  const auto passes = [&](const auto& spoil) {
    AttentionResult result = right;
    spoil(result);
    return exact.compare(result.out, result.lse).passes();
  };
  const std::int64_t last_row = right.out.size() - 64;
  EXPECT_TRUE(passes([](AttentionResult&) {}));
  EXPECT_FALSE(passes([&](AttentionResult& r) { r.out.write(last_row, std::vector<float>(64)); }));
  EXPECT_FALSE(passes([&](AttentionResult& r) { r.out.set(last_row, NAN); }));
  EXPECT_FALSE(passes([](AttentionResult& r) { r.out.set(0, 1e-20F); })) << "the row sees no key";
  EXPECT_FALSE(passes([](AttentionResult& r) { r.lse.set(0, -1e30F); })) << "the row sees no key";
  EXPECT_FALSE(passes([](AttentionResult& r) { r.lse.set(500, r.lse.get(500) + 0.03); }));
}

TEST(AttentionReference, SamplesTheFirstAndLastRows) {
  const AttentionInputs inputs =
      AttentionSubject{}.inputs({.batches = 3, .queries = 1000, .keys = 8});
  const AttentionReference sample(inputs, 256);
  ASSERT_EQ(sample.runs().size(), 4U);
  const auto& first = sample.runs().front();
  const auto& last = sample.runs().back();
  EXPECT_EQ(Dims({first.sequence.index, first.head, first.first_query}), Dims({0, 0, 0}));
  EXPECT_EQ(Dims({last.sequence.index, last.head, last.first_query + std::ssize(last.rows)}),
            Dims({2, 1, 1000}));
}

}  // namespace
}  // namespace quantkernels::test
