// What a norm's amax makes of the value that is already there.
#include <limits>

#include "norm/harness.hpp"
#include "reference/quantize.hpp"

namespace quantkernels::test {
namespace {

class NormAmax : public DeviceTest {};

// A running maximum often starts at -infinity.
TEST_P(NormAmax, ReplacesANegativeValue) {
  const NormSubject subject = norm_subjects(device(), {false}).front();
  const NormCase of = subject.fitted({.shape = {3, 40}, .has_amax = true});
  const NormCall call(device(), of, of.random_inputs());
  const double alone = call.run(context()).at("amax").get(0);
  for (const float before : {-100.0F, -std::numeric_limits<float>::infinity()}) {
    const DeviceTensor amax(device(), reference::tensor_of(DType::fp32, {1}, {before}));
    NormArgs args = of.forward_args(call.views());
    args.amax = amax.view();
    args.accumulate_amax = true;
    run_guarded(args, context());
    EXPECT_EQ(amax.read().get(0), alone) << "from " << before;
  }
}

QK_TEST_EVERY_DEVICE(NormAmax);

}  // namespace
}  // namespace quantkernels::test
