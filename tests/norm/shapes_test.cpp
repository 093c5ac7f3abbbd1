// Any shape and layout runs, on the instance that the library chooses.
#include "norm/harness.hpp"

namespace quantkernels::test {
namespace {

class NormShapes : public DeviceTest {};

TEST_P(NormShapes, OddWidthsFromUnalignedPointers) {
  for (const NormSubject& subject : norm_subjects(device())) {
    for (const std::int64_t width : {1, 2, 3, 769, 8200, 70001}) {
      if (width > 1000 && subject.type != DType::fp16) continue;
      subject.check({.shape = {width > 1000 ? 2 : 7, width},
                     .kind = NormKind::rms,
                     .weight = NormVector::like_input},
                    {.offset = 1, .is_tight = true});
    }
  }
}

TEST_P(NormShapes, TheWidestRowKeepsTheBound) {
  for (const bool is_backward : {false, true}) {
    NormCase of = usual_case({1, QK_NORM_MAX_WIDTH});
    of.input_mean = 3;
    norm_subjects(device(), {is_backward}).front().check(of);
  }
}

TEST_P(NormShapes, ManyRows) {
  for (const bool is_backward : {false, true}) {
    const NormSubject subject = norm_subjects(device(), {is_backward}).front();
    subject.check(usual_case({70, 1000}));
    subject.check(full_case({2100, 8}));
  }
}

TEST_P(NormShapes, RowsBeyond32BitOffsets) {
  skip_unless_enabled(DType::bf16);
  for (const NormSubject& subject : norm_subjects(device())) {
    if (subject.type != DType::bf16) continue;
    const Layout far{.strides = {std::int64_t{1} << 31, 1}};
    subject.check(usual_case({3, 256}), {.own = {{"input", far}}});
    subject.check(usual_case({3, 256}), {.own = {{"output", far}, {"grad_input", far}}});
  }
}

TEST_P(NormShapes, LeadingAxesOfAnyRankAndStrides) {
  for (const NormSubject& subject : norm_subjects(device())) {
    subject.check(full_case({40}));
    subject.check(full_case({2, 2, 2, 2, 2, 2, 2, 3}), {.padding = 1, .reverses_axes = true});
    // The query heads of a fused QKV tensor
    subject.check(usual_case({5, 3, 64}), {.own = {{"input", {.strides = {9 * 64, 64, 1}}}}});
  }
}

TEST_P(NormShapes, AnInputMayRepeatAlongAnAxis) {
  const NormSubject subject = norm_subjects(device(), {false}).front();
  const HostTensor row = reference::random_tensor(subject.type, {48}, 3);
  HostTensor residual(subject.type, {4, 48});
  for (std::int64_t index = 0; index < residual.size(); ++index) {
    residual.set(index, row.get(index % 48));
  }
  subject.check(fused_case({4, 48}), {.own = {{"residual", {.strides = {0, 1}}}}},
                {{"residual", residual}});
}

TEST_P(NormShapes, EmptyTensorsStillGetTheirReductions) {
  for (const NormSubject& subject : norm_subjects(device())) {
    for (const Dims& shape : {Dims{0, 40}, Dims{3, 0, 8}, Dims{3, 0}, Dims{0}}) {
      subject.check(full_case(shape));
      subject.check(fused_case(shape));
    }
  }
}

TEST_P(NormShapes, RandomOptionsAndLayouts) {
  reference::Random random(7);
  for (const NormSubject& subject : norm_subjects(device())) {
    for (int trial = 0; trial < 25; ++trial) {
      const std::int64_t unit = random.coin() ? 16 : 1;
      const Dims shape{random.between(1, 3), random.between(1, 3),
                       unit * random.between(1, 600 / unit)};
      subject.check(random_case(shape, random), {.offset = unit * random.between(0, 2),
                                                 .padding = unit * random.between(0, 2),
                                                 .is_tight = random.coin(),
                                                 .reverses_axes = random.coin()});
    }
  }
}

QK_TEST_EVERY_DEVICE(NormShapes);

}  // namespace
}  // namespace quantkernels::test
