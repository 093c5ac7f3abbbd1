// Attention in float64, straight from its definition, and the bounds on a kernel's error.
#pragma once

#include <cstdint>
#include <limits>
#include <vector>

#include "reference/accuracy.hpp"
#include "reference/attention_inputs.hpp"

namespace quantkernels::reference {

/// The relative error allowed on random data with V of mean zero.
double attention_bound(DType narrowest_input, DType out_type);

class AttentionReference {
 public:
  /// Computes about `max_rows` rows where there are more: runs spread over the batches, heads and
  /// queries, the first and the last among them.
  explicit AttentionReference(const AttentionInputs& inputs,
                              std::int64_t max_rows = std::numeric_limits<std::int64_t>::max());

  /// `lse` may be absent. Of an 8-bit output, only the error that its rounding cannot explain is
  /// measured.
  Accuracy compare(const HostTensor& out, const HostTensor& lse = {}) const;

  struct Row {
    std::vector<double> out{};
    double lse = 0;
    double largest_logit = 0;  ///< In magnitude.
    bool sees_keys = false;
  };

  /// Consecutive queries of one head: one part of the error measure.
  struct Run {
    SequenceTokens sequence;
    std::int64_t head;
    std::int64_t first_query;
    std::vector<Row> rows;
  };

  const std::vector<Run>& runs() const { return runs_; }

 private:
  DType narrowest_input_;
  HostTensor out_scales_;
  std::vector<Run> runs_;
};

}  // namespace quantkernels::reference
