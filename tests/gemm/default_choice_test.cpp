// GEMM with the choice of instance left to the library, for each device, type and scaling.
#include <algorithm>
#include <cmath>
#include <cstring>
#include <tuple>

#include "gemm/harness.hpp"
#include "reference/quantize.hpp"
#include "support/index_error.hpp"

namespace quantkernels::test {

/// As in "gpu_e4m3_e4m3_blockscale".
std::ostream& operator<<(std::ostream& stream, const GemmSubject& subject) {
  return stream << subject.context.device << "_" << subject.a_type << "_" << subject.b_type << "_"
                << subject.scale_mode;
}

namespace {

using enum GemmValues;

class Gemm : public testing::TestWithParam<GemmSubject> {
 protected:
  void SetUp() override {
    skip_unless_present(device());
    skip_if_left_out(plan(subject().described({}), subject().context),
                     {subject().a_type, subject().b_type});
  }

  static const GemmSubject& subject() { return GetParam(); }
  static Device device() { return subject().context.device; }

  /// What the CPU does with a bad index,
  static void expect_refusal(const GemmTensors& tensors, const char* name) {
    try {
      subject().run(tensors.args());
      ADD_FAILURE() << "the call was not refused";
    } catch (const Error& error) {
      EXPECT_EQ(error.status(), Status::invalid);
      EXPECT_PRED_FORMAT2(testing::IsSubstring, name, error.what());
    }
    EXPECT_TRUE(tensors.out.is_unchanged());
  }

