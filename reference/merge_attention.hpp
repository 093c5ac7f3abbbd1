// A trial of merge_attention.
#pragma once

#include "quantkernels/merge_attention.hpp"
#include "reference/trial.hpp"

namespace quantkernels::reference {

struct MergeCase {
  std::int64_t parts = 3;
  std::int64_t batches = 2;  ///< 0 for a packed batch
  std::int64_t tokens = 7;
  std::int64_t heads = 3;
  std::int64_t size = 128;
  DType type = DType::bf16;
  DType out_type = DType::bf16;
  bool wants_lse = true;
  float typical_lse = 0;
  std::uint64_t seed = 1;
};

/// Some of the parts' rows saw no key, and hold NaN. The first row saw none in any part.
struct MergeTrial {
  explicit MergeTrial(const MergeCase& described);
  void draw();
  MergeAttentionArgs args(const Placer& place) const;
  Accuracy check(std::span<const HostTensor> written) const;

  MergeCase problem;
  std::vector<TrialTensor> part_outs, part_lses;
  TrialTensor out, lse;
};

}  // namespace quantkernels::reference
