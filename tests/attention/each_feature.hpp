// The suite that runs on every instance, pinned, and on each device's default choice for all types.
#pragma once

#include <functional>
#include <vector>

#include "attention/harness.hpp"

namespace quantkernels::test {

/// An instance may refuse a problem, and its test is skipped if it refuses them all. The default
/// choice must take every one.
class AttentionFeature : public testing::TestWithParam<AttentionSubject> {
 protected:
  using Change = std::function<void(AttentionCase&)>;

  void SetUp() override;
  void TearDown() override;

  const AttentionSubject& subject() const { return subject_; }
  bool is_on_cpu() const { return subject_.context.device.kind == DeviceKind::cpu; }

  /// Whether the subject takes the problem, and no check has failed.
  bool takes(const AttentionCase& problem);
  void check(const AttentionCase& problem);
  /// Checks a changed copy of each of `problems`.
  void check_each(const std::vector<AttentionCase>& problems, const Change& change);

  /// The scalings that lead to the subject's scale mode.
  std::vector<Scaling> scalings(bool is_paged) const;
  /// The 8-bit types among the build's that the device writes.
  std::vector<DType> byte_out_types() const;

  /// Few heads with many queries, and a group of heads with few.
  static AttentionCase dense_prefill();
  static AttentionCase dense_decode();
  /// These have uneven lengths, with empty sequences among them.
  static AttentionCase packed_prefill();
  static AttentionCase paged_prefill();
  static AttentionCase paged_decode();
  /// All five.
  static std::vector<AttentionCase> usual_calls();

 private:
  AttentionSubject subject_;
  int taken_ = 0;
};

/// The default choices alone, for what needs large problems or more than one instance.
class AttentionServing : public AttentionFeature {};

}  // namespace quantkernels::test
