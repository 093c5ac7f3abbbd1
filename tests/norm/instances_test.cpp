// Every norm instance in the build, pinned, at the edges of its own tile. An instance may refuse a
// case, but not all of a test's.
#include <set>

#include "norm/harness.hpp"

namespace quantkernels::test {
namespace {

class NormInstance : public InstanceTest {
 protected:
  static NormSubject subject() {
    return {context(), instance().types.at("input"), instance().operation == "norm_backward"};
  }

  /// The CPU has no tile; these are a vector, and a stretch of its sums, on the widest processor.
  static std::int64_t tile(const char* field, std::int64_t on_cpu) {
    return instance().tile.contains(field) ? instance().tile.at(field) : on_cpu;
  }
  /// A tile that works in chunks takes every width. Its edge here is a whole number of chunks, and
  /// more than shared memory holds.
  static std::int64_t tile_width() {
    if (tile("chunk_size", 1) == tile("sg_tile_n", 1)) return tile("wg_tile_n", 2048);
    return is_simulated(context().device) ? 16384 : 65536;
  }
  /// Enough to fill one block and begin another.
  static std::int64_t rows() { return tile("wg_tile_m", 1) + 1; }
  /// More than one block of scales where the tile allows it.
  static std::int64_t small_width() { return std::min<std::int64_t>(tile_width(), 272); }

  void check(const NormCase& of, const NormPlacement& placement = {}) {
    ran_ += subject().check(of, placement) ? 1 : 0;
  }
  void TearDown() override {
    if (!IsSkipped()) {
      EXPECT_GT(ran_, 0) << "the instance refused every case";
    }
  }

  int ran_ = 0;
};

TEST_P(NormInstance, TileEdges) {
  const std::int64_t width = tile_width();
  const std::int64_t part = tile("chunk_size", 16);
  const std::set<std::int64_t> widths{1,          16,    part - 1,  part,      part + 16,
                                      width - 16, width, width + 1, width + 16};
  int turn = 0;
  for (const std::int64_t columns : widths) {
    if (columns < 1) continue;
    const Dims shape{rows(), columns};
    check(usual_case(shape), {.is_tight = true});
    check(++turn % 2 == 0 ? fused_case(shape) : full_case(shape), {.is_tight = true});
  }
}

TEST_P(NormInstance, RowCounts) {
  for (const std::int64_t count : std::set<std::int64_t>{1, rows() - 1, 4 * rows() + 1}) {
    check(usual_case({count, 48}));
    check(fused_case({count, 48}));
  }
}

// Enough that a GPU's blocks take several rows at once, and come back for more.
TEST_P(NormInstance, ManyRows) {
  const bool is_small = context().device.kind == DeviceKind::cpu || is_simulated(context().device);
  check(full_case({is_small ? 301 : 4501, small_width() - 16}));
  check(usual_case({is_small ? 19 : 281, std::min<std::int64_t>(tile_width() / 2, 32768)}));
}

TEST_P(NormInstance, TheWorkspaceBoundCoversSmallerProblems) {
  const auto plan_of = [](const Dims& shape) {
    const NormCase of = subject().fitted(usual_case(shape));
    const Plan found = NormCall(context().device, of, of.random_inputs()).plan(context());
    EXPECT_TRUE(found) << found.refusal;
    return found;
  };
  const std::size_t bound = plan_of({1100, 256}).max_workspace_bytes;
  for (const Dims& shape : {Dims{1, 256}, Dims{133, 256}, Dims{1100, 8}, Dims{1099, 136}}) {
    EXPECT_LE(plan_of(shape).workspace_bytes, bound) << shape[0] << " x " << shape[1];
    ++ran_;
  }
}

TEST_P(NormInstance, ARowThatFitsInRegistersIsNotTakenInChunks) {
  const bool holds_rows = tile("chunk_size", 0) == tile("sg_tile_n", 1);
  if (!holds_rows || instance().name.find("_vectors_") == std::string::npos) {
    skip("the instance does not hold rows of vectors in registers");
  }
  ++ran_;
  const Context unpinned{.device = context().device};
  for (const std::int64_t quarters : {1, 2, 3, 4}) {
    const Tensor rows(nullptr, subject().type, {4096, tile_width() / 4 * quarters});
    const NormBackwardArgs backward{.kind = NormKind::rms,
                                    .input = rows,
                                    .rstd = Tensor(nullptr, DType::fp32, {4096}),
                                    .grad_output = rows,
                                    .grad_input = rows};
    const Plan chosen = subject().is_backward
                            ? plan(backward, unpinned)
                            : plan(NormArgs{.input = rows, .output = {.values = rows}}, unpinned);
    EXPECT_EQ(chosen.refusal, "");
    EXPECT_EQ(chosen.instance.find("x1048576_"), std::string::npos) << chosen.instance;
  }
}

TEST_P(NormInstance, StridesAndUnalignedPointers) {
  for (const auto make : {usual_case, fused_case, full_case}) {
    check(make({rows(), small_width()}), {.padding = 16, .reverses_axes = true});
    check(make({2, 3, 32}), {.padding = 16, .reverses_axes = true});
    check(make({rows(), 37}), {.offset = 1, .padding = 2});
  }
}

TEST_P(NormInstance, InPlaceGivesTheSameBits) {
  using Names = std::map<std::string, std::string>;
  const bool is_backward = subject().is_backward;
  const Names straight = is_backward
                             ? Names{{"grad_input", "grad_output"}, {"grad_residual", "grad_sum"}}
                             : Names{{"output", "input"}, {"sum", "residual"}};
  Names crossed = straight;
  std::swap(crossed.begin()->second, crossed.rbegin()->second);
  // The wider one is read twice.
  for (const std::int64_t width : {small_width(), tile_width() + 16}) {
    NormCase of = usual_case({2, width});
    of.has_residual = of.has_sum = true;
    const auto apart = subject().check(of);
    if (!apart) continue;
    ++ran_;
    for (const Names& names : {straight, crossed}) {
      EXPECT_TRUE(subject().check(of, {.in_place = names}) == apart) << width << " wide";
    }
    if (!is_backward) check(fused_case({2, width}), {.in_place = {{"sum", "residual"}}});
  }
}

TEST_P(NormInstance, RandomOptions) {
  reference::Random random(tile_width() + size_of(subject().type));
  check(usual_case({rows(), small_width()}));
  for (int trial = 0; trial < 12; ++trial) {
    check(random_case({random.between(1, rows()), 16 * random.between(1, small_width() / 16)},
                      random));
  }
}

std::vector<Instance> both_directions() {
  std::vector<Instance> instances = instances_of("norm");
  // rotation_test.cpp has those.
  std::erase_if(instances, [](const Instance& one) { return one.kernel.starts_with("rotated"); });
  for (const Instance& instance : instances_of("norm_backward")) instances.push_back(instance);
  return instances;
}

GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(NormInstance);
INSTANTIATE_TEST_SUITE_P(, NormInstance, testing::ValuesIn(both_directions()),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace quantkernels::test
