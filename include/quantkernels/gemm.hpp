// Scaled matrix multiplication: out = a × bᵀ + bias.
#pragma once

#include "quantkernels/call.hpp"
#include "quantkernels/gemm.h"
#include "quantkernels/gemm_scale.hpp"
#include "quantkernels/tensor.hpp"

namespace quantkernels {

/// See `qk_gemm_args`.
struct GemmArgs {
  Operand a{};             ///< [M, K], or [G, M, K] for a batch
  Operand b{};             ///< [N, K], or [G, N, K] for one matrix per batch entry or group
  Operand out{};           ///< [M, N], or [G, M, N] for a batch; without scales
  Tensor bias{};           ///< Optional [N] or [G, N]
  Tensor group_offsets{};  ///< Optional int32 [G + 1]: the rows of a that use each b[g]
  Tensor row_counts{};     ///< Optional int32 [G]: the rows to compute in each batch entry
  bool accumulate = false;
  bool fast_accumulate = false;
  bool batch_invariant = false;
  bool allow_tf32 = false;

  static constexpr auto c_run = qk_gemm;
  static constexpr auto c_plan = qk_gemm_plan;
  static constexpr auto c_instances = qk_gemm_instances;

  qk_gemm_args to_c() const {
    return {sizeof(qk_gemm_args),
            a.to_c(),
            b.to_c(),
            out.to_c(),
            bias.to_c(),
            group_offsets.to_c(),
            row_counts.to_c(),
            accumulate ? 1 : 0,
            fast_accumulate ? 1 : 0,
            batch_invariant ? 1 : 0,
            allow_tf32 ? 1 : 0};
  }
};

inline void gemm(const GemmArgs& args, const Context& context = {}) { run(args, context); }

}  // namespace quantkernels
