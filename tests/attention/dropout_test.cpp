// Dropout in attention's forward pass.
#include "attention/harness.hpp"

namespace quantkernels::test {
namespace {

class AttentionDropout : public InstanceTest {};

TEST_P(AttentionDropout, AnInstanceDropsByTheDefinitionOrRefuses) {
  const AttentionSubject subject = AttentionSubject::of(instance(), context().device);
  const AttentionCase paged{.query_lengths = {40, 3},
                            .key_lengths = {75, 140},
                            .heads = 4,
                            .kv_heads = 2,
                            .page_size = 16,
                            .left_padding = {0, 37},
                            .mask = Mask::bottom_right,
                            .has_sinks = true,
                            .dropout_percent = 40,
                            .seed = 5};
  const bool drops =
      context().device.kind == DeviceKind::cpu || instance().kernel.starts_with("dropout");
  if (!drops) {
    EXPECT_TRUE(subject.refuses({.queries = 130, .dropout_percent = 10}));
    EXPECT_TRUE(subject.refuses({.queries = 1, .dropout_percent = 10}));
    return;
  }
  subject.check(paged);
  subject.check({.queries = 70, .keys = 100, .heads = 1, .dropout_percent = 10});
}

QK_TEST_EVERY_INSTANCE(AttentionDropout, "attention");

}  // namespace
}  // namespace quantkernels::test
