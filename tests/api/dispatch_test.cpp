// Planning, listing and pinning instances, and what a build says of those that it lacks.
#include <algorithm>
#include <set>

#include "api/small_call.hpp"
#include "quantkernels/device.hpp"

namespace quantkernels::test {
namespace {

/// Planning needs no memory.
AttentionArgs described(DType type, const std::string& scale_mode) {
  const Dims shape{2, 1000, 4, 64};
  Operand input{{nullptr, type, shape}};
  if (scale_mode != "no_scale") {
    input.block = scale_mode == "blockscale" ? Dims{1, 128, 1, 0} : Dims{0, 0, 0, 0};
    input.scales = {nullptr, DType::fp32, scales_shape(shape, input.block)};
  }
  return {.q = input, .k = input, .v = input, .out = Tensor(nullptr, DType::fp32, shape)};
}

class Dispatch : public InstanceTest {
 protected:
  static AttentionArgs args(std::int64_t tokens = 1000) {
    const bool decodes = instance().kernel.find("decode") != std::string::npos;
    AttentionArgs call =
        describe(AttentionSubject::of(instance())
                     .complete({.batches = 2, .queries = decodes ? 1 : tokens, .keys = tokens}));
    call.fast_accumulate = true;
    return call;
  }
  static Context unpinned() { return {.device = context().device}; }
};

TEST_P(Dispatch, ListsAndPlansTheInstance) {
  const std::vector<Candidate> candidates = instances(args(), unpinned());
  const auto listed = std::ranges::find(candidates, instance().name, &Candidate::instance);
  ASSERT_NE(listed, candidates.end());
  EXPECT_EQ(listed->refusal, "");

  const Plan pinned = plan(args(), context());
  ASSERT_TRUE(pinned) << pinned.refusal;
  EXPECT_EQ(pinned.instance, instance().name);
  EXPECT_EQ(pinned.workspace_bytes, listed->workspace_bytes);
  EXPECT_EQ(plan(args(), unpinned()).instance, candidates.front().instance);
  for (const std::int64_t tokens : {1, 129, 1000}) {
    EXPECT_GE(workspace_size(args(), unpinned()), plan(args(tokens), context()).workspace_bytes);
  }
}

TEST_P(Dispatch, ListsOnlyItsPeersAndRefusalsLast) {
  std::multiset<std::string> peers;
  for (const Instance& other : instances_of("attention")) {
    const bool runs_here = context().device.kind == DeviceKind::cpu
                               ? cpu_runs(other.target)
                               : other.target == instance().target;
    if (runs_here && other.types == instance().types && other.scale_mode == instance().scale_mode) {
      peers.insert(other.name);
    }
  }
  AttentionArgs awkward = args();
  awkward.softmax_scale = -1.0F;
  const std::vector<Candidate> candidates = instances(awkward, unpinned());
  EXPECT_TRUE(std::ranges::is_partitioned(candidates, &Candidate::can_run));

  std::multiset<std::string> listed;
  for (const Candidate& candidate : candidates) {
    const std::string name(candidate.instance);
    listed.insert(name);
    const Plan pinned = plan(awkward, {.device = context().device, .instance = name});
    EXPECT_EQ(static_cast<bool>(pinned), candidate.can_run()) << name;
    EXPECT_TRUE(pinned.refusal.ends_with(candidate.refusal)) << pinned.refusal;
  }
  EXPECT_EQ(listed, peers);
}

QK_TEST_EVERY_INSTANCE(Dispatch, "attention");

TEST(Pinning, AnUnknownNameIsRefused) {
  SmallCall call;
  call.context.instance = "attention_{}_%s";
  call.expect_refused(Status::not_built, {"\"attention_{}_%s\"", "instances()"});
}

TEST(Pinning, AVeryLongNameIsCutFromTheMessage) {
  SmallCall call;
  const std::string name(100000, 'x');
  call.context.instance = name.c_str();
  call.expect_refused(Status::not_built, {"pins \"xxx"});
  EXPECT_LT(std::string_view(qk_last_error()).size(), name.size());
}

TEST(Pinning, AnEmptyNamePinsNothing) {
  SmallCall call;
  call.context.instance = "";
  call.expect_success();
}

TEST(Pinning, AnInstanceForAnotherProblemOrDeviceIsRefused) {
  SmallCall call;
  const AttentionSubject subject = built_subject();
  for (const Instance& other : instances_of("attention")) {
    call.context.instance = other.name.c_str();
    if (!cpu_runs(other.target)) {
      call.expect_refused(Status::unsupported,
                          {other.name, "is for " + other.target, "the device is"});
    } else if (const AttentionSubject pinned = AttentionSubject::of(other);
               pinned.type != subject.type || pinned.value_type != subject.value_type ||
               pinned.scaling != subject.scaling) {
      call.expect_refused(Status::unsupported,
                          {other.name, "other types or scales", "instances()"});
    }
  }
}

TEST(ScaleMode, HasTheNamesThatInstancesCarry) {
  static_assert(attention_quant_scale_name<AttentionQuantScale::NO_SCALE>.empty());
  static_assert(attention_quant_scale_name<AttentionQuantScale::PERTENSOR> == "pertensor");
  static_assert(attention_quant_scale_name<AttentionQuantScale::BLOCKSCALE> == "blockscale");
  EXPECT_EQ(to_string(AttentionQuantScale{2}), "blockscale");
}

TEST(ScaleMode, IsThatOfTheMostFinelyScaledOperand) {
  for (const char* mode : {"pertensor", "blockscale"}) {
    for (const auto operand : {&AttentionArgs::q, &AttentionArgs::k, &AttentionArgs::v}) {
      AttentionArgs args = described(DType::e4m3, "no_scale");
      args.*operand = described(DType::e4m3, mode).*operand;
      const Plan found = plan(args);
      skip_if_left_out(found, {DType::e4m3});
      EXPECT_NE(found.instance.find(mode), std::string_view::npos)
          << found.instance << found.refusal;
    }
  }
}

TEST(Build, RefusesExactlyTheTypesThatDtypesLeftOut) {
  for (const auto& [type, word] : {std::pair{DType::e4m3, "fp8"},
                                   {DType::fp16, "fp16"},
                                   {DType::bf16, "bf16"},
                                   {DType::fp32, "fp32"}}) {
    const SmallCall call({.type = type});
    if (!is_enabled(type)) {
      call.expect_refused(Status::not_built,
                          {std::string(to_string(type)) + " is not in this build",
                           build_info().dtypes, std::string(word) + " added to DTYPES"});
    } else if (build_info().instance_filter.empty()) {
      EXPECT_EQ(call.run(), QK_OK) << qk_last_error();
    } else if (call.run() != QK_OK) {
      call.expect_refused(Status::not_built,
                          {"widen INSTANCE_FILTER", build_info().instance_filter});
    }
  }
}

TEST(Build, RefusesExactlyTheOutputsThatDtypesLeftOut) {
  for (const DType type : {DType::fp32, DType::fp16, DType::bf16}) {
    SmallCall call;
    call.args.out.values.dtype = static_cast<qk_dtype>(type);
    if (type == DType::fp32 || is_enabled(type)) {
      EXPECT_EQ(call.run(), QK_OK) << qk_last_error();
    } else {
      call.expect_refused(Status::not_built, {std::string(to_string(type)) + " added to DTYPES"});
    }
  }
}

TEST(Build, SaysThatMostGpusHaveNoFnuzAttention) {
  skip_unless_present(Device::gpu());
  skip_unless_enabled(DType::e4m3fnuz);
  if (device_info(Device::gpu()).target == "gfx942") skip("this GPU takes FNUZ");
  const Plan found = plan(described(DType::e4m3fnuz, "no_scale"), {.device = Device::gpu()});
  expect_failure(static_cast<qk_status>(found.status), Status::unsupported,
                 {"e4m3fnuz", "another type or device"});
}

}  // namespace
}  // namespace quantkernels::test
