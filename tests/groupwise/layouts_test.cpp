// Groupwise shapes, blocks and strides, on every instance that accepts them.
#include <algorithm>

#include "groupwise/harness.hpp"
#include "reference/random.hpp"

namespace quantkernels::test {
namespace {

using reference::Random;

class GroupwiseLayouts : public DeviceTest {
 protected:
  static GroupwiseSubject some_subject(Random& random) {
    std::vector<DType> formats{DType::int4, DType::e2m1, DType::e4m3, DType::int8};
    std::erase_if(formats, [](DType format) { return !is_enabled(format); });
    if (formats.empty()) skip("DTYPES has no groupwise format");
    return {
        {.device = device(), .threads = 3}, random.among(output_types()), random.among(formats)};
  }
};

/// The axes nested in a random order. With `multiple`, the last is innermost, in aligned rows.
Layout some_layout(Random& random, const Dims& shape, std::int64_t multiple = 0) {
  if (random.coin()) return {.is_tight = random.coin()};
  Dims order;
  for (int axis = 0; axis < shape.size(); ++axis) order.push_back(axis);
  for (int place = shape.size() - (multiple != 0 ? 2 : 1); place > 0; --place) {
    std::swap(order[place], order[static_cast<int>(random.between(0, place))]);
  }
  const std::int64_t unit = std::max<std::int64_t>(multiple, 1);
  return {.strides = strides_for(shape, order, unit * random.between(0, 2), unit),
          .offset = unit * random.between(0, 3)};
}

GroupwiseCase some_case(Random& random, DType format, bool has_row_groups) {
  GroupwiseCase problem{.has_faults = random.coin(), .seed = random.bits()};
  const bool is_aligned = random.coin();
  const std::int64_t unit = is_aligned ? 32 : is_four_bit(format) ? 2 : 1;
  for (std::int64_t axes = random.between(0, 4); axes > 0; --axes) {
    problem.shape.push_back(random.between(1, 4));
    problem.block.push_back(has_row_groups ? 1 : random.between(0, 3));
  }
  problem.shape.push_back(unit * random.between(1, is_aligned ? 6 : 40));
  problem.block.push_back((is_aligned ? 16 : unit) * random.between(0, is_aligned ? 4 : 9));

  // fp32 scales alone would make an 8-bit operand one for the other kernels.
  problem.scale_type = scale_types.at(random.between(is_four_bit(format) ? 0 : 1, 4));
  problem.has_zero_points = random.coin();
  if (random.coin()) {
    const int batch_rank = random.coin() ? std::max(problem.shape.size() - 2, 0) : 0;
    problem.tensor_scale_shape = std::span(problem.shape.begin(), batch_rank);
    problem.tensor_scale_layout = some_layout(random, *problem.tensor_scale_shape);
    if (random.coin()) problem.given = Given::tensor_scale;
  }
  if (!has_row_groups) problem.given = Given::everything;
  problem.rounds_down = has_row_groups && problem.scale_type == DType::e8m0 &&
                        !problem.has_zero_points && random.coin();

  const Dims counts = scales_shape(problem.shape, problem.block);
  problem.real_layout = some_layout(random, problem.shape, is_aligned ? 8 : 0);
  problem.codes_layout = some_layout(random, problem.shape, unit > 1 ? unit : 0);
  problem.scales_layout = some_layout(random, counts);
  problem.zero_points_layout = some_layout(random, counts);
  return problem;
}

TEST_P(GroupwiseLayouts, Random) {
  const std::uint64_t cases = is_simulated(device()) ? 60 : 300;
  for (std::uint64_t seed = 1; seed <= cases && !HasFailure(); ++seed) {
    Random random(seed);
    const GroupwiseSubject subject = some_subject(random);
    EXPECT_GE(subject.check_quantize(some_case(random, subject.format, seed % 4 != 0)), 1);
    EXPECT_GE(subject.check_dequantize(some_case(random, subject.format, false)), 1);
  }
}

TEST_P(GroupwiseLayouts, EmptyTensorsStillGetTheirScales) {
  Random random(1);
  for (const Dims& shape : {Dims{0, 3, 32}, Dims{2, 0, 32}, Dims{2, 3, 0}}) {
    for (const std::int64_t block : {0, 32}) {
      for (const Dims& each : {Dims{}, Dims{shape[0]}}) {
        const GroupwiseCase problem{.shape = shape,
                                    .block = {1, 1, block},
                                    .has_zero_points = true,
                                    .tensor_scale_shape = each};
        const GroupwiseSubject subject = some_subject(random);
        EXPECT_GE(subject.check_quantize(problem), 1);
        EXPECT_GE(subject.check_dequantize(problem), 1);
      }
    }
  }
}

TEST_P(GroupwiseLayouts, SharedAmongThreadsAndBlocks) {
  Random random(2);
  const std::int64_t rows = is_simulated(device()) ? 7 : 70;
  for (const std::int64_t block : {16, 128, 0}) {
    const GroupwiseCase problem{.shape = {3, rows, 2880},
                                .block = {1, 1, block},
                                .scale_type = DType::e4m3,
                                .tensor_scale_shape = block == 0 ? Dims{} : Dims{3}};
    const GroupwiseSubject subject = some_subject(random);
    EXPECT_GE(subject.check_quantize(problem), 1);
    EXPECT_GE(subject.check_dequantize(problem), 1);
  }
}

TEST_P(GroupwiseLayouts, RowsPastFourBillionElements) {
  if (device().kind == DeviceKind::gpu && !is_simulated(device())) skip("it would take 20 GB");
  Random random(3);
  for (const std::int64_t stride : {std::int64_t{1} << 31U, std::int64_t{1} << 32U}) {
    const Layout far{.strides = {stride, 1}};
    const GroupwiseCase problem{
        .shape = {3, 64}, .block = {1, 32}, .real_layout = far, .codes_layout = far};
    const GroupwiseSubject subject = some_subject(random);
    EXPECT_GE(subject.check_quantize(problem), 1);
    EXPECT_GE(subject.check_dequantize(problem), 1);
  }
}

QK_TEST_EVERY_DEVICE(GroupwiseLayouts);

}  // namespace
}  // namespace quantkernels::test
