// The suite that leaves the choice of instance to the library, for each device, type and scaling.
#pragma once

#include "attention/harness.hpp"

namespace quantkernels::test {

class Attention : public testing::TestWithParam<AttentionSubject> {
 protected:
  void SetUp() override {
    skip_unless_present(device());
    skip_unless_enabled(subject().type);
  }

  static const AttentionSubject& subject() { return GetParam(); }
  static Device device() { return subject().context.device; }
  static bool is_scaled() { return subject().scaling != Scaling::none; }
};

}  // namespace quantkernels::test
