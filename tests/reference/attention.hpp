// Attention in float64, straight from its definition, and the bounds on a kernel's error.
#pragma once

#include <cstdint>
#include <limits>
#include <optional>
#include <vector>

#include "quantkernels/attention.hpp"
#include "reference/accuracy.hpp"
#include "reference/host_tensor.hpp"

namespace quantkernels::reference {

/// AttentionArgs' inputs, on the host.
struct AttentionInputs {
  HostOperand q{};
  HostOperand k{};
  HostOperand v{};
  bool causal = false;
  MaskAlignment alignment = MaskAlignment::bottom_right;
  std::optional<float> softmax_scale{};

  Dims out_shape() const;
  Dims lse_shape() const;
  /// A query sees this many keys, from the first on.
  std::int64_t visible_keys(std::int64_t query) const;
};

/// The relative error allowed on random data with V of mean zero.
double attention_bound(DType input_type, DType out_type);

class AttentionReference {
 public:
  /// Computes about `max_rows` rows where there are more: runs spread over the batches, heads and
  /// queries, the first and the last among them.
  explicit AttentionReference(const AttentionInputs& inputs,
                              std::int64_t max_rows = std::numeric_limits<std::int64_t>::max());

  /// `lse` may be absent.
  Accuracy compare(const HostTensor& out, const HostTensor& lse = {}) const;

  struct Row {
    std::vector<double> out{};
    double lse = 0;
    double largest_logit = 0;  ///< In magnitude.
    bool sees_keys = false;
  };

  /// Consecutive queries of one head: one part of the error measure.
  struct Run {
    std::int64_t batch;
    std::int64_t head;
    std::int64_t first_query;
    std::vector<Row> rows;
  };

  const std::vector<Run>& runs() const { return runs_; }

 private:
  DType input_type_;
  std::vector<Run> runs_;
};

}  // namespace quantkernels::reference