  /// and what a GPU does.
  static void expect_reported(const GemmTensors& tensors, IndexError error) {
    const IndexErrorWord word(device());
    word.watching(subject()).run(tensors.args());
    EXPECT_EQ(word.read(), error);
    const HostTensor out = tensors.out.read();
    if (out.dtype() == DType::int32) return;
    for (std::int64_t at = 0; at < out.size(); ++at) ASSERT_TRUE(std::isnan(out.get(at))) << at;
  }
};

std::vector<GemmSubject> subjects() {
  using enum DType;
  std::vector<GemmSubject> all;
  for (const Device device : {Device::cpu(), Device::gpu()}) {
    for (const auto& [a, b, mode] : {std::tuple{e4m3, e4m3, "pertensor"},
                                     {e4m3, e4m3, "rowwise"},
                                     {e4m3, e4m3, "blockscale"},
                                     {e5m2, e4m3, "groupwise"},
                                     {int8, int8, "no_scale"},
                                     {int8, int8, "rowwise"},
                                     {int8, int8, "blockscale"},
                                     {bf16, e4m3, "blockscale"},
                                     {fp16, int8, "rowwise"},
                                     {bf16, int4, "groupwise"},
                                     {fp16, e2m1, "groupwise"},
                                     {int8, int4, "groupwise"},
                                     {fp16, fp16, "no_scale"},
                                     {bf16, bf16, "no_scale"},
                                     {fp32, fp32, "no_scale"},
                                     {fp64, fp64, "no_scale"}}) {
      all.push_back({.context = {.device = device}, .a_type = a, .b_type = b, .scale_mode = mode});
    }
  }
  return all;
}

HostTensor some_rows(const HostTensor& matrix, std::int64_t first, std::int64_t count) {
  HostTensor part(matrix.dtype(), {count, matrix.shape()[1]});
  const std::size_t row_bytes = matrix.shape()[1] * size_of(matrix.dtype());
  std::memcpy(part.bytes().data(), &matrix.bytes()[first * row_bytes], count * row_bytes);
  return part;
}

TEST_P(Gemm, RaggedSizes) {
  for (const auto& [m, n, k] : {std::tuple{1, 1100, 1024}, {33, 130, 40}, {257, 72, 1152}}) {
    subject().check(
        {.m = m, .n = n, .k = k, .placement = MatrixPlacement::tight, .values = normal});
  }
  subject().check({.m = 5, .n = 7, .k = 3, .placement = MatrixPlacement::tight});
}

TEST_P(Gemm, UnusualScalingsMeetTheBound) {
  for (const GemmScaling& scaling : subject().unusual_scalings()) {
    subject().check({.m = 70, .n = 135, .k = 400, .scaling = scaling, .values = normal});
    subject().check({.m = 3, .n = 350, .k = 4304, .scaling = scaling, .values = normal});
  }
}

TEST_P(Gemm, WeightScalingsMeetTheBound) {
  if (!subject().has_narrower_b()) skip("only a narrower b has these");
  for (const GemmScaling& scaling : subject().weight_scalings()) {
    subject().check({.m = 70, .n = 135, .k = 400, .scaling = scaling, .values = normal});
    subject().check({.m = 3, .n = 350, .k = 2880, .scaling = scaling, .values = normal});
  }
}

TEST_P(Gemm, KOrderOutOfRange) {
  if (!subject().has_narrower_b() || size_of(subject().a_type) == 1)
    skip("the types take no order");
  const GemmCase problem{.index_type = DType::int64, .k_order = GemmOrder::shuffled};
  for (const std::int64_t bad : {std::int64_t{-1}, problem.k, std::int64_t{1} << 32}) {
    GemmInputs inputs = subject().inputs(problem);
    inputs.k_order.set_integer(77, bad);
    const GemmTensors tensors = subject().tensors(problem, inputs);
    if (device().kind == DeviceKind::cpu) {
      expect_refusal(tensors, "k_order");
    } else {
      expect_reported(tensors, IndexError::k_order);
    }
  }
}

TEST_P(Gemm, NarrowOutputsMeetTheirBounds) {
  for (const DType type : subject().out_types()) {
    subject().check(
        {.out_type = type, .bias = GemmBias::shared, .accumulate = true, .values = normal});
  }
}

TEST_P(Gemm, LongPositiveSumsDoNotDrift) {
  subject().check({.m = 32, .n = 32, .k = 32768, .batch_invariant = true, .values = positive});
  subject().check({.m = 32, .n = 32, .k = 32768, .values = positive});
}

// Enough tiles in both directions that their order, and any pairing of blocks, has ragged edges.
TEST_P(Gemm, LargeGridOfTiles) {
  const bool is_on_gpu = device().kind == DeviceKind::gpu;
  subject().check({.m = is_on_gpu ? 2200 : 600,
                   .n = is_on_gpu ? 2312 : 1100,
                   .k = is_on_gpu ? 144 : 16,
                   .out_type = subject().out_types().back(),
                   .has_column_major_scales = true});
}

// Hopper runs these in clusters, some of whose blocks lie outside the matrix.
TEST_P(Gemm, OneRoundOfTilesThatShareOperands) {
  if (device().kind != DeviceKind::gpu || size_of(subject().a_type) > 2) {
    skip("only Hopper's GEMM has clusters");
  }
  subject().check({.m = 45, .n = 3490, .k = 6160, .values = normal});
  subject().check({.m = 100, .n = 1680, .k = 3088, .values = normal});
}

TEST_P(Gemm, BatchInvariantRowsHaveTheSameBitsAtAnyM) {
  for (const MatrixPlacement placement : {MatrixPlacement::tight, MatrixPlacement::unaligned}) {
    GemmCase problem{.m = 270,
                     .n = 40,
                     .k = 2304,
                     .batch_invariant = true,
                     .placement = placement,
                     .values = normal};
    const GemmInputs all = subject().inputs(problem);
    const HostTensor want = subject().run(problem, all);
    for (const auto& [first, count] : {std::pair{0, 1}, {269, 1}, {7, 3}, {30, 16}, {131, 129}}) {
      GemmInputs part = all;
      part.a.values = some_rows(all.a.values, first, count);
      if (all.a.scales.is_present() && all.a.block[0] == 1) {
        part.a.scales = some_rows(all.a.scales, first, count);
      }
      problem.m = count;
      EXPECT_TRUE(subject().run(problem, part) == some_rows(want, first, count))
          << problem << ", from row " << first;
    }
  }
}

TEST_P(Gemm, BitsRepeatWithAnyNumberOfThreads) {
  for (const GemmCase& problem : {GemmCase{.m = 2, .n = 72, .k = 8192, .values = normal},
                                  GemmCase{.m = 150, .n = 140, .k = 700, .values = normal}}) {
    const GemmInputs inputs = subject().inputs(problem);
    const HostTensor first = subject().run(problem, inputs);
    for (const int threads : {1, 3, 7}) {
      GemmSubject again = subject();
      again.context.threads = threads;
      EXPECT_TRUE(again.run(problem, inputs) == first) << problem << ", threads " << threads;
    }
  }
}

// Neither option may touch a type that it is not for: those keep their usual bounds.
TEST_P(Gemm, OptionsThatAllowLessAccuracy) {
  GemmSubject relaxed = subject();
  relaxed.fast_accumulate = relaxed.allow_tf32 = true;
  relaxed.check({.m = 260, .n = 136, .k = 512, .values = normal});
  relaxed.check({.m = 3, .k = 4096});
}

TEST_P(Gemm, NoInstanceIsLessAccurateUnasked) {
  const GemmCase problem{.m = 32, .n = 32, .k = 8192, .batch_invariant = true, .values = positive};
  const GemmInputs inputs = subject().inputs(problem);
  const reference::GemmReference reference(inputs);
  for (const Candidate& candidate : instances(subject().described(problem), subject().context)) {
    if (!candidate.can_run()) continue;
    GemmSubject pinned = subject();
    pinned.context.instance = candidate.instance;
    const reference::Accuracy accuracy = reference.compare(pinned.run(problem, inputs));
    EXPECT_TRUE(accuracy.passes()) << candidate.instance << ": " << accuracy.describe();
  }
}

TEST_P(Gemm, OffsetsAndCountsOutOfRange) {
  using Indices = std::vector<std::int64_t>;
  const auto try_with = [&](const GemmCase& clamped, const Indices& bad, const char* name) {
    SCOPED_TRACE(testing::PrintToString(bad));
    const GemmInputs inputs = subject().inputs(clamped);
    GemmTensors tensors = subject().tensors(clamped, inputs);
    DeviceTensor& indices = !clamped.counts.empty()   ? tensors.counts
                            : clamped.offsets.empty() ? tensors.k_offsets
                                                      : tensors.offsets;
    indices = DeviceTensor(device(), index_list(clamped.index_type, bad));
    if (device().kind == DeviceKind::cpu) return expect_refusal(tensors, name);
    const IndexErrorWord word(device());
    word.watching(subject()).run(subject().tensors(clamped, inputs).args());
    EXPECT_EQ(word.read(), IndexError::none);
    expect_reported(tensors, IndexError::group);
  };
  try_with({.offsets = {0, 7, 30}}, {-5, 7, 30}, "group_offsets");
  try_with({.offsets = {3, 7, 40}}, {3, 7, INT32_MAX}, "group_offsets");
  try_with({.offsets = {3, 30, 30}}, {3, 30, 9}, "group_offsets");
  try_with({.counts = {5, 40}}, {5, 41}, "row_counts");
  try_with({.counts = {5, 0}}, {5, INT32_MIN}, "row_counts");
  // The low halves of these are in range.
  constexpr std::int64_t high = std::int64_t{1} << 32;
  try_with({.offsets = {3, 7, 9}, .index_type = DType::int64}, {3, 7, high + 9}, "group_offsets");
  try_with({.counts = {5, 2}, .index_type = DType::int64}, {5, 2 - high}, "row_counts");

  if (subject().has_narrower_b()) return;
  const GemmCase along_k{.m = 9, .k_offsets = {0, 128, 144}, .index_type = DType::int64};
  for (const Indices& bad : {Indices{-128, 128, 144}, {0, 128, 256}, {0, 128, 0}, {0, high, 144}}) {
    try_with(along_k, bad, "k_offsets");
  }
  if (subject().has_scales_along_k()) try_with(along_k, {0, 64, 144}, "k_offsets");
}

TEST_P(Gemm, OffsetsPastTwoToThe32) {
  if (size_of(subject().a_type) == 8) skip("these tensors would span 32 GB");
  const GemmCase problem{.m = 9, .n = 9, .batch = 2, .out_type = subject().out_types().back()};
  const GemmInputs inputs = subject().inputs(problem);
  for (const int axis : {0, 1}) {
    const auto far_apart = [&](const Dims& shape) {
      Dims strides = Tensor(nullptr, DType::fp32, shape).strides();
      // Beyond the other axes' reach, so that an offset that wraps lands on no element.
      strides[axis] = (std::int64_t{1} << 32) / (shape[axis] - 1) + 4096;
      return Layout{strides};
    };
    for (const char name : {'a', 'b', 'o'}) {
      SCOPED_TRACE(testing::Message() << name << " along axis " << axis);
      GemmTensors tensors = subject().tensors(problem, inputs);
      const Dims out = inputs.out_shape();
      try {
        if (name == 'a') tensors.a = {device(), inputs.a, far_apart(inputs.a.values.shape())};
        if (name == 'b') tensors.b = {device(), inputs.b, far_apart(inputs.b.values.shape())};
        if (name == 'o') tensors.out = {device(), problem.out_type, out, far_apart(out)};
      } catch (const Error& error) {
        if (error.status() != Status::device_error) throw;
        skip(error.what());  // The device has too little memory.
      }
      subject().run(tensors.args());
      expect_correct(device(), problem, inputs, tensors.read());
    }
  }
}

TEST_P(Gemm, WorkspaceSizeIsEnoughForSmallerProblems) {
  reference::Random random(1);
  // Small sizes are as likely as large ones.
  const auto up_to = [&](std::int64_t most) {
    return std::max<std::int64_t>(random.between(1, most) >> random.between(0, 7), 1);
  };
  for (int trial = 0; trial < 400; ++trial) {
    const auto case_of = [&](std::int64_t m, std::int64_t n, std::int64_t k, std::int64_t groups) {
      GemmCase problem{.m = m, .n = n, .k = k};
      if (trial % 3 == 1) problem.batch = groups;
      if (trial % 3 == 2) problem.offsets.resize(groups + 1);
      return problem;
    };
    const std::int64_t groups = up_to(64);
    const GemmCase large = case_of(up_to(4096), up_to(30000), 128 * up_to(500), groups);
    const GemmCase small = case_of(up_to(large.m), random.between(1, large.n),
                                   16 * random.between(1, large.k / 16), up_to(groups));
    const std::size_t enough = workspace_size(subject().described(large), subject().context);
    for (const Candidate& candidate : instances(subject().described(small), subject().context)) {
      if (!candidate.can_run()) continue;
      ASSERT_LE(candidate.workspace_bytes, enough)
          << candidate.instance << " on " << small << "\nagainst " << large;
    }
  }
}

TEST_P(Gemm, RandomProblems) {
  for (std::uint64_t seed = 0; seed < 40 && !HasFailure(); ++seed) {
    reference::Random random(seed * 131 + std::size(subject().scale_mode));
    const auto size = [&](std::int64_t most) {
      return random.between(0, most >> random.between(0, 3));
    };
    const auto one_of = [&](const auto& list) {
      return list[random.between(0, std::ssize(list) - 1)];
    };
    const auto placement = [&] { return static_cast<MatrixPlacement>(random.between(0, 2)); };
    GemmCase problem{.m = size(200),
                     .n = size(280),
                     .k = size(600),
                     .out_type = one_of(subject().out_types()),
                     .bias = static_cast<GemmBias>(random.between(0, 2)),
                     .accumulate = random.coin(),
                     .batch_invariant = random.coin(),
                     .scaling = one_of(subject().scalings()),
                     .has_column_major_scales = random.coin(),
                     .transposes_a = size_of(subject().a_type) > 1 && random.between(0, 3) == 0,
                     .transposes_b = size_of(subject().b_type) > 1 && random.between(0, 3) == 0,
                     .placement = random.coin() ? MatrixPlacement::padded : placement(),
                     .out_placement = placement(),
                     .seed = seed};
    std::vector<std::int32_t> rows(random.between(2, 5));
    for (std::int32_t& row : rows) row = static_cast<std::int32_t>(random.between(0, problem.m));
    if (seed % 4 == 1) problem.batch = random.between(1, 3);
    if (seed % 4 == 2) problem.counts = rows;
    if (seed % 4 == 3) std::ranges::sort(problem.offsets = rows);
    problem.shares_b = problem.offsets.empty() && random.coin();
    if (subject().has_narrower_b() && random.coin()) {
      problem.scaling = one_of(subject().weight_scalings());
      if (size_of(subject().a_type) > 1)
        problem.k_order = static_cast<GemmOrder>(random.between(0, 2));
    }
    subject().check(problem);
  }
}

INSTANTIATE_TEST_SUITE_P(, Gemm, testing::ValuesIn(subjects()), testing::PrintToStringParamName());

}  // namespace
}  // namespace quantkernels::test
