// The C ABI: its layout, structs from other releases, and errors on their way to C and C++.

// A field added later must not land in padding that an older caller left uninitialised.
#include <cstddef>
#include <cstdint>
#pragma GCC diagnostic push
#pragma GCC diagnostic error "-Wpadded"
#include "quantkernels/quantkernels.h"
#pragma GCC diagnostic pop

#include <array>
#include <stdexcept>
#include <thread>

#include "api/small_call.hpp"
#include "quantkernels/quantkernels.hpp"

namespace quantkernels::test {
namespace {

TEST(Abi, NestedStructsAndReleasedFieldsStayPut) {
  EXPECT_EQ(sizeof(qk_tensor), 144U);
  EXPECT_EQ(sizeof(qk_operand), 656U);
  EXPECT_EQ(sizeof(qk_device), 8U);
  EXPECT_EQ(offsetof(qk_context, threads), 48U);
  EXPECT_EQ(offsetof(qk_plan, max_workspace_bytes), 24U);
  EXPECT_EQ(offsetof(qk_candidate, workspace_bytes), 24U);
  EXPECT_EQ(offsetof(qk_attention_args, softmax_scale), 3948U);
}

/// A struct as a later release might declare it.
template <class Struct>
struct Longer {
  explicit Longer(const Struct& known) : known(known) { this->known.struct_size = sizeof(Longer); }
  Struct known;
  std::array<std::uint64_t, 2> added{};
};

TEST(StructSize, AShorterStructTakesTheDefaults) {
  SmallCall call;
  call.args.struct_size = offsetof(qk_attention_args, has_softmax_scale);
  call.args.causal = 1;
  call.args.mask_alignment = 99;
  call.context.struct_size = offsetof(qk_context, instance);
  call.context.instance = "unread";
  call.expect_success();
}

TEST(StructSize, ALongerStructIsTakenOnlyIfItsNewFieldsAreZero) {
  const SmallCall call;
  Longer args(call.args);
  Longer context(call.context);
  args.added[1] = std::uint64_t{1} << 63U;
  expect_failure(qk_attention(&args.known, &context.known), Status::unsupported,
                 {"args has", "upgrade the library"});
  args.added = {};
  context.added[0] = 1;
  expect_failure(qk_attention(&args.known, &context.known), Status::unsupported,
                 {"context has", "upgrade the library"});
  EXPECT_TRUE(call.tensors.out.is_unchanged());
  context.added = {};
  EXPECT_EQ(qk_attention(&args.known, &context.known), QK_OK) << qk_last_error();
}

TEST(StructSize, OneThatWasNeverSetIsRefused) {
  for (const std::size_t size : {std::size_t{0}, std::size_t{13}, SIZE_MAX - 7}) {
    SmallCall call(AttentionSubject{});
    call.context.struct_size = size;
    call.expect_refused(Status::invalid,
                        {"context.struct_size is " + std::to_string(size), "sizeof"});
    call.args.struct_size = size;
    call.expect_refused(Status::invalid, {"args.struct_size is " + std::to_string(size), "sizeof"});
  }
}

TEST(StructSize, AResultIsWrittenAtTheCallersSize) {
  const SmallCall call;
  qk_plan shorter{offsetof(qk_plan, workspace_bytes), nullptr, 77, 77};
  ASSERT_EQ(qk_attention_plan(&call.args, nullptr, &shorter), QK_OK);
  EXPECT_EQ(shorter.struct_size, offsetof(qk_plan, workspace_bytes));
  EXPECT_EQ(shorter.workspace_bytes, 77U);

  Longer longer(shorter);
  longer.added = {77, 77};
  ASSERT_EQ(qk_attention_plan(&call.args, nullptr, &longer.known), QK_OK);
  EXPECT_STREQ(longer.known.instance, shorter.instance);
  EXPECT_EQ(longer.known.struct_size, sizeof(longer));
  EXPECT_EQ(longer.added, (std::array<std::uint64_t, 2>{}));
}

TEST(Errors, EachThreadHasItsOwnMessageWhichSuccessKeeps) {
  qk_attention(nullptr, nullptr);
  std::thread([] {
    EXPECT_STREQ(qk_last_error(), "");
    expect_failure(qk_get_build_info(nullptr), Status::invalid, {"info is null"});
  }).join();
  EXPECT_EQ(qk_synchronize(nullptr), QK_OK);
  expect_failure(QK_INVALID, Status::invalid, {"attention: args is null"});
}

TEST(Errors, CppThrowsTheStatusAndMessageThatAPlanReturns) {
  const Plan refused = plan(AttentionArgs{});
  EXPECT_FALSE(refused);
  EXPECT_EQ(refused.status, Status::invalid);
  EXPECT_THROW(workspace_size(AttentionArgs{}), Error);
  EXPECT_THROW(instances(AttentionArgs{}), Error);
  try {
    attention({});
    FAIL() << "nothing was thrown";
  } catch (const Error& error) {
    EXPECT_EQ(error.status(), refused.status);
    EXPECT_EQ(error.what(), refused.refusal);
  }
}

TEST(Errors, CppRefusesViewsThatCCannotHold) {
  EXPECT_THROW(Dims({1, 2, 3, 4, 5, 6, 7, 8, 9}), Error);
  EXPECT_THROW(Tensor(nullptr, DType::fp32, {2, 3}, {1}), Error);
  EXPECT_THROW((Operand{.values = {nullptr, DType::e4m3, {2, 3}}, .block = {1}}.to_c()), Error);
}

TEST(Errors, AVisitorsExceptionStopsAtTheBoundary) {
  const SmallCall call;
  const auto visit = [](const qk_candidate*, void*) {
    throw std::runtime_error("from the visitor");
  };
  EXPECT_NE(qk_attention_instances(&call.args, nullptr, visit, nullptr), QK_OK);
  EXPECT_STREQ(qk_last_error(), "attention: from the visitor");
}

TEST(Threads, MayCallAtOnce) {
  const std::vector<SmallCall> calls(4);
  std::vector<std::jthread> threads;
  threads.reserve(calls.size());
  for (const SmallCall& call : calls) {
    threads.emplace_back([&call] {
      for (int round = 0; round < 10; ++round) call.expect_success();
    });
  }
}

}  // namespace
}  // namespace quantkernels::test
