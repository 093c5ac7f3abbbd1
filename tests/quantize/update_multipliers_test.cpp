// Delayed scaling's update, on every instance in the build.
#include <algorithm>
#include <cmath>
#include <limits>

#include "quantize/harness.hpp"
#include "reference/random.hpp"

namespace quantkernels::test {
namespace {

using reference::floats_of;
using reference::tensor_of;

class UpdateMultipliersInstance : public InstanceTest {
 protected:
  static DType format() { return instance().types.at("format"); }
  static Device device() { return context().device; }
  static float largest() { return static_cast<float>(reference::Cast(format()).largest()); }
};

TEST_P(UpdateMultipliersInstance, RollsTheHistoryAndUsesItsMaximum) {
  constexpr std::int64_t tensors = 5;
  for (const std::int64_t length : {1, 16, 256, 257, 1024}) {
    SCOPED_TRACE(length);
    reference::Random random(length);
    const bool has_options = length % 2 == 0;
    const int margin = has_options ? 3 : -1;
    const std::vector<float> max_values{448, 57344, 240, 15, 127};
    std::vector<float> before;
    std::vector<float> after;
    std::vector<float> multipliers;
    std::vector<float> scales;
    for (std::int64_t tensor = 0; tensor < tensors; ++tensor) {
      std::vector<float> row(length);
      for (float& entry : row) entry = static_cast<float>(random.fraction());
      const auto amax = static_cast<float>(1 + 9 * random.fraction());
      row[(length - 1) * tensor / (tensors - 1)] = amax;
      before.insert(before.end(), row.begin(), row.end());
      after.push_back(0);
      after.insert(after.end(), row.begin(), row.end() - 1);
      multipliers.push_back(
          std::ldexp((has_options ? max_values[tensor] : largest()) / amax, -margin));
      scales.push_back(1 / multipliers.back());
    }

    // Frameworks often hold the history as [length, tensors].
    const Layout layout = has_options ? Layout{.strides = {1, tensors + 2}} : Layout{};
    const DeviceTensor history(device(), tensor_of(DType::fp32, {tensors, length}, before), layout);
    const DeviceTensor got(device(), DType::fp32, {tensors}, {.strides = {3}});
    const DeviceTensor got_scales(device(), DType::fp32, {tensors});
    const DeviceTensor limits(device(), tensor_of(DType::fp32, {tensors}, max_values));
    update_multipliers({.history = history.view(),
                        .multipliers = got.view(),
                        .dtype = format(),
                        .margin = margin,
                        .max_values = has_options ? limits.view() : Tensor(),
                        .scales = has_options ? got_scales.view() : Tensor()},
                       context());
    EXPECT_EQ(floats_of(history.read()), after);
    EXPECT_EQ(floats_of(got.read()), multipliers);
    if (has_options) {
      EXPECT_EQ(floats_of(got_scales.read()), scales);
    }
  }
}

TEST_P(UpdateMultipliersInstance, LeavesOutWhatIsNotFiniteAndKeepsTheMultiplierIfNothingIsLeft) {
  using Limits = std::numeric_limits<float>;
  const float infinity = Limits::infinity();
  const float nan = Limits::quiet_NaN();
  const DeviceTensor history(
      device(),
      tensor_of(DType::fp32, {5, 2}, {0, 0, 2, infinity, nan, 4, infinity, -nan, 0, 1e-44F}));
  const DeviceTensor multipliers(device(), tensor_of(DType::fp32, {5}, {2, 3, 4, 5, 6}));
  update_multipliers(
      {.history = history.view(), .multipliers = multipliers.view(), .dtype = format()}, context());
  EXPECT_EQ(floats_of(multipliers.read()),
            (std::vector<float>{2, largest() / 2, largest() / 4, 5, Limits::max()}));
}

QK_TEST_EVERY_INSTANCE(UpdateMultipliersInstance, "update_multipliers");

}  // namespace
}  // namespace quantkernels::test
