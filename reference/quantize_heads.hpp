// A trial of quantize_heads.
#pragma once

#include "quantkernels/quantize_heads.hpp"
#include "reference/trial.hpp"

namespace quantkernels::reference {

struct HeadsCase {
  std::int64_t batches = 2;
  std::int64_t tokens = 150;
  /// If there are any, the batch is packed, and `tokens` is the length of its first axis.
  std::vector<std::int64_t> starts{};
  std::int64_t heads = 2;
  std::int64_t size = 128;
  DType type = DType::bf16;
  DType codes = DType::e4m3;
  Dims block{1, 128, 1, 0};  ///< A packed batch ignores the first size, unless the second is 0.
  bool scales_given = false;
  bool hadamard = true;
  bool has_mean = false;
  bool mean_given = false;
  std::int64_t factor_rows = 0;  ///< Of channel_factors; 0 leaves them out.
  std::uint64_t seed = 1;
};

struct HeadsTrial {
  explicit HeadsTrial(HeadsCase described);
  void draw();
  QuantizeHeadsArgs args(const Placer& place) const;
  Accuracy check(std::span<const HostTensor> written) const;

  HeadsCase problem;
  TrialTensor input, mean, cu_seqlens, factors;
  TrialOperand output;
};

}  // namespace quantkernels::reference
