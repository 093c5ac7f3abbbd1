// Shapes, blocks and strides, on every instance that accepts them. The types change case by case.
#include <algorithm>
#include <numeric>

#include "quantize/harness.hpp"
#include "reference/random.hpp"

namespace quantkernels::test {
namespace {

using reference::Random;

class QuantizeLayouts : public DeviceTest {
 protected:
  QuantizeSubject next_subject() { return subject_number(device(), cases_++); }

  /// With computed scales, with given ones, and back again.
  void check_both_ways(QuantizeCase problem) {
    const QuantizeSubject subject = next_subject();
    subject.check_quantize(problem);
    if (!problem.transposed) subject.check_dequantize(problem);
    if (problem.block.size() == 0) return;
    problem.scales_given = true;
    subject.check_quantize(problem);
  }

 private:
  std::uint64_t cases_ = 0;
};

TEST_P(QuantizeLayouts, UsualBlocks) {
  for (const Dims& block : {Dims{},
                            {0, 0},
                            {1, 0},
                            {0, 1},
                            {1, 128},
                            {128, 1},
                            {128, 128},
                            {1, 32},
                            {64, 64},
                            {1, 1}}) {
    check_both_ways({.shape = {136, 264}, .block = block});
    check_both_ways({.shape = {129, 131}, .block = block, .has_faults = true});
  }
}

TEST_P(QuantizeLayouts, AttentionOperands) {
  for (const std::int64_t size : {40, 64, 128, 256}) {
    const Dims shape{2, 130, 3, size};
    check_both_ways({.shape = shape, .block = {1, 128, 1, 0}});
    const Layout heads_first{.strides = strides_for(shape, {0, 2, 1, 3})};
    check_both_ways({.shape = shape,
                     .block = {1, 128, 1, 0},
                     .real_layout = heads_first,
                     .codes_layout = heads_first});
  }
  const Layout fused_qkv{.strides = {150 * 576, 576, 64, 1}, .offset = 192};
  for (const Dims& block :
       {Dims{0, 0, 0, 0}, {0, 0, 1, 0}, {1, 0, 1, 0}, {1, 128, 1, 0}, {1, 1, 1, 0}}) {
    check_both_ways({.shape = {2, 150, 3, 64}, .block = block, .real_layout = fused_qkv});
  }
}

TEST_P(QuantizeLayouts, BlocksLargerThanAnyTile) {
  check_both_ways({.shape = {2, 70000}, .block = {1, 40000}});
  check_both_ways({.shape = {700, 304}, .block = {300, 200}});
  check_both_ways({.shape = {5000, 9}, .block = {4099, 1}});
  check_both_ways({.shape = {5, 7, 16}, .block = {2, 3, 8}});
}

TEST_P(QuantizeLayouts, RowsThatStartBetweenVectors) {
  for (std::int64_t offset = 0; offset < 8; ++offset) {
    const Layout shifted{.offset = offset};
    QuantizeCase problem{
        .shape = {9, 131 + offset}, .real_layout = shifted, .codes_layout = shifted};
    next_subject().check_quant_max(problem);
    for (const Dims& block : {Dims{1, 0}, {1, 17}, {1, 128}, {0, 0}}) {
      problem.block = block;
      check_both_ways(problem);
    }
  }
}

// A GPU gives each thread of a smaller problem less than its full share.
TEST_P(QuantizeLayouts, EnoughToFillEveryThread) {
  std::uint64_t number = 0;
  const auto check = [&](const QuantizeCase& problem) {
    // A step of 7 changes both types.
    subject_number(device(), 7 * number++).check_quantize(problem);
  };
  check({.shape = {1024, 1616}, .block = {1, 128}});
  check({.shape = {1024, 1616}, .block = {1, 128}, .activation = Activation::silu, .has_up = true});
  check({.shape = {1024, 1632}, .block = {1, 48}, .cu_seqlens = {0, 300, 1020}});
  check({.shape = {1024, 1611}, .block = {1, 128}});
  next_subject().check_quant_max({.shape = {1023, 1611}});
}

TEST_P(QuantizeLayouts, ScalesInAnyLayout) {
  // Column-major, padded to 16 bytes, as GEMM kernels load them.
  check_both_ways({.shape = {67, 512}, .block = {1, 128}, .scales_layout = {.strides = {1, 68}}});
  check_both_ways(
      {.shape = {300, 256}, .block = {128, 128}, .scales_layout = {.strides = {3, 11}}});
  check_both_ways({.shape = {300, 40}, .block = {0, 1}, .scales_layout = {.strides = {1, 3}}});
}

TEST_P(QuantizeLayouts, TransposedViewsAndBroadcastInput) {
  for (const Dims& block : {Dims{0, 0}, {1, 0}, {1, 128}, {128, 128}}) {
    check_both_ways({.shape = {136, 200}, .block = block, .real_layout = {.strides = {1, 136}}});
    check_both_ways({.shape = {133, 200}, .block = block, .codes_layout = {.strides = {1, 136}}});
  }
  const QuantizeSubject subject = next_subject();
  const std::vector<float> row = reference::floats_of(varied_tensor(subject.real, {24}, 5));
  std::vector<float> rows;
  for (int copy = 0; copy < 3; ++copy) rows.insert(rows.end(), row.begin(), row.end());
  subject.check_quantize({.shape = {3, 24},
                          .block = {1, 8},
                          .real_layout = {.strides = {0, 1}},
                          .data = reference::tensor_of(subject.real, {3, 24}, rows)});
}

TEST_P(QuantizeLayouts, TransposedCopy) {
  const std::vector<std::pair<Dims, Dims>> blocks{{{1, 128}, {1, 128}},
                                                  {{128, 128}, {}},
                                                  {{128, 128}, {128, 128}},
                                                  {{0, 0}, {}},
                                                  {{1, 0}, {1, 0}},
                                                  {{1, 128}, {}},
                                                  {{}, {}},
                                                  {{1, 32}, {1, 32}},
                                                  {{3, 50}, {7, 0}},
                                                  {{3, 50}, {}}};
  for (const auto& [block, copy_block] : blocks) {
    check_both_ways({.shape = {264, 136}, .block = block, .transposed = copy_block});
    check_both_ways(
        {.shape = {131, 144}, .block = block, .transposed = copy_block, .has_faults = true});
    check_both_ways({.shape = {136, 140},
                     .block = block,
                     .activation = Activation::silu,
                     .has_up = true,
                     .transposed = copy_block});
  }
  check_both_ways({.shape = {3, 130, 72},
                   .block = {1, 1, 128},
                   .transposed = Dims{1, 1, 128},
                   .transposed_layout = {.strides = {72 * 144, 144, 1}}});
}

TEST_P(QuantizeLayouts, PackedBatches) {
  const std::vector<std::int32_t> starts{2, 2, 130, 131, 400, 400, 656};
  for (const Dims& block :
       {Dims{}, {128, 1, 0}, {0, 1, 0}, {1, 1, 0}, {16, 0, 0}, {200, 1, 8}, {5000, 1, 0}}) {
    check_both_ways({.shape = {660, 2, 24}, .block = block, .cu_seqlens = starts});
  }
  check_both_ways(
      {.shape = {660, 2, 24}, .block = {0, 1, 0}, .cu_seqlens = starts, .scale_rows = 1});
  check_both_ways({.shape = {660, 2, 24},
                   .block = {128, 1, 0},
                   .cu_seqlens = starts,
                   .block_offsets = {1, 1, 2, 5, 8, 8},
                   .scale_rows = 12});
  check_both_ways({.shape = {660, 2, 24},
                   .block = {1, 1, 0},
                   .cu_seqlens = starts,
                   .block_offsets = {1, 1, 130, 140, 409, 410},
                   .scale_rows = 670});
  for (const Dims& block : {Dims{128, 1, 0}, {1, 1, 0}}) {
    check_both_ways({.shape = {660, 2, 24},
                     .block = block,
                     .activation = Activation::gelu,
                     .has_up = true,
                     .cu_seqlens = starts});
  }
  check_both_ways({.shape = {660}, .block = {128}, .cu_seqlens = starts});
  check_both_ways({.shape = {256, 8}, .block = {128, 0}, .cu_seqlens = {0, 128, 256}});
  check_both_ways({.shape = {3, 2, 8}, .block = {128, 1, 0}, .cu_seqlens = {0, 1, 2, 3}});
  for (const Dims& block : {Dims{128, 0}, {0, 0}}) {
    check_both_ways({.shape = {200, 8}, .block = block, .cu_seqlens = {0}});
    check_both_ways({.shape = {0, 8}, .block = block, .cu_seqlens = {0, 0, 0}});
  }
}

TEST_P(QuantizeLayouts, EmptyAndSingle) {
  for (const Dims& block : {Dims{}, {0, 0}, {1, 0}, {0, 1}, {128, 128}}) {
    for (const Dims& shape : {Dims{0, 8}, {3, 0}, {1, 1}}) {
      check_both_ways({.shape = shape, .block = block});
      check_both_ways({.shape = shape, .block = block, .transposed = block});
    }
  }
  check_both_ways({.shape = {}});
  next_subject().check_quant_max({.shape = {0, 8}, .seed = 2});
  next_subject().check_quant_max({.shape = {}, .has_narrow_amax = true});
}

TEST_P(QuantizeLayouts, OffsetsPastFourBillion) {
  constexpr std::int64_t far = (std::int64_t{1} << 32) + 64;
  QuantizeSubject subject = next_subject();
  if (is_enabled(DType::bf16)) subject.real = DType::bf16;
  const QuantizeCase problem{.shape = {2, 64},
                             .block = {1, 0},
                             .real_layout = {.strides = {far, 1}},
                             .codes_layout = {.strides = {far, 1}}};
  subject.check_quantize(problem);
  subject.check_quant_max(problem);
  subject.check_dequantize(problem);
}

Layout random_layout(Random& random, const Dims& shape) {
  if (random.coin()) return {.is_tight = random.coin()};
  std::vector<std::int64_t> order(shape.size());
  std::iota(order.begin(), order.end(), 0);
  const std::int64_t movable = shape.size() - (random.between(0, 3) == 0 ? 0 : 1);
  for (std::int64_t place = 1; place < movable; ++place)
    std::swap(order[place], order[random.between(0, place)]);
  const std::int64_t padding = random.among({0, 0, 8, 3});
  return {.strides = strides_for(shape, order, padding), .offset = padding};
}

Dims random_block(Random& random, const Dims& shape) {
  Dims block;
  for (const std::int64_t size : shape) {
    block.push_back(random.among<std::int64_t>({0, 1, 1, 8, 128, size, random.between(1, size)}));
  }
  return block;
}

QuantizeCase random_case(std::uint64_t seed) {
  Random random(seed);
  QuantizeCase problem{.seed = seed};
  const std::int64_t rank = random.coin() ? random.between(1, 3) : random.between(1, max_rank);
  std::int64_t room = 40000;
  std::vector<std::int64_t> sizes;
  for (std::int64_t axis = 0; axis < rank; ++axis) {
    const std::int64_t most = std::clamp<std::int64_t>(room, 1, rank > 3 && axis > 0 ? 4 : 300);
    const std::int64_t size = random.between(1, most);
    sizes.insert(sizes.begin(), axis == 0 && random.between(0, 3) > 0 ? (size + 7) / 8 * 8 : size);
    room /= sizes.front();
  }
  problem.shape = sizes;
  problem.block = random_block(random, problem.shape);
  problem.scales_given = random.between(0, 3) == 0;
  problem.pow2 = !problem.scales_given && random.between(0, 3) == 0;
  problem.max_value = !problem.scales_given && random.between(0, 3) == 0 ? 100.5F : 0;
  problem.is_hybrid = random.coin();
  problem.nan_to_zero = random.coin();
  problem.has_faults = random.between(0, 3) == 0;
  problem.has_narrow_amax = random.coin();
  if (random.coin()) problem.earlier_amax = random.coin() ? 0.5F : 0x1p15F;
  if (random.between(0, 4) == 0) {
    problem.activation = static_cast<Activation>(random.between(1, 3));
    problem.has_up = random.coin();
  }
  problem.real_layout = random_layout(random, problem.shape);
  problem.codes_layout = random.coin() ? problem.real_layout : random_layout(random, problem.shape);

  const std::int64_t extra = random.between(0, 4);
  if (extra == 0 && rank >= 2) {
    problem.transposed = random.coin() ? Dims{} : random_block(random, problem.shape);
  } else if (extra == 1) {
    problem.cu_seqlens.resize(random.between(2, 6));
    for (std::int32_t& start : problem.cu_seqlens)
      start = static_cast<std::int32_t>(random.between(0, problem.shape[0]));
    std::ranges::sort(problem.cu_seqlens);
  }
  problem.scales_layout = random_layout(random, problem.blocking().scales_shape(problem.shape));
  return problem;
}

TEST_P(QuantizeLayouts, RandomProblems) {
  for (std::uint64_t seed = 0; seed < 300 && !HasFailure(); ++seed) {
    const QuantizeCase problem = random_case(seed);
    const QuantizeSubject subject = next_subject();
    subject.check_quantize(problem);
    if (seed % 5 < 2) subject.check_dequantize(problem);
    if (seed % 5 > 2) subject.check_quant_max(problem);
  }
}

QK_TEST_EVERY_DEVICE(QuantizeLayouts);

}  // namespace
}  // namespace quantkernels::test
