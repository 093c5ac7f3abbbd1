// What a norm's amax makes of the value that is already there.
#include <cmath>

#include "norm/harness.hpp"
#include "reference/quantize.hpp"

namespace quantkernels::test {
namespace {

class NormAmax : public DeviceTest {};

// A running maximum often starts at -infinity, and x86 makes its NaNs negative.
TEST_P(NormAmax, ReplacesANegativeValueAndKeepsAnyNan) {
  const NormSubject subject = norm_subjects(device(), {false}).front();
  for (const std::int64_t rows : {0, 3, 700}) {
    const NormCase of = subject.fitted({.shape = {rows, 40}, .has_amax = true});
    const NormCall call(device(), of, of.random_inputs());
    const double alone = call.run(context()).at("amax").get(0);
    for (const float before : {-100.0F, -INFINITY, NAN, -NAN}) {
      const DeviceTensor amax(device(), reference::tensor_of(DType::fp32, {1}, {before}));
      NormArgs args = of.forward_args(call.views());
      args.amax = amax.view();
      args.accumulate_amax = true;
      run_guarded(args, context());
      const double after = amax.read().get(0);
      EXPECT_TRUE(std::isnan(before) ? std::isnan(after) : after == alone)
          << rows << " rows took " << before << " to " << after;
    }
  }
}

QK_TEST_EVERY_DEVICE(NormAmax);

}  // namespace
}  // namespace quantkernels::test
