// The refusals of attention's arguments for varlen batches, caches and logits.
#include <cmath>

#include "api/small_call.hpp"

namespace quantkernels::test {
namespace {

using enum Status;
using Args = qk_attention_args;

/// Two sequences of 4 heads of 16, with every optional tensor that their layout allows.
AttentionCase with_every_option(AttentionCase problem) {
  problem.query_lengths = {5, 3};
  problem.key_lengths = {40, 20};
  problem.heads = 4;
  problem.kv_heads = 2;
  problem.head_size = 16;
  problem.bias_axes = "bhqk";
  problem.alibi = problem.k_mean = Scaling::batch_and_head;
  problem.has_sinks = problem.has_block_offsets = true;
  return problem;
}

/// Arguments are checked before the build is, so these hold under any DTYPES.
class ServingRefusal : public testing::Test {
 protected:
  using Spoil = void (*)(Args&);

  static void expect_paged(Spoil spoil, Status status, Fragments fragments) {
    expect({.page_size = 16}, spoil, status, fragments);
  }
  static void expect_packed(Spoil spoil, Status status, Fragments fragments) {
    expect({.packs_keys = true}, spoil, status, fragments);
  }

 private:
  static void expect(const AttentionCase& layout, Spoil spoil, Status status, Fragments fragments) {
    SmallCall call({.type = DType::e4m3, .scaling = Scaling::block}, with_every_option(layout));
    spoil(call.args);
    call.expect_refused(status, fragments);
  }
};

TEST_F(ServingRefusal, LayoutsThatContradict) {
  expect_paged([](Args& a) { a.kv_lengths = {}; }, invalid,
               {"page_table is given without kv_lengths"});
  expect_paged([](Args& a) { a.cu_seqlens_k = a.cu_seqlens_q; }, invalid,
               {"page_table is given with cu_seqlens_k", "kv_lengths instead"});
  expect_packed([](Args& a) { a.q = Operand{Tensor(a.q.values)}.to_c(), a.cu_seqlens_q = {}; },
                invalid, {"q has shape [8, 4, 16]", "[batch, queries, heads, head size]"});
  expect_paged([](Args& a) { a.k = a.v = Operand{Tensor(a.q.values)}.to_c(); }, invalid,
               {"k has shape [8, 4, 16]", "[pages, page size, kv heads, head size]"});
  expect_paged(
      [](Args& a) {
        a.k.values.shape[1] = 0;
        a.k = a.v = Operand{Tensor(a.k.values)}.to_c();
      },
      invalid, {"page size 0", "1 or more"});
}

TEST_F(ServingRefusal, Indices) {
  expect_packed([](Args& a) { a.cu_seqlens_q.dtype = QK_DTYPE_FP32; }, unsupported,
                {"cu_seqlens_q is fp32", "int32, int64"});
  expect_packed([](Args& a) { a.cu_seqlens_k.shape[0] = 0; }, invalid, {"cu_seqlens_k is empty"});
  expect_packed([](Args& a) { a.cu_seqlens_k.rank = 2; }, invalid, {"cu_seqlens_k has shape"});
  expect_paged([](Args& a) { a.kv_lengths.dtype = QK_DTYPE_INT8; }, unsupported,
               {"kv_lengths is int8", "int32, int64"});
  expect_paged([](Args& a) { a.kv_lengths.shape[0] = 1; }, invalid,
               {"kv_lengths [1] has batch size 1", "cu_seqlens_q [3] has 2"});
  expect_paged([](Args& a) { a.page_table.rank = 1; }, invalid,
               {"page_table has shape [2]", "[batch, pages of a sequence]"});
  expect_paged([](Args& a) { a.page_table.shape[0] = 1; }, invalid,
               {"page_table [1, 3] has batch size 1", "equal"});
  expect_packed([](Args& a) { a.k.block_offsets.shape[0] = 1; }, invalid,
                {"k.block_offsets has shape [1]", "needs [2]"});
}

TEST_F(ServingRefusal, Bounds) {
  expect_packed([](Args& a) { a.max_seqlen_q = -1; }, invalid,
                {"max_seqlen_q is -1", "0 for none"});
  expect_paged([](Args& a) { a.max_seqlen_k = -7; }, invalid, {"max_seqlen_k is -7", "0 for none"});
  SmallCall dense(AttentionSubject{});
  dense.args.max_seqlen_k = 199;
  dense.expect_refused(invalid, {"max_seqlen_k is 199", "200 tokens", "raise it"});
}

TEST_F(ServingRefusal, Scales) {
  expect_packed([](Args& a) { a.k.block_offsets = {}, a.k.scales.shape[0] = 1; }, invalid,
                {"k.scales has shape [1, 2, 1]", "of 2 sequences", "needs [2, 2, 1]"});
  expect_packed([](Args& a) { a.q.block[0] = 64; }, unsupported,
                {"q.block is [64, 1, 0]", "[128, 1, 0]"});
  expect_paged([](Args& a) { a.v.block[0] = 2, a.v.scales.shape[0] = 3; }, unsupported,
               {"v.block is [2, 128, 1, 0]", "per page"});
}

TEST_F(ServingRefusal, WindowAndSoftCap) {
  expect_paged([](Args& a) { a.window_left = 8; }, invalid, {"window_left is 8", "has_window"});
  expect_paged([](Args& a) { a.has_window = 1, a.window_right = -2; }, invalid,
               {"window_right is -2", "-1 for no bound"});
  expect_paged([](Args& a) { a.softcap = -30; }, invalid, {"softcap is -30", "0 for none"});
  expect_paged([](Args& a) { a.softcap = NAN; }, invalid, {"softcap is nan", "0 for none"});
  expect_paged([](Args& a) { a.softcap = INFINITY; }, invalid, {"softcap is inf", "0 for none"});
}

TEST_F(ServingRefusal, WhatIsAddedToTheLogits) {
  expect_paged([](Args& a) { a.bias.dtype = QK_DTYPE_INT8; }, unsupported,
               {"bias is int8", "fp32, fp16, bf16"});
  expect_paged([](Args& a) { a.bias.shape[3] = 39; }, invalid,
               {"bias has shape [2, 4, 5, 39]", "[2, 4, 5, 40]", "max_seqlen_k"});
  expect_paged([](Args& a) { a.bias.shape[1] = 2; }, invalid, {"bias has shape [2, 2, 5, 40]"});
  expect_paged([](Args& a) { a.alibi_slopes.shape[1] = 2; }, invalid,
               {"alibi_slopes has shape [2, 2]", "needs [2, 4]"});
  expect_paged([](Args& a) { a.alibi_slopes.dtype = QK_DTYPE_BF16; }, unsupported,
               {"alibi_slopes is bf16", "use fp32"});
  expect_paged([](Args& a) { a.sinks.shape[0] = 2; }, invalid,
               {"sinks has shape [2]", "needs [4]"});
  expect_paged([](Args& a) { a.sinks.dtype = QK_DTYPE_FP16; }, unsupported,
               {"sinks is fp16", "use fp32"});
  expect_paged([](Args& a) { a.k_mean.shape[3] = 8; }, invalid,
               {"k_mean has shape [2, 1, 2, 8]", "needs [2, 1, 2, 16]"});
  expect_paged([](Args& a) { a.k_mean.strides[3] = 2; }, unsupported,
               {"k_mean has strides", "contiguous"});
}

TEST_F(ServingRefusal, Outputs) {
  expect_packed([](Args& a) { a.out.values.shape[0] = 7; }, invalid,
                {"out has shape [7, 4, 16]", "[tokens, heads, value size] needs [8, 4, 16]"});
  expect_packed([](Args& a) { a.lse.shape[0] = 8, a.lse.shape[1] = 4; }, invalid,
                {"lse has shape [8, 4]", "[heads, tokens] needs [4, 8]"});
  skip_unless_enabled(DType::e4m3);
  expect_packed([](Args& a) { a.out = a.q; }, unsupported,
                {"out.block is [128, 1, 0]", "one per head"});
}

TEST_F(ServingRefusal, WideHeadsUnlessTheyAreLatent) {
  expect_paged([](Args& a) { a.q.values.shape[2] = a.k.values.shape[3] = 576; }, unsupported,
               {"q [8, 4, 576]", "up to 576 when v is a view of k"});
  expect_paged(
      [](Args& a) {
        a.q.values.shape[2] = a.k.values.shape[3] = 576;
        a.v = a.k;
      },
      unsupported, {"v [5, 16, 2, 576]", "1 to 512"});
}

TEST_F(ServingRefusal, OutputsThatOverlapAnOptionalInput) {
  SmallCall call(built_subject(), with_every_option({.page_size = 16}));
  const Args valid = call.args;
  for (const auto& [name, tensor] : {std::pair{"cu_seqlens_q [", &Args::cu_seqlens_q},
                                     {"kv_lengths [", &Args::kv_lengths},
                                     {"page_table [", &Args::page_table},
                                     {"bias [", &Args::bias},
                                     {"alibi_slopes [", &Args::alibi_slopes},
                                     {"sinks [", &Args::sinks},
                                     {"k_mean [", &Args::k_mean}}) {
    call.args = valid;
    (call.args.*tensor).data = call.args.out.values.data;
    call.expect_run_refused(invalid, {name, "overlaps"});
    (call.args.*tensor).data = nullptr;
    call.expect_run_refused(invalid, {name, "has null data"});
  }
}

}  // namespace
}  // namespace quantkernels::test
