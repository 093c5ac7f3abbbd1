// A small, valid attention call on the CPU in the C API's terms, for a test to spoil.
#pragma once

#include "attention/harness.hpp"
#include "support/refusals.hpp"

namespace quantkernels::test {

/// A type and scaling that this build has an instance for on this CPU. Skips if there is none.
AttentionSubject built_subject();

struct SmallCall {
  /// q is [2, 5, 4, 16]; k and v are [2, 200, 2, 16]; out is fp32.
  explicit SmallCall(const AttentionSubject& subject = built_subject());
  SmallCall(const AttentionSubject& subject, const AttentionCase& problem);

  qk_status run() const { return qk_attention(&args, &context); }
  void expect_success() const;
  /// Running fails, says why, and writes nothing.
  void expect_run_refused(Status status, Fragments fragments) const;
  /// Planning fails too, in the same words.
  void expect_refused(Status status, Fragments fragments) const;

  AttentionInputs inputs;
  AttentionTensors tensors;
  qk_attention_args args;
  qk_context context{};
};

}  // namespace quantkernels::test
