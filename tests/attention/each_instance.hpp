// The suite that pins each attention instance in the build.
#pragma once

#include "attention/harness.hpp"

namespace quantkernels::test {

class AttentionInstance : public InstanceTest {
 protected:
  void SetUp() override {
    InstanceTest::SetUp();
    skip_if_its_code_is_shared(instance(), {"OneWholeTile", "MixedScalings"});
    if (instance().kernel.find("decode") != std::string::npos || largest_head_size() > 256) {
      skip("the instance is for few queries");
    }
    if (subject().is_fast) skip("the instance gives up the bounds");
  }

  static std::int64_t tile(const char* field) { return instance().tile.at(field); }
  static bool has_head_size() { return instance().tile.contains("head_size"); }
  static std::int64_t largest_head_size() { return has_head_size() ? tile("head_size") : 256; }
  static std::int64_t largest_value_size() { return has_head_size() ? subject().value_size : 256; }
  /// Hopper's takes only multiples of 16 bytes, values in fours, at least one key and a positive
  /// softmax_scale.
  static bool is_general() { return !instance().kernel.starts_with("hopper"); }

  /// It packs a GQA group's rows, gathers Q in whole vectors, and splits the keys.
  static bool is_packed() {
    const std::string& kernel = instance().kernel;
    return kernel == "hopper_packed" || kernel == "hopper_widening" || kernel == "hopper_int8";
  }

  static AttentionSubject subject() { return AttentionSubject::of(instance(), context().device); }

  /// A whole tile and part of another along the queries, and two and a part along the keys.
  static AttentionCase ragged() {
    return {.queries = tile("queries") + 19, .keys = 2 * tile("keys") + 37};
  }

  /// For what the general kernels must run, and the others must refuse without writing.
  static void check_or_expect_refusal(const AttentionCase& problem) {
    if (is_general()) {
      subject().check(problem);
      return;
    }
    const AttentionTensors tensors = subject().tensors(problem, subject().inputs(problem));
    EXPECT_EQ(plan(tensors.args(), context()).status, Status::unsupported) << problem;
    EXPECT_THROW(run_guarded(tensors.args(), context()), Error);
    EXPECT_TRUE(tensors.out.is_unchanged());
  }
};

}  // namespace quantkernels::test
